//! One run's events as entries to read, and its open requests.
//!
//! Invariant: only the newest entries are kept, each of a bounded size.

mod paging;

use std::collections::VecDeque;

use lev_client::{Addition, Milestone, Outline, ReplyText, paused};
use lev_protocol::text::{excerpt, head_and_tail};
use lev_protocol::{
    CallId, CallKind, CallResult, CallStatus, EndReason, EventKind, Interaction, MessageId, RequestId, RunId,
    RunStatus, StepStatus, WorldEvent,
};
use ratatui::style::Style;
use ratatui::text::Line;

use crate::inbox::Item;
use crate::markdown;
use crate::text::{ACCENT, BAD, BOLD, DIM, GOOD, NOTABLE, Row, marked};

const MAX_ENTRIES: usize = 1000;
const MAX_ENTRY_BYTES: usize = 32 << 10;
/// How much of the end of a command's output, or of the model's thinking, is shown.
const TAIL_LINES: usize = 8;
const TAIL_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Markdown,
    /// Plain text after a mark.
    Marked(&'static str, Style),
    /// The last lines of a stream.
    Tail,
}

/// What later events find an entry by.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Reply(MessageId),
    Thinking(MessageId),
    Call(CallId),
    /// Only a command has one.
    Output(CallId),
}

struct Entry {
    key: Option<Key>,
    form: Form,
    text: String,
}

impl Entry {
    fn append(&mut self, more: &str) {
        self.text.push_str(more);
        if self.form == Form::Tail {
            self.text.drain(..self.text.ceil_char_boundary(self.text.len().saturating_sub(TAIL_BYTES)));
            self.text.shrink_to(2 * TAIL_BYTES);
        } else if let Some((head, tail)) = head_and_tail(&self.text, MAX_ENTRY_BYTES) {
            self.text = format!("{head}\n\n… (`lev logs` has the rest) …\n\n{tail}");
        }
    }

    fn rows(&self, width: usize) -> Vec<Row> {
        let text = self.text.replace("\r\n", "\n");
        match self.form {
            _ if text.trim().is_empty() => Vec::new(),
            Form::Markdown => [vec![Line::default()], markdown::render(&text, width)].concat(),
            Form::Marked(mark, style) => marked(mark, text.trim_end(), style, width),
            Form::Tail => {
                // A progress bar that redraws its line becomes one line for each state.
                let mut lines: Vec<_> = text.trim_end().rsplit(['\n', '\r']).take(TAIL_LINES + 1).collect();
                lines.iter_mut().skip(TAIL_LINES).for_each(|line| *line = "…");
                lines.iter().rev().flat_map(|line| marked("    ", line, DIM, width)).collect()
            }
        }
    }
}

pub struct Transcript {
    run: RunId,
    entries: VecDeque<Entry>,
    dropped: usize,
    outline: Outline,
    text: ReplyText,
    thinking: ReplyText,
    requests: Vec<Interaction>,
    /// The last entry on show, counted from the run's first, and how many of its rows. Without it, the end is followed.
    anchor: Option<(usize, usize)>,
    /// Rows to move at the next frame, when the width is known.
    travel: isize,
}

impl Transcript {
    pub fn new(run: RunId) -> Self {
        let (outline, (entries, text, thinking, requests)) = (Outline::new(run.clone()), Default::default());
        Self { run, entries, dropped: 0, outline, text, thinking, requests, anchor: None, travel: 0 }
    }

    pub fn request(&self, id: &RequestId) -> Option<&Interaction> {
        self.requests.iter().find(|request| request.id == *id)
    }

