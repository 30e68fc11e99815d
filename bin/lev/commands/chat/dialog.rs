//! Puts a request to the user: prints the whole of it, offers its answers, and decides when a key may give one.
//!
//! Invariant: a key answers only if, when it was read, the request had been on the screen for [`REACTION_TIME`] and
//! nothing had been typed into the message for as long. Any earlier key belongs to the message.

use std::sync::Arc;
use std::time::Instant;

use lev_dash::REACTION_TIME;
use lev_dash::text::{ACCENT, ATTENTION, BAD, BOLD, Break, DIM, PLAIN, Row, cells};
use lev_protocol::text::excerpt;
use lev_protocol::{Answer, CallKind, Grant, Interaction, InteractionKind, Scope};

use super::completion::window;
use super::editor::Editor;
use super::scrollback::{Scrollback, one_row};
use crate::watch::request::{body, one_line};

/// The cells before a choice's label.
const LABEL_MARGIN: usize = 5;

/// What a typed answer is for.
#[derive(Clone, Copy, PartialEq)]
pub enum TextPurpose {
    Answer,
    /// It says why the request is denied.
    Reason,
    /// It replaces the request's document.
    Document,
}

/// What choosing an entry does.
#[derive(Clone)]
pub enum Effect {
    Answer(Answer),
    Write(TextPurpose),
    UseSandbox(bool),
}

/// One entry of a dialog.
struct Choice {
    /// The key that chooses it at once.
    key: Option<char>,
    label: String,
    effect: Effect,
}

impl Choice {
    fn new(key: char, label: &str, effect: Effect) -> Self {
        Self { key: Some(key), label: label.into(), effect }
    }

    fn approve(key: char, label: &str, scope: Scope) -> Self {
        Self::new(key, label, Effect::Answer(Answer::Approve { scope }))
    }

    fn deny(label: &str) -> Self {
        Self::new('n', label, Effect::Answer(Answer::Deny { feedback: None, scope: Scope::Once }))
    }
}

/// Where the keys are meant to go.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Dialog,
    Message,
}

/// An answer that is being typed.
pub struct TypedAnswer {
    pub purpose: TextPurpose,
    pub editor: Editor,
}

impl TypedAnswer {
    /// Returns `None` for an empty text, which is no answer.
    pub fn answer(&self) -> Option<Answer> {
        let text = self.editor.text();
        if text.trim().is_empty() {
            return None;
        }
        Some(match self.purpose {
            TextPurpose::Answer => Answer::Text { text: text.trim().into() },
            TextPurpose::Document => Answer::Text { text: text.into() },
            TextPurpose::Reason => Answer::Deny { feedback: Some(text.trim().into()), scope: Scope::Once },
        })
    }
}

/// The question that is being asked.
pub struct Dialog {
    /// It is absent for the chat's own question about the sandbox.
    pub request: Option<Arc<Interaction>>,
    pub typed: Option<TypedAnswer>,
    /// An answer is on its way to the daemon, so no other is taken.
    pub is_answered: bool,
    pub focus: Focus,
    /// A message has been begun, and keeps the keys until Tab is pressed, even once it is sent or deleted.
    is_composing: bool,
    choices: Vec<Choice>,
    selected: usize,
    /// Since when the dialog has been on the screen with nothing typed past it. It is absent until it has been drawn.
    quiet_since: Option<Instant>,
}

impl Dialog {
    fn new(request: Option<Arc<Interaction>>, choices: Vec<Choice>, focus: Focus) -> Self {
        let is_composing = focus == Focus::Message;
        Self { request, typed: None, is_answered: false, focus, is_composing, choices, selected: 0, quiet_since: None }
    }

    pub fn of_request(request: Arc<Interaction>, focus: Focus) -> Self {
        let is_open_question = request.kind == InteractionKind::FreeText && !is_review(&request);
        let choices = choices(&request);
        let mut dialog = Self::new(Some(request), choices, focus);
        if is_open_question {
            dialog.start_typing(TextPurpose::Answer);
        }
        dialog
    }

    pub fn about_sandbox(focus: Focus) -> Self {
        let choices = vec![
            Choice::new('s', "In the sandbox: edit and run commands unasked, confined", Effect::UseSandbox(true)),
            Choice::new('a', "Ask each time, before an edit or a command", Effect::UseSandbox(false)),
        ];
        Self::new(None, choices, focus)
    }

