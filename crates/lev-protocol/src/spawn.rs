//! The request that starts runs, and its reply.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Budget, Env, Error, ErrorCode, HostPattern, Image, MAX_SPAWN_COUNT, OutputSpec, RunId, RunMode};

/// Starts one or more runs.
///
/// Optional fields are left out when unset, so that an older daemon takes what it can honour.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spawn {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// An agent's name or an absolute path. Without it: the workdir's `agent.leviath`, else `coder`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The client found the path in `agent` by itself. The user has not named it, so it needs their trust.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub agent_found: bool,
    /// Another agent, which takes the run's turns in place of a blueprint. `model` is then a name of its own.
    /// Several are separated by commas, and take over from each other at their usage limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// How hard that agent is to think.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// A run whose blueprint and history the new one takes, in place of `agent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Box<Fork>>,
    /// The first message. Without it or `inputs` the run waits for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The images that come with the first message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Contents for the blueprint's regions, by the names that their seeds give. An unknown name is refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "OutputSpec::is_empty")]
    pub output: Box<OutputSpec>,
    pub workdir: PathBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default)]
    pub yolo: bool,
    /// The mode that the run is in from its first event. Without it, `yolo` and `sandbox` decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<RunMode>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_depth: Option<usize>,
    #[serde(default)]
    pub no_seed_commands: bool,
    /// Whether to confine the run. Without it, the config decides. A blueprint that asks for a sandbox always gets one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<bool>,
    /// Lets confined commands use the network.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sandbox_network: bool,
    /// The hosts that confined commands may reach, besides the config's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<HostPattern>,
    /// Background commands go on when a turn ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_jobs: bool,
    /// A shell line that must exit with 0 before a turn counts as done. Its failures go back to the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// How often that check may fail before the turn does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rounds: Option<u32>,
    /// How long one check may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_timeout_ms: Option<u64>,
    /// The tree's limits. Where one is unset, the config's holds.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worktree: bool,
    /// A person is there, so each turn first asks whether they trust what the project's set-up runs or allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asks_trust: bool,
    /// Tools that ask before every call, in the whole tree, whatever would otherwise let them run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub always_ask: Vec<String>,
    /// Names and values of the client's own, by which `list` can find the run. Children do not get them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// The id that the run is to have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    /// The commit that the worktree starts from, in place of `HEAD`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// An earlier commit, from which the run's changes count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// For a fleet: the pool whose machines may take the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// For a fleet: the machine's profile that supplies the run's keys and caps its rights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// For a fleet: the URL of the repository that has `commit`. Without it, both are found from `workdir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// For a fleet: the run works in an empty folder, and nothing is pushed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_repo: bool,
    #[serde(default)]
    pub env: Env,
}

impl Spawn {
    /// How many runs it starts.
    pub fn checked_count(&self) -> Result<usize, Error> {
        let count = self.count.unwrap_or(1);
        if !(1..=MAX_SPAWN_COUNT).contains(&count) {
            let message = format!("the count is {count}; it must be 1 to {MAX_SPAWN_COUNT}");
            return Err(Error::new(ErrorCode::BadArgument, message));
        }
        Ok(count as usize)
    }

    /// All that it asks for, by which a resend is told from another use of its key. The environment is left out.
    pub fn terms(&self) -> String {
        serde_json::json!(Self { env: Env::default(), ..self.clone() }).to_string()
    }
}

/// The run, and the point in its history, from which a new run starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    pub run: String,
    /// The history ends with this turn, counted from 1. Without it, all that there is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<std::num::NonZeroU32>,
}

/// The reply to [`Spawn`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawned {
    pub run_ids: Vec<RunId>,
    pub blueprint_path: String,
    pub workdir: PathBuf,
    /// With `worktree`, where each run works.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workdirs: Vec<PathBuf>,
    pub warnings: Vec<String>,
}
