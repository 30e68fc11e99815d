//! The stream formats of other agents. A [`Dialect`] reads one of them, and does no I/O.
//!
//! Invariant: a line that a dialect does not know is skipped, and all that is kept between lines has a bound.

mod acp;
mod calls;
mod claude;
mod codex;
mod gemini;
mod pi;
#[cfg(test)]
mod tests;
mod usage;

use lev_core::{AgentAccess, AgentReport};
use serde_json::Value;

use crate::state::TurnState;
use crate::{Adapter, StreamFormat, TurnOptions};

/// The steps of a plan beyond this are dropped.
const MAX_PLAN_STEPS: usize = 100;

/// The reader of one stream format, for one turn.
pub(crate) trait Dialect: Send {
    /// Reads one line of the agent's output into `turn`.
    fn read(&mut self, event: &Value, turn: &mut TurnState);

    /// Answers a question that the dialect has reported. Without a `refusal`, the call is allowed.
    fn answer(&mut self, _ask: &str, _refusal: Option<&str>, _turn: &mut TurnState) {}
}

/// Makes the adapter's dialect, and queues in `turn` what the agent must be sent first.
pub(crate) fn open(adapter: &Adapter, options: &TurnOptions, turn: &mut TurnState) -> Box<dyn Dialect> {
    if !adapter.can_ask() && adapter.reads_prompt() {
        turn.input.clone_from(&options.prompt);
    }

    let mode = adapter.mode_name(options.access);
    turn.mode = mode.map(str::to_owned);
    let narrow_modes = [AgentAccess::Ask, AgentAccess::Plan].into_iter().filter_map(|access| adapter.mode_name(access));
    turn.narrow_modes = narrow_modes.map(str::to_owned).collect();

    if let Some(mode) = mode
        && options.access == AgentAccess::Ask
        && !adapter.can_ask()
        && options.session.is_none()
    {
        let name = &adapter.name;
        turn.notice(&format!(
            "{name} cannot ask for approvals, so it can do only what its mode `{mode}` allows; \
             for more, use --yolo or an agent that asks"
        ));
    }
    if mode.is_none() || !adapter.format.reports_mode() {
        turn.reports.push(AgentReport::Unverified);
    }

    match adapter.format {
        StreamFormat::Claude => Box::new(claude::Claude::open(&options.prompt, turn)),
        StreamFormat::ClaudeLike => Box::new(claude::Claude::default()),
        StreamFormat::Codex => Box::new(codex::Codex),
        StreamFormat::Gemini => Box::new(gemini::Gemini),
        StreamFormat::Pi => Box::new(pi::Pi::default()),
        StreamFormat::Acp => Box::new(acp::Acp::open(adapter, options, turn)),
    }
}
