//! Runs the command of a `shell` call, until it ends or is left to go on in the background.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use lev_core::MAX_RUNNING_JOBS;
use lev_process::{Job, JobOutput, JobSpec, OutputPiece, Owner, Program};
use lev_protocol::{CallResult, CallStatus, Env, JobName};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::inspection::only_shows_files;
use super::result::{CommandEnding, CommandResult, DetachCause, add_sandbox_note};
use crate::capture::Capture;
use crate::{PreparedCall, arguments};
use lev_protocol::terminal_text::TerminalText;

/// How long a call waits for its command, unless it says otherwise.
const DEFAULT_WAIT_SECS: f64 = 120.0;
/// The same with `background`. It is enough to see a command that fails at once.
const BACKGROUND_WAIT_SECS: f64 = 0.5;
const MAX_TIMEOUT_SECS: f64 = 24.0 * 3600.0;
/// A command that is younger than this may well be about to end, so a message waits for it.
const MESSAGE_GRACE: Duration = Duration::from_secs(3);
/// How much of a command's output is sent to watchers as it comes.
const MAX_LIVE_BYTES: u64 = 4 << 20;
/// No one is there to close an editor, leave a pager or type a password. With these, programs do not wait for that.
const NON_INTERACTIVE: &[(&str, &str)] = &[
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GH_EDITOR", "true"),
    ("HGEDITOR", "true"),
    ("JJ_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
    // An empty one also sets aside the program that git's config names.
    ("GIT_ASKPASS", ""),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("PIP_NO_INPUT", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];
/// These lead to other editors and to dialogues, in a window or on the terminal from which the user started the run.
const INTERACTIVE: &[&str] = &["GPG_TTY", "KUBE_EDITOR", "SSH_ASKPASS", "SUDO_ASKPASS", "SUDO_EDITOR", "SVN_EDITOR"];

/// How a call of the model's runs its command: as a job that outlasts a restart of the daemon.
#[derive(Clone)]
pub struct JobContext {
    /// Whether the command may go on in the background.
    pub has_room: bool,
    pub signals: watch::Receiver<WaitSignals>,
}

/// What bears on a call that waits for a job.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct WaitSignals {
    /// The model has a message to read, so the wait should end.
    pub has_message: bool,
    /// The command may be waiting for the user's answer about a host, so the wait should not.
    pub is_held: bool,
}

/// How long a command may run, and how long its call waits for it.
struct Timing {
    timeout_secs: f64,
    /// It is absent if the call waits until the command ends.
    wait: Option<Duration>,
}

impl Timing {
    fn of(shell: &arguments::Shell, may_detach: bool) -> Self {
        let default_timeout_secs = if may_detach { MAX_TIMEOUT_SECS } else { DEFAULT_WAIT_SECS };
        let wait_secs = match (shell.wait_secs, shell.timeout_secs) {
            _ if !may_detach => None,
            (Some(wait_secs), _) => Some(wait_secs),
            (None, _) if shell.is_background() => Some(BACKGROUND_WAIT_SECS),
            (None, None) => Some(DEFAULT_WAIT_SECS),
            (None, Some(_)) => None,
        };
        Self {
            timeout_secs: shell.timeout_secs.unwrap_or(default_timeout_secs).min(MAX_TIMEOUT_SECS),
            wait: wait_secs.map(|secs| Duration::from_secs_f64(secs.min(MAX_TIMEOUT_SECS))),
        }
    }
}

/// The job that an earlier daemon has started for this call.
pub(crate) fn started_job(prepared: &PreparedCall) -> Option<Job> {
    prepared.job.as_ref()?;
    prepared.supervisors.job(&prepared.run, JobName::Call(prepared.clearance.call.id))
}

/// Runs the command until it ends, its wait is over or `stop` completes. An error is the result of a call whose command
/// did not start.
pub(crate) async fn run(
    prepared: &PreparedCall,
    shell: arguments::Shell,
    stop: impl Future<Output = ()>,
    on_output: impl FnMut(&str),
) -> Result<CommandResult, CallResult> {
    let detachable = prepared.job.as_ref().filter(|context| context.has_room);
    let timing = Timing::of(&shell, detachable.is_some());
    let job = match started_job(prepared) {
        Some(job) => job,
        None if shell.is_background() && detachable.is_none() => {
            return Err(CallResult::failed(format!("a run has a limit of {MAX_RUNNING_JOBS} jobs; stop one first")));
        }
        None => start(prepared, &shell, &timing).await?,
    };

    let detach = async {
        match detachable {
            Some(context) => end_of_wait(&job, timing.wait, context.signals.clone()).await,
            None => std::future::pending().await,
        }
    };
    let terminal = if only_shows_files(&shell.command) { TerminalText::of_files() } else { TerminalText::default() };
    let mut reader = LiveReader::new(job.output(0), Capture::of_command(prepared, terminal), on_output);
    let ending = match reader.read_until(&job, stop, detach).await {
        ReadEnd::Ended { was_stopped } => {
            reader.flush();
            CommandEnding::of(job.wait().await, Some(timing.timeout_secs), was_stopped)
        }
        ReadEnd::Detached(cause) => CommandEnding::Detached {
            job: prepared.clearance.call.id,
            read_bytes: reader.output.offset() - reader.capture.held_back_bytes(),
            cause: if shell.is_background() { DetachCause::AskedFor } else { cause },
        },
    };
    let mut output = reader.capture.finish();
    add_sandbox_note(prepared, &shell.command, ending.status() == CallStatus::Failed, &mut output);
    Ok(CommandResult { ending, output })
}

/// The environment of a command that starts in `workdir`, and that no one attends to.
pub(super) fn unattended_env(env: &Env, workdir: &Path) -> BTreeMap<String, String> {
    let mut env = env.0.clone();
    // With it, `cd sub` could lead anywhere, and the line was judged without it.
    env.remove("CDPATH");
    env.retain(|name, _| !INTERACTIVE.contains(&name.as_str()));
    env.extend(NON_INTERACTIVE.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
    env.insert("PWD".into(), workdir.to_string_lossy().into_owned());
    env
}

async fn start(prepared: &PreparedCall, shell: &arguments::Shell, timing: &Timing) -> Result<Job, CallResult> {
    let workdir = &prepared.workspace.workdir;
    let spec = JobSpec {
        program: Program::Shell { line: shell.command.clone(), has_input: shell.is_background() },
        workdir: workdir.clone(),
        env: unattended_env(&prepared.env, workdir),
        timeout: Some(Duration::from_secs_f64(timing.timeout_secs)),
        confinement: prepared.sandbox.clone().map(Box::new),
    };

    let supervisors = &prepared.supervisors;
    let started = if prepared.job.is_some() {
        supervisors.start_job(&prepared.run, JobName::Call(prepared.clearance.call.id), spec).await
    } else {
        supervisors.start_transient_job(Owner::Run(prepared.run.clone()), spec).await
    };
    started.map_err(|error| CallResult::failed(format!("cannot start a command in {}: {error}", workdir.display())))
}

/// Completes when the call should stop waiting for its command.
async fn end_of_wait(job: &Job, wait: Option<Duration>, mut signals: watch::Receiver<WaitSignals>) -> DetachCause {
    let now = Instant::now();
    let grace_end = now + MESSAGE_GRACE.saturating_sub(job.age());
    let mut wait_end = wait.map(|wait| now + wait.saturating_sub(job.age()));
    loop {
        let WaitSignals { has_message, is_held } = *signals.borrow_and_update();
        let looked_at = Instant::now();
        tokio::select! {
            () = sleep_until(grace_end), if has_message && !is_held => return DetachCause::UserMessage,
            () = sleep_until(wait_end.unwrap_or(now)), if wait_end.is_some() && !is_held => {
                return DetachCause::WaitIsOver;
            }
            Ok(()) = signals.changed() => {}
            else => return std::future::pending().await,
        }
        if is_held {
            wait_end = wait_end.map(|end| end + looked_at.elapsed());
        }
    }
}

enum ReadEnd {
    Ended { was_stopped: bool },
    Detached(DetachCause),
}

/// Reads a command's output into its result, and shows it to watchers as it comes.
struct LiveReader<F> {
    output: JobOutput,
    capture: Capture,
    on_output: F,
    /// The start of a character whose end has not arrived.
    unsent: Vec<u8>,
    /// Watchers are still sent the output.
    is_live: bool,
}

impl<F: FnMut(&str)> LiveReader<F> {
    fn new(output: JobOutput, capture: Capture, on_output: F) -> Self {
        Self { output, capture, on_output, unsent: Vec::new(), is_live: true }
    }

    async fn read_until(
        &mut self,
        job: &Job,
        stop: impl Future<Output = ()>,
        detach: impl Future<Output = DetachCause>,
    ) -> ReadEnd {
        let mut stop = std::pin::pin!(stop);
        let mut detach = std::pin::pin!(detach);
        let mut was_stopped = false;
        loop {
            // What is left of a command that has ended is read, however long ago its wait was over.
            let may_detach = !was_stopped && job.exit().is_none();
            tokio::select! {
                biased;
                () = &mut stop, if !was_stopped => {
                    was_stopped = true;
                    job.stop();
                }
                cause = &mut detach, if may_detach => {
                    // A command that prints without pause is read on by the next call.
                    while self.is_live
                        && let Some(piece) = self.output.next_ready()
                    {
                        self.take(piece);
                    }
                    return ReadEnd::Detached(cause);
                }
                piece = self.output.next() => match piece {
                    Some(piece) => self.take(piece),
                    None => return ReadEnd::Ended { was_stopped },
                },
            }
        }
    }

    fn take(&mut self, piece: OutputPiece) {
        let masked = self.capture.stream_piece(&piece);
        if self.is_live {
            self.show(masked);
        }
        self.is_live = self.output.offset() < MAX_LIVE_BYTES;
    }

    /// Takes in what was held back because it might have been the start of a secret.
    fn flush(&mut self) {
        let rest = self.capture.end_stream();
        if !rest.is_empty() && self.is_live {
            self.show(rest);
        }
    }

    fn show(&mut self, bytes: Vec<u8>) {
        self.unsent.extend(bytes);
        let unfinished = self.unsent.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let rest = self.unsent.split_off(self.unsent.len() - unfinished);
        let whole = std::mem::replace(&mut self.unsent, rest);
        (self.on_output)(&String::from_utf8_lossy(&whole));
    }
}
