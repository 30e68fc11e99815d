//! Removes a worktree with whatever it holds, and its branch. It blocks on git and on the disk.
//!
//! Invariant: the folder leaves its place in one step, so a crash never leaves half a worktree that looks like changes.

use std::path::{Path, PathBuf};

use lev_process::sandbox::remove_tree;
use lev_protocol::{Env, Worktree};
use serde::{Deserialize, Serialize};

use super::worktree::git_in_common;
use super::{checkouts, notes};

/// Of the file beside a worktree that says what is being removed.
pub const NOTE_EXTENSION: &str = "removal";
/// Of the worktree's folder while it is emptied.
const FOLDER_EXTENSION: &str = "removed";

/// A removal that has begun.
#[derive(Serialize, Deserialize)]
struct Removal {
    worktree: Worktree,
    /// The branch goes too if it is still at this commit.
    branch_tip: Option<String>,
}

/// Removes the worktree, and its branch if that is at `branch_tip` and is checked out nowhere else.
pub(super) fn remove(worktree: &Worktree, branch_tip: Option<String>, env: &Env) -> Result<(), String> {
    let note = worktree.path.with_added_extension(NOTE_EXTENSION);
    notes::write(&note, &Removal { worktree: worktree.clone(), branch_tip })?;
    let moved = std::fs::rename(&worktree.path, emptied_folder(worktree));
    finish(&note, env);
    moved.map_err(|error| format!("cannot remove {}: {error}", worktree.path.display()))
}

/// Removes the worktree and its branch, with any changes and commits.
pub fn drop_with_changes(worktree: &Worktree, env: &Env) -> Result<(), String> {
    let branch = format!("refs/heads/{}", worktree.branch);
    let tip = git_in_common(worktree, env).text(&["rev-parse", "--verify", "--quiet", &branch]).ok();
    remove(worktree, tip, env)
}

fn emptied_folder(worktree: &Worktree) -> PathBuf {
    worktree.path.with_added_extension(FOLDER_EXTENSION)
}

/// Finishes the removal that this note tells of. One whose folder has not left its place is given up.
pub fn finish(note: &Path, env: &Env) {
    // A home that was copied here has the notes of the one that it came from.
    if let Some(Removal { worktree, branch_tip }) = notes::read(note)
        && worktree.path == note.with_extension("")
        && !worktree.path.exists()
    {
        remove_tree(&worktree.git_dir);
        let branch = format!("refs/heads/{}", worktree.branch);
        if let Some(tip) = branch_tip
            && checkouts::of_branch(&worktree, &branch, env).is_ok_and(|checkouts| checkouts.is_empty())
        {
            let _ = git_in_common(&worktree, env).bytes(&["update-ref", "-d", &branch, &tip]);
        }
        remove_tree(&emptied_folder(&worktree));
    }
    let _ = std::fs::remove_file(note);
}
