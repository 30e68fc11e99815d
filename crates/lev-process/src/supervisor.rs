//! The small process between the daemon and a program that it runs.
//!
//! It reads one request from standard input, passes the program's output to standard output, and writes one report to
//! standard error. As a subreaper it inherits every orphan of the program, however it detached. It ends them all when
//! its lifeline to the daemon closes.
//!
//! For a shell command the lifeline is standard input. An MCP server or an agent needs that for itself, so its
//! supervisor has a socket as standard error, and that socket is the lifeline.
//!
//! A confined program starts as a second copy of `lev`, which confines itself and then becomes the program. A confined
//! thread would not do: the program could trace it, and it shares the supervisor's memory.
//!
//! Invariant: when it exits, no descendant of the program is left that it may signal.

mod agent;
mod descendants;
mod shell;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use lev_protocol::Env;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::{AgentCommand, ProcessEnding, ProcessExit, ServerCommand, tree};
use agent::StartedAgent;
use descendants::Descendants;
pub(crate) use shell::ConfinedCommand;
use shell::{ConfineRequest, ConfinedShell};

/// The hidden subcommand of `lev` that calls [`main`].
pub const SUBCOMMAND: &str = "__supervise";
/// The two bytes that the daemon may send over the lifeline. Anything else ends the program.
pub(crate) const FREEZE: u8 = b'z';
pub(crate) const THAW: u8 = b'c';
/// The variables that name a confined program's temporary folder.
const TEMPORARY_FOLDER_VARIABLES: [&str; 3] = ["TMPDIR", "TMP", "TEMP"];

/// What the daemon asks a supervisor to start.
#[derive(Serialize, Deserialize)]
pub(crate) enum StartRequest {
    /// A shell command, which inherits the supervisor's environment.
    Command {
        line: String,
        timeout_ms: u64,
    },
    Confined {
        command: ConfinedCommand,
        timeout_ms: u64,
    },
    Server(ServerCommand),
    Agent(AgentCommand),
}

impl StartRequest {
    /// The umask of the user who started the run, which travels in the program's environment.
    fn umask(&self) -> Option<u32> {
        let variables = match self {
            Self::Command { .. } => {
                let mask = std::env::var(Env::UMASK_VARIABLE).ok()?;
                BTreeMap::from([(Env::UMASK_VARIABLE.to_owned(), mask)])
            }
            Self::Confined { command, .. } => command.env.clone(),
            Self::Server(server) => server.env.clone(),
            Self::Agent(agent) => agent.env.clone(),
        };
        Env(variables).umask()
    }

    fn timeout(&self) -> Duration {
        match self {
            Self::Command { timeout_ms, .. } | Self::Confined { timeout_ms, .. } => Duration::from_millis(*timeout_ms),
            Self::Server(_) | Self::Agent(_) => Duration::MAX,
        }
    }

    /// Opens the stream whose end tells that the daemon has gone, or wants the program ended.
    fn open_lifeline(&self) -> io::Result<Box<dyn AsyncRead + Unpin>> {
        match self {
            Self::Command { .. } | Self::Confined { .. } => {
                Ok(Box::new(tokio::net::unix::pipe::Receiver::from_owned_fd(duplicate(io::stdin())?)?))
            }
            Self::Server(_) | Self::Agent(_) => {
                // This tells the daemon that the request has been read, and standard input is free for the program.
                io::stderr().write_all(b"\0\n")?;
                let socket = std::os::unix::net::UnixStream::from(duplicate(io::stderr())?);
                socket.set_nonblocking(true)?;
                Ok(Box::new(tokio::net::UnixStream::from_std(socket)?))
            }
        }
    }

    fn start(&self) -> io::Result<StartedProgram> {
        Ok(match self {
            Self::Command { line, .. } => StartedProgram::Plain(shell::start(line)?),
            Self::Confined { command, .. } => StartedProgram::Confined(ConfinedShell::start(command)?),
            Self::Server(server) => StartedProgram::Plain(start_server(server)?),
            Self::Agent(agent) => StartedProgram::Agent(StartedAgent::start(agent)?),
        })
    }
}

