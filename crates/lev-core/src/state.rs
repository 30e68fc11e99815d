//! The state of a run, and how each event changes it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use lev_blueprint::tools::{self, ToolClass};
use lev_blueprint::{Blueprint, Stage};
use lev_protocol::{
    Answer, CallId, CallStatus, EndReason, Grant, Interaction, InteractionKind, McpTool, MessageId, Prompt, RunId,
    RunMode, RunStatus, Scope, Settlement, Usage, Waiting,
};

use crate::conversation::Conversation;
use crate::{Entry, Event, Exchange, Launch, ModelChoice, Outputs, Reply, Settings, Stop, ToolCall};

/// `flags.modified_files` is rewritten with every commit, so it lists no more than this.
const MAX_MODIFIED_FILES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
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
    /// The last reply had no calls.
    Replied(Stop),
    Ended {
        reason: EndReason,
        error: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retry {
    pub message: MessageId,
    pub attempt: u32,
    pub at_ms: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pending {
    pub call: ToolCall,
    pub progress: Progress,
    pub paths: Vec<PathBuf>,
    pub stamp: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    Unreviewed,
    Asking(Box<Interaction>),
    Cleared,
    Started,
}

/// Keeps a run from starting anything, whatever its phase.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hold {
    Paused { problem: Option<String> },
    Cancelling,
}

/// A call and the paths that it was reviewed with. It may touch no others.
#[derive(Clone, Debug)]
pub struct Clearance {
    pub call: ToolCall,
    pub paths: Vec<PathBuf>,
    /// The state that its file must still be in.
    pub stamp: Option<String>,
}

/// What starts afresh with each turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Turn {
    pub settings: Settings,
    pub iterations: u32,
    /// Failed tries of the current model call.
    pub failures: u32,
    /// Reminders since the last reply that made a call.
    pub reminders: u32,
    /// The next reply is to be a summary.
    pub compacting: bool,
}

/// How the estimate of a prompt's size compares with the provider's count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Gauge {
    pub last_estimate_tokens: u64,
    /// Counted tokens for 1,000 estimated ones, or 0 before the first count.
    pub per_mille: u64,
    pub narrowed_tokens: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) id: RunId,
    pub(crate) blueprint: Arc<Blueprint>,
    pub(crate) launch: Launch,
    pub(crate) phase: Phase,
    pub(crate) hold: Option<Hold>,
    pub(crate) stage_index: usize,
    pub(crate) turn: Turn,
    pub(crate) model: Option<ModelChoice>,
    pub(crate) gauge: Gauge,
    pub(crate) regions: BTreeMap<String, String>,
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
    pub(crate) mcp_tools: Vec<McpTool>,
    /// The model that the latest call went to.
    pub(crate) author: String,
    pub(crate) deleted: bool,
    pub(crate) outputs: Outputs,
    pub(crate) announced: (RunStatus, Option<Waiting>),
    pub(crate) task: Option<Arc<str>>,
    pub(crate) messages: u32,
    pub(crate) replies: u32,
    pub(crate) calls: u32,
    pub(crate) usage: Usage,
    pub(crate) modified_files: BTreeSet<String>,
    pub(crate) started_at_ms: i64,
    pub(crate) updated_at_ms: i64,
}

