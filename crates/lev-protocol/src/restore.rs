//! What a run has changed in its files, and taking that back.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::text::{counted, excerpt, revealed};
use crate::{CallId, Env, Error, ErrorCode, RunId};

/// What has become of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathChange {
    Added,
    Deleted,
    #[serde(other)]
    Modified,
}

impl PathChange {
    /// The letter by which git shows such a change.
    pub fn letter(self) -> char {
        match self {
            Self::Added => 'A',
            Self::Deleted => 'D',
            Self::Modified => 'M',
        }
    }
}

/// A path from the top of the run's folder, or of its worktree, and what has become of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPath {
    pub path: String,
    pub change: PathChange,
}

/// The start of a list of changed files, which may be too long to store or send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPaths {
    pub files: Vec<ChangedPath>,
    /// How many more there are.
    #[serde(default)]
    pub unlisted: usize,
}

impl ChangedPaths {
    pub const MAX_LISTED: usize = 1000;

    pub fn count(&self) -> usize {
        self.files.len() + self.unlisted
    }
}

impl FromIterator<ChangedPath> for ChangedPaths {
    fn from_iter<I: IntoIterator<Item = ChangedPath>>(paths: I) -> Self {
        let mut paths = paths.into_iter();
        let files = paths.by_ref().take(Self::MAX_LISTED).collect();
        Self { files, unlisted: paths.count() }
    }
}

/// Asks for what a run and its children have changed, as a patch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    pub run: String,
    /// Only what changed in this turn, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<NonZeroU32>,
    /// If the run has a worktree that is still there: all that differs from its base, which is what would land. It
    /// cannot go with `turn`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worktree: bool,
    #[serde(default)]
    pub format: DiffFormat,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<i64>,
    /// The caller's environment, in which git compares a worktree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<Env>,
}

/// How much of each file's patch is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiffFormat {
    /// Only the counts of lines.
    Stat,
    /// Text for a person. A binary file is only named.
    #[default]
    Text,
    /// The bytes that `git apply` takes, in base64.
    Exact,
}

/// The reply to [`Diff`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub files: Vec<FilePatch>,
    /// What the patch leaves out.
    pub remarks: Vec<String>,
    /// The run has no restore points: it has changed nothing, or none were taken.
    #[serde(default)]
    pub is_unrecorded: bool,
    /// How many turns the run has begun.
    #[serde(default)]
    pub turns: u32,
    /// Pass it as `page` for more files.
    pub next_page: Option<i64>,
}

/// One file's part of a [`Patch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePatch {
    #[serde(flatten)]
    pub file: ChangedPath,
    pub added_lines: usize,
    pub removed_lines: usize,
    pub is_binary: bool,
    /// The patch from its `diff --git` line on, in the format that was asked for.
    pub patch: String,
}

/// Puts the files that a run has changed back as they were.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Undo {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub run: String,
    /// Without it: the last undo if the run has changed nothing since, and otherwise all that the run has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<UndoTarget>,
    /// Only says what would be done.
    #[serde(default)]
    pub dry_run: bool,
    /// The `stamp` of a dry run. The undo is refused if it would now do anything else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
}

/// The moment to which an undo goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UndoTarget {
    /// The end of this turn. With 0, the start of the run.
    Turn(u32),
    /// The end of this tool call.
    Call(CallId),
    /// The start of the latest turn that still has changes to take back.
    LastTurn,
    /// The moment before the latest undo that has not been taken back.
    LastUndo,
}

impl UndoTarget {
    /// Reads what follows `/undo` in a chat or an editor: nothing, or the turn to go back to.
    pub fn after_slash(arguments: &str) -> Result<Self, Error> {
        if arguments.is_empty() {
            return Ok(Self::LastTurn);
        }
        arguments.parse().map(Self::Turn).map_err(|_| {
            Error::new(ErrorCode::BadArgument, format!("`{}` is not the number of a turn", excerpt(arguments, 40)))
                .with_hint("/undo takes back the last turn's changes, and /undo 2 all those after turn 2")
        })
    }
}

/// The reply to [`Undo`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undone {
    pub run_id: RunId,
    #[serde(flatten)]
    pub outcome: UndoOutcome,
    /// Stands for exactly these changes.
    pub stamp: String,
    /// What the restore points do not cover.
    pub remarks: Vec<String>,
}

impl Undone {
    /// What a person is asked after a dry run.
    pub fn question(&self) -> String {
        match self.outcome.restored.count() {
            0 => "There is nothing to put back.".into(),
            count => format!("Put {} back as at {}?", counted(count, "file"), self.outcome.moment),
        }
    }

    /// What a chat or an editor shows, besides the summary in the `undone` event.
    pub fn lines(&self) -> Vec<String> {
        const SHOWN_PATHS: usize = 50;
        let mut lines = self.outcome.lines(SHOWN_PATHS);
        lines.extend_from_slice(&self.remarks);
        if self.outcome.restored.count() == 0 {
            lines.push("nothing to undo".into());
        }
        lines
    }
}

/// What an undo does, or has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoOutcome {
    /// The moment that it goes back to, such as "the end of turn 2".
    pub moment: String,
    /// What the undo itself does to each file.
    pub restored: ChangedPaths,
    /// The run's changes that it leaves in place.
    pub kept: Vec<KeptPath>,
    /// How many more of those there are.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unlisted_kept: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl UndoOutcome {
    pub fn kept_count(&self) -> usize {
        self.kept.len() + self.unlisted_kept
    }

    /// Lists these paths as kept, as far as there is room.
    pub fn keep(&mut self, paths: &[KeptPath]) {
        let room = ChangedPaths::MAX_LISTED.saturating_sub(self.kept.len()).min(paths.len());
        self.kept.extend_from_slice(&paths[..room]);
        self.unlisted_kept += paths.len() - room;
    }

    /// A line for each file, with at most `limit` of those that are restored and of those that are kept.
    pub fn lines(&self, limit: usize) -> Vec<String> {
        let one_line = |path: &str| revealed(path).replace('\n', "\\n");
        let mut lines = Vec::new();
        for ChangedPath { path, change } in self.restored.files.iter().take(limit) {
            let verb = match change {
                PathChange::Added => "bring back",
                PathChange::Deleted => "remove",
                PathChange::Modified => "restore",
            };
            lines.push(format!("{verb:10}  {}", one_line(path)));
        }
        if self.restored.count() > lines.len() {
            lines.push(format!("and {} more", self.restored.count() - lines.len()));
        }
        for KeptPath { path, why } in self.kept.iter().take(limit) {
            lines.push(format!("{:10}  {}: {why}", "keep", one_line(path)));
        }
        let more_kept = self.kept_count() - self.kept.len().min(limit);
        if more_kept > 0 {
            lines.push(format!("and keep {more_kept} more"));
        }
        lines
    }
}

impl std::fmt::Display for UndoOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "put {} back as at {}", counted(self.restored.count(), "file"), self.moment)?;
        if !self.kept.is_empty() {
            write!(f, ", and kept {}", self.kept_count())?;
        }
        Ok(())
    }
}

/// A path that an undo leaves as it is, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptPath {
    pub path: String,
    pub why: String,
}
