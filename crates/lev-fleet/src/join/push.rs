//! Pushes a tree's work to its branch.
//!
//! Invariant: the database names a commit only once the remote has it.

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{Error, ErrorCode, Pushed, RunId, RunSummary};
use lev_tools::git::landing::{Source, WorkSoFar};
use lev_tools::git::remote::Remote;
use lev_tools::git::worktree;

use super::machine::Machine;
use crate::batch::Batch;
use crate::records::PushOutcome;
use crate::seal::Place;
use crate::{blocking, wrong_state};

impl Machine {
    /// Pushes what the tree's worktree holds now. `turns` says how many of its turns are known to be in that.
    pub(super) async fn push(&self, id: &RunId, turns: Option<i32>) -> Result<PushOutcome, Error> {
        let _one_at_a_time = self.pushes.lock(id).await;
        let held =
            self.held(id).await?.ok_or_else(|| wrong_state(format!("run {id} is no longer on {}", self.name)))?;
        let mut outcome = PushOutcome { pushed: held.pushed.clone(), left_out: None };
        // Someone on this machine may have removed the run or its worktree.
        if let Some(repo) = &held.origin.repo
            && let Some(source) = self.local_run(id).await?.and_then(|run| self.source_of(run))
        {
            let remote = self.remote(repo);
            let on_remote = repo.latest(held.pushed.as_ref()).to_owned();
            let branch = format!("lev/{id}-{}", held.epoch);
            let news = blocking(move || commit_and_push(&source, &remote, &on_remote, branch)).await?;
            outcome = PushOutcome { pushed: news.pushed.or(outcome.pushed), ..news };
        }

        let key = &self.database.key;
        let mut batch = Batch::of_fleet(key);
        let mut sealed = None;
        let is_news = outcome.pushed != held.pushed;
        let follows_a_turn = turns.is_some();
        if is_news && let Some(pushed) = &outcome.pushed {
            let mut text = format!("pushed {:.10} to {}", pushed.commit, pushed.branch);
            text.extend(outcome.left_out.iter().map(|why| format!("; {why}")));
            batch = self.notice(id, text)?;
            sealed = Some(key.seal(Place::Pushed(id.as_str()), pushed)?.0);
        } else if follows_a_turn && let Some(why) = &outcome.left_out {
            batch = self.notice(id, format!("pushed nothing; {why}"))?;
        }
        let sql = "SELECT lev.note_push($1, $2, $3, $4, $5::text::jsonb)";
        self.database.query(sql, &[&self.session, &id.as_str(), &turns, &sealed, &batch.json()?]).await?;
        crash_after_step_if_asked();
        Ok(outcome)
    }

    /// The run's worktree, if it is still there.
    pub(super) fn source_of(&self, run: RunSummary) -> Option<Source> {
        let worktree = run.worktree.filter(|worktree| worktree::exists(worktree))?;
        Some(Source::new(&self.home.own(), run.run_id, run.title, *worktree))
    }
}

/// Nothing is pushed if the worktree's files are still those of the commit `on_remote`. It blocks on git.
fn commit_and_push(source: &Source, remote: &Remote, on_remote: &str, branch: String) -> Result<PushOutcome, Error> {
    let work = WorkSoFar::commit(source, &remote.env)?;
    crash_after_step_if_asked();
    let mut pushed = None;
    if work.commit != on_remote {
        remote.push(&work.commit, &branch).map_err(|why| Error::new(ErrorCode::Storage, why))?;
        crash_after_step_if_asked();
        pushed = Some(Pushed { branch, commit: work.commit.clone() });
    }
    work.note_pushed(source)?;
    Ok(PushOutcome { pushed, left_out: work.left_out })
}
