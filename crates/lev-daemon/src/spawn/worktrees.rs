//! Makes and removes the git worktrees in which runs work.
//!
//! Invariant: a worktree that holds changes is removed only if they have landed, or the user forces it.

pub(crate) mod kept;
pub(crate) mod landing;

use std::path::{Path, PathBuf};

use lev_config::ProjectConfig;
use lev_core::WorktreeSetup;
use lev_process::sandbox::remove_tree;
use lev_protocol::{Env, Error, ErrorCode, Home, RunId, Worktree};
use lev_store::Store;
use lev_tools::git::private::PrivateGit;
use lev_tools::git::removal;
use lev_tools::git::worktree::{self, Checkout};

use crate::services::Services;
use crate::services::threads::blocking;

/// Of the file beside a worktree that names it until its run is recorded.
const PLAN_EXTENSION: &str = "planned";

/// A worktree whose place and branch are settled, and which may not exist yet.
#[derive(Clone)]
pub(super) struct PlannedWorktree {
    pub worktree: Worktree,
    /// The run's workdir inside it.
    pub workdir: PathBuf,
    pub setup: Option<WorktreeSetup>,
}

/// What worktrees are made from.
pub(super) struct WorktreeSource {
    pub checkout: Checkout,
    pub project: ProjectConfig,
    /// An earlier commit than the checkout's, from which a run's changes count.
    pub base: Option<String>,
}

impl WorktreeSource {
    /// Has worktrees start from `commit` in place of `HEAD`.
    pub fn at(mut self, commit: Option<String>, base: Option<String>) -> Self {
        if let Some(commit) = commit {
            self.checkout.start_from(commit);
        }
        Self { base, ..self }
    }
}

impl PlannedWorktree {
    pub fn new(source: &WorktreeSource, home: &Home, run: &RunId) -> Self {
        let (worktree, workdir) = source.checkout.plan(&home.worktrees(), run);
        Self { worktree, workdir, setup: source.project.setup.clone() }
    }

    /// The worktree as it is recorded, once it has been made.
    pub fn with_base(mut self, base: Option<&str>) -> Self {
        if let Some(base) = base {
            self.worktree.base = base.to_owned();
        }
        self
    }
}

/// Who has asked for a worktree, and so reads the error if there can be none.
#[derive(Clone, Copy)]
pub(super) enum WantedBy {
    /// A person, with `--worktree`.
    Flag,
    /// A model, in a call of `delegate`.
    Delegation,
}

impl WantedBy {
    fn error(self, why: String) -> Error {
        let error = Error::new(ErrorCode::BadArgument, format!("cannot make a worktree: {why}"));
        match self {
            Self::Flag => error.with_hint("--worktree needs git, and a workdir in a repository that has a commit"),
            Self::Delegation => error,
        }
    }
}

/// The repository and commit from which worktrees of `workdir` are made, and how its project readies them.
pub(super) async fn find_source(
    home: &Home,
    workdir: &Path,
    env: &Env,
    wanted_by: WantedBy,
) -> Result<WorktreeSource, Error> {
    let home = home.clone();
    let workdir = workdir.to_owned();
    let env = env.clone();
    blocking(move || {
        let checkout = Checkout::of(&workdir, &env).map_err(|why| wanted_by.error(why))?;
        let project = ProjectConfig::read(checkout.root(), &home)?;
        Ok(WorktreeSource { checkout, project, base: None })
    })
    .await?
}

/// Makes a worktree, unless it has been made.
pub(super) async fn create(planned: &PlannedWorktree, env: &Env, wanted_by: WantedBy) -> Result<(), Error> {
    let PlannedWorktree { worktree, workdir, .. } = planned.clone();
    let env = env.clone();
    blocking(move || worktree::create(&worktree, &workdir, &env)).await?.map_err(|why| wanted_by.error(why))
}

/// Makes a worktree, and then has `record` store its run. If that fails, the worktree is removed again.
pub(super) async fn create_and_record<T>(
    planned: &PlannedWorktree,
    env: &Env,
    wanted_by: WantedBy,
    record: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let plan_file = planned.worktree.path.with_added_extension(PLAN_EXTENSION);
    let written = write_plan(&plan_file, &planned.worktree);
    written.map_err(|error| wanted_by.error(format!("cannot write {}: {error}", plan_file.display())))?;

    let recorded = match create(planned, env, wanted_by).await {
        Ok(()) => record.await,
        Err(error) => Err(error),
    };
    if recorded.is_err() {
        let unused = planned.worktree.clone();
        let git_env = env.clone();
        let _ = blocking(move || worktree::discard(&unused, &git_env)).await;
    }
    let _ = std::fs::remove_file(plan_file);
    recorded
}

fn write_plan(file: &Path, worktree: &Worktree) -> std::io::Result<()> {
    std::fs::create_dir_all(file.parent().unwrap_or(file))?;
    std::fs::write(file, serde_json::to_vec(worktree)?)
}

