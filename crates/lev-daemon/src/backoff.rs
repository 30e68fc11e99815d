//! What one run's failed model call means for the other runs of that provider.
//!
//! Invariant: it only delays a call or moves it to a failover. Nothing here fails a run, and a restart forgets it all.

use std::collections::HashMap;
use std::sync::Mutex;

use lev_core::{Failure, FailureKind, ModelChoice, PATIENCE_MS};

use crate::world::{locked, now_ms};

const FIRST_PAUSE_MS: i64 = 400;
const MAX_PAUSE_MS: i64 = 30_000;
/// A longer `Retry-After` holds only the run that got it, since another may have another key.
const MAX_ASKED_PAUSE_MS: i64 = 300_000;
/// After this many pauses in a row, a run that has a failover takes it.
const PATIENCE_PAUSES: u32 = 3;
/// How long after its last pause a failure still counts.
const MEMORY_MS: i64 = 30_000;

#[derive(Default)]
pub(crate) struct Backoff(Mutex<HashMap<String, Trouble>>);

struct Trouble {
    until_ms: i64,
    /// Since the provider last answered. Calls that fail during one pause do not add to them.
    pauses: u32,
    model: String,
    why: String,
}

pub(crate) enum Advice {
    Call,
    Wait { until_ms: i64, why: String },
    FailOver { why: String },
}

impl Backoff {
    /// `failure` is `None` for a call that was answered.
    pub fn note(&self, model: &ModelChoice, failure: Option<&Failure>) {
        let (mut troubles, now) = (locked(&self.0), now_ms());
        let known = troubles.get(&model.provider).filter(|it| now < it.until_ms + MEMORY_MS);
        let (until_ms, pauses) = known.map_or((0, 0), |it| (it.until_ms, it.pauses));
        match failure {
            Some(Failure {
                kind: kind @ (FailureKind::Transient { .. } | FailureKind::Unreachable), message, ..
            }) => {
                let retry_after_ms =
                    if let FailureKind::Transient { retry_after_ms } = kind { *retry_after_ms } else { None };
                let own = (FIRST_PAUSE_MS << pauses.min(16)).min(MAX_PAUSE_MS);
                let asked = retry_after_ms.map(|asked| asked.min(MAX_ASKED_PAUSE_MS.cast_unsigned()).cast_signed());
                let is_new = now >= until_ms;
                let until_ms = until_ms.max(now + asked.unwrap_or(if is_new { own } else { 0 }));
                let (pauses, why) = (pauses + u32::from(is_new), message.clone());
                troubles.insert(model.provider.clone(), Trouble { until_ms, pauses, model: model.model.clone(), why });
            }
            // An answer that was under way when the pause began does not end it.
            None if now >= until_ms => drop(troubles.remove(&model.provider)),
            None | Some(_) => {}
        }
    }

    pub fn advise(&self, model: &ModelChoice, failover: Option<&ModelChoice>) -> Advice {
        let (troubles, now) = (locked(&self.0), now_ms());
        let Some(trouble) = troubles.get(&model.provider).filter(|it| now < it.until_ms) else { return Advice::Call };
        let is_down = trouble.pauses >= PATIENCE_PAUSES || trouble.until_ms - now > PATIENCE_MS.cast_signed();
        match failover {
            Some(next) if is_down && (next.provider != model.provider || trouble.model == model.model) => {
                Advice::FailOver { why: trouble.why.clone() }
            }
            _ => Advice::Wait { until_ms: trouble.until_ms, why: trouble.why.clone() },
        }
    }
}
