//! Runs that start by the clock. Times are Unix milliseconds.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Budget, RunId, RunMode, Spawn};

/// The tag of a run that a schedule has started. Its value is the schedule's name.
pub const SCHEDULE_TAG: &str = "schedule";
/// A firing that comes this long after its time makes up for a missed one.
pub const MISSED_AFTER_MS: i64 = 60_000;

/// Checks that a run could start now, and stores a schedule for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddSchedule {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub name: String,
    pub cron: String,
    /// The zone in which `cron` is read: an IANA name such as `Europe/Paris`, or a POSIX rule.
    pub time_zone: String,
    /// What each firing starts. Of its `env`, only a few variables that hold no secret are kept.
    pub spawn: Box<Spawn>,
    /// More variables of that `env` to keep. One that looks secret is refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep_env: Vec<String>,
    /// The run's flags as the user typed them. They are only shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

/// The reply to [`AddSchedule`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleAdded {
    pub schedule: Schedule,
    pub warnings: Vec<String>,
}

/// Lists the schedules, by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedules {}

/// Pauses or resumes a schedule. The times that pass while it is paused are not made up for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseSchedule {
    pub name: String,
    pub paused: bool,
}

/// Fires a schedule now, even a paused one. Its next time stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunSchedule {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub name: String,
}

/// Removes a schedule. Its runs stay.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveSchedule {
    pub name: String,
}

/// A stored schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub name: String,
    #[serde(flatten)]
    pub terms: ScheduleTerms,
    pub status: ScheduleStatus,
    /// When it fires next. It is null unless the schedule is active.
    pub next_at_ms: Option<i64>,
    /// The latest firings, newest first.
    pub firings: Vec<Firing>,
}

/// When a schedule fires, and what it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleTerms {
    pub cron: String,
    pub time_zone: String,
    pub workdir: PathBuf,
    /// The start of the task.
    pub title: Option<String>,
    pub flags: Vec<String>,
    /// The mode that its runs start in.
    #[serde(default)]
    pub mode: RunMode,
    /// The limits of each run.
    pub budget: Budget,
    /// The names of the variables that its runs get.
    pub variables: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleStatus {
    Active,
    /// Paused by lev, because the journal is a copy and the original may have fired since.
    Restored,
    /// Its expression names no time in the future.
    Ended,
    #[serde(other)]
    Paused,
}

/// One time that a schedule was due, or was fired by hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    /// The time that it stands for. It is null for a firing by hand.
    pub due_at_ms: Option<i64>,
    /// When lev acted on it.
    pub at_ms: i64,
    #[serde(flatten)]
    pub outcome: FiringOutcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum FiringOutcome {
    Started {
        run_ids: Vec<RunId>,
    },
    /// An earlier run of the schedule had not ended.
    Skipped {
        unfinished_run_id: RunId,
    },
    /// It could not start.
    Failed {
        error: String,
    },
}

/// Tells the user's command or webhook that a firing could not start. It names no run, since there is none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename = "not_started")]
pub struct FiringNotification {
    /// An id that is the same in every attempt to deliver it.
    pub delivery_id: String,
    pub at_ms: i64,
    pub schedule: String,
    pub workdir: PathBuf,
    /// One line for a person.
    pub text: String,
    pub error: String,
}
