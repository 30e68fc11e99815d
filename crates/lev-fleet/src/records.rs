//! What a hub and the machines seal for each other, besides the protocol's own types.

use std::path::PathBuf;

use lev_protocol::{Error, Pushed, Request, RunId};
use serde::{Deserialize, Serialize};

/// Where a submission comes from, and what it runs under.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Origin {
    pub profile: String,
    /// The root of the submitter's checkout. It stands for the run's project.
    pub checkout: PathBuf,
    pub repo: Option<Repo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

/// Something that a client wants of the machine that has a run.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Order {
    /// The client's name, which others are shown when it answers a request.
    pub client: String,
    pub profile: String,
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
