//! Runs the command of a `shell` call, and words its result.

use std::time::Duration;

use lev_process::{CommandSpec, ProcessEnding, RunningCommand};
use lev_protocol::text::counted;
use lev_protocol::{CallResult, CallStatus};

use crate::capture::Capture;
use crate::{PreparedCall, arguments};

const DEFAULT_TIMEOUT_SECS: f64 = 120.0;
const MAX_TIMEOUT_SECS: f64 = 24.0 * 3600.0;
/// How much of a command's output is sent to watchers as it comes.
const MAX_LIVE_BYTES: usize = 4 << 20;

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct CommandResult {
    pub ending: CommandEnding,
    /// Its standard output and error, masked and cut to size. A note follows if the sandbox may have stopped it.
    pub output: String,
}

/// The reason why the command of a `shell` call no longer runs.
#[derive(Debug, PartialEq)]
pub enum CommandEnding {
    /// It exited with status `code`, and lev ended the `leftovers` programs that it had left in the background.
    Exited {
        code: i32,
        leftovers: usize,
    },
    Signalled(i32),
    TimedOut {
        after_secs: f64,
    },
    /// The shell could not be started, for this reason.
    NotStarted(String),
    Cancelled,
    /// Something other than lev ended it or its supervisor.
    EndedFromOutside,
}

impl CommandEnding {
    pub fn status(&self) -> CallStatus {
        match self {
            Self::Exited { code: 0, .. } => CallStatus::Completed,
            Self::Exited { .. } | Self::Signalled(_) | Self::TimedOut { .. } | Self::NotStarted(_) => {
                CallStatus::Failed
            }
            Self::Cancelled => CallStatus::Cancelled,
            Self::EndedFromOutside => CallStatus::OutcomeUnknown,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Exited { code, leftovers: 0 } => format!("exit status {code}"),
            Self::Exited { code, leftovers } => {
                format!("exit status {code}; lev ended {} left in the background", counted(*leftovers, "program"))
            }
            Self::Signalled(signal) => format!("ended by signal {signal}"),
            Self::TimedOut { after_secs } => format!("timed out after {after_secs} s and was ended"),
            Self::NotStarted(why) => format!("cannot start the shell: {why}"),
            Self::Cancelled => "the user cancelled it".into(),
            Self::EndedFromOutside => "it was ended from outside".into(),
        }
    }
}

impl CommandResult {
    /// The result as the model sees it: a line on the ending, and then the output.
    pub fn to_call_result(&self) -> CallResult {
        let mut text = self.ending.summary();
        if !self.output.is_empty() {
            text.push('\n');
            text.push_str(&self.output);
        }
        let mut result = CallResult::new(self.ending.status(), text);
        if let CommandEnding::Exited { code, .. } = self.ending {
            result.exit_code = Some(code);
        }
        result
    }
}

/// Runs the command until it ends or `stop` completes. An error is the call's result if no supervisor could start.
pub(crate) async fn run(
    prepared: &PreparedCall,
    shell: arguments::Shell,
    stop: impl Future<Output = ()>,
    on_output: impl FnMut(&str),
) -> Result<CommandResult, CallResult> {
    let timeout_secs = shell.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS).min(MAX_TIMEOUT_SECS);
    let workdir = &prepared.workspace.workdir;
    let mut env = prepared.env.0.clone();
    // With it, `cd sub` could lead anywhere, and the line was judged without it.
    env.remove("CDPATH");
    env.insert("PWD".into(), workdir.to_string_lossy().into_owned());
    let command = CommandSpec {
        line: shell.command.clone(),
        workdir: workdir.clone(),
        env,
        timeout: Duration::from_millis((timeout_secs * 1000.0) as u64),
        confinement: prepared.sandbox.clone(),
    };

    let started = prepared.supervisors.start_command(&prepared.run, command).await;
    let mut running = started
        .map_err(|error| CallResult::failed(format!("cannot start a command in {}: {error}", workdir.display())))?;
    let mut capture = Capture::of(prepared);
    let was_stopped = read_output(&mut running, &mut capture, stop, on_output).await;
    let exit = running.wait().await;

    let ending = match exit.ending {
        ProcessEnding::Exited(code) => CommandEnding::Exited { code, leftovers: exit.leftovers },
        ProcessEnding::Signalled(signal) => CommandEnding::Signalled(signal),
        ProcessEnding::TimedOut => CommandEnding::TimedOut { after_secs: timeout_secs },
        ProcessEnding::NotStarted(why) => CommandEnding::NotStarted(why),
        ProcessEnding::Stopped | ProcessEnding::Lost if was_stopped => CommandEnding::Cancelled,
        ProcessEnding::Stopped | ProcessEnding::Lost => CommandEnding::EndedFromOutside,
    };
    let mut result = CommandResult { ending, output: capture.finish() };
    add_sandbox_note(prepared, &shell.command, &mut result);
    Ok(result)
}

/// Tells the model if the sandbox may be why the command failed.
fn add_sandbox_note(prepared: &PreparedCall, line: &str, result: &mut CommandResult) {
    let Some(confinement) = &prepared.sandbox else { return };
    let has_failed = result.ending.status() == CallStatus::Failed;
    // The status of such a line is only that of its last part.
    let may_hide_failure = line.contains(['|', ';', '\n']);
    if !has_failed && !may_hide_failure {
        return;
    }
    let Some(note) = confinement.explain(line, &result.output, has_failed) else { return };
    let output = result.output.trim_end_matches('\n');
    result.output = if output.is_empty() { note } else { format!("{output}\n{note}") };
}

/// Reads all of the command's output into `capture`. Returns whether `stop` completed meanwhile.
async fn read_output(
    command: &mut RunningCommand<'_>,
    capture: &mut Capture,
    stop: impl Future<Output = ()>,
    mut on_output: impl FnMut(&str),
) -> bool {
    let mut stop = std::pin::pin!(stop);
    let mut was_stopped = false;
    let mut unsent = Vec::new();
    loop {
        tokio::select! {
            piece = command.read() => {
                let Some(piece) = piece else { break };
                let is_live = capture.total_bytes() < MAX_LIVE_BYTES;
                let masked = capture.stream(piece);
                if is_live {
                    unsent.extend(masked);
                    on_output(&take_text(&mut unsent));
                }
            }
            () = &mut stop, if !was_stopped => {
                was_stopped = true;
                command.stop();
            }
        }
    }

    let rest = capture.end_stream();
    if !rest.is_empty() && capture.total_bytes() < MAX_LIVE_BYTES {
        unsent.extend(rest);
        on_output(&take_text(&mut unsent));
    }
    was_stopped
}

/// Takes all of `bytes` as text, but for a character whose end has not arrived.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let rest = bytes.split_off(bytes.len() - unfinished);
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}
