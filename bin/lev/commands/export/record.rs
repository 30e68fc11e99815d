//! Arranges a transcript's updates as a record, in which a call stands together with its approval and its result.
//!
//! Invariant: only committed events count, so two exports of a finished run are the same.

use std::collections::HashMap;

use lev_client::transcript::{CallUpdate, Transcript, TranscriptUpdate, UsageUpdate};
use lev_protocol::{
    CallId, CallPreview, CallResult, EventKind, Interaction, InteractionKind, RequestId, RunId, RunMeta, RunStatus,
    Settlement, WorldEvent,
};
use serde::Serialize;
use serde_json::Value;

/// The export of one run.
#[derive(Serialize)]
pub struct Record {
    pub run: RunMeta,
    pub entries: Vec<Entry>,
    /// What `lev result` prints.
    pub output: Option<String>,
}

#[derive(Serialize)]
pub struct Entry {
    pub at_ms: i64,
    #[serde(flatten)]
    pub item: Item,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Item {
    ToolCall(Call),
    Checkpoint(Request),
    /// Anything else. JSON has the event as it is on the bus, and Markdown renders its update.
    #[serde(untagged)]
    Event {
        #[serde(flatten)]
        event: EventKind,
        #[serde(skip)]
        update: TranscriptUpdate,
    },
}

#[derive(Serialize)]
pub struct Call {
    pub call: CallId,
    pub tool: String,
    /// Null when an external agent does not tell them.
    pub arguments: Value,
    pub preview: Option<CallPreview>,
    pub requests: Vec<Request>,
    /// Null while the call is open.
    pub result: Option<CallResult>,
}

#[derive(Serialize)]
pub struct Request {
    pub id: RequestId,
    pub kind: InteractionKind,
    pub prompt: String,
    pub options: Vec<String>,
    pub body: Option<String>,
    /// Null while the request is open.
    pub settlement: Option<Settlement>,
}

/// Collects the entries of any number of runs.
#[derive(Default)]
pub struct Recorder {
    order: Vec<RunId>,
    runs: HashMap<RunId, Recording>,
}

impl Recorder {
    pub fn take(&mut self, event: WorldEvent) {
        let recording = self.runs.entry(event.run_id.clone()).or_insert_with_key(|run| {
            self.order.push(run.clone());
            Recording { transcript: Transcript::new(run.clone()), entries: Vec::new(), call_entries: HashMap::new() }
        });
        for update in recording.transcript.apply(event.clone()) {
            recording.add(&event, update);
        }
    }

    /// The runs that have not been removed, the oldest first.
    pub fn runs(&self) -> Vec<RunId> {
        self.order.iter().filter(|run| self.runs.contains_key(run)).cloned().collect()
    }

    pub fn remove(&mut self, run: &RunId) -> Vec<Entry> {
        self.runs.remove(run).map(|recording| recording.entries).unwrap_or_default()
    }
}

/// The entries of one run so far. Each run is the root of its own transcript.
struct Recording {
    transcript: Transcript,
    entries: Vec<Entry>,
    /// The place in `entries` of each call.
    call_entries: HashMap<CallId, usize>,
}

impl Recording {
    fn add(&mut self, event: &WorldEvent, update: TranscriptUpdate) {
        let at_ms = event.at_ms;
        match update {
            TranscriptUpdate::ReplyCompleted(mut reply) => {
                let calls = std::mem::take(&mut reply.calls);
                self.add_event(event, TranscriptUpdate::ReplyCompleted(reply));
                for call in calls {
                    self.call(at_ms, call.key.call, &call.tool).arguments = call.arguments().cloned().into();
                }
            }
            TranscriptUpdate::Call(CallUpdate::Proposed(call)) => {
                self.call(at_ms, call.key.call, &call.tool).preview = call.preview.clone();
            }
            TranscriptUpdate::Call(CallUpdate::Finished { call, result }) => {
                self.call(at_ms, call.key.call, &call.tool).result = Some(result);
            }
            TranscriptUpdate::RequestOpened(request) => self.add_request(at_ms, &request),
            TranscriptUpdate::RequestSettled { request, settlement } => self.settle(&request.id, settlement),
            TranscriptUpdate::MessageQueued { prompt, .. } if prompt.is_blank() => {}
            TranscriptUpdate::MessageQueued { .. }
            | TranscriptUpdate::ReplyAbandoned { .. }
            | TranscriptUpdate::Summarised(_)
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::ChildSpawned { .. }
            | TranscriptUpdate::StatusChanged { status: RunStatus::Paused, .. }
            | TranscriptUpdate::ModelChosen { .. }
            | TranscriptUpdate::ModeChanged(_)
            | TranscriptUpdate::PlanUpdated(_)
            | TranscriptUpdate::Notice(_)
            | TranscriptUpdate::Usage(UsageUpdate::Tokens { .. })
            | TranscriptUpdate::TurnEnded(_) => self.add_event(event, update),
            TranscriptUpdate::MessageDelivered(_)
            | TranscriptUpdate::MessageRejected(_)
            | TranscriptUpdate::Text(_)
            | TranscriptUpdate::Call(_)
            | TranscriptUpdate::ChildCall(_)
            | TranscriptUpdate::OutputSubmitted(_)
            | TranscriptUpdate::Milestone(_)
            | TranscriptUpdate::StatusChanged { .. }
            | TranscriptUpdate::Usage(_) => {}
        }
    }

    fn add_event(&mut self, event: &WorldEvent, update: TranscriptUpdate) {
        let mut kind = event.kind.clone();
        if let EventKind::ReplyCompleted { calls, .. } = &mut kind {
            // They have entries of their own.
            calls.clear();
        }
        self.entries.push(Entry { at_ms: event.at_ms, item: Item::Event { event: kind, update } });
    }

    fn add_request(&mut self, at_ms: i64, opened: &Interaction) {
        let Interaction { id, kind, prompt, options, body, .. } = opened.clone();
        let request = Request { id, kind, prompt, options, body, settlement: None };
        if opened.is_checkpoint() {
            self.entries.push(Entry { at_ms, item: Item::Checkpoint(request) });
            return;
        }
        let call = self.call(at_ms, opened.call, &opened.tool);
        call.requests.push(request);
        if call.arguments.is_null() {
            call.arguments = opened.arguments.clone();
        }
    }

    fn settle(&mut self, id: &RequestId, settlement: Settlement) {
        let mut requests = self.entries.iter_mut().rev().flat_map(|entry| match &mut entry.item {
            Item::ToolCall(call) => &mut call.requests[..],
            Item::Checkpoint(request) => std::slice::from_mut(request),
            Item::Event { .. } => &mut [],
        });
        if let Some(request) = requests.find(|request| request.id == *id) {
            request.settlement = Some(settlement);
        }
    }

    /// The entry of a call, which is added when the call is first spoken of.
    fn call(&mut self, at_ms: i64, id: CallId, tool: &str) -> &mut Call {
        let place = *self.call_entries.entry(id).or_insert_with(|| {
            let call = Call {
                call: id,
                tool: tool.into(),
                arguments: Value::Null,
                preview: None,
                requests: Vec::new(),
                result: None,
            };
            self.entries.push(Entry { at_ms, item: Item::ToolCall(call) });
            self.entries.len() - 1
        });
        let Item::ToolCall(call) = &mut self.entries[place].item else { unreachable!("this place holds a call") };
        call
    }
}
