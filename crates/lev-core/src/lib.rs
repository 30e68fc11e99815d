//! A run as a pure state machine.
//!
//! [`Run::handle`] turns an input into events, [`Run::advance`] says what follows by itself or what the run needs
//! from outside, and [`Run::apply`] folds an event into the state.
//!
//! Invariant: there is no I/O, clock or randomness here, and `apply` decides nothing. Replaying a run's events gives
//! the state that the run had.

mod conversation;
mod event;
mod input;
mod model_call;
mod output;
mod permission;
mod prompt;
mod publish;
mod session;
mod state;
mod summary;
#[cfg(test)]
mod tests;
mod tool_calls;
mod turn;

pub use conversation::{Entry, Exchange, Part, Reply, Stop, ToolCall};
pub use event::{EVENT_VERSION, Event, Launch, ModelChoice, Settings};
pub use input::{Action, Failure, FailureKind, Input, Need, Opening, Review, ShellCommand, ShellLine, Step, Tick};
pub use output::Outputs;
pub use prompt::ModelRequest;
pub use state::{Clearance, Run};
