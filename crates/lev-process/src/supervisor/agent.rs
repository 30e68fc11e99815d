//! Starts another agent, from the supervisor's side.
//!
//! Its standard error is a socket, of which the supervisor keeps the end. A confined agent starts as a second copy of
//! this program, which reads its request from that socket, because standard input already belongs to the agent.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::JoinHandle;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::{TEMPORARY_FOLDER_VARIABLES, duplicate, hand_over_pipes, second_copy};
use crate::sandbox;
use crate::sandbox::scratch::{Scratch, lock};
use crate::{AgentCommand, tree};

/// This variable is set for the second copy alone. A supervisor's own environment is empty.
const SECOND_COPY: &str = "LEV_CONFINE_AGENT";
const DIAGNOSTICS_BYTES: usize = 2048;

/// What a supervisor tells the second copy that is to become a confined agent.
#[derive(Serialize, Deserialize)]
struct ConfineAgentRequest {
    agent: AgentCommand,
    scratch: PathBuf,
    /// What the agent must not signal, from [`tree::protected_targets`].
    protected: Vec<i32>,
}

/// An agent that has been started.
pub(super) struct StartedAgent {
    pub pid: Pid,
    errors: UnixStream,
    /// The thread that reads `errors`, and gives their last bytes.
    error_reader: JoinHandle<Vec<u8>>,
    _scratch: Option<Scratch>,
    _run_lock: Option<File>,
}

impl StartedAgent {
    pub fn start(agent: &AgentCommand) -> io::Result<Self> {
        let run_lock = lock(&agent.run_folder).ok();
        let mut scratch = None;
        let mut command = agent_command(agent);
        if let Some(confinement) = &agent.confinement {
            scratch = Some(Scratch::create(&confinement.lev_home)?);
            command = second_copy()?;
            command.env(SECOND_COPY, "1");
        }

        hand_over_pipes(&mut command)?;
        let (mut errors, agents_end) = UnixStream::pair()?;
        let child = command.stderr(OwnedFd::from(agents_end)).process_group(0).spawn()?;
        // It still holds copies of the agent's pipes.
        drop(command);

        if let Some(scratch) = &scratch {
            errors.write_all(&serde_json::to_vec(&ConfineAgentRequest {
                agent: agent.clone(),
                scratch: scratch.path.clone(),
                protected: tree::protected_targets(),
            })?)?;
        }
        errors.shutdown(Shutdown::Write)?;
        let source = errors.try_clone()?;
        let error_reader = std::thread::spawn(move || last_bytes(source));
        Ok(Self { pid: Pid::from_child(&child), errors, error_reader, _scratch: scratch, _run_lock: run_lock })
    }

    /// Clears up after the agent, and returns the end of its standard error.
    pub fn finish(self) -> String {
        // What was written can still be read, and a process that escaped cannot keep the reader waiting.
        let _ = self.errors.shutdown(Shutdown::Read);
        let tail = self.error_reader.join().unwrap_or_default();
        String::from_utf8_lossy(&tail).trim().to_owned()
    }
}

fn agent_command(agent: &AgentCommand) -> Command {
    let mut command = Command::new(&agent.program);
    command.args(&agent.args).env_clear().envs(&agent.env);
    command
}

fn last_bytes(mut source: UnixStream) -> Vec<u8> {
    let mut tail = Vec::new();
    let mut piece = [0; 8192];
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

pub(super) fn is_second_copy() -> bool {
    std::env::var_os(SECOND_COPY).is_some()
}

/// Confines this process and turns it into the agent. It returns only after a failure.
pub(super) fn become_confined() -> io::Result<()> {
    let socket = io::BufReader::new(UnixStream::from(duplicate(io::stderr())?));
    let ConfineAgentRequest { agent, scratch, protected } = serde_json::from_reader(socket)?;
    let confinement = agent.confinement.as_ref().ok_or_else(|| io::Error::other("the request names no sandbox"))?;
    sandbox::enter(confinement, &scratch, &protected).map_err(io::Error::other)?;
    Err(agent_command(&agent).envs(TEMPORARY_FOLDER_VARIABLES.map(|name| (name, &scratch))).exec())
}
