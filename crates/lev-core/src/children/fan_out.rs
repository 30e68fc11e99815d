//! `fan_out`: a child for each item of work, and one report on them all.

use lev_blueprint::{CONVERSATION, Mode};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallId, CallResult};
use serde::Deserialize;
use serde_json::Value;

use super::task::{ChildGroup, Purpose};
use crate::calls::internal::id_text;
use crate::context::size::cut;
use crate::{Assignment, ChildSource, ChildTask, Event, Run};

const DEFAULT_WORKERS: usize = 30;
/// What a worker's section needs besides its text: the heading, and a note if it is cut.
const SECTION_BYTES: usize = 160;
/// The least of a worker's text that a report shows.
const MIN_SHARE_BYTES: usize = 80;
/// What the counts at the top of a report need.
const COUNTS_BYTES: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FanOutArguments {
    items: Vec<WorkItem>,
    agent: Option<String>,
    max_workers: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkItem {
    id: Value,
    context: Option<Value>,
}

impl WorkItem {
    fn into_assignment(self) -> Assignment {
        let id = id_text(&self.id);
        let context = self.context.unwrap_or_default();
        Assignment { label: excerpt(&id, 60), task: format!("Work item id: {id}\nContext: {context}") }
    }
}

/// Where a report goes, and how large it may be.
struct ReportPlace<'a> {
    /// Without a region, the report is the call's result.
    region: Option<&'a str>,
    max_bytes: usize,
}

impl Run {
    pub(super) fn fan_out(&self, call: CallId, arguments: FanOutArguments) -> Result<ChildTask, String> {
        let stage = self.stage();
        let source = self.worker_source(arguments.agent).ok_or("say in `agent` which agent is to do the work")?;
        let items = arguments.items;
        if items.is_empty() {
            return Err("`items` is empty; give one for each piece of work".into());
        }
        if let Some(error) = self.stages().fan_out_error() {
            return Err(format!("the stage has failed: {error}"));
        }

        let mut taken = items.len();
        if stage.max_items > 0 {
            taken = taken.min(stage.max_items.saturating_sub(self.stages().fan_out_items()));
        }
        if taken == 0 {
            return Err(format!("this stage has had its {} (`max_items`)", counted(stage.max_items, "item")));
        }
        self.check_child_limits(taken)?;

        let max_workers = stage.max_workers.unwrap_or(DEFAULT_WORKERS);
        Ok(ChildTask {
            call,
            purpose: Purpose::FanOut { left_out: items.len() - taken },
            source: Some(source),
            assignments: items.into_iter().take(taken).map(WorkItem::into_assignment).collect(),
            at_once: arguments.max_workers.unwrap_or(max_workers).min(max_workers).max(1),
            awaited: Vec::new(),
        })
    }

    /// Where the blueprint names the worker, the model cannot name another.
    fn worker_source(&self, named_by_model: Option<String>) -> Option<ChildSource> {
        let stage = self.stage();
        if let Some(worker_stage) = &stage.worker_stage {
            return Some(ChildSource::Stage(worker_stage.clone()));
        }
        if let Some(agent) = &stage.worker_agent {
            return Some(ChildSource::Agent(agent.clone()));
        }
        if let Some(query) = &stage.worker_query {
            return Some(ChildSource::Query(query.clone()));
        }
        named_by_model.map(ChildSource::Agent)
    }

    /// Ends the call. `spawn_error` says why the workers that are missing could not be started.
    pub(super) fn report_fan_out(
        &self,
        group: &ChildGroup,
        left_out: usize,
        spawn_error: Option<String>,
    ) -> Vec<Event> {
        let place = self.report_place(group);
        let counts = counts_of(group, left_out);
        let report = report_of(group, &counts, place.max_bytes);

        let mut events = Vec::new();
        if left_out > 0 {
            events.push(Event::Noticed { text: counts.clone() });
        }
        let text = match place.region {
            Some(region) if !group.members.is_empty() => {
                events.push(Event::RegionDeposited { region: region.to_owned(), text: report });
                format!("{counts}. Their results are in the region `{region}`.")
            }
            Some(_) | None => report,
        };

        let error = match spawn_error {
            Some(why) => Some(format!("cannot start the workers: {why}")),
            None if self.gives_up(group) => group.first_failure.clone(),
            None => None,
        };
        let result = match &error {
            Some(error) => CallResult::failed(format!("{error}\n{text}")),
            None => CallResult::completed(text),
        };
        // In any other stage `fan_out` is a tool like the rest, and the model deals with its failure.
        let stage_error = if self.stage().mode == Mode::FanOut { error } else { None };
        events.extend(self.end_task(group, result, stage_error));
        events
    }

    /// A region with no room for a line from each worker is passed over.
    fn report_place(&self, group: &ChildGroup) -> ReportPlace<'_> {
        let half_the_room = self.room_bytes() / 2;
        if let Some(region) = self.stage().results_region.as_deref()
            && region != CONVERSATION
            && let Some(view) = self.any_view(region)
        {
            let free_bytes = self.free_bytes(view, 0);
            if free_bytes > overhead_bytes(group) + group.members.len() * MIN_SHARE_BYTES {
                return ReportPlace { region: Some(region), max_bytes: free_bytes.min(half_the_room) };
            }
        }
        ReportPlace { region: None, max_bytes: self.conversation_limit_bytes(0).min(half_the_room) }
    }
}

/// What a report needs besides the workers' own texts.
fn overhead_bytes(group: &ChildGroup) -> usize {
    COUNTS_BYTES + group.members.len() * SECTION_BYTES
}

/// The first line of a report.
fn counts_of(group: &ChildGroup, left_out: usize) -> String {
    let outcomes: Vec<_> = group.members.iter().filter_map(|member| member.outcome.as_ref()).collect();
    let started = group.members.len();
    let succeeded = outcomes.iter().filter(|outcome| outcome.is_success()).count();
    let failed = outcomes.len() - succeeded;
    let unstarted = group.task.assignments.len() - started;

    let mut counts = format!("{}: {succeeded} succeeded, {failed} failed", counted(started, "worker"));
    if unstarted > 0 {
        counts += &format!("; {} not started", counted(unstarted, "item"));
    }
    if left_out > 0 {
        counts += &format!("; {} over `max_items` left out", counted(left_out, "item"));
    }
    counts
}

/// The counts, and then a section for each worker. The workers share `max_bytes` equally.
fn report_of(group: &ChildGroup, counts: &str, max_bytes: usize) -> String {
    let share_bytes = max_bytes.saturating_sub(overhead_bytes(group)) / group.members.len().max(1);
    let mut report = counts.to_owned();
    for member in &group.members {
        let mut text = match &member.outcome {
            Some(outcome) if outcome.is_success() => outcome.text.clone(),
            Some(outcome) => format!("[{}] {}", outcome.status, outcome.text),
            None => format!("[still working as {}]", member.child),
        };
        cut(&mut text, share_bytes.max(MIN_SHARE_BYTES));
        report += &format!("\n\n## worker {}\n{}", member.label, text.trim());
    }
    report
}
