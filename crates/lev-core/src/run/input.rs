//! What the daemon tells a run, and what a run asks of the daemon.

use std::collections::BTreeMap;
use std::sync::Arc;

use lev_protocol::{
    Answer, Budget, CallId, CallResult, ClientTool, Host, Limit, McpListing, Prompt, RequestId, RunId, RunMode, Usage,
};

use crate::{
    AgentReport, AgentStart, CheckResult, Environment, Event, Expansion, Failure, FilesEvent, FoundJobs, Guidance,
    HookOutput, JobReport, ModelChoice, ModelPlan, NewPlace, Outcome, ProjectTrust, Reply, Review, Ruleset,
    SandboxInfo, Settings, Sighting, StreamPosition, Trigger,
};

/// The time and the randomness for one step. Each step gets a fresh one.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub now_ms: i64,
    pub random: u64,
}

/// Something that reaches a run from outside: a user's command, what meets a [`Need`], or the result of an
/// [`crate::Effect`].
#[derive(Clone, Debug)]
pub enum Input {
    /// A message to the model. It starts a turn if none is under way, and then needs that turn's setup.
    Message(Message, Option<TurnSetup>),
    /// Summarise the conversation. Between turns this starts one, and needs its setup.
    Compact(Option<TurnSetup>),
    /// Change the mode, the model or both.
    Configure { mode: Option<RunMode>, model: Option<ModelChoice> },
    /// Change the budget of a root. A limit that is unset stays as it is.
    SetBudget(Budget),
    /// The answer to an open request.
    Answer { key: Option<String>, request: RequestId, answer: Answer, by: String },
    /// Cancel the turn. `partial` is the text of the reply that is being written.
    Cancel { partial: String },
    /// Start nothing new until the run is resumed.
    Pause,
    /// Go on after a pause, whatever its reason.
    Resume,
    /// Mark a run that is between turns as deleted.
    Delete,
    /// Leave this daemon, if the run is parked.
    Move,
    /// Go on in this daemon, after a move.
    Arrive(Box<NewPlace>),

    /// Whatever was in flight died with an earlier daemon, except for these jobs.
    Recover(FoundJobs),
    /// lev itself has failed while it drove this run.
    BrokeDown(String),
    /// The journal is a copy, so the run's next steps may have been taken already.
    Restored,
    /// The tree has reached a limit, for the reason given.
    OverBudget(Limit, String),
    /// The tree has worked for this long since any of its runs last recorded the time.
    Worked { ms: u64 },
    /// What the daemon has found in the run's files, or has done to them.
    Files(FilesEvent),
    /// Something to tell the user.
    Notice(String),
    /// A background job has ended, in the way that `ending` tells.
    JobEnded { job: CallId, ending: String },
    /// A confined command wants to connect to a host that no list allows.
    HostWanted(Host),
    /// What the MCP servers offer, after one has said that its tools have changed.
    McpChanged(McpListing),
    /// The rules as their files now have them.
    RulesRead(Arc<Ruleset>),

    /// What the turn goes on with, or why it cannot go on. `seeds` are those that were deferred, if they have run.
    SetupRenewed { setup: Result<TurnSetup, String>, seeds: Option<Vec<(String, String)>>, warnings: Vec<String> },
    /// The sandbox that the run's commands get.
    SandboxDescribed(SandboxInfo),
    /// Where and when the turn begins.
    EnvironmentDescribed(Environment),
    /// Whether the worktree's set-up command is trusted, or why it cannot run. If it is trusted, it may start now.
    SetupChecked(Result<ProjectTrust, String>),
    /// The model may be called. `tool_bytes` is the size of the tool definitions that go with the prompt.
    ModelSlotGranted { tool_bytes: usize },
    /// Other runs have found that the model does not answer, for the reason given.
    ModelDown(String),
    /// The commands of the hooks that match, which may be none. Their jobs are reserved.
    HooksChosen { trigger: Trigger, commands: Vec<String> },
    /// The goal's check may start now. Its job is reserved.
    CheckAdmitted,
    /// What a call would do.
    Reviewed { call: CallId, review: Review },
    /// The call may start now.
    CallAdmitted { call: CallId },
    /// A child for each assignment of [`crate::Run::children_to_spawn`], or why there can be none. The second part is
    /// what a user who had started them would have been warned of.
    ChildrenSpawned(Result<Vec<RunId>, String>, Vec<String>),
    /// A child's turn has ended.
    ChildEnded { child: RunId, outcome: Outcome },
    /// How the other agent would start, or why it cannot.
    AgentPrepared(Result<AgentStart, String>),

