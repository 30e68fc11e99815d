//! The names of a run's jobs, and what others are shown of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::CallId;

/// Tells a run's jobs apart. It is part of the name of the job's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobName {
    /// The command of this call.
    Call(CallId),
    /// The process of another agent, by its number in the run.
    Agent(u32),
    /// A hook, by its number in the run.
    Hook(u32),
    /// The check of the run's goal, by its number in the run.
    Check(u32),
    /// The keeper of the run's sandbox.
    Cell,
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call) => call.fmt(f),
            Self::Agent(number) => write!(f, "agent-{number}"),
            Self::Hook(number) => write!(f, "hook-{number}"),
            Self::Check(number) => write!(f, "check-{number}"),
            Self::Cell => f.write_str("cell"),
        }
    }
}

impl FromStr for JobName {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "cell" {
            return Ok(Self::Cell);
        }
        if let Some(number) = text.strip_prefix("hook-") {
            return Ok(Self::Hook(number.parse()?));
        }
        if let Some(number) = text.strip_prefix("check-") {
            return Ok(Self::Check(number.parse()?));
        }
        match text.strip_prefix("agent-") {
            Some(number) => Ok(Self::Agent(number.parse()?)),
            None => Ok(Self::Call(CallId(text.parse()?))),
        }
    }
}

/// A command that runs in the background.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSummary {
    /// The call that started it. A worktree's set-up command has 0.
    pub job: CallId,
    /// The start of its shell line.
    pub command: String,
    /// In Unix seconds.
    pub started_at: i64,
}
