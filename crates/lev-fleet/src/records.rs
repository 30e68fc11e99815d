//! What a hub and the machines seal for each other, besides the protocol's own types.

use std::path::{Component, Path, PathBuf};

use lev_protocol::{Error, ErrorCode, Landing, Pushed, Request, RunId, Spawn};
use lev_tools::git::remote::check_commit;
use serde::{Deserialize, Serialize};

use crate::not_in_fleet;

/// Where a submission comes from, and what it runs under.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub profile: String,
    /// The root of the submitter's checkout. It stands for the run's project.
    pub checkout: PathBuf,
    pub repo: Option<Repo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Repo {
    pub url: String,
    /// The commit that the run starts from.
    pub commit: String,
    /// The commit from which its changes count. For a retry it is earlier than `commit`.
    pub base: String,
    /// The branch that the submitter had checked out.
    pub branch: Option<String>,
    /// The path from the root to the workdir.
    pub subfolder: PathBuf,
}

impl Repo {
    /// The newest commit of the run's that the remote has.
    pub fn latest<'a>(&'a self, pushed: Option<&'a Pushed>) -> &'a str {
        pushed.map_or(&self.commit, |pushed| &pushed.commit)
    }
}

/// Fails for a spawn that would reach beyond its repository on the machine. The hub asks this so that the user hears
/// at once, and the machine because its profile must hold whatever a hub sends.
pub(crate) fn check_spec(spec: &Spawn, origin: &Origin) -> Result<(), Error> {
    check_no_fork(spec)?;
    check_model(spec.model.as_deref())?;
    let stays_inside =
        |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let mut paths: Vec<&Path> = spec.agent.iter().map(Path::new).collect();
    if let Some(repo) = &origin.repo {
        check_commit(&repo.commit)?;
        check_commit(&repo.base)?;
        paths.push(&repo.subfolder);
    }
    match paths.into_iter().find(|path| !stays_inside(path)) {
        Some(path) => {
            Err(Error::new(ErrorCode::BadArgument, format!("{} leads out of the repository", path.display())))
        }
        None => Ok(()),
    }
}

/// The same for a request that is passed on.
pub(crate) fn check_order(request: &Request) -> Result<(), Error> {
    match request {
        Request::Message(message) if !message.mcp_servers.is_empty() => {
            Err(not_in_fleet("a message's own MCP servers", "their definitions may hold keys"))
        }
        Request::Configure(change) => check_model(change.model.as_deref()),
        _ => Ok(()),
    }
}

pub(crate) fn check_no_fork(spawn: &Spawn) -> Result<(), Error> {
    match spawn.fork {
        Some(_) => Err(not_in_fleet("a fork", "it needs the history in its own machine's journal")),
        None => Ok(()),
    }
}

fn check_model(model: Option<&str>) -> Result<(), Error> {
    if model.is_some_and(|model| model.starts_with("replay/")) {
        return Err(not_in_fleet("a recorded model", "the recording is on one machine"));
    }
    Ok(())
}

/// A tree's last landing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LandedWork {
    pub landing: Landing,
    /// The run's commit that it has merged.
    pub work: String,
}

/// Something that a client wants of the machine that has a run.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Order {
    /// The client's name, which others are shown when it answers a request.
    pub client: String,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    /// A request for the machine's daemon. It has no environment.
    Request(Box<Request>),
    /// Push this tree's work now. The reply is a [`PushOutcome`].
    Push(RunId),
}

pub(crate) type Reply = Result<serde_json::Value, Error>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PushOutcome {
    /// It is absent as long as the run has changed nothing.
    pub pushed: Option<Pushed>,
    /// The work that no commit can hold.
    pub left_out: Option<String>,
}

/// What a row of `spending` is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SpendingLabel {
    pub model: String,
    pub agent: String,
    pub project: Option<PathBuf>,
}
