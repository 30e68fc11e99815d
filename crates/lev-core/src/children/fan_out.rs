//! `fan_out`: a child for each item of work, and one report on them all.

use std::fmt::Write;

use lev_blueprint::{CONVERSATION, Mode};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallId, CallResult};

use crate::calls::own_tools::{FanOut, WorkItem, plain};
use crate::children::{Crew, Purpose};
use crate::{Assignment, Errand, Event, Recruit, Run};

const DEFAULT_WORKERS: usize = 30;
/// What a worker's section needs besides its text: the heading, and a note if it is cut.
const SECTION_BYTES: usize = 160;
const MIN_SHARE_BYTES: usize = 80;
/// The counts at the top of a report.
const COUNTS_BYTES: usize = 200;

fn assignment(WorkItem { id, context }: WorkItem) -> Assignment {
    let id = plain(&id);
    Assignment {
        label: excerpt(&id, 60),
        task: format!("Work item id: {id}\nContext: {}", context.unwrap_or_default()),
    }
}

impl Run {
    pub(crate) fn fan_out(&self, call: CallId, FanOut { items, agent, max_workers }: FanOut) -> Result<Errand, String> {
        let stage = self.stage();
        // Where the blueprint names the worker, the model cannot name another.
        let recruit = (stage.worker_stage.clone().map(Recruit::Stage))
            .or(stage.worker_agent.clone().map(Recruit::Agent))
            .or(stage.worker_query.clone().map(Recruit::Query))
            .or(agent.map(Recruit::Agent))
            .ok_or("say in `agent` which agent is to do the work")?;
        if items.is_empty() {
            return Err("`items` is empty; give one for each piece of work".into());
        }
        if let Some(Err(error)) = &self.visit.fanned_out {
            return Err(format!("the stage has failed: {error}"));
        }
        let room = if stage.max_items == 0 { usize::MAX } else { stage.max_items.saturating_sub(self.visit.items) };
        let taken = items.len().min(room);
        if taken == 0 {
            return Err(format!("this stage has had its {} (`max_items`)", counted(stage.max_items, "item")));
        }
        self.may_hire(taken)?;
        let limit = stage.max_workers.unwrap_or(DEFAULT_WORKERS);
        Ok(Errand {
            call,
            purpose: Purpose::FanOut { left_out: items.len() - taken },
            recruit: Some(recruit),
            assignments: items.into_iter().take(taken).map(assignment).collect(),
            at_once: max_workers.unwrap_or(limit).min(limit).max(1),
            awaited: Vec::new(),
        })
    }

    /// Ends the call. `unhired` says why the workers that are missing could not be started.
    pub(crate) fn report_fan_out(&self, crew: &Crew, left_out: usize, unhired: Option<String>) -> Vec<Event> {
        let overhead = COUNTS_BYTES + crew.members.len() * SECTION_BYTES;
        let named = self.stage().results_region.as_deref().filter(|region| *region != CONVERSATION);
        let free = named.and_then(|name| Some((name, self.free_bytes(self.any_view(name)?, 0))));
        // A region with no room for a line from each worker is passed over.
        let region = free.filter(|(_, free)| *free > overhead + crew.members.len() * MIN_SHARE_BYTES);
        let budget = region.map_or(self.conversation_limit_bytes(0).min(self.room_bytes() / 2), |(_, free)| {
            free.min(self.room_bytes() / 2)
        });
        let share = (budget.saturating_sub(overhead) / crew.members.len().max(1)).max(MIN_SHARE_BYTES);

        let outcomes = || crew.members.iter().filter_map(|member| member.outcome.as_ref());
        let (started, succeeded) = (crew.members.len(), outcomes().filter(|it| it.is_success()).count());
        let failed = outcomes().count() - succeeded;
        let mut counts = format!("{}: {succeeded} succeeded, {failed} failed", counted(started, "worker"));
        match crew.errand.assignments.len() - started {
            0 => {}
            unstarted => drop(write!(counts, "; {} not started", counted(unstarted, "item"))),
        }
        if left_out > 0 {
            let _ = write!(counts, "; {} over `max_items` left out", counted(left_out, "item"));
        }
        let mut report = counts.clone();
        for member in &crew.members {
            let mut text = match &member.outcome {
                Some(outcome) if outcome.is_success() => outcome.text.clone(),
                Some(outcome) => format!("[{}] {}", outcome.status, outcome.text),
                None => format!("[still working as {}]", member.child),
            };
            crate::context::window::cut(&mut text, share);
            let _ = write!(report, "\n\n## worker {}\n{}", member.label, text.trim());
        }

        let lost = crew.first_failure.clone().filter(|_| self.gives_up(crew));
        let error = unhired.map(|why| format!("cannot start the workers: {why}")).or(lost);
        let (mut events, mut told) = (Vec::new(), report);
        events.extend((left_out > 0).then(|| Event::Noticed { text: counts.clone() }));
        if let Some((region, _)) = region.filter(|_| started > 0) {
            let pointer = format!("{counts}. Their results are in the region `{region}`.");
            events.push(Event::RegionDeposited {
                region: region.to_owned(),
                text: std::mem::replace(&mut told, pointer),
            });
        }
        let result = match &error {
            Some(error) => CallResult::failed(format!("{error}\n{told}")),
            None => CallResult::completed(told),
        };
        // Elsewhere `fan_out` is a tool like any other, and the model deals with its failure.
        events.extend(self.end_errand(crew, result, error.filter(|_| self.stage().mode == Mode::FanOut)));
        events
    }
}
