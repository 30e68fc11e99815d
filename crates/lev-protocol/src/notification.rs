//! What the user's command or webhook is told.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Interaction, RunId, RunStatus, Waiting};

/// Why a notification is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// The run cannot go on without a person.
    Parked,
    Ended,
}

/// Tells the user that a run waits for them, or has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// An id that is the same in every attempt to deliver it.
    pub delivery_id: String,
    pub event: Occasion,
    pub at_ms: i64,
    pub run_id: RunId,
    pub parent_run_id: Option<RunId>,
    pub agent: String,
    pub title: Option<String>,
    pub workdir: PathBuf,
    pub status: RunStatus,
    /// One line for a person.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<Interaction>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_on: Option<Waiting>,
    /// Why the turn ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<crate::EndReason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The start of the run's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}
