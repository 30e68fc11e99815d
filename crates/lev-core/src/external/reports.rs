//! Turns what another agent reports into events.
//!
//! Invariant: each of its calls is announced once and gets one result, however often the agent speaks of it.

use lev_protocol::{CallId, CallResult, CallStatus, Settlement, Usage};

use super::OpenCall;
use crate::{AgentCall, AgentReport, Event, ExternalEvent, Meter, ModelChoice, Part, Reply, Run, Stop, Tick, ToolCall};

impl Run {
    pub(crate) fn take_report(&self, report: AgentReport, tick: Tick) -> Vec<Event> {
        let agent = self.external();
        let open_calls_status = if self.is_cancelling() { CallStatus::Cancelled } else { CallStatus::OutcomeUnknown };
        match report {
            AgentReport::Notice(text) => vec![Event::Noticed { text }],
            _ if !agent.is_running() => Vec::new(),
            AgentReport::Session(session) if session == agent.session => Vec::new(),
            AgentReport::Session(session) => vec![Event::External(ExternalEvent::Session(session))],
            AgentReport::Text(_) | AgentReport::Thinking(_) => self.start_agent_reply(),
            AgentReport::Said { text, thinking } => self.take_said(text, thinking),
            AgentReport::Called(call) => self.take_agent_call(&call),
            AgentReport::Asked { ask, call } => self.take_ask(ask, call),
            AgentReport::Returned { id, result } => self.take_agent_result(&id, result),
            AgentReport::Used { usage, cost_usd, meter } => self.take_agent_usage(usage, cost_usd, meter),
            AgentReport::Plan(steps) => vec![Event::PlanUpdated { steps }],
            AgentReport::Unverified if agent.is_unverified => Vec::new(),
            AgentReport::Unverified => {
                let text =
                    format!("{} does not report its permission mode, so that is unverified", self.launch().agent);
                vec![Event::External(ExternalEvent::Unverified), Event::Noticed { text }]
            }
            AgentReport::Overtime => Vec::new(),
            AgentReport::OutOfMoney(_) if agent.session.is_some() && !self.is_cancelling() => {
                self.interrupt_agent("a limit on cost, since raised")
            }
            AgentReport::OutOfMoney(error) => self.end_agent_turn(open_calls_status, Err(error)),
            AgentReport::AtUsageLimit(limit) => self.take_usage_limit(limit, tick),
            AgentReport::Ended(Ok(())) if self.goal().is_some() && !self.is_cancelling() => self.stop_for_check(),
            AgentReport::Ended(outcome) => self.end_agent_turn(open_calls_status, outcome),
        }
    }

    /// The call with no result yet that the agent knows by `id`.
    fn open_agent_call(&self, id: &str) -> Option<&OpenCall> {
        self.external().turn.calls.iter().find(|open| open.call.wire_id == id)
    }

    /// Starts a reply, unless one is being written.
    fn start_agent_reply(&self) -> Vec<Event> {
        if self.external().reply().is_some() {
            return Vec::new();
        }
        vec![Event::ReplyStarted { message: self.next_message(), attempt: 1, estimate_tokens: 0, tool_bytes: 0 }]
    }

    fn record_agent_reply(&self, reply: Reply) -> Vec<Event> {
        let message = self.external().reply().unwrap_or(self.next_message());
        let mut events = self.start_agent_reply();
        events.push(Event::ReplyReceived { message, attempt: 1, reply });
        events
    }

    fn take_said(&self, text: String, thinking: String) -> Vec<Event> {
        let mut parts = Vec::new();
        if !thinking.is_empty() {
            parts.push(Part::Thinking { text: thinking, signature: None });
        }
        parts.push(Part::Text(text));
        let stop = if self.is_cancelling() { Stop::Cancelled } else { Stop::Finished };
        self.record_agent_reply(Reply { parts, stop })
    }

    /// Records a new call. Front ends take a call's arguments from the reply that made it, so each call gets one.
    pub(super) fn announce(&self, about: &AgentCall) -> (ToolCall, Vec<Event>) {
        let call = ToolCall {
            id: CallId(self.calls().count() + 1),
            wire_id: about.id.clone(),
            ..ToolCall::new(&about.tool, about.arguments.to_string())
        };
        let mut events = self.record_agent_reply(Reply { parts: vec![Part::Call(call.clone())], stop: Stop::Finished });
        events.push(Event::proposed(&call, about.preview.clone()));
        (call, events)
    }

    fn take_agent_call(&self, about: &AgentCall) -> Vec<Event> {
        if self.open_agent_call(&about.id).is_some() {
            return Vec::new();
        }
        let (call, mut events) = self.announce(about);
        // An agent that never asks is running the call already.
        if self.external().turn.process.is_some_and(|process| !process.asks) {
            events.push(Event::started(&call));
        }
        events
    }

    fn take_ask(&self, ask: String, about: AgentCall) -> Vec<Event> {
        let (call, mut events) = match self.open_agent_call(&about.id) {
            Some(open) => (open.call.clone(), Vec::new()),
            None => self.announce(&about),
        };
        events.push(Event::External(ExternalEvent::Asked {
            ask,
            call: call.id,
            about: Box::new(about),
            caution: None,
        }));
        events
    }

    fn take_agent_result(&self, id: &str, result: CallResult) -> Vec<Event> {
        let Some(open) = self.open_agent_call(id) else { return Vec::new() };
        let mut events = Vec::new();
        if let Some(request) = self.external().request()
            && request.call == open.call.id
        {
            // The agent no longer waits for the answer.
            events.push(Event::settled(request, Settlement::Cancelled, None));
        } else if !open.has_started && result.status != CallStatus::Denied {
            events.push(Event::started(&open.call));
        }
        events.push(Event::finished(&open.call, result));
        events
    }

    fn take_agent_usage(&self, usage: Usage, cost_usd: Option<f64>, meter: Meter) -> Vec<Event> {
        let model = self.models().current().map(ModelChoice::name).unwrap_or_default();
        let total = self.spending().usage() + usage;
        let mut events = vec![Event::TokensUsed { call: usage, total, model, cost_usd }];
        if meter != self.external().meter {
            events.push(Event::External(ExternalEvent::Metered(meter)));
        }
        events
    }
}