    /// Whether a key that was read at this time is for the dialog.
    pub fn takes_keys(&self, at: Instant) -> bool {
        self.unlocks_at().is_some_and(|unlocked| at >= unlocked)
    }

    /// When keys begin to be for the dialog, if nothing is typed until then.
    pub fn unlocks_at(&self) -> Option<Instant> {
        if self.is_answered || self.focus == Focus::Message {
            return None;
        }
        Some(self.quiet_since? + REACTION_TIME)
    }

    pub fn was_drawn(&mut self, at: Instant) {
        self.quiet_since.get_or_insert(at);
    }

    /// Moves the focus, and starts the delay again from the next frame.
    pub fn refocus(&mut self, focus: Focus) {
        self.focus = focus;
        self.is_composing = focus == Focus::Message;
        self.quiet_since = None;
    }

    /// Takes note of a key that went to the message, which now has this text.
    ///
    /// One letter is most likely an answer that came too soon, so to delete it gives the keys back.
    pub fn was_typed_past(&mut self, message: &str) {
        self.is_composing |= message.chars().nth(1).is_some();
        self.focus = if self.is_composing || !message.is_empty() { Focus::Message } else { Focus::Dialog };
        self.quiet_since = None;
    }

    pub fn start_typing(&mut self, purpose: TextPurpose) {
        let mut editor = Editor::default();
        if purpose == TextPurpose::Document
            && let Some(document) = self.request.as_ref().and_then(|request| request.body.as_ref())
        {
            editor.set(&document.replace("\r\n", "\n"));
        }
        self.typed = Some(TypedAnswer { purpose, editor });
    }

    pub fn select_next(&mut self) {
        self.selected = (self.selected + 1).min(self.choices.len() - 1);
    }

    pub fn select_previous(&mut self) {
        self.selected = self.selected.saturating_sub(1);
    }

    pub fn selected_effect(&self) -> Effect {
        self.choices[self.selected].effect.clone()
    }

    pub fn effect_of(&self, key: char) -> Option<Effect> {
        self.choices.iter().find(|choice| choice.key == Some(key)).map(|choice| choice.effect.clone())
    }

    /// The choices, or the answer that is being typed. They are dim while they take no keys.
    pub fn rows(&self, width: usize, max_rows: usize, now: Instant) -> Vec<Row> {
        let takes_keys = self.takes_keys(now);
        if let Some(typed) = &self.typed {
            let heading = match typed.purpose {
                TextPurpose::Answer => "Your answer:",
                TextPurpose::Reason => "What should it do instead?",
                TextPurpose::Document => "The new text:",
            };
            let mut rows = vec![one_row("  ", heading, if takes_keys { ATTENTION } else { DIM }, width)];
            if self.focus == Focus::Dialog {
                rows.extend(typed.editor.rows(width, max_rows.saturating_sub(1), takes_keys));
            }
            return rows;
        }
        let mut rows = Vec::new();
        for number in window(self.choices.len(), self.selected, max_rows) {
            let choice = &self.choices[number];
            let (pointer, style) = match (takes_keys, number == self.selected) {
                (true, true) => ('❯', ACCENT.bold()),
                (true, false) => (' ', PLAIN),
                (false, _) => (' ', DIM),
            };
            rows.push(one_row(&format!("{pointer} {}  ", choice.key.unwrap_or(' ')), &choice.label, style, width));
        }
        rows
    }
}

/// Whether free text is about a document or a stage, which can also be approved.
fn is_review(request: &Interaction) -> bool {
    request.is_checkpoint() || request.body.is_some()
}

