//! Starts a shell command, from the supervisor's side.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStderr, Command, Stdio};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::{TEMPORARY_FOLDER_VARIABLES, duplicate, second_copy};
use crate::sandbox::scratch::Scratch;
use crate::sandbox::{self, Confinement};
use crate::tree;

/// A shell command that runs in the sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConfinedCommand {
    pub line: String,
    /// It travels here so that it cannot act on the supervisor, as a library path into the workdir would.
    pub env: BTreeMap<String, String>,
    pub confinement: Box<Confinement>,
}

/// What a supervisor tells the second copy that is to become a confined shell.
#[derive(Serialize, Deserialize)]
pub(super) struct ConfineRequest {
    command: ConfinedCommand,
    scratch: PathBuf,
    /// What the command must not signal, from [`tree::protected_targets`].
    protected: Vec<i32>,
}

/// Starts an unconfined shell on `line`.
pub(super) fn start(line: &str) -> io::Result<Pid> {
    // A group of its own keeps `kill 0` away from the supervisor.
    let shell = with_shell(line, |shell| shell.process_group(0).spawn())?;
    Ok(Pid::from_child(&shell))
}

/// Has `start` start bash on `line`, or the system's shell if there is no bash.
fn with_shell<T>(line: &str, start: impl Fn(&mut Command) -> io::Result<T>) -> io::Result<T> {
    let attempt = |shell| {
        let errors = duplicate(io::stdout())?;
        start(Command::new(shell).args(["-c", "--", line]).stdin(Stdio::null()).stderr(errors))
    };
    match attempt("bash") {
        Err(error) if error.kind() == ErrorKind::NotFound => attempt("/bin/sh"),
        started => started,
    }
}

/// A confined shell that has been started.
pub(super) struct ConfinedShell {
    pub pid: Pid,
    /// It tells why the shell did not start. It closes when the shell does start, so the command cannot write here.
    start_errors: ChildStderr,
    _scratch: Scratch,
}

impl ConfinedShell {
    pub fn start(command: &ConfinedCommand) -> io::Result<Self> {
        let lev_home = &command.confinement.lev_home;
        let scratch = Scratch::create(lev_home).map_err(|error| {
            io::Error::other(format!("cannot make a temporary folder in {}: {error}", lev_home.display()))
        })?;
        let request = serde_json::to_vec(&ConfineRequest {
            command: command.clone(),
            scratch: scratch.path.clone(),
            protected: tree::protected_targets(),
        })?;

        let mut child = second_copy()?.stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
        let (Some(mut input), Some(start_errors)) = (child.stdin.take(), child.stderr.take()) else {
            return Err(io::Error::other("the sandbox's process has no pipes"));
        };
        rustix::io::ioctl_fionbio(&start_errors, true)?;
        input.write_all(&request)?;
        Ok(Self { pid: Pid::from_child(&child), start_errors, _scratch: scratch })
    }

    /// Removes the temporary folder, and returns why the shell did not start, if it did not.
    pub fn finish(mut self) -> Option<String> {
        let mut why = Vec::new();
        let _ = self.start_errors.read_to_end(&mut why);
        if why.is_empty() {
            return None;
        }
        Some(String::from_utf8_lossy(&why).trim().to_owned())
    }
}

/// Confines this process and turns it into the shell. It returns only after a failure, told on standard error.
pub(super) fn become_confined(request: &ConfineRequest) -> io::Result<()> {
    // An `exec` that fails has already replaced standard error.
    let mut start_errors = File::from(duplicate(io::stderr())?);
    let Err(why) = confine_and_exec(request);
    start_errors.write_all(why.as_bytes())
}

fn confine_and_exec(ConfineRequest { command, scratch, protected }: &ConfineRequest) -> Result<Infallible, String> {
    sandbox::enter(&command.confinement, scratch, protected)?;
    let temporary = TEMPORARY_FOLDER_VARIABLES.map(|name| (name, scratch));
    let exec = |shell: &mut Command| Err(shell.env_clear().envs(&command.env).envs(temporary).exec());
    with_shell(&command.line, exec).map_err(|error| error.to_string())
}
