//! Starts another agent, from the supervisor's side.
//!
//! Its standard error is a socket, of which the supervisor keeps the end. A confined agent starts as a second copy of
//! this program, which reads its order from that socket, because standard input already belongs to the agent.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;

use rustix::process::Pid;

use crate::sandbox;
use crate::sandbox::scratch::Scratch;
use crate::{AgentCommand, tree};

/// Set for the second copy alone. A supervisor's own environment is empty.
const SECOND_COPY: &str = "LEV_CONFINE_AGENT";
const DIAGNOSTICS_BYTES: usize = 2048;

pub(super) struct Running {
    pub pid: Pid,
    errors: UnixStream,
    tail: mpsc::Receiver<Vec<u8>>,
    _scratch: Option<Scratch>,
    _lock: Option<File>,
}

impl AgentCommand {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env);
        command
    }

    pub(super) fn start(&self) -> io::Result<Running> {
        let _lock = File::open(&self.run_folder).ok().filter(|folder| folder.lock().is_ok());
        let scratch = self.confinement.as_ref().map(|it| Scratch::create(&it.lev_home)).transpose()?;
        let mut command = self.command();
        if scratch.is_some() {
            command = Command::new(tree::own_binary()?);
            command.arg0("lev").arg(super::SUBCOMMAND).env(SECOND_COPY, "1");
        }
        let ((input, output, _), (mut errors, theirs)) = (super::give_up_pipes()?, UnixStream::pair()?);
        let child = command.stdin(input).stdout(output).stderr(OwnedFd::from(theirs)).process_group(0).spawn()?;
        drop(command);
        if let Some(scratch) = &scratch {
            errors.write_all(&serde_json::to_vec(&(self, &scratch.path, tree::keepers()))?)?;
        }
        errors.shutdown(std::net::Shutdown::Write)?;
        let ((done, tail), source) = (mpsc::sync_channel(1), errors.try_clone()?);
        std::thread::spawn(move || done.send(last_bytes(source)));
        Ok(Running { pid: Pid::from_child(&child), errors, tail, _scratch: scratch, _lock })
    }
}

fn last_bytes(mut source: UnixStream) -> Vec<u8> {
    let (mut tail, mut piece) = (Vec::new(), [0; 8192]);
    loop {
        match source.read(&mut piece) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return tail,
            Ok(count) => {
                tail.extend_from_slice(&piece[..count]);
                tail.drain(..tail.len().saturating_sub(DIAGNOSTICS_BYTES));
            }
        }
    }
}

impl Running {
    /// The end of its standard error.
    pub fn finish(self) -> String {
        // What was written can still be read, and a process that escaped cannot keep the reader waiting.
        let _ = self.errors.shutdown(std::net::Shutdown::Read);
        String::from_utf8_lossy(&self.tail.recv().unwrap_or_default()).trim().to_owned()
    }
}

pub(super) fn is_second_copy() -> bool {
    std::env::var_os(SECOND_COPY).is_some()
}

/// Returns only if that failed.
pub(super) fn become_confined() -> io::Result<()> {
    let order = io::BufReader::new(UnixStream::from(io::stderr().as_fd().try_clone_to_owned()?));
    let (agent, scratch, spared): (AgentCommand, PathBuf, Vec<i32>) = serde_json::from_reader(order)?;
    let confinement = agent.confinement.as_ref().ok_or_else(|| io::Error::other("the order names no sandbox"))?;
    sandbox::enter(confinement, &scratch, &spared).map_err(io::Error::other)?;
    Err(agent.command().envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, &scratch))).exec())
}
