//! The steps of a turn that another agent takes, and what such a run cannot do.

use lev_protocol::{CallStatus, Error, ErrorCode};

use crate::run::phase::Hold;
use crate::{Input, Need, Run, Step, Tick};

impl Run {
    /// Refuses an input that asks for something which lev can do only in its own conversations.
    pub(crate) fn check_external_support(&self, input: &Input) -> Result<(), Error> {
        let Some(via) = self.via() else { return Ok(()) };
        let unsupported = |what: &str, hint: &str| {
            Err(Error::new(ErrorCode::BadArgument, format!("lev cannot {what} {}", via.agent)).with_hint(hint))
        };
        if let Input::Compact(_) = input {
            return unsupported("compact the conversation of", "that agent compacts it by itself");
        }
        let Input::Message(message, _) = input else { return Ok(()) };
        if !message.prompt.images.is_empty() {
            return unsupported("pass images to", "save the image in the working folder, and name it in the message");
        }
        if !message.client_tools.is_empty() {
            return unsupported("offer a client's tools to", "send the message without them");
        }
        Ok(())
    }

    pub(crate) fn next_external_step(&self, tick: Tick) -> Step {
        let agent = self.external();
        if self.is_cancelling() {
            if agent.is_running() || self.hooks().is_running() || self.checks().is_running() {
                return Step::Wait;
            }
            return Step::Emit(self.end_agent_turn(CallStatus::Cancelled, Ok(())));
        }
        if self.is_between_turns() {
            return Step::Wait;
        }
        if self.is_parked_at_usage_limit() {
            return self.await_reset(tick);
        }
        // A running agent does not wait for the answer about a host, so its own questions are not held up by that.
        let is_asking = if agent.is_running() { agent.waits_for_person() } else { self.open_request().is_some() };
        if matches!(self.hold(), Some(Hold::Paused(_))) || is_asking {
            return self.await_answer(tick);
        }
        if self.needs_setup() {
            return Step::Need(Need::TurnSetup);
        }
        if let Some(ask) = agent.turn.asks.front() {
            return Step::Emit(self.answer_ask(ask, tick));
        }
        if agent.is_running() {
            return self.await_answer(tick);
        }
        if self.needs_sandbox_info() {
            return Step::Need(Need::Sandbox);
        }
        if let Some(step) = self.setup_step() {
            return step;
        }
        if let Some(step) = self.check_step() {
            return step;
        }
        if let Some(step) = self.hook_step() {
            return step;
        }
        if let Some(step) = self.usage_limit_step(tick) {
            return step;
        }
        if agent.takes_messages() && !self.inbox().is_empty() {
            return Step::Emit(self.inbox().deliver_all());
        }
        Step::Need(Need::AgentStart)
    }
}
