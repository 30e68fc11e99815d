//! Stores a worktree's files as a tree, and changes neither its index nor its branch.
//!
//! Invariant: git never looks into a repository that lies in the worktree, because a run can write that one's config.

use std::path::{Path, PathBuf};

use lev_protocol::{Env, Error};

use super::{Source, changes_between, failed, filters, inherited, named, refused};
use crate::git::submodules::GITLINK_MODE;
use crate::git::worktree::{changed_submodules, copy_index, stop_leaving_out_written_files};
use crate::git::{Git, checkouts, index};

/// What a worktree holds.
pub(super) struct Snapshot {
    /// The commit that it has checked out.
    pub head: String,
    /// Its files, committed or not, without those that git ignores.
    pub tree: String,
    /// Work that `tree` cannot hold, and that would be lost with the worktree.
    pub left_out: Option<String>,
    /// Its commits hold files of the user's that `tree` leaves out, and so must not land as they are.
    pub has_committed_users_files: bool,
}

/// An index of lev's own, which goes when this is dropped.
pub(super) struct ScratchIndex<'a> {
    pub git: Git<'a>,
    _folder: tempfile::TempDir,
}

impl<'a> ScratchIndex<'a> {
    /// A copy of the index of `git_dir`, or without that an empty one.
    pub fn new(git: &Git<'a>, git_dir: Option<&Path>) -> Result<Self, Error> {
        let no_scratch = |error: std::io::Error| failed(format!("cannot make a temporary index: {error}"));
        let folder = tempfile::tempdir().map_err(no_scratch)?;
        let file: PathBuf = folder.path().join("index");
        if let Some(git_dir) = git_dir {
            copy_index(&git_dir.join("index"), &file).map_err(no_scratch)?;
        }
        Ok(Self { git: git.clone().with("GIT_INDEX_FILE", file), _folder: folder })
    }

    /// The files that differ from this index, also those that it assumes to be unchanged.
    pub fn changed_files(&self) -> Result<index::Changes, Error> {
        // It fails merely because something differs.
        let _ = self.git.bytes(&["update-index", "-q", "--unmerged", "--ignore-submodules", "--really-refresh"]);
        index::changes(&self.git, &["diff-files", "-z", "--no-renames", "--ignore-submodules=dirty"]).map_err(failed)
    }
}

impl Snapshot {
    /// `tip` is the commit of the branch that is to take the work.
    pub fn take(git: &Git<'_>, source: &Source, tip: &str, env: &Env) -> Result<Self, Error> {
        let worktree = &source.worktree;
        require_nothing_under_way(git, source)?;
        let head = git.text(&["rev-parse", "--verify", "HEAD"]).map_err(failed)?;
        let scratch = ScratchIndex::new(git, Some(&worktree.git_dir))?;
        stop_leaving_out_written_files(&scratch.git, worktree).map_err(failed)?;

        let mut removed = Vec::new();
        let mut written = Vec::new();
        let mut repositories = Vec::new();
        for (path, change) in scratch.changed_files()? {
            if change.is_removal() {
                removed.push(path);
            } else if change.new_mode == GITLINK_MODE {
                repositories.push(path);
            } else {
                written.push(path);
            }
        }
        for path in scratch.git.paths(&["ls-files", "--others", "--exclude-standard", "-z"]).map_err(failed)? {
            // A name that ends in a slash is a repository of its own.
            if path.ends_with(b"/") { repositories.push(path) } else { written.push(path) }
        }
        let written = filters::without_filtered(&scratch.git, worktree, written)?;

        let update = |options: &[&str], paths: &[Vec<u8>]| {
            let arguments = [&["update-index"], options, &["-z", "--stdin"]].concat();
            scratch.git.with_paths(&arguments, paths).map_err(failed)
        };
        update(&["--force-remove"], &removed)?;
        update(&["--add", "--replace"], &written)?;
        let has_committed_users_files = inherited::leave_out(&scratch.git, worktree, &head, tip)?;
        let tree = scratch.git.text(&["write-tree"]).map_err(failed)?;

        // A submodule's new commit may exist only in this worktree.
        let since_base = changes_between(git, &worktree.base, &tree)?;
        let moved = since_base.into_iter().filter(|(_, change)| change.new_mode == GITLINK_MODE);
        repositories.extend(moved.map(|(path, _)| path));
        for folder in changed_submodules(worktree, &[], env) {
            let path = folder.strip_prefix(&worktree.path).unwrap_or(&folder);
            repositories.push(path.as_os_str().as_encoded_bytes().to_owned());
        }
        repositories.sort();
        repositories.dedup();

        let left_out = if repositories.is_empty() {
            source.private.as_ref().and_then(|private| private.work_only_here(env))
        } else {
            Some(format!("the work in other git repositories is not landed: {}", named(&repositories)))
        };
        Ok(Self { head, tree, left_out, has_committed_users_files })
    }
}

/// Names the ignored files and folders of a worktree that is about to be removed.
pub(super) fn warning_of_ignored_files(git: &Git<'_>) -> Result<Option<String>, Error> {
    let list = ["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory", "-z"];
    let ignored = git.paths(&list).map_err(failed)?;
    if ignored.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!("what git ignores does not land, and goes with the worktree: {}", named(&ignored))))
}

/// Fails if the run has left a merge or the like unfinished, since its files may then hold conflict markers.
fn require_nothing_under_way(git: &Git<'_>, source: &Source) -> Result<(), Error> {
    let mut operation = checkouts::unfinished_operation(&source.worktree.git_dir);
    if let Some(private) = &source.private {
        operation = operation.or(private.unfinished_operation());
    }
    if operation.is_none() && !git.bytes(&["ls-files", "--unmerged"]).map_err(failed)?.is_empty() {
        operation = Some("merge");
    }
    match operation {
        Some(operation) => Err(refused(
            format!("its worktree is in the middle of a {operation}"),
            format!("have that finished or aborted, as with `lev msg {} \"Finish the {operation}\"`", source.run),
        )),
        None => Ok(()),
    }
}
