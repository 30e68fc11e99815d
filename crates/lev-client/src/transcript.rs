//! The one fold of a run tree's events into the updates that front ends render.
//!
//! A front end subscribes to a run from its first event, gives each event to [`Transcript::apply`], and renders the
//! [`TranscriptUpdate`]s that come back. It keeps track only of what is on its own display.
//!
//! Invariant: the updates depend on the events alone, and the text of a reply is the same whether it was streamed,
//! streamed with gaps and overlaps, or replayed.

mod answers;
mod calls;
mod checks;
mod milestones;
mod modes;
mod partial_reply;
mod pauses;
mod reply_text;
#[cfg(test)]
mod tests;
mod update;

use std::sync::Arc;

use lev_protocol::{
    CallId, CallResult, EventKind, Interaction, InteractionKind, RequestId, RunId, RunMode, RunStatus, Settlement,
    Waiting, WorldEvent,
};

pub use answers::{outcome_of, question_of, words_of};
use calls::OpenCalls;
pub use calls::{CallKey, CallOrigin, CallUpdate, CommandText, ToolCall};
use milestones::Milestones;
pub use milestones::{Milestone, paused};
pub use modes::{MODES, mode_meaning, mode_name, mode_named};
use partial_reply::PartialReply;
pub use partial_reply::{TextPiece, Voice};
pub use pauses::ForcedPause;
pub use update::{CompletedReply, Ending, StageUpdate, Submission, Summary, TranscriptUpdate, UsageUpdate};

/// What is known of a run, called the root, and of its descendants, after the events so far.
///
/// Besides the names of the children, it holds only what is still open, so it does not grow with the length of the
/// conversation.
#[derive(Clone)]
pub struct Transcript {
    root: RunId,
    status: RunStatus,
    waiting_on: Option<Waiting>,
    mode: RunMode,
    model: Option<String>,
    last_ending: Option<Ending>,
    /// A turn has ended, and no message has been delivered since.
    is_between_turns: bool,
    is_checking: bool,
    partial_reply: PartialReply,
    last_reply: String,
    calls: OpenCalls,
    /// The open requests of the whole tree, oldest first.
    requests: Vec<Arc<Interaction>>,
    milestones: Milestones,
}

impl Transcript {
    pub fn new(root: RunId) -> Self {
        Self {
            root,
            status: RunStatus::Starting,
            waiting_on: None,
            mode: RunMode::Ask,
            model: None,
            last_ending: None,
            is_between_turns: false,
            is_checking: false,
            partial_reply: PartialReply::default(),
            last_reply: String::new(),
            calls: OpenCalls::default(),
            requests: Vec::new(),
            milestones: Milestones::default(),
        }
    }

    pub fn root(&self) -> &RunId {
        &self.root
    }

    pub fn status(&self) -> RunStatus {
        self.status
    }

    pub fn waiting_on(&self) -> Option<&Waiting> {
        self.waiting_on.as_ref()
    }

    pub fn mode(&self) -> RunMode {
        self.mode
    }

    /// The root's model as `provider/id`, once it has one.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// How the latest of the root's finished turns ended. Another turn may be under way.
    pub fn last_ending(&self) -> Option<&Ending> {
        self.last_ending.as_ref()
    }

    /// The text of the root's latest completed reply.
    pub fn last_reply(&self) -> &str {
        &self.last_reply
    }

    /// The root's call that has been running for longest.
    pub fn running_call(&self) -> Option<&ToolCall> {
        self.calls.longest_running()
    }

    /// Whether the check of the root's goal is running.
    pub fn is_checking(&self) -> bool {
        self.is_checking
    }

    pub fn open_request(&self, id: &RequestId) -> Option<&Interaction> {
        self.requests.iter().find(|request| request.id == *id).map(Arc::as_ref)
    }

    pub fn has_children(&self) -> bool {
        self.milestones.has_children()
    }

    /// What a descendant is called, on one line. The root has no such name.
    pub fn child_name(&self, run: &RunId) -> Option<String> {
        if *run == self.root { None } else { Some(self.milestones.child_name(run)) }
    }

    pub fn call_key(&self, run: &RunId, call: CallId) -> CallKey {
        let child = if *run == self.root { None } else { Some(run.clone()) };
        CallKey { child, call, request: None }
    }

    /// The key under which a request is shown among the calls.
    pub fn key_of_request(&self, request: &Interaction) -> CallKey {
        let mut key = self.call_key(&request.run_id, request.call);
        if !request.has_call() {
            key.request = Some(request.id.clone());
        }
        key
    }

