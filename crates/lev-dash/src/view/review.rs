//! Draws a review.
//!
//! Invariant: the names and the text of files stand behind a bar, so that none can pass for lev's words.

use std::time::Instant;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{paint, rule, short_id, take_bottom};
use crate::dash::{Dash, Dialog};
use crate::review::{LineKind, Subject};
use crate::text::{ATTENTION, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, Wrapper, fit};

/// A longer line, as in a minified file, is cut.
const MAX_LINE_CHARS: usize = 2000;

pub fn draw(dash: &mut Dash, buffer: &mut Buffer, mut area: Rect, now: Instant) {
    let Some(Dialog::Review(review)) = &mut dash.dialog else { return };
    let width = usize::from(area.width);
    let name = match review.subject {
        Subject::Diff => "Diff",
        Subject::Undo { .. } => "Undo",
        Subject::Land { .. } => "Land",
    };
    let task = dash.runs.get(&review.run).map_or("", |row| &row.title);
    let run = format!(" {} {}", short_id(&review.run), fit(task, width / 2).trim_end());
    rule(buffer, &mut area, vec![Span::styled(name, BOLD), Span::raw(run)]);

    let rows = match review.wrapped.take() {
        Some((wrapped_for, rows)) if wrapped_for == width => rows,
        Some(_) | None => review.lines().iter().flat_map(|(kind, line)| wrap(*kind, line, width)).collect(),
    };
    review.top = review.top.min(rows.len().saturating_sub(area.height.into()));
    if rows.len() - review.top > area.height.into() {
        paint(buffer, take_bottom(&mut area, 1), &[Line::styled("  … space shows more", DIM)]);
    }
    paint(buffer, area, &rows[review.top..]);
    dash.page_rows = area.height.into();
    review.wrapped = Some((width, rows));
    if review.preview.is_some() {
        review.shown_at.get_or_insert(now);
    }
}

fn wrap(kind: LineKind, line: &str, width: usize) -> Vec<Row> {
    let mut text: String = line.chars().take(MAX_LINE_CHARS).collect();
    if text.len() < line.len() {
        text.push('…');
    }
    let text = text.replace('\n', "\\n");
    let style = match kind {
        LineKind::Heading => ATTENTION,
        LineKind::Remark => PLAIN,
        LineKind::Fault => BAD,
        LineKind::Quoted => {
            let mut wrapper = Wrapper::new(Span::styled("│ ", DIM), Span::styled("┆ ", DIM), width);
            wrapper.push(&text, style_of_patch_line(line), Break::Anywhere);
            return wrapper.finish();
        }
    };
    let mut wrapper = Wrapper::new(Span::raw(""), Span::raw("  "), width);
    wrapper.push(&text, style, Break::AtWords);
    wrapper.finish()
}

fn style_of_patch_line(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => DIM,
        _ if line.starts_with("diff --git ") => BOLD,
        _ => PLAIN,
    }
}
