//! Keeps the user's own uncommitted files out of a landing, when a fork was given them with an earlier turn's files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lev_protocol::Worktree;
use serde::{Deserialize, Serialize};

use crate::git::notes;

/// A file that the worktree got from the user, and what tells whether it has been written since.
#[derive(PartialEq, Serialize, Deserialize)]
struct UsersFile {
    path: Vec<u8>,
    /// Its inode, mode and time of writing. There are none for a file that the user had deleted.
    stat: Option<(u64, u32, i64, i64)>,
}

impl UsersFile {
    fn as_it_is(worktree: &Worktree, path: &Path) -> Self {
        let metadata = worktree.path.join(path).symlink_metadata().ok();
        let stat = metadata.map(|file| (file.ino(), file.mode(), file.mtime(), file.mtime_nsec()));
        Self { path: path.as_os_str().as_bytes().to_owned(), stat }
    }
}

fn note_file(worktree: &Worktree) -> PathBuf {
    worktree.git_dir.join("lev-inherited.json")
}

/// Notes that these paths of a new worktree differ from its commit by the user's doing, and not by a run's.
pub fn note_users_files(worktree: &Worktree, paths: &[PathBuf]) -> Result<(), String> {
    let files: Vec<_> = paths.iter().map(|path| UsersFile::as_it_is(worktree, path)).collect();
    notes::write(&note_file(worktree), &files)
}

/// Those of them that no one has changed since.
pub(super) fn untouched(worktree: &Worktree) -> HashSet<Vec<u8>> {
    let files: Vec<UsersFile> = notes::read(&note_file(worktree)).unwrap_or_default();
    let is_untouched =
        |file: &UsersFile| *file == UsersFile::as_it_is(worktree, Path::new(OsStr::from_bytes(&file.path)));
    files.into_iter().filter(is_untouched).map(|file| file.path).collect()
}
