//! The time and the randomness that the core is handed, since it has neither.

use lev_core::Tick;

pub(crate) fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

pub(crate) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    // The fixed bits of a UUID lie at different places in its two halves.
    high ^ low
}

pub(crate) fn tick() -> Tick {
    Tick { now_ms: now_ms(), random: random() }
}
