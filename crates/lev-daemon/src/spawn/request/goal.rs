//! Checks what a spawn says about its goal.
//!
//! Invariant: only the user gives a run a goal, because its check runs with no approval.

use lev_core::Goal;
use lev_protocol::{Error, Spawn};

use super::refused;
use crate::services::requester::Requester;

const DEFAULT_MAX_ROUNDS: u32 = 10;
const DEFAULT_TIMEOUT_MS: u64 = 30 * 60_000;
const MAX_TIMEOUT_MS: u64 = 24 * 3_600_000;
const MAX_COMMAND_BYTES: usize = 8 << 10;

/// The goal that the request gives its runs, if it gives one.
pub(super) fn of(requester: &Requester, request: &Spawn) -> Result<Option<Goal>, Error> {
    let Some(command) = &request.until else {
        if request.max_rounds.is_some() || request.check_timeout_ms.is_some() {
            return Err(refused("--max-rounds and --check-timeout are about a check")
                .with_hint("name one with --until COMMAND"));
        }
        return Ok(None);
    };
    requester.require_user("give a run a check with --until")?;
    if command.trim().is_empty() {
        return Err(
            refused("the command of --until is empty").with_hint("give one that exits with 0 when the work is done")
        );
    }
    if command.len() > MAX_COMMAND_BYTES || command.contains('\0') {
        return Err(refused("the command of --until is over 8 KiB or holds a NUL")
            .with_hint("put it in a script, and name that"));
    }
    let max_rounds = request.max_rounds.unwrap_or(DEFAULT_MAX_ROUNDS);
    if max_rounds == 0 {
        return Err(refused("--max-rounds is 0, so the check could never run").with_hint("give 1 or more"));
    }
    let timeout_ms = request.check_timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
    if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
        return Err(refused("--check-timeout must be more than 0 and at most 24h").with_hint("give a time such as 10m"));
    }
    Ok(Some(Goal { command: command.clone(), max_rounds, timeout_ms }))
}
