//! Lets one write at a time read and change a file, whichever run it belongs to.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

static LOCKED: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

/// What identifies a file across writes.
///
/// A file with one name gets a new inode with each write. One with hard links keeps it, and has several paths.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum FileId {
    Path(PathBuf),
    Inode { device: u64, number: u64 },
}

/// The right to change one file, until it is dropped.
pub(super) struct FileLock(FileId);

/// Blocks until the file is free. `path` has its links resolved.
pub(super) fn acquire(path: &Path) -> FileLock {
    let id = match path.metadata() {
        Ok(file) if file.nlink() > 1 => FileId::Inode { device: file.dev(), number: file.ino() },
        Ok(_) | Err(_) => FileId::Path(path.to_owned()),
    };
    let locked = LOCKED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut locked = RELEASED.wait_while(locked, |locked| locked.contains(&id)).unwrap_or_else(PoisonError::into_inner);
    locked.insert(id.clone());
    FileLock(id)
}

impl Drop for FileLock {
    fn drop(&mut self) {
        LOCKED.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
        RELEASED.notify_all();
    }
}
