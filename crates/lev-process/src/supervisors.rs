//! Starts supervisors, and knows which run each one works for.
//!
//! Invariant: a supervisor is registered before it is told what to start, so none of its descendants is ever alive and
//! unregistered.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lev_protocol::RunId;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::supervisor::{SUBCOMMAND, StartRequest};
use crate::{ProcessEnding, ProcessExit, tree};

/// The supervisors that are alive. Every supervised program is started through it.
pub struct Supervisors {
    /// The `lev` binary.
    program: PathBuf,
    /// The owner of each supervisor, by its pid.
    owners: Mutex<HashMap<u32, Owner>>,
}

/// On whose behalf a supervisor's processes act.
pub(crate) enum Owner {
    Run(RunId),
    /// Runs share an MCP server, so its processes belong to none of them.
    McpServer,
}

impl Supervisors {
    pub fn new(program: PathBuf) -> Self {
        Self { program, owners: Mutex::default() }
    }

    fn owners(&self) -> MutexGuard<'_, HashMap<u32, Owner>> {
        self.owners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The run whose command `pid` descends from. It fails if that cannot be told, as for a process that is gone
    /// or one that descends from an MCP server.
    pub fn run_of(&self, pid: u32) -> io::Result<Option<RunId>> {
        if self.owners().is_empty() {
            return Ok(None);
        }
        let lineage = tree::lineage(pid)?;
        let owners = self.owners();
        match lineage.iter().find_map(|ancestor| owners.get(ancestor)) {
            Some(Owner::Run(run)) => Ok(Some(run.clone())),
            Some(Owner::McpServer) => Err(io::Error::other("the process descends from an MCP server")),
            None => Ok(None),
        }
    }

    /// The command that starts a supervisor, with an empty environment. The caller sets its standard error.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0("lev").arg(SUBCOMMAND).env_clear();
        command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
        command
    }

    /// Spawns a [`Self::command`], registers it and sends it the request. Returns its standard input and output too.
    pub(crate) async fn spawn(
        &self,
        mut command: Command,
        owner: Owner,
        request: &StartRequest,
    ) -> io::Result<(SupervisorHandle<'_>, ChildStdin, ChildStdout)> {
        let mut child = command.spawn()?;
        // It holds our copy of the supervisor's standard error, which would keep that from ever closing.
        drop(command);
        let (Some(pid), Some(mut input), Some(output)) = (child.id(), child.stdin.take(), child.stdout.take()) else {
            return Err(io::Error::other("the supervisor has no pipes"));
        };
        self.owners().insert(pid, owner);
        let handle = SupervisorHandle { child, pid, registry: self };

        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        input.write_all(&line).await?;
        Ok((handle, input, output))
    }
}

/// The daemon's handle on one supervisor, which stays registered until the handle is dropped.
pub(crate) struct SupervisorHandle<'a> {
    pub child: Child,
    pid: u32,
    registry: &'a Supervisors,
}

impl SupervisorHandle<'_> {
    /// Waits for the supervisor, which has written `errors` to its standard error, and returns its report.
    pub async fn wait(mut self, errors: &[u8]) -> ProcessExit {
        let exit = ProcessExit::parse(errors);
        if exit.ending == ProcessEnding::Lost {
            // Until the supervisor is waited for, its pid can name no other session than its own.
            tree::kill_session(self.pid);
        }
        let _ = self.child.wait().await;
        exit
    }
}

impl Drop for SupervisorHandle<'_> {
    fn drop(&mut self) {
        self.registry.owners().remove(&self.pid);
    }
}
