//! A git worktree of a run's own. Everything here blocks on git.
//!
//! Invariant: nothing is merged, and nothing is removed while it holds a change. The user's checkout and the run's index
//! stay as they are, and nothing that the run can write decides which programs git starts.

use std::path::{Path, PathBuf};

use lev_protocol::{Env, Worktree};

use crate::git::Git;

/// The checkout that worktrees are made from.
#[derive(Clone)]
pub struct Checkout {
    root: PathBuf,
    /// From there to the workdir.
    subfolder: String,
    head: String,
    /// It has changes that a worktree will lack.
    pub is_dirty: bool,
}

impl Checkout {
    pub fn of(workdir: &Path, env: &Env) -> Result<Self, String> {
        let git = Git::inert(workdir, env);
        let root = git.text(&["rev-parse", "--show-toplevel"])?.into();
        let head = git.text(&["rev-parse", "--verify", "HEAD"]).map_err(|_| "the repository has no commit yet")?;
        let changes = git.bytes(&["--no-optional-locks", "status", "--porcelain", "--ignore-submodules=all"])?;
        Ok(Self { root, subfolder: git.text(&["rev-parse", "--show-prefix"])?, head, is_dirty: !changes.is_empty() })
    }

    /// The new worktree at `path`, and the folder in it that stands for the workdir.
    pub fn branch_off(&self, path: &Path, branch: &str, env: &Env) -> Result<(Worktree, PathBuf), String> {
        let place = path.to_str().ok_or("the path of lev's home is not UTF-8")?;
        Git::inert(&self.root, env).bytes(&["worktree", "add", "--quiet", "-b", branch, "--", place, &self.head])?;
        let git_dir = Git::inert(path, env).text(&["rev-parse", "--absolute-git-dir"])?.into();
        let workdir: PathBuf = path.join(&self.subfolder).components().collect();
        // Git does not know a folder in which it tracks nothing.
        std::fs::create_dir_all(&workdir).map_err(|error| format!("cannot create {}: {error}", workdir.display()))?;
        let (path, branch, base) = (path.to_owned(), branch.to_owned(), self.head.clone());
        Ok((Worktree { path, branch, base, repository: self.root.clone(), git_dir }, workdir))
    }
}

fn git_in<'a>(worktree: &'a Worktree, env: &'a Env) -> Git<'a> {
    Git::inert(&worktree.path, env).with("GIT_DIR", &worktree.git_dir).with("GIT_WORK_TREE", &worktree.path)
}

pub struct Diff {
    pub patch: Vec<u8>,
    /// New folders that are repositories of their own. The patch has nothing of them.
    pub left_out: Vec<String>,
}

/// All that differs from the base, committed or not, new files included. `scratch` is an empty folder.
pub fn diff(worktree: &Worktree, options: &[&str], scratch: &Path, env: &Env) -> Result<Diff, String> {
    let (index, list) = (scratch.join("index"), scratch.join("new"));
    let no_scratch = |error: std::io::Error| format!("cannot prepare the comparison: {error}");
    let own_index = worktree.git_dir.join("index");
    std::fs::copy(&own_index, &index).map_err(no_scratch)?;
    // Git distrusts an entry that is as new as its index, so the copy must be no newer than the original.
    let written = own_index.metadata().and_then(|it| it.modified()).map_err(no_scratch)?;
    std::fs::File::open(&index).and_then(|copy| copy.set_modified(written)).map_err(no_scratch)?;
    let git = git_in(worktree, env).with("GIT_INDEX_FILE", &index);
    let untracked = git.bytes(&["ls-files", "--others", "--exclude-standard", "-z"])?;
    // A name that ends in a slash is a repository of its own, with a config of its own.
    let (nested, files): (Vec<_>, Vec<_>) =
        untracked.split_inclusive(|byte| *byte == 0).partition(|name| name.ends_with(b"/\0"));
    if !files.is_empty() {
        std::fs::write(&list, files.concat()).map_err(no_scratch)?;
        let from = format!("--pathspec-from-file={}", list.display());
        git.bytes(&["--literal-pathspecs", "add", "--intent-to-add", &from, "--pathspec-file-nul"])?;
    }
    let fixed = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty"];
    let patch =
        git.bytes(&[&fixed[..], &["--src-prefix=a/", "--dst-prefix=b/"], options, &[&worktree.base, "--"]].concat())?;
    let left_out = nested.into_iter().map(|name| String::from_utf8_lossy(&name[..name.len() - 1]).into_owned());
    Ok(Diff { patch, left_out: left_out.collect() })
}

/// Removes the worktree and its branch if both are as they were made. Returns whether it did.
pub fn remove_if_unchanged(worktree: &Worktree, env: &Env) -> Result<bool, String> {
    let git = git_in(worktree, env);
    let changes =
        git.bytes(&["status", "--porcelain", "--ignored", "--untracked-files=all", "--ignore-submodules=dirty"])?;
    let tips = git.text(&["rev-parse", "HEAD", &format!("refs/heads/{}", worktree.branch)])?;
    if !changes.is_empty() || tips.lines().any(|tip| tip != worktree.base) {
        return Ok(false);
    }
    let home = Git::inert(&worktree.repository, env);
    home.bytes(&["worktree", "remove", "--", &worktree.path.to_string_lossy()])?;
    home.bytes(&["branch", "-D", "--", &worktree.branch]).map(|_| true)
}
