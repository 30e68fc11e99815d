//! What the world tells a run, and what a run asks of the world.

use std::collections::BTreeMap;

use lev_protocol::{
    Answer, Budget, CallId, CallResult, ClientTool, Limit, McpTool, Prompt, RequestId, RunId, RunMode, Usage,
};

use crate::{Event, ModelChoice, ModelPlan, Outcome, Reply, Review, Settings, Sighting};

/// The time and the randomness for one step. Each step gets a fresh one.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub now_ms: i64,
    pub random: u64,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// The opening must be given when [`crate::Run::is_between_turns`].
    Message(Message, Option<Opening>),
    /// As for a message.
    Compact(Option<Opening>),
    /// What the turn goes on with and what to warn of, or why it cannot go on. The seeds are those that the run owed.
    Reopened {
        opening: Result<Opening, String>,
        seeds: Option<Vec<(String, String)>>,
        warnings: Vec<String>,
    },
    Configure {
        mode: Option<RunMode>,
        model: Option<ModelChoice>,
    },
    Delete,
    Answer {
        key: Option<String>,
        request: RequestId,
        answer: Answer,
        by: String,
    },
    /// `partial` is the text of the reply that is being written.
    Cancel {
        partial: String,
    },
    Pause,
    Resume,
    /// For a root. A limit that is unset stays as it is.
    SetBudget(Budget),
    /// The tree has reached a limit, for the reason given.
    OverBudget(Limit, String),
    Worked {
        ms: u64,
    },
    /// Other runs have found that the model does not answer, for the reason given.
    ModelDown(String),
    /// The journal is a copy, so the run's next steps may have been taken already.
    Restored,
    /// Whatever was in flight died with the daemon.
    Recover,
    /// `tool_bytes` is the size of the tool definitions that go with the prompt.
    ModelSlotGranted {
        tool_bytes: usize,
    },
    Replied {
        reply: Reply,
        usage: Usage,
    },
    ModelFailed(Failure),
    Reviewed {
        call: CallId,
        review: Review,
    },
    /// The call may start now.
    CallAdmitted {
        call: CallId,
    },
    CallReturned {
        call: CallId,
        result: CallResult,
        /// What the call showed the model of files, and what it wrote.
        sightings: Vec<Sighting>,
    },
    /// A child for each of the first assignments of [`crate::Run::vacancies`], or why there can be none.
    /// Then what a user who had started them would have been warned of.
    Hired(Result<Vec<RunId>, String>, Vec<String>),
    ChildEnded {
        child: RunId,
        outcome: Outcome,
    },
    /// How the run's guest would start, or why it cannot.
    GuestReady(Result<crate::Readiness, String>),
    Heard(crate::Heard),
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub key: Option<String>,
    pub prompt: Prompt,
    /// For the regions whose seeds name these keys.
    pub inputs: BTreeMap<String, String>,
    /// A region, and a text to add to it.
    pub deposit: Option<(String, String)>,
    /// It is refused unless a turn is, or is not, under way.
    pub if_working: Option<bool>,
    /// For the turn that it starts.
    pub client_tools: Vec<ClientTool>,
    pub lease_ms: Option<u32>,
}

/// What a new turn starts with.
#[derive(Clone, Debug)]
pub struct Opening {
    pub settings: Settings,
    pub model: ModelChoice,
    pub plan: ModelPlan,
    pub tools: Vec<McpTool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Emit(Vec<Event>),
    Need(Need),
    /// Nothing happens until an input arrives.
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Met by [`Input::Reopened`].
    Opening,
    /// Met by [`Input::ModelSlotGranted`].
    ModelSlot,
    /// Met by [`Input::Reviewed`].
    Review(CallId),
    /// Met by [`Input::CallAdmitted`], or by [`Input::Reviewed`] if the call no longer does what was approved.
    Admission(CallId),
    /// Met by [`Input::Hired`].
    Hiring,
    /// Met by [`Input::ChildEnded`], for any of [`crate::Run::awaited`]. `dismiss` asks to cancel them first.
    News { dismiss: bool },
    /// Met by [`Input::GuestReady`].
    Guest,
    /// Met by advancing again at that time.
    Time { at_ms: i64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// Set when the provider had begun to reply, and so bills the call. A count that it never gave is 0.
    pub usage: Option<Usage>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), usage: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Transient {
        retry_after_ms: Option<u64>,
    },
    /// No connection could be made.
    Unreachable,
    /// The provider refused what the request holds, for a reason that lev does not know.
    Rejected,
    /// The provider rejected an optional parameter, which the next request leaves out.
    ParameterDropped,
    StaleReasoning,
    /// lev stopped the call, because the time budget ran out.
    Overtime,
    Overflow,
    /// Only a person can help, with credit or with the config. The run pauses.
    NeedsSetup,
    Fatal,
}
