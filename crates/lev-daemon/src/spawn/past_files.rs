//! Gives a fork's worktree the files as they were at the end of a turn of the run that it starts from.
//!
//! Invariant: the worktree starts from the commit that those files were based on, so landing the fork takes back
//! nothing that was committed later.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_core::Run;
use lev_protocol::{Env, Error, ErrorCode, RunId, Worktree};
use lev_restore::{Folder, Moment, PastState, Period, RestoreStore, Scope};
use lev_tools::git::landing::{note_users_files, users_files};

use super::worktrees::PlannedWorktree;
use crate::services::Services;
use crate::services::changes::RecordedChanges;
use crate::services::clock::system_time;
use crate::services::restore_points::owners_of;
use crate::services::threads::blocking;

/// The files of a run at the end of one turn.
pub(super) struct PastFiles {
    state: Arc<PastState>,
    /// The paths that the run itself had changed by then. Any other change was the user's.
    of_run: HashSet<PathBuf>,
    worktree: Option<Worktree>,
    /// The commit that was checked out then, if that is known.
    base: Option<String>,
    pub warnings: Vec<String>,
}

/// The folder of the user's checkout that stands for the workdir of a run in a worktree.
pub(super) fn workdir_in_checkout(source: &Run) -> Option<PathBuf> {
    source.launch().worktree.as_ref()?.in_checkout(&source.launch().workdir)
}

impl PastFiles {
    pub async fn of(services: &Services, source: &Run, turn: NonZeroU32, env: &Env) -> Result<Self, Error> {
        let points = &services.restore_points;
        let RecordedChanges { history, timeline, remarks } =
            RecordedChanges::of(&services.store, points, source).await?;
        let turn_end = timeline.end_of_turn(turn.get())?;
        let time = system_time(turn_end.at_ms);
        let in_turn = timeline.period_of_turn(turn)?;
        let until_then = Period { seqs: 0..turn_end.seq, has_undos: true };
        let find_paths = move |store: &RestoreStore| {
            Ok((store.paths_changed_in(&history, &in_turn)?, store.paths_changed_in(&history, &until_then)?))
        };
        let (written, of_run) = points.with_store(find_paths).await?;
        let moment = Moment { seq: turn_end.seq, time, was_scanned: turn_end.has_run_command, written };
        let exists = source.covered_folder().is_dir();
        let users = owners_of(source);
        let find_state = move |folder: &mut Folder, seq| {
            folder.add_users(&users, seq)?;
            if exists {
                folder.scan(&Scope::All, seq)?;
            }
            folder.past_state(&moment)
        };
        let state = Arc::new(points.folder_of(source).with(find_state).await?);

        let doubt = format!("some files may not be as they were at the end of turn {turn}");
        let mut warnings: Vec<_> = remarks.iter().map(|remark| format!("{doubt}: {remark}")).collect();
        if state.is_in_doubt() {
            warnings.push(format!("{doubt}: they have changed since, and lev has no copy of them from then"));
        }
        let worktree = source.launch().worktree.as_deref().cloned();
        let base = match &worktree {
            Some(worktree) => Some(worktree.base.clone()),
            None => head_at(source.covered_folder(), turn_end.at_ms, env).await?,
        };
        if base.is_none() {
            warnings.push("git's reflog does not go back to that turn, so the files are laid over today's HEAD".into());
        }
        Ok(Self { state, of_run, worktree, base, warnings })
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
        let past = Arc::clone(&self.state);
        let filled = inside.clone();
        let target = services.restore_points.folder(path, Some(repository));
        let users = [fork.clone()];
        let fill = move |folder: &mut Folder, seq| {
            folder.add_users(&users, seq)?;
            folder.fill(&filled, &past, seq)
        };
        let mut of_user = target.with(fill).await?;

        of_user.retain(|path| !path.strip_prefix(&inside).is_ok_and(|path| self.of_run.contains(path)));
        // All else that a worktree holds is meant to land, whoever has written it.
        if let Some(source) = self.worktree.clone() {
            let inherited: HashSet<_> = blocking(move || users_files(&source)).await?.into_iter().collect();
            of_user.retain(|path| inherited.contains(path));
        }
        let worktree = planned.worktree.clone();
        let noted = blocking(move || note_users_files(&worktree, &of_user)).await?;
        noted.map_err(|why| Error::new(ErrorCode::Storage, why))
    }
}

async fn head_at(folder: &Path, at_ms: i64, env: &Env) -> Result<Option<String>, Error> {
    let folder = folder.to_owned();
    let env = env.clone();
    blocking(move || lev_tools::git::head_before(&folder, at_ms / 1000, &env)).await
}
