//! Collects what one call shows of files and writes to them, for the run's journal.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lev_core::{Knowledge, SeenFiles, Sighting};

use crate::files::text_file::version;

/// The parts of files that one call has read or written. Its clones share one list.
#[derive(Clone, Default)]
pub struct SightingLog(Arc<Mutex<Vec<Sighting>>>);

impl SightingLog {
    fn list(&self) -> MutexGuard<'_, Vec<Sighting>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Vec<Sighting> {
        std::mem::take(&mut self.list())
    }

    /// Notes that these bytes of the file's `text` were read.
    pub(crate) fn add_read(&self, path: &Path, text: &[u8], bytes: Range<usize>) {
        self.list().push(Sighting { path: path.to_owned(), version: version(text), bytes, is_own: false });
    }

    /// Notes that a write has left the file with `text`, all of which is known.
    pub(crate) fn add_written(&self, path: &Path, text: &[u8]) {
        self.list().push(Sighting {
            path: path.to_owned(),
            version: version(text),
            bytes: 0..text.len(),
            is_own: true,
        });
    }

    /// Adds the newest sighting of `other`.
    pub(crate) fn add_newest_of(&self, other: &Self) {
        let Some(newest) = other.list().last().cloned() else { return };
        self.list().push(newest);
    }

    /// How much of the file's present `text` is known, from this call and from those `before` it.
    pub(crate) fn knowledge(&self, before: &SeenFiles, path: &Path, text: &[u8]) -> Knowledge {
        before.knowledge(&self.list(), path, &version(text), text.len())
    }
}
