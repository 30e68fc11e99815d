//! A confined command's temporary folder. It lies in lev's home, where no other confined command can look.
//!
//! Invariant: a folder in use is locked by its supervisor, so one without a lock is left over and may go.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

const FOLDER: &str = "tmp";

/// A temporary folder, which is removed when this is dropped.
pub(crate) struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn create(lev_home: &Path) -> io::Result<Self> {
        sweep(lev_home);
        let parent = lev_home.canonicalize()?.join(FOLDER);
        DirBuilder::new().mode(0o700).recursive(true).create(&parent)?;
        // Keeps a sweep from finding the new folder before it is locked.
        let _parent_lock = lock(&parent)?;
        // A short name leaves room for the path of a socket.
        let path = parent.join(&uuid::Uuid::new_v4().simple().to_string()[..12]);
        DirBuilder::new().mode(0o700).create(&path)?;
        Self::claim(path)
    }

    fn claim(path: PathBuf) -> io::Result<Self> {
        let lock = File::open(&path)?;
        lock.try_lock()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.path);
    }
}

/// Removes a folder that commands have filled. Some tools leave folders in it that even their owner may not change.
pub fn remove_tree(root: &Path) {
    if std::fs::remove_dir_all(root).is_ok() || !root.exists() {
        return;
    }
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = std::fs::set_permissions(&folder, Permissions::from_mode(0o700));
        folders.extend(subfolders(&folder));
    }
    let _ = std::fs::remove_dir_all(root);
}

/// Removes the folders of supervisors that were killed, or lost with the machine.
pub(crate) fn sweep(lev_home: &Path) {
    let parent = lev_home.join(FOLDER);
    let Ok(parent_lock) = lock(&parent) else { return };
    let left_over: Vec<_> = subfolders(&parent).filter_map(|folder| Scratch::claim(folder).ok()).collect();
    // Removing can take long, and others are waiting for the lock.
    drop(parent_lock);
    drop(left_over);
}

/// Waits for the lock on a folder, which is held until the handle is dropped.
fn lock(folder: &Path) -> io::Result<File> {
    let handle = File::open(folder)?;
    handle.lock()?;
    Ok(handle)
}

/// The folders in `folder`, without those that links lead to.
fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
