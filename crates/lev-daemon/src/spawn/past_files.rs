//! Gives a fork's worktree the files as they were at the end of a turn of the run that it starts from.
//!
//! Invariant: the worktree starts from the commit that those files were based on, so landing the fork takes back nothing
//! that was committed later.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_core::Run;
use lev_protocol::{Env, Error, RunId, Worktree};
use lev_restore::{Folder, Scope};

use super::worktrees::PlannedWorktree;
use crate::services::Services;
use crate::services::changes::RecordedChanges;
use crate::services::restore_points::{SharedFolder, owners_of, root_of};
use crate::services::threads::blocking;
use crate::services::timeline::TurnEnd;

/// The files of a run at the end of one turn.
pub(super) struct PastFiles {
    folder: Arc<SharedFolder>,
    worktree: Option<Worktree>,
    turn_end: TurnEnd,
    /// The commit that was checked out then, if that is known.
    base: Option<String>,
    pub warnings: Vec<String>,
}

/// The folder of the user's checkout that stands for the workdir of a run in a worktree.
pub(super) fn workdir_in_checkout(source: &Run) -> Option<PathBuf> {
    let worktree = source.launch().worktree.as_ref()?;
    let inside = source.launch().workdir.strip_prefix(&worktree.path).ok()?;
    Some(worktree.repository.join(inside).components().collect())
}

impl PastFiles {
    pub async fn of(services: &Services, source: &Run, turn: NonZeroU32, env: &Env) -> Result<Self, Error> {
        let RecordedChanges { timeline, remarks, .. } =
            RecordedChanges::of(&services.store, &services.restore_points, source).await?;
        let turn_end = timeline.end_of_turn(turn.get())?;
        let folder = services.restore_points.folder_of(source);
        let exists = root_of(source).is_dir();
        let users = owners_of(source);
        let is_whole = folder.with(move |folder, seq| {
            folder.add_users(&users, seq)?;
            if exists {
                folder.scan(&Scope::All, seq)?;
            }
            folder.is_whole_since(turn_end.seq)
        });

        let doubt = format!("some files may not be as they were at the end of turn {turn}");
        let mut warnings: Vec<_> = remarks.iter().map(|remark| format!("{doubt}: {remark}")).collect();
        if !is_whole.await? {
            warnings.push(format!("{doubt}: restore points of the folder have been removed since"));
        }
        let worktree = source.launch().worktree.as_deref().cloned();
        let base = match &worktree {
            Some(worktree) => Some(worktree.base.clone()),
            None => head_at(root_of(source), turn_end.at_ms, env).await?,
        };
        if base.is_none() {
            warnings.push("git's reflog does not go back to that turn, so the files are laid over today's HEAD".into());
        }
        Ok(Self { folder, worktree, turn_end, base, warnings })
    }

    /// Has the worktree start where the run's work did.
    pub fn rebase(&self, planned: &mut PlannedWorktree) {
        if let Some(base) = &self.base {
            planned.worktree.base.clone_from(base);
        }
        if let Some(worktree) = &self.worktree {
            planned.worktree.from_branch.clone_from(&worktree.from_branch);
        }
    }

    /// Writes the files into the worktree, which has just been made. An undo of the fork goes back to them.
    pub async fn write_into(&self, services: &Services, planned: &PlannedWorktree, fork: &RunId) -> Result<(), Error> {
        let Worktree { path, repository, .. } = &planned.worktree;
        let inside = match self.worktree {
            Some(_) => PathBuf::new(),
            None => planned.workdir.strip_prefix(path).map(Path::to_owned).unwrap_or_default(),
        };
        let since = self.turn_end.seq;
        let past = self.folder.with(move |folder, _| folder.past_state(since)).await?;
        let target = services.restore_points.folder(path, Some(repository));
        let users = [fork.clone()];
        let fill = move |folder: &mut Folder, seq| {
            folder.add_users(&users, seq)?;
            folder.fill(&inside, &past, seq)
        };
        target.with(fill).await
    }
}

async fn head_at(folder: &Path, at_ms: i64, env: &Env) -> Result<Option<String>, Error> {
    let folder = folder.to_owned();
    let env = env.clone();
    blocking(move || lev_tools::git::head_before(&folder, at_ms / 1000, &env)).await
}
