//! A run whose turns another agent takes, such as Claude Code or Codex. The run has no conversation of its own then,
//! and records what the agent reports as the events that any run has.
//!
//! Invariant: a message is given to the agent as new only once, and a turn ends only when its process is gone.

mod approvals;
mod ending;
mod handover;
mod permissions;
mod reports;
mod steps;
pub(crate) mod types;
mod usage_limits;

use std::collections::{BTreeMap, VecDeque};

use lev_protocol::text::excerpt;
use lev_protocol::{Answer, CallId, Interaction, JobName, MessageId, Settlement, Usage};

use crate::calls::answers::declined_call;
use crate::{AgentCall, Event, ExternalEvent, Meter, Reply, StreamPosition, ToolCall};
use handover::{WorkLog, without_mentions};
use usage_limits::UsageLimits;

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
    log: WorkLog,
    /// The agent has taken over from another, and has yet to show that it has read the summary.
    is_new_to_work: bool,
    /// The conversations of the listed agents that have handed over, by their names.
    set_aside: BTreeMap<String, SetAside>,
    /// What lev has to tell the agent at the start of its next turn.
    untold: Vec<String>,
}

/// What it takes to go on with an agent's conversation after another has had the run.
#[derive(Clone, Debug, Default, PartialEq)]
struct SetAside {
    session: Option<String>,
    meter: Meter,
}

/// The turn that is under way.
#[derive(Clone, Debug, Default, PartialEq)]
struct OpenTurn {
    /// The messages that the turn answers.
    prompt: Vec<String>,
    /// How many of them it had worked on to their end before a check sent it back.
    answered_count: usize,
    /// What lev itself tells it along with them, such as how the check has failed.
    feedback: Vec<String>,
    /// It is between two processes, where more messages may join the prompt.
    is_open_to_messages: bool,
    limits: UsageLimits,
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
        let turn = &self.turn;
        let lacks_conversation = self.is_continuing() && self.session.is_none();
        if self.is_new_to_work || lacks_conversation {
            return [self.log.summary(), turn.prompt.clone(), turn.feedback.clone()].concat().join("\n\n");
        }
        let mut parts = turn.notes.clone();
        if !parts.is_empty() {
            parts.push(REMINDER.to_owned());
        }
        parts.extend_from_slice(&turn.feedback);
        parts.extend(turn.prompt.iter().skip(turn.answered_count).cloned());
        parts.join("\n\n")
    }

    /// Whether an earlier process has done a part of this turn, which the prompt then does not tell of.
    pub fn is_continuing(&self) -> bool {
        !self.is_new_to_work && (!self.turn.notes.is_empty() || self.turn.answered_count > 0)
    }

    /// Whether unread messages are to join the prompt of its next process.
    fn takes_messages(&self) -> bool {
        self.turn.prompt.is_empty() || self.turn.is_open_to_messages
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
        self.starts > 0 && !self.is_new_to_work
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
        self.turn.feedback = std::mem::take(&mut self.untold);
    }

    pub(crate) fn end_turn(&mut self) {
        let ended = std::mem::take(&mut self.turn);
        self.log.add_messages(ended.prompt);
    }

    /// Takes note of any event of the run's, while `agent` has the run.
    pub(crate) fn observe(&mut self, agent: &str, event: &Event, at_ms: i64) {
        self.log.apply(agent, event);
        if let Event::External(ExternalEvent::LimitReached { until_ms }) = event {
            self.turn.limits.note(agent, at_ms, *until_ms);
        }
        if !self.is_running() {
            return;
        }
        // A reply is no sign of work, because an agent may tell of its limit in one.
        if matches!(event, Event::CallProposed { .. } | Event::External(ExternalEvent::Stopped)) {
            self.turn.limits.forget(agent);
        }
        if matches!(event, Event::ReplyReceived { .. } | Event::External(ExternalEvent::Stopped)) {
            self.is_new_to_work = false;
        }
    }

    /// Has the next process be told why the work is not done.
    pub(crate) fn send_back(&mut self, text: &str) {
        self.turn.feedback = vec![without_mentions(text)];
        self.turn.is_open_to_messages = true;
    }

    pub(crate) fn keep_for_next_turn(&mut self, text: &str) {
        self.untold.push(without_mentions(text));
    }

    pub(crate) fn hand_over(&mut self, from: &str, to: &str) {
        self.set_aside.insert(from.to_owned(), SetAside { session: self.session.take(), meter: self.meter });
        let SetAside { session, meter } = self.set_aside.remove(to).unwrap_or_default();
        self.session = session;
        self.meter = meter;
        self.is_new_to_work = true;
        // They are about the other agent's calls, of which the summary tells.
        self.turn.notes.clear();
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
                self.turn.is_open_to_messages = false;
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
                // A start is approved with the prompt that it has now.
                self.turn.is_open_to_messages = false;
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
                if !self.turn.notes.contains(&note) {
                    self.turn.notes.push(note);
                }
            }
            ExternalEvent::Stopped => {
                self.turn.process = None;
                self.turn.asks.clear();
                self.turn.notes.clear();
                self.turn.answered_count = self.turn.prompt.len();
            }
            ExternalEvent::LimitReached { .. } => self.turn.is_open_to_messages = true,
            ExternalEvent::LimitsForgotten => self.turn.limits = UsageLimits::default(),
            // It changes the run's launch too, so the run calls `hand_over`.
            ExternalEvent::HandedOver { .. } => {}
        }
    }
}
