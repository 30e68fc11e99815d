//! A run whose turns another agent takes, such as Claude Code or Codex. The run has no conversation of its own then,
//! and records what the agent reports as the events that any run has.
//!
//! Invariant: a message is given to the agent as new only once, and a turn ends only when its process is gone.

mod approvals;
mod ending;
mod permissions;
mod reports;
mod steps;
pub(crate) mod types;

use std::collections::VecDeque;

use lev_protocol::text::excerpt;
use lev_protocol::{Answer, CallId, Interaction, JobName, MessageId, Settlement, Usage};

use crate::calls::answers::declined_call;
use crate::{AgentCall, ExternalEvent, Meter, Reply, StreamPosition, ToolCall};

/// Enough of an open call's arguments for the agent to recognise it.
const KEPT_ARGUMENT_CHARS: usize = 300;
const REMINDER: &str =
    "[System] Go on from where you were, and repeat nothing that is done. The message that you were working on was:";

/// What a run knows of the other agent that takes its turns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalAgent {
    /// The id by which the agent resumes its conversation.
    session: Option<String>,
    meter: Meter,
    /// It does not say which permission mode it is in.
    is_unverified: bool,
    /// How many processes it has had.
    starts: u32,
    turn: OpenTurn,
    result: TurnResult,
}

/// The turn that is under way.
#[derive(Clone, Debug, Default, PartialEq)]
struct OpenTurn {
    /// The messages that the turn answers.
    prompt: Vec<String>,
    /// What the agent is told of its interruptions, which goes before the prompt.
    notes: Vec<String>,
    approved_start: Option<ApprovedStart>,
    process: Option<StartedAs>,
    progress: AgentProgress,
    /// The reply that the agent is writing.
    reply: Option<MessageId>,
    calls: Vec<OpenCall>,
    /// The agent's questions, oldest first. They are answered in that order.
    asks: VecDeque<Ask>,
    /// The request that puts the oldest question to a person.
    request: Option<Box<Interaction>>,
}

/// How far the journal has followed the agent's running process, so that a new daemon can go on from there.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentProgress {
    /// The last report that is stored.
    pub read: StreamPosition,
    /// The answers to its questions so far, in order. Each is a refusal, or none for an approval.
    pub answers: Vec<Option<String>>,
    /// How long it has worked, without the time in which it waited for a person.
    pub worked_ms: u64,
}

/// What the latest turn has said and spent. It outlasts the turn, so that a parent can be told.
#[derive(Clone, Debug, Default, PartialEq)]
struct TurnResult {
    last_text: String,
    usage: Usage,
    cost_usd: Option<f64>,
}

/// A start that a person has approved, as they were shown it. Any other start is asked about again.
#[derive(Clone, Debug, PartialEq)]
struct ApprovedStart {
    shown: String,
    caution: String,
}

/// How the agent's running process was started.
#[derive(Clone, Copy, Debug, PartialEq)]
struct StartedAs {
    /// Its calls may wait for an approval.
    asks: bool,
    confined: bool,
}

/// A call of the agent's that has no result yet.
#[derive(Clone, Debug, PartialEq)]
struct OpenCall {
    call: ToolCall,
    has_started: bool,
}

/// A question whether a call may run, from the agent or, about the agent's own start, from lev.
#[derive(Clone, Debug, PartialEq)]
struct Ask {
    /// The agent's id for the question. It is empty for lev's own.
    id: String,
    call: CallId,
    about: AgentCall,
    /// Why the start needs an approval.
    start_caution: Option<String>,
    /// What a person has decided, until the agent is told.
    decision: Option<Decision>,
}

/// The answer to an [`Ask`].
#[derive(Clone, Debug, PartialEq)]
enum Decision {
    Allow,
    /// It carries the reason that the agent is told.
    Refuse(String),
}

impl Ask {
    /// Whether it is lev's own question, whether the agent may start.
    fn is_start(&self) -> bool {
        self.id.is_empty()
    }
}

impl ExternalAgent {
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    pub fn meter(&self) -> Meter {
        self.meter
    }

    /// What the agent's next process is to be told.
    pub fn prompt(&self) -> String {
        let mut parts: Vec<&str> = self.turn.notes.iter().map(String::as_str).collect();
        if self.is_continuing() {
            parts.push(REMINDER);
        }
        parts.extend(self.turn.prompt.iter().map(String::as_str));
        parts.join("\n\n")
    }

    /// Whether an earlier process has done a part of this turn.
    pub fn is_continuing(&self) -> bool {
        !self.turn.notes.is_empty()
    }

    /// The reply that the agent is writing.
    pub fn reply(&self) -> Option<MessageId> {
        self.turn.reply
    }

    /// Whether the journal shows the agent's process as started and not as ended.
    pub fn is_running(&self) -> bool {
        self.turn.process.is_some()
    }

    /// The job of the process that is running.
    pub fn job(&self) -> Option<JobName> {
        if self.is_running() { Some(JobName::Agent(self.starts)) } else { None }
    }

    /// The job that its next process will be.
    pub fn next_job(&self) -> JobName {
        JobName::Agent(self.starts + 1)
    }

