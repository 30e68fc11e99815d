//! Folds the events of a thread's tree into its state, and into beats.
//!
//! Invariant: a call is announced once, when it asks, starts or ends. So a client is told of a call of its own only
//! after it is stored.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use lev_client::{Addition, ReplyText};
use lev_protocol::{
    CallId, CallStatus, EndReason, EventKind, Interaction, InteractionKind, MessageId, RequestId, RequestedCall, RunId,
    RunStatus, Settlement, Usage, WorldEvent,
};
use serde_json::{Value, json};

use crate::beats::{Beat, End, Voice};

#[derive(Clone)]
pub enum Entry {
    User { id: String, text: String },
    Assistant { id: String, text: String, calls: Vec<Value> },
    Tool { call: String, tool: String, text: String, is_error: bool },
}

impl Entry {
    pub fn to_json(&self) -> Value {
        match self {
            Self::User { id, text } => json!({"id": id, "role": "user", "content": text}),
            Self::Assistant { id, text, calls } => {
                json!({"id": id, "role": "assistant", "content": text, "tool_calls": calls})
            }
            Self::Tool { call, tool, text, is_error } => json!({
                "id": result_id(call), "role": "tool", "content": text,
                "tool_call_id": call, "name": tool, "is_error": is_error,
            }),
        }
    }
}

pub fn result_id(call: &str) -> String {
    format!("{call}-result")
}

/// From a message that finds the thread idle until it is idle again.
#[derive(Clone)]
pub struct Turn {
    pub message: MessageId,
    pub entries: Vec<Entry>,
    /// Of the whole tree.
    pub usage: Usage,
    pub model_calls: u32,
    pub end: Option<End>,
    pub updated_at_ms: i64,
}

#[derive(Clone)]
pub struct Request {
    pub asked: Interaction,
    pub opened_at_ms: i64,
    pub settled: Option<Settlement>,
}

impl Request {
    pub fn is_clients(&self) -> bool {
        self.asked.kind == InteractionKind::ClientTool
    }
}

#[derive(Default)]
struct Speech {
    text: ReplyText,
    /// How often this reply has started over.
    revision: u32,
}

pub struct History {
    root: RunId,
    pub turns: Vec<Turn>,
    /// Of the whole tree, oldest first.
    pub requests: Vec<Request>,
    pub is_working: bool,
    /// Why the run cannot go on by itself.
    pub held: Option<String>,
    pub interrupted_at_ms: Option<i64>,
    pub context_tokens: u64,
    pub window_tokens: u64,
    pub last_message: MessageId,
    pub summaries: u32,
    /// Tokens are told together with the size of the context, which comes after them.
    has_untold_usage: bool,
    /// They start another turn when this one ends.
    unread: BTreeSet<MessageId>,
    /// Unfinished calls, each with the id of its reply until it has been announced.
    calls: BTreeMap<CallId, (RequestedCall, Option<String>)>,
    speech: [Speech; 2],
}

impl History {
    pub fn new(root: RunId) -> Self {
        Self {
            root,
            turns: Vec::new(),
            requests: Vec::new(),
            is_working: false,
            held: None,
            interrupted_at_ms: None,
            context_tokens: 0,
            window_tokens: 0,
            last_message: MessageId(0),
            summaries: 0,
            has_untold_usage: false,
            unread: BTreeSet::new(),
            calls: BTreeMap::new(),
            speech: Default::default(),
        }
    }

    /// A copy without the reply that is being written, which a new subscriber is sent from its start.
    pub fn committed(&self) -> Self {
        Self {
            root: self.root.clone(),
            turns: self.turns.clone(),
            requests: self.requests.clone(),
            held: self.held.clone(),
            unread: self.unread.clone(),
            calls: self.calls.clone(),
            speech: Default::default(),
            ..*self
        }
    }

    /// Ids hold the run's, because a client may carry messages from one thread into another.
    pub fn message_id(&self, message: MessageId) -> String {
        format!("msg-{}-{message}", self.root.tail())
    }

    pub fn call_id(&self, call: CallId) -> String {
        format!("call-{}-{call}", self.root.tail())
    }

    /// `None` for a request without a call, and for a child's call, which no client was told of.
    pub fn call_of(&self, request: &Interaction) -> Option<String> {
        (request.run_id == self.root && request.has_call()).then(|| self.call_id(request.call))
    }

    pub fn request(&self, id: &str) -> Option<&Request> {
        self.requests.iter().rfind(|it| it.asked.id.as_str() == id)
    }

