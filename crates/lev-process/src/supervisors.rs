//! Starts supervisors, and knows on whose behalf each one works.
//!
//! Invariant: a supervisor is registered before it is told what to start, so none of its descendants is ever alive and
//! unregistered.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lev_protocol::RunId;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};

use crate::jobs::JobTable;
use crate::supervisor::SUBCOMMAND;
use crate::tree;

/// The owner of each supervisor, by its pid.
type Owners = Mutex<HashMap<u32, Owner>>;

/// The supervisors that are alive. Every supervised program is started through it.
pub struct Supervisors {
    /// The `lev` binary.
    program: PathBuf,
    owners: Arc<Owners>,
    linger: Box<dyn Fn() -> Duration + Send + Sync>,
    pub(crate) jobs_folder: PathBuf,
    pub(crate) jobs: Mutex<JobTable>,
}

/// On whose behalf a supervisor's processes act.
#[derive(Clone)]
pub enum Owner {
    Run(RunId),
    /// Runs share it, as they do an MCP server, so its processes belong to none of them.
    Shared,
    /// The user has written the command into the config.
    User,
}

fn locked(owners: &Owners) -> MutexGuard<'_, HashMap<u32, Owner>> {
    owners.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Supervisors {
    /// `linger` says how long a job that starts now is to go on with no daemon.
    pub fn new(program: PathBuf, jobs_folder: PathBuf, linger: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { program, owners: Arc::default(), linger: Box::new(linger), jobs_folder, jobs: Mutex::default() }
    }

    pub(crate) fn linger(&self) -> Duration {
        (self.linger)()
    }

    /// The run whose command `pid` descends from. It fails if that cannot be told, as for a process that is gone
    /// or one that descends from an MCP server.
    pub fn run_of(&self, pid: u32) -> io::Result<Option<RunId>> {
        if locked(&self.owners).is_empty() {
            return Ok(None);
        }
        let lineage = tree::lineage(pid)?;
        let owners = locked(&self.owners);
        match lineage.iter().find_map(|ancestor| owners.get(ancestor)) {
            Some(Owner::Run(run)) => Ok(Some(run.clone())),
            Some(Owner::Shared) => Err(io::Error::other("the process descends from an MCP server")),
            Some(Owner::User) | None => Ok(None),
        }
    }

    /// The command that starts a supervisor in this role. It reads its request from its standard input.
    pub(crate) fn command(&self, role: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0("lev").args([SUBCOMMAND, role]).stdin(Stdio::piped()).env_clear();
        // A supervisor does not read it. It tells whoever lists processes which user's lev this one belongs to.
        command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
        command
    }

    pub(crate) fn register(&self, pid: u32, owner: Owner) -> Registration {
        locked(&self.owners).insert(pid, owner);
        Registration { pid, owners: Arc::clone(&self.owners) }
    }
}

/// Sends a supervisor its request, and hands its standard input back.
pub(crate) async fn send_request(mut input: ChildStdin, request: &impl Serialize) -> io::Result<ChildStdin> {
    let mut line = serde_json::to_vec(request)?;
    line.push(b'\n');
    input.write_all(&line).await?;
    Ok(input)
}

/// A supervisor stays registered until this is dropped.
pub(crate) struct Registration {
    pid: u32,
    owners: Arc<Owners>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        locked(&self.owners).remove(&self.pid);
    }
}