impl Run {
    /// A run before its first event, which is [`Event::Spawned`].
    pub fn new(id: RunId, blueprint: Arc<Blueprint>) -> Self {
        Self {
            id,
            blueprint,
            launch: Launch::default(),
            phase: Phase::Idle,
            hold: None,
            stage_index: 0,
            turn: Turn::default(),
            model: None,
            gauge: Gauge::default(),
            regions: BTreeMap::new(),
            conversation: Conversation::default(),
            inbox: VecDeque::new(),
            message_keys: BTreeMap::new(),
            stage_grants: BTreeSet::new(),
            run_grants: BTreeSet::new(),
            refusals: BTreeSet::new(),
            mode: RunMode::Ask,
            plan_mode_noted: false,
            mcp_tools: Vec::new(),
            author: String::new(),
            deleted: false,
            outputs: Outputs::default(),
            announced: (RunStatus::Starting, None),
            task: None,
            messages: 0,
            replies: 0,
            calls: 0,
            usage: Usage::default(),
            modified_files: BTreeSet::new(),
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

    pub fn model(&self) -> Option<&ModelChoice> {
        self.model.as_ref()
    }

    pub fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    pub fn mode(&self) -> RunMode {
        self.mode
    }

    pub fn mcp_tools(&self) -> &[McpTool] {
        &self.mcp_tools
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    pub fn is_between_turns(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Ended { .. })
    }

    pub fn clearance(&self, call: CallId) -> Option<Clearance> {
        self.pending_call(call).map(|pending| Clearance {
            call: pending.call.clone(),
            paths: pending.paths.clone(),
            stamp: pending.stamp.clone(),
        })
    }

    pub(crate) fn pending(&self) -> &[Pending] {
        if let Phase::Tools(pending) = &self.phase { pending } else { &[] }
    }

    pub(crate) fn pending_call(&self, call: CallId) -> Option<&Pending> {
        self.pending().iter().find(|pending| pending.call.id == call)
    }

    /// A run asks one thing at a time.
    pub(crate) fn open_request(&self) -> Option<&Interaction> {
        self.pending().iter().find_map(|pending| match &pending.progress {
            Progress::Asking(request) => Some(&**request),
            Progress::Unreviewed | Progress::Cleared | Progress::Started => None,
        })
    }

    pub fn apply(&mut self, event: &Event, at_ms: i64) {
        self.updated_at_ms = at_ms;
        self.outputs.apply(event, at_ms);
        match event {
            Event::Spawned(launch) => {
                self.launch = (**launch).clone();
                self.started_at_ms = at_ms;
                self.mode = if launch.yolo { RunMode::Yolo } else { RunMode::Ask };
            }
            Event::RegionSeeded { region, text } => drop(self.regions.insert(region.clone(), text.clone())),
            Event::StageEntered { index, .. } => {
                self.stage_index = *index;
                self.stage_grants.clear();
            }
            Event::ModelChosen(model) => {
                self.model = Some(model.clone());
                self.gauge = Gauge::default();
            }
            Event::TurnStarted(settings) => {
                self.turn = Turn { settings: (**settings).clone(), ..Turn::default() };
                self.conversation.start_turn();
                self.phase = Phase::Ready { retry: None };
            }
            Event::MessageQueued { message, key, prompt } => {
                self.messages = message.0;
                self.task.get_or_insert_with(|| prompt.text.as_str().into());
                if let Some(key) = key {
                    self.message_keys.insert(key.clone(), (*message, crate::turn::fingerprint(prompt)));
                }
                self.inbox.push_back((*message, prompt.clone()));
            }
            Event::MessageDelivered { .. } => {
                if let Some((_, prompt)) = self.inbox.pop_front() {
                    self.add_prompt(Entry::User(prompt));
                }
            }
            Event::Reminded { text } => {
                self.turn.reminders += 1;
                self.add_prompt(Entry::Note(text.clone()));
            }
            Event::ContextTrimmed { dropped } => self.conversation.drop_entries(dropped),
            Event::ResultsCut { max_bytes } => self.conversation.cut_results(*max_bytes),
            Event::WindowNarrowed { estimate_tokens } => self.gauge.narrowed_tokens = Some(*estimate_tokens),
            Event::ReasoningDropped => self.conversation.drop_signatures(),
            Event::ReplyStarted { message, attempt, estimate_tokens } => {
                self.messages = self.messages.max(message.0);
                self.gauge.last_estimate_tokens = *estimate_tokens;
                self.author = self.model.as_ref().map(ModelChoice::name).unwrap_or_default();
                self.phase = Phase::Calling { message: *message, attempt: *attempt };
            }
            Event::ReplyAbandoned { message, attempt, retry_at_ms, counted, .. } => {
                self.turn.failures += u32::from(*counted);
                let retry = Retry { message: *message, attempt: attempt + 1, at_ms: retry_at_ms.unwrap_or(0) };
                self.phase = Phase::Ready { retry: Some(retry) };
            }
            Event::ReplyReceived { reply, .. } => self.add_reply(reply),
            Event::TokensUsed { call, total } => {
                self.usage = *total;
                self.gauge.per_mille = call.prompt_tokens.saturating_mul(1000) / self.gauge.last_estimate_tokens.max(1);
            }
            Event::CallProposed { call, preview, cleared, stamp, .. } => {
                if let Some(pending) = self.pending_mut(*call) {
                    pending.paths.clone_from(&preview.paths);
                    pending.stamp.clone_from(stamp);
                    pending.progress = if *cleared { Progress::Cleared } else { Progress::Unreviewed };
                }
            }
            Event::CallStarted { call, .. } => self.set_progress(*call, Progress::Started),
            Event::CallInterrupted { call } => self.set_progress(*call, Progress::Cleared),
            Event::CallFinished { call, result, .. } => {
                self.conversation.record_result(*call, result);
                self.finish_call(*call, result.status);
            }
            Event::RequestOpened(request) => self.set_progress(request.call, Progress::Asking(request.clone())),
            Event::RequestSettled { call, settlement, .. } => self.settle(*call, settlement),
            Event::Paused { problem } => self.hold = Some(Hold::Paused { problem: problem.clone() }),
            Event::Resumed => self.hold = None,
            Event::ModeChanged { mode } => self.mode = *mode,
            Event::PlanModeNoted { on } => {
                self.plan_mode_noted = *on;
                self.add_prompt(Entry::Note(crate::session::plan_mode_note(*on).into()));
            }
            Event::ToolsListed { tools } => self.mcp_tools.clone_from(tools),
            Event::CompactionStarted => {
                self.turn.compacting = true;
                self.add_prompt(Entry::Note(crate::session::SUMMARY_REQUEST.into()));
            }
            Event::Compacted => {
                (self.turn.compacting, self.plan_mode_noted) = (false, false);
                self.conversation.keep_only_summary();
            }
            Event::Deleted => self.deleted = true,
            Event::CancelRequested => self.hold = Some(Hold::Cancelling),
            Event::StatusChanged { status, waiting_on } => self.announced = (*status, waiting_on.clone()),
            Event::TurnEnded { reason, error } => {
                // A request for a summary that never came, or a prompt that the model refuses, would spoil every later turn.
                if self.turn.compacting || *reason == EndReason::Refusal {
                    self.conversation.forget_turn();
                    self.plan_mode_noted &= self.turn.compacting;
                    self.turn.compacting = false;
                }
                self.hold = None;
                self.phase = Phase::Ended { reason: *reason, error: error.clone() };
            }
            Event::PlanUpdated { .. }
            | Event::ContextMeasured { .. }
            | Event::OutputSubmitted { .. }
            | Event::Noticed { .. } => {}
        }
    }

    /// Adds something for the model to answer.
    fn add_prompt(&mut self, entry: Entry) {
        self.conversation.push(entry);
        if let Phase::Replied(_) = self.phase {
            self.phase = Phase::Ready { retry: None };
        }
    }

    fn add_reply(&mut self, reply: &Reply) {
        let unreviewed = |call: &ToolCall| Pending {
            call: call.clone(),
            progress: Progress::Unreviewed,
            paths: vec![],
            stamp: None,
        };
        let pending: Vec<Pending> = reply.calls().map(unreviewed).collect();
        let author = self.author.clone();
        let results = vec![None; pending.len()];
        self.conversation.push(Entry::Exchange(Exchange { author, reply: reply.clone(), results }));
        self.replies += 1;
        self.turn.iterations += 1;
        self.turn.failures = 0;
        if let Some(last) = pending.last() {
            self.calls = last.call.id.0;
            self.turn.reminders = 0;
            self.phase = Phase::Tools(pending);
        } else if reply.stop == Stop::Unfinished {
            self.phase = Phase::Ready { retry: None };
        } else {
            self.phase = Phase::Replied(reply.stop);
        }
    }

    fn pending_mut(&mut self, call: CallId) -> Option<&mut Pending> {
        let Phase::Tools(pending) = &mut self.phase else { return None };
        pending.iter_mut().find(|pending| pending.call.id == call)
    }

    fn set_progress(&mut self, call: CallId, progress: Progress) {
        if let Some(pending) = self.pending_mut(call) {
            pending.progress = progress;
        }
    }

    fn finish_call(&mut self, call: CallId, status: CallStatus) {
        let Phase::Tools(pending) = &mut self.phase else { return };
        for done in pending.extract_if(.., |pending| pending.call.id == call) {
            let wrote = status == CallStatus::Completed && tools::class_of(&done.call.tool) == Some(ToolClass::Writes);
            if wrote && self.modified_files.len() < MAX_MODIFIED_FILES {
                let inside = done.paths.iter().map(|path| path.strip_prefix(&self.launch.workdir).unwrap_or(path));
                self.modified_files.extend(inside.map(|path| path.display().to_string()));
            }
        }
        if pending.is_empty() {
            self.phase = Phase::Ready { retry: None };
        }
    }

    /// Only an approval clears a call. After any other settlement the call's result follows in the same commit.
    fn settle(&mut self, call: CallId, settlement: &Settlement) {
        let Some(pending) = self.pending_mut(call) else { return };
        let asked = std::mem::replace(&mut pending.progress, Progress::Unreviewed);
        let (Progress::Asking(request), Settlement::Answered { answer, .. }) = (asked, settlement) else { return };
        match answer {
            Answer::Approve { scope } if request.kind == InteractionKind::ToolApproval => {
                pending.progress = Progress::Cleared;
                match scope {
                    Scope::Once => {}
                    Scope::Stage => self.stage_grants.extend(request.grants),
                    Scope::Run => self.run_grants.extend(request.grants),
                }
            }
            Answer::Deny { scope: Scope::Stage | Scope::Run, .. } => self.refusals.extend(request.grants),
            Answer::Approve { .. } | Answer::Deny { .. } | Answer::Choice { .. } | Answer::Text { .. } => {}
        }
    }
}
