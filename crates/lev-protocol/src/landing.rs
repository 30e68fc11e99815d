//! Merging a run's worktree into the user's branch.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text::counted;
use crate::{ChangedPaths, Env, Error, ErrorCode, Home, RunId, RunSummary};

/// Commits what is left in a run's worktree, merges it, and removes the worktree. A repeat merges nothing twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Land {
    pub run: String,
    /// The branch to merge into. Without it, the one that the worktree came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<String>,
    /// Makes one commit of all the run's work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub squash: bool,
    /// The message of the squashed commit, or of the one for what is left. Without it, the run's title.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// On a conflict, puts it in the worktree and asks the run to resolve it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub send_back: bool,
    /// Only says what would be done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// The `stamp` of an earlier reply. The landing is refused if the branch or the worktree has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// For a fleet: a folder of the checkout that is to take the work, if the run was not started from one here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<PathBuf>,
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`Land`]. After a dry run it says what would be done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landed {
    pub run_id: RunId,
    pub outcome: LandOutcome,
    /// The branch that takes the work.
    pub branch: String,
    /// The commit with which the branch has the work, once it has.
    pub commit: Option<String>,
    /// What the merge changes on the branch.
    #[serde(flatten)]
    pub changes: ChangedPaths,
    /// Each conflict, in git's words.
    pub conflicts: Vec<String>,
    /// What the run is told, if the conflict is sent back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Why the worktree stays although its work is merged.
    pub kept_because: Option<String>,
    /// Stands for the branch and the worktree as they were found.
    pub stamp: String,
    pub warnings: Vec<String>,
}

/// What has come of a [`Land`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LandOutcome {
    Merged,
    /// The branch had all of the work already.
    AlreadyMerged,
    /// The run has changed no file. Its worktree stays.
    NoChanges,
    /// Nothing has changed.
    Conflict,
    /// The conflict is in the worktree, and the run has been asked to resolve it.
    SentBack,
}

impl Landed {
    /// The reply for a run whose work has landed there before.
    pub fn repeated(run_id: RunId, earlier: Landing) -> Self {
        Self {
            run_id,
            outcome: LandOutcome::AlreadyMerged,
            branch: earlier.branch,
            commit: Some(earlier.commit),
            changes: ChangedPaths::default(),
            conflicts: Vec::new(),
            instructions: None,
            kept_because: None,
            stamp: String::new(),
            warnings: Vec::new(),
        }
    }

    /// Fails if the request confirms an earlier preview, and this one would do something else.
    pub fn check_stamp(&self, request: &Land) -> Result<(), Error> {
        let would_act = matches!(self.outcome, LandOutcome::Merged | LandOutcome::Conflict);
        if would_act && request.stamp.as_ref().is_some_and(|stamp| *stamp != self.stamp) {
            let why = format!("its worktree or {} has changed since you looked", self.branch);
            return Err(Error::new(ErrorCode::WrongState, why).with_hint("look again; nothing has changed"));
        }
        Ok(())
    }

    /// What a person is asked after a dry run.
    pub fn question(&self, squash: bool) -> String {
        let branch = &self.branch;
        let worktree = if self.kept_because.is_some() { "" } else { ", and remove the worktree" };
        match self.outcome {
            LandOutcome::Merged => {
                let files = counted(self.changes.count(), "file");
                let how = if squash { " as one commit" } else { "" };
                format!("Merge {files} into {branch}{how}{worktree}?")
            }
            // Its worktree is gone, so nothing was looked at.
            LandOutcome::AlreadyMerged if self.stamp.is_empty() => self.describe(),
            LandOutcome::AlreadyMerged => format!("{branch} has this work already. Finish the landing{worktree}?"),
            LandOutcome::Conflict => format!("It conflicts with {branch}. Send that back to the run to resolve?"),
            LandOutcome::NoChanges | LandOutcome::SentBack => self.describe(),
        }
    }

    /// One line on what has been done.
    pub fn describe(&self) -> String {
        let Self { run_id, branch, .. } = self;
        let commit = self.commit.as_deref().unwrap_or_default();
        match self.outcome {
            LandOutcome::Merged => {
                format!("landed {run_id} on {branch} as {commit:.10}: {}", counted(self.changes.count(), "file"))
            }
            LandOutcome::AlreadyMerged => format!("{branch} has the work of {run_id} already, at {commit:.10}"),
            LandOutcome::NoChanges => format!("{run_id} has nothing to land; `lev rm {run_id}` removes it"),
            LandOutcome::Conflict => format!("{run_id} conflicts with {branch}, so nothing has changed"),
            LandOutcome::SentBack => format!("sent the conflict with {branch} back to {run_id}"),
        }
    }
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

/// Lists the worktrees that lev has made and not removed, the oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Worktrees {}

/// An item of the reply to [`Worktrees`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptWorktree {
    /// The run that it was made for. [`Land`] and [`Erase`] take this id even if that run has been removed.
    pub run_id: RunId,
    pub path: PathBuf,
    pub state: WorktreeState,
    /// The checkout that it belongs to, unless that is no longer known.
    pub project: Option<PathBuf>,
    pub title: Option<String>,
    /// When its run started, in Unix seconds.
    pub started_at: i64,
}

impl KeptWorktree {
    /// Each worktree's folder in a home, with the run that it is named after.
    pub fn folders_in(home: &Home) -> Vec<(RunId, PathBuf)> {
        let paths = std::fs::read_dir(home.worktrees()).into_iter().flatten().flatten().map(|entry| entry.path());
        // What has an extension is lev's note about a worktree, or one that is being emptied.
        let folders = paths.filter(|path| path.extension().is_none() && path.is_dir());
        folders.filter_map(|path| Some((RunId(path.file_name()?.to_str()?.into()), path))).collect()
    }

    pub fn of_run(run: &RunSummary, path: PathBuf) -> Self {
        let state = if !run.status.is_finished() {
            WorktreeState::InUse
        } else if run.landed.is_some() {
            WorktreeState::Landed
        } else {
            WorktreeState::NotLanded
        };
        let project = Some(run.project_root().to_owned());
        Self { run_id: run.run_id.clone(), path, state, project, title: run.title.clone(), started_at: run.started_at }
    }

    pub fn of_removed_run(run_id: RunId, path: PathBuf, project: Option<PathBuf>) -> Self {
        // An id ends with the second in which its run started, and a random part.
        let started_at = run_id.as_str().rsplit('-').nth(1).and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
        Self { run_id, path, state: WorktreeState::RunRemoved, project, title: None, started_at }
    }
}

/// What has become of the run that a worktree was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeState {
    /// The run is in a turn, or has yet to get its task.
    InUse,
    /// Its work is merged, and the worktree has stayed.
    Landed,
    RunRemoved,
    #[serde(other)]
    NotLanded,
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

impl RunSummary {
    /// The root of the run's project. For a run that is too old to have recorded one, it is where the run worked.
    pub fn project_root(&self) -> &Path {
        let checkout = self.worktree.as_ref().map(|worktree| &worktree.repository);
        self.project.as_ref().or(checkout).unwrap_or(&self.workdir)
    }
}
