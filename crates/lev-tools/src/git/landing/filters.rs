//! Keeps a landing from mangling files that are under a clean or smudge filter, which lev's git does not run.
//!
//! Invariant: no file is committed without its filter. That could publish a secret which the filter encrypts.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lev_protocol::{Env, Error, Worktree};
use sha2::{Digest, Sha256};

use super::{failed, named, refused, shell_word};
use crate::git::Git;
use crate::git::index::Changes;
use crate::git::submodules::Repository;
use crate::git::worktree::{LFS, active_filters};

/// No pointer of Git LFS is longer.
const MAX_POINTER_BYTES: u64 = 1024;

/// Those of `paths` that have one of `filters`, each with its own.
fn filtered(git: &Git<'_>, filters: &[String], paths: &[Vec<u8>]) -> Result<BTreeMap<Vec<u8>, String>, Error> {
    let mut found = BTreeMap::new();
    if filters.is_empty() {
        return Ok(found);
    }
    let listing = git.with_paths(&["check-attr", "-z", "--stdin", "filter"], paths).map_err(failed)?;
    let mut fields = listing.split(|byte| *byte == 0);
    while let (Some(path), Some(_attribute), Some(value)) = (fields.next(), fields.next(), fields.next()) {
        if let Some(filter) = filters.iter().find(|filter| filter.as_bytes() == value) {
            found.insert(path.to_owned(), filter.clone());
        }
    }
    Ok(found)
}

/// Takes out of `written` the files that only seem to differ, for want of their filter. It fails if one really may.
pub(super) fn without_filtered(
    git: &Git<'_>,
    worktree: &Worktree,
    mut written: Vec<Vec<u8>>,
) -> Result<Vec<Vec<u8>>, Error> {
    let filters = active_filters(&git.with_real_config(), "clean");
    let mut filtered = filtered(git, &filters, &written)?;
    written.retain(|path| !filtered.contains_key(path));
    filtered.retain(|path, filter| filter != LFS || !matches_its_pointer(git, &worktree.path, path));

    let Some(filter) = filtered.values().next() else { return Ok(written) };
    let folder = shell_word(&worktree.path);
    Err(refused(
        format!("lev runs no git filter, and `{filter}` is needed to commit {}", named(filtered.keys())),
        format!("check the worktree, commit with `git -C {folder} add -A && git -C {folder} commit`, and land again"),
    ))
}

/// Those of a checkout's `differing` files that only seem to differ, because LFS has filled in their pointers. Git
/// looks at a file's content if that is new or has been touched.
pub(super) fn filled_in_pointers(git: &Git<'_>, folder: &Path, differing: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Error> {
    let of_lfs = filtered(git, &[LFS.to_owned()], differing)?;
    Ok(of_lfs.into_keys().filter(|path| matches_its_pointer(git, folder, path)).collect())
}

/// Whether the index has an LFS pointer to just what the file holds.
fn matches_its_pointer(git: &Git<'_>, folder: &Path, path: &[u8]) -> bool {
    let Ok(name) = str::from_utf8(path) else { return false };
    let entry = format!(":0:{name}");
    let size = git.text(&["cat-file", "-s", &entry]).ok().and_then(|size| size.parse::<u64>().ok());
    if size.is_none_or(|size| size > MAX_POINTER_BYTES) {
        return false;
    }
    let Ok(pointer) = git.text(&["cat-file", "blob", &entry]) else { return false };
    let wanted = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"));
    sha256_of(&folder.join(OsStr::from_bytes(path))).is_some_and(|found| wanted == Some(&found))
}

fn sha256_of(path: &Path) -> Option<String> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let mut file = std::fs::File::open(path).ok()?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer).ok()? {
            0 => return Some(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// Fails if the merge would write a file that a filter has to decode. An LFS pointer does no harm, and gets a warning.
pub(super) fn check_checkout(
    place: &Repository,
    changes: &Changes,
    worktree: &Worktree,
    env: &Env,
) -> Result<Option<String>, Error> {
    let git = place.git(env);
    let filters = active_filters(&git.with_real_config(), "smudge");
    let written = changes.iter().filter(|(_, change)| !change.is_removal());
    let written: Vec<_> = written.map(|(path, _)| path.clone()).collect();
    let mut found = filtered(&git, &filters, &written)?;
    // The run may have put more files under a filter.
    found.extend(filtered(&crate::git::worktree::git_in(worktree, env), &filters, &written)?);

    if let Some(filter) = found.values().find(|filter| *filter != LFS) {
        let paths = found.iter().filter(|(_, its)| *its == filter).map(|(path, _)| path);
        return Err(refused(
            format!("lev runs no git filter, and `{filter}` is needed to check out {}", named(paths)),
            format!("run `git merge {}` yourself, and then land it again for the rest", worktree.branch),
        ));
    }
    if found.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!("lev runs no git filter; `git lfs checkout` fills in the pointers {}", named(found.keys()))))
}
