//! Sees to the trees that this machine's daemon has and the fleet no longer gives it.
//!
//! Invariant: a worktree goes only if the remote has all of its work.

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{Cancel, Erase, Error, ErrorCode, RunId, RunSummary};
use lev_tools::git::landing::WorkSoFar;

use super::machine::Machine;
use crate::blocking;

/// A run that is gone, or that someone here has since made use of, needs nothing more.
fn unless_moot<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if !matches!(error.code, ErrorCode::NotFound | ErrorCode::WrongState) => Err(error),
        _ => Ok(()),
    }
}

impl Machine {
    /// Cancels a tree that was given up while this machine was away. Its worktree stays, since it was not pushed.
    pub(super) async fn cancel_abandoned(&self, id: &RunId) -> Result<(), Error> {
        unless_moot(self.daemon().call(Cancel { run: id.to_string() }).await)?;
        tracing::info!("run {id} was given up by the fleet, and is cancelled here");
        self.finish_chore(id, "cancel").await
    }

    /// Erases a tree that has moved away, or that was pruned and has not worked since the second `as_of`.
    pub(super) async fn erase(&self, id: &RunId, as_of: i64) -> Result<(), Error> {
        if let Some(run) = self.local_run(id).await?
            && (run.waits_for_machine() || run.updated_at <= as_of)
        {
            unless_moot(self.erase_run(run).await)?;
            crash_after_step_if_asked();
        }
        self.finish_chore(id, "erase").await
    }

    /// The daemon keeps each worktree that has changes. That of the root then goes if the remote has all of it.
    async fn erase_run(&self, run: RunSummary) -> Result<(), Error> {
        let id = run.run_id.clone();
        let checkout = run.project.clone();
        let mut daemon = self.daemon();
        let mut kept = daemon.call(Erase { run: id.to_string(), force: false }).await?.kept_worktrees;
        let _ = std::fs::remove_dir(self.scratch_folder(&id));

        if let Some(source) = self.source_of(run) {
            let path = source.worktree.path.clone();
            let env = self.env.clone();
            if blocking(move || Ok(WorkSoFar::is_all_pushed(&source, &env))).await? {
                daemon.call(Erase { run: id.to_string(), force: true }).await?;
                kept.retain(|kept| *kept != path);
            }
        }
        for path in &kept {
            tracing::warn!("{} stays, because not all of it was pushed", path.display());
        }
        match checkout {
            Some(checkout) if kept.is_empty() => self.release_checkout(&id, &checkout).await,
            Some(_) | None => Ok(()),
        }
    }

    async fn finish_chore(&self, id: &RunId, kind: &str) -> Result<(), Error> {
        self.database
            .query("SELECT lev.finish_chore($1, $2, $3)", &[&self.session, &id.as_str(), &kind])
            .await
            .map(drop)
    }
}
