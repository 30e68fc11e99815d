//! A git worktree of a run's own. Everything here blocks on git.
//!
//! Invariant: nothing is merged, and nothing is removed while it holds a change. The user's checkout and the run's
//! index stay as they are, and nothing that the run can write decides which programs git starts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lev_protocol::{Env, RunId, Worktree};

use super::checkouts;
use super::includes::Included;
use super::submodules::{self, Repository};
use crate::git::Git;

/// The name of Git LFS's filter. Its files are pointers as stored, and git takes those back as they are.
pub(super) const LFS: &str = "lfs";
const PATHS_PER_CALL: usize = 200;
/// A file in a worktree's git folder, which is there until the worktree is complete.
const UNFINISHED: &str = "lev-unfinished";

/// The checkout that worktrees are made from.
#[derive(Clone)]
pub struct Checkout {
    pub(super) root: PathBuf,
    /// The path from the root to the workdir.
    pub(super) subfolder: String,
    pub(super) head: String,
    /// The branch that it is on.
    pub(super) branch: Option<String>,
    /// Some of its files differ from `head`.
    pub(super) has_changes: bool,
    /// The folder that its worktrees share.
    common_dir: PathBuf,
    /// How a worktree will differ from it.
    pub warnings: Vec<String>,
}

impl Checkout {
    /// The checkout that `workdir` lies in.
    pub fn of(workdir: &Path, env: &Env) -> Result<Self, String> {
        let git = Git::plain(workdir, env).inert();
        let root = PathBuf::from(git.text(&["rev-parse", "--show-toplevel"])?);
        let head = git.text(&["rev-parse", "--verify", "HEAD"]).map_err(|_| "the repository has no commit yet")?;
        let head_ref = git.text(&["symbolic-ref", "--quiet", "HEAD"]).unwrap_or_default();
        let branch = head_ref.strip_prefix("refs/heads/").map(str::to_owned);
        let subfolder = git.text(&["rev-parse", "--show-prefix"])?;
        let common_dir = workdir.join(git.text(&["rev-parse", "--git-common-dir"])?);
        let common_dir = common_dir.canonicalize().map_err(|error| format!("cannot find git's folder: {error}"))?;

        // Without its filter, such a file always seems to have changed.
        let filtered = git.subsections("filter");
        let exclusions: Vec<_> = filtered.iter().map(|filter| format!(":(top,exclude,attr:filter={filter})")).collect();
        let mut status = vec!["--no-optional-locks", "status", "--porcelain", "--ignore-submodules=all", "--", ":/"];
        status.extend(exclusions.iter().map(String::as_str));
        let mut warnings = Vec::new();
        let has_changes = !git.bytes(&status).is_ok_and(|changes| changes.is_empty());
        if has_changes {
            warnings.push("the worktree starts from HEAD, without your uncommitted changes".to_owned());
        }
        for filter in active_filters(&Git::plain(workdir, env), "smudge") {
            if !files_of_filter(&git, &filter).is_empty() {
                let fate = if filter == LFS { "are pointers in" } else { "are left out of" };
                warnings.push(format!("lev runs no git filter, so the files of `{filter}` {fate} the worktree"));
            }
        }
        for path in submodules::missing_in(&root, env) {
            let path = path.display();
            warnings.push(format!("the submodule {path} stays empty; `git submodule update --init` would fetch it"));
        }
        if let Some(file) = Included::of(&root, env)?.not_ignored.first() {
            let file = file.display();
            warnings.push(format!("{file} is not copied to the worktree, because git does not ignore it"));
        }
        Ok(Self { root, subfolder, head, branch, has_changes, common_dir, warnings })
    }

    /// The checkout's top folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Has worktrees start from this commit, in place of `HEAD`.
    pub fn start_from(&mut self, commit: String) {
        self.head = commit;
    }

    /// The worktree that [`create`] will make for a run, and the folder in it that stands for the workdir.
    pub fn plan(&self, worktrees: &Path, run: &RunId) -> (Worktree, PathBuf) {
        let path = worktrees.join(run.as_str());
        let workdir = path.join(&self.subfolder).components().collect();
        let worktree = Worktree {
            path,
            branch: format!("lev/{run}"),
            base: self.head.clone(),
            from_branch: self.branch.clone(),
            repository: self.root.clone(),
            git_dir: self.common_dir.join("worktrees").join(run.as_str()),
        };
        (worktree, workdir)
    }
}

/// Makes a planned worktree, unless it has been made. If that fails, nothing of it is left.
pub fn create(worktree: &Worktree, workdir: &Path, env: &Env) -> Result<(), String> {
    if worktree.git_dir.join("index").exists() && !worktree.git_dir.join(UNFINISHED).exists() {
        return Ok(());
    }
    // A crash may have left a part of it.
    if worktree.path.exists() {
        discard(worktree, env);
    }
    let checked_out = check_out(worktree, workdir, env);
    if checked_out.is_err() {
        discard(worktree, env);
    }
    checked_out
}

