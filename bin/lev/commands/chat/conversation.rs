//! Renders the updates of the run's transcript: what is finished into the scrollback, and the rest for the live area.
//!
//! Invariant: it holds only what is still open, so it does not grow with the length of the conversation.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use lev_client::transcript::{
    Ending, Milestone, TextPiece, Transcript, TranscriptUpdate, UsageUpdate, Voice, outcome_of,
};
use lev_dash::markdown;
use lev_dash::text::{ACCENT, BAD, BOLD, DIM, PLAIN, Row, marked};
use lev_protocol::text::counted;
use lev_protocol::{
    EndReason, EventKind, Interaction, InteractionKind, MessageId, Options, PlanStep, RequestId, RunId, RunMode,
    RunStatus, Settlement, StepStatus, Waiting, WorldEvent,
};
use ratatui::text::Line;

use super::calls::Calls;
use super::reply::StreamedReply;
use super::scrollback::{Scrollback, Tail};
use super::{dialog, mentions};

/// How much of a long message of the user's is printed.
const MESSAGE_ROWS: usize = 20;
const THINKING_ROWS: usize = 2;

/// What the status line says about the run.
#[derive(Default)]
pub struct Totals {
    pub model: Option<String>,
    pub mode: RunMode,
    /// How full the context window is, once that has been measured.
    pub context_percent: Option<u64>,
    /// What the run and its descendants have cost, as far as their prices are known.
    pub cost_usd: f64,
    /// The tokens of the calls that have no known price.
    pub unpriced_tokens: u64,
}

/// One run as the chat shows it.
pub struct Conversation {
    pub scrollback: Scrollback,
    pub transcript: Transcript,
    pub totals: Totals,
    /// The messages that the model has not read yet, oldest first.
    pub queued: Vec<(MessageId, String)>,
    /// The newest message that the events have told of.
    pub last_message: Option<MessageId>,
    /// When the turn that is under way began, in Unix milliseconds.
    pub turn_started_ms: Option<i64>,
    /// The open requests of the whole tree that are for a person, oldest first.
    pub requests: VecDeque<Arc<Interaction>>,
    /// A message that was kept from the model, until the editor has taken it back.
    pub rejected: Option<String>,
    /// The last message has been rejected, so a failure of the turn says nothing more.
    has_rejection: bool,
    /// The request that has been printed in full, and its rows in the scrollback.
    shown_request: Option<(RequestId, Range<usize>)>,
    reply: StreamedReply,
    thinking: Tail,
    calls: Calls,
}

impl Conversation {
    pub fn new(run: RunId, options: &Options, scrollback: Scrollback) -> Self {
        Self {
            scrollback,
            transcript: Transcript::new(run),
            totals: Totals { model: options.model.clone(), mode: options.mode, ..Totals::default() },
            queued: Vec::new(),
            last_message: None,
            turn_started_ms: None,
            requests: VecDeque::new(),
            rejected: None,
            has_rejection: false,
            shown_request: None,
            reply: StreamedReply::default(),
            thinking: Tail::default(),
            calls: Calls::default(),
        }
    }

    pub fn is_turn_under_way(&self) -> bool {
        let status = self.transcript.status();
        status != RunStatus::Starting && !status.is_finished()
    }

    pub fn apply(&mut self, event: WorldEvent) {
        // The transcript does not tell what a descendant's call has cost.
        if let EventKind::TokensUsed { call, cost_usd, .. } = &event.kind {
            match cost_usd {
                Some(cost) => self.totals.cost_usd += cost,
                None => self.totals.unpriced_tokens += call.prompt_tokens + call.completion_tokens,
            }
        }
        let at_ms = event.at_ms;
        for update in self.transcript.apply(event) {
            self.render(update, at_ms);
        }
    }

