//! Turns a run tree's events into session updates. Of a descendant's calls, only those that ask are shown.
//!
//! Invariant: a call that was announced gets a final status before its turn's result.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use lev_client::{Addition, Milestone, Outline, ReplyText};
use lev_protocol::text::{inert, title_of};
use lev_protocol::{
    Answer, CallId, CallKind, CallPreview, CallResult, CallStatus, EventKind, Interaction, InteractionKind, PlanStep,
    Prompt, RunId, RunStatus, Settlement, StepStatus, Waiting, WorldEvent,
};
use serde_json::Value;
use tokio::time::Instant;

use crate::escapes::{self, EscapeFilter};
use crate::host::Host;
use crate::prompt::{self, Typed};
use crate::speech::{Speech, Voice};
use crate::tool_calls::{self, CallKey};
use crate::wire::{Peer, fit};
use crate::wording::sentence;

/// Without a terminal, each update replaces the call's content, so updates are short and not too frequent.
const OUTPUT_TAIL_BYTES: usize = 4000;
const OUTPUT_EVERY: Duration = Duration::from_millis(100);
/// A plan has at most 100 steps.
const MAX_STEP_BYTES: usize = 500;

struct OpenCall {
    preview: CallPreview,
    /// Until it is first shown.
    arguments: Option<Value>,
    /// The client has been told of it, and has not been told that it failed.
    is_shown: bool,
    has_terminal: bool,
    /// It keeps colours if the call has a terminal.
    filter: EscapeFilter,
    /// The end of its output so far.
    tail: String,
}

impl OpenCall {
    fn new(host: &Host, preview: CallPreview, arguments: Option<Value>) -> Self {
        let has_terminal = host.shows_terminals && preview.kind == CallKind::Execute;
        let filter = if has_terminal { EscapeFilter::keeping_colours() } else { EscapeFilter::default() };
        Self { preview, arguments, is_shown: false, has_terminal, filter, tail: String::new() }
    }
}

pub(crate) struct Transcript {
    pub speech: Speech,
    pub outline: Outline,
    root: RunId,
    /// The user has asked for a summary, so the next one is shown whole.
    pub awaits_summary: bool,
    host: Host,
    text: ReplyText,
    thinking: ReplyText,
    /// Of the last reply's calls, until each is announced.
    arguments: HashMap<CallId, Value>,
    announced: BTreeMap<CallKey, OpenCall>,
    /// A call with output that has not been sent, and when to send it.
    pub output_due: Option<(Instant, CallKey)>,
}

impl Transcript {
    pub fn new(root: &RunId, peer: &Peer, host: &Host) -> Self {
        Self {
            speech: Speech::new(root.clone(), peer.clone(), host),
            outline: Outline::new(root.clone()),
            root: root.clone(),
            awaits_summary: false,
            host: host.clone(),
            text: ReplyText::default(),
            thinking: ReplyText::default(),
            arguments: HashMap::new(),
            announced: BTreeMap::new(),
            output_due: None,
        }
    }

    fn key(&self, run: &RunId, call: CallId) -> CallKey {
        CallKey { child: (*run != self.root).then(|| run.clone()), call }
    }

    /// The call that an approval is about, with a title that says whose it is.
    pub fn subject(&self, request: &Interaction) -> (CallKey, CallPreview) {
        let mut preview = request.preview.clone();
        if request.is_about_trust() {
            // It is no command, so it gets no terminal.
            preview.kind = CallKind::Other;
        }
        if let Some(child) = self.outline.child_name(&request.run_id) {
            preview.title = format!("{child}: {}", preview.title);
        }
        (self.key(&request.run_id, request.call), preview)
    }

    async fn add(&mut self, voice: Voice, addition: Addition) {
        match addition {
            Addition::More(text) => self.speech.text(voice, &text).await,
            Addition::Restart(text) => {
                self.speech.text(voice, &format!("\n\n[that was cut off, and starts again]\n\n{text}")).await
            }
        }
    }

    pub async fn show(&mut self, event: &WorldEvent) {
        let milestone = self.outline.take(event);
        if event.run_id == self.root {
            self.show_own(&event.kind).await;
        }
        self.follow_calls(&event.run_id, &event.kind).await;
        match milestone {
            Some(Milestone::Step(line) | Milestone::Setback(line)) => self.speech.say(&format!("[{line}]")).await,
            Some(Milestone::Summary { region, text, is_the_turn }) => {
                let whole = (is_the_turn || self.awaits_summary).then(|| format!("\n\n{text}"));
                self.awaits_summary &= region != "conversation";
                self.speech.say(&format!("[summarised {region}]{}", whole.unwrap_or_default())).await;
            }
            Some(Milestone::Output(text)) => self.speech.say(&text).await,
            None => {}
        }
    }

