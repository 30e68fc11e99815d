//! What the daemon tells a job's supervisor: one order at its start, and then commands over its socket.
//!
//! Each is a line of JSON. The supervisor answers with an empty line when it takes a connection and when there is new
//! output, and at last with a line that holds its [`crate::ProcessExit`].
//!
//! Invariant: [`JobCommand`] and those answers never change, because an old supervisor meets a new daemon. The order is
//! read by the build that wrote it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folder::JobFolder;
use crate::sandbox::Confinement;

/// A program, and the conditions under which it runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobSpec {
    pub program: Program,
    pub workdir: PathBuf,
    /// Its whole environment. It travels in the order, so that it cannot act on the supervisor.
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    pub confinement: Option<Box<Confinement>>,
}

/// What a job runs.
#[derive(Clone, Serialize, Deserialize)]
pub enum Program {
    /// A line for bash, whose standard error joins its output. Without `has_input` it reads the null device.
    Shell { line: String, has_input: bool },
    /// Another agent. All of its output is kept, and the end of its standard error is in the exit.
    Agent { path: PathBuf, args: Vec<String> },
    /// A hook. It is run as an agent is, but more of its standard error is kept.
    Hook { path: PathBuf, args: Vec<String> },
    /// bubblewrap with these arguments, which starts the keeper of a [cell](crate::sandbox::cell).
    Cell { bubblewrap: PathBuf, args: Vec<PathBuf> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct JobOrder {
    pub spec: JobSpec,
    pub folder: PathBuf,
    /// How long the job goes on with no daemon.
    pub linger: Duration,
}

impl JobOrder {
    pub fn new(spec: JobSpec, folder: &JobFolder, linger: Duration) -> Self {
        Self { spec, folder: folder.path().to_owned(), linger }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobCommand {
    Stop,
    /// As `Stop`, because the daemon is stopping.
    ShutDown,
    /// Suspends the whole tree, or lets it go on.
    Freeze(bool),
    /// Stops the clock of the timeout, or lets it go on.
    HoldTimeout(bool),
    /// Text for the program's input. A second one with the same key is dropped.
    Input {
        key: String,
        text: String,
    },
    /// Closes the program's input, once all that was sent is written.
    CloseInput,
}
