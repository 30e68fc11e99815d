//! Runs a shell command under a supervisor, from the daemon's side.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use lev_protocol::RunId;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{Instant, sleep_until};

use crate::sandbox::{Confinement, scratch};
use crate::supervisor::{ConfinedCommand, StartRequest};
use crate::supervisors::{Owner, SupervisorHandle};
use crate::{ProcessEnding, ProcessExit, Supervisors};

/// How long output may go on after the supervisor has gone. Only a process that escaped it can hold the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
const READ_BYTES: usize = 32 << 10;

/// A line for the shell, and the conditions under which it runs.
pub struct CommandSpec {
    pub line: String,
    pub workdir: PathBuf,
    /// Its whole environment.
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    pub confinement: Option<Confinement>,
}

/// A command that has been started. Call [`Self::read`] until it gives `None`, and then [`Self::wait`].
pub struct RunningCommand<'a> {
    supervisor: SupervisorHandle<'a>,
    /// The supervisor ends the command when this pipe closes.
    lifeline: Option<ChildStdin>,
    output: ChildStdout,
    is_output_open: bool,
    buffer: Vec<u8>,
    /// The supervisor's own standard error, which carries its report.
    errors: ChildStderr,
    report: Vec<u8>,
    /// When to give up on more output. It is set once the supervisor has gone.
    drain_deadline: Option<Instant>,
    /// lev's home, if the command is confined and so has a temporary folder there.
    scratch_home: Option<PathBuf>,
}

impl Supervisors {
    /// Starts a command. Whatever descends from it counts as a command of `run`.
    pub async fn start_command(&self, run: &RunId, command: CommandSpec) -> io::Result<RunningCommand<'_>> {
        let CommandSpec { line, workdir, env, timeout, confinement } = command;
        let timeout_ms = timeout.as_millis() as u64;
        let scratch_home = confinement.as_ref().map(|confinement| confinement.lev_home.clone());

        let mut process = self.command();
        process.current_dir(workdir).stderr(Stdio::piped());
        let request = match confinement {
            Some(confinement) => {
                let command = ConfinedCommand { line, env, confinement: Box::new(confinement) };
                StartRequest::Confined { command, timeout_ms }
            }
            None => {
                process.envs(env);
                StartRequest::Command { line, timeout_ms }
            }
        };

        let (mut supervisor, lifeline, output) = self.spawn(process, Owner::Run(run.clone()), &request).await?;
        let errors = supervisor.child.stderr.take().expect("standard error is piped");
        Ok(RunningCommand {
            supervisor,
            lifeline: Some(lifeline),
            output,
            is_output_open: true,
            buffer: vec![0; READ_BYTES],
            errors,
            report: Vec::new(),
            drain_deadline: None,
            scratch_home,
        })
    }
}

impl RunningCommand<'_> {
    /// The next piece of the command's standard output and error, or `None` once it has ended. It is safe to cancel.
    pub async fn read(&mut self) -> Option<&[u8]> {
        while self.is_output_open || self.drain_deadline.is_none() {
            let deadline = self.drain_deadline;
            tokio::select! {
                read = self.output.read(&mut self.buffer), if self.is_output_open => match read {
                    Ok(0) | Err(_) => self.is_output_open = false,
                    Ok(count) => return Some(&self.buffer[..count]),
                },
                read = self.errors.read_buf(&mut self.report), if deadline.is_none() => match read {
                    Ok(0) | Err(_) => self.drain_deadline = Some(Instant::now() + DRAIN_TIMEOUT),
                    Ok(_) => {}
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.is_output_open = false;
                }
            }
        }
        None
    }

    /// Asks the supervisor to end the command. What the command prints until then can still be read.
    pub fn stop(&mut self) {
        self.lifeline = None;
    }

    /// Waits for the command's end. Output that has not been read is dropped.
    pub async fn wait(mut self) -> ProcessExit {
        while self.read().await.is_some() {}
        let exit = self.supervisor.wait(&self.report).await;
        // A supervisor that was killed has not removed its temporary folder.
        if exit.ending == ProcessEnding::Lost
            && let Some(lev_home) = self.scratch_home
        {
            let _ = tokio::task::spawn_blocking(move || scratch::sweep(&lev_home)).await;
        }
        exit
    }
}
