//! Keeps what is known of each file that a run has looked at through an editor.
//!
//! Invariant: forgetting overwrites nothing. With no memory, a buffer and a disk that the run changed are kept apart.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use lev_protocol::RunId;
use lru::LruCache;

use super::rule::BufferState;

/// Beyond this, the least recently used are forgotten.
const MAX_BYTES: usize = 16 << 20;
/// What an entry is taken to need besides its text.
const ENTRY_BYTES: usize = 512;

/// The states of all buffers that runs have looked at.
///
/// There is one for the whole daemon, so that it outlasts an editor's connection.
pub struct BufferStates(Mutex<Cache>);

struct Cache {
    entries: LruCache<(RunId, PathBuf), BufferState>,
    bytes: usize,
}

fn size(state: &BufferState) -> usize {
    state.base.as_ref().map_or(0, |base| base.text.len()) + ENTRY_BYTES
}

impl Default for BufferStates {
    fn default() -> Self {
        Self(Mutex::new(Cache { entries: LruCache::unbounded(), bytes: 0 }))
    }
}

impl BufferStates {
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, run: &RunId, path: &Path) -> BufferState {
        self.cache().entries.get(&(run.clone(), path.to_owned())).cloned().unwrap_or_default()
    }

    /// The files in whose buffers the run has seen unsaved text.
    pub(super) fn unsaved(&self, run: &RunId) -> Vec<PathBuf> {
        let cache = self.cache();
        let entries = cache.entries.iter().filter(|((of, _), state)| of == run && state.unsaved.is_some());
        entries.map(|((_, path), _)| path.clone()).collect()
    }

    pub(super) fn put(&self, run: &RunId, path: &Path, state: BufferState) {
        let mut cache = self.cache();
        cache.bytes += size(&state);
        if let Some(replaced) = cache.entries.put((run.clone(), path.to_owned()), state) {
            cache.bytes -= size(&replaced);
        }
        while cache.bytes > MAX_BYTES
            && let Some((_, oldest)) = cache.entries.pop_lru()
        {
            cache.bytes -= size(&oldest);
        }
    }
}
