//! The `shell` tool: what a line would run, running it, and the tools for the jobs that it leaves.

mod analysis;
mod check;
mod command;
mod editors;
mod git;
mod inspection;
mod jobs;
mod operands;
mod prefixes;
mod programs;
mod reach;
mod result;
mod spellings;
mod syntax;
mod test_runners;

pub(crate) use analysis::{Analysis, analyse};
pub use check::{check_output, check_spec};
pub use command::{JobContext, WaitSignals};
pub(crate) use command::{run, started_job};
pub(crate) use editors::opened_editor;
pub(crate) use inspection::{credentials_in, inspect};
pub use jobs::{last_words, use_job};
pub(crate) use reach::reach_of;
pub use result::{CommandEnding, CommandResult, DetachCause};
