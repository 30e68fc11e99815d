//! The histories of long threads as they were last read, so that a request reads only what has happened since.
//!
//! Invariant: a bookmark only saves time. Its reader still asks the daemon for the thread, and for all later events.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use lev_protocol::{Cursor, RunId};

use crate::history::History;

/// Beyond it, the bookmarks that were used longest ago are dropped.
const MAX_BYTES: usize = 128 << 20;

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

/// The one that was used last comes first.
#[derive(Default)]
pub struct HistoryCache(Mutex<VecDeque<(RunId, CachedHistory)>>);

impl HistoryCache {
    pub fn get(&self, run: &RunId) -> Option<CachedHistory> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let position = kept.iter().position(|(id, _)| id == run)?;
        kept.make_contiguous()[..=position].rotate_right(1);
        Some(kept[0].1.copy())
    }

    pub fn keep(&self, run: &RunId, cached: CachedHistory) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|(id, _)| id != run);
        if cached.bytes <= MAX_BYTES {
            kept.push_front((run.clone(), cached));
        }
        let mut total = 0;
        kept.retain(|(_, cached)| {
            total += cached.bytes;
            total <= MAX_BYTES
        });
    }
}
