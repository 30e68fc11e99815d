//! Merging a run's worktree into the user's branch.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Env, RunId};

/// Commits what is left in a run's worktree, merges it, and removes the worktree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Land {
    pub run: String,
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`Land`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landed {
    pub run_id: RunId,
}

/// Where a run's work has been merged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    pub branch: String,
    /// The commit that the branch was moved to.
    pub commit: String,
}

impl std::fmt::Display for Landing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "landed on {} as {:.10}", self.branch, self.commit)
    }
}

/// Lists the worktrees that lev has made and not removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Worktrees {}

/// An item of the reply to [`Worktrees`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptWorktree {
    pub run_id: RunId,
    pub path: PathBuf,
}

/// Erases a finished run and its descendants.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    /// An id, or a unique prefix of it or of its last part.
    pub run: String,
    /// Drops a worktree even if it holds changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}
