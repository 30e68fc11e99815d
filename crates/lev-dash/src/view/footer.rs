//! Draws the foot of the screen: notices, the prompt, and the keys that work now.

use std::time::Instant;

use lev_client::transcript::mode_name;
use lev_protocol::{Limit, RunId, Scope};
use ratatui::text::{Line, Span};

use super::short_id;
use crate::dash::{Dash, DashView, Dialog, Notice, PromptPurpose};
use crate::inbox::AnswerLock;
use crate::input::TextInput;
use crate::keys::AnswerAction;
use crate::review::{Review, Subject};
use crate::text::{ACCENT, ATTENTION, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, SELECTED, Wrapper, fit, marked};

pub const MAX_NOTICE_ROWS: usize = 3;

/// A key, and a few words on what it does.
type KeyHint = (&'static str, &'static str);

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

/// The open confirmation or prompt, in at most `height` rows.
pub fn dialog(dash: &Dash, width: usize, height: usize) -> Vec<Row> {
    match &dash.dialog {
        Some(Dialog::Cancel(run)) => {
            let question = format!("Cancel, with the runs below it: {}", run_name(dash, run));
            vec![Line::styled(fit(&question, width), ATTENTION)]
        }
        Some(Dialog::Prompt(purpose, input)) => {
            let mut rows = vec![Line::styled(fit(&prompt_label(dash, purpose), width), ATTENTION)];
            let choices = purpose.choices(input.text());
            if !choices.is_empty() {
                rows.push(Line::styled(fit(&format!("  {}", choices.join("  ")), width), DIM));
            }
            rows.extend(input_rows(input, width, height.saturating_sub(rows.len())));
            rows
        }
        Some(Dialog::Help(_) | Dialog::Review(_)) | None => Vec::new(),
    }
}

fn run_name(dash: &Dash, run: &RunId) -> String {
    let title = dash.runs.get(run).map_or("", |row| &row.title);
    format!("{} {title}", short_id(run))
}

fn prompt_label(dash: &Dash, purpose: &PromptPurpose) -> String {
    match purpose {
        PromptPurpose::Filter => "Filter by id, project, agent, task, status or stage".into(),
        PromptPurpose::Start => {
            let agent = dash.template.agent.as_deref().unwrap_or("the default agent");
            let mode = match dash.template.mode {
                Some(mode) => format!(", in {} mode", mode_name(mode)),
                None => String::new(),
            };
            format!("Task for {agent}{mode}, in {}", dash.template.workdir.display())
        }
        PromptPurpose::Message(run) => format!("Message to {}", run_name(dash, run)),
        PromptPurpose::Deny(_) => "Deny, and tell the agent why".into(),
        PromptPurpose::Answer(_, 0) => "Your answer".into(),
        PromptPurpose::Answer(..) => "The number of your choice".into(),
        PromptPurpose::Limit(run, Limit::Cost) => format!("New total in dollars for {}", run_name(dash, run)),
        PromptPurpose::Limit(run, Limit::Tokens) => format!("New total of tokens for {}", run_name(dash, run)),
        PromptPurpose::Limit(run, Limit::Time) => format!("New total time, such as 90m, for {}", run_name(dash, run)),
        PromptPurpose::Mode(run) => format!("Mode, with the runs below it, for {}", run_name(dash, run)),
        PromptPurpose::Model(run, _) => format!("Model for {}", run_name(dash, run)),
    }
}

/// The rows around the cursor.
fn input_rows(input: &TextInput, width: usize, height: usize) -> Vec<Row> {
    let (before, after) = input.split_at_cursor();
    let (under, after) = match after.chars().next() {
        Some('\n') | None => ("", after),
        Some(c) => after.split_at(c.len_utf8()),
    };
    let mut wrapper = Wrapper::new(Span::styled("> ", BOLD), Span::raw("  "), width);
    wrapper.push(before, PLAIN, Break::Anywhere);
    wrapper.push(if under.is_empty() { " " } else { under }, SELECTED, Break::Anywhere);
    let top = (wrapper.row_number() + 1).saturating_sub(height);
    wrapper.push(after, PLAIN, Break::Anywhere);
    wrapper.finish().into_iter().skip(top).take(height).collect()
}

/// The row of the keys that work now. Those that do not fit are left out, except the last.
pub fn keys(dash: &Dash, width: usize, now: Instant) -> Row {
    let mut hints = key_hints(dash, now);
    let cells = |(key, does): &KeyHint| key.chars().count() + does.len() + 3;
    while hints.len() > 1 && hints.iter().map(cells).sum::<usize>() > width + 2 {
        hints.remove(hints.len() - 2);
    }
    let mut row = Line::default();
    for (key, does) in hints {
        row.push_span(Span::styled(key, ACCENT.patch(BOLD)));
        row.push_span(Span::styled(format!(" {does}  "), DIM));
    }
    row
}