    /// Shows a message that this client has not just sent.
    pub async fn show_message(&mut self, message: &Prompt) {
        for piece in prompt::as_typed(&message.text) {
            match piece {
                Typed::Text(text) => self.speech.text(Voice::User, text).await,
                Typed::Mention(uri) => {
                    let link = acp::ResourceLink::new(title_of(uri), uri);
                    let chunk = acp::ContentChunk::new(acp::ContentBlock::ResourceLink(link));
                    self.speech.update(SessionUpdate::UserMessageChunk(chunk)).await;
                }
            }
        }
        self.speech.text(Voice::User, &"\n[image]".repeat(message.images.len())).await;
    }

    /// For the calls of any run in the tree.
    async fn follow_calls(&mut self, run: &RunId, event: &EventKind) {
        if let EventKind::InteractionOpened { request } = event {
            let (call, preview) = self.subject(request);
            if request.kind == InteractionKind::ToolApproval && !self.announced.contains_key(&call) {
                self.announce(call, &preview, Some(request.arguments.clone())).await;
            }
        } else if let EventKind::InteractionSettled { call: Interaction::NO_CALL, settlement, .. } = event {
            // The request to trust a project is shown as a call, and its answer is all the result there is.
            let call = self.key(run, Interaction::NO_CALL);
            if self.announced.contains_key(&call) {
                let is_approved = matches!(settlement, Settlement::Answered { answer: Answer::Approve { .. }, .. });
                let status = if is_approved { CallStatus::Completed } else { CallStatus::Denied };
                self.finish(&call, &CallResult::new(status, settlement.to_string())).await;
            }
        } else if let EventKind::ToolCallStarted { call, .. } = event {
            let call = self.key(run, *call);
            if self.announced.contains_key(&call) {
                self.speech.update(SessionUpdate::ToolCallUpdate(tool_calls::started(&call))).await;
            }
        } else if let EventKind::ToolCallOutput { call, text, .. } = event {
            self.add_output(&self.key(run, *call), text).await;
        } else if let EventKind::ToolCallFinished { call, result, .. } = event {
            self.finish(&self.key(run, *call), result).await;
        }
    }

    async fn show_own(&mut self, event: &EventKind) {
        match event {
            EventKind::TextDelta(delta) => {
                let addition = self.text.delta(delta);
                self.add(Voice::Agent, addition).await;
            }
            EventKind::ThinkingDelta(delta) => {
                let addition = self.thinking.delta(delta);
                self.add(Voice::Thought, addition).await;
            }
            EventKind::ReplyCompleted { message, attempt, text, thinking, calls, .. } => {
                let additions =
                    (self.thinking.whole(*message, *attempt, thinking), self.text.whole(*message, *attempt, text));
                if !thinking.is_empty() {
                    self.add(Voice::Thought, additions.0).await;
                }
                self.add(Voice::Agent, additions.1).await;
                self.speech.flush().await;
                self.arguments = calls.iter().map(|call| (call.call, call.arguments.clone())).collect();
            }
            // A question may end the turn, so it must not leave a call open.
            EventKind::ToolCallProposed { tool, .. } | EventKind::ToolCallFinished { tool, .. }
                if tool.starts_with("ask_user_") || matches!(&**tool, "present_for_review" | "edit_document") => {}
            EventKind::ToolCallProposed { call, preview, .. } => {
                let arguments = self.arguments.remove(call);
                self.announce(self.key(&self.root, *call), preview, arguments).await;
            }
            // A call that was never proposed is worth showing only if it failed.
            EventKind::ToolCallFinished { call, tool, result } => {
                let (arguments, call) = (self.arguments.remove(call), self.key(&self.root, *call));
                if !self.announced.contains_key(&call) && result.status != CallStatus::Completed {
                    let preview = tool_calls::preview_of_invalid(tool, arguments.as_ref());
                    self.announce(call, &preview, arguments).await;
                }
            }
            EventKind::Completed { .. } => self.awaits_summary = false,
            EventKind::ContextUsed { used_tokens, window_tokens } => {
                self.speech
                    .update(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(*used_tokens, *window_tokens)))
                    .await;
            }
            EventKind::MessageQueued { message, prompt } if message.0 == 1 && !prompt.is_blank() => {
                let title = acp::SessionInfoUpdate::new().title(inert(&title_of(&prompt.text)).into_owned());
                self.speech.update(SessionUpdate::SessionInfoUpdate(title)).await;
            }
            EventKind::PlanUpdated { steps } => {
                self.speech.update(SessionUpdate::Plan(acp::Plan::new(steps.iter().map(entry).collect()))).await
            }
            EventKind::Notice { text } => self.speech.say(text).await,
            EventKind::StatusChanged {
                status: RunStatus::Running,
                waiting_on: Some(Waiting { detail: Some(why), .. }),
            } => {
                self.speech.say(&format!("[{why}; trying again]")).await;
            }
            EventKind::Spawned { .. }
            | EventKind::StatusChanged { .. }
            | EventKind::StageEntered { .. }
            | EventKind::ModelChosen { .. }
            | EventKind::ModeChanged { .. }
            | EventKind::MessageQueued { .. }
            | EventKind::MessageDelivered { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::ReplyAbandoned { .. }
            | EventKind::TokensUsed { .. }
            | EventKind::ToolCallStarted { .. }
            | EventKind::InteractionOpened { .. }
            | EventKind::InteractionSettled { .. }
            | EventKind::ToolCallOutput { .. }
            | EventKind::Deleted
            | EventKind::ChildSpawned { .. }
            | EventKind::RouteAnswered { .. }
            | EventKind::StageLeft { .. }
            | EventKind::Summarised { .. }
            | EventKind::Unknown => {}
        }
    }

