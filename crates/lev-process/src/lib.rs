//! Runs programs under a supervisor, and confines them in a sandbox.
//!
//! [`Supervisors`] starts a shell command, another agent or an MCP server. Each gets a supervisor of its own, which is
//! a small second `lev` process (see [`supervisor`]). A command or an agent is a [`Job`], which keeps its output and
//! its exit in a folder, so that the next daemon can take it up.
//!
//! Invariant: a program's whole process tree ends when it is stopped, or when no daemon comes back for it.

mod descriptors;
mod exit;
mod jobs;
pub mod links;
mod piped;
pub mod sandbox;
pub mod supervisor;
mod supervisors;
pub mod tree;

pub use exit::{ProcessEnding, ProcessExit};
pub use jobs::job::Job;
pub use jobs::order::{JobSpec, Program};
pub use jobs::output::{JobOutput, OutputPiece};
pub use piped::{PipedProcess, Pipes, ServerCommand};
pub use supervisors::{Owner, Supervisors};
