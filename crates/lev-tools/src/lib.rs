//! The built-in tools, the tools written in Rhai, and the MCP client.
//!
//! A call is first put to [`review`], which changes nothing and says what the call would do. Once it is permitted, it
//! becomes a [`PreparedCall`] and is given to [`run`].
//!
//! Invariant: a call touches only the paths that its review showed. If a link has moved in between, it fails.

mod arguments;
mod call;
mod capture;
mod definitions;
pub mod files;
#[cfg(test)]
mod fixtures;
pub mod git;
mod hook_calls;
mod http_client;
pub mod images;
mod information;
mod json;
pub mod mcp;
mod memory;
pub mod output;
mod review;
mod schema;
pub mod script;
pub mod secrets;
mod shell;
mod stack;
pub mod web;
mod workers;
mod workspace;

pub use call::{PreparedCall, run, run_command};
pub use capture::Capture;
pub use definitions::{BuiltInDefinition, definition};
pub use files::credentials::is_credential_file;
pub use hook_calls::HookCall;
pub use information::{local_date, system_name};
pub use review::caution::SETTINGS_FILES;
pub use review::{apply_sandbox, reach_of_input, review, review_external_call};
pub use shell::{
    CommandEnding, CommandResult, DetachCause, JobContext, WaitSignals, check_output, check_spec, last_words, use_job,
};
pub use workers::blocking;
pub use workspace::{PrivateTmp, SeedText, Workspace};
