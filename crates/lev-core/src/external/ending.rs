//! What becomes of a turn when the other agent's process is gone: it ends, or another process continues it.
//!
//! Invariant: another process continues a turn only if the agent stopped by itself. An agent acts before lev hears of
//! it, so when its process is lost lev cannot say what has run, and a person must decide.

use lev_protocol::{CallResult, CallStatus, EndReason, Settlement, dollars};

use super::{OpenCall, TurnResult};
use crate::context::paragraphs;
use crate::{Event, ExternalEvent, Run, ToolCall};

impl Run {
    /// Goes on with a process that has outlasted an earlier daemon. Its reply is sent to subscribers again.
    pub(crate) fn resume_agent(&self) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(message) = self.external().reply() {
            let reason = "the daemon restarted".into();
            let retry_at_ms = Some(self.updated_at_ms());
            events.push(Event::ReplyAbandoned { message, attempt: 1, reason, retry_at_ms, counted: false });
        }
        events.push(Event::External(ExternalEvent::Resumed));
        events
    }

    /// Fails the turn of an agent of whose process nothing is left.
    pub(crate) fn recover_agent(&self) -> Vec<Event> {
        let error = format!(
            "lev was stopped while {} worked, so it may have done all, part or none of the task; \
             check that, and then send `lev msg {} TEXT`",
            self.launch().agent,
            self.id()
        );
        self.end_agent_turn(CallStatus::OutcomeUnknown, Err(error))
    }

    /// Leaves the turn open for another process, which is told the `cause` and what became of the open calls.
    pub(super) fn interrupt_agent(&self, cause: &str) -> Vec<Event> {
        let mut note = format!("[System] You were interrupted by {cause}.");
        for OpenCall { call, .. } in &self.external().turn.calls {
            let fate = if self.is_unapproved(call) {
                "had no approval yet, and did not run"
            } else {
                "may have done all, part or none of its work; check before you repeat it"
            };
            note += &format!("\nYour call {} {} {fate}.", call.tool, call.arguments);
        }
        let mut events = self.close_open_work(CallStatus::OutcomeUnknown);
        events.push(Event::External(ExternalEvent::Interrupted { note }));
        events
    }

    /// Leaves the turn open for the goal's check.
    pub(super) fn stop_for_check(&self) -> Vec<Event> {
        let mut events = self.close_open_work(CallStatus::OutcomeUnknown);
        events.push(Event::External(ExternalEvent::Stopped));
        events.extend(self.check_at_stop());
        events
    }

    /// Ends the turn. A call that may have run gets `open_calls_status`.
    pub(super) fn end_agent_turn(&self, open_calls_status: CallStatus, outcome: Result<(), String>) -> Vec<Event> {
        let ending = match outcome {
            _ if self.is_cancelling() => self.end(EndReason::Cancelled, None),
            Ok(()) => self.end(EndReason::Done, None),
            Err(error) => self.end(EndReason::Failed, Some(error)),
        };
        let mut events = self.close_open_work(open_calls_status);
        events.extend(ending);
        events
    }

    fn is_unapproved(&self, call: &ToolCall) -> bool {
        self.external().turn.asks.iter().any(|ask| ask.call == call.id)
    }

    /// Closes the reply, the request and the calls that the process has left open.
    fn close_open_work(&self, open_calls_status: CallStatus) -> Vec<Event> {
        let agent = self.external();
        let mut events = Vec::new();
        if let Some(message) = agent.reply() {
            events.push(Event::abandoned(message, 1, "the agent has stopped"));
        }
        for request in self.open_requests().filter(|request| request.host().is_none()) {
            events.push(Event::settled(request, Settlement::Cancelled, None));
        }
        for OpenCall { call, .. } in &agent.turn.calls {
            let result = if self.is_unapproved(call) {
                CallResult::new(CallStatus::Cancelled, "the agent stopped before this call was approved")
            } else {
                CallResult::new(open_calls_status, "the agent stopped before it reported this call's result")
            };
            events.push(Event::finished(call, result));
        }
        events
    }

    /// What the run's parent is told of the latest turn.
    pub(crate) fn describe_agent_turn(&self, error: Option<&str>) -> String {
        let TurnResult { last_text, usage, cost_usd } = &self.external().result;
        let mut facts = format!("conversation: {}", self.id());
        facts += &format!("\nusage: {} tokens in, {} out", usage.prompt_tokens, usage.completion_tokens);
        if let Some(cost_usd) = cost_usd {
            facts += &format!(", {}", dollars(*cost_usd));
        }
        if let Some(worktree) = &self.launch().worktree {
            facts += &format!("\nworktree: {}", worktree.path.display());
        }
        if self.external().is_unverified {
            facts += "\npermission mode: unverified";
        }
        paragraphs(&[last_text.trim(), error.unwrap_or_default(), &facts])
    }
}
