//! Runs one command under a supervisor, from the daemon's side.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lev_protocol::text::counted;
use lev_protocol::{CallResult, CallStatus, RunId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::capture::Capture;
use crate::sandbox::scratch;
use crate::supervisor::{self, ConfinedCommand, Ending, Order, Report};
use crate::{Job, arguments, processes};

const DEFAULT_TIMEOUT_SECS: f64 = 120.0;
const MAX_TIMEOUT_SECS: f64 = 24.0 * 3600.0;
/// How much of a command's output is sent to watchers as it comes.
const MAX_LIVE_BYTES: usize = 4 << 20;
/// How long output may go on after the supervisor has gone. Only a process that escaped it can hold the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// The supervisors that are alive, and the run of each. One that holds an MCP server has no run, because runs share it.
pub struct Supervisors {
    /// The `lev` binary.
    program: PathBuf,
    running: Mutex<HashMap<u32, Option<RunId>>>,
}

impl Supervisors {
    pub fn new(program: PathBuf) -> Self {
        Self { program, running: Mutex::default() }
    }

    fn running(&self) -> MutexGuard<'_, HashMap<u32, Option<RunId>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The run whose command `pid` descends from. It fails if that cannot be told, as for a process that is gone
    /// or one that descends from an MCP server.
    pub fn run_of(&self, pid: u32) -> std::io::Result<Option<RunId>> {
        if self.running().is_empty() {
            return Ok(None);
        }
        let lineage = processes::lineage(pid)?;
        let running = self.running();
        match lineage.iter().find_map(|ancestor| running.get(ancestor)) {
            Some(None) => Err(std::io::Error::other("the process descends from an MCP server")),
            run => Ok(run.cloned().flatten()),
        }
    }

    /// A supervisor with an empty environment, yet to be started.
    pub(crate) fn command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.program);
        command.arg0("lev").arg(supervisor::SUBCOMMAND).env_clear();
        command
    }

    /// Call this before the supervisor gets its order, so that no descendant is ever alive and unregistered.
    pub(crate) fn register(&self, pid: u32, run: Option<RunId>) -> Registration<'_> {
        self.running().insert(pid, run);
        Registration(self, pid)
    }
}

pub(crate) struct Registration<'a>(&'a Supervisors, u32);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.running().remove(&self.1);
    }
}

pub(crate) async fn run(
    job: Job,
    shell: arguments::Shell,
    mut capture: Capture,
    stop: impl Future<Output = ()>,
    on_output: impl FnMut(&str),
) -> CallResult {
    let timeout_secs = shell.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS).min(MAX_TIMEOUT_SECS);
    // Its status is only that of its last part.
    let may_hide_failure = shell.command.contains(['|', ';', '\n']);
    let (line, timeout_ms) = (shell.command.clone(), (timeout_secs * 1000.0) as u64);
    let mut env = job.env.0.clone();
    // With it, `cd sub` could lead anywhere, and the line was judged without it.
    env.remove("CDPATH");
    env.insert("PWD".into(), job.workspace.workdir.to_string_lossy().into_owned());
    let order = match job.sandbox.clone().map(Box::new) {
        Some(confinement) => {
            let command = ConfinedCommand { line, env: std::mem::take(&mut env), confinement };
            Order::Confined { command, timeout_ms }
        }
        None => Order::Command { line, timeout_ms },
    };
    let (report, stopped) = match supervise(&job, &order, env, &mut capture, stop, on_output).await {
        Ok(outcome) => outcome,
        Err(error) => {
            return CallResult::failed(format!(
                "cannot start a command in {}: {error}",
                job.workspace.workdir.display()
            ));
        }
    };
    let (status, summary, exit_code) = match report.as_ref().map(|report| &report.ending) {
        Some(Ending::Exited(0)) => (CallStatus::Completed, "exit status 0".into(), Some(0)),
        Some(Ending::Exited(code)) => (CallStatus::Failed, format!("exit status {code}"), Some(*code)),
        Some(Ending::Signalled(signal)) => (CallStatus::Failed, format!("ended by signal {signal}"), None),
        Some(Ending::TimedOut) => (CallStatus::Failed, format!("timed out after {timeout_secs} s and was ended"), None),
        Some(Ending::NotStarted(why)) => (CallStatus::Failed, format!("cannot start the shell: {why}"), None),
        Some(Ending::Stopped) | None if stopped => (CallStatus::Cancelled, "the user cancelled it".into(), None),
        Some(Ending::Stopped) | None => (CallStatus::OutcomeUnknown, "it was ended from outside".into(), None),
    };
    let mut text = summary;
    if let Some(Report { ending: Ending::Exited(_), leftovers: leftovers @ 1.., .. }) = report {
        text += &format!("; lev ended {} left in the background", counted(leftovers, "program"));
    }
    let output = capture.finish();
    if !output.is_empty() {
        text = format!("{text}\n{output}");
    }
    let has_failed = status == CallStatus::Failed;
    let sandbox = job.sandbox.filter(|_| has_failed || may_hide_failure);
    if let Some(note) = sandbox.and_then(|sandbox| sandbox.explain(&shell.command, &output, has_failed)) {
        text = format!("{}\n{note}", text.trim_end_matches('\n'));
    }
    CallResult { exit_code, ..CallResult::new(status, text) }
}

