//! The supervisor of an MCP server.
//!
//! The server gets standard input and output. Standard error is a socket, the lifeline: when the daemon closes it, or
//! dies, the server is ended. The report goes there too, with the end of the server's own standard error.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Pid;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use super::descendants::Descendants;
use super::error_tail::{ErrorTail, KEPT_BYTES};
use super::{EndSignals, begin, block_on, duplicate, null_device, use_umask_of};
use crate::{ProcessEnding, ProcessExit, ServerCommand};

pub(super) fn main() -> io::Result<()> {
    let server: ServerCommand = begin()?;
    use_umask_of(&server.env);
    let exit = block_on(supervise(&server))?;
    // In one piece, because many small writes would fill a socket that does not block.
    io::stderr().write_all(&serde_json::to_vec(&exit)?)
}

async fn supervise(server: &ServerCommand) -> io::Result<ProcessExit> {
    let mut child_exits = signal(SignalKind::child())?;
    let mut end_signals = EndSignals::listen()?;
    let mut lifeline = open_lifeline()?;

    let (errors, servers_errors) = io::pipe()?;
    let errors = ErrorTail::follow(errors, KEPT_BYTES);
    let mut descendants = match start(server, servers_errors.into()) {
        Ok(pid) => Descendants::new(pid),
        Err(error) => return Ok(ProcessExit::new(ProcessEnding::NotStarted(error.to_string()))),
    };
    let ending = loop {
        tokio::select! {
            biased;
            _ = child_exits.recv() => {
                if let Some(ending) = descendants.program_ending() {
                    break ending;
                }
            }
            _ = lifeline.read_u8() => break ProcessEnding::Stopped,
            () = end_signals.recv() => break ProcessEnding::Stopped,
        }
    };

    let mut exit = ProcessExit::new(ending);
    exit.leftovers = descendants.end_all(&mut child_exits).await;
    exit.diagnostics = errors.finish();
    Ok(exit)
}

fn open_lifeline() -> io::Result<tokio::net::UnixStream> {
    // This tells the daemon that the request has been read, and standard input is free for the server.
    io::stderr().write_all(b"\0\n")?;
    let socket = std::os::unix::net::UnixStream::from(duplicate(io::stderr())?);
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

/// The server is left as the only holder of its pipes, so that the daemon sees when it closes them.
fn start(server: &ServerCommand, errors: OwnedFd) -> io::Result<Pid> {
    let mut command = Command::new(&server.program);
    command.args(&server.args).env_clear().envs(&server.env).process_group(0);
    command.stdin(duplicate(io::stdin())?).stdout(duplicate(io::stdout())?).stderr(errors);
    let null = null_device()?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(Pid::from_child(&command.spawn()?))
}
