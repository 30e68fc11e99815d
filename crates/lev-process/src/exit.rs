//! How a supervised program ended.
//!
//! Invariant: a later release reads what this one's supervisors write, so these types can only gain.

use serde::{Deserialize, Serialize};

/// What a supervisor reports once its program, and all that the program started, has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessExit {
    pub ending: ProcessEnding,
    /// How many processes were still running, and had to be ended.
    pub leftovers: usize,
    /// The end of what an agent, a hook or an MCP server wrote to standard error. It is empty for other programs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub diagnostics: String,
}

/// The reason why a supervised program no longer runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessEnding {
    /// It exited with this status.
    Exited(i32),
    /// This signal ended it.
    Signalled(i32),
    TimedOut,
    /// The daemon asked for its end, or the supervisor got a signal to end.
    Stopped,
    /// The daemon ended it as it stopped itself.
    ShutDown,
    /// It was ended because no daemon came back for it.
    Abandoned,
    /// It was ended because it printed more than can be kept whole.
    OutputOverLimit,
    /// It was ended because it did not read what it was sent.
    InputUnread,
    /// It could not be started, for this reason.
    NotStarted(String),
    /// The supervisor was killed before it could report.
    Lost,
}

impl ProcessExit {
    pub fn new(ending: ProcessEnding) -> Self {
        Self { ending, leftovers: 0, diagnostics: String::new() }
    }

    /// Reads the last line of a supervisor's standard error. The dynamic loader may have written warnings before it.
    pub(crate) fn parse(errors: &[u8]) -> Self {
        let last_line = errors.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(last_line).unwrap_or_else(|_| Self::new(ProcessEnding::Lost))
    }
}
