//! The daemon's side of a supervisor whose program needs standard input and output for itself.
//!
//! Invariant: the program's whole tree ends when its [`Process`] is ended or dropped, or the daemon dies.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use lev_protocol::RunId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::{FREEZE, Order, Report, THAW};
use crate::shell::Registration;
use crate::{Supervisors, processes};

/// Longer than a supervisor takes to end its tree.
const REPORT_LIMIT: Duration = Duration::from_secs(5);

pub struct Process<'a> {
    supervisor: Child,
    pid: u32,
    lifeline: BufReader<UnixStream>,
    _registration: Registration<'a>,
}

/// Whatever descends from the program counts as a command of `run`.
pub(crate) async fn start<'a>(
    supervisors: &'a Supervisors,
    run: Option<RunId>,
    workdir: &Path,
    order: &Order,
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
    let _registration = supervisors.register(pid, run);
    input.write_all(&[serde_json::to_vec(order)?, b"\n".to_vec()].concat()).await?;
    // Anything sent before the supervisor has read its order would be lost in its buffer.
    lifeline.read_until(0, &mut Vec::new()).await?;
    Ok((Process { supervisor, pid, lifeline, _registration }, input, output))
}

impl Process<'_> {
    /// Suspends the whole tree, or lets it go on.
    pub async fn freeze(&mut self, is_frozen: bool) {
        // A supervisor that has gone has left nothing to suspend.
        let _ = self.lifeline.write_u8(if is_frozen { FREEZE } else { THAW }).await;
    }

    /// Gives the program `grace` to exit by itself, and then ends its whole tree.
    pub(crate) async fn end(mut self, grace: Duration) -> Option<Report> {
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
        report
    }
}
