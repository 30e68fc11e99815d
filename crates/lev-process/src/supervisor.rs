//! The small process between the daemon and a command.
//!
//! It reads one order from standard input, passes the command's output to standard output, and writes one report to
//! standard error. As a subreaper it inherits every orphan of the command, however it detached.
//!
//! An MCP server or an agent needs standard input for itself. So its supervisor has a socket as standard error, says
//! there when it has read the order, and takes the end of that socket, not of standard input, as the end of the daemon.
//!
//! A confined command starts as a second copy of this program, which confines itself and then becomes the shell. A
//! confined thread would not do: the command could trace it, and it shares the supervisor's memory.
//!
//! Invariant: when it exits, no descendant of the command is left that it may signal.

mod agent;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStderr, Command, Stdio};
use std::time::Duration;

use lev_protocol::Env;
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, timeout};

use crate::sandbox::scratch::Scratch;
use crate::sandbox::{self, Confinement};
use crate::{AgentCommand, ProcessEnding, ProcessExit, ServerCommand, tree};

/// The hidden subcommand of `lev` that calls [`main`].
pub const SUBCOMMAND: &str = "__supervise";
/// How long processes get to clean up after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);
/// How long SIGKILL is tried. It fails on a process of another user, or one that is stuck in the kernel.
const PERSISTENCE: Duration = Duration::from_millis(1000);
/// What the daemon may say after its order. Anything else ends the tree.
pub(crate) const FREEZE: u8 = b'z';
pub(crate) const THAW: u8 = b'c';

#[derive(Serialize, Deserialize)]
pub(crate) enum StartRequest {
    Command {
        line: String,
        timeout_ms: u64,
    },
    Confined {
        command: ConfinedCommand,
        timeout_ms: u64,
    },
    Server(ServerCommand),
    /// Another agent, which has its pipes as a server has.
    Agent(AgentCommand),
}

