//! What the journal stores.
//!
//! Invariant: every event that a release wrote still loads and means the same. Add variants, and fields with
//! defaults; any other change needs a new [`EVENT_VERSION`] and a migration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lev_blueprint::tools::Policies;
use lev_protocol::{
    Artifact, Budget, CallId, CallPreview, CallResult, ClientTool, EndReason, Grant, Interaction, Limit, McpTool,
    MessageId, OutputSpec, PlanStep, Prompt, RequestId, RunId, RunMode, RunStatus, Settlement, Usage, Waiting,
    Worktree,
};
use serde::{Deserialize, Serialize};

use crate::context::compaction::SummaryJob;
use crate::stages::checkpoints::Checkpoints;
use crate::stages::end::Objection;
use crate::stages::routes::Departure;
use crate::{Errand, ModelChoice, ModelPlan, Outcome, Reply};

pub const EVENT_VERSION: u32 = 1;

/// What a run is given once, at its spawn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub agent: String,
    /// Where the blueprint was read from.
    pub origin: String,
    /// The blueprint came with the project that it works on, so its name and its wishes are not trusted.
    pub from_project: bool,
    /// The user named it by its path, and so vouches for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_named_by_user: bool,
    /// Its seed commands and seed tools wait for the project to be trusted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub owes_seeds: bool,
    /// The digest under which the blueprint's text is stored.
    pub blueprint: String,
    /// Absolute, with links resolved.
    pub workdir: PathBuf,
    /// `--model`, as typed.
    pub model: Option<String>,
    pub yolo: bool,
    pub allow: Vec<String>,
    pub no_seed_commands: bool,
    /// From the root of the tree to the parent.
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
    /// The tree's, as it was at this spawn.
    #[serde(skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Box<Worktree>>,
    /// Set when another agent takes the turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Box<crate::Via>>,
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
    /// These two come from the client that started the turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_ms: Option<u32>,
    /// The other agents that are installed, if the run may delegate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delegates: Vec<String>,
    /// Absent if the blueprint needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<crate::ProjectTrust>,
    /// They only stand in until the config has been read again, and nothing starts before that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Spawned(Box<Launch>),
    Forked(Box<crate::Heritage>),
    /// In place of the region's last seed. What is over the budget is kept, but not shown.
    RegionSeeded {
        region: String,
        text: String,
    },
    /// With a key it replaces or extends that entry. Without, it replaces all entries or adds one.
    RegionWritten {
        region: String,
        key: Option<String>,
        text: String,
        replaces: bool,
    },
    /// From another run.
    RegionDeposited {
        region: String,
        text: String,
    },
    RegionTrimmed {
        region: String,
        dropped: Vec<u32>,
    },
    RegionCleared {
        region: String,
    },
    ItemCut {
        region: String,
        item: u32,
        max_bytes: usize,
    },
    /// An item of a checklist gets a note, or without one is ticked off.
    ItemMarked {
        region: String,
        item: u32,
        note: Option<String>,
    },
    /// A call's result moves to a region, and leaves its start in the conversation.
    ResultRouted {
        call: CallId,
        region: String,
        key: Option<String>,
    },
    StageEntered {
        stage: String,
        index: usize,
    },
    /// The visit has had its last model call.
    StageCapped,
    /// The stage has done its work, and needs no closing reply.
    StageConcluded,
    /// The stage moves on although this objection stands. `regions` are the required ones that are empty.
    Waived {
        objection: Objection,
        regions: Vec<String>,
    },
    CheckpointsMoved(Checkpoints),
    /// A checkpoint's text takes the place of all that the region holds.
    DocumentKept {
        region: String,
        text: String,
    },
    DocumentEdited {
        text: String,
    },
    /// The next model call asks where to go. `roomy` lifts the limit on the answer's length.
    RoutingBegun {
        roomy: bool,
    },
    /// No `to` means that the run is to finish.
    RouteAnswered {
        text: String,
        to: Option<String>,
    },
    StageLeft(Box<Departure>),
    ModelsPlanned(Box<ModelPlan>),
    ModelChosen(ModelChoice),
    /// The visit goes on with the next model on its list.
    FailedOver,
    /// The next try waits for a provider that is in trouble, and begins with the visit's first model again.
    OutageLasted(crate::models::failures::Outage),
    TurnStarted(Box<Settings>),
    /// In place of stale ones.
    SettingsRenewed(Box<Settings>),
    /// The seeds that were held back have run.
    SeedsPaid,
    /// The user is told that the model sees only the start of a region's seed.
    SeedCut {
        region: String,
        text: String,
    },
    MessageQueued {
        message: MessageId,
        key: Option<String>,
        prompt: Prompt,
    },
    MessageDelivered {
        message: MessageId,
    },
    /// lev itself tells the model something, and asks for another reply.
    Reminded {
        text: String,
        #[serde(default)]
        objection: Objection,
    },
    /// lev tells the model something that needs no reply.
    Noted {
        text: String,
    },
    /// The model is told that it repeats itself.
    RepetitionNoted {
        text: String,
    },
    /// Messages of the user's that had outlasted their place in the conversation go too, by their numbers.
    KeptMessagesDropped {
        dropped: Vec<u32>,
    },
    /// The newest message that has images loses them.
    ImagesDropped,
    /// Entries left the conversation, by their numbers.
    ContextTrimmed {
        dropped: Vec<u32>,
    },
    /// The newest results alone were too much, so each was cut.
    ResultsCut {
        max_bytes: usize,
    },
    /// The provider refused a prompt as too long, so prompts stay under this estimate from now on.
    WindowNarrowed {
        estimate_tokens: u64,
    },
    /// The provider no longer accepts the signed reasoning in the conversation.
    ReasoningDropped,
    /// A call for a route or a summary is no message, and has the number 0.
    ReplyStarted {
        message: MessageId,
        attempt: u32,
        estimate_tokens: u64,
        #[serde(default)]
        tool_bytes: usize,
    },
    /// `counted` says whether the attempt counts toward the limit on tries.
    ReplyAbandoned {
        message: MessageId,
        attempt: u32,
        reason: String,
        retry_at_ms: Option<i64>,
        counted: bool,
    },
    ReplyReceived {
        message: MessageId,
        attempt: u32,
        reply: Reply,
    },
    TokensUsed {
        call: Usage,
        total: Usage,
        /// `provider/model`.
        #[serde(default)]
        model: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cost_usd: Option<f64>,
    },
    /// Time that the run's tree has worked, and that no other of its runs has recorded.
    TimeUsed {
        ms: u64,
    },
    BudgetSet(Budget),
    ContextMeasured {
        used_tokens: u64,
        window_tokens: u64,
    },
    /// `cleared` says that the call may start with no one asked.
    CallProposed {
        call: CallId,
        tool: String,
        preview: CallPreview,
        cleared: bool,
        /// Stands for the diff that a person is shown.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stamp: Option<String>,
        /// It was judged as a call in the sandbox, and runs there whatever the mode has become.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        confined: bool,
    },
    /// Committed before the call runs.
    CallStarted {
        call: CallId,
        tool: String,
    },
    /// A restart cut a read-only call short, and it will be started again.
    CallInterrupted {
        call: CallId,
    },
    CallFinished {
        call: CallId,
        tool: String,
        result: CallResult,
    },
    /// What a call showed the model of files, and what it wrote.
    FilesSeen {
        sightings: Vec<crate::Sighting>,
    },
    RequestOpened(Box<Interaction>),
    RequestSettled {
        request: RequestId,
        call: CallId,
        settlement: Settlement,
        key: Option<String>,
    },
    OutputSubmitted {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        format: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        artifacts: Vec<Artifact>,
    },
    ErrandBegun(Box<Errand>),
    /// Committed together with the child's first events.
    ChildSpawned {
        call: CallId,
        child: RunId,
        label: String,
    },
    ChildEnded {
        child: RunId,
        outcome: Outcome,
    },
    /// `error` is set when it fails the stage.
    ErrandEnded {
        error: Option<String>,
    },
    /// `problem` is set when it was not a person who stopped the run.
    Paused {
        problem: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Limit>,
        /// Without it, a `limit` means `budget` and a `problem` alone means `needs_setup`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<lev_protocol::WaitReason>,
    },
    Resumed,
    ModeChanged {
        mode: RunMode,
    },
    /// The model is told that plan mode has begun or ended.
    PlanModeNoted {
        on: bool,
    },
    PlanUpdated {
        steps: Vec<PlanStep>,
    },
    /// The tools of the run's MCP servers, in place of those listed before.
    ToolsListed {
        tools: Vec<McpTool>,
    },
    /// The user wants the conversation summarised. `alone` says that the turn was started for nothing else.
    CompactionRequested {
        alone: bool,
    },
    /// Nothing is left that the user's request could summarise.
    CompactionFinished,
    /// The next model call writes this summary.
    SummaryBegun(Box<SummaryJob>),
    Summarised {
        region: String,
        text: String,
    },
    /// What it was to replace stays.
    SummaryAbandoned,
    Hosted(crate::Hosted),
    Deleted,
    CancelRequested,
    StatusChanged {
        status: RunStatus,
        waiting_on: Option<Waiting>,
    },
    Noticed {
        text: String,
    },
    TurnEnded {
        reason: EndReason,
        error: Option<String>,
        /// After a turn that only summarised, the status that the run had before it and has again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        standing: Option<RunStatus>,
    },
}
