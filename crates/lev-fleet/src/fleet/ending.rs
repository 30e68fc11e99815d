//! Ends a tree with no word from a daemon: one that is still queued, or one that a person takes from its machine.
//!
//! Invariant: only a person has a started run given up, and only when its machine cannot be asked.

use lev_protocol::{
    CallId, EndReason, Error, EventKind, Interaction, RequestId, RunId, RunStatus, Settlement, Spawn, WorldEvent,
};

use super::runs::{PlacedRun, Whereabouts};
use super::submit::{Queueing, Submission};
use super::{EventScope, Fleet};
use crate::batch::Batch;
use crate::seal::Place;
use crate::wrong_state;

const RETRY_NOTE: &str = "An earlier attempt at this was cut short. What it had pushed is in the folder already, so \
                          look at that first, and go on from there.";

impl Fleet {
    /// Cancels a tree that no machine has started. Returns false if one has started it by now.
    pub(crate) async fn cancel_queued(&self, root: &PlacedRun) -> Result<bool, Error> {
        let batch = self.cancellation(root, None).await?;
        let sql = "SELECT lev.cancel_queued($1, $2::text::jsonb)";
        Ok(self.database.one(sql, &[&root.id().as_str(), &batch.json()?]).await?.get(0))
    }

    /// The events with which the unfinished runs of a tree are cancelled. `why` is told with each.
    async fn cancellation(&self, root: &PlacedRun, why: Option<String>) -> Result<Batch<'_>, Error> {
        let submission = root.id();
        let key = &self.database.key;
        let mut batch = Batch::of_fleet(key);
        if let Some(text) = why.clone() {
            batch.tell(submission, submission, EventKind::Notice { text })?;
        }
        if !root.has_begun && !root.stored.status.is_finished() {
            batch.reject_task(submission, self.task(submission).await?, "the run was cancelled before it started")?;
        }

