//! Commits a run's work so that it can be pushed, and lands such a commit in a repository elsewhere.
//!
//! Invariant: each commit for a branch follows the one before it. So no push is forced, and a late one does no harm.

use std::path::Path;

use lev_protocol::{Env, Error, Land, LandOutcome, Landed};

use super::commits::Commits;
use super::snapshot::Snapshot;
use super::{INTENT_FILE, Plan, Source, durable_git, failed, is_ancestor};
use crate::git::{Git, notes, worktree};

/// The last such commit of a worktree. Git keeps this ref with the worktree, so it goes when that does.
const PREVIOUS: &str = "refs/worktree/lev-pushed";
/// The file in the worktree's git folder that names the last one that has been pushed.
const PUSHED_FILE: &str = "lev-pushed.json";

/// All that a worktree holds, as a commit.
pub struct WorkSoFar {
    pub commit: String,
    /// The work that the commit cannot hold.
    pub left_out: Option<String>,
}

impl WorkSoFar {
    /// The worktree, its index and its own branch stay as they are.
    pub fn commit(source: &Source, env: &Env) -> Result<Self, Error> {
        let git = durable_git(&source.worktree, env);
        let previous = git.text(&["rev-parse", "--verify", "--quiet", PREVIOUS]).ok();
        let snapshot = Snapshot::take(&git, source, &source.worktree.base, env)?;
        let request = Land { env: env.clone(), ..Land::default() };
        let commit = Commits::new(&git, source, &request).following(&snapshot, previous.as_deref())?;
        if previous.as_ref() != Some(&commit) {
            remove_stale_lock(&source.worktree.git_dir.join(PREVIOUS));
            git.bytes(&["update-ref", PREVIOUS, &commit]).map_err(failed)?;
        }
        Ok(Self { commit, left_out: snapshot.left_out })
    }

    /// Notes that the remote has this commit.
    pub fn note_pushed(&self, source: &Source) -> Result<(), Error> {
        notes::write(&source.worktree.git_dir.join(PUSHED_FILE), &self.commit).map_err(failed)
    }

    /// Whether the remote has all that the worktree holds, but for what git ignores.
    pub fn is_all_pushed(source: &Source, env: &Env) -> bool {
        let pushed: Option<String> = notes::read(&source.worktree.git_dir.join(PUSHED_FILE));
        Self::commit(source, env).is_ok_and(|work| work.left_out.is_none() && Some(work.commit) == pushed)
    }
}

/// Only one process moves this ref, so a lock on it was left by a git that was killed.
fn remove_stale_lock(reference: &Path) {
    let _ = std::fs::remove_file(reference.with_added_extension("lock"));
}

/// Whether a repository's `branch` has a commit.
pub fn branch_has(repository: &Path, branch: &str, commit: &str, env: &Env) -> bool {
    is_ancestor(&Git::plain(repository, env).inert(), commit, &format!("refs/heads/{branch}"))
}

/// Lands a commit that the repository has fetched. `source` has a worktree that is planned at that commit, and is only
/// there while this runs. The changes to land are those since `base`.
pub fn land_pushed(mut source: Source, base: &str, request: &Land) -> Result<Landed, Error> {
    let env = &request.env;
    let scratch = source.worktree.clone();
    // One with an intent is from a landing that was cut short, which this one finishes.
    if !scratch.git_dir.join(INTENT_FILE).exists() {
        worktree::clear_place(&scratch, env);
    }
    worktree::create(&scratch, &scratch.path, env).map_err(failed)?;
    worktree::git_in(&scratch, env).bytes(&["reset", "--quiet", "--hard", &scratch.base]).map_err(failed)?;
    // What was only copied from the checkout is not worth a warning.
    worktree::git_in(&scratch, env).bytes(&["clean", "--quiet", "-fdx"]).map_err(failed)?;

    source.worktree.base = base.to_owned();
    let landed = plan_and_merge(source, request);
    let is_cut_short = (landed.is_err() || request.dry_run) && scratch.git_dir.join(INTENT_FILE).exists();
    if !is_cut_short {
        worktree::clear_place(&scratch, env);
    }
    landed
}

fn plan_and_merge(source: Source, request: &Land) -> Result<Landed, Error> {
    let plan = Plan::new(source, request)?;
    let mut landed = plan.preview();
    landed.check_stamp(request)?;
    if !request.dry_run && landed.outcome != LandOutcome::Conflict {
        landed.commit = plan.merge()?;
    }
    Ok(landed)
}