fn check_out(worktree: &Worktree, workdir: &Path, env: &Env) -> Result<(), String> {
    let place = worktree.path.to_str().ok_or("the path of lev's home is not UTF-8")?;
    let add = ["worktree", "add", "--quiet", "--no-checkout", "-b", &worktree.branch, "--", place, &worktree.base];
    Git::plain(&worktree.repository, env).inert().bytes(&add)?;
    let unfinished = worktree.git_dir.join(UNFINISHED);
    std::fs::write(&unfinished, "").map_err(|error| format!("cannot write {}: {error}", unfinished.display()))?;
    // In a step of its own, because a config can name other filters for the new branch.
    let git = git_in(worktree, env);
    git.bytes(&["reset", "--quiet", "--hard"])?;
    // The run's own git would encode such a file once more, and commit that.
    for filter in active_filters(&Git::plain(&worktree.path, env), "smudge").iter().filter(|filter| *filter != LFS) {
        let files = files_of_filter(&git, filter);
        update_index(&git, "--skip-worktree", &files)?;
        for file in files {
            std::fs::remove_file(worktree.path.join(&file))
                .map_err(|error| format!("cannot leave out {file}: {error}"))?;
        }
    }
    submodules::check_out(&repository_of(worktree), &worktree.repository, env)?;
    Included::of(&worktree.repository, env)?.copy(&worktree.repository, &worktree.path)?;
    // Git does not know a folder in which it tracks nothing.
    std::fs::create_dir_all(workdir).map_err(|error| format!("cannot create {}: {error}", workdir.display()))?;
    std::fs::remove_file(&unfinished).map_err(|error| format!("cannot remove {}: {error}", unfinished.display()))
}

/// The filters that change a file at this `step`: `smudge` as it is checked out, or `clean` as it is added.
pub(super) fn active_filters(plain: &Git<'_>, step: &str) -> Vec<String> {
    let is_active = |filter: &String| {
        let command = |key| plain.text(&["config", "--get", &format!("filter.{filter}.{key}")]).unwrap_or_default();
        !["", "cat"].contains(&command(step).as_str()) || !command("process").is_empty()
    };
    plain.subsections("filter").into_iter().filter(is_active).collect()
}

fn files_of_filter(git: &Git<'_>, filter: &str) -> Vec<String> {
    let listing = git.text(&["ls-files", "-z", "--", &format!(":(top,attr:filter={filter})")]).unwrap_or_default();
    listing.split_terminator('\0').map(str::to_owned).collect()
}

fn update_index(git: &Git<'_>, flag: &str, files: &[String]) -> Result<(), String> {
    for files in files.chunks(PATHS_PER_CALL) {
        let mut arguments = vec!["update-index", flag, "--"];
        arguments.extend(files.iter().map(String::as_str));
        git.bytes(&arguments)?;
    }
    Ok(())
}

/// Files that were left out and that the run has written since. Git does not look at them by itself.
fn written_although_left_out(git: &Git<'_>, worktree: &Worktree) -> Result<Vec<String>, String> {
    let listing = git.text(&["ls-files", "-t", "-z"])?;
    let left_out = listing.split('\0').filter_map(|entry| entry.strip_prefix("S "));
    Ok(left_out.filter(|file| worktree.path.join(file).symlink_metadata().is_ok()).map(str::to_owned).collect())
}

/// Has the index see the files that were left out and that the run has written since.
pub(super) fn stop_leaving_out_written_files(git: &Git<'_>, worktree: &Worktree) -> Result<(), String> {
    update_index(git, "--no-skip-worktree", &written_although_left_out(git, worktree)?)
}

/// Works out what the worktree at `path` is, when no record of it is left. Only git's own folder is believed.
pub fn recognise(path: &Path, env: &Env) -> Option<Worktree> {
    let name = path.file_name()?.to_str()?;
    let link = Some(path.join(".git")).filter(|link| link.is_file())?;
    let link = std::fs::read_to_string(link).ok()?;
    let git_dir = path.join(link.strip_prefix("gitdir: ")?.trim_end_matches('\n')).canonicalize().ok()?;
    let real_path = path.canonicalize().ok()?;
    let is_its_own = git_dir.ends_with(Path::new("worktrees").join(name))
        && !git_dir.starts_with(&real_path)
        && checkouts::linked_work_tree(&git_dir)? == real_path;
    if !is_its_own {
        return None;
    }

    let branch = format!("lev/{name}");
    let mut worktree = Worktree {
        path: path.into(),
        branch,
        base: String::new(),
        from_branch: None,
        repository: path.into(),
        git_dir,
    };
    let checkout = checkouts::main_work_tree(&worktree, env).ok().flatten();
    worktree.repository = checkout.unwrap_or_else(|| common_dir(&worktree).to_owned());
    let head = git_in(&worktree, env).text(&["rev-parse", "--verify", "HEAD"]).ok()?;
    let base = git_in_common(&worktree, env).text(&["merge-base", "HEAD", &head]).ok()?;
    Some(Worktree { base, ..worktree })
}

