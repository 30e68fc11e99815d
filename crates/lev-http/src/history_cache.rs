//! Keeps the histories of long threads as they were last read, so that a request reads only what has happened since.
//!
//! Invariant: the cache only saves time. Its reader still asks the daemon for the thread, and for all later events.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use lev_protocol::{Cursor, RunId};

use crate::history::History;

/// The size of the cache. Beyond it, the histories that were used longest ago are dropped.
const MAX_BYTES: usize = 128 << 20;

/// A thread's history up to a cursor, from which a subscription can go on.
pub struct CachedHistory {
    pub history: History,
    pub cursor: Cursor,
    /// The size of the events up to the cursor, which is more than the history keeps of them.
    pub bytes: usize,
}

impl CachedHistory {
    pub fn at_start(run: &RunId) -> Self {
        Self { history: History::new(run.clone()), cursor: Cursor::default(), bytes: 0 }
    }

    fn copy(&self) -> Self {
        Self { history: self.history.committed(), cursor: self.cursor.clone(), bytes: self.bytes }
    }
}

/// The cached history of each root run. The one that was used last comes first.
#[derive(Default)]
pub struct HistoryCache(Mutex<VecDeque<(RunId, CachedHistory)>>);

impl HistoryCache {
    pub fn get(&self, run: &RunId) -> Option<CachedHistory> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let position = kept.iter().position(|(id, _)| id == run)?;
        let (id, cached) = kept.remove(position)?;
        let copy = cached.copy();
        kept.push_front((id, cached));
        Some(copy)
    }

    pub fn keep(&self, run: &RunId, cached: CachedHistory) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|(id, _)| id != run);
        if cached.bytes <= MAX_BYTES {
            kept.push_front((run.clone(), cached));
        }
        let mut total: usize = kept.iter().map(|(_, cached)| cached.bytes).sum();
        while total > MAX_BYTES
            && let Some((_, oldest)) = kept.pop_back()
        {
            total -= oldest.bytes;
        }
    }
}
