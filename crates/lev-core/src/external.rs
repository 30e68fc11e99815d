//! A run whose turns another agent takes: its guest. The run has no conversation of its own then, and records what
//! the guest reports as the events that any run has.
//!
//! Invariant: a message is given to the guest as new only once, and a turn ends only when its process is gone.

mod asking;
mod ending;
mod hearing;

use std::collections::VecDeque;
use std::path::PathBuf;

use lev_protocol::text::excerpt;
use lev_protocol::{
    CallId, CallPreview, CallResult, CallStatus, Error, ErrorCode, Interaction, MessageId, PlanStep, RunId, Usage,
};
use serde::{Deserialize, Serialize};

use crate::run::Hold;
use crate::{Event, Input, Need, Run, Step, Tick, ToolCall};

/// Enough of an open call's arguments for the guest to recognise it.
const KEPT_ARGUMENT_CHARS: usize = 300;

/// Which agent takes a run's turns, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Via {
    pub agent: String,
    pub effort: Option<String>,
    /// For each turn, without the time in which it waits for a person.
    pub timeout_secs: Option<u32>,
}

/// The permission mode that a guest is started in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Ask,
    Plan,
    Full,
}

/// The running totals that a guest last reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub usage: Usage,
    pub cost_usd: f64,
}

/// A tool call that a guest makes. `id` is the guest's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuestCall {
    pub id: String,
    pub tool: String,
    pub arguments: serde_json::Value,
    pub preview: CallPreview,
    /// These two are lev's own findings about a call that is asked for: whether it is a command that redirects into a
    /// file, and a path of it that lies outside the workdir.
    pub redirects: bool,
    pub outside: Option<PathBuf>,
    /// Why it needs an approval of its own, as lev has found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
}

/// What a guest reports.
#[derive(Clone, Debug, PartialEq)]
pub enum Heard {
    /// The id by which it can resume the conversation, or `None` when it has lost that conversation.
    Session(Option<String>),
    /// These two are live pieces of what [`Self::Said`] will state in full.
    Text(String),
    Thinking(String),
    Said {
        text: String,
        thinking: String,
    },
    Called(GuestCall),
    /// It waits for [`Hosted::Answered`] with this `ask`.
    Asked {
        ask: String,
        call: GuestCall,
    },
    Returned {
        id: String,
        result: CallResult,
    },
    /// What it has used since its last such report.
    Used {
        usage: Usage,
        cost_usd: Option<f64>,
        meter: Meter,
    },
    Plan(Vec<PlanStep>),
    Notice(String),
    /// It does not say which permission mode it is in.
    Unverified,
    /// It is still at work, and the time budget has run out.
    Overtime,
    /// Its processes are gone.
    Ended(Result<(), String>),
    /// As [`Self::Ended`], when it has stopped itself at the limit on cost.
    OutOfMoney(String),
}

/// How a guest would be started now.
#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    /// Its permission mode, folder and command, as a person is shown them.
    pub shown: String,
    /// It has no mode in which it holds back.
    pub is_unguarded: bool,
    /// It passes its questions on to lev.
    pub can_ask: bool,
    /// The files of the project from which it would run commands.
    pub hooks: Option<String>,
}

