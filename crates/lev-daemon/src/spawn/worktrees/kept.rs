//! Knows the worktrees that are still there, also those whose runs have been removed.
//!
//! Invariant: the list comes from the folders themselves, so no crash and no older release can leave one unlisted.

use std::path::{Path, PathBuf};

use lev_protocol::{Env, Error, ErrorCode, Home, KeptWorktree, RunId, RunSummary, Worktree, only_match};
use lev_store::Journal;
use lev_tools::git::{notes, worktree};

use super::{PLAN_EXTENSION, files_with};
use crate::services::Services;
use crate::services::threads::blocking;

/// Of the file beside a worktree that describes it, once its run no longer does.
const RECORD_EXTENSION: &str = "kept";

/// A worktree whose run has been removed.
pub(crate) struct Orphan {
    pub run: RunId,
    pub path: PathBuf,
    /// It is missing if lev has no record, and git no longer knows the folder.
    pub worktree: Option<Worktree>,
}

/// What an id names.
pub(crate) enum Found {
    Run(RunId),
    Orphan(Box<Orphan>),
}

/// Records a worktree that outlasts its run. Without the record, only the branch that it came from is forgotten.
pub(super) fn remember(worktree: &Worktree) {
    if let Err(why) = notes::write(&worktree.path.with_added_extension(RECORD_EXTENSION), worktree) {
        tracing::warn!("{why}");
    }
}

pub(super) fn forget(path: &Path) {
    let _ = std::fs::remove_file(path.with_added_extension(RECORD_EXTENSION));
}

/// Removes the records of worktrees that have gone in another way, such as `git worktree remove`.
pub(super) fn forget_those_gone(home: &Home) {
    for record in files_with(home, RECORD_EXTENSION) {
        if !record.with_extension("").exists() {
            let _ = std::fs::remove_file(record);
        }
    }
}

/// The runs that have a worktree's folder. One that is still being made does not count.
fn owners(home: &Home) -> Vec<RunId> {
    let folders = KeptWorktree::folders_in(home).into_iter();
    folders.filter(|(_, path)| !path.with_added_extension(PLAN_EXTENSION).exists()).map(|(run, _)| run).collect()
}

/// It blocks on git if there is no record.
fn orphan(home: &Home, run: RunId) -> Orphan {
    let path = home.worktrees().join(run.as_str());
    // A home that was copied here has the records of the one that it came from.
    let record = notes::read::<Worktree>(&path.with_added_extension(RECORD_EXTENSION)).filter(|it| it.path == path);
    let worktree = record.or_else(|| worktree::recognise(&path, &Env::capture()));
    Orphan { run, path, worktree }
}

/// The run that `typed` names, or else the kept worktree of a removed one.
pub(crate) async fn find(services: &Services, typed: String) -> Result<Found, Error> {
    let not_found = match services.runs.find(typed.clone()).await {
        Err(error) if error.code == ErrorCode::NotFound => error,
        found => return found.map(Found::Run),
    };
    let home = services.home.clone();
    let find_orphan = move || {
        let mut matches = owners(&home);
        matches.retain(|run| run.as_str().starts_with(&typed) || run.tail().starts_with(&typed));
        if matches.is_empty() {
            return Err(not_found);
        }
        let run = only_match("worktree", &typed, matches, "`lev ps` lists the worktrees")?;
        Ok(Found::Orphan(Box::new(orphan(&home, run))))
    };
    blocking(find_orphan).await?
}

/// All worktrees, the oldest first.
pub(crate) async fn list(services: &Services) -> Result<Vec<KeptWorktree>, Error> {
    let home = services.home.clone();
    let owners = blocking(move || owners(&home)).await?;
    let with_runs = move |journal: &Journal| {
        let mut found = Vec::new();
        for owner in owners {
            found.push((journal.summary(&owner)?, owner));
        }
        Ok(found)
    };
    let found = services.store.read(with_runs).await?;

    let home = services.home.clone();
    let describe = move |(run, owner): (Option<RunSummary>, RunId)| match run {
        Some(run) => KeptWorktree::of_run(&run, home.worktrees().join(owner.as_str())),
        None => {
            let Orphan { run, path, worktree } = orphan(&home, owner);
            KeptWorktree::of_removed_run(run, path, worktree.map(|worktree| worktree.repository))
        }
    };
    let mut worktrees: Vec<_> = blocking(move || found.into_iter().map(describe).collect()).await?;
    worktrees.sort_by(|one, other| (one.started_at, &one.run_id).cmp(&(other.started_at, &other.run_id)));
    Ok(worktrees)
}