impl StartRequest {
    /// That of the user who started the run.
    fn umask(&self) -> Option<u32> {
        let variables = match self {
            Self::Command { .. } => {
                std::env::var(Env::UMASK_VARIABLE).map(|mask| (Env::UMASK_VARIABLE.into(), mask)).into_iter().collect()
            }
            Self::Confined { command, .. } => command.env.clone(),
            Self::Server(server) => server.env.clone(),
            Self::Agent(agent) => agent.env.clone(),
        };
        Env(variables).umask()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConfinedCommand {
    pub line: String,
    /// It travels here so that it cannot act on the supervisor, as a library path into the workdir would.
    pub env: BTreeMap<String, String>,
    pub confinement: Box<Confinement>,
}

/// From a supervisor to its second copy.
#[derive(Serialize, Deserialize)]
struct Entry {
    command: ConfinedCommand,
    scratch: PathBuf,
    spared: Vec<i32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Input {
    StartRequest(StartRequest),
    Entry(Entry),
}

pub fn main() -> io::Result<()> {
    if agent::is_second_copy() {
        return agent::become_confined();
    }
    // Leaves the daemon's terminal, so that neither its signals nor a prompt for a password reach across.
    let _ = rustix::process::setsid();
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let order = match serde_json::from_str(&line)? {
        Input::StartRequest(order) => order,
        Input::Entry(entry) => return become_confined_shell(&entry),
    };
    tree::adopt_orphans()?;
    if let Some(mask) = order.umask() {
        rustix::process::umask(rustix::fs::Mode::from_bits_truncate(mask as rustix::fs::RawMode));
    }
    let report = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(watch(&order))?;
    // In one piece, because many small writes would fill a socket that does not block.
    io::stderr().write_all(&serde_json::to_vec(&report)?)
}

async fn watch(order: &StartRequest) -> io::Result<ProcessExit> {
    let mut exits = unix::signal(SignalKind::child())?;
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let mut interrupt = unix::signal(SignalKind::interrupt())?;
    let mut hangup = unix::signal(SignalKind::hangup())?;
    let pipe = || tokio::net::unix::pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut confined, mut agent) = (None, None);
    let socket = || {
        io::stderr().write_all(b"\0\n")?;
        let socket = std::os::unix::net::UnixStream::from(io::stderr().as_fd().try_clone_to_owned()?);
        socket.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(socket)
    };
    let (mut lifeline, started, limit): (Box<dyn AsyncRead + Unpin>, _, _) = match order {
        StartRequest::Command { line, timeout_ms } => {
            // A group of its own keeps `kill 0` away from the supervisor.
            let started = with_shell(line, |shell| Ok(Pid::from_child(&shell.process_group(0).spawn()?)));
            (Box::new(pipe()?), started, Duration::from_millis(*timeout_ms))
        }
        StartRequest::Confined { command, timeout_ms } => {
            let lifeline = Box::new(pipe()?);
            let started = Confined::start(command).map(|started| confined.insert(started).shell);
            (lifeline, started, Duration::from_millis(*timeout_ms))
        }
        StartRequest::Server(ServerCommand { program, args, env }) => {
            (Box::new(socket()?), start_server(program, args, env), Duration::MAX)
        }
        StartRequest::Agent(wanted) => {
            (Box::new(socket()?), wanted.start().map(|it| agent.insert(it).pid), Duration::MAX)
        }
    };
    let mut tree = match started {
        Ok(shell) => Tree { shell, ending: None, is_frozen: false },
        Err(error) => {
            return Ok(ProcessExit::new(ProcessEnding::NotStarted(error.to_string())));
        }
    };
    let mut deadline = std::pin::pin!(sleep(limit));
    let ending = loop {
        tokio::select! {
            biased;
            _ = exits.recv() => {
                tree.reap();
                if let Some(ending) = tree.ending.take() {
                    break ending;
                }
            }
            () = &mut deadline => break ProcessEnding::TimedOut,
            said = lifeline.read_u8() => match said {
                Ok(FREEZE) => tree.freeze(),
                Ok(THAW) => tree.thaw(),
                Ok(_) | Err(_) => break ProcessEnding::Stopped,
            },
            _ = terminate.recv() => break ProcessEnding::Stopped,
            _ = interrupt.recv() => break ProcessEnding::Stopped,
            _ = hangup.recv() => break ProcessEnding::Stopped,
        }
    };
    let leftovers = tree.end(&mut exits).await;
    let diagnostics = agent.map(agent::Running::finish).unwrap_or_default();
    Ok(ProcessExit {
        ending: confined.and_then(Confined::finish).map_or(ending, ProcessEnding::NotStarted),
        leftovers,
        diagnostics,
    })
}

/// Has `start` start bash on `line`, or the system's shell if there is no bash.
fn with_shell<T>(line: &str, start: impl Fn(&mut Command) -> io::Result<T>) -> io::Result<T> {
    let attempt = |shell| {
        let errors = io::stdout().as_fd().try_clone_to_owned()?;
        start(Command::new(shell).args(["-c", "--", line]).stdin(Stdio::null()).stderr(errors))
    };
    attempt("bash").or_else(|error| if error.kind() == ErrorKind::NotFound { attempt("/bin/sh") } else { Err(error) })
}

struct Confined {
    shell: Pid,
    /// Says why the shell did not start. It closes when the shell does start, so the command cannot write here.
    complaints: ChildStderr,
    _scratch: Scratch,
}

impl Confined {
    fn start(command: &ConfinedCommand) -> io::Result<Self> {
        let lev_home = &command.confinement.lev_home;
        let scratch = Scratch::create(lev_home).map_err(|error| {
            io::Error::other(format!("cannot make a temporary folder in {}: {error}", lev_home.display()))
        })?;
        let entry = Entry { command: command.clone(), scratch: scratch.path.clone(), spared: tree::keepers() };
        let entry = serde_json::to_vec(&entry)?;
        let mut copy = Command::new(tree::own_binary()?);
        copy.arg0("lev").arg(SUBCOMMAND).stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = copy.spawn()?;
        let (Some(mut input), Some(complaints)) = (child.stdin.take(), child.stderr.take()) else {
            return Err(io::Error::other("the sandbox's process has no pipes"));
        };
        rustix::io::ioctl_fionbio(&complaints, true)?;
        input.write_all(&entry)?;
        Ok(Self { shell: Pid::from_child(&child), complaints, _scratch: scratch })
    }

    /// Removes the temporary folder, and returns why the shell did not start, if it did not.
    fn finish(mut self) -> Option<String> {
        let mut why = Vec::new();
        let _ = self.complaints.read_to_end(&mut why);
        (!why.is_empty()).then(|| String::from_utf8_lossy(&why).trim().to_owned())
    }
}

/// Returns only if that failed, and has then said why on standard error.
fn become_confined_shell(Entry { command, scratch, spared }: &Entry) -> io::Result<()> {
    // An `exec` that fails has already replaced standard error.
    let mut complaints = std::fs::File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let temporary = ["TMPDIR", "TMP", "TEMP"].map(|name| (name, scratch));
    let Err(why) = sandbox::enter(&command.confinement, scratch, spared).and_then(|()| {
        let exec = |shell: &mut Command| Err(shell.env_clear().envs(&command.env).envs(temporary).exec());
        with_shell::<std::convert::Infallible>(&command.line, exec).map_err(|error| error.to_string())
    });
    complaints.write_all(why.as_bytes())
}

/// Standard input and output, and the null device that has taken their place.
fn give_up_pipes() -> io::Result<(std::os::fd::OwnedFd, std::os::fd::OwnedFd, std::fs::File)> {
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    // The server is left as the only holder of its pipes, so that the daemon sees when it closes them.
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok((input, output, null))
}

fn start_server(program: &str, args: &[String], env: &BTreeMap<String, String>) -> io::Result<Pid> {
    let (input, output, null) = give_up_pipes()?;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(env).stdin(input).stdout(output).stderr(null).process_group(0);
    Ok(Pid::from_child(&command.spawn()?))
}

struct Tree {
    shell: Pid,
    ending: Option<ProcessEnding>,
    is_frozen: bool,
}

impl Tree {
    fn freeze(&mut self) {
        let (began, mut seen) = (Instant::now(), HashSet::new());
        // Listing again catches what was forked since the last round.
        while began.elapsed() < PERSISTENCE {
            let new: Vec<_> = descendants().into_iter().filter(|pid| seen.insert(*pid)).collect();
            if signal_each(new, Signal::STOP) == 0 {
                break;
            }
        }
        self.is_frozen = true;
    }

    /// Children first, so that no parent finds its child stopped.
    fn thaw(&mut self) {
        if std::mem::take(&mut self.is_frozen) {
            signal_each(descendants().into_iter().rev(), Signal::CONT);
        }
    }

    /// Collects the children that have exited, and returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.shell => {
                    let signalled = || ProcessEnding::Signalled(status.terminating_signal().unwrap_or(0));
                    self.ending = Some(status.exit_status().map_or_else(signalled, ProcessEnding::Exited));
                }
                Ok(Some(_)) | Err(rustix::io::Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Ends whatever is left, and returns how many processes that was.
    async fn end(&mut self, exits: &mut unix::Signal) -> usize {
        if !self.reap() {
            return 0;
        }
        let count = signal_each(descendants(), Signal::TERM);
        self.thaw();
        let began = Instant::now();
        while self.reap() && began.elapsed() < GRACE + PERSISTENCE {
            // Listing again each time catches what was forked since the last round.
            if began.elapsed() >= GRACE {
                signal_each(descendants(), Signal::KILL);
            }
            let _ = timeout(GRACE.saturating_sub(began.elapsed()).max(Duration::from_millis(20)), exits.recv()).await;
        }
        count
    }
}

/// Parents come before their children.
fn descendants() -> Vec<Pid> {
    tree::descendants(std::process::id()).into_iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())).collect()
}

/// Returns how many it reached.
fn signal_each(pids: impl IntoIterator<Item = Pid>, signal: Signal) -> usize {
    pids.into_iter().filter(|pid| rustix::process::kill_process(*pid, signal).is_ok()).count()
}
