//! Lays out the live area: what is under way, the dialog, the editor, and the menu or the status line.
//!
//! It has few rows and no borders. A terminal that is made narrower wraps long rows, and whatever that pushes off the
//! top of the screen can no longer be erased.

use std::time::{Duration, Instant};

use lev_client::short_count;
use lev_client::transcript::mode_name;
use lev_dash::text::{ACCENT, ATTENTION, BAD, DIM, GOOD, Row, cells, fit, marked};
use lev_protocol::{Interaction, RunMode, RunStatus, WaitReason, dollars};
use ratatui::text::{Line, Span};

use super::conversation::{Totals, duration};
use super::dialog::{self, Dialog, Focus};
use super::screen::Size;
use super::scrollback::one_row;
use super::state::{Chat, Connection, MenuSource};
use super::{completion, editor, mentions};

pub const SPINNER_STEP: Duration = Duration::from_millis(120);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MAX_QUEUED_ROWS: usize = 3;
const MAX_DIALOG_ROWS: usize = 11;
/// The rows below a dialog: a gap, the keys and the status.
const FOOTER_ROWS: usize = 3;

/// The rows of the next frame. It may also move rows of the reply into the scrollback.
pub fn rows(chat: &mut Chat, size: Size, now: Instant) -> Vec<Row> {
    let width = size.columns;
    let mut rows = chat.conversation.live_rows();
    rows.push(Line::default());
    let mut progress = Vec::from_iter(activity(chat, width));
    progress.extend(queued_messages(chat, width));
    if !progress.is_empty() {
        rows.extend(progress);
        rows.push(Line::default());
    }

    let dialog = open_dialog(chat);
    if let Some(dialog) = dialog {
        let choices = dialog.rows(width, MAX_DIALOG_ROWS.min(size.rows.saturating_sub(4)), now);
        let free_rows = size.rows.saturating_sub(rows.len() + choices.len() + FOOTER_ROWS);
        rows.extend(dialog.request.as_ref().and_then(|request| reminder(chat, request, free_rows, width)));
        rows.extend(choices);
        rows.push(Line::default());
    }
    let has_focus = dialog.is_none_or(|dialog| dialog.focus == Focus::Message);
    if has_focus || !chat.editor.is_empty() {
        rows.extend(message(chat, size, has_focus));
        rows.push(Line::default());
    }
    match &chat.menu {
        Some(menu) => rows.extend(menu.rows(width, completion::MAX_ROWS.min(size.rows / 3))),
        None => rows.extend(footer(chat, width, now)),
    }

    if chat.conversation.scrollback.ends_with_gap() && rows[0].spans.is_empty() {
        rows.remove(0);
    }
    rows
}

/// An answer must not seem to be about whatever has been printed since the request, or about only its end.
fn reminder(chat: &Chat, request: &Interaction, free_rows: usize, width: usize) -> Option<Row> {
    let summary = dialog::summary(request, chat.conversation.transcript.child_name(&request.run_id));
    if !chat.conversation.ends_with_request(request) {
        return Some(one_row("? still open: ", &summary, ATTENTION, width));
    }
    if chat.conversation.request_height() > free_rows {
        return Some(one_row("? scroll up for its start: ", &summary, ATTENTION, width));
    }
    None
}

fn open_dialog(chat: &Chat) -> Option<&Dialog> {
    chat.dialog.as_ref().filter(|dialog| !dialog.is_answered)
}

/// Whether the spinner turns.
pub fn is_animated(chat: &Chat) -> bool {
    let is_paused = chat.conversation.transcript.status() == RunStatus::Paused;
    chat.connection == Connection::Live && chat.is_busy() && !is_paused && open_dialog(chat).is_none()
}

/// The row that says what the run is doing, or why it does nothing.
fn activity(chat: &Chat, width: usize) -> Option<Row> {
    let transcript = &chat.conversation.transcript;
    match chat.connection {
        Connection::Replaying => return None,
        Connection::Lost => {
            return Some(one_row("! ", "waiting for the daemon; `lev daemon start` starts it", ATTENTION, width));
        }
        Connection::Ended => return Some(one_row("! ", "this chat is gone; /new starts another", BAD, width)),
        Connection::Live => {}
    }
    if transcript.status() == RunStatus::Paused {
        let command = match transcript.waiting_on().and_then(|waiting| waiting.limit) {
            Some(limit) => format!("/resume {}", limit.flag()),
            None => "/resume".into(),
        };
        return Some(one_row("‖ ", &format!("Paused · {command} lets it go on"), ATTENTION, width));
    }
    if !is_animated(chat) {
        return None;
    }

    let doing = match transcript.waiting_on().map(|waiting| waiting.reason) {
        None if transcript.is_checking() => "Running the check",
        Some(WaitReason::Children | WaitReason::FanOutWorkers) => "Waiting for its children",
        Some(WaitReason::ClientTool) => "Waiting for another client's tool",
        Some(WaitReason::Machine) => "Waiting for a machine",
        Some(WaitReason::Provider) => "Waiting for the provider",
        Some(
            WaitReason::ToolApproval
            | WaitReason::InteractionPoint
            | WaitReason::NeedsSetup
            | WaitReason::Budget
            | WaitReason::Repetition
            | WaitReason::Restored
            | WaitReason::UsageLimit
            | WaitReason::UserPrompt,
        )
        | None => "Working",
    };
    let now_ms = chrono::Utc::now().timestamp_millis();
    let elapsed = duration(now_ms - chat.conversation.turn_started_ms.unwrap_or(now_ms));
    let step = u128::from(now_ms.unsigned_abs()) / SPINNER_STEP.as_millis();
    let spinner = SPINNER[(step % SPINNER.len() as u128) as usize];
    Some(Line::from(vec![
        Span::styled(format!("{spinner} {doing}"), ACCENT),
        Span::styled(format!(" · {elapsed} · Esc stops"), DIM),
    ]))
}

