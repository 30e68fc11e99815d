//! Renders the updates of one run's transcript as entries to read.
//!
//! Invariant: only the newest entries are kept, each of a bounded size.

mod paging;

use std::collections::VecDeque;

use lev_client::transcript::{
    CallUpdate, CommandText, Ending, Milestone, TextPiece, Transcript, TranscriptUpdate, Voice, outcome_of, paused,
    question_of,
};
use lev_protocol::text::head_and_tail;
use lev_protocol::{
    CallId, EndReason, Interaction, InteractionKind, MessageId, PlanStep, RequestId, RunId, RunMode, RunStatus,
    StepStatus, WorldEvent,
};
use ratatui::style::Style;
use ratatui::text::Line;

use self::paging::PageEnd;
use crate::markdown;
use crate::text::{ACCENT, ATTENTION, BAD, BOLD, DIM, GOOD, Row, marked};

const MAX_ENTRIES: usize = 1000;
const MAX_ENTRY_BYTES: usize = 32 << 10;
/// How much of the end of a command's output, or of the model's thinking, is shown.
const TAIL_LINES: usize = 8;
const TAIL_BYTES: usize = 2 << 10;

/// How an entry's text is turned into rows.
#[derive(Clone, Copy, PartialEq)]
enum EntryFormat {
    Markdown,
    /// Plain text after a mark.
    Marked(&'static str, Style),
    /// The last lines of a stream.
    Tail,
}

/// What later updates find an entry by.
#[derive(Clone, Copy, PartialEq)]
enum EntryKey {
    Reply(MessageId, Voice),
    /// The output of a call. Only a command has such an entry.
    Output(CallId),
}

/// One thing to read in the transcript, such as a message, a call or a command's output.
struct TranscriptEntry {
    key: Option<EntryKey>,
    format: EntryFormat,
    text: String,
}

impl TranscriptEntry {
    fn append(&mut self, more: &str) {
        self.text.push_str(more);
        if self.format == EntryFormat::Tail {
            let tail_start = self.text.ceil_char_boundary(self.text.len().saturating_sub(TAIL_BYTES));
            self.text.drain(..tail_start);
            self.text.shrink_to(2 * TAIL_BYTES);
        } else if let Some((head, tail)) = head_and_tail(&self.text, MAX_ENTRY_BYTES) {
            self.text = format!("{head}\n\n… (`lev logs` has the rest) …\n\n{tail}");
        }
    }

    fn replace(&mut self, text: &str) {
        self.text.clear();
        self.append(text);
    }

    fn rows(&self, width: usize) -> Vec<Row> {
        let text = self.text.replace("\r\n", "\n");
        if text.trim().is_empty() {
            return Vec::new();
        }
        match self.format {
            EntryFormat::Markdown => [vec![Line::default()], markdown::render(&text, width)].concat(),
            EntryFormat::Marked(mark, style) => marked(mark, text.trim_end(), style, width),
            EntryFormat::Tail => {
                // A progress bar that redraws its line becomes one line for each state.
                let mut lines: Vec<_> = text.trim_end().rsplit(['\n', '\r']).take(TAIL_LINES + 1).collect();
                if lines.len() > TAIL_LINES {
                    lines[TAIL_LINES] = "…";
                }
                lines.iter().rev().flat_map(|line| marked("    ", line, DIM, width)).collect()
            }
        }
    }
}

/// The pane that shows a run's transcript.
pub struct TranscriptView {
    transcript: Transcript,
    entries: VecDeque<TranscriptEntry>,
    /// How many of the oldest entries are no longer kept.
    dropped: usize,
    /// Where the page ends, with entries counted from the run's first. Without it, the page follows the last entry.
    anchor: Option<PageEnd>,
    /// Rows to move at the next frame, when the width is known.
    pending_scroll: isize,
}

impl TranscriptView {
    pub fn new(run: RunId) -> Self {
        Self { transcript: Transcript::new(run), entries: VecDeque::new(), dropped: 0, anchor: None, pending_scroll: 0 }
    }

    pub fn request(&self, id: &RequestId) -> Option<&Interaction> {
        self.transcript.open_request(id)
    }

    pub fn mode(&self) -> RunMode {
        self.transcript.mode()
    }

    pub fn model(&self) -> Option<&str> {
        self.transcript.model()
    }

