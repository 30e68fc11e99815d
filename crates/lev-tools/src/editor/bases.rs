//! Remembers, for each file of each run, the text that its buffer and the disk last had in common.
//!
//! Invariant: forgetting is safe. With no base, a buffer and a disk that both have changes are kept apart.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lev_protocol::RunId;
use lru::LruCache;

use super::rule::Base;

/// Beyond this, the least recently used are forgotten.
const MAX_BYTES: usize = 16 << 20;
/// What an entry is taken to need besides its text.
const ENTRY_BYTES: usize = 512;

/// One for the whole daemon, so that it outlasts an editor's connection.
pub struct Bases(Mutex<Cache>);

struct Cache {
    entries: LruCache<(RunId, PathBuf), Arc<Base>>,
    bytes: usize,
}

fn size(base: &Base) -> usize {
    base.text.len() + ENTRY_BYTES
}

impl Default for Bases {
    fn default() -> Self {
        Self(Mutex::new(Cache { entries: LruCache::unbounded(), bytes: 0 }))
    }
}

impl Bases {
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, run: &RunId, path: &Path) -> Option<Arc<Base>> {
        self.cache().entries.get(&(run.clone(), path.to_owned())).cloned()
    }

    pub(super) fn put(&self, run: &RunId, path: &Path, base: Base) {
        let mut cache = self.cache();
        cache.bytes += size(&base);
        if let Some(replaced) = cache.entries.put((run.clone(), path.to_owned()), Arc::new(base)) {
            cache.bytes -= size(&replaced);
        }
        while cache.bytes > MAX_BYTES
            && let Some((_, oldest)) = cache.entries.pop_lru()
        {
            cache.bytes -= size(&oldest);
        }
    }
}
