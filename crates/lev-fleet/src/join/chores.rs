//! Sees to the trees that this machine's daemon has and the fleet no longer gives it.

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{Cancel, Erase, Error, ErrorCode, RunId};

use super::machine::Machine;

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
            let erased = self.daemon().call(Erase { run: id.to_string(), force: true }).await;
            if erased.is_ok() {
                let _ = tokio::fs::remove_dir_all(self.scratch_folder(id)).await;
            }
            unless_moot(erased)?;
            crash_after_step_if_asked();
        }
        self.finish_chore(id, "erase").await
    }

    async fn finish_chore(&self, id: &RunId, kind: &str) -> Result<(), Error> {
        self.database
            .query("SELECT lev.finish_chore($1, $2, $3)", &[&self.session, &id.as_str(), &kind])
            .await
            .map(drop)
    }
}
