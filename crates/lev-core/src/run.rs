//! The state of a run.

pub(crate) mod apply;
pub(crate) mod event;
pub(crate) mod fork;
pub(crate) mod input;
pub(crate) mod session;
pub(crate) mod snapshot;
pub(crate) mod turn;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use lev_blueprint::tools::{self, ToolClass};
use lev_blueprint::{Blueprint, Stage};
use lev_protocol::{
    Budget, CallId, EndReason, Grant, Interaction, McpTool, MessageId, Prompt, RunFlags, RunId, RunMode, RunStatus,
    StageTotals, Usage, Waiting,
};
use serde::{Deserialize, Serialize};

use crate::children::Crew;
use crate::context::compaction::SummaryJob;
use crate::context::conversation::Conversation;
use crate::context::regions::Regions;
use crate::models::failures::Outage;
use crate::stages::checkpoints::Checkpoints;
use crate::stages::end::Objection;
use crate::stages::repetition::Repetition;
use crate::stages::routes::Departure;
use crate::{Launch, ModelChoice, ModelPlan, Outputs, SeenFiles, Settings, Stop, ToolCall, TrustAnswer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// Spawned with no task.
    Idle,
    /// The next thing to do is a model call.
    Ready {
        retry: Option<Retry>,
    },
    Calling {
        message: MessageId,
        attempt: u32,
    },
    /// The calls of the last reply that have no result yet, in order.
    Tools(Vec<Pending>),
    /// The stage is at its end, unless something sends the model back.
    Replied(Stop),
    /// At a request that belongs to no call.
    Checkpoint(Box<Interaction>),
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub reason: EndReason,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retry {
    pub message: MessageId,
    pub attempt: u32,
    pub at_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub call: ToolCall,
    pub progress: Progress,
    pub paths: Vec<PathBuf>,
    pub stamp: Option<String>,
    pub confined: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Unreviewed,
    Asking(Box<Interaction>),
    Cleared,
    Started,
}

/// Keeps a run from starting anything, whatever its phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Hold {
    /// With the reason, unless a person paused it.
    Paused(Option<Waiting>),
    Cancelling,
}

/// A call and the paths that it was reviewed with. It may touch no others.
#[derive(Clone, Debug)]
pub struct Clearance {
    pub call: ToolCall,
    pub paths: Vec<PathBuf>,
    /// Stands for the change that a person has approved. It is absent when no one was asked.
    pub stamp: Option<String>,
    pub seen_files: Arc<SeenFiles>,
}

/// What starts afresh with each turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub settings: Settings,
    pub is_follow_up: bool,
    /// The turn before it ran to the blueprint's end, so the stage has done its duties.
    pub follows_success: bool,
    pub has_reply: bool,
    /// Failed tries of the current model call.
    pub failures: u32,
    /// Stages that have failed since the last reply.
    pub failed_stages: usize,
    /// The turn only summarises, and the run then stands as it did after the turn that ended so.
    pub interlude: Option<Ending>,
    /// The messages that were waiting when the turn began.
    pub unread_at_start: usize,
    /// Set from the end of a model call's quick tries until a reply comes.
    pub outage: Option<Outage>,
    pub trust_answer: Option<TrustAnswer>,
}

/// What starts afresh when a stage is entered, and with each turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Visit {
    /// The time in which a model call or a tool call was in flight.
    pub worked_ms: i64,
    pub iterations: u32,
    pub tool_calls: u32,
    /// How often the file tools changed each file.
    pub edits: BTreeMap<String, u32>,
    /// The tools with a call that completed or was denied.
    pub used_tools: BTreeSet<String>,
    pub updated_regions: BTreeSet<String>,
    /// How often each objection has sent the model back.
    pub objections: BTreeMap<Objection, u32>,
    pub waived: BTreeSet<Objection>,
    pub is_capped: bool,
    /// The stage's last text, as the user may have edited it.
    pub document: String,
    pub checkpoints: Checkpoints,
    /// The next model call asks for the route.
    pub routing: Option<Routing>,
    /// How often that has been asked with no answer.
    pub route_asks: u32,
    /// The model's answer: a stage, or none to finish.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::run::snapshot::present")]
    pub route: Option<Option<String>>,
    /// Set once `fan_out` has run, to its error if it fails the stage.
    pub fanned_out: Option<Result<(), String>>,
    /// The workers have reported, and nothing has been said to the model since.
    pub is_concluding: bool,
    /// The items that `fan_out` has taken.
    pub items: usize,
    pub has_submitted: bool,
    pub failovers: usize,
    pub summary_failed: bool,
    pub repetition: Repetition,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Routing {
    pub roomy: bool,
}