/// Returns the supervisor's report, and whether `stop` completed. `env` is the supervisor's own.
async fn supervise(
    job: &Job,
    order: &Order,
    env: BTreeMap<String, String>,
    capture: &mut Capture,
    stop: impl Future<Output = ()>,
    mut on_output: impl FnMut(&str),
) -> std::io::Result<(Option<Report>, bool)> {
    let mut child = job
        .supervisors
        .command()
        .envs(env)
        .current_dir(&job.workspace.workdir)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (Some(pid), Some(mut lifeline), Some(mut output), Some(mut reports)) =
        (child.id(), child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(std::io::Error::other("the supervisor has no pipes"));
    };
    let _registration = job.supervisors.register(pid, Some(job.run.clone()));
    lifeline.write_all(&[serde_json::to_vec(order)?, b"\n".to_vec()].concat()).await?;

    let (mut lifeline, mut stop) = (Some(lifeline), std::pin::pin!(stop));
    let (mut report, mut reported, mut drained) = (Vec::new(), false, false);
    let mut deadline = std::pin::pin!(tokio::time::sleep(Duration::MAX));
    let (mut buffer, mut unsent) = (vec![0; 32 << 10], Vec::new());
    while !(reported && drained) {
        tokio::select! {
            read = output.read(&mut buffer), if !drained => match read {
                Ok(0) | Err(_) => drained = true,
                Ok(count) => {
                    let is_live = capture.total_bytes() < MAX_LIVE_BYTES;
                    let masked = capture.stream(&buffer[..count]);
                    if is_live {
                        unsent.extend(masked);
                        on_output(&take_text(&mut unsent));
                    }
                }
            },
            read = reports.read_buf(&mut report), if !reported => if !matches!(read, Ok(1..)) {
                reported = true;
                deadline.as_mut().reset(tokio::time::Instant::now() + DRAIN_TIMEOUT);
            },
            () = &mut stop, if lifeline.is_some() => lifeline = None,
            () = &mut deadline => break,
        }
    }
    let rest = capture.end_stream();
    if !rest.is_empty() && capture.total_bytes() < MAX_LIVE_BYTES {
        unsent.extend(rest);
        on_output(&take_text(&mut unsent));
    }
    let report = Report::parse(&report);
    if report.is_none() {
        // The supervisor was killed. Until it is waited for, its pid can name no other session than its own.
        processes::kill_session(pid);
    }
    let _ = child.wait().await;
    if let (None, Some(sandbox)) = (&report, &job.sandbox) {
        let lev_home = sandbox.lev_home.clone();
        let _ = crate::blocking(move || scratch::sweep(&lev_home)).await;
    }
    Ok((report, lifeline.is_none()))
}

/// Takes all of `bytes` as text, but for a character whose end has not arrived.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let rest = bytes.split_off(bytes.len() - unfinished);
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}