    fn push(&mut self, key: Option<EntryKey>, format: EntryFormat, text: &str) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
            self.dropped += 1;
        }
        let mut entry = TranscriptEntry { key, format, text: String::new() };
        entry.append(text);
        self.entries.push_back(entry);
    }

    fn note(&mut self, mark: &'static str, style: Style, text: &str) {
        self.push(None, EntryFormat::Marked(mark, style), text);
    }

    fn find(&mut self, key: EntryKey) -> Option<&mut TranscriptEntry> {
        self.entries.iter_mut().rev().find(|entry| entry.key == Some(key))
    }

    pub fn apply(&mut self, event: WorldEvent) {
        for update in self.transcript.apply(event) {
            self.render(update);
        }
    }

    fn render(&mut self, update: TranscriptUpdate) {
        match update {
            TranscriptUpdate::MessageQueued { prompt, .. } => self.note("> ", BOLD, &prompt.text),
            TranscriptUpdate::Text(piece) => self.add_text(&piece),
            TranscriptUpdate::ReplyCompleted(reply) => {
                // A long entry is cut in the same place however it arrived.
                self.replace(EntryKey::Reply(reply.message, Voice::Thinking), &reply.thinking);
                self.replace(EntryKey::Reply(reply.message, Voice::Text), &reply.text);
            }
            TranscriptUpdate::ReplyAbandoned { message, reason, will_retry } => {
                self.erase_reply(message);
                if will_retry {
                    self.note("! ", ATTENTION, &format!("{reason}; trying again"));
                }
            }
            TranscriptUpdate::Call(update) => self.render_call(update),
            TranscriptUpdate::RequestOpened(request) => {
                // The approval of a call is about the entry that stands just above it.
                let approves_a_call = request.kind == InteractionKind::ToolApproval && request.has_call();
                if !approves_a_call && request.kind != InteractionKind::ClientTool {
                    self.note("? ", ATTENTION, &question_of(&request));
                }
            }
            TranscriptUpdate::RequestSettled { request, settlement } => {
                if request.kind != InteractionKind::ClientTool {
                    self.note("  ", DIM, &outcome_of(&request, &settlement));
                }
            }
            TranscriptUpdate::OutputSubmitted(output) => self.push(None, EntryFormat::Markdown, &output.text),
            TranscriptUpdate::Milestone(Milestone::Step(line)) => self.note("◆ ", ACCENT, &line),
            TranscriptUpdate::Milestone(Milestone::Setback(line)) => self.note("◆ ", BAD, &line),
            TranscriptUpdate::Summarised(summary) => self.note("◆ ", DIM, &summary.line()),
            TranscriptUpdate::StatusChanged { status: RunStatus::Paused, waiting_on } => {
                self.note("! ", ATTENTION, &paused(self.transcript.root(), waiting_on.as_ref()));
            }
            TranscriptUpdate::ModelChosen { model, .. } => self.note("◆ ", DIM, &format!("model: {model}")),
            TranscriptUpdate::ModeChanged(mode) => {
                self.note("! ", ATTENTION, &format!("mode: {mode:?}").to_lowercase())
            }
            TranscriptUpdate::PlanUpdated(steps) => self.render_plan(&steps),
            TranscriptUpdate::Notice(text) => self.note("! ", ATTENTION, &text),
            TranscriptUpdate::TurnEnded(ending) => self.render_ending(&ending),
            TranscriptUpdate::MessageDelivered(_)
            | TranscriptUpdate::MessageRejected(_)
            | TranscriptUpdate::ChildCall(_)
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::ChildSpawned { .. }
            | TranscriptUpdate::StatusChanged { .. }
            | TranscriptUpdate::Usage(_) => {}
        }
    }

    fn replace(&mut self, key: EntryKey, text: &str) {
        if let Some(entry) = self.find(key) {
            entry.replace(text);
        }
    }

    fn add_text(&mut self, piece: &TextPiece) {
        let key = EntryKey::Reply(piece.message, piece.voice);
        let format = match piece.voice {
            Voice::Text => EntryFormat::Markdown,
            Voice::Thinking => EntryFormat::Tail,
        };
        match self.find(key) {
            Some(entry) if piece.is_restart => entry.replace(&piece.text),
            Some(entry) => entry.append(&piece.text),
            None => self.push(Some(key), format, &piece.text),
        }
    }

    fn erase_reply(&mut self, message: MessageId) {
        for voice in [Voice::Thinking, Voice::Text] {
            if let Some(entry) = self.find(EntryKey::Reply(message, voice)) {
                entry.key = None;
                entry.text = String::new();
            }
        }
        self.transcript.forget_partial_reply();
    }

    fn render_call(&mut self, update: CallUpdate) {
        match update {
            CallUpdate::Proposed(call) if call.is_command() => {
                self.note("$ ", BOLD, call.title().unwrap_or_default());
                self.push(Some(EntryKey::Output(call.key.call)), EntryFormat::Tail, "");
            }
            CallUpdate::Proposed(call) => self.note("● ", BOLD, call.title().unwrap_or_default()),
            CallUpdate::Output { key, text } => {
                if let Some(output) = self.find(EntryKey::Output(key.call)) {
                    output.append(&text);
                }
            }
            CallUpdate::Finished { call, result } => {
                self.replace(EntryKey::Output(call.key.call), CommandText::of(&result).output);
                if let Some(failure) = call.failure_line(&result) {
                    self.note("  ", BAD, &failure);
                }
            }
            CallUpdate::Dispatched { .. } | CallUpdate::Started(_) => {}
        }
    }

    fn render_plan(&mut self, steps: &[PlanStep]) {
        for step in steps {
            match step.status {
                StepStatus::Pending => self.note("  [ ] ", DIM, &step.content),
                StepStatus::InProgress => self.note("  [>] ", ACCENT, &step.content),
                StepStatus::Completed => self.note("  [x] ", DIM, &step.content),
            }
        }
    }

    fn render_ending(&mut self, ending: &Ending) {
        let status = ending.status;
        match &ending.error {
            Some(error) => self.note("■ ", BAD, &format!("{status}: {error}")),
            None if ending.is_at_step_limit() => self.note("■ ", BAD, EndReason::AT_STEP_LIMIT),
            None if status == RunStatus::Complete => self.note("■ ", GOOD, status.as_str()),
            None => self.note("■ ", BAD, status.as_str()),
        }
    }
}
