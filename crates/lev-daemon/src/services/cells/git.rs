//! Keeps a worktree's [private git folder](lev_tools::git::private) in step with the real repository.
//!
//! Invariant: the state is saved only after the step that it records, so a step that a crash cuts short is repeated.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::Protections;
use lev_process::{JobSpec, Owner, ProcessEnding, Program, Supervisors};
use lev_protocol::text::excerpt;
use lev_protocol::{Home, RunId};
use lev_store::Store;
use lev_tools::git::controls;
use lev_tools::git::private::{CellCommand, Fingerprint, PrivateGit};
use lev_tools::secrets::Secrets;
use lev_tools::{CommandEnding, last_words};

use super::CellOrder;
use crate::services::threads::{blocking, locked};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_OUTPUT_BYTES: usize = 4 << 10;
/// The variables of the caller's that git needs in order to start and to read its config.
const PASSED_VARIABLES: [&str; 3] = ["PATH", "HOME", "XDG_CONFIG_HOME"];

/// The [`GitSync`] of each worktree in which a cell lives.
pub(super) struct GitSyncs {
    home: Home,
    store: Arc<Store>,
    supervisors: Arc<Supervisors>,
    by_worktree: Mutex<HashMap<PathBuf, Weak<GitSync>>>,
}

/// Moves commits between one worktree's two repositories. All cells in that worktree share it.
pub(super) struct GitSync {
    private: PrivateGit,
    supervisors: Arc<Supervisors>,
    /// It stays locked for the length of each step.
    seen: tokio::sync::Mutex<SeenBranches>,
}

/// The run's branch in each repository, when it was last looked at. While they stay as they are, no git is started.
#[derive(Default)]
struct SeenBranches {
    private: Fingerprint,
    real: Fingerprint,
    /// What the model has been told of the branch that it is on.
    warning: Option<String>,
}

impl GitSyncs {
    pub fn new(home: Home, store: Arc<Store>, supervisors: Arc<Supervisors>) -> Self {
        Self { home, store, supervisors, by_worktree: Mutex::default() }
    }

    /// `None` unless the workdir lies in the worktree of a run.
    pub async fn of(&self, workdir: &Path) -> Result<Option<Arc<GitSync>>, String> {
        let Some(owner) = self.home.worktree_of(workdir).and_then(Path::file_name) else { return Ok(None) };
        let owner = RunId(owner.to_string_lossy().into());
        let cell_folder = self.home.cell(&owner);
        let summary = self.store.read(move |journal| Ok(journal.summary(&owner)?)).await;
        let private = match summary.map_err(|error| error.message)?.and_then(|run| run.worktree) {
            Some(worktree) => Some(PrivateGit::new(*worktree, cell_folder)),
            // A fork goes on in the worktree of a run that has been deleted.
            None => PrivateGit::made_in(cell_folder),
        };
        let Some(private) = private else { return Ok(None) };
        let path = private.worktree_path().to_owned();

        let mut by_worktree = locked(&self.by_worktree);
        by_worktree.retain(|_, sync| sync.strong_count() > 0);
        if let Some(sync) = by_worktree.get(&path).and_then(Weak::upgrade) {
            return Ok(Some(sync));
        }
        let sync = Arc::new(GitSync {
            private,
            supervisors: Arc::clone(&self.supervisors),
            seen: tokio::sync::Mutex::default(),
        });
        by_worktree.insert(path, Arc::downgrade(&sync));
        Ok(Some(sync))
    }
}

