//! Runs another agent as a process under a supervisor, from the daemon's side.
//!
//! Invariant: the agent's whole tree ends when its [`Process`] is ended or dropped, or the daemon dies.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use lev_core::GuestCall;
use lev_protocol::{CallKind, RunId};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::shell::Registration;
pub use crate::supervisor::agent::Agent;
use crate::supervisor::{Ending, FREEZE, Order, Report, THAW};
use crate::workspace::{Access, Place};
use crate::{Supervisors, Workspace, processes, shell};

/// Longer than a supervisor takes to end its tree.
const REPORT_LIMIT: Duration = Duration::from_secs(5);

pub struct Process<'a> {
    supervisor: Child,
    pid: u32,
    lifeline: BufReader<UnixStream>,
    _registration: Registration<'a>,
}

pub struct Exit {
    /// Such as `exited with status 1`.
    pub how: String,
    /// The end of its standard error.
    pub diagnostics: String,
}

/// Finds what a call that the agent asks about would reach, as for lev's own tools. It blocks on the disk.
pub fn examine(workspace: &Workspace, call: &mut GuestCall) {
    let resolve = |path: &std::path::PathBuf| {
        let unknown = |_| Place { path: path.clone(), inside: false };
        workspace.place_from(&workspace.workdir, path, Access::Write).unwrap_or_else(unknown)
    };
    let mut places: Vec<_> = call.preview.paths.iter().map(resolve).collect();
    call.preview.paths = places.iter().map(|place| place.path.clone()).collect();
    if call.preview.kind == CallKind::Execute {
        let analysis = shell::analyse(workspace, &call.preview.title);
        call.redirects = analysis.line.writes;
        places.extend(analysis.redirects);
    }
    call.outside = places.into_iter().find(|place| !place.inside).map(|place| place.path);
}

/// Whatever descends from the agent counts as a command of `run`.
pub async fn start<'a>(
    supervisors: &'a Supervisors,
    run: &RunId,
    workdir: &Path,
    agent: Agent,
) -> io::Result<(Process<'a>, ChildStdin, ChildStdout)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut lifeline = BufReader::new(UnixStream::from_std(ours)?);
    let mut supervisor = (supervisors.command().current_dir(workdir))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(OwnedFd::from(theirs))
        .spawn()?;
    let (Some(pid), Some(mut input), Some(output)) =
        (supervisor.id(), supervisor.stdin.take(), supervisor.stdout.take())
    else {
        return Err(io::Error::other("the supervisor has no pipes"));
    };
    let _registration = supervisors.register(pid, Some(run.clone()));
    input.write_all(&[serde_json::to_vec(&Order::Agent(agent))?, b"\n".to_vec()].concat()).await?;
    // Anything sent before the supervisor has read its order would be lost in its buffer.
    lifeline.read_until(0, &mut Vec::new()).await?;
    Ok((Process { supervisor, pid, lifeline, _registration }, input, output))
}

impl Process<'_> {
    /// Suspends the agent's whole tree, or lets it go on.
    pub async fn freeze(&mut self, is_frozen: bool) {
        // A supervisor that has gone has left nothing to suspend.
        let _ = self.lifeline.write_u8(if is_frozen { FREEZE } else { THAW }).await;
    }

    /// Gives the agent `grace` to exit by itself, and then ends its whole tree.
    pub async fn end(mut self, grace: Duration) -> Exit {
        let mut errors = Vec::new();
        if timeout(grace, self.lifeline.read_to_end(&mut errors)).await.is_err() {
            let _ = self.lifeline.shutdown().await;
            let _ = timeout(REPORT_LIMIT, self.lifeline.read_to_end(&mut errors)).await;
        }
        let report = Report::parse(&errors);
        if report.is_none() {
            // Until the supervisor is waited for, its pid can name no other session than its own.
            processes::kill_session(self.pid);
        }
        let _ = self.supervisor.wait().await;
        let how = match report.as_ref().map(|report| &report.ending) {
            Some(Ending::Exited(code)) => format!("exited with status {code}"),
            Some(Ending::Signalled(signal)) => format!("was ended by signal {signal}"),
            Some(Ending::NotStarted(why)) => format!("could not be started: {why}"),
            Some(Ending::Stopped | Ending::TimedOut) => "was stopped".into(),
            None => "was ended from outside".into(),
        };
        Exit { how, diagnostics: report.map(|report| report.diagnostics).unwrap_or_default() }
    }
}
