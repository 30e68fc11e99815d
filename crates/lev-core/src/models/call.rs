//! One model call: its start, its reply and its cost.
//!
//! Invariant: only a whole reply enters the conversation, and a call that was cut short never runs.

use std::collections::BTreeSet;

use lev_protocol::{CallId, EndReason, MessageId, RunMode, Usage};

use crate::context::size::tokens;
use crate::run::phase::Phase;
use crate::{Entry, Event, ModelChoice, Part, Reply, Run, Stop};

/// Stands in for the message of a call that asks for a route or a summary.
pub const NO_MESSAGE: MessageId = MessageId(0);

impl Run {
    /// Starts the next model call, or first does one thing that changes its prompt. In that case the run asks for the
    /// slot again, and measures what is then there.
    pub(crate) fn start_reply(&self, tool_bytes: usize) -> Vec<Event> {
        let Phase::Ready { retry } = *self.phase() else { return Vec::new() };
        let is_summary = self.context().is_summarising();
        let is_route = self.stages().routing().is_some();
        let (message, attempt) = match retry {
            Some(retry) => (retry.message, retry.attempt),
            None if is_summary || is_route => (NO_MESSAGE, 1),
            None => (self.next_message(), 1),
        };
        if is_summary {
            return vec![Event::ReplyStarted { message, attempt, estimate_tokens: 0, tool_bytes: 0 }];
        }

        if !is_route {
            if let Some(briefing) = self.brief_model() {
                return vec![briefing];
            }
            if self.takes_messages() {
                return self.inbox().deliver_all();
            }
            if let Some(note) = self.note_hooks() {
                return vec![note];
            }
            let is_planning = self.mode() == RunMode::Plan;
            if self.context().plan_mode_note().is_some() != is_planning {
                return vec![Event::PlanModeNoted { on: is_planning }];
            }
        }
        if let Some(warning) = self.report_cut_seed() {
            return vec![warning];
        }
        let size = self.measure(tool_bytes);
        match self.shrink(size) {
            Ok(Some(events)) => events,
            Ok(None) => vec![Event::ReplyStarted { message, attempt, estimate_tokens: size.tokens(), tool_bytes }],
            Err(error) => self.fail_stage(EndReason::Failed, error),
        }
    }

    pub(crate) fn take_reply(&self, mut reply: Reply, usage: Usage) -> Vec<Event> {
        let Phase::Calling { message, attempt } = *self.phase() else { return Vec::new() };
        if message == NO_MESSAGE {
            let mut events = vec![self.tokens_used(usage)];
            match self.context().summary() {
                Some(job) => events.extend(self.take_summary(job, &reply)),
                None => events.extend(self.take_route(&reply)),
            }
            return events;
        }

        if matches!(reply.stop, Stop::MaxTokens | Stop::Refusal) {
            reply.parts.retain(|part| !matches!(part, Part::Call(_)));
        }
        self.number_calls(&mut reply);
        let used_tokens = if usage.prompt_tokens > 0 {
            usage.prompt_tokens.saturating_add(usage.completion_tokens)
        } else {
            self.context().calibration().last_estimate_tokens()
        };
        vec![
            Event::ReplyReceived { message, attempt, reply },
            self.tokens_used(usage),
            Event::ContextMeasured { used_tokens, window_tokens: self.models().window_tokens() },
        ]
    }

    /// The event that records what the call in flight has used.
    pub(crate) fn tokens_used(&self, usage: Usage) -> Event {
        let model = self.models().answering.as_ref();
        Event::TokensUsed {
            call: usage,
            total: self.spending().usage() + usage,
            model: model.map(ModelChoice::name).unwrap_or_default(),
            cost_usd: model.and_then(|model| model.cost_of(usage)),
        }
    }

    /// An estimate of what a reply has used that was cancelled after this text, if it had begun.
    pub(crate) fn usage_of_cancelled(&self, text: &str) -> Option<Usage> {
        if text.is_empty() {
            return None;
        }
        let prompt_tokens = self.context().calibration().last_prompt_tokens();
        Some(Usage { prompt_tokens, completion_tokens: tokens(text.len()), ..Usage::default() })
    }

    /// Gives each call of a new reply its id, and mends what a provider could not take back.
    fn number_calls(&self, reply: &mut Reply) {
        let exchanges = self.context().conversation().entries().filter_map(Entry::exchange);
        let earlier_calls = exchanges.flat_map(|exchange| exchange.reply.calls());
        let mut taken_ids: BTreeSet<&str> = earlier_calls.map(|call| call.wire_id.as_str()).collect();

        let mut number = self.calls().count();
        for part in &mut reply.parts {
            let Part::Call(call) = part else { continue };
            number += 1;
            call.id = CallId(number);
            self.interpret(call);
            if call.wire_id.is_empty() || taken_ids.contains(call.wire_id.as_str()) {
                // Nine letters and digits, which is the only form that every provider takes.
                call.wire_id = format!("lv{number:07}");
            }
            taken_ids.insert(&call.wire_id);
        }
    }
}
