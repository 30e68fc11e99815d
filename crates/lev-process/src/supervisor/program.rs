//! Starts a job's program, from the supervisor's side.
//!
//! A confined program starts as a second copy of `lev`, which confines itself and then becomes the program. A confined
//! thread would not do: the program could trace it, and it shares the supervisor's memory. The second copy has a socket
//! as standard error. It gets the program's own standard error and its request there, and tells there why it has failed.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use super::error_tail::{ErrorTail, KEPT_BYTES, read_tail};
use super::{CONFINE, SUBCOMMAND, duplicate};
use crate::jobs::folder::JobFolder;
use crate::jobs::order::JobOrder;
use crate::sandbox::cell::keeper;
use crate::sandbox::scratch::Scratch;
use crate::{JobSpec, ProcessEnding, ProcessExit, Program, descriptors, sandbox, tree};

/// The variables that name a confined program's temporary folder.
const TEMPORARY_FOLDER_VARIABLES: [&str; 3] = ["TMPDIR", "TMP", "TEMP"];
/// What a hook writes to standard error is the reason that the model gets, such as a linter's findings.
const KEPT_HOOK_BYTES: usize = 10_000;

/// What a supervisor tells its second copy.
#[derive(Serialize, Deserialize)]
struct ConfineRequest {
    spec: JobSpec,
    /// The Landlock ABI that the program gets. Finding it takes a thread, and only a lone one can enter a cell.
    abi: u32,
    scratch: Option<PathBuf>,
    /// What the program must not signal, from [`tree::protected_targets`].
    protected: Vec<i32>,
}

/// A program that has been started, with what must be cleared up after it.
pub(super) struct StartedProgram {
    pub pid: Pid,
    errors: Errors,
    _scratch: Option<Scratch>,
}

/// What is kept of a program's standard error.
enum Errors {
    /// It is part of the output.
    InOutput,
    /// It tells why a confined shell did not start. It closes when the shell does start, so no command can write here.
    OfStart(UnixStream),
    /// It is an agent's or a hook's, and its end is kept.
    Diagnostics(ErrorTail),
}

impl StartedProgram {
    /// Returns the program with the pipes to its input, if it takes any, and from its output.
    pub fn start(order: &JobOrder) -> io::Result<(Self, Option<pipe::Sender>, pipe::Receiver)> {
        let spec = &order.spec;
        let (output, programs_output) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let mut input = None;
        let mut programs_input = OwnedFd::from(super::null_device()?);
        if let Program::Shell { has_input: true, .. } | Program::Agent { .. } | Program::Hook { .. } = spec.program {
            let (reader, writer) = io::pipe()?;
            input = Some(pipe::Sender::from_owned_fd(writer.into())?);
            programs_input = reader.into();
        }

        let streams = Streams { input: programs_input, output: programs_output.into() };
        let program = match &spec.program {
            Program::Cell { .. } => Self::start_cell(order, streams)?,
            Program::Shell { .. } if spec.confinement.is_none() => {
                let pid = with_command(spec, |command| streams.spawn(command, duplicate(&streams.output)?.into()))?;
                Self { pid, errors: Errors::InOutput, _scratch: None }
            }
            Program::Shell { .. } | Program::Agent { .. } | Program::Hook { .. } => {
                Self::start_with_error_socket(spec, &streams)?
            }
        };
        Ok((program, input, output))
    }

    /// The keeper gets its socket as standard input, and this very program as standard output. bubblewrap runs it from
    /// there, since the file may be out of the cell's sight, or replaced by an upgrade.
    fn start_cell(order: &JobOrder, streams: Streams) -> io::Result<Self> {
        let listener = JobFolder::at(order.folder.clone()).listen_at(keeper::SOCKET)?;
        let keepers = Streams { input: listener.into(), output: File::open(tree::own_binary()?)?.into() };
        let pid = with_command(&order.spec, |command| keepers.spawn(command, duplicate(&streams.output)?.into()))?;
        Ok(Self { pid, errors: Errors::InOutput, _scratch: None })
    }

