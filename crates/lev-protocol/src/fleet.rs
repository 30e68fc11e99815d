//! What a fleet adds to the protocol: passing requests on, reading a run's files from afar, and moving a run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::excerpt;
use crate::{
    Cancel, Compact, Configure, Cursor, Diff, Env, Error, ErrorCode, Home, Inspect, Message, Pause, Request, Resume,
    RunId, RunSummary, Undo,
};

/// The pool and the profile of a run that names none.
pub const DEFAULT_POOL: &str = "default";
pub const DEFAULT_PROFILE: &str = "default";
/// How the folder starts that holds a clone's checkout of one commit.
pub const CHECKOUT_PREFIX: &str = "lev-commit-";
/// The limit on the stored events of a tree that moves.
pub const MAX_MOVE_BYTES: u64 = 256 << 20;
/// It leaves room for a prefix in the 63 bytes that PostgreSQL has for the name of a role.
const MAX_NAME_BYTES: usize = 40;

/// Checks the name of a fleet, a machine, a pool or a profile. `noun` says which it is.
pub fn check_name(noun: &str, name: &str) -> Result<(), Error> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if starts_well && is_plain && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    let error = Error::new(ErrorCode::BadArgument, format!("`{}` cannot be the name of a {noun}", excerpt(name, 80)));
    Err(error.with_hint(format!(
        "use up to {MAX_NAME_BYTES} of a-z, A-Z, 0-9, `-`, `_` and `.`, with a letter or digit first"
    )))
}

/// Where a fleet's run has last pushed its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pushed {
    pub branch: String,
    pub commit: String,
}

/// Reads a piece of one of a run's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    pub run: String,
    pub file: RunFile,
    #[serde(default)]
    pub offset: u64,
}

/// A file in a run's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunFile {
    FinalOutput,
    /// The `logs.log` of the stage with this index.
    Log(usize),
    /// The file of this name that came with the output.
    Artifact(String),
}

impl RunFile {
    /// Where the file is in the home of the run's daemon.
    pub fn path(&self, home: &Home, run: &RunSummary) -> Result<PathBuf, Error> {
        let folder = home.run(&run.run_id);
        let name = match self {
            Self::FinalOutput => return Ok(folder.final_output()),
            Self::Log(stage) => return Ok(folder.activity_log(*stage)),
            Self::Artifact(name) => name,
        };
        let mut artifacts = run.final_output.iter().flat_map(|output| &output.artifacts);
        let missing = || Error::new(ErrorCode::NotFound, format!("the result has no artifact `{}`", excerpt(name, 80)));
        artifacts.find(|artifact| artifact.name == *name).map(|artifact| artifact.path.clone()).ok_or_else(missing)
    }
}

/// The reply to [`ReadFile`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilePiece {
    /// The bytes, in base64.
    pub data: String,
    /// The size of the whole file.
    pub size: u64,
}

/// Has a parked tree take no more requests, for good, and writes its history to `file`. A repeat writes it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveOut {
    pub run: String,
    pub file: PathBuf,
    /// It is refused if the tree has had an event after this one, unless it has begun to move.
    pub as_of: Cursor,
}

/// Takes up the tree whose history is in `file`, in a new worktree. A repeat of the same `arrival` does nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveIn {
    pub file: PathBuf,
    pub arrival: Arrival,
    /// The folder in this machine's checkout that stands for the root's workdir.
    pub workdir: PathBuf,
    /// The commit that holds the tree's files.
    pub commit: String,
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`MoveOut`] and [`MoveIn`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    /// Parents come before their children.
    pub run_ids: Vec<RunId>,
}

/// A run's coming to another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arrival {
    pub machine: String,
    /// Counts the run's moves, from 1.
    pub moves: u32,
}

impl std::fmt::Display for Arrival {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "moved to the machine {}", self.machine)
    }
}

impl Request {
    /// The run that it names, if it is one of the requests that a fleet passes on to that run's machine.
    pub fn run_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Message(Message { run, .. })
            | Self::Cancel(Cancel { run })
            | Self::Pause(Pause { run })
            | Self::Resume(Resume { run, .. })
            | Self::Configure(Configure { run, .. })
            | Self::Compact(Compact { run, .. })
            | Self::Inspect(Inspect { run, .. })
            | Self::Diff(Diff { run, .. })
            | Self::Undo(Undo { run, .. })
            | Self::ReadFile(ReadFile { run, .. }) => Some(run),
            _ => None,
        }
    }

    /// The environment of such a request, if it has one.
    pub fn env_mut(&mut self) -> Option<&mut Env> {
        match self {
            Self::Message(Message { env, .. })
            | Self::Configure(Configure { env, .. })
            | Self::Compact(Compact { env, .. }) => Some(env),
            Self::Resume(Resume { env, .. }) | Self::Diff(Diff { env, .. }) => Some(env.get_or_insert_default()),
            _ => None,
        }
    }
}