/// The stored events that only a run with a guest has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hosted {
    /// Committed before the process starts. `asks` says that its calls may wait for an approval.
    Started {
        asks: bool,
        confined: bool,
    },
    Session(Option<String>),
    Metered(Meter),
    Unverified,
    /// An empty `ask` is lev's own question, whether the guest may start.
    Asked {
        ask: String,
        call: CallId,
        about: Box<GuestCall>,
        caution: Option<String>,
    },
    Answered {
        ask: String,
        refusal: Option<String>,
    },
    /// Its process is gone and its turn is not over. The next process is told `note`.
    Interrupted {
        note: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
struct Ask {
    id: String,
    call: CallId,
    about: GuestCall,
    caution: Option<String>,
    /// What a person has decided, until the guest is told.
    verdict: Option<Result<(), String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Process {
    asks: bool,
    confined: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct GuestTurn {
    prompt: Vec<String>,
    /// What it is told of its interruptions, which goes before the prompt.
    notes: Vec<String>,
    /// The start that has been approved, as it was shown, and the caution that went with it.
    cleared: Option<(String, String)>,
    process: Option<Process>,
    reply: Option<MessageId>,
    /// Those with no result yet, and whether each has started.
    calls: Vec<(ToolCall, bool)>,
    asks: VecDeque<Ask>,
    request: Option<Box<Interaction>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Guest {
    session: Option<String>,
    meter: Meter,
    turn: GuestTurn,
    /// These three are of the latest turn, and outlast it.
    last_text: String,
    usage: Usage,
    cost_usd: Option<f64>,
}

impl Guest {
    pub fn request(&self) -> Option<&Interaction> {
        self.turn.request.as_deref()
    }
}

impl From<Hosted> for Event {
    fn from(event: Hosted) -> Self {
        Self::Hosted(event)
    }
}

impl Run {
    pub fn via(&self) -> Option<&Via> {
        self.launch.via.as_deref()
    }

    pub fn guest_session(&self) -> Option<&str> {
        self.guest.session.as_deref()
    }

    pub fn guest_meter(&self) -> Meter {
        self.guest.meter
    }

    pub fn guest_prompt(&self) -> String {
        let GuestTurn { prompt, notes, .. } = &self.guest.turn;
        let reminder = self.is_guest_continuing().then_some(ending::REMINDER);
        let parts = notes.iter().map(String::as_str).chain(reminder).chain(prompt.iter().map(String::as_str));
        parts.collect::<Vec<_>>().join("\n\n")
    }

    /// Whether an earlier process has done a part of this turn.
    pub fn is_guest_continuing(&self) -> bool {
        !self.guest.turn.notes.is_empty()
    }

    /// The message that the guest is writing.
    pub fn guest_reply(&self) -> Option<MessageId> {
        self.guest.turn.reply
    }

    pub fn is_guest_running(&self) -> bool {
        self.guest.turn.process.is_some()
    }

    /// Makes a copy of a run look as it would at the start of a turn, to show how its guest would be started.
    pub fn imagine(&mut self, prompt: &str, settings: crate::Settings) {
        (self.guest.turn.prompt, self.turn.settings) = (vec![prompt.to_owned()], settings);
    }

    pub fn is_parent_of(&self, run: &RunId) -> bool {
        self.children.contains(run)
    }

    /// `None` for an input that is handled as in any run.
    pub(crate) fn handle_hosted(&self, input: &Input, tick: Tick) -> Option<Result<Vec<Event>, Error>> {
        let agent = &self.via()?.agent;
        let lacks = |what: &str, hint: &str| {
            Err(Error::new(ErrorCode::BadArgument, format!("lev cannot {what} {agent}")).with_hint(hint))
        };
        Some(match input {
            Input::Recover if self.is_guest_running() => Ok(self.recover_guest()),
            Input::Compact(_) => lacks("compact the conversation of", "that agent compacts it by itself"),
            Input::Message(message, _) if !message.prompt.images.is_empty() => {
                lacks("pass images to", "save the image in the working folder, and name it in the message")
            }
            Input::Message(message, _) if !message.client_tools.is_empty() => {
                lacks("offer a client's tools to", "send the message without them")
            }
            Input::Heard(heard) => Ok(self.hear(heard.clone())),
            Input::GuestReady(ready) if self.advance(tick) == Step::Need(Need::Guest) => Ok(self.start_guest(ready)),
            _ => return None,
        })
    }

    pub(crate) fn advance_hosted(&self, tick: Tick) -> Step {
        let turn = &self.guest.turn;
        match &self.hold {
            Some(Hold::Cancelling) if turn.process.is_some() => Step::Wait,
            Some(Hold::Cancelling) => Step::Emit(self.end_guest_turn(CallStatus::Cancelled, Ok(()))),
            _ if self.is_between_turns() => Step::Wait,
            Some(Hold::Paused { .. }) => self.await_answer(tick),
            None if turn.request.is_some() => self.await_answer(tick),
            None if self.needs_opening() => Step::Need(Need::Opening),
            None => match turn.asks.front() {
                Some(ask) => Step::Emit(self.see_to(ask, tick)),
                None if turn.process.is_some() => Step::Wait,
                None if turn.prompt.is_empty() && !self.inbox.is_empty() => Step::Emit(self.deliveries()),
                None => Step::Need(Need::Guest),
            },
        }
    }

    /// Returns whether that was all there is to the event.
    pub(crate) fn apply_hosted(&mut self, event: &Event) -> bool {
        let guest = &mut self.guest;
        match event {
            Event::Hosted(event) => self.apply_own(event),
            Event::MessageDelivered { .. } => guest.turn.prompt.extend(self.inbox.pop_front().map(|(_, it)| it.text)),
            Event::ReplyStarted { message, .. } => (self.messages, guest.turn.reply) = (message.0, Some(*message)),
            Event::ReplyAbandoned { .. } => guest.turn.reply = None,
            Event::ReplyReceived { reply, .. } => {
                let (text, totals) = (reply.text(), &mut self.totals[self.stage_index]);
                if !text.trim().is_empty() {
                    guest.last_text = text;
                }
                (guest.turn.reply, self.replies, totals.iterations) = (None, self.replies + 1, totals.iterations + 1);
                for call in reply.calls() {
                    (self.calls, totals.tool_calls) = (call.id.0, totals.tool_calls + 1);
                    let arguments = excerpt(&call.arguments, KEPT_ARGUMENT_CHARS);
                    guest.turn.calls.push((ToolCall { arguments, ..call.clone() }, false));
                }
            }
            Event::CallStarted { call, .. } => {
                guest.turn.calls.iter_mut().filter(|it| it.0.id == *call).for_each(|it| it.1 = true)
            }
            Event::CallFinished { call, .. } => guest.turn.calls.retain(|it| it.0.id != *call),
            Event::RequestOpened(request) => guest.turn.request = Some(request.clone()),
            Event::RequestSettled { settlement, .. } => self.note_verdict(settlement),
            Event::TokensUsed { call, cost_usd, .. } => {
                guest.usage = guest.usage + *call;
                guest.cost_usd = cost_usd.map(|more| more + guest.cost_usd.unwrap_or(0.0));
                return false;
            }
            Event::TurnStarted(_) => {
                (guest.last_text, guest.usage, guest.cost_usd) = Default::default();
                return false;
            }
            Event::TurnEnded { .. } => {
                guest.turn = GuestTurn::default();
                return false;
            }
            _ => return false,
        }
        true
    }

    fn apply_own(&mut self, event: &Hosted) {
        let guest = &mut self.guest;
        match event.clone() {
            Hosted::Started { asks, confined } => guest.turn.process = Some(Process { asks, confined }),
            Hosted::Session(None) => (guest.session, guest.meter) = Default::default(),
            Hosted::Session(session) => guest.session = session,
            Hosted::Metered(meter) => guest.meter = meter,
            Hosted::Unverified => self.flags.unverified = true,
            Hosted::Asked { ask, call, about, caution } => {
                guest.turn.asks.push_back(Ask { id: ask, call, about: *about, caution, verdict: None })
            }
            Hosted::Interrupted { note } => {
                let turn = &mut guest.turn;
                turn.process = None;
                turn.asks.clear();
                turn.notes.push(note);
            }
            Hosted::Answered { ask, refusal } => {
                if let Some(asked) = guest.turn.asks.pop_front().filter(|_| ask.is_empty() && refusal.is_none()) {
                    guest.turn.cleared = Some(asked.about.preview.title).zip(asked.caution);
                }
            }
        }
    }
}
