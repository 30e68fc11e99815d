//! The `shell` tool: what a line would run, and running it.

mod analysis;
mod command;
mod git;
mod programs;
mod syntax;

pub(crate) use analysis::{Analysis, analyse};
pub(crate) use command::run;
pub use command::{CommandEnding, CommandResult};
