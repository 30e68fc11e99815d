//! Finds where a branch is checked out. It blocks on git.
//!
//! Invariant: only the repository's own git folders are asked, and never a `.git` file that a run can write.

use std::path::{Path, PathBuf};

use lev_protocol::{Env, Worktree};

use super::Git;
use super::submodules::Repository;
use super::worktree::common_dir;

/// What a git folder holds while an operation waits to be finished, and that operation's name.
const UNFINISHED: [(&str, &str); 5] = [
    ("MERGE_HEAD", "merge"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];
/// The files that name the branch which a rebase has left for the time being.
const REBASED_BRANCH: [&str; 2] = ["rebase-merge/head-name", "rebase-apply/head-name"];

/// The operation that this git folder is in the middle of.
pub(super) fn unfinished_operation(git_dir: &Path) -> Option<&'static str> {
    UNFINISHED.into_iter().find(|(file, _)| git_dir.join(file).exists()).map(|(_, operation)| operation)
}

/// The checkouts of the worktree's repository that are on the ref `branch`, or are rebasing it.
pub(super) fn of_branch(worktree: &Worktree, branch: &str, env: &Env) -> Result<Vec<Repository>, String> {
    let common = common_dir(worktree);
    let mut found = Vec::new();
    if is_on(common, branch, env)
        && let Some(work_tree) = main_work_tree(worktree, env)?
    {
        found.push(Repository { work_tree, git_dir: common.to_owned() });
    }
    for entry in std::fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten() {
        let git_dir = entry.path();
        if is_on(&git_dir, branch, env)
            && let Some(work_tree) = linked_work_tree(&git_dir)
            && work_tree.is_dir()
        {
            found.push(Repository { work_tree, git_dir });
        }
    }
    Ok(found)
}

fn is_on(git_dir: &Path, branch: &str, env: &Env) -> bool {
    let read = |name: &str| std::fs::read_to_string(git_dir.join(name)).unwrap_or_default();
    if REBASED_BRANCH.iter().any(|name| read(name).trim_end() == branch) {
        return true;
    }
    match read("HEAD").trim_end().strip_prefix("ref: ") {
        // With the reftable format, this file names no real branch.
        Some("refs/heads/.invalid") => {
            let git = Git::plain(git_dir, env).with("GIT_DIR", git_dir);
            git.text(&["symbolic-ref", "--quiet", "HEAD"]).is_ok_and(|head| head == branch)
        }
        head => head == Some(branch),
    }
}

/// The folder of the linked worktree that has this git folder.
pub(super) fn linked_work_tree(git_dir: &Path) -> Option<PathBuf> {
    let link = std::fs::read_to_string(git_dir.join("gitdir")).ok()?;
    git_dir.join(link.trim_end_matches('\n')).parent()?.canonicalize().ok()
}

/// The folder of the repository's first checkout. A bare repository has none.
pub(super) fn main_work_tree(worktree: &Worktree, env: &Env) -> Result<Option<PathBuf>, String> {
    let common = common_dir(worktree);
    let git = Git::plain(common, env).with("GIT_DIR", common);
    if git.text(&["config", "--type=bool", "core.bare"]).is_ok_and(|is_bare| is_bare == "true") {
        return Ok(None);
    }
    if let Ok(configured) = git.text(&["config", "core.worktree"]) {
        return Ok(common.join(configured).canonicalize().ok());
    }
    if common.ends_with(".git") {
        return Ok(common.parent().map(Path::to_owned));
    }
    // A separate git folder does not know its checkout.
    let own = Git::plain(&worktree.repository, env).text(&["rev-parse", "--absolute-git-dir"]);
    if own.is_ok_and(|git_dir| Path::new(&git_dir) == common) {
        return Ok(Some(worktree.repository.clone()));
    }
    Err(format!("git does not say which checkout {} belongs to", common.display()))
}
