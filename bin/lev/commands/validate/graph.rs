//! Every way out of every stage, the implied ones included.

use lev_blueprint::{Blueprint, Condition};
use serde::Serialize;

use crate::terminal;

/// One way out of a stage.
#[derive(Serialize)]
pub struct Edge<'a> {
    from: &'a str,
    /// `None` is the end of the run.
    to: Option<&'a str>,
    /// An edge's condition, or `merge`, `worker_stage`, `worker_agent` or `worker_query`.
    when: &'static str,
    gated: bool,
}

/// All edges, by stage and in the order of the file.
pub fn edges(blueprint: &Blueprint) -> Vec<Edge<'_>> {
    let mut edges = Vec::new();
    for (index, (from, stage)) in blueprint.stages.iter().enumerate() {
        let always = Condition::Always.as_str();
        let implied = [
            ("worker_stage", stage.worker_stage.as_deref()),
            ("worker_agent", stage.worker_agent.as_deref()),
            ("worker_query", stage.worker_query.as_deref()),
            ("merge", stage.merges_into()),
            (always, blueprint.falls_through_to(index)),
        ];
        let plain = |when, to| Edge { from, to, when, gated: false };
        edges.extend(implied.into_iter().filter(|(_, to)| to.is_some()).map(|(when, to)| plain(when, to)));
        for (to, edge) in stage.edges() {
            let gated = edge.gate.is_some() && edge.condition == Condition::Always;
            edges.push(Edge { gated, ..plain(edge.condition.as_str(), Some(to)) });
        }
        if blueprint.may_end_at(index) {
            edges.push(plain(always, None));
        }
    }
    edges
}

pub fn show(blueprint: &Blueprint) {
    let (entry, _) = blueprint.stage(blueprint.entry_stage());
    let mut last = None;
    let rows = edges(blueprint).into_iter().map(|Edge { from, to, when, gated }| {
        let is_first = last.replace(from) != Some(from);
        let stage = if is_first { format!("{} {from}", if from == entry { '*' } else { ' ' }) } else { String::new() };
        let when = if gated {
            "past its gate"
        } else if when == Condition::Always.as_str() {
            ""
        } else {
            when
        };
        [stage, format!("→ {}", to.unwrap_or("(end)")), when.to_owned()]
    });
    terminal::table(["  STAGE", "NEXT", "WHEN"], rows);
    terminal::line("");
}
