//! What the journal stores.
//!
//! Invariant: every event that a release wrote still loads and means the same. Add variants, and fields with
//! defaults; any other change needs a new [`EVENT_VERSION`] and a migration.

use std::sync::Arc;

use lev_protocol::{
    Artifact, Budget, CallId, CallPreview, CallResult, EndReason, Grant, Host, InheritedEntry, Interaction, Limit,
    McpListing, MessageId, PlanStep, Prompt, RequestId, RunId, RunMode, RunStatus, Settlement, Usage, WaitReason,
    Waiting,
};
use serde::{Deserialize, Serialize};

use crate::context::compaction::SummaryJob;
use crate::models::failures::Outage;
use crate::stages::checkpoints::Checkpoints;
use crate::stages::objections::Objection;
use crate::stages::transition::Transition;
use crate::{
    CheckRecord, ChildTask, Environment, Expansion, ExternalEvent, FilesEvent, ForkState, Guidance, HookRecord, Launch,
    ModelChoice, ModelPlan, NestedInstructions, NewPlace, Outcome, Reply, Rule, Ruleset, SandboxInfo, Settings,
    Sighting, ToolCall,
};

pub const EVENT_VERSION: u32 = 1;

/// One thing that has happened to a run. A run is its events, and nothing else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Spawned(Box<Launch>),
    Forked(Box<ForkState>),
    /// The conversation of that state, as a transcript shows it.
    HistoryInherited {
        entries: Vec<InheritedEntry>,
    },
    /// A text takes the place of the region's last seed. What is over the budget is kept, but not shown.
    RegionSeeded {
        region: String,
        text: String,
    },
    /// The model writes to a region. With a key, the text replaces or extends that entry. Without one, it replaces
    /// all entries or adds one.
    RegionWritten {
        region: String,
        key: Option<String>,
        text: String,
        replaces: bool,
    },
    /// A text from another run is added to a region.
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
    /// The model has chosen the next stage. No `to` means that the run is to finish.
    RouteAnswered {
        text: String,
        to: Option<String>,
    },
    StageLeft(Box<Transition>),
    ModelsPlanned(Box<ModelPlan>),
    ModelChosen(ModelChoice),
    /// The visit goes on with the next model on its list.
    FailedOver,
    /// The next try waits for a provider that is in trouble, and begins with the visit's first model again.
    OutageLasted(Outage),
    TurnStarted(Box<Settings>),
    /// These settings take the place of stale ones.
    SettingsRenewed(Box<Settings>),
    /// The seeds that were held back have run.
    #[serde(rename = "seeds_paid")]
    DeferredSeedsLoaded,
    /// The user is told that the model sees only the start of a region's seed.
    SeedCut {
        region: String,
        text: String,
    },
    MessageQueued {
        message: MessageId,
        key: Option<String>,
        prompt: Prompt,
        /// What the model gets in place of the prompt's text, which calls a command.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expansion: Option<Box<Expansion>>,
    },
    /// The message leaves the inbox unread.
    MessageRejected {
        message: MessageId,
        reason: String,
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
    /// The instructions, skills and sub-agents, in place of those before.
    GuidanceChanged(Arc<Guidance>),
    /// The model is given instructions for a part of the project that it has touched.
    InstructionsAdded(NestedInstructions),
    /// The result of this call is a skill, which is to outlast its place in the conversation.
    SkillLoaded {
        call: CallId,
        name: String,
    },
    /// The rules, in place of those before.
    RulesChanged(Arc<Ruleset>),
    /// These rules hold until the turn ends.
    TurnRulesAdded {
        rules: Vec<Rule>,
    },
    /// The user approves these for always in this project.
    GrantsSaved {
        grants: Vec<Grant>,
    },
    Hook(HookRecord),
    Check(CheckRecord),
    /// Where and when the turn begins.
    EnvironmentDescribed(Environment),
    /// The model is told of its circumstances, or of what has changed in them.
    Briefed,
    /// The model is told that it repeats itself.
    RepetitionNoted {
        text: String,
    },
    /// Messages of the user's that had outlasted their place in the conversation go too, by their numbers.
    KeptMessagesDropped {
        dropped: Vec<u32>,
    },
    /// The newest message or exchange that has images loses them.
    ImagesDropped,
    /// Entries left the conversation, by their numbers.
    ContextTrimmed {
        dropped: Vec<u32>,
    },
    /// The results of these calls, which are in order, leave the conversation but for their first lines.
    ResultsCleared {
        calls: Vec<CallId>,
    },
    /// The system prompt catches up with the regions.
    PromptRenewed,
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
    /// A model call begins. One for a route or a summary is no message, and has the number 0.
    ReplyStarted {
        message: MessageId,
        attempt: u32,
        estimate_tokens: u64,
        #[serde(default)]
        tool_bytes: usize,
    },
    /// An attempt has ended without a reply. `counted` says whether it counts toward the limit on tries.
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
    /// A tool call has been reviewed. `cleared` says that it may start with no one asked.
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
        /// It is cleared only because it runs where it can change nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        read_only: bool,
        /// It is a shell line that by its text only reads, so it needs no restore point.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        only_inspects: bool,
    },
    /// A tool call begins. This is committed before the call runs.
    CallStarted {
        call: CallId,
        tool: String,
    },
    /// A restart cut short a call that is safe to repeat, and it will be started again.
    CallInterrupted {
        call: CallId,
    },
    /// A new daemon takes up the job of a call that an earlier one had begun.
    CallResumed {
        call: CallId,
    },
    CallFinished {
        call: CallId,
        tool: String,
        result: CallResult,
    },
    /// The command of the call `job` goes on in the background. For [`crate::SETUP_JOB`], it is to be started.
    JobStarted {
        job: CallId,
        command: String,
        has_input: bool,
        confined: bool,
    },
    /// The model has been shown this much of a job's output.
    JobRead {
        job: CallId,
        read_bytes: u64,
    },
    JobEnded {
        job: CallId,
        command: String,
        ending: String,
    },
    /// The model is told that a job has ended.
    JobNoted {
        job: CallId,
    },
    /// A job's output is no longer needed.
    JobClosed {
        job: CallId,
    },
    /// No job's output is needed any more. The end of a turn says so too, unless the user keeps its jobs.
    JobsDropped,
    JobInputClosed {
        job: CallId,
    },
    /// The run does without its worktree's set-up command.
    SetupSkipped,
    /// The sandbox that the run's commands get in this turn.
    SandboxDescribed(SandboxInfo),
    /// A connection to this host was refused with no one asked.
    HostRefused {
        host: Host,
        why: String,
    },
    /// The user wants this host added to the config.
    HostSaved {
        host: Host,
    },
    /// The model is told what has been decided about hosts.
    HostsNoted,
    /// What a call showed the model of files, and what it wrote.
    FilesSeen {
        sightings: Vec<Sighting>,
    },
    Files(FilesEvent),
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
    /// A call begins to start children or to wait for them.
    #[serde(rename = "errand_begun")]
    ChildTaskBegun(Box<ChildTask>),
    /// A child exists. This is committed together with the child's first events.
    ChildSpawned {
        call: CallId,
        child: RunId,
        label: String,
    },
    ChildEnded {
        child: RunId,
        outcome: Outcome,
    },
    /// The child task is over. `error` is set when it fails the stage.
    #[serde(rename = "errand_ended")]
    ChildTaskEnded {
        error: Option<String>,
    },
    /// The run is paused. `problem` is set when it was not a person who stopped the run.
    Paused {
        problem: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Limit>,
        /// Without it, a `limit` means `budget` and a `problem` alone means `needs_setup`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<WaitReason>,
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
    ToolsListed(McpListing),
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
    /// The summary is given up, and what it was to replace stays.
    SummaryAbandoned,
    /// An event that only the run of another agent has.
    #[serde(rename = "hosted")]
    External(ExternalEvent),
    Deleted,
    /// The run leaves this daemon for another.
    Moved,
    Arrived(Box<NewPlace>),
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

/// Short ways to write the events that several decisions lead to.
impl Event {
    /// lev itself pauses the run.
    pub(crate) fn paused(reason: WaitReason, problem: String) -> Self {
        Self::Paused { problem: Some(problem), limit: None, reason: Some(reason) }
    }

    /// An attempt of a model call ends, and none is to follow.
    pub(crate) fn abandoned(message: MessageId, attempt: u32, reason: &str) -> Self {
        Self::ReplyAbandoned { message, attempt, reason: reason.to_owned(), retry_at_ms: None, counted: false }
    }

    /// A call is shown to subscribers, and is not cleared to start.
    pub(crate) fn proposed(call: &ToolCall, preview: CallPreview) -> Self {
        let tool = call.tool.clone();
        Self::CallProposed {
            call: call.id,
            tool,
            preview,
            cleared: false,
            stamp: None,
            confined: false,
            read_only: false,
            only_inspects: false,
        }
    }

    pub(crate) fn started(call: &ToolCall) -> Self {
        Self::CallStarted { call: call.id, tool: call.tool.clone() }
    }

    pub(crate) fn finished(call: &ToolCall, result: CallResult) -> Self {
        Self::CallFinished { call: call.id, tool: call.tool.clone(), result }
    }

    pub(crate) fn settled(request: &Interaction, settlement: Settlement, key: Option<String>) -> Self {
        Self::RequestSettled { request: request.id.clone(), call: request.call, settlement, key }
    }
}
