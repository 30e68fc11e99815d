//! Limits the memory of work that a library does without counting it, before it can take the daemon down.
//!
//! Rhai limits the size of each value. It limits neither their sum nor what closures capture, so a script within all of
//! its limits can hold 100,000 strings of 16 MiB. The HTML parser has no limits at all.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

const MAX_GROWTH_BYTES: u64 = 1 << 30;
const CHECK_INTERVAL_MS: u64 = 10;

/// A limit on how much the whole process may grow while one piece of work runs. It holds only on Linux.
pub(crate) struct MemoryLimit {
    max_bytes: u64,
    started: Instant,
    /// When the memory was last measured, counted from `started`.
    checked_ms: AtomicU64,
}

impl MemoryLimit {
    pub fn from_now() -> Self {
        Self { max_bytes: resident_bytes() + MAX_GROWTH_BYTES, started: Instant::now(), checked_ms: AtomicU64::new(0) }
    }

    /// Fails while the process is over the limit. It is cheap enough to call at every step.
    pub fn check(&self) -> Result<(), &'static str> {
        let now_ms = self.started.elapsed().as_millis() as u64;
        if now_ms < self.checked_ms.load(Ordering::Relaxed) + CHECK_INTERVAL_MS {
            return Ok(());
        }
        if resident_bytes() > self.max_bytes {
            return Err("it went over the limit of 1 GiB of memory");
        }
        self.checked_ms.store(now_ms, Ordering::Relaxed);
        Ok(())
    }
}

fn resident_bytes() -> u64 {
    crate::information::system_bytes("/proc/self/status", "VmRSS:").unwrap_or(0)
}
