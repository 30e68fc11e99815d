//! Draws the selected run: its transcript, its stages or its context, and all three where there is room.

use lev_client::transcript::mode_name;
use lev_protocol::text::excerpt;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{inspection, paint, rule, short_id, table, take_bottom, take_top};
use crate::dash::{Dash, Pane, SelectedRun};
use crate::runs::RunRow;
use crate::text::{ATTENTION, BAD, BOLD, DIM, Row, fit, marked};

/// From this width on, the stages and the context stand beside the transcript.
const WIDE: u16 = 110;
const SIDE_WIDTH: u16 = 42;

pub fn draw(dash: &mut Dash, buffer: &mut Buffer, mut area: Rect) {
    let Some(selected) = &mut dash.selected else { return };
    let Some(row) = dash.runs.selected() else { return };
    if area.width >= WIDE && dash.pane == Pane::Transcript {
        area.width -= SIDE_WIDTH + 2;
        draw_side_panes(selected, buffer, Rect { x: area.right() + 2, width: SIDE_WIDTH, ..area });
    }
    rule(buffer, &mut area, title(row, dash.pane));
    let width = usize::from(area.width);
    let project = dash.runs.projects.name_of(&row.workdir);
    paint(buffer, take_bottom(&mut area, 1), &[settings_row(selected, &project, width)]);
    if dash.outage.is_none()
        && let Some(error) = &selected.error
    {
        paint(buffer, take_bottom(&mut area, 1), &marked("! ", &error.sentence(), BAD, width));
    } else if dash.inbox.items().any(|item| item.run == row.id) {
        paint(buffer, take_bottom(&mut area, 1), &[Line::styled("? This run waits for you: tab shows why", ATTENTION)]);
    }
    let most_jobs = usize::from(area.height / 4);
    for (job, command) in row.jobs.iter().rev().take(most_jobs) {
        let line = fit(&format!("job {job} runs: {}", excerpt(command, width)), width);
        paint(buffer, take_bottom(&mut area, 1), &[Line::styled(line, DIM)]);
    }
    dash.page_rows = area.height.into();
    let rows = match (dash.pane, &selected.inspection) {
        (Pane::Transcript, _) if selected.is_live => {
            draw_transcript(selected, buffer, area);
            return;
        }
        (Pane::Stages, Some(inspection)) => inspection::stages(inspection, width).0,
        (Pane::Context, Some(inspection)) => inspection::context(inspection, width),
        (Pane::Transcript | Pane::Stages | Pane::Context, _) => vec![Line::styled("  Loading…", DIM)],
    };
    selected.top = selected.top.min(rows.len().saturating_sub(area.height.into()));
    paint_cut(buffer, area, &rows[selected.top..], "space");
}

/// The run's mode, model and project, each after its key. It is empty until the past has been replayed.
fn settings_row(selected: &SelectedRun, project: &str, width: usize) -> Row {
    if !selected.is_live {
        return Line::default();
    }
    let mode = mode_name(selected.transcript.mode());
    let model = selected.transcript.model().unwrap_or("none yet");
    Line::styled(fit(&format!("o mode: {mode}  M model: {model}  P project: {project}"), width), DIM)
}

/// The run's id and state, and the names of the panes.
fn title(row: &RunRow, current: Pane) -> Vec<Span<'static>> {
    let mut title = vec![Span::raw(short_id(&row.id) + " "), Span::styled(row.state(), table::style_of(row))];
    for (pane, name) in [(Pane::Transcript, "1 Transcript"), (Pane::Stages, "2 Stages"), (Pane::Context, "3 Context")] {
        title.push(Span::styled(" ─ ", DIM));
        title.push(Span::styled(name, if pane == current { BOLD } else { DIM }));
    }
    title
}

fn draw_transcript(selected: &mut SelectedRun, buffer: &mut Buffer, area: Rect) {
    paint(buffer, area, &selected.transcript.page(area.width.into(), area.height.into()));
    if !selected.transcript.follows_the_end() {
        // The mark goes in the title's row, where it hides no text.
        let corner = Rect { x: area.right() - 8, y: area.y - 1, width: 8, height: 1 };
        paint(buffer, corner, &[Line::styled(" ↓ more ", ATTENTION)]);
    }
}

fn draw_side_panes(selected: &SelectedRun, buffer: &mut Buffer, mut area: Rect) {
    let Some(inspection) = &selected.inspection else { return };
    let width = usize::from(area.width);
    let height = usize::from(area.height);
    let (stages, current) = inspection::stages(inspection, width);
    let context = inspection::context(inspection, width);
    // The stages may take half of the height, and whatever else the context does not need.
    let room_for_stages = (height / 2).max(height.saturating_sub(context.len() + 1));
    let mut upper = take_top(&mut area, room_for_stages.min(stages.len() + 2));
    rule(buffer, &mut upper, vec![Span::raw("Stages")]);
    let top = current.min(stages.len().saturating_sub(upper.height.into()));
    paint_cut(buffer, upper, &stages[top..], "2");
    rule(buffer, &mut area, vec![Span::raw("Context")]);
    paint_cut(buffer, area, &context, "3");
}

/// Paints the rows. If they do not fit, the last one says which key shows more.
fn paint_cut(buffer: &mut Buffer, mut area: Rect, rows: &[Row], key: &str) {
    if rows.len() > area.height.into() {
        paint(buffer, take_bottom(&mut area, 1), &[Line::styled(format!("  … {key} shows more"), DIM)]);
    }
    paint(buffer, area, rows);
}
