//! Finding runs by their words.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{RunId, RunStatus};

/// The limit on the runs that one `search` gives.
pub const MAX_SEARCH_HITS: u32 = 1000;

/// Finds the runs that have every word of a text in their messages, replies and commands, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Plain text. No character or word in it is an operator.
    pub text: String,
    /// The most runs to give. It is 20 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
}

/// The reply to [`Search`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SearchResults {
    pub hits: Vec<SearchHit>,
    /// Older runs match too.
    pub has_more: bool,
    pub warnings: Vec<String>,
}

/// A run that a search has found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchHit {
    pub run_id: RunId,
    pub parent_run_id: Option<RunId>,
    pub title: Option<String>,
    pub status: RunStatus,
    pub workdir: PathBuf,
    /// In Unix seconds.
    pub started_at: i64,
    #[serde(flatten)]
    pub snippet: Snippet,
}

/// The place in a run that fits a search best.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snippet {
    pub found_in: TextKind,
    /// One line, with `…` where text is left out.
    #[serde(rename = "snippet")]
    pub text: String,
    /// The bytes of the line that hold the words, in order. No two overlap.
    pub matches: Vec<Range<usize>>,
}

/// The kinds of text that a search looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextKind {
    Reply,
    Command,
    #[default]
    #[serde(other)]
    Message,
}

impl TextKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Message => "message",
            Self::Reply => "reply",
            Self::Command => "command",
        }
    }
}
