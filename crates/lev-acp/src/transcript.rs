//! Turns a run's events into session updates.
//!
//! Invariant: a call that was announced gets a final status before its turn's result.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use lev_client::{Addition, ReplyText};
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallKind, CallPreview, CallResult, CallStatus, EventKind, PlanStep, StepStatus};
use serde_json::Value;
use tokio::time::Instant;

use crate::host::Host;
use crate::speech::{Speech, Voice};
use crate::tool_calls;
use crate::wire::fit;

/// Without a terminal, each update replaces the call's content, so updates are short and not too frequent.
const OUTPUT_TAIL_BYTES: usize = 4000;
const OUTPUT_EVERY: Duration = Duration::from_millis(100);
/// A plan has at most 100 steps.
const MAX_STEP_BYTES: usize = 500;

#[derive(Default)]
struct OpenCall {
    preview: CallPreview,
    /// The client has been told of it, and has not been told that it failed.
    is_shown: bool,
    has_terminal: bool,
    /// The end of its output so far.
    tail: String,
}

pub(crate) struct Transcript {
    pub speech: Speech,
    shows_terminals: bool,
    /// Gas City would add each update to its buffer, not replace the last.
    shows_output: bool,
    text: ReplyText,
    thinking: ReplyText,
    /// Of the last reply's calls, until each is announced.
    arguments: HashMap<CallId, Value>,
    announced: BTreeMap<CallId, OpenCall>,
    /// A call with output that has not been sent, and when to send it.
    pub output_due: Option<(Instant, CallId)>,
}

impl Transcript {
    pub fn new(speech: Speech, host: &Host) -> Self {
        let (text, thinking, arguments, announced) = Default::default();
        let (shows_terminals, shows_output) = (host.shows_terminals, !host.is_gas_city);
        Self { speech, shows_terminals, shows_output, text, thinking, arguments, announced, output_due: None }
    }

    async fn add(&mut self, voice: Voice, addition: Addition) {
        match addition {
            Addition::More(text) => self.speech.text(voice, &text).await,
            Addition::Restart(text) => {
                self.speech.text(voice, &format!("\n\n[that was cut off, and starts again]\n\n{text}")).await
            }
        }
    }

    pub async fn show(&mut self, event: &EventKind) {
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
                if tool.starts_with("ask_user_") => {}
            EventKind::ToolCallProposed { call, preview, .. } => self.announce(*call, preview).await,
            EventKind::ToolCallStarted { call, .. } if self.announced.contains_key(call) => {
                self.speech.update(SessionUpdate::ToolCallUpdate(tool_calls::started(*call))).await;
            }
            EventKind::ToolCallOutput { call, text, .. } => self.add_output(*call, text).await,
            // A call that was never proposed is worth showing only if it failed.
            EventKind::ToolCallFinished { call, tool, result } => {
                if !self.announced.contains_key(call) && result.status != CallStatus::Completed {
                    self.announce(*call, &CallPreview { title: tool.clone(), ..CallPreview::default() }).await;
                }
                self.finish(*call, result).await;
            }
            EventKind::ContextUsed { used_tokens, window_tokens } => {
                self.speech
                    .update(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(*used_tokens, *window_tokens)))
                    .await;
            }
            EventKind::MessageQueued { message, prompt } if message.0 == 1 => {
                let title = acp::SessionInfoUpdate::new().title(excerpt(&prompt.text, 80));
                self.speech.update(SessionUpdate::SessionInfoUpdate(title)).await;
            }
            EventKind::PlanUpdated { steps } => {
                self.speech.update(SessionUpdate::Plan(acp::Plan::new(steps.iter().map(entry).collect()))).await
            }
            EventKind::Notice { text } => self.speech.say(text).await,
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
            | EventKind::Completed { .. }
            | EventKind::Deleted
            | EventKind::ChildSpawned { .. }
            | EventKind::RouteAnswered { .. }
            | EventKind::StageLeft { .. }
            | EventKind::Summarised { .. }
            | EventKind::Unknown => {}
        }
    }

    async fn announce(&mut self, call: CallId, preview: &CallPreview) {
        let has_terminal = self.shows_terminals && preview.kind == CallKind::Execute;
        self.announced.insert(call, OpenCall { preview: preview.clone(), has_terminal, ..OpenCall::default() });
        self.show_open_calls().await;
    }

    /// Announces the calls under way that the client does not know, as after a resume.
    pub async fn show_open_calls(&mut self) {
        let is_muted = self.speech.is_muted;
        for (call, open) in self.announced.iter_mut().filter(|(_, open)| !open.is_shown && !is_muted) {
            open.is_shown = true;
            let proposed = tool_calls::proposed(*call, &open.preview, self.arguments.remove(call));
            let proposed = if open.has_terminal { tool_calls::with_terminal(proposed) } else { proposed };
            self.speech.update(SessionUpdate::ToolCall(proposed)).await;
        }
    }

    async fn add_output(&mut self, call: CallId, text: &str) {
        let Some(open) = self.announced.get_mut(&call).filter(|_| self.shows_output) else { return };
        open.tail.push_str(text);
        open.tail.drain(..open.tail.ceil_char_boundary(open.tail.len().saturating_sub(OUTPUT_TAIL_BYTES)));
        if open.has_terminal {
            self.send_to_terminal(call, text).await;
        } else {
            self.output_due.get_or_insert((Instant::now() + OUTPUT_EVERY, call));
        }
    }

    async fn send_to_terminal(&mut self, call: CallId, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(OUTPUT_TAIL_BYTES));
            self.speech.update(SessionUpdate::ToolCallUpdate(tool_calls::terminal_output(call, piece))).await;
            text = rest;
        }
    }

    pub async fn send_due_output(&mut self) {
        if let Some((call, open)) =
            self.output_due.take().and_then(|(_, call)| Some((call, self.announced.get(&call)?)))
        {
            self.speech.update(SessionUpdate::ToolCallUpdate(tool_calls::output(call, &open.tail))).await;
        }
    }

    async fn finish(&mut self, call: CallId, result: &CallResult) {
        let Some(open) = self.announced.remove(&call) else { return };
        self.output_due.take_if(|(_, due)| *due == call);
        let mut finished = tool_calls::finished(call, open.preview.kind, result);
        if open.has_terminal {
            // The first line says how the command ended. The rest is output, which a replay has not shown yet.
            let (ending, output) = result.text.split_once('\n').unwrap_or((&result.text, ""));
            self.send_to_terminal(call, if open.tail.is_empty() { output } else { "" }).await;
            self.send_to_terminal(call, if result.exit_code.is_none() { ending } else { "" }).await;
            finished = tool_calls::with_terminal_exit(finished, result.exit_code);
        }
        self.speech.update(SessionUpdate::ToolCallUpdate(finished)).await;
    }

    /// For a turn that ends here without the daemon's word on its calls.
    pub async fn fail_open_calls(&mut self, why: &str) {
        let shown = self.announced.iter().filter(|(_, open)| open.is_shown);
        for (call, preview) in shown.map(|(call, open)| (*call, open.preview.clone())).collect::<Vec<_>>() {
            let has_terminal = self.announced[&call].has_terminal;
            self.finish(call, &CallResult::failed(why)).await;
            // The daemon still has it, so it is announced again if the run goes on.
            self.announced.insert(call, OpenCall { preview, has_terminal, ..OpenCall::default() });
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
