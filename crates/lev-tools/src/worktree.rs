//! A git worktree of a run's own. Everything here blocks on git.
//!
//! Invariant: nothing is merged, and nothing is removed while it holds a change. The user's checkout and the run's index
//! stay as they are, and nothing that the run can write decides which programs git starts.

use std::path::{Path, PathBuf};

use lev_protocol::{Env, RunId, Worktree};

use crate::git::Git;

/// The checkout that worktrees are made from.
#[derive(Clone)]
pub struct Checkout {
    root: PathBuf,
    /// From there to the workdir.
    subfolder: String,
    head: String,
    /// The folder that its worktrees share.
    common_dir: PathBuf,
    /// How a worktree will differ from it.
    pub warnings: Vec<String>,
}

impl Checkout {
    pub fn of(workdir: &Path, env: &Env) -> Result<Self, String> {
        let git = Git::plain(workdir, env).inert();
        let root = git.text(&["rev-parse", "--show-toplevel"])?.into();
        let head = git.text(&["rev-parse", "--verify", "HEAD"]).map_err(|_| "the repository has no commit yet")?;
        let subfolder = git.text(&["rev-parse", "--show-prefix"])?;
        let common_dir = workdir.join(git.text(&["rev-parse", "--git-common-dir"])?);
        let common_dir = common_dir.canonicalize().map_err(|error| format!("cannot find git's folder: {error}"))?;

        let mut warnings = Vec::new();
        if !git.bytes(&["--no-optional-locks", "status", "--porcelain", "--ignore-submodules=all"])?.is_empty() {
            warnings.push("the worktree starts from HEAD, without your uncommitted changes".to_owned());
        }
        for filter in git.subsections("filter") {
            let filtered = git.bytes(&["ls-files", "--", &format!(":(top,attr:filter={filter})")]);
            if filtered.is_ok_and(|files| !files.is_empty()) {
                warnings.push(format!("lev runs no git filter, so the worktree has the files of `{filter}` as stored"));
            }
        }
        Ok(Self { root, subfolder, head, common_dir, warnings })
    }

    /// The worktree that [`create`] will make for a run, and the folder in it that stands for the workdir.
    pub fn plan(&self, worktrees: &Path, run: &RunId) -> (Worktree, PathBuf) {
        let path = worktrees.join(run.as_str());
        let workdir = path.join(&self.subfolder).components().collect();
        let worktree = Worktree {
            path,
            branch: format!("lev/{run}"),
            base: self.head.clone(),
            repository: self.root.clone(),
            git_dir: self.common_dir.join("worktrees").join(run.as_str()),
        };
        (worktree, workdir)
    }
}

/// Makes a planned worktree, unless it has been made. If that fails, nothing of it is left.
pub fn create(worktree: &Worktree, workdir: &Path, env: &Env) -> Result<(), String> {
    if worktree.git_dir.join("index").exists() {
        return Ok(());
    }
    // A crash may have left a part of it.
    if worktree.path.exists() {
        discard(worktree, env);
    }
    check_out(worktree, workdir, env).inspect_err(|_| discard(worktree, env))
}

fn check_out(worktree: &Worktree, workdir: &Path, env: &Env) -> Result<(), String> {
    let place = worktree.path.to_str().ok_or("the path of lev's home is not UTF-8")?;
    let add = ["worktree", "add", "--quiet", "--no-checkout", "-b", &worktree.branch, "--", place, &worktree.base];
    Git::plain(&worktree.repository, env).inert().bytes(&add)?;
    // In a step of its own, because a config can name other filters for the new branch.
    git_in(worktree, env).bytes(&["reset", "--quiet", "--hard"])?;
    // Git does not know a folder in which it tracks nothing.
    std::fs::create_dir_all(workdir).map_err(|error| format!("cannot create {}: {error}", workdir.display()))
}

/// For a worktree in which nothing has worked yet.
fn discard(worktree: &Worktree, env: &Env) {
    for folder in [&worktree.path, &worktree.git_dir] {
        let _ = std::fs::remove_dir_all(folder);
    }
    let _ = delete_branch(worktree, env);
}

/// Fails if the branch has moved.
fn delete_branch(worktree: &Worktree, env: &Env) -> Result<(), String> {
    let branch = format!("refs/heads/{}", worktree.branch);
    Git::plain(&worktree.repository, env).inert().bytes(&["update-ref", "-d", &branch, &worktree.base]).map(drop)
}

fn git_in<'a>(worktree: &'a Worktree, env: &'a Env) -> Git<'a> {
    Git::plain(&worktree.path, env).with("GIT_DIR", &worktree.git_dir).with("GIT_WORK_TREE", &worktree.path).inert()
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
    git.bytes(&["worktree", "remove", "--", &worktree.path.to_string_lossy()])?;
    delete_branch(worktree, env).map(|()| true)
}