    fn render(&mut self, update: TranscriptUpdate, at_ms: i64) {
        match update {
            TranscriptUpdate::MessageQueued { message, prompt } => {
                self.last_message = Some(message);
                self.queued.push((message, prompt.text));
            }
            TranscriptUpdate::MessageDelivered(message) => {
                self.print_message(message);
            }
            TranscriptUpdate::MessageRejected(message) => {
                self.rejected = self.print_message(message);
                self.has_rejection = true;
            }
            TranscriptUpdate::Text(piece) => self.add_text(&piece),
            TranscriptUpdate::ReplyCompleted(_) => self.finish_reply(),
            TranscriptUpdate::ReplyAbandoned { reason, will_retry: true, .. } => {
                self.scrollback.warn(&format!("{reason}; trying again"));
            }
            TranscriptUpdate::ReplyAbandoned { will_retry: false, .. } => {
                self.finish_reply();
                self.transcript.forget_partial_reply();
            }
            TranscriptUpdate::Call(update) | TranscriptUpdate::ChildCall(update) => {
                self.calls.apply(update, &mut self.scrollback);
            }
            TranscriptUpdate::RequestOpened(request) => {
                // The client that declared a tool answers its calls.
                if request.kind != InteractionKind::ClientTool {
                    self.requests.push_back(request);
                }
            }
            TranscriptUpdate::RequestSettled { request, settlement } => self.print_settlement(&request, &settlement),
            TranscriptUpdate::OutputSubmitted(output) => {
                self.scrollback.gap();
                self.scrollback.extend(markdown::render(&output.text, self.scrollback.width));
            }
            TranscriptUpdate::Milestone(Milestone::Step(line)) => self.scrollback.paragraph("◆ ", &line, ACCENT),
            TranscriptUpdate::Milestone(Milestone::Setback(line)) => self.scrollback.paragraph("◆ ", &line, BAD),
            TranscriptUpdate::Summarised(summary) => self.scrollback.note(&summary.line()),
            TranscriptUpdate::StatusChanged { status, waiting_on } => {
                if self.is_turn_under_way() && self.turn_started_ms.is_none() {
                    self.turn_started_ms = Some(at_ms);
                }
                if status == RunStatus::Paused {
                    self.scrollback.warn(&describe_pause(waiting_on.as_ref()));
                }
            }
            TranscriptUpdate::ModelChosen { model, .. } => {
                if self.totals.model.as_ref() != Some(&model) {
                    self.scrollback.note(&format!("model: {model}"));
                }
                self.totals.model = Some(model);
            }
            TranscriptUpdate::ModeChanged(mode) => self.totals.mode = mode,
            TranscriptUpdate::PlanUpdated(steps) => self.print_plan(&steps),
            TranscriptUpdate::Notice(text) => self.scrollback.warn(&text),
            TranscriptUpdate::Usage(UsageUpdate::Context { used_tokens, window_tokens }) => {
                self.has_rejection = false;
                self.totals.context_percent = used_tokens.saturating_mul(100).checked_div(window_tokens);
            }
            TranscriptUpdate::TurnEnded(ending) => self.print_ending(&ending, at_ms),
            TranscriptUpdate::Usage(UsageUpdate::Tokens { .. } | UsageUpdate::ChildTokens { .. })
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::ChildSpawned { .. } => {}
        }
    }

    /// The unfinished end of the reply, the model's thinking, and the calls that are running.
    pub fn live_rows(&mut self) -> Vec<Row> {
        let width = self.scrollback.width;
        let reply = self.reply.advance(&mut self.scrollback);
        let mut rows = Vec::new();
        if !reply.is_empty() {
            if !self.reply.has_printed() {
                rows.push(Line::default());
            }
            rows.extend(reply);
        } else if !self.thinking.text().trim().is_empty() {
            let thinking = marked("  ", self.thinking.text().trim(), DIM.italic(), width);
            rows.push(Line::default());
            rows.extend_from_slice(&thinking[thinking.len().saturating_sub(THINKING_ROWS)..]);
        }
        let calls = self.calls.live_rows(&self.transcript, width);
        if !calls.is_empty() {
            rows.push(Line::default());
            rows.extend(calls);
        }
        rows
    }

    fn add_text(&mut self, piece: &TextPiece) {
        match piece.voice {
            Voice::Text => {
                if piece.is_restart {
                    let void = std::mem::take(&mut self.reply);
                    if void.has_printed() {
                        self.scrollback.note("the reply starts again");
                    }
                }
                self.reply.push(&piece.text);
            }
            Voice::Thinking => self.thinking.push(&piece.text),
        }
    }

    /// Prints what is left of the reply that was being written.
    pub fn finish_reply(&mut self) {
        std::mem::take(&mut self.reply).finish(&mut self.scrollback);
        self.thinking = Tail::default();
    }

