//! Draws the tree of runs as a table.

use lev_client::short_count;
use lev_protocol::text::counted;
use lev_protocol::{RunStatus, dollars};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{paint, short_id};
use crate::dash::Dash;
use crate::runs::{RunRow, Urgency};
use crate::text::{ACCENT, ATTENTION, BAD, DIM, GOOD, PLAIN, Row, SELECTED, fit};

/// Below this width the stage and the totals make way for the task.
const FULL_WIDTH: usize = 72;
/// From this width on there is a column for the project.
const PROJECT_WIDTH: usize = 90;
/// From this width on there is a column for the agent.
const AGENT_WIDTH: usize = 110;
const MAX_INDENTS: usize = 4;

pub fn draw(dash: &mut Dash, buffer: &mut Buffer, area: Rect) {
    let width = usize::from(area.width);
    let height = usize::from(area.height) - 1;
    let cursor = dash.runs.cursor();
    let lowest = dash.runs.shown_count().saturating_sub(height);
    // The table scrolls only as far as it must to show the cursor.
    let highest = (cursor + 1).saturating_sub(height);
    dash.table_top = dash.table_top.min(lowest).min(cursor).max(highest);
    let heading = columns(" ", ["RUN", "PROJECT", "AGENT", "TASK", "STATUS", "STAGE", "TOKENS", "COST"], PLAIN, width);
    let mut rows = vec![heading.style(DIM)];
    for (offset, (run, depth)) in dash.runs.shown(dash.table_top).take(height).enumerate() {
        let is_selected = dash.table_top + offset == cursor;
        rows.push(row(run, &dash.runs.projects.name_of(&run.workdir), depth, is_selected, width));
    }
    if rows.len() == 1 {
        rows.push(Line::raw(why_empty(dash)));
    }
    paint(buffer, area, &rows);
}

fn why_empty(dash: &Dash) -> &'static str {
    if !dash.is_listed {
        "  Loading…"
    } else if dash.runs.filter().is_empty() && dash.runs.only_project().is_none() {
        "  No runs yet. Press s to start one."
    } else {
        "  No run matches. Esc clears the filter."
    }
}

pub fn style_of(run: &RunRow) -> Style {
    if run.urgency() == Urgency::NeedsPerson {
        return ATTENTION;
    }
    match run.status {
        RunStatus::Running | RunStatus::WaitingInput => ACCENT,
        RunStatus::Complete => GOOD,
        RunStatus::Error => BAD,
        RunStatus::Starting | RunStatus::Paused | RunStatus::Cancelled => DIM,
    }
}

fn row(run: &RunRow, project: &str, depth: usize, is_selected: bool, width: usize) -> Row {
    let branch = if depth == 0 { String::new() } else { "  ".repeat((depth - 1).min(MAX_INDENTS)) + "└ " };
    let agent = run.id.as_str().rsplitn(3, '-').last().unwrap_or_default();
    let jobs = if run.jobs.is_empty() { String::new() } else { format!("[{}] ", counted(run.jobs.len(), "job")) };
    let task = branch + &jobs + &run.title;
    let cost = run.cost_usd.map_or("?".into(), dollars);
    let cells = [&*short_id(&run.id), project, agent, &task, run.state(), &run.stage, &short_count(run.tokens), &cost];
    if is_selected {
        columns("›", cells, PLAIN, width).style(SELECTED)
    } else {
        columns(" ", cells, style_of(run), width)
    }
}

fn columns(mark: &str, cells: [&str; 8], state_style: Style, width: usize) -> Row {
    let [id, project, agent, task, state, stage, tokens, cost] = cells;
    let project = if width >= PROJECT_WIDTH { fit(project, width / 10) + " " } else { String::new() };
    let agent = if width >= AGENT_WIDTH { fit(agent, 12) + " " } else { String::new() };
    let start = Span::raw(format!("{mark} {id:6} {project}{agent}"));
    let state = Span::styled(format!(" {state:15} "), state_style);
    let end =
        Span::raw(if width >= FULL_WIDTH { format!("{} {tokens:>6} {cost:>8} ", fit(stage, 10)) } else { "".into() });
    let task = Span::raw(fit(task, width.saturating_sub(start.width() + state.width() + end.width())));
    Line::from(vec![start, task, state, end])
}