    fn start_with_error_socket(spec: &JobSpec, streams: &Streams) -> io::Result<Self> {
        let (mut socket, copys_end) = UnixStream::pair()?;
        // It is a pipe, because a script cannot open `/dev/stderr` if that is a socket.
        let (diagnostics, diagnostics_end) = io::pipe()?;
        let programs_errors = match spec.program {
            Program::Agent { .. } | Program::Hook { .. } => diagnostics_end.into(),
            Program::Shell { .. } | Program::Cell { .. } => duplicate(&streams.output)?,
        };
        let mut scratch = None;
        let pid;
        if let Some(confinement) = &spec.confinement {
            let abi = confinement.abi().map_err(io::Error::other)?;
            if confinement.needs_scratch() {
                let lev_home = &confinement.lev_home;
                scratch = Some(Scratch::create(lev_home).map_err(|error| {
                    io::Error::other(format!("cannot make a temporary folder in {}: {error}", lev_home.display()))
                })?);
            }
            let mut second_copy = Command::new(tree::own_binary()?);
            second_copy.arg0("lev").args([SUBCOMMAND, CONFINE]);
            pid = streams.spawn(&mut second_copy, duplicate(&copys_end)?.into())?;
            let scratch = scratch.as_ref().map(|scratch| scratch.path.clone());
            let request = ConfineRequest { spec: spec.clone(), abi, scratch, protected: tree::protected_targets() };
            // If the second copy has gone already, its exit tells so.
            let _ = descriptors::send(&socket, programs_errors.as_fd());
            let _ = socket.write_all(&serde_json::to_vec(&request)?);
        } else {
            pid = with_command(spec, |command| streams.spawn(command, duplicate(&programs_errors)?.into()))?;
        }
        let _ = socket.shutdown(Shutdown::Write);

        let errors = match spec.program {
            Program::Agent { .. } => Errors::Diagnostics(ErrorTail::follow(diagnostics, KEPT_BYTES)),
            Program::Hook { .. } => Errors::Diagnostics(ErrorTail::follow(diagnostics, KEPT_HOOK_BYTES)),
            Program::Shell { .. } | Program::Cell { .. } => Errors::OfStart(socket),
        };
        Ok(Self { pid, errors, _scratch: scratch })
    }

    /// Clears up after the program, and adds to `exit` what is known only now.
    pub fn finish(self, exit: &mut ProcessExit) {
        match self.errors {
            Errors::InOutput => {}
            Errors::OfStart(socket) => {
                let _ = socket.shutdown(Shutdown::Read);
                let why = read_tail(socket, KEPT_BYTES);
                if !why.is_empty() {
                    exit.ending = ProcessEnding::NotStarted(why);
                }
            }
            Errors::Diagnostics(tail) => exit.diagnostics = tail.finish(),
        }
    }
}

/// The program's ends of its standard input and output.
struct Streams {
    input: OwnedFd,
    output: OwnedFd,
}

impl Streams {
    fn spawn(&self, command: &mut Command, errors: Stdio) -> io::Result<Pid> {
        command.stdin(duplicate(&self.input)?).stdout(duplicate(&self.output)?).stderr(errors);
        // A group of its own keeps `kill 0` away from the supervisor.
        Ok(Pid::from_child(&command.process_group(0).spawn()?))
    }
}

/// Has `start` start the program. A shell line goes to bash, or to the system's shell if there is no bash.
fn with_command<T>(spec: &JobSpec, start: impl Fn(&mut Command) -> io::Result<T>) -> io::Result<T> {
    let attempt = |command: &mut Command| start(command.env_clear().envs(&spec.env));
    match &spec.program {
        Program::Shell { line, .. } => match attempt(Command::new("bash").args(["-c", "--", line])) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                attempt(Command::new("/bin/sh").args(["-c", "--", line]))
            }
            started => started,
        },
        Program::Agent { path, args } | Program::Hook { path, args } => attempt(Command::new(path).args(args)),
        Program::Cell { bubblewrap, args } => attempt(Command::new(bubblewrap).args(args)),
    }
}

/// Confines this process and turns it into the program. It returns only after a failure, told on standard error.
pub(super) fn become_confined() -> io::Result<()> {
    // An `exec` that fails has already replaced standard error.
    let mut socket = UnixStream::from(duplicate(io::stderr())?);
    let errors = descriptors::receive(&socket, &mut [0])?;
    let mut request = Vec::new();
    socket.read_to_end(&mut request)?;
    let request: ConfineRequest = serde_json::from_slice(&request)?;
    let is_shell = matches!(request.spec.program, Program::Shell { .. });
    let Err(why) = confine_and_exec(request, &errors);
    if is_shell { socket.write_all(why.as_bytes()) } else { File::from(errors).write_all(why.as_bytes()) }
}

fn confine_and_exec(request: ConfineRequest, errors: &OwnedFd) -> Result<Infallible, String> {
    let ConfineRequest { mut spec, abi, scratch, protected } = request;
    let confinement = spec.confinement.take().ok_or("the request names no sandbox")?;
    sandbox::enter(&confinement, abi, scratch.as_deref(), &protected)?;

    if let Some(cell) = &confinement.cell {
        cell.adjust_environment(&mut spec.env);
    }
    if let Some(folder) = scratch.or(confinement.cell.as_ref().map(|_| sandbox::cell::TMP.into())) {
        spec.env.extend(TEMPORARY_FOLDER_VARIABLES.map(|name| (name.to_owned(), folder.display().to_string())));
    }
    let exec = |command: &mut Command| Err(command.stderr(duplicate(errors)?).exec());
    with_command(&spec, exec).map_err(|error| error.to_string())
}
