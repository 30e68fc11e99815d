//! Takes a landing through its steps, with the worktree locked and no run at work in it.

use std::path::Path;
use std::sync::Arc;

use lev_protocol::{
    ChangedPaths, Error, ErrorCode, Land, LandOutcome, Landed, Landing, RunId, RunStatus, RunSummary, Worktree,
};
use lev_store::Journal;
use lev_tools::git::landing::{Plan, Source};
use tokio::sync::{MutexGuard, OwnedRwLockWriteGuard};

use super::kept;
use crate::services::Services;
use crate::services::takeovers::Takeovers;
use crate::services::threads::blocking;

/// A time after which no run has ended, so that a list from then on has only those that work or have jobs.
const NEVER: i64 = i64::MAX - 1;

/// A landing that has been worked out. Until it is dropped, no turn starts in the worktrees that it changes.
pub(crate) struct PreparedLanding<'a> {
    plan: Arc<Plan>,
    request: Land,
    reply: Landed,
    worktree: Worktree,
    _queue: MutexGuard<'a, ()>,
    _locks: Vec<OwnedRwLockWriteGuard<()>>,
}

fn cannot_land(run: &RunId, error: Error) -> Error {
    Error { message: format!("cannot land run {run}: {}", error.message), ..error }
}

fn refused(why: String, hint: String) -> Error {
    Error::new(ErrorCode::WrongState, why).with_hint(hint)
}

/// The reply for a run that has landed, and whose worktree is gone.
pub(crate) fn repeated(run_id: RunId, earlier: &Landing, request: &Land) -> Result<Landed, Error> {
    if request.into.as_ref().is_some_and(|branch| *branch != earlier.branch) {
        let hint = "use git to take its work from there".into();
        return Err(cannot_land(&run_id, refused(format!("it has {earlier}"), hint)));
    }
    Ok(Landed::repeated(run_id, earlier.clone()))
}

/// Fails if a run works in this worktree, has a job there or is taken over there.
async fn require_idle(services: &Services, takeovers: &Takeovers, worktree: &Path) -> Result<(), Error> {
    let folder = worktree.to_owned();
    let owner = RunId(worktree.file_name().unwrap_or_default().to_string_lossy().into());
    let read = move |journal: &Journal| {
        let mut runs: Vec<RunSummary> = journal.tree(&owner)?.into_iter().map(|member| member.summary).collect();
        let mut next_page = None;
        loop {
            let page = journal.runs(Some(NEVER), next_page)?;
            runs.extend(page.items);
            next_page = page.next_page;
            if next_page.is_none() {
                runs.retain(|run| run.workdir.starts_with(&folder));
                return Ok(runs);
            }
        }
    };
    for run in services.store.read(read).await? {
        let RunSummary { run_id: id, status, .. } = &run;
        let place = worktree.display();
        if !status.is_finished() && *status != RunStatus::Starting {
            let hint = format!("wait for it, or end it with `lev cancel {id}`");
            return Err(refused(format!("run {id} is {status} in {place}"), hint));
        }
        if !run.jobs.is_empty() {
            return Err(refused(
                format!("run {id} has jobs running in {place}"),
                format!("`lev cancel {id}` ends them"),
            ));
        }
        if takeovers.is_taken(id) {
            return Err(refused(format!("run {id} is taken over"), "leave `lev takeover` first".into()));
        }
    }
    Ok(())
}

impl<'a> PreparedLanding<'a> {
    pub async fn new(
        services: &'a Services,
        takeovers: &Takeovers,
        source: Source,
        request: Land,
    ) -> Result<Self, Error> {
        let run = source.run.clone();
        Self::prepare(services, takeovers, source, request).await.map_err(|error| cannot_land(&run, error))
    }

    async fn prepare(
        services: &'a Services,
        takeovers: &Takeovers,
        source: Source,
        request: Land,
    ) -> Result<Self, Error> {
        let worktree = source.worktree.clone();
        if !worktree.path.starts_with(services.home.worktrees()) {
            let why = format!("its worktree {} is not in this home", worktree.path.display());
            return Err(refused(why, "land it from the home that this journal was copied from".into()));
        }
        // A run that works would not see its calls' results while it waited in the queue.
        require_idle(services, takeovers, &worktree.path).await?;
        let queue = services.worktree_locks.queue().await;
        let mut locks = vec![services.worktree_locks.lock(&worktree.path).await];
        require_idle(services, takeovers, &worktree.path).await?;
        if !worktree.path.exists() {
            let hint = format!("what was committed may still be on the branch {}", worktree.branch);
            return Err(refused("its worktree has been removed".into(), hint));
        }

        let for_plan = request.clone();
        let plan = blocking(move || Plan::new(source, &for_plan)).await??;
        let reply = plan.preview();
        reply.check_stamp(&request)?;
        // A delegate lands in the worktree of the run that started it.
        if let Some(other) = plan.checkout().and_then(|folder| services.home.worktree_of(folder)) {
            locks.push(services.worktree_locks.lock(other).await);
            require_idle(services, takeovers, other).await?;
        }
        Ok(Self { plan: Arc::new(plan), request, reply, worktree, _queue: queue, _locks: locks })
    }

    async fn step<T: Send + 'static>(
        &self,
        step: impl FnOnce(&Plan) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let plan = Arc::clone(&self.plan);
        blocking(move || step(&plan)).await?
    }

    /// What this landing changes on the branch, unless the branch has the work already.
    pub fn merged_paths(&self) -> Option<ChangedPaths> {
        if self.reply.outcome == LandOutcome::Merged { Some(self.reply.changes.clone()) } else { None }
    }

    /// Moves the branch. Returns where the work is, if it is merged by now.
    pub async fn merge(&mut self) -> Result<Option<Landing>, Error> {
        if self.request.dry_run {
            return Ok(None);
        }
        self.reply.commit = self.step(Plan::merge).await.map_err(|error| cannot_land(&self.reply.run_id, error))?;
        Ok(self.reply.commit.clone().map(|commit| Landing { branch: self.reply.branch.clone(), commit }))
    }

    /// After [`Self::merge`], removes the worktree, or puts the conflict in it if that was asked for.
    pub async fn finish(mut self) -> Result<Landed, Error> {
        if self.request.dry_run {
            return Ok(self.reply);
        }
        if self.reply.commit.is_some() {
            if let Err(error) = self.step(Plan::clean_up).await {
                self.reply.kept_because = Some(error.message);
            }
            if self.reply.kept_because.is_none() {
                kept::forget(&self.worktree.path);
            }
        } else if self.request.send_back {
            let request = self.request.clone();
            self.reply.instructions = self.step(move |plan| plan.put_conflict_in_worktree(&request)).await?;
        }
        Ok(self.reply)
    }
}
