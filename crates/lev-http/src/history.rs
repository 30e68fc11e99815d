//! Turns the transcript of a thread's tree into the thread's turns and messages, and into updates for its streams.
//!
//! Invariant: a call is announced once, when it asks, starts or ends. So a client is told of a call of its own only
//! after it is stored.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use lev_client::transcript::{
    CallUpdate, CompletedReply, Ending, Submission, TextPiece, ToolCall, Transcript, TranscriptUpdate, UsageUpdate,
    Voice, paused,
};
use lev_protocol::{
    CallId, CallResult, CallStatus, EndReason, Interaction, InteractionKind, MessageId, RunId, RunStatus, Settlement,
    Usage, Waiting, WorldEvent,
};
use serde_json::{Value, json};

use crate::thread_update::{ThreadUpdate, TurnEnd};

/// A message of a thread, with the ids by which clients know it.
#[derive(Clone)]
pub enum ThreadMessage {
    User { id: String, text: String },
    Assistant { id: String, text: String, calls: Vec<Value> },
    Tool { call: String, tool: String, text: String, is_error: bool },
}

impl ThreadMessage {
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

/// The id of the message that holds a call's result.
pub fn result_id(call: &str) -> String {
    format!("{call}-result")
}

/// One turn of a thread. It lasts from a message that finds the thread idle until the thread is idle again.
#[derive(Clone)]
pub struct ThreadTurn {
    /// The message that started the turn.
    pub message: MessageId,
    pub entries: Vec<ThreadMessage>,
    /// The tokens that the whole tree used during the turn.
    pub usage: Usage,
    pub model_calls: u32,
    pub end: Option<TurnEnd>,
    pub updated_at_ms: i64,
}

/// A request that a run in the thread's tree has opened, to a person or to the client's tools.
#[derive(Clone)]
pub struct ThreadRequest {
    pub interaction: Interaction,
    pub opened_at_ms: i64,
    pub settled: Option<Settlement>,
}

impl ThreadRequest {
    pub fn is_client_tool(&self) -> bool {
        self.interaction.kind == InteractionKind::ClientTool
    }
}

/// All that is known of a thread after the events so far.
#[derive(Clone)]
pub struct History {
    transcript: Transcript,
    pub turns: Vec<ThreadTurn>,
    /// The requests of the whole tree, oldest first.
    pub requests: Vec<ThreadRequest>,
    pub is_working: bool,
    /// Why the run cannot go on by itself.
    pub pause_reason: Option<String>,
    pub interrupted_at_ms: Option<i64>,
    pub context_tokens: u64,
    pub window_tokens: u64,
    pub last_message: MessageId,
    pub summaries: u32,
    /// Tokens were used that no update has reported. They wait for the size of the context, which comes after them.
    has_unreported_usage: bool,
    /// The messages that the agent has not read yet. They start another turn of the run when this one ends.
    undelivered: BTreeSet<MessageId>,
}

impl History {
    pub fn new(root: RunId) -> Self {
        Self {
            transcript: Transcript::new(root),
            turns: Vec::new(),
            requests: Vec::new(),
            is_working: false,
            pause_reason: None,
            interrupted_at_ms: None,
            context_tokens: 0,
            window_tokens: 0,
            last_message: MessageId(0),
            summaries: 0,
            has_unreported_usage: false,
            undelivered: BTreeSet::new(),
        }
    }

    /// A copy without the reply that is being written, which a new subscriber is sent from its start.
    pub fn committed(&self) -> Self {
        let mut copy = self.clone();
        copy.transcript.forget_partial_reply();
        copy
    }

    /// The id by which clients know a message. It includes the run's, because a client may carry messages from one
    /// thread into another.
    pub fn message_id(&self, message: MessageId) -> String {
        format!("msg-{}-{message}", self.transcript.root().tail())
    }

    pub fn call_id(&self, call: CallId) -> String {
        format!("call-{}-{call}", self.transcript.root().tail())
    }

    /// The id of the call that a request is about. A child's call has none, because no client was told of it.
    pub fn call_of(&self, request: &Interaction) -> Option<String> {
        if request.run_id != *self.transcript.root() || !request.has_call() {
            return None;
        }
        Some(self.call_id(request.call))
    }

    pub fn request(&self, id: &str) -> Option<&ThreadRequest> {
        self.requests.iter().rfind(|it| it.interaction.id.as_str() == id)
    }

    /// The request that handed the call with this id to the client.
    pub fn client_call(&self, id: &str) -> Option<&ThreadRequest> {
        self.requests.iter().rfind(|it| it.is_client_tool() && self.call_id(it.interaction.call) == id)
    }

    pub fn open_requests(&self) -> impl Iterator<Item = &ThreadRequest> {
        self.requests.iter().filter(|it| it.settled.is_none())
    }

