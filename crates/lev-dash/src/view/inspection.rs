//! Draws a run's stage graph, and the bars of its context.

use lev_client::short_count;
use lev_protocol::text::counted;
use lev_protocol::{Inspection, StageReport};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::runs::tokens;
use crate::text::{ACCENT, ATTENTION, BAD, BOLD, DIM, GOOD, PLAIN, Row, fit, marked};

/// From this width on there is room for descriptions and kinds.
const DETAIL_WIDTH: usize = 70;

/// Each stage with the edges that leave it, and the row of the current stage.
pub fn stages(inspection: &Inspection, width: usize) -> (Vec<Row>, usize) {
    let mut rows = Vec::new();
    let mut current_row = 0;
    for stage in &inspection.stages {
        if stage.current {
            current_row = rows.len();
        }
        rows.push(stage_row(stage, width));
        rows.extend(edge_rows(inspection, stage, width));
    }
    (rows, current_row)
}

fn stage_row(stage: &StageReport, width: usize) -> Row {
    let (mark, style) = if stage.current {
        ("●", ACCENT.patch(BOLD))
    } else if stage.totals.visits == 0 {
        ("○", DIM)
    } else {
        ("✓", GOOD)
    };
    let totals = match stage.totals.visits {
        0 => String::new(),
        visits => format!("{}, {} tokens", counted(visits as usize, "visit"), short_count(tokens(stage.totals.usage))),
    };
    let about = if width >= DETAIL_WIDTH { fit(&stage.description, width - 44) } else { String::new() };
    let name = Span::styled(format!("{mark} {} ", fit(&stage.name, 15)), style);
    Line::from(vec![name, Span::styled(format!("{totals:25} {about}"), DIM)])
}

fn edge_rows(inspection: &Inspection, stage: &StageReport, width: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    for (number, edge) in stage.edges.iter().enumerate() {
        let leads_there = |to: usize| inspection.stages.get(to).is_some_and(|to| to.name == edge.to);
        let taken = inspection.path.windows(2).filter(|step| step[0] == stage.index && leads_there(step[1])).count();
        let corner = if number + 1 == stage.edges.len() { '└' } else { '├' };
        let times = if taken > 0 { format!(", taken {taken}×") } else { String::new() };
        let words = format!("{corner}─→ {} {}{times}", fit(&edge.to, 13), edge.condition);
        rows.push(Line::styled(fit(&words, width), if taken > 0 { PLAIN } else { DIM }));
    }
    rows
}

/// The whole window, then each region against its budget.
pub fn context(inspection: &Inspection, width: usize) -> Vec<Row> {
    if inspection.window_tokens == 0 {
        return marked(
            "  ",
            "No window is known: there is no model yet, or another agent keeps the context.",
            DIM,
            width,
        );
    }
    let layout = BarLayout::for_width(width);
    let mut rows = vec![layout.bar("window", BOLD, inspection.used_tokens, inspection.window_tokens, "")];
    for region in &inspection.regions {
        let style = if region.hidden { DIM } else { PLAIN };
        let note = if region.hidden { "hidden in this stage" } else { &*region.kind };
        rows.push(layout.bar(&region.name, style, region.used_tokens, region.budget_tokens, note));
    }
    rows
}

/// The widths of the columns that all bars share.
struct BarLayout {
    name_width: usize,
    bar_width: usize,
    note_width: usize,
}

impl BarLayout {
    fn for_width(width: usize) -> Self {
        let has_detail = width >= DETAIL_WIDTH;
        let name_width = if has_detail { 22 } else { 13 };
        let note_width = if has_detail { 23 } else { 0 };
        let bar_width = width.saturating_sub(name_width + note_width + 15).min(60);
        Self { name_width, bar_width, note_width }
    }

    fn bar(&self, name: &str, style: Style, used: u64, most: u64, note: &str) -> Row {
        let share = (used as f64 / most.max(1) as f64).min(1.0);
        let full = (share * self.bar_width as f64).ceil() as usize;
        let colour = match share {
            0.95.. => BAD,
            0.8.. => ATTENTION,
            _ => GOOD,
        };
        Line::from(vec![
            Span::styled(fit(name, self.name_width) + " ", style),
            Span::styled("■".repeat(full), if style == DIM { DIM } else { colour }),
            Span::styled("·".repeat(self.bar_width - full), DIM),
            Span::styled(format!(" {:>6}/{:6}", short_count(used), short_count(most)), style),
            Span::styled(fit(&format!(" {note}"), self.note_width), DIM),
        ])
    }
}
