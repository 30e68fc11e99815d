//! Pushes a tree's work to its branch.
//!
//! Invariant: the database names a commit only once the remote has it.

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{Error, ErrorCode, Pushed, RunId};
use lev_tools::git::landing::{Source, WorkSoFar};
use lev_tools::git::worktree;

use super::machine::Machine;
use crate::batch::Batch;
use crate::records::PushOutcome;
use crate::seal::Place;
use crate::{blocking, wrong_state};

impl Machine {
    /// Pushes what the tree's worktree holds now, which is at least the work of this many `turns`.
    pub(super) async fn push(&self, id: &RunId, turns: i32) -> Result<PushOutcome, Error> {
        let _one_at_a_time = self.pushes.lock(id).await;
        let held =
            self.held(id).await?.ok_or_else(|| wrong_state(format!("run {id} is no longer on {}", self.name)))?;
        let mut outcome = PushOutcome { pushed: held.pushed.clone(), left_out: None };
        let mut batch = Batch::of_fleet(&self.database.key);
        // Someone on this machine may have removed the run or its worktree.
        let run = self.local_run(id).await?;
        if let Some(repo) = &held.origin.repo
            && let Some(run) = run
            && let Some(worktree) = run.worktree.filter(|worktree| worktree::exists(worktree))
        {
            let source = Source::new(&self.home.own(), id.clone(), run.title, *worktree);
            let env = self.env.clone();
            let WorkSoFar { commit, left_out } = blocking(move || WorkSoFar::commit(&source, &env)).await?;
            crash_after_step_if_asked();
            if commit != repo.latest(held.pushed.as_ref()) {
                let pushed = Pushed { branch: format!("lev/{id}-{}", held.epoch), commit };
                let remote = self.remote(repo);
                let Pushed { branch, commit } = pushed.clone();
                let mut text = format!("pushed {commit:.10} to {branch}");
                text.extend(left_out.iter().map(|why| format!("; {why}")));
                blocking(move || remote.push(&commit, &branch).map_err(|why| Error::new(ErrorCode::Storage, why)))
                    .await?;
                crash_after_step_if_asked();
                batch = self.notice(id, text)?;
                outcome.pushed = Some(pushed);
            }
            outcome.left_out = left_out;
        }
        self.note_push(id, turns, outcome.pushed.as_ref(), &batch).await?;
        crash_after_step_if_asked();
        Ok(outcome)
    }

    pub(super) async fn note_push(
        &self,
        id: &RunId,
        turns: i32,
        pushed: Option<&Pushed>,
        batch: &Batch<'_>,
    ) -> Result<(), Error> {
        let sealed = pushed.map(|pushed| self.database.key.seal(Place::Pushed(id.as_str()), pushed)).transpose()?;
        let sealed = sealed.map(|sealed| sealed.0);
        let sql = "SELECT lev.note_push($1, $2, $3, $4, $5::text::jsonb)";
        self.database.query(sql, &[&self.session, &id.as_str(), &turns, &sealed, &batch.json()?]).await.map(drop)
    }
}
