//! Applies each key to the dashboard.

mod answers;
mod pauses;
mod review;
mod settings;

use std::time::Instant;

use lev_client::totals::read_total;
use lev_protocol::{Answer, Budget, Scope, Spawn};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use crate::commands::DaemonCommand;
use crate::dash::{Dash, DashView, Dialog, Notice, Pane, PromptPurpose};
use crate::input::{MAX_INPUT_BYTES, TextInput};
use crate::review::Subject;
pub use answers::AnswerAction;
use answers::{answer, answer_with};

/// Handles an event that was read from the terminal at the time `at`.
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
        dash.notice = if fits { None } else { Some(too_long()) };
    }
}

fn open_prompt(dash: &mut Dash, purpose: PromptPurpose, text: &str) {
    dash.dialog = Some(Dialog::Prompt(purpose, TextInput::with_text(text)));
}

fn too_long() -> Notice {
    let limit = MAX_INPUT_BYTES >> 10;
    Notice::Failed(format!("a text here is limited to {limit} KiB; `lev run`, `lev msg` and `lev respond` take more"))
}

fn is_interrupt(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL
}

/// Whether the key has no modifier but shift.
fn is_plain(key: KeyEvent) -> bool {
    (key.modifiers - KeyModifiers::SHIFT).is_empty()
}

fn press(dash: &mut Dash, key: KeyEvent, at: Instant) {
    dash.notice = None;
    if dash.is_too_small {
        dash.should_quit = is_interrupt(key) || (is_plain(key) && key.code == KeyCode::Char('q'));
        return;
    }
    // A key closes the dialog, unless its handler puts it back.
    match dash.dialog.take() {
        Some(Dialog::Prompt(purpose, input)) => press_in_prompt(dash, purpose, input, key),
        Some(Dialog::Cancel(run)) => {
            if is_plain(key) && key.code == KeyCode::Char('y') {
                dash.commands.push(DaemonCommand::Cancel(run));
            }
        }
        Some(Dialog::Review(open)) => review::press(dash, open, key, at),
        Some(Dialog::Help(top)) => {
            // Where the list is longer than the window, space goes through it.
            let next = top + dash.page_rows;
            if key.code == KeyCode::Char(' ') && dash.help_rows > next {
                dash.dialog = Some(Dialog::Help(next));
            }
        }
        None => press_in_view(dash, key, at),
    }
}

fn press_in_view(dash: &mut Dash, key: KeyEvent, at: Instant) {
    if is_interrupt(key) {
        dash.should_quit = true;
        return;
    }
    if !is_plain(key) {
        return;
    }
    match (key.code, dash.view) {
        (KeyCode::Char('q'), _) => dash.should_quit = true,
        (KeyCode::Char('?'), _) => dash.dialog = Some(Dialog::Help(0)),
        (code, DashView::Inbox) => press_in_inbox(dash, code, at),
        (code, DashView::Runs | DashView::Run) => press_in_runs(dash, code),
    }
}

fn press_in_prompt(dash: &mut Dash, purpose: PromptPurpose, input: TextInput, key: KeyEvent) {
    if is_interrupt(key) || key.code == KeyCode::Esc {
        if let PromptPurpose::Filter = purpose {
            dash.runs.set_filter("");
        }
    } else if is_plain(key) && key.code == KeyCode::Enter {
        submit(dash, purpose, input);
    } else if key.code == KeyCode::BackTab && matches!(purpose, PromptPurpose::Start) {
        dash.template.mode = settings::next_start_mode(dash.template.mode);
        dash.dialog = Some(Dialog::Prompt(purpose, input));
    } else {
        type_into(dash, purpose, input, key);
    }
}

fn type_into(dash: &mut Dash, purpose: PromptPurpose, mut input: TextInput, key: KeyEvent) {
    let is_filter = matches!(purpose, PromptPurpose::Filter);
    match key.code {
        KeyCode::Up if is_filter => dash.runs.step(-1),
        KeyCode::Down if is_filter => dash.runs.step(1),
        KeyCode::Tab => {
            if let Some(choice) = purpose.choices(input.text()).first() {
                input = TextInput::with_text(choice);
            }
        }
        KeyCode::Up if input.text().is_empty() => input = TextInput::with_text(&dash.last_text),
        _ => {
            let fits = input.edit(key);
            if !fits {
                dash.notice = Some(too_long());
            }
        }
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
        _ if text.trim().is_empty() => {
            dash.dialog = Some(Dialog::Prompt(purpose, input));
            return;
        }
        PromptPurpose::Start => {
            let spawn = spawn_request(&dash.template, &text);
            dash.commands.push(DaemonCommand::Start(Box::new(spawn)));
        }
        PromptPurpose::Message(run) => dash.commands.push(DaemonCommand::Message(run, text.clone())),
        PromptPurpose::Deny(request) => {
            answer(dash, request, Answer::Deny { feedback: Some(text.clone()), scope: Scope::Once });
        }
        PromptPurpose::Answer(request, options) => {
            let given = match text.trim().parse() {
                Ok(index) if index < options => Answer::Choice { index },
                _ => Answer::Text { text: text.clone() },
            };
            answer(dash, request, given);
        }
        PromptPurpose::Limit(ref run, limit) => match read_total(limit, &text).map_err(|error| error.sentence()) {
            Ok(budget) => pauses::resume(dash, run.clone(), budget),
            Err(why) => refuse(dash, purpose, input, why),
        },
        PromptPurpose::Mode(ref run) => match settings::read_mode(&text) {
            Ok(mode) => dash.commands.push(DaemonCommand::SetMode(run.clone(), mode)),
            Err(why) => refuse(dash, purpose, input, why),
        },
        PromptPurpose::Model(run, _) => dash.commands.push(DaemonCommand::SetModel(run, text.trim().to_owned())),
    }
    dash.last_text = text;
}

