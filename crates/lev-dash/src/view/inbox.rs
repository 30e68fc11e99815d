//! Draws the list of open requests and pauses, and the selected one below it.

use std::ops::Range;
use std::time::Instant;

use lev_protocol::RequestId;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::footer::MAX_NOTICE_ROWS;
use super::{paint, request, rule, short_id, take_bottom, take_top};
use crate::dash::{Dash, WrappedRequest};
use crate::inbox::ItemId;
use crate::text::{ATTENTION, BAD, DIM, PLAIN, Row, SELECTED, fit, marked};

/// A request with more rows than this names the command that answers it without paging.
const LONG_READ_ROWS: usize = 200;

/// Draws the inbox, and returns whether a request is on the screen.
pub fn draw(dash: &mut Dash, buffer: &mut Buffer, mut area: Rect, notice: &[Row], now: Instant) -> bool {
    let width = usize::from(area.width);
    // The list and the notice share a fixed height, so that neither moves or covers what is being read.
    let upper_rows = (usize::from(buffer.area.height) / 5).max(MAX_NOTICE_ROWS);
    let mut upper = take_top(&mut area, upper_rows);
    paint(buffer, take_bottom(&mut upper, notice.len()), notice);
    draw_list(dash, buffer, upper);
    let Some((item, position)) = dash.inbox.selected().zip(dash.inbox.position()) else {
        draw_no_request(dash, buffer, area);
        return false;
    };
    let task = dash.runs.get(&item.run).map_or("", |run| &run.title);
    let title = format!("{} of {} ─ {} {task}", position + 1, dash.inbox.items().len(), short_id(&item.run));
    rule(buffer, &mut area, vec![Span::raw(fit(&title, width - 4).trim_end().to_owned())]);
    match item.id.clone() {
        ItemId::Request(id) => draw_request(dash, &id, buffer, area, now),
        ItemId::Pause(_) => draw_pause(dash, buffer, area, now),
    }
}

/// Draws a page of the selected pause, and returns whether there is one.
fn draw_pause(dash: &mut Dash, buffer: &mut Buffer, area: Rect, now: Instant) -> bool {
    let width = usize::from(area.width);
    let Some(pause) = dash.pause() else { return false };
    let rows = request::pause_rows(pause, width);
    dash.page_rows = area.height.into();
    let shown = dash.inbox.show(rows.len(), width, area.height.into(), now);
    paint(buffer, area, &rows[shown]);
    true
}

fn draw_no_request(dash: &Dash, buffer: &mut Buffer, mut area: Rect) {
    rule(buffer, &mut area, vec![Span::raw("No request")]);
    let words = match dash.inbox.settled_elsewhere() {
        Some(how) if dash.inbox.items().len() > 0 => format!("{how} Press j for the next."),
        Some(how) => how.to_owned(),
        None => "Nothing waits for you.".into(),
    };
    paint(buffer, area, &marked("  ", &words, PLAIN, area.width.into()));
}

/// Draws a page of the selected request. It returns false if the request has not arrived with its run's events.
fn draw_request(dash: &mut Dash, id: &RequestId, buffer: &mut Buffer, mut area: Rect, now: Instant) -> bool {
    let width = usize::from(area.width);
    let Some(selected) = &mut dash.selected else { return false };
    let Some(whole) = selected.transcript.request(id) else {
        let rows = match &selected.error {
            Some(error) => marked("! ", &error.sentence(), BAD, width),
            None => vec![Line::styled("  Loading…", DIM)],
        };
        paint(buffer, area, &rows);
        return false;
    };
    let wrapped = match selected.wrapped.take() {
        Some(wrapped) if wrapped.id == *id && wrapped.width == width => wrapped,
        _ => WrappedRequest { id: id.clone(), width, rows: request::rows(whole, width) },
    };
    let rows = &wrapped.rows;
    let overflows = rows.len() > usize::from(area.height);
    let last_row = take_bottom(&mut area, if overflows { 1 } else { 0 });
    dash.page_rows = area.height.into();
    let shown = dash.inbox.show(rows.len(), width, area.height.into(), now);
    paint(buffer, area, &rows[shown.clone()]);
    paint(buffer, last_row, &[paging_row(id, shown, rows.len())]);
    selected.wrapped = Some(wrapped);
    true
}

/// The row that says which part of a long request is on show.
fn paging_row(id: &RequestId, shown: Range<usize>, total: usize) -> Row {
    let mut place = format!("rows {}–{} of {total}", shown.start + 1, shown.end);
    if total > LONG_READ_ROWS {
        place += &format!(" · `lev respond {id}` needs no paging");
    }
    if shown.end < total { Line::styled(format!("↓ {place}"), ATTENTION) } else { Line::styled(place, DIM) }
}

fn draw_list(dash: &Dash, buffer: &mut Buffer, area: Rect) {
    let position = dash.inbox.position();
    let height = usize::from(area.height).max(1);
    let top = position.unwrap_or(0) / height * height;
    let mut rows = Vec::new();
    for (at, item) in dash.inbox.items().enumerate().skip(top).take(height) {
        let is_selected = Some(at) == position;
        let mark = if is_selected { '›' } else { ' ' };
        let style = if is_selected { SELECTED } else { PLAIN };
        let text = format!("{mark} {} {}", short_id(&item.run), item.summary);
        rows.push(Line::styled(fit(&text, area.width.into()), style));
    }
    paint(buffer, area, &rows);
}
