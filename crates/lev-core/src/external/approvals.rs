//! Starts another agent, and answers its questions or puts them to a person.

use lev_protocol::{CallKind, CallPreview, CallResult, CallStatus};

use super::{ApprovedStart, Ask, Decision, OpenCall};
use crate::{AgentAccess, AgentCall, AgentStart, Event, ExternalEvent, Run, Tick};

/// The tool name under which an agent's start is approved.
const START_TOOL: &str = "start_agent";

impl Ask {
    /// The event that answers it. With no refusal, the call may run.
    fn answered(&self, refusal: Option<String>) -> Event {
        Event::External(ExternalEvent::Answered { ask: self.id.clone(), refusal })
    }
}

impl Run {
    /// Starts the agent, asks whether it may start, or fails the turn.
    pub(crate) fn start_agent(&self, start: Result<AgentStart, String>) -> Vec<Event> {
        match start.and_then(|start| self.start_or_ask(start)) {
            Ok(events) => events,
            Err(error) => self.end_agent_turn(CallStatus::Cancelled, Err(error)),
        }
    }

    fn start_or_ask(&self, start: AgentStart) -> Result<Vec<Event>, String> {
        if let Some(caution) = self.start_caution(&start)? {
            let wanted = ApprovedStart { shown: start.shown.clone(), caution };
            if self.external().turn.approved_start.as_ref() != Some(&wanted) {
                return Ok(self.ask_about_start(wanted));
            }
        }
        let asks = start.can_ask && self.agent_access() != AgentAccess::Full;
        let mut events = Vec::from_iter(self.note_on_rules(&start).map(|text| Event::Noticed { text }));
        events.push(Event::External(ExternalEvent::Started { asks, confined: self.is_confined() }));
        Ok(events)
    }

    fn ask_about_start(&self, start: ApprovedStart) -> Vec<Event> {
        let about = AgentCall {
            tool: START_TOOL.into(),
            arguments: serde_json::json!({ "prompt": self.external().prompt() }),
            preview: CallPreview { kind: CallKind::Execute, title: start.shown, ..CallPreview::default() },
            ..AgentCall::default()
        };
        let (call, mut events) = self.announce(&about);
        events.push(Event::External(ExternalEvent::Asked {
            ask: String::new(),
            call: call.id,
            about: Box::new(about),
            caution: Some(start.caution),
        }));
        events
    }

    /// Answers the oldest question, or puts it to a person.
    pub(super) fn answer_ask(&self, ask: &Ask, tick: Tick) -> Vec<Event> {
        let Some(open) = self.external().turn.calls.iter().find(|open| open.call.id == ask.call) else {
            return self.answer_finished_call(ask);
        };
        match self.decide(ask) {
            Some(Decision::Allow) => allow(ask, open),
            Some(Decision::Refuse(why)) => refuse(ask, open, why),
            None => {
                let rule = self.rules().asking_rule(ask.counterparts(), &ask.about.reach);
                let by_rule = rule.map(|rule| format!("{} asks about it", rule.describe()));
                let caution = ask.start_caution.clone().or(ask.about.caution.clone()).or(by_rule);
                let mut request = self.new_approval(&open.call, &ask.about.tool, &ask.about.preview, caution, tick);
                request.arguments = ask.about.arguments.clone();
                if rule.is_none() {
                    request.grants = ask.grant().into_iter().collect();
                }
                vec![Event::RequestOpened(Box::new(request))]
            }
        }
    }

    /// The call has its result already, as it has when a person denied it or no one answered in time.
    fn answer_finished_call(&self, ask: &Ask) -> Vec<Event> {
        let why = match &ask.decision {
            Some(Decision::Refuse(why)) => why.clone(),
            Some(Decision::Allow) | None => "the call is over".to_owned(),
        };
        if ask.is_start() {
            return self.end_agent_turn(CallStatus::Cancelled, Err(format!("the agent was not started: {why}")));
        }
        vec![ask.answered(Some(why))]
    }
}

fn allow(ask: &Ask, open: &OpenCall) -> Vec<Event> {
    if ask.is_start() {
        return vec![ask.answered(None), Event::finished(&open.call, CallResult::completed("it may start"))];
    }
    if open.has_started {
        return vec![ask.answered(None)];
    }
    vec![Event::started(&open.call), ask.answered(None)]
}

fn refuse(ask: &Ask, open: &OpenCall, why: String) -> Vec<Event> {
    let denied = Event::finished(&open.call, CallResult::new(CallStatus::Denied, &why));
    // A start that is refused has no agent to be told. It ends the turn in the next step.
    if ask.is_start() {
        return vec![denied];
    }
    vec![denied, ask.answered(Some(why))]
}
