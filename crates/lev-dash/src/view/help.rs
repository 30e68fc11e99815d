//! Draws the list of keys.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::paint;
use crate::dash::Dash;
use crate::text::{ACCENT, BOLD, Break, PLAIN, Row, Wrapper};

/// Each key with what it does. An entry with no key is a heading.
const KEYS: &[(&str, &str)] = &[
    ("", "Everywhere"),
    ("tab", "go between the runs and the inbox"),
    ("↑ ↓ j k", "choose; g and G go to the first and the last"),
    ("space b", "page down and up, as do PgDn and PgUp"),
    ("q ctrl-c", "quit; the runs go on"),
    ("ctrl-z ctrl-l", "suspend, or draw the screen again"),
    ("", "Runs"),
    ("enter", "give the run the whole screen, where ↑ ↓ g G scroll"),
    ("1 2 3", "show its transcript, stages or context"),
    ("/ P", "filter as you type, or by this run's project; esc clears"),
    ("s m o M", "start a run, message this one, or change its mode or model"),
    ("p r x", "pause, resume or cancel it, with the runs below it"),
    ("d u L", "show its diff, or review an undo or a landing"),
    ("", "Inbox"),
    ("y S R A", "approve once, for the stage, for the run, or always"),
    ("n d r", "deny, deny and say why, or let a paused run go on"),
    ("0-9 t e", "pick an option, type an answer, or edit the text"),
    ("enter", "show the run that asks"),
    ("", "Prompts"),
    ("ctrl-j", "start a new line"),
    ("ctrl-w ctrl-u", "delete a word, or to the start of the line"),
    ("↑", "in an empty prompt, bring back the text last sent"),
];

pub fn draw(dash: &mut Dash, top: usize, buffer: &mut Buffer, area: Rect) {
    let height = usize::from(area.height);
    let rows: Vec<_> = KEYS.iter().flat_map(|(key, does)| entry_rows(key, does, area.width.into())).collect();
    dash.page_rows = height;
    dash.help_rows = rows.len();
    let top = top.min(rows.len().saturating_sub(height));
    paint(buffer, area, &rows[top..]);
}

fn entry_rows(key: &str, does: &'static str, width: usize) -> Vec<Row> {
    if key.is_empty() {
        return vec![Line::styled(does, BOLD)];
    }
    let key = Span::styled(format!("  {key:15}"), ACCENT);
    let margin = Span::raw(" ".repeat(17));
    let mut wrapper = Wrapper::new(key, margin, width);
    wrapper.push(does, PLAIN, Break::AtWords);
    wrapper.finish()
}
