//! Faults that a test can ask for. They do nothing without the feature `crash-points`, which no release has.

use std::sync::atomic::{AtomicU64, Ordering};

fn asked(variable: &str) -> Option<String> {
    if cfg!(feature = "crash-points") { std::env::var(variable).ok() } else { None }
}

/// Ends the process after its `LEV_CRASH_AFTER_COMMITS`-th commit, before anything follows from that commit.
pub fn crash_if_asked() {
    static COMMITS: AtomicU64 = AtomicU64::new(0);
    crash_at_count("LEV_CRASH_AFTER_COMMITS", &COMMITS);
}

/// Ends the process after its `LEV_CRASH_AFTER_STEPS`-th step of work that the journal does not show, such as a write
/// of an undo.
pub fn crash_after_step_if_asked() {
    static STEPS: AtomicU64 = AtomicU64::new(0);
    crash_at_count("LEV_CRASH_AFTER_STEPS", &STEPS);
}

fn crash_at_count(variable: &str, counter: &AtomicU64) {
    let Some(limit) = asked(variable) else { return };
    let count = counter.fetch_add(1, Ordering::Relaxed) + 1;
    if limit == count.to_string() {
        std::process::exit(137);
    }
}

/// Panics if `LEV_PANIC_AT` is `place`, a colon and the task of the run at hand.
pub fn panic_if_asked(place: &str, task: &str) {
    if asked("LEV_PANIC_AT").is_some_and(|at| at == format!("{place}:{task}")) {
        panic!("LEV_PANIC_AT asked for this");
    }
}

/// How far the clock that schedules go by is from the system's, by `LEV_SCHEDULE_CLOCK_OFFSET_MS`.
pub fn schedule_clock_offset_ms() -> i64 {
    asked("LEV_SCHEDULE_CLOCK_OFFSET_MS").and_then(|offset| offset.parse().ok()).unwrap_or(0)
}
