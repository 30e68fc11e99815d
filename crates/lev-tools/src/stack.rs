//! Gives code that works on untrusted data a large stack, and watches its memory.
//!
//! Running out of either ends the whole process, and the stacks of the runtime's threads are small.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

const MAX_GROWTH_BYTES: u64 = 1 << 30;
const MEMORY_CHECK_MS: u64 = 10;
/// Address space only: a page costs memory once it is used.
const STACK_BYTES: usize = 256 << 20;

/// Blocks until `work` is done. A panic in it becomes an error.
pub(crate) fn with_room<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("the parser broke down".into()))
    })
}

/// The growth of the whole process, which stands in for memory that a library does not count. Linux only.
pub(crate) struct Growth {
    started: Instant,
    base_bytes: u64,
    checked_ms: AtomicU64,
}

impl Growth {
    pub fn from_now() -> Self {
        Self { started: Instant::now(), base_bytes: resident_bytes(), checked_ms: AtomicU64::new(0) }
    }

    /// Cheap enough to ask at every step. Once it fails, it does so until the memory is given back.
    pub fn check(&self) -> Result<(), &'static str> {
        let now_ms = self.started.elapsed().as_millis() as u64;
        if now_ms >= self.checked_ms.load(Ordering::Relaxed) + MEMORY_CHECK_MS {
            if resident_bytes() > self.base_bytes + MAX_GROWTH_BYTES {
                return Err("it went over the limit of 1 GiB of memory");
            }
            self.checked_ms.store(now_ms, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn resident_bytes() -> u64 {
    crate::information::system_bytes("/proc/self/status", "VmRSS:").unwrap_or(0)
}
