//! The chosen run: its transcript, its stages or its context, and all three where there is room.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{inspection, paint, rule, short_id, table, take_bottom, take_top};
use crate::dash::{Dash, Pane, SelectedRun};
use crate::text::{ATTENTION, BAD, BOLD, DIM, Row, marked};

const WIDE: u16 = 110;
const SIDE_WIDTH: u16 = 42;

pub fn draw(dash: &mut Dash, buffer: &mut Buffer, mut area: Rect) {
    let (Some(selected), Some(row)) = (&mut dash.selected, dash.runs.selected()) else { return };
    if area.width >= WIDE && dash.pane == Pane::Transcript {
        area.width -= SIDE_WIDTH + 2;
        side(selected, buffer, Rect { x: area.right() + 2, width: SIDE_WIDTH, ..area });
    }
    let mut title = vec![Span::raw(short_id(&row.id) + " "), Span::styled(row.state(), table::style_of(row))];
    for (pane, name) in [(Pane::Transcript, "1 Transcript"), (Pane::Stages, "2 Stages"), (Pane::Context, "3 Context")] {
        title.extend([Span::styled(" ─ ", DIM), Span::styled(name, if pane == dash.pane { BOLD } else { DIM })]);
    }
    rule(buffer, &mut area, title);
    let width = usize::from(area.width);
    if let Some(error) = selected.error.as_ref().filter(|_| dash.outage.is_none()) {
        paint(buffer, take_bottom(&mut area, 1), &marked("! ", &error.sentence(), BAD, width));
    } else if dash.inbox.items().any(|item| item.run == row.id) {
        paint(buffer, take_bottom(&mut area, 1), &[Line::styled("? This run waits for you: tab shows why", ATTENTION)]);
    }
    dash.page_rows = area.height.into();
    let rows = match (dash.pane, &selected.inspection) {
        (Pane::Transcript, _) if selected.is_live => return transcript(selected, buffer, area),
        (Pane::Stages, Some(inspection)) => inspection::stages(inspection, width).0,
        (Pane::Context, Some(inspection)) => inspection::context(inspection, width),
        (Pane::Transcript | Pane::Stages | Pane::Context, _) => vec![Line::styled("  Loading…", DIM)],
    };
    selected.top = selected.top.min(rows.len().saturating_sub(area.height.into()));
    paint_cut(buffer, area, &rows[selected.top..], "space");
}

fn transcript(selected: &mut SelectedRun, buffer: &mut Buffer, mut area: Rect) {
    paint(buffer, area, &selected.transcript.page(area.width.into(), area.height.into()));
    if !selected.transcript.follows_the_end() {
        // In the title's row, where it hides no text.
        area = Rect { x: area.right() - 8, y: area.y - 1, width: 8, height: 1 };
        paint(buffer, area, &[Line::styled(" ↓ more ", ATTENTION)]);
    }
}

fn side(selected: &SelectedRun, buffer: &mut Buffer, mut area: Rect) {
    let Some(inspection) = &selected.inspection else { return };
    let (width, height) = (usize::from(area.width), usize::from(area.height));
    let ((stages, current), context) = (inspection::stages(inspection, width), inspection::context(inspection, width));
    let share = (stages.len() + 2).min((height / 2).max(height.saturating_sub(context.len() + 1)));
    let mut upper = take_top(&mut area, share);
    rule(buffer, &mut upper, vec![Span::raw("Stages")]);
    let top = current.min(stages.len().saturating_sub(upper.height.into()));
    paint_cut(buffer, upper, &stages[top..], "2");
    rule(buffer, &mut area, vec![Span::raw("Context")]);
    paint_cut(buffer, area, &context, "3");
}

/// If the rows do not fit, the last one says which key shows more.
fn paint_cut(buffer: &mut Buffer, mut area: Rect, rows: &[Row], key: &str) {
    if rows.len() > area.height.into() {
        paint(buffer, take_bottom(&mut area, 1), &[Line::styled(format!("  … {key} shows more"), DIM)]);
    }
    paint(buffer, area, rows);
}
