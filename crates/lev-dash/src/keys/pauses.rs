//! Handles the keys that let a run go on which lev has paused.

use std::time::Instant;

use lev_client::transcript::ForcedPause;
use lev_protocol::{Budget, RunId};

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
