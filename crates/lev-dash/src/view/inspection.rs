//! A run's stage graph, and the bars of its context.

use lev_protocol::Inspection;
use lev_protocol::text::counted;
use ratatui::text::{Line, Span};

use crate::runs::tokens;
use crate::text::{ACCENT, ATTENTION, BAD, BOLD, DIM, GOOD, PLAIN, Row, amount, fit, marked};

/// From this width on there is room for descriptions and kinds.
const DETAIL_WIDTH: usize = 70;

/// Each stage with the edges that leave it, and the row of the current stage.
pub fn stages(inspection: &Inspection, width: usize) -> (Vec<Row>, usize) {
    let (mut rows, mut current) = (Vec::new(), 0);
    for stage in &inspection.stages {
        let (mark, style) = match stage.totals.visits {
            _ if stage.current => ("●", ACCENT.patch(BOLD)),
            0 => ("○", DIM),
            _ => ("✓", GOOD),
        };
        let totals = match stage.totals.visits {
            0 => String::new(),
            visits => format!("{}, {} tokens", counted(visits as usize, "visit"), amount(tokens(stage.totals.usage))),
        };
        let about = if width >= DETAIL_WIDTH { fit(&stage.description, width - 44) } else { String::new() };
        current = if stage.current { rows.len() } else { current };
        let name = Span::styled(format!("{mark} {} ", fit(&stage.name, 15)), style);
        rows.push(Line::from(vec![name, Span::styled(format!("{totals:25} {about}"), DIM)]));
        for (number, edge) in stage.edges.iter().enumerate() {
            let leads_there = |to: usize| inspection.stages.get(to).is_some_and(|to| to.name == edge.to);
            let taken =
                inspection.path.windows(2).filter(|step| step[0] == stage.index && leads_there(step[1])).count();
            let corner = if number + 1 == stage.edges.len() { '└' } else { '├' };
            let times = if taken > 0 { format!(", taken {taken}×") } else { String::new() };
            let words = format!("{corner}─→ {} {}{times}", fit(&edge.to, 13), edge.condition);
            rows.push(Line::styled(fit(&words, width), if taken > 0 { PLAIN } else { DIM }));
        }
    }
    (rows, current)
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
    let (name_width, note_width) = if width >= DETAIL_WIDTH { (22, 23) } else { (13, 0) };
    let cells = width.saturating_sub(name_width + note_width + 15).min(60);
    let bar = |name: &str, style, used: u64, most: u64, note: &str| {
        let share = (used as f64 / most.max(1) as f64).min(1.0);
        let full = (share * cells as f64).ceil() as usize;
        let colour = match share {
            0.95.. => BAD,
            0.8.. => ATTENTION,
            _ => GOOD,
        };
        Line::from(vec![
            Span::styled(fit(name, name_width) + " ", style),
            Span::styled("■".repeat(full), if style == DIM { DIM } else { colour }),
            Span::styled("·".repeat(cells - full), DIM),
            Span::styled(format!(" {:>6}/{:6}", amount(used), amount(most)), style),
            Span::styled(fit(&format!(" {note}"), note_width), DIM),
        ])
    };
    let regions = inspection.regions.iter().map(|region| {
        let (style, note) = if region.hidden { (DIM, "hidden in this stage") } else { (PLAIN, &*region.kind) };
        bar(&region.name, style, region.used_tokens, region.budget_tokens, note)
    });
    std::iter::once(bar("window", BOLD, inspection.used_tokens, inspection.window_tokens, "")).chain(regions).collect()
}
