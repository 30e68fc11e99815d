//! Picks the fleet's events from those of the daemon, and gathers the rows that follow from them.

use std::collections::{BTreeSet, HashMap, HashSet};

use lev_protocol::{CallTotals, Error, EventKind, RunId, RunSummary, Summaries, WorldEvent};

use super::Heard;
use crate::batch::{Batch, RunTexts};
use crate::join::machine::{Machine, OwnRun};
use crate::locked;
use crate::records::SpendingLabel;

/// When more runs than this are known to be the machine's own affair, the database is asked about each again.
const MAX_PRIVATE_RUNS: usize = 100_000;

#[derive(Default)]
pub(super) struct Sorter {
    /// Runs that the fleet does not know, and so never will.
    private: HashSet<RunId>,
}

pub(super) struct Sorted<'a> {
    pub batch: Batch<'a>,
    /// Those that the batch tells of.
    pub submissions: Vec<String>,
    /// Those whose files have come to rest, and are to be pushed.
    pub rested: Vec<String>,
    pub changes_duties: bool,
}

fn parent_in(event: &WorldEvent) -> Option<&RunId> {
    if let EventKind::Spawned { parent, .. } = &event.kind { parent.as_ref() } else { None }
}

impl Sorter {
    pub async fn sort<'a>(&mut self, machine: &'a Machine, events: &[Heard]) -> Result<Sorted<'a>, Error> {
        let kept = self.pick(machine, events).await?;
        let mut runs = Vec::new();
        let mut seen = HashSet::new();
        for (heard, own) in &kept {
            if heard.0.seq.is_some() && seen.insert(&heard.0.run_id) {
                runs.push((heard.0.run_id.clone(), own.submission.clone()));
            }
        }
        let with_roots: HashSet<_> = runs.iter().flat_map(|(run, root)| [run.clone(), root.clone()]).collect();
        let summaries = summaries(machine, Vec::from_iter(with_roots)).await?;

        let mut batch = Batch::of_journal(&machine.database.key, &machine.store);
        let mut tasks = HashMap::new();
        let mut rested = BTreeSet::new();
        let mut changes_duties = false;
        for ((event, json), own) in &kept {
            let Some(seq) = event.seq else {
                batch.add_delta(&own.submission, event)?;
                continue;
            };
            batch.relay(&own.submission, seq as i64, event, json)?;
            // A child or a job may work on after the root has ended. The root's next turn may also have begun already.
            let ends_turn = event.run_id == own.submission && matches!(event.kind, EventKind::Completed { .. });
            let is_at_rest = ends_turn || summaries.get(&own.submission).is_some_and(|root| root.status.is_finished());
            match &event.kind {
                EventKind::MessageQueued { message, prompt } if message.0 == 1 => {
                    tasks.insert(&event.run_id, prompt.text.as_str());
                }
                EventKind::TokensUsed { call, model, cost_usd, .. } => {
                    let agent = summaries.get(&event.run_id).map(|run| run.agent_name.clone()).unwrap_or_default();
                    let label =
                        SpendingLabel { model: model.clone(), agent, project: Some(own.origin.checkout.clone()) };
                    let unpriced_calls = u64::from(cost_usd.is_none());
                    let sum = CallTotals { calls: 1, usage: *call, cost_usd: cost_usd.unwrap_or(0.0), unpriced_calls };
                    batch.add_spending(event.at_ms, label, &sum);
                }
                EventKind::Completed { .. } | EventKind::Undone(_) | EventKind::JobEnded { .. } if is_at_rest => {
                    rested.insert(own.submission.to_string());
                    changes_duties = true;
                }
                EventKind::StatusChanged { waiting_on: Some(_), .. } | EventKind::Deleted => changes_duties = true,
                _ => {}
            }
        }
        for (run, submission) in &runs {
            let Some(summary) = summaries.get(run) else {
                batch.set_deleted(submission, run);
                continue;
            };
            let output = output_of(machine, summary).await;
            batch.set_run(
                submission,
                summary,
                RunTexts { task: tasks.get(run).copied(), output: output.as_deref() },
            )?;
        }
        let submissions: BTreeSet<_> = kept.iter().map(|(_, own)| own.submission.to_string()).collect();
        Ok(Sorted { batch, submissions: Vec::from_iter(submissions), rested: Vec::from_iter(rested), changes_duties })
    }

    /// The events that are to be relayed, each with its run's tree.
    async fn pick<'e>(&mut self, machine: &Machine, events: &'e [Heard]) -> Result<Vec<(&'e Heard, OwnRun)>, Error> {
        if self.private.len() > MAX_PRIVATE_RUNS {
            self.private.clear();
        }
        let watched: HashSet<_> = locked(&machine.watched).iter().map(|(submission, _)| submission.clone()).collect();
        let may_count = |(event, _): &&Heard| event.seq.is_some() || !watched.is_empty();
        let events: Vec<_> = events.iter().filter(may_count).collect();
        let named = events.iter().flat_map(|(event, _)| [Some(&event.run_id), parent_in(event)]).flatten();
        let asked: HashSet<_> = named.filter(|run| !self.private.contains(run)).map(RunId::as_str).collect();
        let mut known = machine.known_runs(&Vec::from_iter(asked)).await?;

        let mut kept = Vec::new();
        for heard in events {
            let event = &heard.0;
            if !known.contains_key(&event.run_id)
                && let Some(parent) = parent_in(event).and_then(|parent| known.get(parent)?.clone())
            {
                known.insert(event.run_id.clone(), Some(parent));
            }
            let own = match known.get_mut(&event.run_id) {
                Some(Some(own)) => own,
                Some(None) => continue,
                None => {
                    self.private.insert(event.run_id.clone());
                    continue;
                }
            };
            if let EventKind::Arrived(arrival) = &event.kind {
                own.arrives_at_move.take_if(|moves| arrival.moves >= *moves);
            }
            if own.arrives_at_move.is_none() && (event.seq.is_some() || watched.contains(&own.submission)) {
                kept.push((heard, own.clone()));
            }
        }
        Ok(kept)
    }
}

async fn summaries(machine: &Machine, runs: Vec<RunId>) -> Result<HashMap<RunId, RunSummary>, Error> {
    let mut daemon = machine.daemon();
    let mut summaries = HashMap::new();
    for runs in runs.chunks(Summaries::MAX_RUNS) {
        let found = daemon.call(Summaries { runs: runs.to_vec() }).await?;
        summaries.extend(found.into_iter().map(|summary| (summary.run_id.clone(), summary)));
    }
    Ok(summaries)
}

/// The result of a run that has ended with one.
async fn output_of(machine: &Machine, run: &RunSummary) -> Option<Vec<u8>> {
    if !run.status.is_finished() || run.final_output.is_none() {
        return None;
    }
    tokio::fs::read(machine.home.own().run(&run.run_id).final_output()).await.ok()
}
