//! The time and the randomness that the core is handed, since it has neither.

use std::time::{Duration, SystemTime};

use lev_core::Tick;

pub(crate) fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// A time from the journal, in the form that the times of files have.
pub(crate) fn system_time(at_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at_ms.cast_unsigned())
}

pub(crate) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    // The fixed bits of a UUID lie at different places in its two halves.
    high ^ low
}

pub(crate) fn tick() -> Tick {
    Tick { now_ms: now_ms(), random: random() }
}