    fn push(&mut self, key: Option<Key>, form: Form, text: &str) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
            self.dropped += 1;
        }
        let mut entry = Entry { key, form, text: String::new() };
        entry.append(text);
        self.entries.push_back(entry);
    }

    fn note(&mut self, mark: &'static str, style: Style, text: &str) {
        self.push(None, Form::Marked(mark, style), text);
    }

    fn find(&mut self, key: Key) -> Option<&mut Entry> {
        self.entries.iter_mut().rev().find(|entry| entry.key == Some(key))
    }

    fn add(&mut self, key: Key, form: Form, addition: Addition) {
        match (self.find(key), addition) {
            (Some(entry), Addition::More(text)) => entry.append(&text),
            (Some(entry), Addition::Restart(text)) => {
                entry.text.clear();
                entry.append(&text);
            }
            (None, Addition::More(text) | Addition::Restart(text)) if text.is_empty() => {}
            (None, Addition::More(text) | Addition::Restart(text)) => self.push(Some(key), form, &text),
        }
    }

    pub fn take(&mut self, event: &WorldEvent) {
        self.take_kind(&event.kind);
        match self.outline.take(event) {
            Some(Milestone::Step(line)) => self.note("◆ ", ACCENT, &line),
            Some(Milestone::Setback(line)) => self.note("◆ ", BAD, &line),
            Some(Milestone::Summary { region, text, .. }) => {
                self.note("◆ ", DIM, &format!("summarised {}: {}", excerpt(&region, 64), excerpt(&text, 80)));
            }
            Some(Milestone::Output(text)) => self.push(None, Form::Markdown, &text),
            None => {}
        }
    }

    fn take_kind(&mut self, event: &EventKind) {
        match event {
            EventKind::MessageQueued { prompt, .. } => self.note("> ", BOLD, &prompt.text),
            EventKind::ModelChosen { model, .. } => self.note("◆ ", DIM, &format!("model: {model}")),
            EventKind::ThinkingDelta(delta) => {
                let addition = self.thinking.delta(delta);
                self.add(Key::Thinking(delta.message), Form::Tail, addition);
            }
            EventKind::TextDelta(delta) => {
                let addition = self.text.delta(delta);
                self.add(Key::Reply(delta.message), Form::Markdown, addition);
            }
            EventKind::ReplyCompleted { message, text, thinking, .. } => {
                (self.text, self.thinking) = Default::default();
                self.add(Key::Thinking(*message), Form::Tail, Addition::Restart(thinking.clone()));
                self.add(Key::Reply(*message), Form::Markdown, Addition::Restart(text.clone()));
            }
            EventKind::ReplyAbandoned { message, reason, retry_at_ms, .. } => {
                (self.text, self.thinking) = Default::default();
                for key in [Key::Thinking(*message), Key::Reply(*message)] {
                    self.find(key).into_iter().for_each(|void| (void.key, void.text) = Default::default());
                }
                retry_at_ms.iter().for_each(|_| self.note("! ", NOTABLE, &format!("{reason}; trying again")));
            }
            EventKind::ToolCallProposed { call, preview, .. } => {
                let is_command = preview.kind == CallKind::Execute;
                self.push(
                    Some(Key::Call(*call)),
                    Form::Marked(if is_command { "$ " } else { "● " }, BOLD),
                    &preview.title,
                );
                if is_command {
                    self.push(Some(Key::Output(*call)), Form::Tail, "");
                }
            }
            EventKind::ToolCallOutput { call, text, .. } => {
                self.find(Key::Output(*call)).into_iter().for_each(|output| output.append(text));
            }
            EventKind::ToolCallFinished { call, tool, result } => self.finish_call(*call, tool, result),
            EventKind::InteractionOpened { request } => {
                if let Some(item) = Item::of(request) {
                    // An approval is about the call that stands just above it.
                    item.summary.strip_prefix("? ").iter().for_each(|question| self.note("? ", NOTABLE, question));
                    self.requests.push((**request).clone());
                }
            }
            EventKind::InteractionSettled { request_id, settlement, .. } => {
                if self.requests.extract_if(.., |request| request.id == *request_id).count() > 0 {
                    self.note("  ", DIM, &settlement.to_string());
                }
            }
            EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } => {
                self.note("! ", NOTABLE, &paused(&self.run, waiting_on.as_ref()));
            }
            EventKind::ModeChanged { mode } => self.note("! ", NOTABLE, &format!("mode: {mode:?}").to_lowercase()),
            EventKind::PlanUpdated { steps } => steps.iter().for_each(|step| match step.status {
                StepStatus::Pending => self.note("  [ ] ", DIM, &step.content),
                StepStatus::InProgress => self.note("  [>] ", ACCENT, &step.content),
                StepStatus::Completed => self.note("  [x] ", DIM, &step.content),
            }),
            EventKind::Notice { text } => self.note("! ", NOTABLE, text),
            EventKind::Completed { status, error: Some(error), .. } => {
                self.note("■ ", BAD, &format!("{status}: {error}"))
            }
            EventKind::Completed { reason: EndReason::MaxIterations, .. } => {
                self.note("■ ", BAD, EndReason::AT_STEP_LIMIT);
            }
            EventKind::Completed { status, .. } => {
                self.note("■ ", if *status == RunStatus::Complete { GOOD } else { BAD }, status.as_str());
            }
            EventKind::Spawned { .. }
            | EventKind::ChildSpawned { .. }
            | EventKind::StatusChanged { .. }
            | EventKind::StageEntered { .. }
            | EventKind::RouteAnswered { .. }
            | EventKind::StageLeft { .. }
            | EventKind::Summarised { .. }
            | EventKind::MessageDelivered { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::TokensUsed { .. }
            | EventKind::ContextUsed { .. }
            | EventKind::ToolCallStarted { .. }
            | EventKind::Deleted
            | EventKind::Unknown => {}
        }
    }

    fn finish_call(&mut self, call: CallId, tool: &str, result: &CallResult) {
        // A command's result is a line on how it ended, then its output.
        let (first_line, rest) = result.text.split_once('\n').unwrap_or((&result.text, ""));
        if let Some(output) = self.find(Key::Output(call)) {
            output.text.clear();
            output.append(rest);
        }
        if result.status != CallStatus::Completed {
            self.note("  ", BAD, &format!("{}: {}", excerpt(tool, 64), excerpt(first_line, 300)));
        }
    }
}
