//! What follows a model call that failed: another try, another model, a pause or the stage's failure.
//!
//! Invariant: trouble that may pass fails no run, unless the user has set a number of tries.

use lev_protocol::{EndReason, MessageId, WaitReason};
use serde::{Deserialize, Serialize};

use crate::context::compaction::SummaryJob;
use crate::run::{Hold, Phase};
use crate::{Entry, Event, Failure, FailureKind, ModelPlan, Run, Tick};

/// A run that has a failover takes it rather than wait this long.
pub const PATIENCE_MS: u64 = 20_000;
const FIRST_BACKOFF_MS: u64 = 1000;
const MIN_OUTAGE_BACKOFF_MS: u64 = 5000;
const MAX_BACKOFF_MS: u64 = 60_000;
const MAX_RETRY_AFTER_MS: u64 = 24 * 3_600_000;
/// With more than this, the images are the likely reason for a request that is too large.
const LARGE_IMAGES_BYTES: usize = 1 << 20;

/// A provider's trouble that the quick tries did not outlast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub why: String,
    /// The tries and the waits so far. Time without a daemon is not in it.
    pub lasted_ms: u64,
}

/// The try that has failed.
struct Attempt<'a> {
    message: MessageId,
    number: u32,
    why: &'a str,
    tick: Tick,
}

impl Attempt<'_> {
    /// `counted` says whether it uses up one of the quick tries.
    fn retry_in(&self, delay_ms: u64, counted: bool) -> Event {
        self.abandon(Some(self.tick.now_ms + delay_ms as i64), counted)
    }

    fn abandon(&self, retry_at_ms: Option<i64>, counted: bool) -> Event {
        let reason = self.why.to_owned();
        Event::ReplyAbandoned { message: self.message, attempt: self.number, reason, retry_at_ms, counted }
    }

    /// What the provider asked for, or else between half of `backoff_ms` and all of it.
    fn delay_ms(&self, asked_ms: Option<u64>, backoff_ms: u64) -> u64 {
        let half = backoff_ms.min(MAX_BACKOFF_MS) / 2;
        match asked_ms {
            Some(asked) => asked.min(MAX_RETRY_AFTER_MS) + self.tick.random % 100,
            None => half + self.tick.random % half,
        }
    }
}

impl Run {
    pub(crate) fn take_failure(&self, failure: Failure, tick: Tick) -> Vec<Event> {
        let Phase::Calling { message, attempt } = self.phase else { return Vec::new() };
        let attempt = Attempt { message, number: attempt, why: &failure.message, tick };
        let mut events = self.respond_to(failure.kind, &attempt);
        if let Some(usage) = failure.usage {
            // After the end of the try, and before whatever ends the stage.
            events.insert(1, self.spend(usage));
        }
        events
    }

    /// The first event ends the try.
    fn respond_to(&self, kind: FailureKind, attempt: &Attempt<'_>) -> Vec<Event> {
        let at_once = attempt.retry_in(0, false);
        // A summary's request has none.
        let images = if self.summary.is_none() { self.conversation.image_data_bytes() } else { None };
        match kind {
            // The trouble is that of a model which the user has replaced meanwhile.
            _ if self.answering_model.as_ref() != self.called_model() => vec![at_once],
            FailureKind::ParameterDropped => vec![at_once],
            FailureKind::Overtime => vec![attempt.abandon(None, false)],
            FailureKind::Transient { retry_after_ms } => self.outlast(attempt, retry_after_ms, true),
            // At the very start that is more likely a wrong address, and the user is still there to see it.
            FailureKind::Unreachable => {
                self.outlast(attempt, None, self.replies > 0 || !self.launch.ancestors.is_empty())
            }
            FailureKind::StaleReasoning if self.conversation.has_signatures() => vec![at_once, Event::ReasoningDropped],
            FailureKind::Rejected if images.is_some() && self.may_be_about_an_image(attempt.why) => {
                drop_images(attempt)
            }
            FailureKind::Overflow if images > Some(LARGE_IMAGES_BYTES) => drop_images(attempt),
            FailureKind::Overflow if let Some(job) = &self.summary => {
                let job = SummaryJob { overflows: job.overflows + 1, ..job.clone() };
                [vec![at_once], self.retry_summary(&job, attempt.why)].concat()
            }
            FailureKind::Overflow => match self.narrowed_estimate() {
                Some(estimate_tokens) => vec![at_once, Event::WindowNarrowed { estimate_tokens }],
                None if images.is_some() => drop_images(attempt),
                None => {
                    let error = format!("{}; nothing more can be left out, so use a larger window", attempt.why);
                    self.fail_call(attempt, error)
                }
            },
            FailureKind::NeedsSetup => self
                .try_another_model(attempt, attempt.why)
                .unwrap_or_else(|| self.pause_for(attempt, WaitReason::NeedsSetup, attempt.why.to_owned())),
            FailureKind::StaleReasoning | FailureKind::Rejected | FailureKind::Fatal => match &self.summary {
                Some(job) if self.plan.summariser.is_none() => {
                    [vec![at_once], self.retry_summary(job, attempt.why)].concat()
                }
                Some(_) | None => self.fail_call(attempt, attempt.why.to_owned()),
            },
        }
    }

