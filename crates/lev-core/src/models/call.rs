//! One model call: its start, its reply and its cost.
//!
//! Invariant: only a whole reply enters the conversation, and a call that was cut short never runs.

use std::collections::BTreeSet;

use lev_blueprint::tools;
use lev_protocol::{CallId, EndReason, MessageId, RunMode, Usage};

use crate::run::Phase;
use crate::{Entry, Event, ModelChoice, Part, Reply, Run, Stop};

/// Stands in for the message of a call that asks for a route or a summary.
pub const NO_MESSAGE: MessageId = MessageId(0);

impl Run {
    pub(crate) fn start_reply(&self, tool_bytes: usize) -> Vec<Event> {
        let Phase::Ready { retry } = self.phase else { return Vec::new() };
        let is_aside = self.summary.is_some() || self.visit.routing.is_some();
        let first = (if is_aside { NO_MESSAGE } else { self.next_message() }, 1);
        let (message, attempt) = retry.map_or(first, |retry| (retry.message, retry.attempt));
        if self.summary.is_some() {
            return vec![Event::ReplyStarted { message, attempt, estimate_tokens: 0, tool_bytes: 0 }];
        }
        // Each of these changes the prompt, so the run asks for the slot again and measures what is then there.
        if self.takes_messages() && !is_aside {
            return self.deliveries();
        }
        if self.plan_mode_noted != (self.mode == RunMode::Plan) && !is_aside {
            return vec![Event::PlanModeNoted { on: !self.plan_mode_noted }];
        }
        if let Some(warning) = self.report_cut_seed() {
            return vec![warning];
        }
        let size = self.measure(tool_bytes);
        match self.shrink(size) {
            Ok(events) if events.is_empty() => {
                vec![Event::ReplyStarted { message, attempt, estimate_tokens: size.estimate_tokens(), tool_bytes }]
            }
            Ok(events) => events,
            Err(error) => self.fail_stage(EndReason::Failed, error),
        }
    }

    pub(crate) fn take_reply(&self, mut reply: Reply, usage: Usage) -> Vec<Event> {
        let Phase::Calling { message, attempt } = self.phase else { return Vec::new() };
        let spent = self.spend(usage);
        if message == NO_MESSAGE {
            let rest =
                self.summary.as_ref().map_or_else(|| self.take_route(&reply), |it| self.take_summary(it, &reply));
            return [vec![spent], rest].concat();
        }
        if matches!(reply.stop, Stop::MaxTokens | Stop::Refusal) {
            reply.parts.retain(|part| !matches!(part, Part::Call(_)));
        }
        self.number_calls(&mut reply);
        let counted = usage.prompt_tokens.saturating_add(usage.completion_tokens);
        let used_tokens = if usage.prompt_tokens > 0 { counted } else { self.gauge.last_estimate_tokens };
        vec![
            Event::ReplyReceived { message, attempt, reply },
            spent,
            Event::ContextMeasured { used_tokens, window_tokens: self.window_tokens() },
        ]
    }

    /// What the call in flight has used.
    pub(crate) fn spend(&self, usage: Usage) -> Event {
        let model = self.answering_model.as_ref();
        Event::TokensUsed {
            call: usage,
            total: self.usage + usage,
            model: model.map(ModelChoice::name).unwrap_or_default(),
            cost_usd: model.and_then(|model| model.price).map(|price| price.of(usage)),
        }
    }

    /// An estimate for a reply that was cancelled after this text, if it had begun.
    pub(crate) fn usage_of_cancelled(&self, text: &str) -> Option<Usage> {
        let prompt_tokens = self.gauge.last_estimate_tokens * self.per_mille() / 1000;
        let completion_tokens = crate::context::window::tokens(text.len());
        (completion_tokens > 0).then_some(Usage { prompt_tokens, completion_tokens, ..Usage::default() })
    }

    fn number_calls(&self, reply: &mut Reply) {
        let earlier = self.conversation.entries().filter_map(Entry::exchange).flat_map(|it| it.reply.calls());
        let mut taken: BTreeSet<&str> = earlier.map(|call| &*call.wire_id).collect();
        let calls =
            reply.parts.iter_mut().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None });
        for (call, number) in calls.zip(self.calls + 1..) {
            call.id = CallId(number);
            if !self.is_client_tool(&call.tool) {
                call.tool = tools::canonical(&call.tool).to_owned();
            }
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".into();
            }
            if call.wire_id.is_empty() || taken.contains(&*call.wire_id) {
                // Nine letters and digits, which is the only form that every provider takes.
                call.wire_id = format!("lv{number:07}");
            }
            taken.insert(&call.wire_id);
        }
    }
}
