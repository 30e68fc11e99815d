//! What a run is given from outside: once at its spawn, and again for each turn.
//!
//! Invariant: these types are stored in events, so they can only gain fields with defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lev_blueprint::tools::Policies;
use lev_protocol::{Budget, ClientTool, Grant, Host, HostPattern, OutputSpec, RunId, Worktree};
use serde::{Deserialize, Serialize};

use crate::{Goal, ProjectTrust, TrustQuestion, Via, WorktreeSetup};

/// What a run is given once, at its spawn: its blueprint, its folder, its flags and its place in a tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub agent: String,
    /// Where the blueprint was read from.
    pub origin: String,
    /// Where this machine has a project's blueprint that was read on another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_origin: Option<String>,
    /// The blueprint came with the project that it works on, so its name and its wishes are not trusted.
    pub from_project: bool,
    /// The user named it by its path, and so vouches for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_named_by_user: bool,
    /// Its seed commands and seed tools wait for the project to be trusted.
    #[serde(rename = "owes_seeds", skip_serializing_if = "std::ops::Not::not")]
    pub has_deferred_seeds: bool,
    /// The digest under which the blueprint's text is stored.
    pub blueprint: String,
    /// The working folder. It is absolute, with links resolved.
    pub workdir: PathBuf,
    /// The root of the project whose set-up and rules hold. For a run in a worktree, that is the user's checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    /// A person is there to be asked whether the project's set-up is trusted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asks_trust: bool,
    /// `--model`, as typed.
    pub model: Option<String>,
    /// `--effort`, for lev's own agents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    pub yolo: bool,
    pub allow: Vec<String>,
    pub no_seed_commands: bool,
    /// The runs above this one, from the root of the tree to the parent.
    pub ancestors: Vec<RunId>,
    /// How deep the tree may grow, with the root at 0.
    pub max_depth: usize,
    /// The parent's policies. A child's are never looser.
    pub ceiling: Policies,
    /// The user wants the parent to ask even before a command that only reads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asks_before_reading: bool,
    /// What the user had declined for good when the parent started this run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Grant>,
    /// Set for a worker that runs a stage of its parent's blueprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_stage: Option<String>,
    /// The `--output-*` flags.
    #[serde(skip_serializing_if = "OutputSpec::is_empty")]
    pub output: OutputSpec,
    /// The tools that ask before every call, whatever the mode and the grants.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub always_ask: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Its commands are confined in every mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sandbox: bool,
    /// Whether confined commands have the network. Without it, the config decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<bool>,
    /// The hosts that `--allow-host` names, here or for a run above.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<HostPattern>,
    /// The hosts that the user had approved for the rest of the parent's run when it started this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub granted_hosts: Vec<Host>,
    /// Its background jobs go on when a turn ends.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_jobs: bool,
    /// The tree's budget, as it was at this spawn.
    #[serde(skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Box<Worktree>>,
    /// It works in the worktree of a run above it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_worktree: bool,
    /// The folder that its parent's restore points cover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents_folder: Option<PathBuf>,
    /// What readies the worktree before the first turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Box<WorktreeSetup>>,
    /// What must pass before a turn counts as done. Neither a child nor a fork takes it over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Box<Goal>>,
    /// Set when another agent takes the turns. A handover changes its name, here and in `agent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Box<Via>>,
}

impl Launch {
    /// The blueprint's file, as a person on this machine knows it and trusts it.
    pub fn blueprint_file(&self) -> &str {
        self.moved_origin.as_deref().unwrap_or(&self.origin)
    }
}

/// The part of the user's config that a turn keeps from its start to its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub permissions: Policies,
    pub allow_blueprint_permissions: bool,
    /// Commands that run unasked, by their first words.
    pub safe_commands: Vec<String>,
    pub default_max_iterations: u32,
    /// Tries of one model call, the first included.
    pub model_attempts: u32,
    /// How long a call goes on being tried after those, before the run pauses. Without it, the stage fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_secs: Option<u32>,
    pub interaction_timeout_secs: Option<u32>,
    /// The tools that the client which started the turn carries out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
    /// How long that client may take over a call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_ms: Option<u32>,
    /// The other agents that are installed, if the run may delegate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delegates: Vec<String>,
    /// Whether the project may act. It is absent if the blueprint needs no trust.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<ProjectTrust>,
    /// What the project's set-up brings that the user is to be asked about first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_question: Option<TrustQuestion>,
    /// The project's `.mcp.json` files that are trusted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp_files: Vec<TrustedServers>,
    /// These settings only stand in until the config has been read again, and nothing starts before that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stale: bool,
}

/// Names the servers in one of a project's files. Their definitions may hold keys, and so are not stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedServers {
    pub file: PathBuf,
    /// It stands for the definitions as they were trusted.
    pub digest: String,
    /// The folder in which they start, from the root of the run's tree.
    pub folder: PathBuf,
    /// Those of them that the user has not turned off.
    pub names: Vec<String>,
}
