//! Runs programs under a supervisor, and confines them in a sandbox.
//!
//! [`Supervisors`] starts a shell command, an MCP server or another agent. Each gets a supervisor of its own, which is
//! a small second `lev` process (see [`supervisor`]). The caller reads the program's output, and then gets a
//! [`ProcessExit`].
//!
//! Invariant: a program's whole process tree ends when its handle is dropped, or when the daemon dies.

mod command;
mod exit;
pub mod links;
mod piped;
pub mod sandbox;
pub mod supervisor;
mod supervisors;
pub mod tree;

pub use command::{CommandSpec, RunningCommand};
pub use exit::{ProcessEnding, ProcessExit};
pub use piped::{AgentCommand, PipedProcess, Pipes, ServerCommand};
pub use supervisors::Supervisors;
