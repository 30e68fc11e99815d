//! Seals events, and all that follows from them, for the function `record` to store in one transaction.

use std::collections::{BTreeMap, HashMap};

use lev_protocol::{
    CallTotals, EndReason, Error, EventKind, MessageId, Prompt, RequestId, RunId, RunStatus, RunSummary, WaitReason,
    WorldEvent,
};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::records::SpendingLabel;
use crate::seal::{FleetKey, Place, Sealed};
use crate::{now_ms, random_id};

/// Sealed and in base64, so much text stays under the 8,000 bytes of a notification, however it is escaped.
const DELTA_BYTES: usize = 800;
/// More deltas than this in one batch are dropped. A later event has their text.
const MAX_DELTAS: usize = 256;
/// In base64, a larger event could take a batch past the 256 MiB that PostgreSQL allows, and so stop the relay.
const MAX_EVENT_BYTES: usize = 64 << 20;
/// The value of `runs.active_until` for a run that has not ended.
pub(crate) const UNFINISHED: i64 = i64::MAX;

pub(crate) struct Batch<'a> {
    key: &'a FleetKey,
    source: String,
    events: Vec<EventRow>,
    runs: Vec<RunRow>,
    requests: Vec<RequestRow>,
    /// The index in `requests` of each that this batch opens.
    opened: HashMap<RequestId, usize>,
    deltas: Vec<DeltaRow>,
    spending: BTreeMap<(String, SpendingLabel), CallTotals>,
}

#[derive(Serialize)]
struct EventRow {
    seq: i64,
    submission: RunId,
    run: RunId,
    body: Sealed,
}

#[derive(Serialize)]
struct RunRow {
    id: RunId,
    submission: RunId,
    parent: Option<RunId>,
    state: &'static str,
    active_until: i64,
    summary: Option<Sealed>,
    task: Option<Sealed>,
    output: Option<Sealed>,
}

#[derive(Serialize)]
struct RequestRow {
    id: RequestId,
    submission: RunId,
    run: RunId,
    body: Option<Sealed>,
}

#[derive(Serialize)]
struct DeltaRow {
    /// How many of the batch's events come before it.
    after: usize,
    submission: RunId,
    run: RunId,
    body: Sealed,
}

#[derive(Serialize)]
struct SpendingRow<'a> {
    day: &'a str,
    digest: Sealed,
    label: Sealed,
    #[serde(flatten)]
    sum: CallTotals,
}

/// The texts of a run that are too long for its summary. One that is left out stays as it is stored.
#[derive(Default)]
pub(crate) struct RunTexts<'a> {
    pub task: Option<&'a str>,
    pub output: Option<&'a [u8]>,
}

fn state_of(summary: &RunSummary) -> &'static str {
    match summary.status {
        RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => "finished",
        RunStatus::WaitingInput | RunStatus::Paused => "parked",
        RunStatus::Running if summary.waits_for_machine() => "moving",
        RunStatus::Running | RunStatus::Starting => "working",
    }
}

impl<'a> Batch<'a> {
    /// For the events of a machine's journal.
    pub fn of_journal(key: &'a FleetKey, store: &str) -> Self {
        Self {
            key,
            source: store.to_owned(),
            events: Vec::new(),
            runs: Vec::new(),
            requests: Vec::new(),
            opened: HashMap::new(),
            deltas: Vec::new(),
            spending: BTreeMap::new(),
        }
    }

    /// For events that no journal has, such as a run's being queued. Its source also tells whether it has been stored.
    pub fn of_fleet(key: &'a FleetKey) -> Self {
        Self::of_journal(key, &format!("fleet-{}", random_id()))
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.deltas.is_empty()
    }

