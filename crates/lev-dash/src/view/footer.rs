//! The foot of the screen: notices, the prompt, and the keys that work now.

use std::time::Instant;

use lev_protocol::Scope;
use ratatui::text::{Line, Span};

use super::short_id;
use crate::dash::{Dash, DashView, Dialog, Notice, PromptPurpose};
use crate::inbox::AnswerLock;
use crate::input::TextInput;
use crate::keys::AnswerAction;
use crate::text::{ACCENT, ATTENTION, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, SELECTED, Wrapper, fit, marked};

pub const MAX_NOTICE_ROWS: usize = 3;

pub fn notice(dash: &Dash, width: usize) -> Vec<Row> {
    let mut rows = match (&dash.notice, &dash.outage) {
        (Some(Notice::Failed(words)), _) => marked("! ", words, BAD, width),
        (_, Some(error)) => marked("! ", &format!("not live: {}", error.sentence()), BAD, width),
        (Some(Notice::Warning(words)), None) => marked("! ", words, ATTENTION, width),
        (Some(Notice::Done(words)), None) => marked("✓ ", words, GOOD, width),
        (None, None) => Vec::new(),
    };
    rows.truncate(MAX_NOTICE_ROWS);
    rows
}

/// At most `height` rows.
pub fn dialog(dash: &Dash, width: usize, height: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    let name = |run| format!("{} {}", short_id(run), dash.runs.get(run).map_or("", |row| &row.title));
    match &dash.dialog {
        Some(Dialog::Cancel(run)) => {
            rows.push(Line::styled(fit(&format!("Cancel, with the runs below it: {}", name(run)), width), ATTENTION));
        }
        Some(Dialog::Prompt(purpose, input)) => {
            let label = match purpose {
                PromptPurpose::Filter => "Filter by id, agent, task, status or stage".into(),
                PromptPurpose::Start => {
                    let (agent, folder) = (dash.template.agent.as_deref(), dash.template.workdir.display());
                    format!("Task for {}, in {folder}", agent.unwrap_or("the default agent"))
                }
                PromptPurpose::Message(run) => format!("Message to {}", name(run)),
                PromptPurpose::Deny(_) => "Deny, and tell the agent why".into(),
                PromptPurpose::Answer(_, 0) => "Your answer".into(),
                PromptPurpose::Answer(..) => "The number of your choice".into(),
            };
            rows.push(Line::styled(fit(&label, width), ATTENTION));
            rows.extend(typed(input, width, height.saturating_sub(rows.len())));
        }
        Some(Dialog::Help(_)) | None => {}
    }
    rows
}

/// The rows around the cursor.
fn typed(input: &TextInput, width: usize, height: usize) -> Vec<Row> {
    let (before, after) = input.split_at_cursor();
    let (under, after) = after.split_at(after.chars().next().filter(|c| *c != '\n').map_or(0, char::len_utf8));
    let mut wrapper = Wrapper::new(Span::styled("> ", BOLD), Span::raw("  "), width);
    wrapper.push(before, PLAIN, Break::Anywhere);
    wrapper.push(if under.is_empty() { " " } else { under }, SELECTED, Break::Anywhere);
    let top = (wrapper.row_number() + 1).saturating_sub(height);
    wrapper.push(after, PLAIN, Break::Anywhere);
    wrapper.finish().into_iter().skip(top).take(height).collect()
}

/// Those that do not fit are left out, except the last.
pub fn keys(dash: &Dash, width: usize, now: Instant) -> Row {
    let (help, back) = (("?", "help"), ("esc", "back"));
    let steering = [("m", "message"), ("p", "pause"), ("r", "resume"), ("x", "cancel")];
    let mut keys = match (&dash.dialog, dash.view) {
        (Some(Dialog::Help(top)), _) if top + dash.page_rows < dash.help_rows => {
            vec![("space", "shows more"), ("any other key", "closes this")]
        }
        (Some(Dialog::Help(_)), _) => vec![("any key", "closes this")],
        (Some(Dialog::Cancel(_)), _) => vec![("y", "cancel it"), ("any other key", "keep it")],
        (Some(Dialog::Prompt(PromptPurpose::Filter, _)), _) => {
            vec![("enter", "keep"), ("↑↓", "choose"), ("esc", "clear")]
        }
        (Some(Dialog::Prompt(PromptPurpose::Start, _)), _) => {
            vec![("enter", "start"), ("ctrl-j", "new line"), ("@NAME", "first picks an agent"), back]
        }
        (Some(Dialog::Prompt(..)), _) => vec![("enter", "send"), ("ctrl-j", "new line"), back],
        (None, DashView::Runs) => {
            [&[("tab", "inbox"), ("/", "filter"), ("s", "start")], &steering[..], &[help]].concat()
        }
        (None, DashView::Run) => [&[back, ("↑↓", "scroll"), ("tab", "inbox")], &steering[..], &[help]].concat(),
        (None, DashView::Inbox) => [answers(dash, now), vec![("↑↓", "choose"), ("tab", "runs"), help]].concat(),
    };
    let cells = |(key, does): &(&str, &str)| key.chars().count() + does.len() + 3;
    while keys.len() > 1 && keys.iter().map(cells).sum::<usize>() > width + 2 {
        keys.remove(keys.len() - 2);
    }
    let spans = |(key, does)| [Span::styled(key, ACCENT.patch(BOLD)), Span::styled(format!(" {does}  "), DIM)];
    keys.into_iter().flat_map(spans).collect()
}

fn answers(dash: &Dash, now: Instant) -> Vec<(&'static str, &'static str)> {
    let (Some(request), lock) = (dash.request(), dash.inbox.lock(now)) else { return Vec::new() };
    let actions = AnswerAction::all(request, lock).into_iter().map(|action| match action {
        AnswerAction::Approve(Scope::Once) => ("y", "approve"),
        AnswerAction::Approve(Scope::Stage) => ("S", "for the stage"),
        AnswerAction::Approve(Scope::Run) => ("R", "for the run"),
        AnswerAction::Choose => ("0-9", "pick"),
        AnswerAction::Write => ("t", "type an answer"),
        AnswerAction::Edit => ("e", "edit"),
        AnswerAction::Deny => ("n", "deny"),
        AnswerAction::DenyWithReason => ("d", "deny with why"),
    });
    (lock == AnswerLock::Unread).then_some(("space", "read on")).into_iter().chain(actions).collect()
}
