//! What each key does.

mod answers;

use std::time::Instant;

use lev_protocol::{Answer, Scope, Spawn};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use crate::commands::DaemonCommand;
use crate::dash::{Dash, DashView, Dialog, Notice, Pane, PromptPurpose};
use crate::input::{MAX_INPUT_BYTES, TextInput};
pub use answers::AnswerAction;
use answers::{answer, answer_with};

/// `at` is when the event was read from the terminal.
pub fn handle(dash: &mut Dash, event: Event, at: Instant) {
    match event {
        Event::Key(key) if key.kind == KeyEventKind::Press => press(dash, key, at),
        Event::Paste(text) if !dash.is_too_small => paste(dash, &text),
        _ => {}
    }
}

/// Pasted text goes into a prompt or nowhere: it is never taken for keys.
fn paste(dash: &mut Dash, text: &str) {
    if let Some(Dialog::Prompt(purpose, input)) = &mut dash.dialog {
        let fits = input.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
        if let PromptPurpose::Filter = purpose {
            dash.runs.set_filter(input.text());
        }
        dash.notice = (!fits).then(too_long);
    }
}

fn prompt(purpose: PromptPurpose, text: &str) -> Option<Dialog> {
    Some(Dialog::Prompt(purpose, TextInput::with_text(text)))
}

fn too_long() -> Notice {
    let limit = MAX_INPUT_BYTES >> 10;
    Notice::Failed(format!("a text here is limited to {limit} KiB; `lev run`, `lev msg` and `lev respond` take more"))
}

fn press(dash: &mut Dash, key: KeyEvent, at: Instant) {
    dash.notice = None;
    let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
    let is_plain = (key.modifiers - KeyModifiers::SHIFT).is_empty();
    if dash.is_too_small {
        dash.should_quit = is_interrupt || (is_plain && key.code == KeyCode::Char('q'));
        return;
    }
    match dash.dialog.take() {
        Some(Dialog::Prompt(PromptPurpose::Filter, _)) if is_interrupt || key.code == KeyCode::Esc => {
            dash.runs.set_filter("");
        }
        Some(Dialog::Prompt(..)) if is_interrupt || key.code == KeyCode::Esc => {}
        Some(Dialog::Prompt(purpose, input)) if is_plain && key.code == KeyCode::Enter => submit(dash, purpose, input),
        Some(Dialog::Prompt(purpose, input)) => type_into(dash, purpose, input, key),
        Some(Dialog::Cancel(run)) if is_plain && key.code == KeyCode::Char('y') => {
            dash.commands.push(DaemonCommand::Cancel(run));
        }
        Some(Dialog::Cancel(_)) => {}
        Some(Dialog::Help(top)) => {
            // Where the list is longer than the window, space goes through it.
            let next = top + dash.page_rows;
            dash.dialog = (key.code == KeyCode::Char(' ') && dash.help_rows > next).then_some(Dialog::Help(next));
        }
        None if is_interrupt => dash.should_quit = true,
        None if !is_plain => {}
        None => match (key.code, dash.view) {
            (KeyCode::Char('q'), _) => dash.should_quit = true,
            (KeyCode::Char('?'), _) => dash.dialog = Some(Dialog::Help(0)),
            (code, DashView::Inbox) => press_in_inbox(dash, code, at),
            (code, DashView::Runs | DashView::Run) => press_in_runs(dash, code),
        },
    }
}

fn type_into(dash: &mut Dash, purpose: PromptPurpose, mut input: TextInput, key: KeyEvent) {
    let is_filter = matches!(purpose, PromptPurpose::Filter);
    match key.code {
        KeyCode::Up if is_filter => dash.runs.step(-1),
        KeyCode::Down if is_filter => dash.runs.step(1),
        KeyCode::Up if input.text().is_empty() => input = TextInput::with_text(&dash.last_text),
        _ => dash.notice = (!input.edit(key)).then(too_long),
    }
    if is_filter {
        dash.runs.set_filter(input.text());
    }
    dash.dialog = Some(Dialog::Prompt(purpose, input));
}