    /// Adds a journal's event. `json` may hold more than this build knows.
    pub fn relay(&mut self, submission: &RunId, seq: i64, event: &WorldEvent, json: &RawValue) -> Result<(), Error> {
        if json.get().len() > MAX_EVENT_BYTES {
            let text = "an event here is too large for the fleet's database; the run's machine has it".into();
            let notice = WorldEvent {
                seq: None,
                cursor: None,
                run_id: event.run_id.clone(),
                at_ms: event.at_ms,
                kind: EventKind::Notice { text },
            };
            return self.add_event(submission, seq, &notice, &notice);
        }
        let mut fields: Map<String, Value> = serde_json::from_str(json.get()).unwrap_or_default();
        fields.shift_remove("seq");
        fields.shift_remove("cursor");
        self.add_event(submission, seq, event, &fields)
    }

    /// Adds an event of the fleet's own.
    pub fn tell(&mut self, submission: &RunId, run: &RunId, kind: EventKind) -> Result<(), Error> {
        let event = WorldEvent { seq: None, cursor: None, run_id: run.clone(), at_ms: now_ms(), kind };
        self.add_event(submission, self.events.len() as i64, &event, &event)
    }

    fn add_event(
        &mut self,
        submission: &RunId,
        seq: i64,
        event: &WorldEvent,
        body: &impl Serialize,
    ) -> Result<(), Error> {
        let run = &event.run_id;
        let body = self.key.seal(Place::Event { source: &self.source, seq, run: run.as_str() }, body)?;
        self.events.push(EventRow { seq, submission: submission.clone(), run: run.clone(), body });

        let row = |id: &RequestId, body| RequestRow {
            id: id.clone(),
            submission: submission.clone(),
            run: run.clone(),
            body,
        };
        if let EventKind::InteractionOpened { request } = &event.kind {
            let body = self.key.seal(Place::Request(request.id.as_str()), request)?;
            self.opened.insert(request.id.clone(), self.requests.len());
            self.requests.push(row(&request.id, Some(body)));
        } else if let EventKind::InteractionSettled { request_id, .. } = &event.kind {
            match self.opened.get(request_id) {
                Some(index) => self.requests[*index].body = None,
                None => self.requests.push(row(request_id, None)),
            }
        }
        Ok(())
    }

    /// Adds live text, in pieces that fit a notification.
    pub fn add_delta(&mut self, submission: &RunId, event: &WorldEvent) -> Result<(), Error> {
        let mut piece = event.clone();
        let Some((first_offset, text)) = text_of(&mut piece.kind) else { return Ok(()) };
        let first_offset = *first_offset;
        let whole = std::mem::take(text);
        let mut start = 0;
        while start < whole.len() && self.deltas.len() < MAX_DELTAS {
            let end = whole.floor_char_boundary(start + DELTA_BYTES);
            if let Some((offset, text)) = text_of(&mut piece.kind) {
                *offset = first_offset + start;
                whole[start..end].clone_into(text);
            }
            let body = self.key.seal(Place::Delta(event.run_id.as_str()), &piece)?;
            let after = self.events.len();
            self.deltas.push(DeltaRow { after, submission: submission.clone(), run: event.run_id.clone(), body });
            start = end;
        }
        Ok(())
    }

    pub fn add_spending(&mut self, at_ms: i64, label: SpendingLabel, sum: &CallTotals) {
        let day = chrono::DateTime::from_timestamp_millis(at_ms).unwrap_or_default().format("%F").to_string();
        self.spending.entry((day, label)).or_default().add(sum);
    }

    /// Sets a run's row. Parents must come before their children, and no run twice.
    pub fn set_run(&mut self, submission: &RunId, summary: &RunSummary, texts: RunTexts<'_>) -> Result<(), Error> {
        let id = summary.run_id.as_str();
        let has_ended = summary.status.is_finished() && summary.jobs.is_empty();
        self.runs.push(RunRow {
            id: summary.run_id.clone(),
            submission: submission.clone(),
            parent: summary.parent_run_id.clone(),
            state: state_of(summary),
            active_until: if has_ended { summary.updated_at } else { UNFINISHED },
            summary: Some(self.key.seal(Place::Summary(id), summary)?),
            task: texts.task.map(|task| self.key.seal_bytes(Place::Task(id), task.as_bytes())),
            output: texts.output.map(|output| self.key.seal_bytes(Place::Output(id), output)),
        });
        Ok(())
    }

