//! Checks a new worktree's submodules out, from the user's own copies of them. Everything here blocks on git.
//!
//! Invariant: nothing is fetched from a remote, and the user's submodules stay as they are.

use std::path::{Component, Path, PathBuf};

use lev_protocol::Env;

use super::Git;

/// The folder in a git folder that holds those of its submodules.
pub(super) const FOLDER: &str = "modules";
/// The mode of a submodule in a tree or the index.
pub(super) const GITLINK_MODE: &str = "160000";

/// An entry of `.gitmodules`. Neither of its parts leads out of the folder that it is joined to.
struct Submodule {
    name: PathBuf,
    path: PathBuf,
}

/// A work tree with its git folder. The two are named outright, since a run can change a `.git` file.
#[derive(Clone)]
pub(super) struct Repository {
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
}

impl Repository {
    pub fn git<'a>(&'a self, env: &'a Env) -> Git<'a> {
        Git::pinned(&self.work_tree, &self.git_dir, env)
    }

    fn of_submodule(&self, submodule: &Submodule) -> Self {
        Self {
            work_tree: self.work_tree.join(&submodule.path),
            git_dir: self.git_dir.join(FOLDER).join(&submodule.name),
        }
    }

    /// The submodules that lev has checked out here, at every depth.
    pub fn submodules(&self, env: &Env) -> Vec<Self> {
        let mut found = Vec::new();
        for submodule in listed_in(&self.work_tree, env) {
            let repository = self.of_submodule(&submodule);
            if repository.git_dir.is_dir() && repository.work_tree.is_dir() {
                found.extend(repository.submodules(env));
                found.push(repository);
            }
        }
        found
    }
}

/// The submodules that the work tree's `.gitmodules` lists.
fn listed_in(work_tree: &Path, env: &Env) -> Vec<Submodule> {
    if !work_tree.join(".gitmodules").is_file() {
        return Vec::new();
    }
    let query = ["config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$"];
    let listing = Git::plain(work_tree, env).text(&query).unwrap_or_default();
    let descends = |path: &Path| {
        path.components().next().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
    };
    let parse = |entry: &str| {
        let (key, path) = entry.split_once('\n')?;
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        Some(Submodule { name: name.into(), path: path.into() }).filter(|it| descends(&it.name) && descends(&it.path))
    };
    listing.split('\0').filter_map(parse).collect()
}

/// The paths of the submodules that the user's checkout lacks, and a worktree therefore too.
pub(super) fn missing_in(checkout: &Path, env: &Env) -> Vec<PathBuf> {
    let paths = listed_in(checkout, env).into_iter().map(|submodule| submodule.path);
    paths.filter(|path| checkout.join(path).is_dir() && !checkout.join(path).join(".git").exists()).collect()
}

/// Clones each submodule that `checkout` has into `new`, at the commit that `new` records for it.
pub(super) fn check_out(new: &Repository, checkout: &Path, env: &Env) -> Result<(), String> {
    for submodule in listed_in(&new.work_tree, env) {
        let source = checkout.join(&submodule.path);
        let Some(commit) = recorded_commit(new, &submodule, env) else { continue };
        if !source.join(".git").exists() {
            continue;
        }
        let target = new.of_submodule(&submodule);
        let failed = |why: String| {
            let path = submodule.path.display();
            format!(
                "cannot check out the submodule {path}: {why}; `git submodule update` in your checkout may mend that"
            )
        };
        clone(&source, &target, env).map_err(failed)?;
        target.git(env).bytes(&["checkout", "--quiet", "--force", "--detach", &commit]).map_err(failed)?;
        check_out(&target, &source, env)?;
    }
    Ok(())
}

/// The commit that the index has for the submodule, if it has one at that very path.
fn recorded_commit(repository: &Repository, submodule: &Submodule, env: &Env) -> Option<String> {
    let path = submodule.path.to_str()?;
    let entry = repository.git(env).text(&["--literal-pathspecs", "ls-files", "--stage", "-z", "--", path]).ok()?;
    let (details, listed_path) = entry.split('\0').next()?.split_once('\t')?;
    let commit = details.strip_prefix(GITLINK_MODE)?.split_whitespace().next()?;
    if listed_path == path { Some(commit.to_owned()) } else { None }
}

/// A local clone takes every object, also those of commits that no branch leads to.
fn clone(source: &Path, target: &Repository, env: &Env) -> Result<(), String> {
    if let Some(parent) = target.git_dir.parent() {
        std::fs::create_dir_all(parent).map_err(|error| error.to_string())?;
    }
    let [source, git_dir, work_tree] = [source, &target.git_dir, &target.work_tree].map(|path| path.to_string_lossy());
    // Hard links would let a `chmod` in the one reach the other.
    let clone = ["clone", "--quiet", "--no-checkout", "--no-hardlinks", "--template=", "--separate-git-dir", &git_dir];
    let git = Git::plain(&target.work_tree, env).inert().with("GIT_ALLOW_PROTOCOL", Path::new("file"));
    git.bytes(&[&clone[..], &["--", &source, &work_tree]].concat()).map(drop)
}