/// Removes a worktree in which nothing has worked yet.
pub fn discard(worktree: &Worktree, env: &Env) {
    for folder in [&worktree.path, &worktree.git_dir] {
        let _ = std::fs::remove_dir_all(folder);
    }
    let _ = delete_branch(worktree, env);
}

/// Removes a worktree and its branch, whatever they hold, so that both can be made anew.
pub fn clear_place(worktree: &Worktree, env: &Env) {
    for folder in [&worktree.path, &worktree.git_dir] {
        lev_process::sandbox::remove_tree(folder);
    }
    let branch = format!("refs/heads/{}", worktree.branch);
    let _ = git_in_common(worktree, env).bytes(&["update-ref", "-d", &branch]);
}

/// Deletes the worktree's branch. It fails if the branch has moved.
fn delete_branch(worktree: &Worktree, env: &Env) -> Result<(), String> {
    let branch = format!("refs/heads/{}", worktree.branch);
    git_in_common(worktree, env).bytes(&["update-ref", "-d", &branch, &worktree.base]).map(drop)
}

/// Git for the repository itself. The checkout that the worktree was made from may be another run's, and gone by now.
pub(super) fn git_in_common<'a>(worktree: &'a Worktree, env: &'a Env) -> Git<'a> {
    let common = common_dir(worktree);
    Git::plain(common, env).with("GIT_DIR", common).inert()
}

/// The git folder that the repository's worktrees share.
pub(super) fn common_dir(worktree: &Worktree) -> &Path {
    worktree.git_dir.ancestors().nth(2).unwrap_or(&worktree.git_dir)
}

fn repository_of(worktree: &Worktree) -> Repository {
    Repository { work_tree: worktree.path.clone(), git_dir: worktree.git_dir.clone() }
}

/// The submodules in which something has changed. Git itself would ask each one's own config, which a run can replace.
pub(super) fn changed_submodules(worktree: &Worktree, options: &[&str], env: &Env) -> Vec<PathBuf> {
    let status = [&["--no-optional-locks", "status", "--porcelain", "--ignore-submodules=dirty"], options].concat();
    let mut submodules = repository_of(worktree).submodules(env);
    submodules.retain(|submodule| !submodule.git(env).bytes(&status).is_ok_and(|changes| changes.is_empty()));
    submodules.into_iter().map(|submodule| submodule.work_tree).collect()
}

pub(super) fn git_in<'a>(worktree: &'a Worktree, env: &'a Env) -> Git<'a> {
    Git::pinned(&worktree.path, &worktree.git_dir, env)
}

/// Whether the worktree and git's record of it are both still there.
pub fn exists(worktree: &Worktree) -> bool {
    worktree.path.exists() && worktree.git_dir.exists()
}

pub(super) fn copy_index(original: &Path, copy: &Path) -> std::io::Result<()> {
    std::fs::copy(original, copy)?;
    // Git distrusts an entry that is as new as its index, so the copy must be no newer than the original.
    std::fs::File::open(copy)?.set_modified(original.metadata()?.modified()?)
}

/// Removes the worktree and its branch if both are as they were made. Returns whether it did.
pub fn remove_if_unchanged(worktree: &Worktree, env: &Env) -> Result<bool, String> {
    let git = git_in(worktree, env);
    let all_files = ["--ignored", "--untracked-files=all"];
    let changes =
        git.bytes(&[&["status", "--porcelain", "-z", "--ignore-submodules=dirty"], &all_files[..]].concat())?;
    let included = Included::of(&worktree.repository, env)?;
    let is_copy = |entry: &[u8]| {
        let ignored = entry.strip_prefix(b"!! ").map(|name| Path::new(OsStr::from_bytes(name)));
        ignored.is_some_and(|file| included.is_unchanged_copy(file, &worktree.repository, &worktree.path))
    };
    let has_changes = !changes.split(|byte| *byte == 0).all(|entry| entry.is_empty() || is_copy(entry))
        || !written_although_left_out(&git, worktree)?.is_empty()
        || !changed_submodules(worktree, &all_files, env).is_empty();
    let tips = git.text(&["rev-parse", "HEAD", &format!("refs/heads/{}", worktree.branch)])?;
    if has_changes || tips.lines().any(|tip| tip != worktree.base) {
        return Ok(false);
    }
    // Git removes no worktree with submodules unless it is forced.
    git.bytes(&["worktree", "remove", "--force", "--", &worktree.path.to_string_lossy()])?;
    delete_branch(worktree, env)?;
    Ok(true)
}