/// What a new cell with this `folder` must keep its commands from changing. It makes the private git folder.
pub(super) async fn protections(
    sync: Option<&GitSync>,
    order: &CellOrder,
    folder: PathBuf,
) -> Result<Protections, String> {
    let _step = match sync {
        Some(sync) => Some(sync.seen.lock().await),
        None => None,
    };
    let private = sync.map(|sync| sync.private.clone());
    let workdir = order.confinement.workdir.clone();
    let env = order.env.clone();
    on_disk(move || {
        std::fs::create_dir_all(&folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
        if let Some(private) = &private {
            private.create(&env)?;
        }
        controls::protections(&workdir, &folder, private.as_ref(), &env).map_err(|error| error.to_string())
    })
    .await
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    blocking(work).await.map_err(|error| error.message)?
}

impl GitSync {
    /// Brings in what the user has done in the real repository. Returns what they and the model should be told.
    pub async fn before_command(&self, confinement: &Confinement, order: &CellOrder, is_new_cell: bool) -> Vec<String> {
        let mut seen = self.seen.lock().await;
        if !is_new_cell && seen.real == self.private.real_fingerprint() {
            return Vec::new();
        }
        // Commits that a crash has left inside come out first.
        let mut notes = self.export_if_moved(&mut seen, confinement, order).await;
        seen.real = self.private.real_fingerprint();
        if let Err(why) = self.refresh(confinement, order).await {
            notes.push(format!("the sandbox's git could not follow the repository: {why}"));
        }
        notes
    }

    /// Brings out the run's new commits. Returns what the user and the model should be told.
    pub async fn after_command(&self, confinement: &Confinement, order: &CellOrder) -> Vec<String> {
        let mut seen = self.seen.lock().await;
        let mut notes = self.export_if_moved(&mut seen, confinement, order).await;
        let warning = self.private.warning_of_other_branch();
        if seen.warning != warning {
            notes.extend(warning.clone());
            seen.warning = warning;
        }
        notes
    }

    async fn export_if_moved(
        &self,
        seen: &mut SeenBranches,
        confinement: &Confinement,
        order: &CellOrder,
    ) -> Vec<String> {
        let private = self.private.private_fingerprint();
        if seen.private == private {
            return Vec::new();
        }
        let was_real_seen = seen.real == self.private.real_fingerprint();
        let notices = match self.export(confinement, order).await {
            Ok(notices) => notices,
            Err(why) => return vec![format!("the run's commits are still only in its sandbox: {why}")],
        };
        seen.private = private;
        if was_real_seen {
            seen.real = self.private.real_fingerprint();
        }
        notices
    }

    async fn export(&self, confinement: &Confinement, order: &CellOrder) -> Result<Vec<String>, String> {
        let private = self.private.clone();
        let mut state = on_disk(move || private.load()).await?;
        let Some(command) = self.private.export_command(&mut state) else { return Ok(Vec::new()) };
        let printed = self.run_in_cell(command, confinement, order).await?;

        let private = self.private.clone();
        let env = order.env.clone();
        on_disk(move || {
            let notices = private.import(&mut state, &printed, &env)?;
            private.save(&state)?;
            Ok(notices)
        })
        .await
    }

    async fn refresh(&self, confinement: &Confinement, order: &CellOrder) -> Result<(), String> {
        let private = self.private.clone();
        let env = order.env.clone();
        let plan = move || {
            let mut state = private.load()?;
            let command = private.refresh_command(&mut state, &env)?;
            Ok((state, command))
        };
        let (state, Some(command)) = on_disk(plan).await? else { return Ok(()) };
        self.run_in_cell(command, confinement, order).await?;

        let private = self.private.clone();
        on_disk(move || private.save(&state)).await
    }

    /// Returns what the command has printed, if it succeeds.
    async fn run_in_cell(
        &self,
        command: CellCommand,
        confinement: &Confinement,
        order: &CellOrder,
    ) -> Result<String, String> {
        let mut env = order.env.0.clone();
        env.retain(|name, _| PASSED_VARIABLES.contains(&name.as_str()));
        env.extend(self.private.variables());
        let spec = JobSpec {
            program: Program::Shell { line: command.line, has_input: true },
            workdir: self.private.worktree_path().to_owned(),
            env,
            timeout: Some(COMMAND_TIMEOUT),
            confinement: Some(Box::new(confinement.clone())),
        };
        let job = self.supervisors.start_transient_job(Owner::Run(order.run.clone()), spec).await;
        let job = job.map_err(|error| format!("cannot start git: {error}"))?;
        job.write(String::new(), command.input);
        job.close_input();

        let exit = job.wait().await;
        let printed = last_words(&job, Secrets::default(), MAX_OUTPUT_BYTES);
        if exit.ending == ProcessEnding::Exited(0) {
            return Ok(printed);
        }
        Err(format!("{}: {}", CommandEnding::of(exit, None, false).summary(), excerpt(&printed, 300)))
    }
}