fn choices(request: &Interaction) -> Vec<Choice> {
    let mut choices = Vec::new();
    match request.kind {
        InteractionKind::ToolApproval if request.is_about_trust() => {
            return vec![Choice::approve('y', "Yes, trust it", Scope::Once), Choice::deny("No, go on without these")];
        }
        InteractionKind::ToolApproval => {
            choices.push(Choice::approve('y', "Yes", Scope::Once));
            if !request.grants.is_empty() {
                choices.push(Choice::approve('r', "Yes, for the rest of this chat", Scope::Run));
            }
            if request.can_be_saved() {
                let place = if request.host().is_some() { "every" } else { "this" };
                choices.push(Choice::approve('a', &format!("Yes, always in {place} project"), Scope::Always));
            }
        }
        InteractionKind::Confirm => choices.push(Choice::approve('y', "Yes", Scope::Once)),
        InteractionKind::MultipleChoice => {
            for (index, option) in request.options.iter().enumerate() {
                let effect = Effect::Answer(Answer::Choice { index });
                choices.push(Choice { key: ('1'..='9').nth(index), label: option.clone(), effect });
            }
        }
        InteractionKind::EditText => {
            choices.push(Choice::new('e', "Edit it", Effect::Write(TextPurpose::Document)));
            choices.push(Choice::approve('y', "Keep it as it is", Scope::Once));
        }
        InteractionKind::FreeText | InteractionKind::ClientTool => {
            if is_review(request) {
                choices.push(Choice::approve('y', "Yes, go on", Scope::Once));
            }
            choices.push(Choice::new('t', "Type an answer", Effect::Write(TextPurpose::Answer)));
        }
    }
    let refusal = match request.kind {
        _ if request.is_checkpoint() && request.optional => "No, skip this",
        _ if request.is_checkpoint() => "No, and end the turn",
        InteractionKind::ToolApproval | InteractionKind::Confirm | InteractionKind::EditText => "No",
        InteractionKind::MultipleChoice | InteractionKind::FreeText | InteractionKind::ClientTool => "Do not answer",
    };
    choices.push(Choice::deny(refusal));
    choices.push(Choice::new('d', "No, and say what to do instead", Effect::Write(TextPurpose::Reason)));
    choices
}

fn with_asker(text: String, child: Option<String>) -> String {
    match child {
        Some(child) => format!("{child}: {text}"),
        None => text,
    }
}

/// One line by which a request is known.
pub fn summary(request: &Interaction, child: Option<String>) -> String {
    let words = if request.kind == InteractionKind::ToolApproval { &request.preview.title } else { &request.prompt };
    with_asker(excerpt(words, 160), child)
}

/// Prints all that there is to read before answering. `child` names the descendant that asks, if it is one.
pub fn print_request(request: &Interaction, child: Option<String>, scrollback: &mut Scrollback) {
    let heading = match request.kind {
        InteractionKind::ToolApproval if request.is_about_trust() => "Let this project act?".into(),
        InteractionKind::ToolApproval if request.preview.kind == CallKind::Execute => "Run this command?".into(),
        InteractionKind::ToolApproval => format!("{}?", one_line(&request.preview.title)),
        _ if request.is_checkpoint() => format!("Checkpoint after {}:", one_line(&request.stage)),
        InteractionKind::EditText => "The agent asks you to edit:".into(),
        InteractionKind::Confirm
        | InteractionKind::MultipleChoice
        | InteractionKind::FreeText
        | InteractionKind::ClientTool => "The agent asks:".into(),
    };
    scrollback.paragraph("? ", &with_asker(heading, child), ATTENTION);
    if request.kind == InteractionKind::ToolApproval {
        print_approval(request, scrollback);
    } else {
        print_question(request, scrollback);
    }
}

fn print_approval(request: &Interaction, scrollback: &mut Scrollback) {
    match body(request) {
        Some(diff) if request.preview.has_changes() => scrollback.diff(&diff, usize::MAX),
        Some(text) => scrollback.quote(&text, BOLD, Break::Anywhere),
        None => {}
    }
    if let Some(caution) = &request.caution {
        scrollback.line("  ", caution, BAD);
    }
    for path in &request.outside {
        scrollback.line("  ", &format!("outside the workdir: {}", one_line(&path.display().to_string())), BAD);
    }
    if !request.grants.is_empty() {
        let grants: Vec<_> = request.grants.iter().map(Grant::to_string).collect();
        scrollback.line("  ", &format!("a lasting yes allows {}", one_line(&grants.join(", "))), DIM);
    }
}

fn print_question(request: &Interaction, scrollback: &mut Scrollback) {
    // The document is shown as its source, because rendering would hide comments and unused link targets.
    if let Some(document) = &request.body
        && !document.trim().is_empty()
    {
        scrollback.quote(&document.replace("\r\n", "\n"), PLAIN, Break::AtWords);
        scrollback.line("  ├──", "", DIM);
    }
    scrollback.quote(&request.prompt, BOLD, Break::AtWords);
    // The dialog has one row for each option, so they are printed too if any would be cut there.
    let room = scrollback.width.saturating_sub(LABEL_MARGIN);
    if request.options.iter().any(|option| cells(option) > room) {
        for (option, number) in request.options.iter().zip(1..) {
            scrollback.quote(&format!("{number}) {}", one_line(option)), PLAIN, Break::AtWords);
        }
    }
}
