//! Turns what a guest reports into events.
//!
//! Invariant: each of its calls is announced once and gets one result, however often the guest speaks of it.

use lev_protocol::{CallId, CallStatus, Settlement};

use super::{GuestCall, Heard, Hosted};
use crate::run::Hold;
use crate::{Event, ModelChoice, Part, Reply, Run, Stop, ToolCall};

impl Run {
    pub(super) fn hear(&self, heard: Heard) -> Vec<Event> {
        let turn = &self.guest.turn;
        let is_cancelled = self.hold == Some(Hold::Cancelling);
        let left_open = if is_cancelled { CallStatus::Cancelled } else { CallStatus::OutcomeUnknown };
        let open_call = |id: &str| turn.calls.iter().find(|(call, _)| call.wire_id == id);
        match heard {
            Heard::Notice(text) => vec![Event::Noticed { text }],
            _ if turn.process.is_none() => Vec::new(),
            Heard::Session(session) if session == self.guest.session => Vec::new(),
            Heard::Session(session) => vec![Hosted::Session(session).into()],
            Heard::Text(_) | Heard::Thinking(_) => self.begin_guest_reply().into_iter().collect(),
            Heard::Said { text, thinking } => {
                let thinking = (!thinking.is_empty()).then_some(Part::Thinking { text: thinking, signature: None });
                let parts = thinking.into_iter().chain([Part::Text(text)]).collect();
                self.guest_said(Reply { parts, stop: if is_cancelled { Stop::Cancelled } else { Stop::Finished } })
            }
            Heard::Called(call) if open_call(&call.id).is_some() => Vec::new(),
            Heard::Called(call) => {
                let (id, mut events) = self.announce(&call);
                let is_running = turn.process.is_some_and(|process| !process.asks);
                events.extend(is_running.then_some(Event::CallStarted { call: id, tool: call.tool }));
                events
            }
            Heard::Asked { ask, call: about } => {
                let known = open_call(&about.id).map(|(call, _)| (call.id, Vec::new()));
                let (call, mut events) = known.unwrap_or_else(|| self.announce(&about));
                events.push(Hosted::Asked { ask, call, about: Box::new(about), caution: None }.into());
                events
            }
            Heard::Returned { id, result } => {
                let Some((call, has_started)) = open_call(&id) else { return Vec::new() };
                let moot = self.guest.request().filter(|request| request.call == call.id);
                let mut events: Vec<_> =
                    moot.map(|request| Event::settled(request, Settlement::Cancelled, None)).into_iter().collect();
                let started = Event::CallStarted { call: call.id, tool: call.tool.clone() };
                events
                    .extend((!has_started && moot.is_none() && result.status != CallStatus::Denied).then_some(started));
                events.push(Event::finished(call, result));
                events
            }
            Heard::Used { usage, cost_usd, meter } => {
                let model = self.model().map(ModelChoice::name).unwrap_or_default();
                let used = Event::TokensUsed { call: usage, total: self.usage + usage, model, cost_usd };
                [used].into_iter().chain((meter != self.guest.meter).then(|| Hosted::Metered(meter).into())).collect()
            }
            Heard::Plan(steps) => vec![Event::PlanUpdated { steps }],
            Heard::Unverified if self.flags.unverified => Vec::new(),
            Heard::Unverified => {
                let text = format!("{} does not report its permission mode, so that is unverified", self.launch.agent);
                vec![Hosted::Unverified.into(), Event::Noticed { text }]
            }
            Heard::Overtime => Vec::new(),
            Heard::OutOfMoney(_) if self.can_continue_guest() => self.interrupt_guest(),
            Heard::OutOfMoney(error) => self.end_guest_turn(left_open, Err(error)),
            Heard::Ended(outcome) => self.end_guest_turn(left_open, outcome),
        }
    }

    fn begin_guest_reply(&self) -> Option<Event> {
        let message = self.next_message();
        let started = Event::ReplyStarted { message, attempt: 1, estimate_tokens: 0, tool_bytes: 0 };
        self.guest.turn.reply.is_none().then_some(started)
    }

    fn guest_said(&self, reply: Reply) -> Vec<Event> {
        let message = self.guest.turn.reply.unwrap_or(self.next_message());
        self.begin_guest_reply().into_iter().chain([Event::ReplyReceived { message, attempt: 1, reply }]).collect()
    }

    /// Front ends take a call's arguments from the reply that made it, so each call gets one.
    pub(super) fn announce(&self, about: &GuestCall) -> (CallId, Vec<Event>) {
        let (id, tool) = (CallId(self.calls + 1), about.tool.clone());
        let (wire_id, arguments) = (about.id.clone(), about.arguments.to_string());
        let call = ToolCall { id, wire_id, tool: tool.clone(), arguments, sealed: None };
        let mut events = self.guest_said(Reply { parts: vec![Part::Call(call)], stop: Stop::Finished });
        let preview = about.preview.clone();
        events.push(Event::CallProposed { call: id, tool, preview, cleared: false, stamp: None, confined: false });
        (id, events)
    }
}