    /// Takes a message out of the queue, prints it, and returns it as it was typed.
    fn print_message(&mut self, message: MessageId) -> Option<String> {
        let position = self.queued.iter().position(|(id, _)| *id == message)?;
        let (_, text) = self.queued.remove(position);
        let typed = mentions::as_typed(&text);
        if typed.trim().is_empty() {
            return None;
        }
        let mut rows = marked("> ", typed.trim(), BOLD, self.scrollback.width);
        let left_out = rows.split_off(MESSAGE_ROWS.min(rows.len()));
        self.scrollback.gap();
        self.scrollback.extend(rows);
        if !left_out.is_empty() {
            self.scrollback.line("  ", &format!("… {} more", counted(left_out.len(), "line")), DIM);
        }
        Some(typed.to_owned())
    }

    /// Prints the whole of a request, which the user is about to be asked.
    pub fn show_request(&mut self, request: &Interaction) {
        let start = self.scrollback.count();
        dialog::print_request(request, self.transcript.child_name(&request.run_id), &mut self.scrollback);
        self.calls.mark_reviewed(self.transcript.key_of_request(request));
        self.shown_request = Some((request.id.clone(), start..self.scrollback.count()));
    }

    /// Whether the request is the last thing that has been printed.
    pub fn ends_with_request(&self, request: &Interaction) -> bool {
        self.shown_request.as_ref().is_some_and(|(id, rows)| *id == request.id && rows.end == self.scrollback.count())
    }

    /// How many rows the request that was printed last has.
    pub fn request_height(&self) -> usize {
        self.shown_request.as_ref().map_or(0, |(_, rows)| rows.len())
    }

    fn print_settlement(&mut self, request: &Interaction, settlement: &Settlement) {
        if request.kind == InteractionKind::ClientTool {
            return;
        }
        self.requests.retain(|open| open.id != request.id);
        if !self.ends_with_request(request) {
            let child = self.transcript.child_name(&request.run_id);
            self.scrollback.paragraph("? ", &dialog::summary(request, child), DIM);
        }
        self.scrollback.line("  ", &outcome_of(request, settlement), DIM);
    }

    fn print_plan(&mut self, steps: &[PlanStep]) {
        self.scrollback.paragraph("◆ ", "Plan", ACCENT);
        for step in steps {
            match step.status {
                StepStatus::Pending => self.scrollback.line("  [ ] ", &step.content, PLAIN),
                StepStatus::InProgress => self.scrollback.line("  [>] ", &step.content, ACCENT),
                StepStatus::Completed => self.scrollback.line("  [x] ", &step.content, DIM),
            }
        }
    }

    fn print_ending(&mut self, ending: &Ending, at_ms: i64) {
        self.finish_reply();
        let started_ms = self.turn_started_ms.take().unwrap_or(at_ms);
        let error = ending.error.as_deref().unwrap_or("no cause was given");
        let was_rejected = std::mem::take(&mut self.has_rejection);
        let (line, style) = match ending.reason {
            EndReason::Failed if was_rejected => ("the message was not sent".into(), BAD),
            // A summary that fails leaves the run as it was.
            EndReason::Failed if ending.status != RunStatus::Error => (format!("failed: {error}"), BAD),
            EndReason::Done => (format!("done in {}", duration(at_ms - started_ms)), DIM),
            EndReason::Cancelled => ("stopped; a message goes on from here".into(), BAD),
            EndReason::MaxIterations => (format!("{}; /resume lets it go on", EndReason::AT_STEP_LIMIT), BAD),
            EndReason::Refusal => (format!("failed: {error}"), BAD),
            EndReason::MaxTokens | EndReason::Failed => (format!("failed: {error}\n/resume tries again"), BAD),
        };
        self.scrollback.paragraph("■ ", &line, style);
    }
}

/// Says that the run is paused, and why.
fn describe_pause(waiting: Option<&Waiting>) -> String {
    match waiting.and_then(|waiting| waiting.detail.as_ref()) {
        Some(detail) => format!("paused: {detail}"),
        None => "paused".into(),
    }
}

/// A length of time in short form, such as `8s` or `2m 5s`.
pub fn duration(ms: i64) -> String {
    let seconds = u64::try_from(ms / 1000).unwrap_or(0);
    humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string()
}
