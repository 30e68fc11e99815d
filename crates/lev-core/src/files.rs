//! What becomes of the files that a run works on: restore points, undo and landing.

use lev_protocol::{CallId, ChangedPaths, Landing, UndoOutcome};
use serde::{Deserialize, Serialize};

/// Something that has happened to the run's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilesEvent {
    /// A restore point has found these changes of the run's.
    Changed { call: Option<CallId>, paths: ChangedPaths },
    /// The undo that had begun is over.
    Undone(UndoOutcome),
    /// The run's worktree has been merged.
    Landed(Landing),
}

/// The part of a run that these events add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Files {
    landing: Option<Landing>,
}

impl Files {
    /// Where the run's work has been merged, if it has.
    pub fn landing(&self) -> Option<&Landing> {
        self.landing.as_ref()
    }

    pub(crate) fn apply(&mut self, event: &FilesEvent) {
        match event {
            FilesEvent::Landed(landing) => self.landing = Some(landing.clone()),
            FilesEvent::Changed { .. } | FilesEvent::Undone(_) => {}
        }
    }
}

impl FilesEvent {
    /// The event as subscribers see it, or `None` if it is internal.
    pub(crate) fn published(self) -> Option<lev_protocol::EventKind> {
        use lev_protocol::EventKind;
        match self {
            Self::Changed { call, paths } => Some(EventKind::FilesChanged { call, paths }),
            Self::Undone(outcome) => Some(EventKind::Undone(outcome)),
            Self::Landed(landing) => Some(EventKind::Landed(landing)),
        }
    }

    /// The line for the run's log, if it gets one.
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Undone(outcome) => Some(outcome.to_string()),
            Self::Landed(landing) => Some(landing.to_string()),
            Self::Changed { .. } => None,
        }
    }
}
