//! Lays out a frame, and draws what every view shares.

mod footer;
mod help;
mod inbox;
mod inspection;
mod request;
mod review;
mod run;
mod table;

use std::time::Instant;

use lev_protocol::RunId;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::dash::{Dash, DashView, Dialog};
use crate::runs::Urgency;
use crate::text::{ATTENTION, BOLD, DIM, PLAIN, Row, SELECTED, fit, marked};

const MIN_WIDTH: u16 = 50;
const MIN_HEIGHT: u16 = 14;
/// How much of a run's id is shown. That much is enough for any command.
const SHORT_ID_CHARS: usize = 6;

pub fn draw(dash: &mut Dash, buffer: &mut Buffer, now: Instant) {
    let mut area = buffer.area;
    let width = usize::from(area.width);
    dash.is_too_small = area.width < MIN_WIDTH || area.height < MIN_HEIGHT;
    if dash.is_too_small {
        dash.inbox.hide();
        let words = format!("lev dash needs {MIN_WIDTH}×{MIN_HEIGHT}: enlarge the window, or press q");
        paint(buffer, area, &marked("", &words, PLAIN, width));
        return;
    }
    paint(buffer, take_top(&mut area, 1), &[header(dash, width)]);
    let keys = take_bottom(&mut area, 1);
    let dialog = footer::dialog(dash, width, usize::from(area.height) / 3);
    paint(buffer, take_bottom(&mut area, dialog.len()), &dialog);
    let notice = footer::notice(dash, width);
    if dash.view != DashView::Inbox {
        paint(buffer, take_bottom(&mut area, notice.len()), &notice);
    }
    let mut shows_request = false;
    match (&dash.dialog, dash.view) {
        (&Some(Dialog::Help(top)), _) => help::draw(dash, top, buffer, area),
        (Some(Dialog::Review(_)), _) => review::draw(dash, buffer, area, now),
        (_, DashView::Inbox) => shows_request = inbox::draw(dash, buffer, area, &notice, now),
        (_, DashView::Run) => run::draw(dash, buffer, area),
        (_, DashView::Runs) => {
            let rows = (dash.runs.shown_count() + 1).clamp(2, usize::from(area.height) * 2 / 5);
            table::draw(dash, buffer, take_top(&mut area, rows));
            run::draw(dash, buffer, area);
        }
    }
    if !shows_request || dash.dialog.is_some() {
        dash.inbox.hide();
    }
    paint(buffer, keys, &[footer::keys(dash, width, now)]);
}

fn header(dash: &Dash, width: usize) -> Row {
    let in_inbox = dash.view == DashView::Inbox;
    let requests = dash.inbox.items().len();
    let inbox_style = if requests > 0 { ATTENTION } else { PLAIN };
    let mut line = Line::from(vec![
        Span::styled(" lev ", BOLD),
        Span::styled(" Runs ", if in_inbox { PLAIN } else { SELECTED }),
        Span::styled(format!(" Inbox {requests} "), if in_inbox { inbox_style.patch(SELECTED) } else { inbox_style }),
    ]);
    let counts = run_counts(dash);
    let gap = width.saturating_sub(line.width() + Span::raw(&counts).width() + 1);
    line.push_span(Span::styled(format!("{}{counts}", " ".repeat(gap)), DIM));
    line
}

/// How many runs there are of each urgency, or how many the filter shows.
fn run_counts(dash: &Dash) -> String {
    let waiting = dash.runs.count(Urgency::NeedsPerson);
    let unfinished = dash.runs.count(Urgency::Unfinished);
    let finished = dash.runs.count(Urgency::Finished);
    let mut filters = Vec::new();
    if let Some(root) = dash.runs.only_project() {
        filters.push(fit(&lev_client::project_name(root), 20).trim_end().to_owned());
    }
    if !dash.runs.filter().is_empty() {
        filters.push(format!("/{}", fit(dash.runs.filter(), 20).trim_end()));
    }
    if filters.is_empty() || dash.view == DashView::Inbox {
        return format!("{waiting} for you · {unfinished} active · {finished} ended");
    }
    let all = waiting + unfinished + finished;
    format!("{} · {} of {all}", filters.join(" "), dash.runs.shown_count())
}

fn short_id(run: &RunId) -> String {
    fit(&run.tail().chars().take(SHORT_ID_CHARS).collect::<String>(), SHORT_ID_CHARS)
}

/// Splits this many rows off the top of `area`, or all that it has.
fn take_top(area: &mut Rect, rows: usize) -> Rect {
    let height = u16::try_from(rows).unwrap_or(u16::MAX).min(area.height);
    let top = Rect { height, ..*area };
    area.y += height;
    area.height -= height;
    top
}

/// Splits this many rows off the bottom of `area`, or all that it has.
fn take_bottom(area: &mut Rect, rows: usize) -> Rect {
    let height = u16::try_from(rows).unwrap_or(u16::MAX).min(area.height);
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

fn paint(buffer: &mut Buffer, area: Rect, rows: &[Row]) {
    for (y, row) in (area.top()..area.bottom()).zip(rows) {
        buffer.set_line(area.x, y, row, area.width);
    }
}

/// Takes the top row of `area` for a line across it, with a title.
fn rule(buffer: &mut Buffer, area: &mut Rect, title: Vec<Span<'static>>) {
    let mut spans = vec![Span::styled("─ ", DIM)];
    spans.extend(title);
    spans.push(Span::styled(format!(" {}", "─".repeat(area.width.into())), DIM));
    paint(buffer, take_top(area, 1), &[Line::from(spans)]);
}
