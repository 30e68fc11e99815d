//! Runs a program that needs its standard input and output for itself, from the daemon's side.
//!
//! The program is an MCP server or another agent. The daemon talks to its supervisor over a socket instead.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lev_protocol::RunId;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::sandbox::Confinement;
use crate::supervisor::{FREEZE, StartRequest, THAW};
use crate::supervisors::{Owner, SupervisorHandle};
use crate::{ProcessExit, Supervisors};

/// How long to wait for a report. It is longer than a supervisor takes to end its tree.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to start an MCP server. Its standard error is dropped.
#[derive(Serialize, Deserialize)]
pub struct ServerCommand {
    pub program: String,
    pub args: Vec<String>,
    /// Its whole environment. It travels in the request, so that it cannot act on the supervisor.
    pub env: BTreeMap<String, String>,
}

/// How to start another agent. The end of its standard error is kept in [`ProcessExit::diagnostics`].
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentCommand {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// Its whole environment.
    pub env: BTreeMap<String, String>,
    pub confinement: Option<Box<Confinement>>,
    /// It is locked while the agent's tree lives, so that a new daemon's agent waits for the end of a dead daemon's.
    pub run_folder: PathBuf,
}

/// A program's standard input and output.
pub struct Pipes {
    pub input: ChildStdin,
    pub output: ChildStdout,
}

/// A server or an agent that has been started.
pub struct PipedProcess<'a> {
    supervisor: SupervisorHandle<'a>,
    /// The supervisor ends the program when this socket closes. It also carries the report.
    lifeline: BufReader<UnixStream>,
}

impl Supervisors {
    /// Starts an MCP server, which belongs to no run.
    pub async fn start_server(&self, workdir: &Path, server: ServerCommand) -> io::Result<(PipedProcess<'_>, Pipes)> {
        self.start_piped(Owner::McpServer, workdir, &StartRequest::Server(server)).await
    }

    /// Starts another agent. Whatever descends from it counts as a command of `run`.
    pub async fn start_agent(
        &self,
        run: &RunId,
        workdir: &Path,
        agent: AgentCommand,
    ) -> io::Result<(PipedProcess<'_>, Pipes)> {
        self.start_piped(Owner::Run(run.clone()), workdir, &StartRequest::Agent(agent)).await
    }

    async fn start_piped(
        &self,
        owner: Owner,
        workdir: &Path,
        request: &StartRequest,
    ) -> io::Result<(PipedProcess<'_>, Pipes)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut lifeline = BufReader::new(UnixStream::from_std(ours)?);

        let mut process = self.command();
        process.current_dir(workdir).stderr(OwnedFd::from(theirs));
        let (supervisor, input, output) = self.spawn(process, owner, request).await?;

        // Anything sent before the supervisor has read its request would be lost in its buffer.
        lifeline.read_until(0, &mut Vec::new()).await?;
        Ok((PipedProcess { supervisor, lifeline }, Pipes { input, output }))
    }
}

impl PipedProcess<'_> {
    /// Suspends the program's whole tree, or lets it go on.
    pub async fn set_frozen(&mut self, is_frozen: bool) {
        let message = if is_frozen { FREEZE } else { THAW };
        // A supervisor that has gone has left nothing to suspend.
        let _ = self.lifeline.write_u8(message).await;
    }

    /// Gives the program `grace` to exit by itself, and then ends its whole tree.
    pub async fn end(mut self, grace: Duration) -> ProcessExit {
        let mut errors = Vec::new();
        let has_exited = timeout(grace, self.lifeline.read_to_end(&mut errors)).await.is_ok();
        if !has_exited {
            let _ = self.lifeline.shutdown().await;
            let _ = timeout(REPORT_TIMEOUT, self.lifeline.read_to_end(&mut errors)).await;
        }
        self.supervisor.wait(&errors).await
    }
}
