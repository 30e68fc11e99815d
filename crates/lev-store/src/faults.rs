//! Faults that a test can ask for. They do nothing without the feature `crash-points`, which no release has.

use std::sync::atomic::{AtomicU64, Ordering};

fn asked(variable: &str) -> Option<String> {
    cfg!(feature = "crash-points").then(|| std::env::var(variable).ok())?
}

/// Ends the process after its `LEV_CRASH_AFTER_COMMITS`-th commit, before anything follows from that commit.
pub(crate) fn crash_if_asked() {
    static COMMITS: AtomicU64 = AtomicU64::new(0);
    let is_reached = |limit| limit == (COMMITS.fetch_add(1, Ordering::Relaxed) + 1).to_string();
    if asked("LEV_CRASH_AFTER_COMMITS").is_some_and(is_reached) {
        std::process::exit(137);
    }
}

/// Panics if `LEV_PANIC_AT` is `place`, a colon and the task of the run at hand.
pub fn panic_if_asked(place: &str, task: &str) {
    assert!(asked("LEV_PANIC_AT").is_none_or(|at| at != format!("{place}:{task}")), "LEV_PANIC_AT asked for this");
}
