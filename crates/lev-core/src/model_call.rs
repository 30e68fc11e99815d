//! One model call: its start, its reply, and what follows a failure.
//!
//! Invariant: only a whole reply enters the conversation, and a call that was cut short never runs.

use std::collections::BTreeSet;

use lev_blueprint::tools;
use lev_protocol::{CallId, EndReason, MessageId, RunMode, Usage, WaitReason};

use crate::state::{Hold, Phase};
use crate::{Entry, Event, Failure, FailureKind, ModelChoice, ModelPlan, Part, Reply, Run, Stop, Tick};

/// Stands in for the message of a call that asks for a route or a summary.
pub const NO_MESSAGE: MessageId = MessageId(0);
/// A run that has a failover takes it rather than wait this long.
pub const PATIENCE_MS: u64 = 20_000;
const FIRST_BACKOFF_MS: u64 = 1000;
const MAX_BACKOFF_MS: u64 = 60_000;
const MAX_RETRY_AFTER_MS: u64 = 24 * 3_600_000;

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
        let model = self.called_model();
        let spent = Event::TokensUsed {
            call: usage,
            total: self.usage + usage,
            model: model.map(ModelChoice::name).unwrap_or_default(),
            cost_usd: model.and_then(|model| model.price).map(|price| price.of(usage)),
        };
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

    pub(crate) fn take_failure(&self, failure: Failure, tick: Tick) -> Vec<Event> {
        let Phase::Calling { message, attempt } = self.phase else { return Vec::new() };
        let abandon = |delay_ms: Option<u64>, counted| Event::ReplyAbandoned {
            message,
            attempt,
            reason: failure.message.clone(),
            retry_at_ms: delay_ms.map(|delay| tick.now_ms + delay as i64),
            counted,
        };
        let tries = self.turn.failures + 1;
        let give_up = |error: String, may_pause: bool| match (&self.summary, self.fail_over(&error)) {
            (Some(_), _) if self.plan.summariser.is_some() => {
                let text = format!("the summariser failed, so the stage's model takes over: {error}");
                let plan = Box::new(ModelPlan { summariser: None, ..self.plan.clone() });
                vec![abandon(Some(0), false), Event::Noticed { text }, Event::ModelsPlanned(plan)]
            }
            (Some(job), _) => [vec![abandon(None, true)], self.abandon_summary(job, &error)].concat(),
            (None, Some(switch)) => [&[abandon(Some(0), false)], &switch[..]].concat(),
            (None, None) if may_pause => {
                vec![abandon(None, false), Event::paused(WaitReason::NeedsSetup, error)]
            }
            (None, None) => [vec![abandon(None, true)], self.fail_stage(EndReason::Failed, error)].concat(),
        };
        let fail = |error| give_up(error, false);
        match failure.kind {
            FailureKind::Transient { retry_after_ms: Some(PATIENCE_MS..) } if self.failover().is_some() => {
                fail(failure.message.clone())
            }
            FailureKind::Unreachable => self.take_failure(
                Failure { kind: FailureKind::Transient { retry_after_ms: None }, ..failure.clone() },
                tick,
            ),
            FailureKind::Transient { retry_after_ms } if tries < self.turn.settings.model_attempts => {
                let backoff = (FIRST_BACKOFF_MS << self.turn.failures.min(16)).min(MAX_BACKOFF_MS);
                let delay = match retry_after_ms {
                    Some(asked) => asked.min(MAX_RETRY_AFTER_MS) + tick.random % 100,
                    None => backoff / 2 + tick.random % (backoff / 2),
                };
                vec![abandon(Some(delay), true)]
            }
            FailureKind::Transient { .. } if tries > 1 => fail(format!("{} (tried {tries} times)", failure.message)),
            FailureKind::ParameterDropped => vec![abandon(Some(0), false)],
            FailureKind::StaleReasoning if self.conversation.has_signatures() => {
                vec![abandon(Some(0), false), Event::ReasoningDropped]
            }
            FailureKind::Overflow if self.summary.is_some() => fail(failure.message.clone()),
            FailureKind::Overflow => match self.narrowed_estimate() {
                Some(estimate_tokens) => vec![abandon(Some(0), false), Event::WindowNarrowed { estimate_tokens }],
                None => fail(format!("{}; nothing more can be left out, so use a larger window", failure.message)),
            },
            FailureKind::NeedsSetup => give_up(failure.message.clone(), self.hold != Some(Hold::Cancelling)),
            FailureKind::Transient { .. }
            | FailureKind::StaleReasoning
            | FailureKind::Rejected
            | FailureKind::Fatal => fail(failure.message.clone()),
        }
    }
}