    /// Says that the display does not hold the reply that is being written, because it has erased it or is a new one.
    /// Whatever arrives of that reply is then given out from its start.
    pub fn forget_partial_reply(&mut self) {
        self.partial_reply = PartialReply::default();
    }

    /// Takes the next event of any run in the tree, and returns what there is to render, in order.
    ///
    /// A caller may leave out events that have no cursor, since a committed event states them in full.
    pub fn apply(&mut self, event: WorldEvent) -> Vec<TranscriptUpdate> {
        let run = &event.run_id;
        let is_root = *run == self.root;
        let milestone =
            if is_root { self.milestones.of_root(&event.kind) } else { self.milestones.of_child(run, &event.kind) };

        let mut updates = Vec::new();
        match event.kind {
            EventKind::ToolCallProposed { call, tool, preview } => {
                updates.push(self.calls.propose(self.call_key(run, call), tool, preview).into());
            }
            EventKind::ToolCallStarted { call, tool } => {
                let key = self.call_key(run, call);
                self.dispatch(&key, false, &mut updates);
                updates.push(self.calls.start(key, tool).into());
            }
            EventKind::ToolCallOutput { call, offset, text } => {
                updates.extend(self.calls.add_output(self.call_key(run, call), offset, &text).map(Into::into));
            }
            EventKind::ToolCallFinished { call, tool, result } => {
                self.finish_call(self.call_key(run, call), tool, result, &mut updates);
            }
            EventKind::InteractionOpened { request } => self.open(run, Arc::from(request), &mut updates),
            EventKind::InteractionSettled { request_id, settlement, .. } => {
                updates.extend(self.settle(&request_id, settlement));
            }
            EventKind::TokensUsed { call, total, cost_usd, .. } if is_root => {
                updates.push(TranscriptUpdate::Usage(UsageUpdate::Tokens { call, total, cost_usd }));
            }
            EventKind::TokensUsed { call, .. } => {
                updates.push(TranscriptUpdate::Usage(UsageUpdate::ChildTokens { call }));
            }

            // All else that a descendant does is told only by milestones.
            _ if !is_root => {}

            EventKind::MessageQueued { message, prompt } => {
                updates.push(TranscriptUpdate::MessageQueued { message, prompt });
            }
            EventKind::MessageDelivered { message } => {
                self.is_between_turns = false;
                updates.push(TranscriptUpdate::MessageDelivered(message));
            }
            EventKind::MessageRejected { message, reason } => {
                updates.extend([TranscriptUpdate::MessageRejected(message), TranscriptUpdate::Notice(reason)]);
            }
            EventKind::TextDelta(delta) => updates.extend(self.partial_reply.stream(Voice::Text, &delta)),
            EventKind::ThinkingDelta(delta) => updates.extend(self.partial_reply.stream(Voice::Thinking, &delta)),
            EventKind::ReplyAbandoned { message, reason, retry_at_ms, .. } => {
                updates.push(TranscriptUpdate::ReplyAbandoned { message, reason, will_retry: retry_at_ms.is_some() });
            }
            EventKind::ReplyCompleted { message, attempt, text, thinking, calls, cut } => {
                updates.extend(self.partial_reply.complete(Voice::Thinking, message, attempt, &thinking));
                updates.extend(self.partial_reply.complete(Voice::Text, message, attempt, &text));
                let calls = self.calls.request(message, self.partial_reply.text_revision(), calls);
                self.forget_partial_reply();
                self.last_reply.clone_from(&text);
                let reply = CompletedReply { message, text, thinking, calls, is_cut: cut };
                updates.push(TranscriptUpdate::ReplyCompleted(reply));
            }
            EventKind::StatusChanged { status, waiting_on } => {
                self.status = status;
                self.waiting_on.clone_from(&waiting_on);
                updates.push(TranscriptUpdate::StatusChanged { status, waiting_on });
            }
            EventKind::Completed { status, reason, error } => {
                let ending = Ending { status, reason, error };
                self.forget_partial_reply();
                self.is_between_turns = true;
                self.last_ending = Some(ending.clone());
                updates.push(TranscriptUpdate::TurnEnded(ending));
            }
            EventKind::Summarised { region, text } => {
                let summary = Summary { region, text, is_the_turn: self.is_between_turns };
                updates.push(TranscriptUpdate::Summarised(summary));
            }
            EventKind::StageEntered { stage, .. } => {
                updates.push(TranscriptUpdate::Stage(StageUpdate::Entered { stage }));
            }
            EventKind::RouteAnswered { text } => {
                updates.push(TranscriptUpdate::Stage(StageUpdate::RouteAnswered { text }));
            }
            EventKind::StageLeft { to, condition, .. } => {
                updates.push(TranscriptUpdate::Stage(StageUpdate::Left { to, condition }));
            }
            EventKind::ContextUsed { used_tokens, window_tokens } => {
                updates.push(TranscriptUpdate::Usage(UsageUpdate::Context { used_tokens, window_tokens }));
            }
            EventKind::ChildSpawned { child, label, .. } => {
                updates.push(TranscriptUpdate::ChildSpawned { child, label });
            }
            EventKind::ModelChosen { model, window_tokens } => {
                self.model = Some(model.clone());
                updates.push(TranscriptUpdate::ModelChosen { model, window_tokens });
            }
            EventKind::ModeChanged { mode } => {
                self.mode = mode;
                updates.push(TranscriptUpdate::ModeChanged(mode));
            }
            EventKind::Spawned { yolo: true, .. } => self.mode = RunMode::Yolo,
            EventKind::PlanUpdated { steps } => updates.push(TranscriptUpdate::PlanUpdated(steps)),
            EventKind::Notice { text } => updates.push(TranscriptUpdate::Notice(text)),
            EventKind::JobStarted { job: Interaction::NO_CALL, command } => {
                updates.push(TranscriptUpdate::Notice(format!("readying the worktree with `{command}`")));
            }
            EventKind::JobStarted { job, command } => {
                updates.push(TranscriptUpdate::Notice(format!("`{command}` goes on as job {job}")));
            }
            EventKind::JobEnded { command, ending, .. } => {
                updates.push(TranscriptUpdate::Notice(format!("`{command}` has ended: {ending}")));
            }
            EventKind::HistoryInherited { entries } => {
                updates.extend(entries.iter().map(|entry| TranscriptUpdate::Notice(entry.to_string())));
            }
            EventKind::Undone(outcome) => updates.push(TranscriptUpdate::Notice(outcome.to_string())),
            EventKind::Arrived(arrival) => updates.push(TranscriptUpdate::Notice(arrival.to_string())),
            EventKind::Landed(landing) => updates.push(TranscriptUpdate::Notice(landing.to_string())),
            check @ (EventKind::CheckStarted { .. } | EventKind::CheckFinished { .. }) => {
                self.is_checking = matches!(check, EventKind::CheckStarted { .. });
                updates.extend(checks::notices(&check).into_iter().map(TranscriptUpdate::Notice));
            }
            EventKind::FilesChanged { .. }
            | EventKind::ChangesTotalled(_)
            | EventKind::Spawned { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::Deleted
            | EventKind::Unknown => {}
        }

        if let Some(milestone) = milestone {
            updates.push(TranscriptUpdate::Milestone(milestone));
        }
        updates
    }

    fn dispatch(&mut self, key: &CallKey, is_for_client: bool, updates: &mut Vec<TranscriptUpdate>) {
        if let Some(call) = self.calls.dispatch(key) {
            updates.push(CallUpdate::Dispatched { call, is_for_client }.into());
        }
    }

    fn finish_call(&mut self, key: CallKey, tool: String, result: CallResult, updates: &mut Vec<TranscriptUpdate>) {
        self.dispatch(&key, false, updates);
        let call = self.calls.finish(key, tool);
        let submission = Submission::of(&call, &result);
        updates.push(CallUpdate::Finished { call, result }.into());
        if let Some(submission) = submission {
            updates.push(TranscriptUpdate::OutputSubmitted(submission));
        }
    }

    fn open(&mut self, run: &RunId, request: Arc<Interaction>, updates: &mut Vec<TranscriptUpdate>) {
        let is_for_client = request.kind == InteractionKind::ClientTool;
        self.dispatch(&self.call_key(run, request.call), is_for_client, updates);
        self.requests.push(Arc::clone(&request));
        updates.push(TranscriptUpdate::RequestOpened(request));
    }

    fn settle(&mut self, id: &RequestId, settlement: Settlement) -> Option<TranscriptUpdate> {
        let position = self.requests.iter().position(|request| request.id == *id)?;
        Some(TranscriptUpdate::RequestSettled { request: self.requests.remove(position), settlement })
    }
}