    /// An image that this model has already taken is not the cause, unless the provider says so.
    fn may_be_about_an_image(&self, why: &str) -> bool {
        let newest_first = self.conversation.entries().rev();
        let is_accepted = |entry: &&Entry| entry.exchange().is_some_and(|exchange| exchange.author == self.author);
        let has_image = |entry: &Entry| matches!(entry, Entry::User(prompt) if !prompt.images.is_empty());
        why.to_lowercase().contains("image") || newest_first.take_while(|it| !is_accepted(it)).any(has_image)
    }

    /// For trouble that may pass: a few quick tries, then the other models, then slow tries if `is_patient`.
    fn outlast(&self, attempt: &Attempt<'_>, asked_ms: Option<u64>, is_patient: bool) -> Vec<Event> {
        let tries = self.turn.failures + 1;
        let is_in_outage = self.turn.outage.is_some();
        let limit_secs = if is_patient || is_in_outage { self.turn.settings.retry_secs } else { None };
        let has_better_way = asked_ms >= Some(PATIENCE_MS) && (self.failover().is_some() || limit_secs.is_some());
        if tries < self.turn.settings.model_attempts && !is_in_outage && !has_better_way {
            let delay_ms = attempt.delay_ms(asked_ms, FIRST_BACKOFF_MS << self.turn.failures.min(16));
            return vec![attempt.retry_in(delay_ms, true)];
        }
        let error = if tries > 1 { format!("{} (tried {tries} times)", attempt.why) } else { attempt.why.to_owned() };
        match limit_secs {
            Some(secs) => self
                .try_another_model(attempt, &error)
                .unwrap_or_else(|| self.wait_out(attempt, asked_ms, u64::from(secs) * 1000, error)),
            None => self.fail_call(attempt, error),
        }
    }

    /// Waits for another round of tries, or pauses if that would not begin within `limit_ms` of the outage's start.
    fn wait_out(&self, attempt: &Attempt<'_>, asked_ms: Option<u64>, limit_ms: u64, error: String) -> Vec<Event> {
        let this_try_ms = u64::try_from(attempt.tick.now_ms - self.updated_at_ms).unwrap_or(0);
        let mut lasted_ms = self.turn.outage.as_ref().map_or(0, |outage| outage.lasted_ms) + this_try_ms;
        let mut events = if lasted_ms.saturating_add(asked_ms.unwrap_or(0)) >= limit_ms {
            self.pause_for(attempt, WaitReason::Provider, error)
        } else {
            // A provider that keeps asking for no wait at all is not taken at its word.
            let asked_ms = asked_ms.map(|asked| asked.max(FIRST_BACKOFF_MS));
            let delay_ms = attempt.delay_ms(asked_ms, (lasted_ms / 2).max(MIN_OUTAGE_BACKOFF_MS));
            lasted_ms += delay_ms;
            vec![attempt.retry_in(delay_ms, true)]
        };
        events.push(Event::OutageLasted(Outage { why: attempt.why.to_owned(), lasted_ms }));
        if self.summary.is_none() {
            events.extend(self.first_model(self.stage_index).and_then(|model| self.switch_to(model)));
        }
        events
    }

    /// Turns from the summariser to the stage's model, or from that to its next failover.
    fn try_another_model(&self, attempt: &Attempt<'_>, error: &str) -> Option<Vec<Event>> {
        let mut events = vec![attempt.retry_in(0, false)];
        if self.summary.is_some() && self.plan.summariser.is_some() {
            let text = format!("the summariser failed, so the stage's model takes over: {error}");
            events.push(Event::Noticed { text });
            events.push(Event::ModelsPlanned(Box::new(ModelPlan { summariser: None, ..self.plan.clone() })));
        } else {
            events.extend(self.fail_over(error)?);
        }
        Some(events)
    }

    fn pause_for(&self, attempt: &Attempt<'_>, reason: WaitReason, problem: String) -> Vec<Event> {
        let mut events = vec![attempt.abandon(None, false)];
        if self.hold != Some(Hold::Cancelling) {
            events.push(Event::paused(reason, problem));
        }
        events
    }

    fn fail_call(&self, attempt: &Attempt<'_>, error: String) -> Vec<Event> {
        if let Some(events) = self.try_another_model(attempt, &error) {
            return events;
        }
        let rest = match &self.summary {
            Some(job) => self.abandon_summary(job, &error),
            None => self.fail_stage(EndReason::Failed, error),
        };
        [vec![attempt.abandon(None, true)], rest].concat()
    }
}

/// Otherwise the same image would spoil every later turn.
fn drop_images(attempt: &Attempt<'_>) -> Vec<Event> {
    let text = "the provider refused a request with an image, so the image is left out".to_owned();
    vec![attempt.retry_in(0, false), Event::Noticed { text }, Event::ImagesDropped]
}
