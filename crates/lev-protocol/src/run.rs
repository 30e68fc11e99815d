//! A run seen from outside: its status, totals and `meta.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Budget, JobSummary, Landing, Limit, OutputInfo, Pushed, RunId};

/// The state of a run, as front ends show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// Spawned, with no task yet.
    Starting,
    WaitingInput,
    Paused,
    Complete,
    Error,
    Cancelled,
    #[serde(other)]
    Running,
}

impl RunStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Complete | Self::Error | Self::Cancelled)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::WaitingInput => "waiting_input",
            Self::Paused => "paused",
            Self::Complete => "complete",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }
}

impl std::fmt::Display for RunStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a run waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    ToolApproval,
    InteractionPoint,
    FanOutWorkers,
    Children,
    /// The provider cannot be used until someone adds credit or fixes the config.
    NeedsSetup,
    Budget,
    ClientTool,
    /// The provider does not answer. A running run is trying again, and a paused one has given up.
    Provider,
    /// The model has gone on making the same call.
    Repetition,
    /// The journal is a copy, so what the run would do next may have been done already.
    Restored,
    /// Another agent has used up its plan. The run is paused, and goes on by itself.
    UsageLimit,
    /// A fleet's run is queued or on its way to another machine, or its machine is out of reach.
    Machine,
    #[serde(other)]
    UserPrompt,
}

/// What a run waits for, with the details.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub reason: WaitReason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// For `budget`, the limit that was reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// For `usage_limit`, when the run goes on by itself, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until_ms: Option<i64>,
}

impl From<WaitReason> for Waiting {
    fn from(reason: WaitReason) -> Self {
        Self { reason, detail: None, limit: None, until_ms: None }
    }
}

/// The git worktree that a run was given. All paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    pub path: PathBuf,
    pub branch: String,
    /// The commit that it started from.
    pub base: String,
    /// The branch that was checked out then, if any was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_branch: Option<String>,
    /// The checkout that it was made from.
    pub repository: PathBuf,
    /// Git's own folder for it. The worktree's `.git` file names it too, but a run can change that file.
    pub git_dir: PathBuf,
}

impl Worktree {
    /// The folder in the checkout that `folder` in the worktree stands for.
    pub fn in_checkout(&self, folder: &Path) -> Option<PathBuf> {
        let inside = folder.strip_prefix(&self.path).ok()?;
        Some(self.repository.join(inside).components().collect())
    }
}

/// How a run treats calls that change something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunMode {
    #[default]
    Ask,
    /// They are refused.
    Plan,
    /// Commands and file edits run unasked in the sandbox, unless they are denied.
    Auto,
    /// They run unasked, unless they are denied.
    Yolo,
}

/// A step of the plan that the model keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanStep {
    #[serde(alias = "step")]
    pub content: String,
    pub status: StepStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    Pending,
    InProgress,
    Completed,
}

/// Why a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Done,
    MaxIterations,
    /// Reply after reply was cut at the output limit.
    MaxTokens,
    Refusal,
    Cancelled,
    #[serde(other)]
    Failed,
}

impl EndReason {
    /// How every front end words [`Self::MaxIterations`].
    pub const AT_STEP_LIMIT: &str = "stopped at its step limit, so the work may be unfinished";

    pub fn status(self) -> RunStatus {
        match self {
            Self::Done | Self::MaxIterations => RunStatus::Complete,
            Self::Cancelled => RunStatus::Cancelled,
            Self::MaxTokens | Self::Refusal | Self::Failed => RunStatus::Error,
        }
    }
}

/// Counts of tokens. `prompt_tokens` includes the two cache counts, whichever way the provider reports them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// What else decides the cost of one call. It is neither stored nor summed, because that cost is.
    #[serde(skip)]
    pub billing: Billing,
}

/// How one call is billed, beyond its counts of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Billing {
    /// The cost that the provider itself has reported, in billionths of a US dollar.
    pub reported_nano_usd: Option<u64>,
    /// What the call wrote to the cache stays there for an hour, which costs more.
    pub is_cached_for_an_hour: bool,
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            prompt_tokens: self.prompt_tokens.saturating_add(other.prompt_tokens),
            completion_tokens: self.completion_tokens.saturating_add(other.completion_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            billing: Billing::default(),
        }
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

impl Price {
    pub fn of(self, usage: Usage) -> f64 {
        let plain = usage.prompt_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        let parts = [
            (plain, self.input),
            (usage.completion_tokens, self.output),
            (usage.cached_tokens, self.cache_read),
            (usage.cache_write_tokens, self.cache_write),
        ];
        parts.into_iter().map(|(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6
    }
}

/// Facts about how a run went, by which a script can judge its result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFlags {
    /// Files that the file tools changed.
    pub modified_files: Vec<String>,
    /// The run completed with neither a reply nor an output.
    pub empty_output: bool,
    pub produced_output: bool,
    pub max_iterations_hit: bool,
    /// The last turn ended at its step limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped_at_step_limit: bool,
    pub gates_forced: u32,
    pub output_forced: bool,
    pub splits_degraded: u32,
    pub required_regions_abandoned: Vec<String>,
    /// Another agent takes the turns, and does not report its permission mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
}

/// A run's goal, and how far the latest turn has come with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GoalSummary {
    pub command: String,
    pub max_rounds: u32,
    /// How many checks have passed or failed since the last message.
    pub rounds: u32,
    /// The check has passed, and the agent has not worked since.
    pub passed: bool,
}

/// The state and the totals of a run, as a list shows them. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub run_id: RunId,
    pub agent_name: String,
    pub agent_path: String,
    /// `provider/model`, once chosen.
    pub model: Option<String>,
    pub workdir: PathBuf,
    /// The root of the project. For a run in a worktree, that is the user's checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    pub status: RunStatus,
    pub error: Option<String>,
    pub current_stage: String,
    pub stage_index: usize,
    pub num_stages: usize,
    pub iteration: u32,
    pub tool_calls: u32,
    #[serde(flatten)]
    pub usage: Usage,
    /// The cost of this run alone. It is null if any of its calls had no known price.
    pub cost_usd: Option<f64>,
    pub started_at: i64,
    pub updated_at: i64,
    pub last_progress_at: i64,
    pub title: Option<String>,
    pub parent_run_id: Option<RunId>,
    pub depth: usize,
    pub yolo: bool,
    #[serde(default)]
    pub sandbox: bool,
    /// The tags that were given at the spawn.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// The tree's limits. Only a root has them.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Box<GoalSummary>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Box<Worktree>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed: Option<Box<Landing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_on: Option<Waiting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub final_output: Option<OutputInfo>,
    /// The commands that run in the background.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobSummary>,
    /// The fleet's machine that has the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pushed: Option<Box<Pushed>>,
    pub flags: RunFlags,
}

impl RunSummary {
    /// In a daemon's own list, this means that the run has moved away.
    pub fn waits_for_machine(&self) -> bool {
        self.waiting_on.as_ref().is_some_and(|waiting| waiting.reason == WaitReason::Machine)
    }
}

/// The content of `meta.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunMeta {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub task: String,
    pub children: Vec<RunId>,
    /// Always 0: a run is not a process.
    pub pid: u32,
}