    pub fn progress(&self) -> &AgentProgress {
        &self.turn.progress
    }

    /// Whether it has asked something that a person has yet to answer.
    pub fn waits_for_person(&self) -> bool {
        self.turn.request.is_some()
    }

    /// Whether it has asked something that it has yet to get an answer to.
    pub(crate) fn has_question(&self) -> bool {
        !self.turn.asks.is_empty()
    }

    pub fn has_ever_started(&self) -> bool {
        self.starts > 0
    }

    pub(crate) fn count_work(&mut self, elapsed_ms: u64) {
        if self.is_running() && !self.waits_for_person() {
            self.turn.progress.worked_ms += elapsed_ms;
        }
    }

    pub(crate) fn is_unverified(&self) -> bool {
        self.is_unverified
    }

    pub(crate) fn request(&self) -> Option<&Interaction> {
        self.turn.request.as_deref()
    }

    pub(crate) fn start_turn(&mut self) {
        self.result = TurnResult::default();
    }

    pub(crate) fn end_turn(&mut self) {
        self.turn = OpenTurn::default();
    }

    pub(crate) fn add_to_prompt(&mut self, text: String) {
        self.turn.prompt.push(text);
    }

    pub(crate) fn set_prompt(&mut self, text: String) {
        self.turn.prompt = vec![text];
    }

    pub(crate) fn start_reply(&mut self, message: MessageId) {
        self.turn.reply = Some(message);
    }

    pub(crate) fn abandon_reply(&mut self) {
        self.turn.reply = None;
    }

    pub(crate) fn add_reply(&mut self, reply: &Reply) {
        self.turn.reply = None;
        let text = reply.text();
        if !text.trim().is_empty() {
            self.result.last_text = text;
        }
        for call in reply.calls() {
            let call = ToolCall { arguments: excerpt(&call.arguments, KEPT_ARGUMENT_CHARS), ..call.clone() };
            self.turn.calls.push(OpenCall { call, has_started: false });
        }
    }

    pub(crate) fn add_usage(&mut self, usage: Usage, cost_usd: Option<f64>) {
        self.result.usage = self.result.usage + usage;
        let before_usd = self.result.cost_usd.unwrap_or(0.0);
        self.result.cost_usd = cost_usd.map(|more_usd| more_usd + before_usd);
    }

    pub(crate) fn start_call(&mut self, call: CallId) {
        if let Some(open) = self.turn.calls.iter_mut().find(|open| open.call.id == call) {
            open.has_started = true;
        }
    }

    pub(crate) fn finish_call(&mut self, call: CallId) {
        self.turn.calls.retain(|open| open.call.id != call);
    }

    pub(crate) fn open_request(&mut self, request: Box<Interaction>) {
        self.turn.request = Some(request);
    }

    /// Keeps what a person has decided for the oldest question, and returns the request that is now closed.
    pub(crate) fn settle_request(&mut self, settlement: &Settlement) -> Option<Box<Interaction>> {
        let decision = match settlement {
            Settlement::Answered { answer: Answer::Approve { .. }, .. } => Decision::Allow,
            Settlement::Answered { answer: Answer::Deny { feedback, .. }, .. } => {
                Decision::Refuse(declined_call(feedback.as_deref()).unmarked().to_owned())
            }
            Settlement::Answered { .. } | Settlement::Expired | Settlement::Cancelled => {
                Decision::Refuse("no one approved this call".into())
            }
        };
        if let Some(ask) = self.turn.asks.front_mut() {
            ask.decision = Some(decision);
        }
        self.turn.request.take()
    }

    pub(crate) fn apply(&mut self, event: &ExternalEvent) {
        match event.clone() {
            ExternalEvent::Started { asks, confined } => {
                self.starts += 1;
                self.turn.process = Some(StartedAs { asks, confined });
                self.turn.progress = AgentProgress::default();
            }
            ExternalEvent::Read(position) => self.turn.progress.read = position,
            ExternalEvent::Resumed => {}
            ExternalEvent::Session(Some(session)) => self.session = Some(session),
            ExternalEvent::Session(None) => {
                self.session = None;
                self.meter = Meter::default();
            }
            ExternalEvent::Metered(meter) => self.meter = meter,
            ExternalEvent::Unverified => self.is_unverified = true,
            ExternalEvent::Asked { ask, call, about, caution } => {
                self.turn.asks.push_back(Ask { id: ask, call, about: *about, start_caution: caution, decision: None });
            }
            ExternalEvent::Answered { refusal, .. } => {
                let Some(answered) = self.turn.asks.pop_front() else { return };
                if !answered.is_start() {
                    self.turn.progress.answers.push(refusal);
                } else if refusal.is_none() {
                    let shown = answered.about.preview.title;
                    self.turn.approved_start = answered.start_caution.map(|caution| ApprovedStart { shown, caution });
                }
            }
            ExternalEvent::Interrupted { note } => {
                self.turn.process = None;
                self.turn.asks.clear();
                self.turn.notes.push(note);
            }
        }
    }
}
