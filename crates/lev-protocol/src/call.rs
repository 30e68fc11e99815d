//! Messages and tool calls, as front ends show them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::CallId;

/// What a user says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prompt {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl Prompt {
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.images.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    /// Base64.
    pub data: String,
}

/// A call as the model wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestedCall {
    pub call: CallId,
    pub tool: String,
    /// An object, or a string when the model wrote something that is not JSON.
    pub arguments: serde_json::Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    Read,
    Search,
    Edit,
    Execute,
    #[default]
    #[serde(other)]
    Other,
}

/// What a call is about to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallPreview {
    pub kind: CallKind,
    /// For `execute`, the whole command.
    pub title: String,
    /// Absolute, with links resolved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<FileChange>,
}

/// A file before and after a call. For a large file both texts are only the part that changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: PathBuf,
    /// Absent for a new file.
    pub old_text: Option<String>,
    pub new_text: String,
    /// The line, from 1, at which both texts start.
    pub first_line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    Completed,
    Denied,
    Cancelled,
    /// The daemon stopped while the call ran. It is not run again.
    OutcomeUnknown,
    #[serde(other)]
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallResult {
    pub status: CallStatus,
    /// What the model is told.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

impl CallStatus {
    fn marker(self) -> &'static str {
        match self {
            Self::Completed => "",
            Self::Denied => "[denied] ",
            Self::Cancelled => "[cancelled] ",
            Self::OutcomeUnknown | Self::Failed => "[error] ",
        }
    }
}

impl CallResult {
    /// Starts the text with the marker that tells the model how the call ended.
    pub fn new(status: CallStatus, text: impl Into<String>) -> Self {
        let mut text = text.into();
        if status == CallStatus::OutcomeUnknown {
            text.insert_str(0, "outcome unknown: ");
        }
        text.insert_str(0, status.marker());
        Self { status, text, exit_code: None }
    }

    /// The text for a person, who is shown the status in another way.
    pub fn unmarked(&self) -> &str {
        self.text.strip_prefix(self.status.marker()).unwrap_or(&self.text)
    }

    pub fn completed(text: impl Into<String>) -> Self {
        Self::new(CallStatus::Completed, text)
    }

    pub fn failed(text: impl Into<String>) -> Self {
        Self::new(CallStatus::Failed, text)
    }
}
