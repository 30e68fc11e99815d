//! The daemon's descriptors and memory.
//!
//! Invariant: clients and work in flight each have a share of the descriptors, so neither can make the other fail.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Notify;

use crate::services::threads::blocking;

/// Commands inherit the limit, and some programs go through every descriptor that it allows.
const WANTED_DESCRIPTORS: u64 = 16_384;
/// For the journal, the threads that read files, idle connections to models and MCP servers.
const RESERVED_DESCRIPTORS: u64 = 192;
const MIN_SHARE: u64 = 16;
/// Work that comes sooner than this reuses the memory.
const RELEASE_DELAY: Duration = Duration::from_millis(1500);

/// Raises the soft limit as far as is allowed and of use.
pub(super) fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED_DESCRIPTORS, |maximum| maximum.min(WANTED_DESCRIPTORS));
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// How many descriptors the clients may hold, and the calls in flight as many again.
pub(super) fn descriptor_share() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(WANTED_DESCRIPTORS);
    (limit.saturating_sub(RESERVED_DESCRIPTORS) / 2).max(MIN_SHARE) as usize
}

/// Gives freed memory back to the system after work. It does not wake while there is none.
pub(super) async fn release_memory(work_ended: &Notify) {
    loop {
        work_ended.notified().await;
        tokio::time::sleep(RELEASE_DELAY).await;
        let _ = blocking(trim_heap).await;
    }
}

/// glibc returns only the top of a heap by itself, so one small allocation can pin all that a burst has used.
#[allow(unsafe_code, reason = "no crate wraps this call")]
fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
