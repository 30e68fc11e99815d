//! Updates the checkout of the branch that takes a run's work.
//!
//! Invariant: no staged, unstaged, untracked or ignored work is overwritten. Git itself would overwrite ignored files.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lev_protocol::{Env, Error, PathChange};

use super::snapshot::ScratchIndex;
use super::{failed, filters};
use crate::git::Git;
use crate::git::index::{self, Change, Changes};
use crate::git::submodules::{GITLINK_MODE, Repository};

type Paths = BTreeSet<Vec<u8>>;

fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// The folders above a path, from the top down.
fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).filter(|at| path[*at] == b'/').map(|at| &path[..at])
}

/// Whether one of the changes is at this path, above it or below it.
fn is_touched(changes: &Changes, path: &[u8]) -> bool {
    let as_folder = [path, b"/"].concat();
    let has_change_below = changes.range(as_folder.clone()..).next().is_some_and(|(it, _)| it.starts_with(&as_folder));
    changes.contains_key(path) || has_change_below || folders_above(path).any(|folder| changes.contains_key(folder))
}

/// What a checkout has at the paths that a merge changes.
#[derive(Default)]
pub(super) struct Overlap {
    /// The uncommitted work that the merge would overwrite.
    pub work: Paths,
    /// Unchanged files of Git LFS, which git without its filter takes for changed.
    pub filled_in_pointers: Vec<Vec<u8>>,
}

/// Compares `changes` with a checkout of `tip`. If the landing `is_resumed`, a file that already is as they would leave
/// it is no work of the user's.
pub(super) fn overlap(
    place: &Repository,
    tip: &str,
    changes: &Changes,
    is_resumed: bool,
    env: &Env,
) -> Result<Overlap, Error> {
    let git = place.git(env);
    let scratch = ScratchIndex::new(&git, Some(&place.git_dir))?;
    let staged = ["diff-index", "--cached", "-z", "--no-renames", "--ignore-submodules=none", tip];
    let mut staged = index::changes(&scratch.git, &staged).map_err(failed)?;
    let mut unstaged = scratch.changed_files()?;
    // Where a submodule stands is left as it is.
    unstaged.retain(|path, change| change.new_mode != GITLINK_MODE && is_touched(changes, path));
    let rewritten = unstaged.iter().filter(|(_, change)| change.old_mode == change.new_mode);
    let rewritten: Vec<_> = rewritten.map(|(path, _)| path.clone()).collect();
    let filled_in_pointers = filters::filled_in_pointers(&scratch.git, &place.work_tree, &rewritten)?;
    for path in &filled_in_pointers {
        unstaged.remove(path);
    }
    let mut untracked = untracked_in_the_way(&place.work_tree, changes);

    if is_resumed {
        let arrived = arrived(place, changes, env)?;
        let is_as_merged = |path: &Vec<u8>, change: &Change| changes[path].has_same_result(change);
        staged.retain(|path, change| !(arrived.contains(path) && is_as_merged(path, change)));
        unstaged.retain(|path, _| !arrived.contains(path));
        untracked.retain(|path| !arrived.contains(path));
    }
    staged.retain(|path, _| is_touched(changes, path));
    let work = staged.into_keys().chain(unstaged.into_keys()).chain(untracked).collect();
    Ok(Overlap { work, filled_in_pointers })
}

/// Turns files of Git LFS back into their pointers, which git will then replace.
pub(super) fn restore_pointers(git: &Git<'_>, paths: &[Vec<u8>]) -> Result<(), Error> {
    git.with_paths(&["checkout-index", "--force", "--index", "-z", "--stdin"], paths).map(drop).map_err(failed)
}

/// What lies on the disk where a new file is to be, and is not removed by the same changes.
fn untracked_in_the_way(root: &Path, changes: &Changes) -> Paths {
    let mut found = Paths::new();
    for (path, change) in changes {
        let replaces_submodule = change.old_mode == GITLINK_MODE && change.new_mode != GITLINK_MODE;
        let is_new = change.kind() == PathChange::Added || (replaces_submodule && !change.is_removal());
        if !is_new {
            continue;
        }
        let is_no_folder = |folder: &&[u8]| root.join(as_path(folder)).symlink_metadata().is_ok_and(|it| !it.is_dir());
        let there = match folders_above(path).find(is_no_folder) {
            Some(file) => vec![file.to_owned()],
            None => files_at(root, path),
        };
        found.extend(there.into_iter().filter(|file| !changes.get(file).is_some_and(Change::is_removal)));
    }
    found
}

/// The file at this path, or all those below it.
fn files_at(root: &Path, path: &[u8]) -> Vec<Vec<u8>> {
    let entries = walkdir::WalkDir::new(root.join(as_path(path))).follow_root_links(false).into_iter().flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.filter_map(|file| Some(file.path().strip_prefix(root).ok()?.as_os_str().as_bytes().to_owned())).collect()
}

/// Gives each of these paths, in the index, what its change leaves.
fn stage<'a>(git: &Git<'_>, changes: impl Iterator<Item = (&'a Vec<u8>, &'a Change)>) -> Result<(), Error> {
    let entry = |(path, change): (&Vec<u8>, &Change)| {
        [format!("{} {}\t", change.new_mode, change.new_id).as_bytes(), path].concat()
    };
    let entries: Vec<_> = changes.map(entry).collect();
    git.with_paths(&["update-index", "-z", "--index-info"], &entries).map(drop).map_err(failed)
}

/// The paths that are on the disk as the changes leave them.
fn arrived(place: &Repository, changes: &Changes, env: &Env) -> Result<Paths, Error> {
    let scratch = ScratchIndex::new(&place.git(env), None)?;
    stage(&scratch.git, changes.iter())?;
    let differing = scratch.changed_files()?;
    let has_arrived = |(path, change): &(&Vec<u8>, &Change)| {
        if change.is_removal() {
            return !place.work_tree.join(as_path(path)).symlink_metadata().is_ok_and(|it| !it.is_dir());
        }
        !differing.contains_key(*path)
    };
    Ok(changes.iter().filter(has_arrived).map(|(path, _)| path.clone()).collect())
}

/// Whether any of the changes may be on the disk.
pub(super) fn has_any_of(place: &Repository, changes: &Changes, env: &Env) -> bool {
    !arrived(place, changes, env).is_ok_and(|arrived| arrived.is_empty())
}

/// Brings the index up to the files that an earlier attempt has written.
pub(super) fn stage_what_has_arrived(place: &Repository, changes: &Changes, env: &Env) -> Result<(), Error> {
    let arrived = arrived(place, changes, env)?;
    stage(&place.git(env), changes.iter().filter(|(path, _)| arrived.contains(*path)))
}

/// Takes the index and the files from one commit to another, and keeps all other changes in them.
pub(super) fn move_files(git: &Git<'_>, old: &str, new: &str) -> Result<(), Error> {
    let update = || {
        // Otherwise a file that was only touched would count as changed.
        let _ = git.bytes(&["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"]);
        git.bytes(&["read-tree", "-m", "-u", old, new])
    };
    index::patiently(update).map(drop).map_err(|why| failed(format!("git cannot update the files: {why}")))
}
