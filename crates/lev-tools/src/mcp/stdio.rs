//! Runs a server as a process under a supervisor, from the daemon's side.
//!
//! Invariant: the server's environment travels only in the supervisor's request, and its standard error is never read.

use std::time::Duration;

use lev_process::{PipedProcess, ProcessEnding, ServerCommand, Supervisors};
use lev_protocol::MAX_FRAME_BYTES;
use lev_protocol::text::excerpt;
use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::{McpTarget, START_LIMIT};

/// How long a server gets to exit by itself once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(300);
/// What a server gets of the caller's environment, besides the proxies.
const INHERITED: &str = "PATH HOME USER LOGNAME LANG LC_ALL TMPDIR TERM SHELL TZ \
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE";
/// The variables for proxies, which count in upper and lower case.
const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];

type Pipes = AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>;

/// A server that runs as a process.
pub(super) struct ServerProcess {
    tree: PipedProcess,
    program: String,
}

pub(super) async fn start(supervisors: &Supervisors, target: &McpTarget) -> Result<(ServerProcess, Pipes), String> {
    let started = timeout(START_LIMIT, spawn(supervisors, target)).await.unwrap_or_else(|late| Err(late.into()));
    started.map_err(|error| format!("cannot start it in {}: {error}", target.workdir.display()))
}

fn is_inherited(name: &str) -> bool {
    INHERITED.split(' ').any(|known| known == name) || PROXIES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

async fn spawn(supervisors: &Supervisors, target: &McpTarget) -> std::io::Result<(ServerProcess, Pipes)> {
    let inherited = target.env.0.iter().filter(|(name, _)| is_inherited(name));
    let env = inherited.chain(&target.server.env).map(|(name, value)| (name.clone(), value.clone())).collect();
    let program = target.server.command.clone().unwrap_or_default();
    let command = ServerCommand { program: program.clone(), args: target.server.args.clone(), env };
    let (tree, pipes) = supervisors.start_server(&target.workdir, command).await?;
    let pipes = AsyncRwTransport::new(pipes.output, pipes.input).with_max_line_length(MAX_FRAME_BYTES);
    Ok((ServerProcess { tree, program }, pipes))
}

impl ServerProcess {
    /// Ends the whole tree. Says how the server ended, unless that was by this call.
    pub async fn end(self) -> Option<String> {
        match self.tree.end(EXIT_GRACE).await.ending {
            ProcessEnding::Exited(code) => Some(format!("it exited with status {code}")),
            ProcessEnding::Signalled(signal) => Some(format!("it was ended by signal {signal}")),
            ProcessEnding::NotStarted(why) => Some(format!("cannot run `{}`: {why}", excerpt(&self.program, 200))),
            ProcessEnding::Lost => Some("it was ended from outside".into()),
            ProcessEnding::Stopped
            | ProcessEnding::TimedOut
            | ProcessEnding::ShutDown
            | ProcessEnding::Abandoned
            | ProcessEnding::OutputOverLimit
            | ProcessEnding::InputUnread => None,
        }
    }
}