/// How the estimate of a prompt's size compares with the provider's count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gauge {
    pub last_estimate_tokens: u64,
    /// The size of the tools' definitions in the last call.
    pub tool_bytes: usize,
    /// Counted tokens for 1,000 estimated ones, or 0 before the first count.
    pub per_mille: u64,
    pub narrowed_tokens: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub(crate) id: RunId,
    #[serde(skip)]
    pub(crate) blueprint: Arc<Blueprint>,
    pub(crate) launch: Launch,
    pub(crate) phase: Phase,
    pub(crate) hold: Option<Hold>,
    /// How the last turn of the run that this one was forked from had ended.
    pub(crate) inherited_end: Option<EndReason>,
    pub(crate) stage_index: usize,
    pub(crate) turn: Turn,
    pub(crate) visit: Visit,
    /// The edge that is being taken.
    pub(crate) departure: Option<Departure>,
    /// The summary that the next model call writes.
    pub(crate) summary: Option<SummaryJob>,
    pub(crate) wants_compaction: bool,
    pub(crate) totals: Vec<StageTotals>,
    pub(crate) path: VecDeque<usize>,
    pub(crate) children: Vec<RunId>,
    /// The children whose end the model has not been told.
    pub(crate) unreported: Vec<RunId>,
    pub(crate) crew: Option<Crew>,
    #[serde(skip)]
    pub(crate) guest: crate::external::Guest,
    pub(crate) plan: ModelPlan,
    pub(crate) model: Option<ModelChoice>,
    pub(crate) gauge: Gauge,
    pub(crate) regions: Regions,
    /// As they were given, if a worker will need them.
    pub(crate) seeds: BTreeMap<String, String>,
    pub(crate) conversation: Conversation,
    pub(crate) inbox: VecDeque<(MessageId, Prompt)>,
    /// Each keyed message, with a hash of what it said.
    pub(crate) message_keys: BTreeMap<String, (MessageId, u64)>,
    pub(crate) stage_grants: BTreeSet<Grant>,
    pub(crate) run_grants: BTreeSet<Grant>,
    /// Calls that would need one of these are denied.
    pub(crate) refusals: BTreeSet<Grant>,
    pub(crate) mode: RunMode,
    /// The model believes that it is in plan mode.
    pub(crate) plan_mode_noted: bool,
    /// The number of the entry that told it so.
    pub(crate) plan_mode_note: u32,
    pub(crate) mcp_tools: Vec<McpTool>,
    /// The model that the latest call went to.
    pub(crate) author: String,
    pub(crate) deleted: bool,
    pub(crate) outputs: Outputs,
    pub(crate) announced: (RunStatus, Option<Waiting>),
    pub(crate) task: Option<Arc<str>>,
    pub(crate) messages: u32,
    pub(crate) replies: u32,
    /// How often the model has been asked for a route.
    pub(crate) routes: u32,
    pub(crate) calls: u32,
    /// Only those that the rest of the state does not show.
    pub(crate) flags: RunFlags,
    pub(crate) usage: Usage,
    /// `None` once a call has had no price.
    pub(crate) cost_usd: Option<f64>,
    pub(crate) budget: Budget,
    pub(crate) modified_files: BTreeSet<String>,
    pub(crate) seen_files: Arc<SeenFiles>,
    pub(crate) owes_seeds: bool,
    /// The regions whose seed the user knows to be cut.
    pub(crate) cut_seeds: BTreeSet<String>,
    /// The model of the call in flight, which the user may have replaced since.
    pub(crate) answering_model: Option<ModelChoice>,
    pub(crate) started_at_ms: i64,
    pub(crate) updated_at_ms: i64,
}