    /// Takes a run that its daemon no longer has out of every list.
    pub fn set_deleted(&mut self, submission: &RunId, run: &RunId) {
        self.runs.push(RunRow {
            id: run.clone(),
            submission: submission.clone(),
            parent: None,
            state: "deleted",
            active_until: 0,
            summary: None,
            task: None,
            output: None,
        });
    }

    /// Says that a new run waits for a machine.
    pub fn queue(&mut self, summary: &RunSummary, task: &str) -> Result<(), Error> {
        let id = &summary.run_id;
        self.set_run(id, summary, RunTexts { task: Some(task), output: None })?;
        self.tell(
            id,
            id,
            EventKind::StatusChanged { status: summary.status, waiting_on: Some(WaitReason::Machine.into()) },
        )
    }

    /// Says that no daemon will ever read a run's task. Whoever waits for that turn needs to hear of it.
    pub fn reject_task(&mut self, run: &RunId, task: String, reason: &str) -> Result<(), Error> {
        let message = MessageId(1);
        self.tell(run, run, EventKind::MessageQueued { message, prompt: Prompt { text: task, images: Vec::new() } })?;
        self.tell(run, run, EventKind::MessageRejected { message, reason: reason.to_owned() })
    }

    /// Ends a run's turn in the place of its daemon.
    pub fn end(
        &mut self,
        submission: &RunId,
        summary: RunSummary,
        reason: EndReason,
        error: Option<String>,
    ) -> Result<(), Error> {
        let status = reason.status();
        let updated_at = now_ms() / 1000;
        let summary =
            RunSummary { status, error: error.clone(), waiting_on: None, jobs: Vec::new(), updated_at, ..summary };
        self.set_run(submission, &summary, RunTexts::default())?;
        self.tell(submission, &summary.run_id, EventKind::StatusChanged { status, waiting_on: None })?;
        self.tell(submission, &summary.run_id, EventKind::Completed { status, reason, error })
    }

    /// The batch as the database takes it.
    pub fn json(&self) -> Result<String, Error> {
        let mut spending = Vec::new();
        for ((day, label), sum) in &self.spending {
            let digest = self.key.digest(&json!(label).to_string());
            spending.push(SpendingRow { day, digest, label: self.key.seal(Place::SpendingLabel, label)?, sum: *sum });
        }
        let Self { source, events, runs, requests, deltas, .. } = self;
        let batch = json!({
            "source": source, "events": events, "runs": runs, "requests": requests, "deltas": deltas, "spending": spending,
        });
        Ok(batch.to_string())
    }
}

/// The offset and the text of a delta.
fn text_of(event: &mut EventKind) -> Option<(&mut usize, &mut String)> {
    if let EventKind::TextDelta(delta) | EventKind::ThinkingDelta(delta) = event {
        return Some((&mut delta.offset, &mut delta.text));
    }
    if let EventKind::ToolCallOutput { offset, text, .. } = event { Some((offset, text)) } else { None }
}

#[cfg(test)]
mod tests {
    use lev_protocol::CallId;

    use super::*;

    #[test]
    fn live_text_is_cut_into_pieces_that_fit_a_notification_and_add_up() {
        let key = FleetKey::generate();
        let run = RunId::new(&"x".repeat(48), i64::MAX, 1);
        let text = format!("a{}{}", "é".repeat(900), "\u{1}".repeat(2000));
        let kind = EventKind::ToolCallOutput { call: CallId(u32::MAX), offset: 7, text: text.clone() };
        let mut batch = Batch::of_fleet(&key);
        batch.add_delta(&run, &WorldEvent { seq: None, cursor: None, run_id: run.clone(), at_ms: 1, kind }).unwrap();

        let mut joined = String::new();
        for delta in &batch.deltas {
            assert!(json!(delta).to_string().len() < 8000);
            let mut piece: WorldEvent = key.open(Place::Delta(run.as_str()), &delta.body.0).unwrap();
            let (offset, text) = text_of(&mut piece.kind).unwrap();
            assert_eq!(*offset, 7 + joined.len());
            joined += text;
        }
        assert_eq!(joined, text);
    }
}
