//! Handles the keys that let a run go on which lev has paused.

use std::time::{Duration, Instant};

use lev_client::transcript::ForcedPause;
use lev_protocol::{Budget, Limit, RunId};

use super::answers::why_ignored;
use super::open_prompt;
use crate::commands::DaemonCommand;
use crate::dash::{Dash, Dialog, Notice, PromptPurpose};
use crate::inbox::{AnswerLock, ItemId};

/// Answers the inbox's selected pause as the key says. Every key starts its delay again.
pub(super) fn answer_with(dash: &mut Dash, pause: ForcedPause, key: char, at: Instant) {
    let lock = dash.inbox.lock(at);
    dash.inbox.restart_delay(at);
    match key {
        'r' | 'x' if lock == AnswerLock::Fresh => dash.notice = Some(Notice::Failed(why_ignored(key, lock))),
        'r' => lift(dash, pause),
        'x' => dash.dialog = Some(Dialog::Cancel(pause.run)),
        _ => dash.notice = Some(Notice::Failed(format!("`{key}` is no answer to a pause; r lets the run go on"))),
    }
}

/// Resumes the run, or first asks for a new total if it has reached a limit.
pub(super) fn lift(dash: &mut Dash, pause: ForcedPause) {
    match pause.waiting.limit {
        Some(limit) => open_prompt(dash, PromptPurpose::Limit(pause.run, limit), ""),
        None => resume(dash, pause.run, Budget::default()),
    }
}

pub(super) fn resume(dash: &mut Dash, run: RunId, budget: Budget) {
    dash.inbox.set_answered(&ItemId::Pause(run.clone()), true);
    dash.commands.push(DaemonCommand::Resume(run, budget));
}

/// Reads a typed total as a budget with that one limit. A bare number for a time counts seconds.
pub(super) fn read_total(limit: Limit, text: &str) -> Result<Budget, String> {
    let text = text.trim();
    let refusal = |wanted: &str| format!("`{text}` is not {wanted}");
    let mut budget = Budget::default();
    match limit {
        Limit::Cost => {
            let dollars = text.trim_start_matches('$').parse();
            budget.max_cost_usd = Some(dollars.map_err(|_| refusal("an amount of dollars, such as 2.50"))?);
        }
        Limit::Tokens => {
            budget.max_tokens = Some(text.parse().map_err(|_| refusal("a number of tokens, such as 500000"))?);
        }
        Limit::Time => {
            let time = match text.parse() {
                Ok(seconds) => Duration::from_secs(seconds),
                Err(_) => humantime::parse_duration(text).map_err(|_| refusal("a duration, such as 90m"))?,
            };
            budget.max_time_ms = Some(u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
        }
    }
    budget.check().map_err(|error| error.sentence())
}
