//! The tree of runs.

use lev_protocol::{RunStatus, dollars};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{paint, short_id};
use crate::dash::Dash;
use crate::runs::{RunRow, Urgency};
use crate::text::{ACCENT, ATTENTION, BAD, DIM, GOOD, PLAIN, Row, SELECTED, amount, fit};

/// Below this width the stage and the totals make way for the task.
const FULL_WIDTH: usize = 72;
const AGENT_WIDTH: usize = 110;
const MAX_INDENTS: usize = 4;

pub fn draw(dash: &mut Dash, buffer: &mut Buffer, area: Rect) {
    let (width, height, cursor) = (usize::from(area.width), usize::from(area.height) - 1, dash.runs.cursor());
    let lowest = dash.runs.shown_count().saturating_sub(height);
    dash.table_top = dash.table_top.min(lowest).min(cursor).max((cursor + 1).saturating_sub(height));
    let heading = columns(" ", ["RUN", "AGENT", "TASK", "STATUS", "STAGE", "TOKENS", "COST"], PLAIN, width);
    let mut rows = vec![heading.style(DIM)];
    let shown = dash.runs.shown(dash.table_top).take(height).zip(dash.table_top..);
    rows.extend(shown.map(|((run, depth), position)| row(run, depth, position == cursor, width)));
    if rows.len() == 1 {
        rows.push(Line::raw(match dash.runs.filter() {
            _ if !dash.is_listed => "  Loading…",
            "" => "  No runs yet. Press s to start one.",
            _ => "  No run matches. Esc clears the filter.",
        }));
    }
    paint(buffer, area, &rows);
}

pub fn style_of(run: &RunRow) -> Style {
    match run.status {
        _ if run.urgency() == Urgency::NeedsPerson => ATTENTION,
        RunStatus::Running | RunStatus::WaitingInput => ACCENT,
        RunStatus::Complete => GOOD,
        RunStatus::Error => BAD,
        RunStatus::Starting | RunStatus::Paused | RunStatus::Cancelled => DIM,
    }
}

fn row(run: &RunRow, depth: usize, is_selected: bool, width: usize) -> Row {
    let branch = depth.checked_sub(1).map(|above| "  ".repeat(above.min(MAX_INDENTS)) + "└ ").unwrap_or_default();
    let agent = run.id.as_str().rsplitn(3, '-').last().unwrap_or_default();
    let (task, cost) = (branch + &run.title, run.cost_usd.map_or("?".into(), dollars));
    let cells = [&*short_id(&run.id), agent, &task, run.state(), &run.stage, &amount(run.tokens), &cost];
    if is_selected {
        columns("›", cells, PLAIN, width).style(SELECTED)
    } else {
        columns(" ", cells, style_of(run), width)
    }
}

fn columns(mark: &str, cells: [&str; 7], state_style: Style, width: usize) -> Row {
    let [id, agent, task, state, stage, tokens, cost] = cells;
    let agent = if width >= AGENT_WIDTH { fit(agent, 12) + " " } else { String::new() };
    let start = Span::raw(format!("{mark} {id:6} {agent}"));
    let state = Span::styled(format!(" {state:15} "), state_style);
    let end =
        Span::raw(if width >= FULL_WIDTH { format!("{} {tokens:>6} {cost:>8} ", fit(stage, 10)) } else { "".into() });
    let task = Span::raw(fit(task, width.saturating_sub(start.width() + state.width() + end.width())));
    Line::from(vec![start, task, state, end])
}
