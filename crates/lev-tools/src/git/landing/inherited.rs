//! Keeps the user's own uncommitted files out of a landing, when a fork was given them with an earlier turn's files.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, MetadataExt};
use lev_protocol::{Error, Worktree};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{changes_between, failed};
use crate::git::index::Changes;
use crate::git::{Git, notes};

/// No larger file is given to a fork.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// A file that the worktree got from the user.
#[derive(Serialize, Deserialize)]
struct UsersFile {
    path: Vec<u8>,
    /// Stands for its mode and its content. There is none for a file that the user had deleted.
    digest: Option<Vec<u8>>,
}

fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

fn open(worktree: &Worktree) -> io::Result<Dir> {
    Dir::open_ambient_dir(&worktree.path, cap_std::ambient_authority())
}

fn digest(root: &Dir, path: &Path) -> io::Result<Option<Vec<u8>>> {
    let metadata = match root.symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        found => found?,
    };
    let content = if metadata.is_symlink() {
        root.read_link_contents(path)?.into_os_string().into_vec()
    } else if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES {
        root.read(path)?
    } else {
        Vec::new()
    };
    // Git keeps only the kind of a file, and whether it may be run.
    let kind = metadata.mode() & 0o170100;
    Ok(Some(Sha256::new().chain_update(kind.to_be_bytes()).chain_update(content).finalize().to_vec()))
}

fn note_file(worktree: &Worktree) -> PathBuf {
    worktree.git_dir.join("lev-inherited.json")
}

fn noted(worktree: &Worktree) -> Vec<UsersFile> {
    notes::read(&note_file(worktree)).unwrap_or_default()
}

/// Notes that these paths of a new worktree differ from its commit by the user's doing, and not by a run's.
pub fn note_users_files(worktree: &Worktree, paths: &[PathBuf]) -> Result<(), String> {
    let unreadable = |error: io::Error| format!("cannot read {}: {error}", worktree.path.display());
    let root = open(worktree).map_err(unreadable)?;
    let mut files = Vec::new();
    for path in paths {
        let digest = digest(&root, path).map_err(unreadable)?;
        files.push(UsersFile { path: path.as_os_str().as_bytes().to_owned(), digest });
    }
    notes::write(&note_file(worktree), &files)
}

/// The paths that were noted so.
pub fn users_files(worktree: &Worktree) -> Vec<PathBuf> {
    noted(worktree).iter().map(|file| as_path(&file.path).to_owned()).collect()
}

/// Those of them that are still as the user had them.
fn unchanged(worktree: &Worktree) -> Vec<Vec<u8>> {
    let Ok(root) = open(worktree) else { return Vec::new() };
    let is_unchanged = |file: &UsersFile| digest(&root, as_path(&file.path)).is_ok_and(|now| now == file.digest);
    noted(worktree).into_iter().filter(is_unchanged).map(|file| file.path).collect()
}

/// Gives each unchanged one, in the index of `git`, what it has where `head` and `tip` part, so that a merge passes it
/// over. Returns whether any had been committed since.
pub(super) fn leave_out(git: &Git<'_>, worktree: &Worktree, head: &str, tip: &str) -> Result<bool, Error> {
    let paths = unchanged(worktree);
    if paths.is_empty() {
        return Ok(false);
    }
    let shared = git.text(&["merge-base", head, tip]).map_err(failed)?;
    let reset = ["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", &shared];
    git.clone().with("GIT_LITERAL_PATHSPECS", "1").with_paths(&reset, &paths).map_err(failed)?;
    let committed = changes_between(git, &shared, head)?;
    Ok(paths.iter().any(|path| committed.contains_key(path)))
}

/// Removes the unchanged ones that are in the way of these changes to the worktree.
pub(super) fn clear_away(worktree: &Worktree, changes: &Changes) -> Result<(), String> {
    for path in unchanged(worktree).iter().filter(|path| changes.contains_key(*path)) {
        match open(worktree).and_then(|root| root.remove_file(as_path(path))) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(format!("cannot remove {}: {error}", as_path(path).display()));
            }
            Ok(()) | Err(_) => {}
        }
    }
    Ok(())
}