    /// The messages of every turn, as clients are sent them.
    pub fn messages_json(&self) -> Vec<Value> {
        self.turns.iter().flat_map(|turn| &turn.entries).map(ThreadMessage::to_json).collect()
    }

    /// Takes in the next event, and adds to `updates` what streams should tell of it.
    pub fn apply(&mut self, event: WorldEvent, updates: &mut Vec<ThreadUpdate>) {
        let at_ms = event.at_ms;
        if let Some(turn) = self.turns.last_mut()
            && turn.end.is_none()
        {
            turn.updated_at_ms = at_ms;
        }
        for update in self.transcript.apply(event) {
            self.render(update, at_ms, updates);
        }
    }

    fn render(&mut self, update: TranscriptUpdate, at_ms: i64, updates: &mut Vec<ThreadUpdate>) {
        match update {
            TranscriptUpdate::MessageQueued { message, prompt } => self.queue(message, prompt.text, at_ms, updates),
            TranscriptUpdate::MessageDelivered(message) => {
                self.undelivered.remove(&message);
                if self.turns.last().is_some_and(|turn| turn.message != message) {
                    updates.push(ThreadUpdate::MessageDelivered(message));
                }
            }
            TranscriptUpdate::MessageRejected(message) => {
                self.undelivered.remove(&message);
            }
            TranscriptUpdate::Text(piece) => self.add_text(piece, updates),
            TranscriptUpdate::ReplyCompleted(reply) => self.add_reply(reply, updates),
            TranscriptUpdate::Call(CallUpdate::Dispatched { call, is_for_client }) => {
                self.announce(&call, is_for_client, updates);
            }
            TranscriptUpdate::Call(CallUpdate::Finished { call, result }) => self.add_result(&call, result, updates),
            TranscriptUpdate::RequestOpened(request) => {
                let interaction = (*request).clone();
                updates.push(ThreadUpdate::RequestOpened(Box::new(interaction.clone())));
                self.requests.push(ThreadRequest { interaction, opened_at_ms: at_ms, settled: None });
            }
            TranscriptUpdate::RequestSettled { request, settlement } => {
                if let Some(known) = self.requests.iter_mut().rfind(|known| known.interaction.id == request.id) {
                    known.settled = Some(settlement);
                }
            }
            TranscriptUpdate::OutputSubmitted(output) if !output.is_json => self.add_output(output, updates),
            TranscriptUpdate::Summarised(_) => self.summaries += 1,
            TranscriptUpdate::StatusChanged { status, waiting_on } => self.change_status(status, waiting_on, updates),
            TranscriptUpdate::ModelChosen { window_tokens, .. } => self.window_tokens = window_tokens,
            TranscriptUpdate::Usage(usage) => self.add_usage(usage, updates),
            TranscriptUpdate::TurnEnded(ending) => self.complete(ending, at_ms, updates),
            TranscriptUpdate::ReplyAbandoned { .. }
            | TranscriptUpdate::Call(_)
            | TranscriptUpdate::ChildCall(_)
            | TranscriptUpdate::OutputSubmitted(_)
            | TranscriptUpdate::Milestone(_)
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::ChildSpawned { .. }
            | TranscriptUpdate::ModeChanged(_)
            | TranscriptUpdate::PlanUpdated(_)
            | TranscriptUpdate::Notice(_) => {}
        }
    }

    fn queue(&mut self, message: MessageId, text: String, at_ms: i64, updates: &mut Vec<ThreadUpdate>) {
        if self.turns.last().is_none_or(|turn| turn.end.is_some()) {
            let usage = Usage::default();
            self.turns.push(ThreadTurn {
                message,
                entries: vec![],
                usage,
                model_calls: 0,
                end: None,
                updated_at_ms: at_ms,
            });
            self.interrupted_at_ms = None;
        }
        self.mark_working(updates);
        self.undelivered.insert(message);
        self.last_message = message;
        self.record(ThreadMessage::User { id: self.message_id(message), text });
    }

    fn change_status(&mut self, status: RunStatus, waiting_on: Option<Waiting>, updates: &mut Vec<ThreadUpdate>) {
        self.pause_reason = None;
        if status == RunStatus::Paused && waiting_on.as_ref().is_some_and(|waiting| waiting.detail.is_some()) {
            self.pause_reason = Some(format!("the run is {}", paused(self.transcript.root(), waiting_on.as_ref())));
        }
        if !status.is_finished() && status != RunStatus::Starting {
            self.mark_working(updates);
        }
    }

    fn mark_working(&mut self, updates: &mut Vec<ThreadUpdate>) {
        if !self.is_working {
            self.is_working = true;
            updates.push(ThreadUpdate::TurnStarted);
        }
    }

