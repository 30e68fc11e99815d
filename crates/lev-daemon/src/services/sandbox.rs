//! Works out what a confined run's commands may reach.
//!
//! Invariant: the config counts as it is at each call. While there is no good one, nothing says what to hide, so no
//! confined command starts.

use std::path::{Path, PathBuf};

use lev_config::LiveConfig;
use lev_core::Run;
use lev_process::sandbox::Confinement;
use lev_protocol::{Env, Error, ErrorCode, Home};

use super::threads::blocking;

/// The sandbox of this daemon, which hides its home and its socket.
pub(crate) struct Sandbox {
    home: Home,
    socket_path: PathBuf,
    config: LiveConfig,
}

impl Sandbox {
    pub fn new(home: Home, socket_path: PathBuf, config: LiveConfig) -> Self {
        Self { home, socket_path, config }
    }

    /// What the run's commands may reach when they are confined.
    pub fn confinement(&self, run: &Run, env: &Env) -> Result<Confinement, Error> {
        let mut confinement = self.for_workdir(&run.launch().workdir, env)?;
        confinement.readable.push(self.home.run(run.id()).results());
        let skills = run.guidance().folders.iter().filter(|folder| !folder.starts_with(&run.launch().workdir));
        confinement.readable.extend(skills.cloned());
        // A fleet's clone lies in lev's home, and git needs its objects.
        let own_clone = run.launch().project.as_deref().and_then(|project| self.home.clone_of(project));
        confinement.readable.extend(own_clone.map(Path::to_owned));
        if let Some(network) = run.launch().network {
            confinement.network = network;
        }
        // A git command that works on one folder of a worktree may have to change them all.
        if run.has_cell() {
            self.add_worktree(&mut confinement);
        }
        Ok(confinement)
    }

    /// Lets commands write the whole of the worktree that the workdir lies in, if it does.
    pub fn add_worktree(&self, confinement: &mut Confinement) {
        let Some(worktree) = self.home.worktree_of(&confinement.workdir).map(Path::to_owned) else { return };
        if worktree != confinement.workdir && !confinement.writable.contains(&worktree) {
            confinement.writable.push(worktree);
        }
    }

    /// The confinement of a command that runs unasked because it can change nothing.
    pub fn read_only(&self, run: &Run, env: &Env) -> Result<Confinement, Error> {
        Ok(Confinement { read_only: true, ..self.confinement(run, env)? })
    }

    /// The run's confinement, or `None` if it is not confined.
    pub fn confinement_if_any(&self, run: &Run, env: &Env) -> Result<Option<Confinement>, Error> {
        if run.is_confined() { self.confinement(run, env).map(Some) } else { Ok(None) }
    }

    /// Fails unless a run in this workdir can be confined exactly as the config says.
    pub async fn require(&self, workdir: &Path, env: &Env) -> Result<(), Error> {
        let confinement = self.for_workdir(workdir, env)?;
        let checked = blocking(move || lev_process::sandbox::check(&confinement)).await?;
        checked.map_err(|why| Error::new(ErrorCode::NoSandbox, format!("cannot confine the run: {why}")))
    }

    fn for_workdir(&self, workdir: &Path, env: &Env) -> Result<Confinement, Error> {
        let configured = self.config.last_good()?.confinement(&self.home, workdir.to_owned(), env);
        Ok(Confinement { socket: self.socket_path.clone(), ..configured })
    }
}