fn submit(dash: &mut Dash, purpose: PromptPurpose, input: TextInput) {
    let text = input.text().to_owned();
    match purpose {
        PromptPurpose::Filter => return,
        _ if text.trim().is_empty() => return dash.dialog = Some(Dialog::Prompt(purpose, input)),
        PromptPurpose::Start => {
            let named = text.strip_prefix('@').and_then(|rest| rest.split_once(char::is_whitespace));
            let agent = named.map(|(agent, _)| agent.to_owned()).or(dash.template.agent.clone());
            let task = Some(named.map_or(&*text, |(_, task)| task).to_owned());
            dash.commands.push(DaemonCommand::Start(Box::new(Spawn { agent, task, ..dash.template.clone() })));
        }
        PromptPurpose::Message(run) => dash.commands.push(DaemonCommand::Message(run, text.clone())),
        PromptPurpose::Deny(request) => {
            answer(dash, request, Answer::Deny { feedback: Some(text.clone()), scope: Scope::Once });
        }
        PromptPurpose::Answer(request, options) => {
            let index = text.trim().parse().ok().filter(|index| *index < options);
            answer(dash, request, index.map_or(Answer::Text { text: text.clone() }, |index| Answer::Choice { index }));
        }
    }
    dash.last_text = text;
}

/// Rows down a list.
fn rows_stepped(key: KeyCode) -> Option<isize> {
    Some(match key {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::Home | KeyCode::Char('g') => isize::MIN,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        _ => return None,
    })
}

/// Rows down a text.
fn rows_paged(dash: &Dash, key: KeyCode) -> Option<isize> {
    let page = dash.page_rows.saturating_sub(1).max(1).cast_signed();
    match key {
        KeyCode::PageUp | KeyCode::Char('b') => Some(-page),
        KeyCode::PageDown | KeyCode::Char(' ') => Some(page),
        _ => None,
    }
}

fn press_in_runs(dash: &mut Dash, key: KeyCode) {
    if let Some(rows) = rows_paged(dash, key).or(rows_stepped(key).filter(|_| dash.view == DashView::Run)) {
        match (&mut dash.selected, dash.pane) {
            (Some(selected), Pane::Transcript) => selected.transcript.scroll(rows),
            (Some(selected), Pane::Stages | Pane::Context) => selected.top = selected.top.saturating_add_signed(rows),
            (None, _) => {}
        }
        return;
    } else if let Some(rows) = rows_stepped(key) {
        return dash.runs.step(rows);
    }
    match (key, dash.runs.selected().map(|row| row.id.clone())) {
        (KeyCode::Tab | KeyCode::Char('i'), run) => {
            dash.inbox.open_at(run.as_ref());
            dash.view = DashView::Inbox;
        }
        (KeyCode::Enter | KeyCode::Esc, _) if dash.view == DashView::Run => dash.view = DashView::Runs,
        (KeyCode::Enter, Some(_)) => dash.view = DashView::Run,
        (KeyCode::Esc, _) => dash.runs.set_filter(""),
        (KeyCode::Char('/'), _) => {
            (dash.view, dash.dialog) = (DashView::Runs, prompt(PromptPurpose::Filter, dash.runs.filter()))
        }
        (KeyCode::Char('1'), _) => dash.pane = Pane::Transcript,
        (KeyCode::Char('2'), _) => dash.pane = Pane::Stages,
        (KeyCode::Char('3'), _) => dash.pane = Pane::Context,
        (KeyCode::Char('s'), _) => dash.dialog = prompt(PromptPurpose::Start, ""),
        (KeyCode::Char('m'), Some(run)) => dash.dialog = prompt(PromptPurpose::Message(run), ""),
        (KeyCode::Char('p'), Some(run)) => dash.commands.push(DaemonCommand::Pause(run)),
        (KeyCode::Char('r'), Some(run)) => dash.commands.push(DaemonCommand::Resume(run)),
        (KeyCode::Char('x'), Some(run)) => dash.dialog = Some(Dialog::Cancel(run)),
        _ => {}
    }
}

fn press_in_inbox(dash: &mut Dash, key: KeyCode, at: Instant) {
    if let Some(rows) = rows_paged(dash, key) {
        return dash.inbox.scroll(rows);
    } else if let Some(rows) = rows_stepped(key) {
        return dash.inbox.step(rows);
    }
    match (key, dash.inbox.selected()) {
        (KeyCode::Tab | KeyCode::Esc, _) => dash.view = DashView::Runs,
        (KeyCode::Enter, Some(item)) => {
            dash.runs.select(&item.run);
            (dash.view, dash.pane) = (DashView::Run, Pane::Transcript);
        }
        (KeyCode::Char(key), Some(_)) => answer_with(dash, key, at),
        _ => {}
    }
}