    /// The id of a reply's text or thinking. It changes each time that a retry starts that text again.
    fn text_id(&self, voice: Voice, message: MessageId, revision: u32) -> String {
        let mut id = self.message_id(message);
        if voice == Voice::Thinking {
            id += "-thinking";
        }
        if revision > 0 {
            id += &format!(".{revision}");
        }
        id
    }

    fn add_text(&self, piece: TextPiece, updates: &mut Vec<ThreadUpdate>) {
        let TextPiece { voice, message, revision, text, .. } = piece;
        if piece.is_restart {
            updates.push(ThreadUpdate::TextVoided { voice, id: self.text_id(voice, message, revision - 1) });
        }
        if !text.is_empty() {
            updates.push(ThreadUpdate::Text { voice, id: self.text_id(voice, message, revision), text });
        }
    }

    fn add_reply(&mut self, reply: CompletedReply, updates: &mut Vec<ThreadUpdate>) {
        updates.push(ThreadUpdate::TextEnded);
        let mut calls = Vec::new();
        for call in &reply.calls {
            calls.push(json!({"id": self.call_id(call.key.call), "name": call.tool, "args": call.arguments()}));
        }
        self.record(ThreadMessage::Assistant { id: self.message_id(reply.message), text: reply.text, calls });
    }

    fn announce(&self, call: &ToolCall, is_client_tool: bool, updates: &mut Vec<ThreadUpdate>) {
        let Some(origin) = &call.origin else { return };
        let parent = self.text_id(Voice::Text, origin.message, origin.revision);
        // A model may write arguments that are not JSON, and clients count on an object.
        let arguments =
            if origin.arguments.is_object() { origin.arguments.clone() } else { json!({"raw": origin.arguments}) };
        let id = self.call_id(call.key.call);
        updates.push(ThreadUpdate::Call { id, parent, tool: call.tool.clone(), arguments, is_client_tool });
    }

    fn add_result(&mut self, call: &ToolCall, result: CallResult, updates: &mut Vec<ThreadUpdate>) {
        if call.origin.is_none() {
            return;
        }
        let id = self.call_id(call.key.call);
        let is_error = result.status != CallStatus::Completed;
        self.record(ThreadMessage::Tool {
            call: id.clone(),
            tool: call.tool.clone(),
            text: result.text.clone(),
            is_error,
        });
        updates.push(ThreadUpdate::Result { id, tool: call.tool.clone(), text: result.text, is_error });
    }

    /// Adds a submitted result as a message, because an agent that submits one may say nothing else.
    fn add_output(&mut self, output: Submission, updates: &mut Vec<ThreadUpdate>) {
        let id = format!("{}-output", self.call_id(output.call));
        updates.push(ThreadUpdate::Text { voice: Voice::Text, id: id.clone(), text: output.text.clone() });
        updates.push(ThreadUpdate::TextEnded);
        self.record(ThreadMessage::Assistant { id, text: output.text, calls: Vec::new() });
    }

    fn add_usage(&mut self, usage: UsageUpdate, updates: &mut Vec<ThreadUpdate>) {
        match usage {
            UsageUpdate::Tokens { call, .. } | UsageUpdate::ChildTokens { call } => {
                if let Some(turn) = self.turns.last_mut() {
                    turn.usage = turn.usage + call;
                    turn.model_calls += 1;
                }
                self.has_unreported_usage = true;
            }
            UsageUpdate::Context { used_tokens, window_tokens } => {
                self.context_tokens = used_tokens;
                self.window_tokens = window_tokens;
                self.report_usage(updates);
            }
        }
    }

    fn report_usage(&mut self, updates: &mut Vec<ThreadUpdate>) {
        if self.has_unreported_usage {
            self.has_unreported_usage = false;
            updates.push(ThreadUpdate::UsageChanged);
        }
    }

    fn complete(&mut self, ending: Ending, at_ms: i64, updates: &mut Vec<ThreadUpdate>) {
        updates.push(ThreadUpdate::TextEnded);
        self.report_usage(updates);
        if ending.reason == EndReason::Cancelled {
            self.undelivered.clear();
            self.interrupted_at_ms = Some(at_ms);
        }
        if !self.undelivered.is_empty() {
            return;
        }
        let end = TurnEnd::from(ending);
        self.is_working = false;
        if let Some(turn) = self.turns.last_mut()
            && turn.end.is_none()
        {
            turn.end = Some(end.clone());
        }
        updates.push(ThreadUpdate::TurnEnded(end));
    }

    fn record(&mut self, entry: ThreadMessage) {
        if let Some(turn) = self.turns.last_mut() {
            turn.entries.push(entry);
        }
    }
}
