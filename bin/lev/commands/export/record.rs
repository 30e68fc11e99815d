//! Folds events into a transcript, in which a call stands together with its approval and its result.
//!
//! Invariant: only committed events count, so two exports of a finished run are the same.

use std::collections::HashMap;

use lev_protocol::{
    CallId, CallPreview, CallResult, EventKind, Interaction, InteractionKind, RequestId, RunId, RunMeta, RunStatus,
    Settlement, WorldEvent,
};
use serde::Serialize;
use serde_json::Value;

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
    /// As on the bus.
    #[serde(untagged)]
    Event(EventKind),
}

#[derive(Serialize)]
pub struct Call {
    pub call: CallId,
    pub tool: String,
    /// Null when a hosted agent does not tell them.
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

/// The transcripts of any number of runs.
#[derive(Default)]
pub struct Recorder {
    order: Vec<RunId>,
    runs: HashMap<RunId, Transcript>,
}

impl Recorder {
    pub fn take(&mut self, event: WorldEvent) {
        if !self.runs.contains_key(&event.run_id) {
            self.order.push(event.run_id.clone());
        }
        self.runs.entry(event.run_id).or_default().take(event.at_ms, event.kind);
    }

    /// Those that have not been removed, the oldest first.
    pub fn runs(&self) -> Vec<RunId> {
        self.order.iter().filter(|run| self.runs.contains_key(run)).cloned().collect()
    }

    pub fn remove(&mut self, run: &RunId) -> Vec<Entry> {
        self.runs.remove(run).unwrap_or_default().entries
    }
}

#[derive(Default)]
struct Transcript {
    entries: Vec<Entry>,
    /// The place in `entries` of each call.
    calls: HashMap<CallId, usize>,
}

impl Transcript {
    fn take(&mut self, at_ms: i64, mut event: EventKind) {
        match event {
            EventKind::ReplyCompleted { ref mut calls, .. } => {
                let calls = std::mem::take(calls);
                self.entries.push(Entry { at_ms, item: Item::Event(event) });
                for requested in calls {
                    self.call(at_ms, requested.call, &requested.tool).arguments = requested.arguments;
                }
            }
            EventKind::ToolCallProposed { call, tool, preview } => {
                self.call(at_ms, call, &tool).preview = Some(preview)
            }
            EventKind::ToolCallFinished { call, tool, result } => self.call(at_ms, call, &tool).result = Some(result),
            EventKind::InteractionOpened { request } => self.open(at_ms, *request),
            EventKind::InteractionSettled { request_id, settlement, .. } => {
                let mut requests = self.entries.iter_mut().rev().flat_map(|entry| match &mut entry.item {
                    Item::ToolCall(call) => &mut call.requests[..],
                    Item::Checkpoint(request) => std::slice::from_mut(request),
                    Item::Event(_) => &mut [],
                });
                if let Some(request) = requests.find(|request| request.id == request_id) {
                    request.settlement = Some(settlement);
                }
            }
            EventKind::MessageQueued { ref prompt, .. } if prompt.is_blank() => {}
            EventKind::MessageQueued { .. }
            | EventKind::StageEntered { .. }
            | EventKind::RouteAnswered { .. }
            | EventKind::StageLeft { .. }
            | EventKind::Summarised { .. }
            | EventKind::ModelChosen { .. }
            | EventKind::ModeChanged { .. }
            | EventKind::PlanUpdated { .. }
            | EventKind::ChildSpawned { .. }
            | EventKind::ReplyAbandoned { .. }
            | EventKind::TokensUsed { .. }
            | EventKind::Notice { .. }
            | EventKind::StatusChanged { status: RunStatus::Paused, .. }
            | EventKind::Completed { .. } => self.entries.push(Entry { at_ms, item: Item::Event(event) }),
            EventKind::Spawned { .. }
            | EventKind::StatusChanged { .. }
            | EventKind::MessageDelivered { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::TextDelta(_)
            | EventKind::ThinkingDelta(_)
            | EventKind::ContextUsed { .. }
            | EventKind::ToolCallStarted { .. }
            | EventKind::ToolCallOutput { .. }
            | EventKind::Deleted
            | EventKind::Unknown => {}
        }
    }

    fn open(&mut self, at_ms: i64, request: Interaction) {
        let is_checkpoint = request.is_checkpoint();
        let Interaction { id, call, kind, prompt, options, body, tool, arguments, .. } = request;
        let request = Request { id, kind, prompt, options, body, settlement: None };
        if is_checkpoint {
            return self.entries.push(Entry { at_ms, item: Item::Checkpoint(request) });
        }
        let call = self.call(at_ms, call, &tool);
        call.requests.push(request);
        if call.arguments.is_null() {
            call.arguments = arguments;
        }
    }

    /// Any event may be the first to speak of a call.
    fn call(&mut self, at_ms: i64, call: CallId, tool: &str) -> &mut Call {
        let place = *self.calls.entry(call).or_insert_with(|| {
            let (arguments, preview, requests, result) = Default::default();
            let item = Item::ToolCall(Call { call, tool: tool.into(), arguments, preview, requests, result });
            self.entries.push(Entry { at_ms, item });
            self.entries.len() - 1
        });
        let Item::ToolCall(call) = &mut self.entries[place].item else { unreachable!("`calls` points at calls") };
        call
    }
}
