//! The list of keys.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::paint;
use crate::dash::Dash;
use crate::text::{ACCENT, BOLD, Break, PLAIN, Wrapper};

/// A heading has no key.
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
    ("/", "filter as you type; esc clears the filter"),
    ("s m", "start a run, or send this one a message"),
    ("p r x", "pause, resume or cancel it, with the runs below it"),
    ("", "Inbox"),
    ("y S R", "approve once, for the stage, or for the run"),
    ("n d", "deny, or deny and say why"),
    ("0-9 t e", "pick an option, type an answer, or edit the text"),
    ("enter", "show the run that asks"),
    ("", "Prompts"),
    ("ctrl-j", "start a new line"),
    ("ctrl-w ctrl-u", "delete a word, or to the start of the line"),
    ("↑", "in an empty prompt, bring back the text last sent"),
];

pub fn draw(dash: &mut Dash, top: usize, buffer: &mut Buffer, area: Rect) {
    let entry = |(key, does): &(&'static str, &'static str)| {
        if key.is_empty() {
            return vec![Line::styled(*does, BOLD)];
        }
        let (key, margin) = (Span::styled(format!("  {key:15}"), ACCENT), Span::raw(" ".repeat(17)));
        let mut wrapper = Wrapper::new(key, margin, area.width.into());
        wrapper.push(does, PLAIN, Break::AtWords);
        wrapper.finish()
    };
    let rows: Vec<_> = KEYS.iter().flat_map(entry).collect();
    (dash.page_rows, dash.help_rows) = (area.height.into(), rows.len());
    paint(buffer, area, &rows[top.min(rows.len().saturating_sub(area.height.into()))..]);
}