impl Run {
    /// A run before its first event, which is [`Event::Spawned`].
    pub fn new(id: RunId, blueprint: Arc<Blueprint>) -> Self {
        Self {
            id,
            totals: vec![StageTotals::default(); blueprint.stages.len()],
            blueprint,
            launch: Launch::default(),
            phase: Phase::Idle,
            hold: None,
            inherited_end: None,
            stage_index: 0,
            turn: Turn::default(),
            visit: Visit::default(),
            departure: None,
            summary: None,
            wants_compaction: false,
            path: VecDeque::new(),
            children: Vec::new(),
            unreported: Vec::new(),
            crew: None,
            guest: Default::default(),
            plan: ModelPlan::default(),
            model: None,
            gauge: Gauge::default(),
            regions: Regions::default(),
            conversation: Conversation::default(),
            inbox: VecDeque::new(),
            message_keys: BTreeMap::new(),
            stage_grants: BTreeSet::new(),
            run_grants: BTreeSet::new(),
            refusals: BTreeSet::new(),
            mode: RunMode::Ask,
            plan_mode_noted: false,
            plan_mode_note: 0,
            seeds: BTreeMap::new(),
            mcp_tools: Vec::new(),
            author: String::new(),
            deleted: false,
            outputs: Outputs::default(),
            announced: (RunStatus::Starting, None),
            task: None,
            messages: 0,
            replies: 0,
            routes: 0,
            calls: 0,
            flags: RunFlags::default(),
            usage: Usage::default(),
            cost_usd: Some(0.0),
            budget: Budget::default(),
            modified_files: BTreeSet::new(),
            seen_files: Arc::default(),
            owes_seeds: false,
            cut_seeds: BTreeSet::new(),
            answering_model: None,
            started_at_ms: 0,
            updated_at_ms: 0,
        }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn stage(&self) -> &Stage {
        self.blueprint.stage(self.stage_index).1
    }

    pub fn stage_index(&self) -> usize {
        self.stage_index
    }

    pub(crate) fn stage_name(&self) -> &str {
        self.blueprint.stage(self.stage_index).0
    }

    /// `None` for a script, an MCP server's tool or a client's, which may do anything.
    pub fn class_of(&self, tool: &str) -> Option<ToolClass> {
        tools::class_of(tool).filter(|_| self.blueprint.script(tool).is_none() && !self.is_client_tool(tool))
    }

    /// Such calls run beside each other, and again after a crash.
    pub fn only_reads(&self, tool: &str) -> bool {
        matches!(self.class_of(tool), Some(ToolClass::Reads | ToolClass::Web))
    }

    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    pub fn mode(&self) -> RunMode {
        self.mode
    }

    pub fn is_confined(&self) -> bool {
        self.launch.sandbox || self.mode == RunMode::Auto
    }

    /// A command runs as it was judged. What a script does is judged only while it runs.
    pub fn runs_confined(&self, call: CallId) -> bool {
        let is_confined = |it: &Pending| it.confined || (it.call.tool != tools::SHELL && self.is_confined());
        self.pending_call(call).is_some_and(is_confined)
    }

    /// The tree's, if the run is its root.
    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn root(&self) -> &RunId {
        self.launch.ancestors.first().unwrap_or(&self.id)
    }

    /// Whether it is known to have a parent or a child.
    pub fn has_kin(&self) -> bool {
        !self.launch.ancestors.is_empty() || !self.children.is_empty()
    }

    pub fn mcp_tools(&self) -> &[McpTool] {
        &self.mcp_tools
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    pub fn is_between_turns(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Ended(_))
    }

    pub fn clearance(&self, call: CallId) -> Option<Clearance> {
        self.pending_call(call).map(|pending| Clearance {
            call: self.stand_in(&pending.call),
            paths: pending.paths.clone(),
            stamp: pending.stamp.clone(),
            seen_files: Arc::clone(&self.seen_files),
        })
    }

    pub(crate) fn pending(&self) -> &[Pending] {
        if let Phase::Tools(pending) = &self.phase { pending } else { &[] }
    }

    pub(crate) fn pending_call(&self, call: CallId) -> Option<&Pending> {
        self.pending().iter().find(|pending| pending.call.id == call)
    }

    /// The oldest of the open requests.
    pub(crate) fn open_request(&self) -> Option<&Interaction> {
        if let Phase::Checkpoint(request) = &self.phase {
            return Some(request);
        }
        if let Some(request) = self.guest.request() {
            return Some(request);
        }
        self.pending().iter().find_map(|pending| match &pending.progress {
            Progress::Asking(request) => Some(&**request),
            Progress::Unreviewed | Progress::Cleared | Progress::Started => None,
        })
    }
}
