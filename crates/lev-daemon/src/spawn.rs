//! Builds new runs: for a request or a schedule, as a fork, or as the children of a run.
//!
//! A spawn needs no connection and no driver. A run that has work gets a timer that is due at once, and the runtime
//! takes it up from there.

pub(crate) mod arrival;
pub(crate) mod builder;
pub(crate) mod children;
pub(crate) mod delegation;
mod fork;
mod past_files;
mod request;
pub(crate) mod schedules;
pub(crate) mod spawner;
mod subagents;
pub(crate) mod worktrees;
