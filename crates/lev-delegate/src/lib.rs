//! Other agents as lev's workers: how each is started, and what it means by what it prints.
//!
//! An [`Adapter`] is the data that says how an agent is started. A dialect reads one stream format and does no I/O.
//! [`AgentTurn::run`] joins the two to a process.
//!
//! Invariant: a turn's outcome comes from the agent's stream, never from its exit status or its standard error.

mod adapter;
mod dialect;
mod feed;
mod json;
mod outcome;
mod replay;
mod rollout;
mod state;
mod turn;
mod usage_limit;

pub use adapter::{Adapter, Adapters, PermissionMode, StreamFormat, TurnOptions};
pub use feed::PlacedReport;
pub use replay::replay;
pub use turn::{AgentTurn, TurnCommand};
