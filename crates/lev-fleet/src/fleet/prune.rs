//! Frees the rows of finished trees. Their machines then erase their own copies; the pushed branches stay.

use lev_protocol::{Erase, Erased, Error, EventKind, Prune, RunId};

use super::Fleet;
use crate::batch::{Batch, UNFINISHED};
use crate::database::LONG_TIMEOUT;
use crate::{now_ms, wrong_state};

impl Fleet {
    pub(crate) async fn prune(&self, request: Prune) -> Result<Erased, Error> {
        let before = (now_ms() / 1000).saturating_sub_unsigned(request.older_than_secs);
        // The work of a tree that has yet to be pushed would be out of the fleet's sight for good.
        let sql = "SELECT submission, array_agg(runs.id ORDER BY runs.n)
                   FROM lev.submissions JOIN lev.runs ON submission = submissions.id
                   WHERE submissions.state IN ('ended', 'abandoned') AND turns <= pushed_turns
                   GROUP BY submission HAVING max(active_until) <= $1 ORDER BY min(runs.n)";
        let mut erased = Erased::default();
        for row in self.database.query_within(LONG_TIMEOUT, sql, &[&before]).await? {
            let submission = RunId(row.get::<_, &str>(0).into());
            let runs: Vec<_> = row.get::<_, Vec<&str>>(1).into_iter().map(|run| RunId(run.into())).collect();
            if request.dry_run || self.free(&submission, &runs, before).await? {
                erased.run_ids.extend(runs);
            }
        }
        Ok(erased)
    }

    pub(crate) async fn erase(&self, request: Erase) -> Result<Erased, Error> {
        let root = self.find_run(&request.run).await?;
        root.require_root("remove")?;
        let id = root.id();
        if root.has_unpushed && !request.force {
            let error = wrong_state(format!("cannot remove run {id}: its last turn has not been pushed"));
            return Err(error.with_hint("wait for its machine, or add --force, which leaves its worktree there"));
        }
        let run_ids: Vec<_> = self.tree(id).await?.iter().map(|run| run.id().clone()).collect();
        if !self.free(id, &run_ids, UNFINISHED - 1).await? {
            let error = wrong_state(format!("cannot remove run {id}: it, or a child or a job of it, has not ended"));
            return Err(error.with_hint(format!("`lev cancel {id}` ends it")));
        }
        Ok(Erased { run_ids, kept_worktrees: Vec::new() })
    }

    /// Returns false if any run of the tree has not ended by the second `before`.
    async fn free(&self, submission: &RunId, runs: &[RunId], before: i64) -> Result<bool, Error> {
        let mut batch = Batch::of_fleet(&self.database.key);
        for run in runs {
            batch.tell(submission, run, EventKind::Deleted)?;
        }
        let sql = "SELECT lev.prune($1, $2, $3::text::jsonb)";
        let rows =
            self.database.query_within(LONG_TIMEOUT, sql, &[&submission.as_str(), &before, &batch.json()?]).await?;
        Ok(rows.iter().all(|row| row.get(0)))
    }
}
