//! Reads an agent's output with no process behind it.

use lev_core::{AgentAccess, AgentReport};

use crate::state::TurnState;
use crate::{Adapter, TurnOptions, dialect, json};

/// What a run would be told of a turn in which the agent printed `output` and had every question approved.
pub fn replay(adapter: &Adapter, output: &[u8]) -> Vec<AgentReport> {
    let options = TurnOptions {
        prompt: "Work.".into(),
        access: AgentAccess::Ask,
        model: None,
        effort: None,
        session: None,
        workdir: "/".into(),
        is_continuing: false,
        is_shell_ruled_out: false,
        cost_left_usd: None,
    };
    let mut turn = TurnState::default();
    let mut dialect = dialect::open(adapter, &options, &mut turn);
    let mut all = Vec::new();
    for line in output.split(|byte| *byte == b'\n') {
        if turn.outcome.is_some() {
            break;
        }
        dialect.read(&json::parse_line(line), &mut turn);
        for report in std::mem::take(&mut turn.reports) {
            if let AgentReport::Asked { ask, .. } = &report {
                dialect.answer(ask, None, &mut turn);
            }
            all.push(report);
        }
    }
    turn.end_reply();
    all.extend(turn.reports);
    all
}
