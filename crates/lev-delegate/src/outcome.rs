//! Words a failed turn for the user, with the fix where the failure shows one.

use jiff::Timestamp;
use lev_core::{AgentReport, UsageLimit};
use lev_process::{ProcessEnding, ProcessExit};
use lev_protocol::text::head_and_tail;

use crate::AgentTurn;
use crate::state::TurnState;
use crate::usage_limit::{self, ReportedLimit};

const MAX_ERROR_BYTES: usize = 3000;
/// What an agent says when it is not signed in, in lower case.
const SIGNS_OF_NO_SIGN_IN: &[&str] =
    &["401", "unauthor", "authenticat", "api key", "api_key", "auth method", "login", "log in"];
/// What an agent says when it has lost the conversation that it was to resume, in lower case.
const SIGNS_OF_LOST_SESSION: &[&str] = &[
    "no conversation found",
    "no rollout found",
    "no session found",
    "session not found",
    "resource not found",
    "invalid session identifier",
    "no previous sessions",
];

/// Reports how the turn has ended. Standard error is heeded only if the stream gave no outcome.
pub(crate) fn report(started: &AgentTurn, exit: &ProcessExit, turn: &mut TurnState) {
    let AgentTurn { run, adapter, options, .. } = started;
    let name = &adapter.name;
    let ending = describe(&exit.ending);
    let limit = usage_limit_of(started, turn);
    let why = match turn.outcome.take() {
        Some(Ok(())) => return turn.reports.push(AgentReport::Ended(Ok(()))),
        Some(Err(why)) => format!("{name} failed: {why}"),
        None if let Some(cause) = cause_in_lev(&exit.ending) => {
            format!(
                "{cause} while {name} worked, so it may have done all, part or none of the task; check that, and \
                 then send `lev msg {run} TEXT`"
            )
        }
        None if exit.diagnostics.is_empty() => format!("{name} {ending} before it finished its turn"),
        None => format!("{name} {ending} before it finished its turn; it said: {}", exit.diagnostics),
    };
    let mut error = match head_and_tail(&why, MAX_ERROR_BYTES) {
        Some((head, tail)) => format!("{head} … {tail}"),
        None => why.clone(),
    };

    if let Some(ReportedLimit { resets_at_ms }) = limit {
        return turn.reports.push(AgentReport::AtUsageLimit(UsageLimit { error, resets_at_ms }));
    }

    let lower_case = why.to_lowercase();
    let shows = |signs: &[&str]| signs.iter().any(|sign| has_words(&lower_case, sign));
    let failed_to_resume = options.session.is_some() && turn.session.is_none();
    if failed_to_resume && shows(SIGNS_OF_LOST_SESSION) {
        turn.reports.push(AgentReport::Session(None));
        error += "; the next message starts a new conversation";
    } else if shows(SIGNS_OF_NO_SIGN_IN) {
        error += &format!("; to sign in, {}", adapter.sign_in.as_deref().unwrap_or("run that agent by itself"));
    }

    let end = if turn.is_out_of_money { AgentReport::OutOfMoney(error) } else { AgentReport::Ended(Err(error)) };
    turn.reports.push(end);
}

/// The usage limit at which the agent says that its turn has failed, if it does.
fn usage_limit_of(started: &AgentTurn, turn: &TurnState) -> Option<ReportedLimit> {
    let Some(Err(failure)) = &turn.outcome else { return None };
    let is_limit = turn.usage_limit.is_some() || usage_limit::is_named_in(failure);
    if !is_limit || turn.is_halted || turn.is_out_of_money {
        return None;
    }
    let in_words = || {
        let zone = usage_limit::zone_of(started.command.env.get("TZ").map(String::as_str));
        Some(usage_limit::stated_reset(failure, &Timestamp::now().to_zoned_datetime(zone))?.as_millisecond())
    };
    Some(ReportedLimit { resets_at_ms: turn.usage_limit.and_then(|limit| limit.resets_at_ms).or_else(in_words) })
}

/// Why lev itself has ended the agent in the middle of its work, if it has.
fn cause_in_lev(ending: &ProcessEnding) -> Option<&'static str> {
    match ending {
        ProcessEnding::ShutDown => Some("lev was stopped"),
        ProcessEnding::Abandoned => Some("lev was stopped for too long"),
        _ => None,
    }
}

fn describe(ending: &ProcessEnding) -> String {
    match ending {
        ProcessEnding::Exited(code) => format!("exited with status {code}"),
        ProcessEnding::Signalled(signal) => format!("was ended by signal {signal}"),
        ProcessEnding::NotStarted(why) => format!("could not be started: {why}"),
        ProcessEnding::Stopped | ProcessEnding::TimedOut | ProcessEnding::ShutDown | ProcessEnding::Abandoned => {
            "was stopped".into()
        }
        ProcessEnding::OutputOverLimit => "printed over 1 GiB, and was stopped".into(),
        ProcessEnding::InputUnread => "does not read its input, and was stopped".into(),
        ProcessEnding::Lost => "was ended from outside".into(),
    }
}

/// Whether a word of `text` starts with `sign` and has no digit next, so that `401` is not found in an id or a count.
fn has_words(text: &str, sign: &str) -> bool {
    text.match_indices(sign).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric) && !text[at + sign.len()..].starts_with(char::is_numeric)
    })
}
