//! What becomes of a turn whose agent has used up its plan: another listed agent takes over, or the run waits.
//!
//! Invariant: an agent that is refused again, with no work in between, is left alone for longer each time, whatever
//! reset it states. Only the user can have it tried sooner.

use std::collections::BTreeMap;

use lev_protocol::{CallStatus, WaitReason};

use crate::run::phase::Hold;
use crate::{Event, ExternalEvent, Need, Run, Step, Tick, UsageLimit};

const MINUTE_MS: i64 = 60_000;
/// The wait for an agent that states no reset. It doubles with each refusal, up to [`MAX_BACKOFF_MS`].
const FIRST_BACKOFF_MS: i64 = MINUTE_MS;
const MAX_BACKOFF_MS: i64 = 60 * MINUTE_MS;
/// No plan has a longer period than a month, so a later reset has been misread.
const MAX_STATED_WAIT_MS: i64 = 32 * 24 * 60 * MINUTE_MS;

/// The agents that have been refused in this turn, and have done no work since.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct UsageLimits(BTreeMap<String, Refusals>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Refusals {
    count: u32,
    first_at_ms: i64,
    /// When the agent may be tried again.
    until_ms: i64,
}

impl UsageLimits {
    pub fn note(&mut self, agent: &str, at_ms: i64, until_ms: i64) {
        let refusals = self.0.entry(agent.to_owned()).or_insert(Refusals { count: 0, first_at_ms: at_ms, until_ms });
        refusals.count += 1;
        refusals.until_ms = until_ms;
    }

    pub fn forget(&mut self, agent: &str) {
        self.0.remove(agent);
    }

    fn holds_back(&self, agent: &str, now_ms: i64) -> bool {
        self.0.get(agent).is_some_and(|refusals| refusals.until_ms > now_ms)
    }

    /// When an agent that has just been refused may be tried again.
    fn next_try_ms(&self, agent: &str, resets_at_ms: Option<i64>, now_ms: i64) -> i64 {
        let earlier_refusals = self.0.get(agent).map_or(0, |refusals| refusals.count);
        let backoff_ms = FIRST_BACKOFF_MS.saturating_mul(2_i64.saturating_pow(earlier_refusals)).min(MAX_BACKOFF_MS);
        match resets_at_ms.filter(|at_ms| (now_ms + 1..=now_ms + MAX_STATED_WAIT_MS).contains(at_ms)) {
            Some(stated_ms) if earlier_refusals == 0 => stated_ms,
            Some(stated_ms) => stated_ms.max(now_ms + backoff_ms),
            None => now_ms + backoff_ms,
        }
    }
}

/// A wait in its two largest units, such as `2h 5m`. It is rounded up to the minute.
fn describe_wait(ms: i64) -> String {
    let minutes = (ms + MINUTE_MS - 1) / MINUTE_MS;
    let hours = minutes / 60;
    match hours {
        0 => format!("{minutes}m"),
        1..24 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{}d {}h", hours / 24, hours % 24),
    }
}

impl Run {
    fn usage_limits(&self) -> &UsageLimits {
        &self.external().turn.limits
    }

    /// Leaves the turn open for the next process, whichever agent's that is.
    pub(super) fn take_usage_limit(&self, limit: UsageLimit, tick: Tick) -> Vec<Event> {
        let agent = &self.launch().agent;
        let until_ms = self.usage_limits().next_try_ms(agent, limit.resets_at_ms, tick.now_ms);
        if self.is_cancelling() {
            return self.end_agent_turn(CallStatus::Cancelled, Ok(()));
        }
        if self.would_outwait_parent(until_ms, tick) {
            return self.end_agent_turn(CallStatus::OutcomeUnknown, Err(limit.error));
        }
        let mut events = self.interrupt_agent("your usage limit, which should be over now");
        events.push(Event::Noticed { text: limit.error });
        events.push(Event::External(ExternalEvent::LimitReached { until_ms }));
        events
    }

    /// Whether the run is a delegate that would wait for longer than its parent lets it work. The parent can do better.
    fn would_outwait_parent(&self, until_ms: i64, tick: Tick) -> bool {
        let Some(timeout_secs) = self.via().and_then(|via| via.timeout_secs) else { return false };
        let refusals = self.usage_limits().0.get(&self.launch().agent);
        let since_ms = refusals.map_or(tick.now_ms, |refusals| refusals.first_at_ms);
        until_ms - since_ms > i64::from(timeout_secs) * 1000
    }

    /// The step of a run whose agent may not be tried yet: a handover, or else a pause.
    pub(super) fn usage_limit_step(&self, tick: Tick) -> Option<Step> {
        let is_held_back = |agent: &str| self.usage_limits().holds_back(agent, tick.now_ms);
        let current = &self.launch().agent;
        if !is_held_back(current) {
            return None;
        }
        let listed = &self.via()?.listed;
        if let Some(next) = listed.iter().find(|agent| !is_held_back(agent)) {
            let text = format!("{current} is at its usage limit, so {next} takes over");
            let handover = ExternalEvent::HandedOver { to: next.clone() };
            return Some(Step::Emit(vec![Event::Noticed { text }, Event::External(handover)]));
        }

        let fact = match listed.split_last() {
            Some((last, others)) => format!("{} and {last} are at their usage limits", others.join(", ")),
            None => format!("{current} is at its usage limit"),
        };
        let wait = describe_wait(self.usage_limit_ends_at_ms()? - tick.now_ms);
        let problem = format!("{fact}, so the run waits {wait} and then goes on by itself");
        Some(Step::Emit(vec![Event::paused(WaitReason::UsageLimit, problem)]))
    }

    /// The earliest time at which one of the agents that were refused may be tried again.
    pub(crate) fn usage_limit_ends_at_ms(&self) -> Option<i64> {
        self.usage_limits().0.values().map(|refusals| refusals.until_ms).min()
    }

    pub(crate) fn is_parked_at_usage_limit(&self) -> bool {
        matches!(self.hold(), Some(Hold::Paused(Some(waiting))) if waiting.reason == WaitReason::UsageLimit)
    }

    /// The step of a run that is parked at a usage limit.
    pub(super) fn await_reset(&self, tick: Tick) -> Step {
        match self.usage_limit_ends_at_ms() {
            Some(at_ms) if at_ms > tick.now_ms => Step::Need(Need::Time { at_ms }),
            Some(_) | None => Step::Emit(vec![Event::Resumed]),
        }
    }

    /// The events of the user's resume, which has every agent tried at once.
    pub(crate) fn resume(&self, tick: Tick) -> Vec<Event> {
        if self.usage_limits().holds_back(&self.launch().agent, tick.now_ms) {
            return vec![Event::External(ExternalEvent::LimitsForgotten), Event::Resumed];
        }
        vec![Event::Resumed]
    }
}