/// The first line of standard input, which tells a supervisor from the second copy that becomes a confined shell.
#[derive(Deserialize)]
#[serde(untagged)]
enum FirstLine {
    Start(StartRequest),
    Confine(ConfineRequest),
}

/// A program that has been started, with what must be cleared up after it.
enum StartedProgram {
    Plain(Pid),
    Confined(ConfinedShell),
    Agent(StartedAgent),
}

impl StartedProgram {
    fn pid(&self) -> Pid {
        match self {
            Self::Plain(pid) => *pid,
            Self::Confined(shell) => shell.pid,
            Self::Agent(agent) => agent.pid,
        }
    }

    /// Clears up after the program, and adds to `exit` what is known only now.
    fn finish(self, exit: &mut ProcessExit) {
        match self {
            Self::Plain(_) => {}
            Self::Confined(shell) => {
                if let Some(why) = shell.finish() {
                    exit.ending = ProcessEnding::NotStarted(why);
                }
            }
            Self::Agent(agent) => exit.diagnostics = agent.finish(),
        }
    }
}

/// The whole life of a supervisor, or of its second copy.
pub fn main() -> io::Result<()> {
    if agent::is_second_copy() {
        return agent::become_confined();
    }
    // Leaves the daemon's terminal, so that neither its signals nor a prompt for a password reach across.
    let _ = rustix::process::setsid();

    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let request = match serde_json::from_str(&line)? {
        FirstLine::Start(request) => request,
        FirstLine::Confine(request) => return shell::become_confined(&request),
    };

    tree::adopt_orphans()?;
    if let Some(mask) = request.umask() {
        rustix::process::umask(rustix::fs::Mode::from_bits_truncate(mask as rustix::fs::RawMode));
    }
    let exit = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(supervise(&request))?;
    // In one piece, because many small writes would fill a socket that does not block.
    io::stderr().write_all(&serde_json::to_vec(&exit)?)
}

async fn supervise(request: &StartRequest) -> io::Result<ProcessExit> {
    let mut child_exits = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut lifeline = request.open_lifeline()?;

    let program = match request.start() {
        Ok(program) => program,
        Err(error) => return Ok(ProcessExit::new(ProcessEnding::NotStarted(error.to_string()))),
    };
    let mut descendants = Descendants::new(program.pid());
    let mut deadline = std::pin::pin!(sleep(request.timeout()));
    let ending = loop {
        tokio::select! {
            biased;
            _ = child_exits.recv() => {
                if let Some(ending) = descendants.program_ending() {
                    break ending;
                }
            }
            () = &mut deadline => break ProcessEnding::TimedOut,
            message = lifeline.read_u8() => match message {
                Ok(FREEZE) => descendants.freeze(),
                Ok(THAW) => descendants.thaw(),
                Ok(_) | Err(_) => break ProcessEnding::Stopped,
            },
            _ = terminate.recv() => break ProcessEnding::Stopped,
            _ = interrupt.recv() => break ProcessEnding::Stopped,
            _ = hangup.recv() => break ProcessEnding::Stopped,
        }
    };

    let mut exit = ProcessExit::new(ending);
    exit.leftovers = descendants.end_all(&mut child_exits).await;
    program.finish(&mut exit);
    Ok(exit)
}

fn start_server(server: &ServerCommand) -> io::Result<Pid> {
    let mut command = Command::new(&server.program);
    command.args(&server.args).env_clear().envs(&server.env).stderr(Stdio::null()).process_group(0);
    hand_over_pipes(&mut command)?;
    Ok(Pid::from_child(&command.spawn()?))
}

/// Gives standard input and output to `command`, and puts the null device in their place here.
///
/// The program is left as the only holder of its pipes, so that the daemon sees when it closes them.
fn hand_over_pipes(command: &mut Command) -> io::Result<()> {
    command.stdin(duplicate(io::stdin())?).stdout(duplicate(io::stdout())?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(())
}

/// The command that starts a second copy of this program.
fn second_copy() -> io::Result<Command> {
    let mut command = Command::new(tree::own_binary()?);
    command.arg0("lev").arg(SUBCOMMAND);
    Ok(command)
}

fn duplicate(stream: impl AsFd) -> io::Result<OwnedFd> {
    stream.as_fd().try_clone_to_owned()
}