fn key_hints(dash: &Dash, now: Instant) -> Vec<KeyHint> {
    let help = ("?", "help");
    let back = ("esc", "back");
    let steering = [("m", "message"), ("p", "pause"), ("r", "resume"), ("x", "cancel")];
    let files = [("d", "diff"), ("u", "undo"), ("L", "land")];
    match (&dash.dialog, dash.view) {
        (Some(Dialog::Help(top)), _) if top + dash.page_rows < dash.help_rows => {
            vec![("space", "shows more"), ("any other key", "closes this")]
        }
        (Some(Dialog::Help(_)), _) => vec![("any key", "closes this")],
        (Some(Dialog::Review(review)), _) => review_hints(review, now),
        (Some(Dialog::Cancel(_)), _) => vec![("y", "cancel it"), ("any other key", "keep it")],
        (Some(Dialog::Prompt(PromptPurpose::Filter, _)), _) => {
            vec![("enter", "keep"), ("↑↓", "choose"), ("esc", "clear")]
        }
        (Some(Dialog::Prompt(PromptPurpose::Start, _)), _) => {
            vec![("enter", "start"), ("ctrl-j", "new line"), ("shift-tab", "mode"), ("@NAME", "picks an agent"), back]
        }
        (Some(Dialog::Prompt(PromptPurpose::Mode(_) | PromptPurpose::Model(..), _)), _) => {
            vec![("enter", "change"), ("tab", "complete"), back]
        }
        (Some(Dialog::Prompt(PromptPurpose::Limit(..), _)), _) => vec![("enter", "resume"), back],
        (Some(Dialog::Prompt(..)), _) => vec![("enter", "send"), ("ctrl-j", "new line"), back],
        (None, DashView::Runs) => {
            [&[("tab", "inbox"), ("/", "filter"), ("s", "start")], &steering[..], &files, &[help]].concat()
        }
        (None, DashView::Run) => [&[back, ("↑↓", "scroll"), ("tab", "inbox")], &steering[..], &files, &[help]].concat(),
        (None, DashView::Inbox) => [answer_hints(dash, now), vec![("↑↓", "choose"), ("tab", "runs"), help]].concat(),
    }
}

fn review_hints(review: &Review, now: Instant) -> Vec<KeyHint> {
    let mut hints = Vec::new();
    if review.is_seen(now)
        && let Some((_, does)) = review.confirmation()
    {
        hints.push(("y", does));
    }
    match review.subject {
        Subject::Diff => {}
        Subject::Undo { last_turn_only: false } => hints.push(("t", "only the last turn")),
        Subject::Undo { last_turn_only: true } => hints.push(("t", "all turns")),
        Subject::Land { squash: false } => hints.push(("s", "squash")),
        Subject::Land { squash: true } => hints.push(("s", "keep its commits")),
    }
    hints.extend([("↑↓", "scroll"), ("esc", "back")]);
    hints
}

fn answer_hints(dash: &Dash, now: Instant) -> Vec<KeyHint> {
    let lock = dash.inbox.lock(now);
    if let Some(pause) = dash.pause()
        && lock != AnswerLock::Fresh
    {
        let resume = if pause.waiting.limit.is_some() { "raise the limit" } else { "resume" };
        return vec![("r", resume), ("x", "cancel the run")];
    }
    let Some(request) = dash.request() else { return Vec::new() };
    let mut hints = Vec::new();
    if lock == AnswerLock::Unread {
        hints.push(("space", "read on"));
    }
    hints.extend(AnswerAction::all(request, lock).into_iter().map(action_hint));
    hints
}

fn action_hint(action: AnswerAction) -> KeyHint {
    match action {
        AnswerAction::Approve(Scope::Once) => ("y", "approve"),
        AnswerAction::Approve(Scope::Stage) => ("S", "stage"),
        AnswerAction::Approve(Scope::Run) => ("R", "run"),
        AnswerAction::Approve(Scope::Always) => ("A", "always"),
        AnswerAction::Choose => ("0-9", "pick"),
        AnswerAction::Write => ("t", "type an answer"),
        AnswerAction::Edit => ("e", "edit"),
        AnswerAction::Deny => ("n", "deny"),
        AnswerAction::DenyWithReason => ("d", "deny with why"),
    }
}