        let sql = "SELECT requests.id, run, body FROM lev.requests JOIN lev.runs ON runs.id = run
                   WHERE submission = $1 AND body IS NOT NULL";
        for row in self.database.query(sql, &[&submission.as_str()]).await? {
            let request: Interaction = key.open(Place::Request(row.get("id")), row.get("body"))?;
            batch.tell(submission, &request.run_id, settled(request.id, request.call))?;
        }
        // Children end before their parents do.
        for run in self.tree(submission).await?.into_iter().rev() {
            if !run.stored.status.is_finished() || !run.stored.jobs.is_empty() {
                batch.end(submission, run.stored, EndReason::Cancelled, why.clone())?;
            }
        }
        Ok(batch)
    }

    /// Cancels a tree whose machine is out of reach, or that is stuck on its way. That machine cancels its own
    /// copy if it ever returns.
    pub async fn cancel_by_force(&self, typed: &str) -> Result<RunId, Error> {
        loop {
            let seen = self.extent().await?.head;
            let root = self.find_run(typed).await?;
            root.require_root("give up")?;
            if !root.is_between_daemons() {
                require_out_of_reach(&root)?;
            }
            let batch = self.cancellation(&root, Some("it was given up with no word from its machine".into())).await?;
            if self.abandon(&root, seen, &batch, &Queueing::new(&self.database.key)).await? {
                return Ok(root.submission);
            }
        }
    }

    /// Queues a new run that starts from a run's last push, and gives the old one up. Returns the old id and the new.
    /// A repeat returns the same.
    pub async fn retry(&self, typed: &str) -> Result<(RunId, RunId), Error> {
        let key = &self.database.key;
        loop {
            let seen = self.extent().await?.head;
            let root = self.find_run(typed).await?;
            root.require_root("retry")?;
            let retry_key = key.digest(&format!("retry {}", root.id()));
            if let Some(earlier) = self.queued_under(std::slice::from_ref(&retry_key), &retry_key).await?.pop() {
                return Ok((root.submission, earlier));
            }
            require_out_of_reach(&root)?;

            let mut queueing = Queueing::new(key);
            let new = queueing.add(&self.next_attempt(&root, seen).await?, retry_key.clone(), retry_key)?;
            let batch = self.cancellation(&root, Some(format!("it was retried as {new}"))).await?;
            self.abandon(&root, seen, &batch, &queueing).await?;
        }
    }

    /// Returns false if the tree has had an event since position `seen`, so that all must be looked at again.
    async fn abandon(
        &self,
        root: &PlacedRun,
        seen: i64,
        batch: &Batch<'_>,
        next: &Queueing<'_>,
    ) -> Result<bool, Error> {
        let sql = "SELECT lev.abandon($1, $2, $3::text::jsonb, $4::text::jsonb, $5::text::jsonb)";
        let id = root.id().as_str();
        Ok(self.database.one(sql, &[&id, &seen, &batch.json()?, &next.rows(), &next.batch.json()?]).await?.get(0))
    }

    /// The run's own submission, from its last push and with every message that it has been sent since.
    async fn next_attempt(&self, root: &PlacedRun, through: i64) -> Result<Submission, Error> {
        let id = root.id();
        let row = self.database.one("SELECT pool, spec FROM lev.submissions WHERE id = $1", &[&id.as_str()]).await?;
        let mut spec: Spawn = self.database.key.open(Place::Spec(id.as_str()), row.get("spec"))?;
        let mut origin = root.origin.clone();
        let mut paragraphs = Vec::from_iter(spec.task.take());

        let scope = EventScope::Run { submission: id.clone(), run: id.clone(), with_descendants: false };
        let mut after = 0;
        loop {
            let events = self.events(&scope, after, through).await?;
            let Some(last) = events.last() else { break };
            after = last.pos;
            for event in events.iter().filter_map(|event| serde_json::from_slice::<WorldEvent>(&event.json).ok()) {
                if let EventKind::MessageQueued { message, prompt } = event.kind
                    && message.0 > 1
                {
                    paragraphs.push(format!("The user then added:\n{}", prompt.text));
                    spec.images.extend(prompt.images);
                }
            }
        }
        if let Some(repo) = &mut origin.repo
            && let Some(pushed) = &root.pushed
        {
            repo.commit.clone_from(&pushed.commit);
            paragraphs.push(RETRY_NOTE.into());
        }
        if !paragraphs.is_empty() {
            spec.task = Some(paragraphs.join("\n\n"));
        }
        Ok(Submission { pool: row.get("pool"), origin, spec })
    }
}

fn settled(request_id: RequestId, call: CallId) -> EventKind {
    EventKind::InteractionSettled { request_id, call, settlement: Settlement::Cancelled }
}

/// Fails for a run that may be at work on a machine that answers, or that has yet to start.
fn require_out_of_reach(root: &PlacedRun) -> Result<(), Error> {
    let id = root.id();
    match &root.whereabouts {
        Whereabouts::Queued => {
            Err(wrong_state(format!("run {id} is still queued")).with_hint("`lev fleet status` shows the queues"))
        }
        Whereabouts::Starting(machine) | Whereabouts::On(machine) if root.is_reachable && root.is_between_daemons() => {
            let error = wrong_state(format!("run {id} is on its way to or from {machine}, which is not gone"));
            Err(error.with_hint(format!("if it is stuck, first give it up with `lev cancel --force {id}`")))
        }
        Whereabouts::On(machine) if root.is_reachable => {
            let status = root.stored.status;
            let hint = match status {
                RunStatus::Error => format!("`lev resume {id}` has it go on there"),
                status if status.is_finished() => format!("`lev msg {id} TEXT` continues it there"),
                _ => format!("`lev cancel {id}` ends it, and `lev fleet drain {machine}` moves it"),
            };
            Err(wrong_state(format!("run {id} is on {machine}, which is not gone")).with_hint(hint))
        }
        Whereabouts::On(_) | Whereabouts::Starting(_) | Whereabouts::Nowhere => Ok(()),
    }
}
