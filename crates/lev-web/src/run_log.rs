//! One run's transcript as a list of entries, each of which can be rendered and sent by itself.
//!
//! Invariant: an entry's id comes from the journal, so it is the same after the console has been restarted.

mod follow;

use std::collections::HashMap;
use std::sync::Arc;

use lev_client::transcript::{
    CallKey, CallUpdate, Ending, Milestone, Submission, TextPiece, ToolCall, Transcript, TranscriptUpdate, UsageUpdate,
    Voice, outcome_of, question_of,
};
use lev_protocol::{CallResult, Inspection, MessageId, PlanStep, Prompt, RunId, WorldEvent};

pub use follow::RunLogs;

/// How much of the end of a running command's output is kept.
const OUTPUT_TAIL_BYTES: usize = 4000;

#[derive(Clone)]
pub struct Entry {
    pub id: String,
    pub at_ms: i64,
    /// The number of the last stored event when it was added.
    pub added_seq: u64,
    /// The same, for its last change.
    pub changed_seq: u64,
    /// The log's revision at its last change.
    pub revision: u64,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Message { prompt: Arc<Prompt>, delivery: Delivery },
    Reply(Reply),
    Call(Call),
    Answer { question: String, outcome: String },
    Submission(Submission),
    Summary { region: String, text: String },
    Child { run: RunId, label: String },
    Notice(String),
    Setback(String),
    Ending(Ending),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Queued,
    Delivered,
    Rejected,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub text: String,
    pub thinking: String,
    pub is_complete: bool,
    pub is_cut: bool,
}

#[derive(Clone)]
pub struct Call {
    pub call: Arc<ToolCall>,
    pub has_started: bool,
    /// The end of what it has printed, while it runs.
    pub output: String,
    pub result: Option<Arc<CallResult>>,
}

/// How far a log has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Loading,
    Live,
    Failed(String),
}

pub struct RunLog {
    pub transcript: Transcript,
    pub progress: Progress,
    pub entries: Vec<Arc<Entry>>,
    pub plan: Vec<PlanStep>,
    /// The tokens in the model's context, and how many fit.
    pub context: Option<(u64, u64)>,
    pub inspection: Option<Arc<Inspection>>,
    /// The number of the last stored event.
    pub seq: u64,
    /// It grows with every event, stored or not.
    pub revision: u64,
    at_ms: i64,
    added_at_seq: usize,
    places: HashMap<String, usize>,
}

impl RunLog {
    fn new(run: RunId) -> Self {
        Self {
            transcript: Transcript::new(run),
            progress: Progress::Loading,
            entries: Vec::new(),
            plan: Vec::new(),
            context: None,
            inspection: None,
            seq: 0,
            revision: 0,
            at_ms: 0,
            added_at_seq: 0,
            places: HashMap::new(),
        }
    }

