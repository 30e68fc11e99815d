//! Runs another agent under a supervisor, and examines the calls that it asks about.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lev_core::GuestCall;
use lev_protocol::{CallKind, RunId};
use tokio::process::{ChildStdin, ChildStdout};

pub use crate::supervisor::agent::Agent;
pub use crate::supervisor::piped::Process;
use crate::supervisor::{Ending, Order, piped};
use crate::workspace::{Access, Place};
use crate::{Supervisors, Workspace, caution, shell};

pub struct Exit {
    /// Such as `exited with status 1`.
    pub how: String,
    /// The end of its standard error.
    pub diagnostics: String,
}

/// Whatever descends from the agent counts as a command of `run`.
pub async fn start<'a>(
    supervisors: &'a Supervisors,
    run: &RunId,
    workdir: &Path,
    agent: Agent,
) -> io::Result<(Process<'a>, ChildStdin, ChildStdout)> {
    piped::start(supervisors, Some(run.clone()), workdir, &Order::Agent(agent)).await
}

/// Gives the agent `grace` to exit by itself, and then ends its whole tree.
pub async fn end(process: Process<'_>, grace: Duration) -> Exit {
    let report = process.end(grace).await;
    let how = match report.as_ref().map(|report| &report.ending) {
        Some(Ending::Exited(code)) => format!("exited with status {code}"),
        Some(Ending::Signalled(signal)) => format!("was ended by signal {signal}"),
        Some(Ending::NotStarted(why)) => format!("could not be started: {why}"),
        Some(Ending::Stopped | Ending::TimedOut) => "was stopped".into(),
        None => "was ended from outside".into(),
    };
    Exit { how, diagnostics: report.map(|report| report.diagnostics).unwrap_or_default() }
}

/// Finds what a call that the agent asks about would reach, as for lev's own tools. It blocks on the disk.
pub fn examine(workspace: &Workspace, call: &mut GuestCall) {
    let resolve = |path: &PathBuf| {
        let unknown = |_| Place { path: path.clone(), inside: false, is_credential: false };
        workspace.place_from(&workspace.workdir, path, Access::Write).unwrap_or_else(unknown)
    };
    let mut places: Vec<_> = call.preview.paths.iter().map(resolve).collect();
    call.preview.paths = places.iter().map(|place| place.path.clone()).collect();
    call.caution = match call.preview.kind {
        CallKind::Read | CallKind::Search => caution::of_reading(workspace, &places),
        CallKind::Edit => caution::of_writing(workspace, &places),
        CallKind::Execute | CallKind::Other => None,
    };
    if call.preview.kind == CallKind::Execute {
        let analysis = shell::analyse(workspace, &call.preview.title);
        call.caution = caution::of_command(workspace, &analysis);
        call.redirects = analysis.line.writes;
        places.extend(analysis.redirects);
    }
    call.outside = places.into_iter().find(|place| !place.inside).map(|place| place.path);
}
