//! Runs that start by the clock.

use serde::{Deserialize, Serialize};

/// Stores a schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddSchedule {
    pub key: Option<String>,
    pub name: String,
}

/// Lists the schedules.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedules {}

/// Pauses or resumes a schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseSchedule {
    pub name: String,
}

/// Fires a schedule now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunSchedule {
    pub key: Option<String>,
    pub name: String,
}

/// Removes a schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveSchedule {
    pub name: String,
}

/// A stored schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub name: String,
}

/// A new schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleAdded {
    pub name: String,
}
