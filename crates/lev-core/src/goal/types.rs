//! What passes between a run and the code that runs its check.
//!
//! Invariant: these types are stored in events, so they can only gain fields with defaults.

use lev_protocol::EventKind;
use serde::{Deserialize, Serialize};

/// What `--until` and its flags say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    /// The shell line that passes by exiting with 0.
    pub command: String,
    pub max_rounds: u32,
    /// How long one check may take.
    pub timeout_ms: u64,
}

/// What one run of the check says about the goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckVerdict {
    Passed,
    /// It has exited with another status than 0, was ended by a signal, or has run out of time.
    Failed,
    /// lev has ended it, at a cancel or at the run's time limit.
    Stopped,
    /// It was ended with the daemon or from outside, so it has said nothing.
    Lost,
    /// Its shell or its sandbox could not be started, which no agent can mend.
    NotStarted,
}

/// What has come of one run of the check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub verdict: CheckVerdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// How it has ended, in a few words.
    pub ending: String,
    /// What it has printed, cut to a bound and with secrets masked.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl CheckResult {
    /// The result of a check that has no exit status and no output.
    pub fn bare(verdict: CheckVerdict, ending: impl Into<String>) -> Self {
        Self { verdict, exit_code: None, ending: ending.into(), output: String::new() }
    }

    pub fn lost(why: &str) -> Self {
        Self::bare(CheckVerdict::Lost, why)
    }
}

/// The stored events that are about a goal's check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckRecord {
    /// The agent has stopped, and the check runs before anything else happens.
    Due,
    /// The check starts as a job, once this is committed.
    Started { round: u32, max_rounds: u32, command: String },
    /// A new daemon takes up its job.
    Resumed,
    /// The check is over, with or without a verdict on the work.
    Finished { round: u32, command: String, result: CheckResult },
}

impl CheckRecord {
    pub(crate) fn published(self) -> Option<EventKind> {
        match self {
            Self::Started { round, max_rounds, command } => {
                Some(EventKind::CheckStarted { round, max_rounds, command })
            }
            Self::Finished { round, command, result } => Some(EventKind::CheckFinished {
                round,
                command,
                exit_code: result.exit_code,
                passed: result.verdict == CheckVerdict::Passed,
                interrupted: matches!(result.verdict, CheckVerdict::Stopped | CheckVerdict::Lost),
                ending: result.ending,
                output: result.output,
            }),
            Self::Due | Self::Resumed => None,
        }
    }
}
