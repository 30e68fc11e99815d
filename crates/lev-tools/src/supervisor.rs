//! The small process between the daemon and a command.
//!
//! It reads one order from standard input, passes the command's output to standard output, and writes one report to
//! standard error. As a subreaper it inherits every orphan of the command, however it detached.
//!
//! An MCP server needs standard input for itself. So its supervisor has a socket as standard error, says there when it
//! has read the order, and takes the end of that socket, not of standard input, as the end of the daemon.
//!
//! Invariant: when it exits, no descendant of the command is left that it may signal.

use std::collections::BTreeMap;
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, timeout};

use crate::processes;

/// The hidden subcommand of `lev` that calls [`main`].
pub const SUBCOMMAND: &str = "__supervise";
/// How long processes get to clean up after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);
/// How long SIGKILL is tried. It fails on a process of another user, or one that is stuck in the kernel.
const PERSISTENCE: Duration = Duration::from_millis(1000);

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Command {
        line: String,
        timeout_ms: u64,
    },
    /// `env` is all that the server gets. It travels here so that it cannot act on the supervisor.
    Server {
        program: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub ending: Ending,
    /// The processes that had to be ended.
    pub leftovers: usize,
}

impl Report {
    /// Reads it from the supervisor's standard error, where the loader may have written warnings first.
    pub fn parse(errors: &[u8]) -> Option<Self> {
        serde_json::from_slice(errors.trim_ascii_end().rsplit(|byte| *byte == b'\n').next()?).ok()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    /// The pipe from the daemon closed, or the supervisor was told to end.
    Stopped,
    NotStarted(String),
}

pub fn main() -> io::Result<()> {
    // Leaves the daemon's terminal, so that neither its signals nor a prompt for a password reach across.
    let _ = rustix::process::setsid();
    processes::adopt_orphans()?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    let report = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(watch(&order))?;
    Ok(serde_json::to_writer(io::stderr(), &report)?)
}

async fn watch(order: &Order) -> io::Result<Report> {
    let mut exits = unix::signal(SignalKind::child())?;
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let mut interrupt = unix::signal(SignalKind::interrupt())?;
    let mut hangup = unix::signal(SignalKind::hangup())?;
    let (mut lifeline, started, limit): (Box<dyn AsyncRead + Unpin>, _, _) = match order {
        Order::Command { line, timeout_ms } => {
            let pipe = tokio::net::unix::pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
            let started = start("bash", line)
                .or_else(|error| if error.kind() == ErrorKind::NotFound { start("/bin/sh", line) } else { Err(error) });
            (Box::new(pipe), started, Duration::from_millis(*timeout_ms))
        }
        Order::Server { program, args, env } => {
            io::stderr().write_all(b"\0\n")?;
            let socket = std::os::unix::net::UnixStream::from(io::stderr().as_fd().try_clone_to_owned()?);
            socket.set_nonblocking(true)?;
            (Box::new(tokio::net::UnixStream::from_std(socket)?), start_server(program, args, env), Duration::MAX)
        }
    };
    let mut tree = match started {
        Ok(shell) => Tree { shell, ending: None },
        Err(error) => return Ok(Report { ending: Ending::NotStarted(error.to_string()), leftovers: 0 }),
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
            () = &mut deadline => break Ending::TimedOut,
            _ = lifeline.read_u8() => break Ending::Stopped,
            _ = terminate.recv() => break Ending::Stopped,
            _ = interrupt.recv() => break Ending::Stopped,
            _ = hangup.recv() => break Ending::Stopped,
        }
    };
    Ok(Report { ending, leftovers: tree.end(&mut exits).await })
}

fn start(shell: &str, command: &str) -> io::Result<Pid> {
    let errors = io::stdout().as_fd().try_clone_to_owned()?;
    // A group of its own keeps `kill 0` away from the supervisor.
    let child =
        Command::new(shell).args(["-c", "--", command]).stdin(Stdio::null()).stderr(errors).process_group(0).spawn()?;
    Ok(Pid::from_child(&child))
}

fn start_server(program: &str, args: &[String], env: &BTreeMap<String, String>) -> io::Result<Pid> {
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    // The server is left as the only holder of its pipes, so that the daemon sees when it closes them.
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(env).stdin(input).stdout(output).stderr(null).process_group(0);
    Ok(Pid::from_child(&command.spawn()?))
}

struct Tree {
    shell: Pid,
    ending: Option<Ending>,
}

impl Tree {
    /// Collects the children that have exited, and returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.shell => {
                    let signalled = || Ending::Signalled(status.terminating_signal().unwrap_or(0));
                    self.ending = Some(status.exit_status().map_or_else(signalled, Ending::Exited));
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
        let (began, count) = (Instant::now(), signal_descendants(Signal::TERM));
        while self.reap() && began.elapsed() < GRACE + PERSISTENCE {
            // Listing again each time catches what was forked since the last round.
            if began.elapsed() >= GRACE {
                signal_descendants(Signal::KILL);
            }
            let _ = timeout(GRACE.saturating_sub(began.elapsed()).max(Duration::from_millis(20)), exits.recv()).await;
        }
        count
    }
}

fn signal_descendants(signal: Signal) -> usize {
    let pids =
        processes::descendants(std::process::id()).into_iter().filter_map(|pid| Pid::from_raw(pid.cast_signed()));
    pids.filter(|pid| rustix::process::kill_process(*pid, signal).is_ok()).count()
}