    /// The model's whole reply.
    Replied { reply: Reply, usage: Usage },
    /// The model call has ended without a reply.
    ModelFailed(Failure),
    /// A tool call's result. `sightings` are what it showed the model of files, and what it wrote.
    CallReturned { call: CallId, result: CallResult, sightings: Vec<Sighting> },
    /// The result of a call that has left a job running, or has read one.
    JobReported { call: CallId, result: CallResult, report: JobReport },
    /// What each hook of the round has said.
    HooksReturned(Vec<HookOutput>),
    /// What has come of the goal's check.
    CheckReturned(CheckResult),
    /// The other agent's output has been read up to the report that comes next.
    AgentRead(StreamPosition),
    /// What the other agent has said or done.
    AgentReported(AgentReport),
}

/// A message to a run, with what may come along with it.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The idempotency key.
    pub key: Option<String>,
    pub prompt: Prompt,
    /// What the prompt stands for, if it calls one of the user's commands.
    pub expansion: Option<Box<Expansion>>,
    /// Texts for the regions whose seeds name these keys.
    pub inputs: BTreeMap<String, String>,
    /// A region, and a text to add to it.
    pub deposit: Option<(String, String)>,
    /// If set, the message is refused unless a turn is (`true`) or is not (`false`) under way.
    pub if_working: Option<bool>,
    /// The tools that the client carries out in the turn that this starts.
    pub client_tools: Vec<ClientTool>,
    /// How long the client may take over a call of one.
    pub lease_ms: Option<u32>,
}

/// What a turn starts with, as the daemon has found it in the config, at the providers and at the MCP servers.
#[derive(Clone, Debug)]
pub struct TurnSetup {
    pub settings: Settings,
    pub model: ModelChoice,
    pub plan: ModelPlan,
    pub mcp: McpListing,
    pub guidance: Arc<Guidance>,
}

impl TurnSetup {
    /// Every model that the turn may call.
    pub(super) fn models(&self) -> impl Iterator<Item = &ModelChoice> {
        self.plan.models().chain([&self.model])
    }
}

/// What a run does next if no input arrives.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// These events follow by themselves. Apply them, and advance again.
    Emit(Vec<Event>),
    /// The run cannot go on without this.
    Need(Need),
    /// Nothing happens until an input arrives.
    Wait,
}

/// Something that a run must be given before it can go on. It is met before the events so far are committed.
///
/// Where meeting a need acts on the world, as seeds and the cancelling of children do, the daemon must first commit
/// whatever allows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Fresh settings, models and tools. Met by [`Input::SetupRenewed`].
    TurnSetup,
    /// What its sandbox is. Met by [`Input::SandboxDescribed`].
    Sandbox,
    /// The date, the system and git's status. Met by [`Input::EnvironmentDescribed`].
    Environment,
    /// Leave for its worktree's set-up command. Met by [`Input::SetupChecked`].
    WorktreeSetup,
    /// The end of its background jobs, which are to be stopped. Met by an [`Input::JobEnded`] for each.
    JobsEnd,
    /// Its turn at the model. Met by [`Input::ModelSlotGranted`].
    ModelSlot,
    /// The hooks that match. Met by [`Input::HooksChosen`].
    Hooks(Trigger),
    /// Leave for the goal's check to start. Met by [`Input::CheckAdmitted`].
    Check,
    /// What a call would do. Met by [`Input::Reviewed`].
    Review(CallId),
    /// Leave for a cleared call to start. Met by [`Input::CallAdmitted`], or by [`Input::Reviewed`] if the call no
    /// longer does what was approved.
    Admission(CallId),
    /// New children. Met by [`Input::ChildrenSpawned`].
    ChildSpawn,
    /// The end of any of [`crate::Children::awaited`]. Met by [`Input::ChildEnded`]. `cancel` asks to cancel them
    /// first.
    ChildOutcomes { cancel: bool },
    /// How the other agent would start. Met by [`Input::AgentPrepared`].
    AgentStart,
    /// Met by advancing again at that time.
    Time { at_ms: i64 },
}
