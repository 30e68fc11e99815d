//! What becomes of a turn when its guest's process is gone: it ends, or another process continues it.
//!
//! Invariant: a turn is continued only if the guest stopped by itself. It acts before lev hears of it, so after a crash
//! lev cannot say what has run, and a person must decide.

use lev_protocol::{CallResult, CallStatus, EndReason, Settlement, dollars};

use super::{Guest, Hosted};
use crate::run::Hold;
use crate::{Event, Run, ToolCall};

pub(super) const REMINDER: &str =
    "[System] Go on from where you were, and repeat nothing that is done. The message that you were working on was:";

impl Run {
    pub(super) fn recover_guest(&self) -> Vec<Event> {
        let (agent, id) = (&self.launch.agent, &self.id);
        let error = format!(
            "lev was stopped while {agent} worked, so it may have done all, part or none of the task; \
             check that, and then send `lev msg {id} TEXT`"
        );
        self.end_guest_turn(CallStatus::OutcomeUnknown, Err(error))
    }

    pub(super) fn can_continue_guest(&self) -> bool {
        self.guest.session.is_some() && self.hold != Some(Hold::Cancelling)
    }

    pub(super) fn interrupt_guest(&self) -> Vec<Event> {
        let mut note = "[System] You were interrupted by a limit on cost, since raised.".to_owned();
        for (call @ ToolCall { tool, arguments, .. }, _) in &self.guest.turn.calls {
            let fate = match self.is_unapproved(call) {
                true => "had no approval yet, and did not run",
                false => "may have done all, part or none of its work; check before you repeat it",
            };
            note += &format!("\nYour call {tool} {arguments} {fate}.");
        }
        let mut events = self.close_guest(CallStatus::OutcomeUnknown);
        events.push(Hosted::Interrupted { note }.into());
        events
    }

    /// A call that may have run gets the status `open`.
    pub(super) fn end_guest_turn(&self, open: CallStatus, outcome: Result<(), String>) -> Vec<Event> {
        let end = match outcome {
            _ if self.hold == Some(Hold::Cancelling) => self.end(EndReason::Cancelled, None),
            Ok(()) => self.end(EndReason::Done, None),
            Err(error) => self.end(EndReason::Failed, Some(error)),
        };
        [self.close_guest(open), end].concat()
    }

    fn is_unapproved(&self, call: &ToolCall) -> bool {
        self.guest.turn.asks.iter().any(|ask| ask.call == call.id)
    }

    /// Closes the reply, the request and the calls that the process has left open.
    fn close_guest(&self, open: CallStatus) -> Vec<Event> {
        let abandon = |message| {
            let reason = "the agent has stopped".into();
            Event::ReplyAbandoned { message, attempt: 1, reason, retry_at_ms: None, counted: false }
        };
        let mut events: Vec<_> = self.guest.turn.reply.map(abandon).into_iter().collect();
        events.extend(self.guest.request().map(|request| Event::settled(request, Settlement::Cancelled, None)));
        for (call, _) in &self.guest.turn.calls {
            let result = match self.is_unapproved(call) {
                true => CallResult::new(CallStatus::Cancelled, "the agent stopped before this call was approved"),
                false => CallResult::new(open, "the agent stopped before it reported this call's result"),
            };
            events.push(Event::finished(call, result));
        }
        events
    }

    /// What the run's parent is told of the latest turn.
    pub(crate) fn guest_report(&self, error: Option<String>) -> String {
        let Guest { last_text, usage, cost_usd, .. } = &self.guest;
        let mut facts = format!(
            "conversation: {}\nusage: {} tokens in, {} out",
            self.id, usage.prompt_tokens, usage.completion_tokens
        );
        facts.extend(cost_usd.map(|cost| format!(", {}", dollars(cost))));
        facts.extend(self.launch.worktree.as_ref().map(|it| format!("\nworktree: {}", it.path.display())));
        facts.extend(self.flags.unverified.then_some("\npermission mode: unverified"));
        let parts = [last_text.trim(), error.as_deref().unwrap_or_default(), &facts];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}
