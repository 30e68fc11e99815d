//! The folders in which a run's set-up is looked for.
//!
//! Invariant: a run in one of lev's worktrees takes its set-up from the user's checkout. That has the files which git
//! does not track, and the run cannot change it.

use std::path::{Path, PathBuf};

use lev_core::Launch;
use lev_protocol::{Env, Home};

use super::text::read_whole;

/// Whose a file is, which decides whether it needs trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Personal,
    Project,
}

/// Where one run's set-up lies.
#[derive(Clone, Debug)]
pub struct Locations {
    pub lev_home: Home,
    /// The root of the user's project.
    pub project: PathBuf,
    /// The root of the tree that the run works in: the project's, or that of a worktree of it.
    pub root: PathBuf,
    pub workdir: PathBuf,
    pub(super) user_home: Option<PathBuf>,
    pub(super) claude_home: Option<PathBuf>,
    pub(super) codex_home: Option<PathBuf>,
}

impl Locations {
    /// For a run that would start in `workdir`, whose links are resolved.
    pub fn of_folder(lev_home: &Home, workdir: &Path, env: &Env) -> Self {
        Self::new(lev_home, workdir, None, env)
    }

    pub fn of_launch(lev_home: &Home, launch: &Launch, env: &Env) -> Self {
        let of_worktree = launch.worktree.as_ref().map(|worktree| &worktree.repository);
        Self::new(lev_home, &launch.workdir, launch.project.as_ref().or(of_worktree), env)
    }

    /// The caller's environment says where the user's own files are. A client that sends none gets the daemon's.
    fn new(lev_home: &Home, workdir: &Path, project: Option<&PathBuf>, env: &Env) -> Self {
        let named = |variable| env.get(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let user_home = named("HOME").or_else(std::env::home_dir).map(|home| home.canonicalize().unwrap_or(home));
        let at_home = |name| user_home.as_ref().map(|home| home.join(name));

        let worktree = lev_home.worktree_of(workdir);
        let project = match project {
            Some(project) if worktree.is_some() || workdir.starts_with(project) => project.clone(),
            Some(_) | None => repository_root(workdir, user_home.as_deref()).unwrap_or(workdir).to_owned(),
        };
        Self {
            lev_home: lev_home.clone(),
            root: worktree.unwrap_or(&project).to_owned(),
            project,
            workdir: workdir.to_owned(),
            claude_home: named("CLAUDE_CONFIG_DIR").or_else(|| at_home(".claude")),
            codex_home: named("CODEX_HOME").or_else(|| at_home(".codex")),
            user_home,
        }
    }

    /// The main checkout of the project's repository, which is another folder for a worktree that the user has made.
    pub(super) fn main_checkout(&self) -> PathBuf {
        main_checkout_of(&self.project).unwrap_or_else(|| self.project.clone())
    }

    /// The project's folders from its root down to the workdir, as they are in the user's checkout.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.project.clone()];
        let mut folder = self.project.clone();
        for name in self.workdir.strip_prefix(&self.root).unwrap_or(Path::new("")) {
            folder.push(name);
            folders.push(folder.clone());
        }
        folders
    }

    /// The folder of the user's checkout that the workdir stands for.
    pub fn workdir_in_checkout(&self) -> PathBuf {
        self.folders().pop().unwrap_or_else(|| self.project.clone())
    }

    /// Those of [`Self::folders`] whose `.claude`, `.agents` and the like are not the user's own.
    pub(super) fn settings_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.folders();
        folders.retain(|folder| Some(folder) != self.user_home.as_ref());
        folders
    }

    /// The place in the run's own tree that stands for a path in the user's checkout.
    pub fn in_own_tree(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.project) {
            Ok(below) => self.root.join(below).components().collect(),
            Err(_) => path.to_owned(),
        }
    }

    /// The folders that are called `name` in a `.claude`, the weakest first: the user's, then the project's.
    pub(super) fn claude_folders(&self, name: &str) -> Vec<(PathBuf, Scope)> {
        let mut folders = Vec::from_iter(self.claude_home.as_ref().map(|home| (home.join(name), Scope::Personal)));
        for folder in self.settings_folders() {
            folders.push((folder.join(".claude").join(name), Scope::Project));
        }
        folders
    }

    /// A path as the model and the user are shown it: from the project's root or the user's home, if it lies there.
    pub(super) fn shown(&self, path: &Path) -> String {
        if let Ok(below) = path.strip_prefix(&self.root).or(path.strip_prefix(&self.project)) {
            return below.display().to_string();
        }
        match self.user_home.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
            Some(below) => Path::new("~").join(below).display().to_string(),
            None => path.display().to_string(),
        }
    }
}

/// The repository must list the worktree too, or any folder could claim another project's approvals.
fn main_checkout_of(worktree: &Path) -> Option<PathBuf> {
    let pointer = worktree.join(".git");
    let written = read_whole(&pointer).ok()??;
    let git_dir = worktree.join(written.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let listed = git_dir.join(read_whole(&git_dir.join("gitdir")).ok()??.trim()).canonicalize().ok()?;
    let common = git_dir.parent().filter(|folder| folder.ends_with(".git/worktrees"))?;
    if listed == pointer { common.ancestors().nth(2).map(Path::to_owned) } else { None }
}

/// A repository of the user's whole home is for their dotfiles, and does not make one project of all below it.
fn repository_root<'a>(workdir: &'a Path, user_home: Option<&Path>) -> Option<&'a Path> {
    let mut folders = workdir.ancestors().take_while(|folder| Some(*folder) != user_home);
    folders.find(|folder| folder.join(".git").exists())
}