    pub fn place_of(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    fn apply(&mut self, event: WorldEvent) {
        if let Some(seq) = event.seq {
            self.seq = seq;
            self.added_at_seq = 0;
        }
        self.revision += 1;
        self.at_ms = event.at_ms;
        let mut updates = self.transcript.apply(event);
        // A child's own entry says the same, and links to it.
        if updates.iter().any(|update| matches!(update, TranscriptUpdate::ChildSpawned { .. })) {
            updates.retain(|update| !matches!(update, TranscriptUpdate::Milestone(_)));
        }
        for update in updates {
            self.apply_update(update);
        }
    }

    fn apply_update(&mut self, update: TranscriptUpdate) {
        match update {
            TranscriptUpdate::MessageQueued { message, prompt } => {
                let content = Content::Message { prompt: Arc::new(prompt), delivery: Delivery::Queued };
                self.entry(format!("message-{message}"), || content);
            }
            TranscriptUpdate::MessageDelivered(message) => self.set_delivery(message, Delivery::Delivered),
            TranscriptUpdate::MessageRejected(message) => self.set_delivery(message, Delivery::Rejected),
            TranscriptUpdate::Text(piece) => self.add_text(&piece),
            TranscriptUpdate::ReplyCompleted(reply) => {
                let whole =
                    Reply { text: reply.text, thinking: reply.thinking, is_complete: true, is_cut: reply.is_cut };
                let id = reply_id(reply.message);
                if !whole.text.is_empty() || !whole.thinking.is_empty() || self.places.contains_key(&id) {
                    *self.entry(id, || Content::Reply(Reply::default())) = Content::Reply(whole);
                }
            }
            TranscriptUpdate::ReplyAbandoned { message, reason, will_retry } => {
                if let Some(content) = self.existing(&reply_id(message)) {
                    *content = Content::Reply(Reply::default());
                }
                if will_retry {
                    self.add(Content::Setback(format!("The model call is tried again: {reason}")));
                }
            }
            TranscriptUpdate::Call(update) => self.update_call(update),
            TranscriptUpdate::RequestSettled { request, settlement } => {
                self.add(Content::Answer {
                    question: question_of(&request),
                    outcome: outcome_of(&request, &settlement),
                });
            }
            TranscriptUpdate::OutputSubmitted(submission) => self.add(Content::Submission(submission)),
            TranscriptUpdate::Milestone(Milestone::Step(text)) | TranscriptUpdate::Notice(text) => {
                self.add(Content::Notice(text));
            }
            TranscriptUpdate::Milestone(Milestone::Setback(text)) => self.add(Content::Setback(text)),
            TranscriptUpdate::Summarised(summary) => {
                self.add(Content::Summary { region: summary.region, text: summary.text });
            }
            TranscriptUpdate::ChildSpawned { child, label } => self.add(Content::Child { run: child, label }),
            TranscriptUpdate::PlanUpdated(steps) => self.plan = steps,
            TranscriptUpdate::Usage(UsageUpdate::Context { used_tokens, window_tokens }) => {
                self.context = Some((used_tokens, window_tokens));
            }
            TranscriptUpdate::TurnEnded(ending) => self.add(Content::Ending(ending)),
            TranscriptUpdate::ChildCall(_)
            | TranscriptUpdate::RequestOpened(_)
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::StatusChanged { .. }
            | TranscriptUpdate::ModelChosen { .. }
            | TranscriptUpdate::ModeChanged(_)
            | TranscriptUpdate::Usage(_) => {}
        }
    }

    fn set_delivery(&mut self, message: MessageId, new: Delivery) {
        if let Some(Content::Message { delivery, .. }) = self.existing(&format!("message-{message}")) {
            *delivery = new;
        }
    }

    fn add_text(&mut self, piece: &TextPiece) {
        let Content::Reply(reply) = self.entry(reply_id(piece.message), || Content::Reply(Reply::default())) else {
            return;
        };
        let text = match piece.voice {
            Voice::Text => &mut reply.text,
            Voice::Thinking => &mut reply.thinking,
        };
        if piece.is_restart {
            text.clear();
        }
        text.push_str(&piece.text);
    }

    fn update_call(&mut self, update: CallUpdate) {
        match update {
            CallUpdate::Proposed(call) | CallUpdate::Dispatched { call, .. } => self.edit_call(call, |_| {}),
            CallUpdate::Started(call) => self.edit_call(call, |shown| shown.has_started = true),
            CallUpdate::Finished { call, result } => self.edit_call(call, |shown| {
                shown.output = String::new();
                shown.result = Some(Arc::new(result));
            }),
            CallUpdate::Output { key, text } => {
                if let Some(Content::Call(shown)) = self.existing(&call_id(&key)) {
                    shown.output.push_str(&text);
                    let excess = shown.output.len().saturating_sub(OUTPUT_TAIL_BYTES);
                    shown.output.drain(..shown.output.ceil_char_boundary(excess));
                }
            }
        }
    }

    fn edit_call(&mut self, call: Arc<ToolCall>, edit: impl FnOnce(&mut Call)) {
        // A request with no call behind it is told by its answer.
        if call.key.request.is_some() {
            return;
        }
        let new = || Call { call: Arc::clone(&call), has_started: false, output: String::new(), result: None };
        if let Content::Call(shown) = self.entry(call_id(&call.key), || Content::Call(new())) {
            shown.call = call;
            edit(shown);
        }
    }

    /// Adds an entry that will not change.
    fn add(&mut self, content: Content) {
        self.added_at_seq += 1;
        self.entry(format!("event-{}-{}", self.seq, self.added_at_seq), || content);
    }

    /// The content of the entry with this id, which is added if there is none. It counts as changed.
    fn entry(&mut self, id: String, new: impl FnOnce() -> Content) -> &mut Content {
        let place = *self.places.entry(id.clone()).or_insert(self.entries.len());
        if place == self.entries.len() {
            let entry =
                Entry { id, at_ms: self.at_ms, added_seq: self.seq, changed_seq: 0, revision: 0, content: new() };
            self.entries.push(Arc::new(entry));
        }
        self.change(place)
    }

    fn existing(&mut self, id: &str) -> Option<&mut Content> {
        Some(self.change(self.place_of(id)?))
    }

    fn change(&mut self, place: usize) -> &mut Content {
        let entry = Arc::make_mut(&mut self.entries[place]);
        entry.changed_seq = self.seq;
        entry.revision = self.revision;
        &mut entry.content
    }
}

fn reply_id(message: MessageId) -> String {
    format!("reply-{message}")
}

fn call_id(key: &CallKey) -> String {
    format!("call-{}", key.call)
}
