//! What one run's failed model call means for the other runs of that provider.
//!
//! Invariant: it only delays a call or moves it to a failover. Nothing here fails a run, and a restart forgets it all.

use std::collections::HashMap;
use std::sync::Mutex;

use lev_core::{Failure, FailureKind, ModelChoice, PATIENCE_MS};

use super::clock::now_ms;
use super::threads::locked;

const FIRST_PAUSE_MS: i64 = 400;
const MAX_PAUSE_MS: i64 = 30_000;
/// A longer `Retry-After` holds only the run that got it, since another may have another key.
const MAX_ASKED_PAUSE_MS: u64 = 300_000;
/// After this many pauses in a row, a run that has a failover takes it.
const PAUSES_BEFORE_FAILOVER: u32 = 3;
/// How long after its last pause a failure still counts.
const MEMORY_MS: i64 = 30_000;

/// The providers whose calls have lately failed, by name.
#[derive(Default)]
pub(crate) struct Backoff(Mutex<HashMap<String, Outage>>);

struct Outage {
    /// The end of the present pause.
    until_ms: i64,
    /// The pauses since the provider last answered. Calls that fail during one pause do not add to them.
    pauses: u32,
    model: String,
    why: String,
}

/// What a run should do about its next model call.
pub(crate) enum Advice {
    Call,
    Wait { until_ms: i64, why: String },
    FailOver { why: String },
}

impl Backoff {
    pub fn note_answer(&self, model: &ModelChoice) {
        let mut outages = locked(&self.0);
        // An answer that was under way when the pause began does not end it.
        if outages.get(&model.provider).is_some_and(|outage| now_ms() >= outage.until_ms) {
            outages.remove(&model.provider);
        }
    }

    pub fn note_failure(&self, model: &ModelChoice, failure: &Failure) {
        let retry_after_ms = if let FailureKind::Transient { retry_after_ms } = failure.kind {
            retry_after_ms
        } else if matches!(failure.kind, FailureKind::Unreachable) {
            None
        } else {
            return;
        };

        let mut outages = locked(&self.0);
        let now = now_ms();
        let recent = outages.get(&model.provider).filter(|outage| now < outage.until_ms + MEMORY_MS);
        let paused_until_ms = recent.map_or(0, |outage| outage.until_ms);
        let earlier_pauses = recent.map_or(0, |outage| outage.pauses);

        let is_new_pause = now >= paused_until_ms;
        let pause_ms = match retry_after_ms {
            Some(asked) => asked.min(MAX_ASKED_PAUSE_MS).cast_signed(),
            None if is_new_pause => (FIRST_PAUSE_MS << earlier_pauses.min(16)).min(MAX_PAUSE_MS),
            None => 0,
        };
        let outage = Outage {
            until_ms: paused_until_ms.max(now + pause_ms),
            pauses: earlier_pauses + u32::from(is_new_pause),
            model: model.model.clone(),
            why: failure.message.clone(),
        };
        outages.insert(model.provider.clone(), outage);
    }

    pub fn advise(&self, model: &ModelChoice, failover: Option<&ModelChoice>) -> Advice {
        let outages = locked(&self.0);
        let now = now_ms();
        let Some(outage) = outages.get(&model.provider) else { return Advice::Call };
        if now >= outage.until_ms {
            return Advice::Call;
        }

        let is_down = outage.pauses >= PAUSES_BEFORE_FAILOVER || outage.until_ms - now > PATIENCE_MS.cast_signed();
        let failover_helps =
            failover.is_some_and(|next| next.provider != model.provider || outage.model == model.model);
        if is_down && failover_helps {
            Advice::FailOver { why: outage.why.clone() }
        } else {
            Advice::Wait { until_ms: outage.until_ms, why: outage.why.clone() }
        }
    }
}