    async fn announce(&mut self, call: CallKey, preview: &CallPreview, arguments: Option<Value>) {
        self.announced.insert(call, OpenCall::new(&self.host, preview.clone(), arguments));
        self.show_open_calls().await;
    }

    /// Announces the calls under way that the client does not know, as after a resume.
    pub async fn show_open_calls(&mut self) {
        let is_muted = self.speech.is_muted;
        for (call, open) in self.announced.iter_mut().filter(|(_, open)| !open.is_shown && !is_muted) {
            open.is_shown = true;
            let mut proposed = tool_calls::proposed(&self.host, call, &open.preview, open.arguments.take());
            if self.host.is_gas_city() {
                // It would print a large change whole.
                proposed.content.clear();
            }
            let proposed = if open.has_terminal { tool_calls::with_terminal(proposed) } else { proposed };
            let line = tool_calls::line_of_call(&proposed);
            self.speech.update_with_line(SessionUpdate::ToolCall(proposed), Some(&line)).await;
        }
    }

    async fn add_output(&mut self, call: &CallKey, text: &str) {
        // Gas City would add each update to its buffer, not replace the last.
        if self.host.is_gas_city() {
            return;
        }
        let Some(open) = self.announced.get_mut(call) else { return };
        let text = &open.filter.push(text);
        open.tail.push_str(text);
        open.tail.drain(..open.tail.ceil_char_boundary(open.tail.len().saturating_sub(OUTPUT_TAIL_BYTES)));
        if open.has_terminal {
            self.send_to_terminal(call, text).await;
        } else {
            self.output_due.get_or_insert((Instant::now() + OUTPUT_EVERY, call.clone()));
        }
    }

    async fn send_to_terminal(&mut self, call: &CallKey, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(OUTPUT_TAIL_BYTES));
            self.speech.update(SessionUpdate::ToolCallUpdate(tool_calls::terminal_output(call, piece))).await;
            text = rest;
        }
    }

    pub async fn send_due_output(&mut self) {
        if let Some((_, call)) = self.output_due.take()
            && let Some(open) = self.announced.get(&call)
        {
            self.speech.update(SessionUpdate::ToolCallUpdate(tool_calls::output(&call, &open.tail))).await;
        }
    }

    async fn finish(&mut self, call: &CallKey, result: &CallResult) {
        let Some(mut open) = self.announced.remove(call) else { return };
        self.output_due.take_if(|(_, due)| due == call);
        let mut finished = tool_calls::finished(&self.host, call, open.preview.kind, result);
        if open.has_terminal {
            // The first line says how the command ended. The rest is output, which a replay has not shown yet.
            let (ending, output) = result.unmarked().split_once('\n').unwrap_or((result.unmarked(), ""));
            if open.tail.is_empty() {
                open.tail = open.filter.push(output);
                self.send_to_terminal(call, &open.tail).await;
            }
            if result.exit_code.is_none() {
                let gap = if open.tail.is_empty() || open.tail.ends_with('\n') { "" } else { "\n" };
                self.send_to_terminal(call, &format!("{gap}{}", sentence(&escapes::plain(ending)))).await;
            }
            finished = tool_calls::with_terminal_exit(finished, result.exit_code);
        }
        let line = tool_calls::line_of_result(&finished);
        self.speech.update_with_line(SessionUpdate::ToolCallUpdate(finished), line.as_deref()).await;
    }

    /// For a turn that ends here without the daemon's word on its calls.
    pub async fn fail_open_calls(&mut self, why: &str) {
        let shown = self.announced.iter().filter(|(_, open)| open.is_shown);
        for (call, preview) in shown.map(|(call, open)| (call.clone(), open.preview.clone())).collect::<Vec<_>>() {
            self.finish(&call, &CallResult::failed(why)).await;
            // The daemon still has it, so it is announced again if the run goes on.
            self.announced.insert(call, OpenCall::new(&self.host, preview, None));
        }
        self.speech.flush().await;
    }
}

fn entry(step: &PlanStep) -> acp::PlanEntry {
    let status = match step.status {
        StepStatus::Pending => acp::PlanEntryStatus::Pending,
        StepStatus::InProgress => acp::PlanEntryStatus::InProgress,
        StepStatus::Completed => acp::PlanEntryStatus::Completed,
    };
    acp::PlanEntry::new(fit(&step.content, MAX_STEP_BYTES), acp::PlanEntryPriority::Medium, status)
}