/// The files beside the worktrees that have this extension.
fn files_with(home: &Home, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(home.worktrees()).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension() == Some(extension.as_ref())).collect()
}

/// Removes the worktrees that an earlier daemon made and did not live to record, or had begun to remove. No spawn may
/// be under way.
pub(crate) async fn remove_unrecorded(home: &Home, store: &Store) -> Result<(), Error> {
    for note in files_with(home, removal::NOTE_EXTENSION) {
        blocking(move || removal::finish(&note, &Env::capture())).await?;
    }
    kept::forget_those_gone(home);
    for plan_file in files_with(home, PLAN_EXTENSION) {
        let plan = std::fs::read(&plan_file).ok().and_then(|bytes| serde_json::from_slice::<Worktree>(&bytes).ok());
        // A home that was copied here names the worktrees of the one that it came from.
        if let Some(worktree) = plan.filter(|worktree| worktree.path.starts_with(home.worktrees())) {
            let folder = worktree.path.clone();
            let is_recorded = store.read(move |journal| Ok(journal.has_run_in(&folder)?)).await?;
            if !is_recorded && !store.is_copy() {
                blocking(move || worktree::discard(&worktree, &Env::capture())).await?;
            }
        }
        let _ = std::fs::remove_file(plan_file);
    }
    Ok(())
}

/// Removes the worktrees of deleted runs. Returns those that stay, because they hold changes or another run works
/// there, as a fork does.
pub(crate) async fn remove_unused(home: &Home, store: &Store, worktrees: Vec<Worktree>) -> Result<Vec<PathBuf>, Error> {
    let mut kept = Vec::new();
    for worktree in worktrees {
        // A journal that was copied here names the worktrees of the home that it came from.
        if !worktree.path.starts_with(home.worktrees()) {
            continue;
        }
        let path = worktree.path.clone();
        let folder = worktree.path.clone();
        let is_shared = store.read(move |journal| Ok(journal.has_run_in(&folder)?)).await?;
        let private = PrivateGit::of(home, &worktree);
        let remove = move || {
            if !worktree.path.exists() {
                return true;
            }
            // A stash, or a commit on another branch, is only in the sandbox's git folder.
            let is_needed = is_shared || private.is_some_and(|private| private.has_objects());
            if !is_needed && worktree::remove_if_unchanged(&worktree, &Env::capture()) == Ok(true) {
                kept::forget(&worktree.path);
                return true;
            }
            kept::remember(&worktree);
            false
        };
        if !blocking(remove).await? {
            kept.push(path);
        }
    }
    Ok(kept)
}

/// Removes the worktrees of deleted runs, with their changes. Returns those that stay, because another run works there.
pub(crate) async fn drop_unused(services: &Services, worktrees: Vec<Worktree>) -> Result<Vec<PathBuf>, Error> {
    let mut kept = Vec::new();
    for worktree in worktrees {
        let path = worktree.path.clone();
        if !path.starts_with(services.home.worktrees()) || !path.exists() {
            continue;
        }
        if !drop_unless_shared(services, path.clone(), Some(worktree)).await? {
            kept.push(path);
        }
    }
    Ok(kept)
}

/// Drops the folder at `path`, and what its repository has of it if that is known. Returns whether it did.
pub(crate) async fn drop_unless_shared(
    services: &Services,
    path: PathBuf,
    worktree: Option<Worktree>,
) -> Result<bool, Error> {
    let _queue = services.worktree_locks.queue().await;
    let _lock = services.worktree_locks.lock(&path).await;
    let folder = path.clone();
    let is_shared = services.store.read(move |journal| Ok(journal.has_run_in(&folder)?)).await?;
    let remove = move || {
        if let Some(worktree) = &worktree {
            kept::remember(worktree);
        }
        if is_shared {
            return Ok(false);
        }
        match &worktree {
            Some(worktree) => removal::drop_with_changes(worktree, &Env::capture())?,
            None => remove_tree(&path),
        }
        kept::forget(&path);
        Ok(true)
    };
    blocking(remove).await?.map_err(|why: String| Error::new(ErrorCode::Storage, why))
}

/// Removes whatever an earlier stay of a run has left where its worktree is to be, with its sandbox's files.
pub(super) async fn clear_place(services: &Services, worktree: &Worktree) -> Result<(), Error> {
    let _queue = services.worktree_locks.queue().await;
    let _lock = services.worktree_locks.lock(&worktree.path).await;
    let cell = services.home.cells().join(worktree.path.file_name().unwrap_or_default());
    let worktree = worktree.clone();
    let clear = move || {
        remove_tree(&cell);
        kept::forget(&worktree.path);
        worktree::clear_place(&worktree, &Env::capture());
    };
    blocking(clear).await
}
