//! The list of open requests, and the chosen one below it.

use std::time::Instant;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::footer::MAX_NOTICE_ROWS;
use super::{paint, request, rule, short_id, take_bottom, take_top};
use crate::dash::Dash;
use crate::text::{ATTENTION, BAD, DIM, PLAIN, Row, SELECTED, fit, marked};

/// Beyond this, paging through all of a request is a chore.
const LONG_READ_ROWS: usize = 200;

/// Returns whether a request is on the screen.
pub fn draw(dash: &mut Dash, buffer: &mut Buffer, mut area: Rect, notice: &[Row], now: Instant) -> bool {
    let width = usize::from(area.width);
    // The list and the notice share a fixed height, so that neither moves or covers what is being read.
    let mut upper = take_top(&mut area, (usize::from(buffer.area.height) / 5).max(MAX_NOTICE_ROWS));
    paint(buffer, take_bottom(&mut upper, notice.len()), notice);
    list(dash, buffer, upper);
    let Some((item, position)) = dash.inbox.selected().zip(dash.inbox.position()) else {
        rule(buffer, &mut area, vec![Span::raw("No request")]);
        let words = match dash.inbox.settled_elsewhere() {
            Some(how) if dash.inbox.items().len() > 0 => format!("That request was {how}. Press j for the next."),
            Some(how) => format!("That request was {how}."),
            None => "Nothing waits for you.".into(),
        };
        paint(buffer, area, &marked("  ", &words, PLAIN, width));
        return false;
    };
    let task = dash.runs.get(&item.run).map_or("", |run| &run.title);
    let title = format!("{} of {} ─ {} {task}", position + 1, dash.inbox.items().len(), short_id(&item.run));
    rule(buffer, &mut area, vec![Span::raw(fit(&title, width - 4).trim_end().to_owned())]);
    let Some(selected) = &mut dash.selected else { return false };
    let Some(whole) = selected.transcript.request(&item.id) else {
        let error = selected.error.as_ref().map(|error| marked("! ", &error.sentence(), BAD, width));
        paint(buffer, area, &error.unwrap_or(vec![Line::styled("  Loading…", DIM)]));
        return false;
    };
    selected.wrapped.take_if(|(id, wrapped_at, _)| *id != item.id || *wrapped_at != width);
    let (_, _, rows) = selected.wrapped.get_or_insert_with(|| (item.id.clone(), width, request::rows(whole, width)));
    let way_round = format!(" · `lev respond {}` needs no paging", item.id);
    let overflows = rows.len() > usize::from(area.height);
    let last_row = take_bottom(&mut area, overflows.into());
    dash.page_rows = area.height.into();
    let shown = dash.inbox.show(rows.len(), width, area.height.into(), now);
    let mut place = format!("rows {}–{} of {}", shown.start + 1, shown.end, rows.len());
    if rows.len() > LONG_READ_ROWS {
        place += &way_round;
    }
    let more =
        if shown.end < rows.len() { Line::styled(format!("↓ {place}"), ATTENTION) } else { Line::styled(place, DIM) };
    paint(buffer, area, &rows[shown]);
    paint(buffer, last_row, &[more]);
    true
}

fn list(dash: &Dash, buffer: &mut Buffer, area: Rect) {
    let (position, height) = (dash.inbox.position(), usize::from(area.height).max(1));
    let top = position.unwrap_or(0) / height * height;
    let rows = dash.inbox.items().enumerate().skip(top).take(height).map(|(at, item)| {
        let (mark, style) = if Some(at) == position { ('›', SELECTED) } else { (' ', PLAIN) };
        Line::styled(fit(&format!("{mark} {} {}", short_id(&item.run), item.summary), area.width.into()), style)
    });
    paint(buffer, area, &rows.collect::<Vec<_>>());
}