    pub fn client_call(&self, id: &str) -> Option<&Request> {
        self.requests.iter().rfind(|it| it.is_clients() && self.call_id(it.asked.call) == id)
    }

    pub fn open(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|it| it.settled.is_none())
    }

    pub fn transcript(&self) -> Vec<Value> {
        self.turns.iter().flat_map(|turn| &turn.entries).map(Entry::to_json).collect()
    }

    pub fn apply(&mut self, event: WorldEvent, beats: &mut Vec<Beat>) {
        let is_root = event.run_id == self.root;
        if let Some(turn) = self.turns.last_mut().filter(|turn| turn.end.is_none()) {
            turn.updated_at_ms = event.at_ms;
        }
        match event.kind {
            EventKind::InteractionOpened { request } => {
                let request = Request { asked: *request, opened_at_ms: event.at_ms, settled: None };
                if is_root {
                    self.announce(request.asked.call, request.is_clients(), beats);
                }
                beats.push(Beat::Asked(Box::new(request.asked.clone())));
                self.requests.push(request);
            }
            EventKind::InteractionSettled { request_id, settlement, .. } => self.settle(&request_id, settlement),
            EventKind::TokensUsed { call, .. } => {
                if let Some(turn) = self.turns.last_mut() {
                    (turn.usage, turn.model_calls) = (turn.usage + call, turn.model_calls + 1);
                }
                self.has_untold_usage = true;
            }
            kind if is_root => self.apply_to_root(kind, event.at_ms, beats),
            _ => {}
        }
    }

    fn settle(&mut self, id: &RequestId, settlement: Settlement) {
        if let Some(request) = self.requests.iter_mut().rfind(|it| it.asked.id == *id) {
            request.settled = Some(settlement);
        }
    }

    fn apply_to_root(&mut self, kind: EventKind, at_ms: i64, beats: &mut Vec<Beat>) {
        match kind {
            EventKind::MessageQueued { message, prompt } => {
                if self.turns.last().is_none_or(|turn| turn.end.is_some()) {
                    let (entries, usage) = (Vec::new(), Usage::default());
                    self.turns.push(Turn { message, entries, usage, model_calls: 0, end: None, updated_at_ms: at_ms });
                    self.interrupted_at_ms = None;
                }
                self.begin(beats);
                self.unread.insert(message);
                self.last_message = message;
                self.record(Entry::User { id: self.message_id(message), text: prompt.text });
            }
            EventKind::MessageDelivered { message } => {
                self.unread.remove(&message);
                if self.turns.last().is_some_and(|turn| turn.message != message) {
                    beats.push(Beat::Delivered(message));
                }
            }
            EventKind::StatusChanged { status, waiting_on } => {
                let is_held = status == RunStatus::Paused && waiting_on.as_ref().is_some_and(|it| it.detail.is_some());
                self.held =
                    is_held.then(|| format!("the run is {}", lev_client::paused(&self.root, waiting_on.as_ref())));
                if !status.is_finished() && status != RunStatus::Starting {
                    self.begin(beats);
                }
            }
            EventKind::TextDelta(delta) => {
                let addition = self.speech[Voice::Text as usize].text.delta(&delta);
                self.speak(Voice::Text, delta.message, addition, beats);
            }
            EventKind::ThinkingDelta(delta) => {
                let addition = self.speech[Voice::Thinking as usize].text.delta(&delta);
                self.speak(Voice::Thinking, delta.message, addition, beats);
            }
            EventKind::ReplyCompleted { message, attempt, text, thinking, calls, .. } => {
                for (voice, whole) in [(Voice::Thinking, &thinking), (Voice::Text, &text)] {
                    let addition = self.speech[voice as usize].text.whole(message, attempt, whole);
                    self.speak(voice, message, addition, beats);
                }
                beats.push(Beat::Said);
                let parent = self.speech_id(Voice::Text, message);
                self.speech = Default::default();
                let shown =
                    |it: &RequestedCall| json!({"id": self.call_id(it.call), "name": it.tool, "args": it.arguments});
                let shown = calls.iter().map(shown).collect();
                self.record(Entry::Assistant { id: self.message_id(message), text, calls: shown });
                self.calls.extend(calls.into_iter().map(|call| (call.call, (call, Some(parent.clone())))));
            }
            EventKind::ToolCallStarted { call, .. } => self.announce(call, false, beats),
            EventKind::ToolCallFinished { call, tool, result } => {
                self.announce(call, false, beats);
                let Some((requested, _)) = self.calls.remove(&call) else { return };
                let (id, is_error) = (self.call_id(call), result.status != CallStatus::Completed);
                self.record(Entry::Tool { call: id.clone(), tool: tool.clone(), text: result.text.clone(), is_error });
                let is_output = !is_error && tool == lev_blueprint::tools::SUBMIT_OUTPUT;
                beats.push(Beat::Result { id: id.clone(), tool, text: result.text, is_error });
                // An agent that submits its result may say nothing else.
                if let Some(text) = requested.arguments["content"].as_str().filter(|_| is_output) {
                    let (id, text) = (format!("{id}-output"), text.to_owned());
                    beats.extend([Beat::Say { voice: Voice::Text, id: id.clone(), text: text.clone() }, Beat::Said]);
                    self.record(Entry::Assistant { id, text, calls: Vec::new() });
                }
            }
            EventKind::ModelChosen { window_tokens, .. } => self.window_tokens = window_tokens,
            EventKind::ContextUsed { used_tokens, window_tokens } => {
                (self.context_tokens, self.window_tokens) = (used_tokens, window_tokens);
                self.tell_usage(beats);
            }
            EventKind::Summarised { .. } => self.summaries += 1,
            EventKind::Completed { reason, error, .. } => self.complete(reason, error, at_ms, beats),
            _ => {}
        }
    }

    fn begin(&mut self, beats: &mut Vec<Beat>) {
        if !std::mem::replace(&mut self.is_working, true) {
            beats.push(Beat::Began);
        }
    }

    fn tell_usage(&mut self, beats: &mut Vec<Beat>) {
        beats.extend(std::mem::take(&mut self.has_untold_usage).then_some(Beat::Used));
    }

    fn complete(&mut self, reason: EndReason, error: Option<String>, at_ms: i64, beats: &mut Vec<Beat>) {
        beats.push(Beat::Said);
        self.tell_usage(beats);
        self.speech = Default::default();
        if reason == EndReason::Cancelled {
            self.unread.clear();
            self.interrupted_at_ms = Some(at_ms);
        }
        if !self.unread.is_empty() {
            return;
        }
        let failed = |code: &str| {
            let message = lev_protocol::text::inert(error.as_deref().unwrap_or("the run failed")).into_owned();
            End::Failed { code: code.to_owned(), message }
        };
        let end = match reason {
            EndReason::Done => End::Done,
            EndReason::MaxIterations => {
                End::Failed { code: "max_iterations".into(), message: format!("the run {}", EndReason::AT_STEP_LIMIT) }
            }
            EndReason::Cancelled => End::Cancelled,
            EndReason::MaxTokens => failed("max_tokens"),
            EndReason::Refusal => failed("refusal"),
            EndReason::Failed => failed("run_failed"),
        };
        self.is_working = false;
        if let Some(turn) = self.turns.last_mut() {
            turn.end.get_or_insert(end.clone());
        }
        beats.push(Beat::Ended(end));
    }

    fn record(&mut self, entry: Entry) {
        if let Some(turn) = self.turns.last_mut() {
            turn.entries.push(entry);
        }
    }

    fn announce(&mut self, call: CallId, is_clients: bool, beats: &mut Vec<Beat>) {
        let id = self.call_id(call);
        if let Some((call, unannounced)) = self.calls.get_mut(&call)
            && let Some(parent) = unannounced.take()
        {
            // A model may write arguments that are not JSON, and clients count on an object.
            let arguments =
                if call.arguments.is_object() { call.arguments.clone() } else { json!({"raw": call.arguments}) };
            beats.push(Beat::Call { id, parent, tool: call.tool.clone(), arguments, is_clients });
        }
    }

    fn speech_id(&self, voice: Voice, message: MessageId) -> String {
        let (id, suffix) = (self.message_id(message), if voice == Voice::Thinking { "-thinking" } else { "" });
        match self.speech[voice as usize].revision {
            0 => format!("{id}{suffix}"),
            revision => format!("{id}{suffix}.{revision}"),
        }
    }

    fn speak(&mut self, voice: Voice, message: MessageId, addition: Addition, beats: &mut Vec<Beat>) {
        let text = match addition {
            Addition::More(text) => text,
            Addition::Restart(text) => {
                beats.push(Beat::Void { voice, id: self.speech_id(voice, message) });
                self.speech[voice as usize].revision += 1;
                text
            }
        };
        if !text.is_empty() {
            beats.push(Beat::Say { voice, id: self.speech_id(voice, message), text });
        }
    }
}