/// Says why a text will not do, and leaves it in its prompt to be mended.
fn refuse(dash: &mut Dash, purpose: PromptPurpose, input: TextInput, why: String) {
    dash.notice = Some(Notice::Failed(why));
    dash.dialog = Some(Dialog::Prompt(purpose, input));
}

/// The request that starts a run on this text, which is a task or `@AGENT task`.
fn spawn_request(template: &Spawn, text: &str) -> Spawn {
    let mut spawn = Spawn { task: Some(text.to_owned()), ..template.clone() };
    if let Some(rest) = text.strip_prefix('@')
        && let Some((agent, task)) = rest.split_once(char::is_whitespace)
    {
        spawn.agent = Some(agent.to_owned());
        spawn.task = Some(task.to_owned());
    }
    if spawn.mode.is_some() {
        // The mode that was picked at the prompt replaces the dashboard's `--yolo`.
        spawn.yolo = false;
    }
    spawn
}

/// How many rows the key moves down a list, if it is such a key.
fn rows_stepped(key: KeyCode) -> Option<isize> {
    Some(match key {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::Home | KeyCode::Char('g') => isize::MIN,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        _ => return None,
    })
}

/// How many rows the key moves down a text, if it is a key for paging.
fn rows_paged(dash: &Dash, key: KeyCode) -> Option<isize> {
    let page = dash.page_rows.saturating_sub(1).max(1).cast_signed();
    match key {
        KeyCode::PageUp | KeyCode::Char('b') => Some(-page),
        KeyCode::PageDown | KeyCode::Char(' ') => Some(page),
        _ => None,
    }
}

fn scroll_pane(dash: &mut Dash, rows: isize) {
    let Some(selected) = &mut dash.selected else { return };
    match dash.pane {
        Pane::Transcript => selected.transcript.scroll(rows),
        Pane::Stages | Pane::Context => selected.top = selected.top.saturating_add_signed(rows),
    }
}

fn press_in_runs(dash: &mut Dash, key: KeyCode) {
    if let Some(rows) = rows_paged(dash, key) {
        scroll_pane(dash, rows);
        return;
    }
    if let Some(rows) = rows_stepped(key) {
        if dash.view == DashView::Run {
            scroll_pane(dash, rows);
        } else {
            dash.runs.step(rows);
        }
        return;
    }
    let selected_run = dash.runs.selected().map(|row| row.id.clone());
    match (key, selected_run) {
        (KeyCode::Tab | KeyCode::Char('i'), run) => {
            dash.inbox.open_at(run.as_ref());
            dash.view = DashView::Inbox;
        }
        (KeyCode::Enter | KeyCode::Esc, _) if dash.view == DashView::Run => dash.view = DashView::Runs,
        (KeyCode::Enter, Some(_)) => dash.view = DashView::Run,
        (KeyCode::Esc, _) => dash.runs.clear_filters(),
        (KeyCode::Char('P'), _) => dash.runs.toggle_project(),
        (KeyCode::Char('/'), _) => {
            dash.view = DashView::Runs;
            let filter = dash.runs.filter().to_owned();
            open_prompt(dash, PromptPurpose::Filter, &filter);
        }
        (KeyCode::Char('1'), _) => dash.pane = Pane::Transcript,
        (KeyCode::Char('2'), _) => dash.pane = Pane::Stages,
        (KeyCode::Char('3'), _) => dash.pane = Pane::Context,
        (KeyCode::Char('s'), _) => open_prompt(dash, PromptPurpose::Start, ""),
        (KeyCode::Char('m'), Some(run)) => open_prompt(dash, PromptPurpose::Message(run), ""),
        (KeyCode::Char('p'), Some(run)) => dash.commands.push(DaemonCommand::Pause(run)),
        (KeyCode::Char('r'), Some(run)) => match dash.runs.get(&run).and_then(|row| row.pause.clone()) {
            Some(pause) => pauses::lift(dash, pause),
            None => dash.commands.push(DaemonCommand::Resume(run, Budget::default())),
        },
        (KeyCode::Char('o'), Some(run)) => open_prompt(dash, PromptPurpose::Mode(run), ""),
        (KeyCode::Char('M'), Some(run)) => {
            dash.commands.push(DaemonCommand::ListModels(run.clone()));
            open_prompt(dash, PromptPurpose::Model(run, Vec::new()), "");
        }
        (KeyCode::Char('d'), Some(run)) => review::open(dash, run, Subject::Diff),
        (KeyCode::Char('u'), Some(run)) => review::open(dash, run, Subject::Undo { last_turn_only: false }),
        (KeyCode::Char('L'), Some(run)) => review::open(dash, run, Subject::Land { squash: false }),
        (KeyCode::Char('x'), Some(run)) => dash.dialog = Some(Dialog::Cancel(run)),
        _ => {}
    }
}

fn press_in_inbox(dash: &mut Dash, key: KeyCode, at: Instant) {
    if let Some(rows) = rows_paged(dash, key) {
        dash.inbox.scroll(rows);
        return;
    }
    if let Some(rows) = rows_stepped(key) {
        dash.inbox.step(rows);
        return;
    }
    match (key, dash.inbox.selected()) {
        (KeyCode::Tab | KeyCode::Esc, _) => dash.view = DashView::Runs,
        (KeyCode::Enter, Some(item)) => {
            dash.runs.select(&item.run);
            dash.view = DashView::Run;
            dash.pane = Pane::Transcript;
        }
        (KeyCode::Char(key), Some(_)) => match dash.pause().cloned() {
            Some(pause) => pauses::answer_with(dash, pause, key, at),
            None => answer_with(dash, key, at),
        },
        _ => {}
    }
}