/// The messages that the model has not read yet.
fn queued_messages(chat: &Chat, width: usize) -> Vec<Row> {
    let queued = &chat.conversation.queued;
    let mut rows = Vec::new();
    let mark = if chat.is_busy() { "  queued: " } else { "  goes with your next message: " };
    for (_, text) in queued {
        rows.push(one_row(mark, mentions::as_typed(text), DIM, width));
    }
    for text in &chat.sending {
        rows.push(one_row("  sending: ", text, DIM, width));
    }
    if rows.len() > MAX_QUEUED_ROWS {
        let more = rows.split_off(MAX_QUEUED_ROWS - 1).len();
        rows.push(one_row("  ", &format!("… and {more} more"), DIM, width));
    }
    rows
}

fn message(chat: &Chat, size: Size, has_focus: bool) -> Vec<Row> {
    let mut rows = chat.editor.rows(size.columns, editor::MAX_ROWS.min(size.rows / 3), has_focus);
    if chat.editor.is_empty() && chat.menu_source != MenuSource::History {
        let placeholder = if chat.is_busy() { "Type to steer" } else { "Message, @file or /help" };
        rows[0].push_span(Span::styled(placeholder, DIM));
    }
    rows
}

/// What the keys do now, if that is not the usual.
fn key_help(chat: &Chat, now: Instant) -> Option<&'static str> {
    if chat.menu_source == MenuSource::History {
        return Some("no earlier message has that text");
    }
    if chat.files.is_walking() && mentions::at_end(chat.editor.before_cursor()).is_some() {
        return Some("looking for files…");
    }
    let dialog = open_dialog(chat)?;
    Some(match dialog.focus {
        Focus::Message => "Tab goes to the question",
        // The row stays, so that nothing moves when the dialog begins to take keys.
        Focus::Dialog if !dialog.takes_keys(now) => "",
        Focus::Dialog if dialog.typed.is_some() => "Enter answers · Esc shows the choices",
        Focus::Dialog if dialog.request.is_some() => "a key, or ↑↓ and Enter · Tab writes a message · Esc stops",
        Focus::Dialog => "a key, or ↑↓ and Enter",
    })
}

fn footer(chat: &Chat, width: usize, now: Instant) -> Vec<Row> {
    let mut rows = Vec::new();
    if let Some(hint) = &chat.hint {
        rows.extend(marked("  ", hint, ATTENTION, width));
    } else if let Some(help) = key_help(chat, now) {
        rows.push(one_row("  ", help, DIM, width));
    }
    rows.push(status_line(&chat.conversation.totals, width));
    rows
}

/// The model, the mode, the context and the cost. On a narrow screen the model loses its provider first.
fn status_line(totals: &Totals, width: usize) -> Row {
    let mode = mode_name(totals.mode);
    let mode_style = match totals.mode {
        RunMode::Ask => DIM,
        RunMode::Auto => GOOD,
        RunMode::Plan => ACCENT,
        RunMode::Yolo => BAD.bold(),
    };
    let cost = if totals.unpriced_tokens == 0 {
        dollars(totals.cost_usd)
    } else if totals.cost_usd == 0.0 {
        format!("{} tokens", short_count(totals.unpriced_tokens))
    } else {
        format!("over {}", dollars(totals.cost_usd))
    };
    let usage = match totals.context_percent {
        Some(percent) => format!(" · {percent}% context · {cost}"),
        None => format!(" · {cost}"),
    };
    let mut model = totals.model.as_deref().unwrap_or("no model");
    let room = width.saturating_sub(cells("   · ") + cells(mode) + cells(&usage)).max(8);
    if cells(model) > room {
        model = model.rsplit('/').next().unwrap_or(model);
    }
    let model = fit(model, room.min(cells(model)));
    Line::from(vec![
        Span::styled(format!("  {model} · "), DIM),
        Span::styled(mode, mode_style),
        Span::styled(usage, DIM),
    ])
}
