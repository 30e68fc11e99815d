//! How a turn ends or is cut short: by its own end, a cancel, a restart of the daemon or a fault in lev.
//!
//! Invariant: every call gets a result before its turn ends, and a call that may have changed something is never
//! started again.

use lev_protocol::{CallResult, CallStatus, EndReason, JobName, MessageId, Settlement};

use super::phase::{Hold, PendingCall, Phase, Progress};
use crate::{
    CheckRecord, CheckResult, Event, ExternalEvent, FoundJobs, HookOutput, HookRecord, JobTool, Part, Reply, Run,
    Settings, Step, Stop, Tick, ToolKind, Trigger,
};

const OUTCOME_UNKNOWN: &str = "lev was stopped while this call ran. It may have done all, part or none of its work, and \
                               it was not run again. Check before you repeat it";

impl Run {
    /// Whether a model call, a tool call, a hook, a check or another agent is at work for this run.
    pub(super) fn has_work_in_flight(&self) -> bool {
        matches!(self.phase, Phase::Calling { .. })
            || self.external.is_running()
            || self.hooks.is_running()
            || self.checks.is_running()
            || self.phase.pending().iter().any(|pending| self.is_in_flight(pending))
    }

    /// Whether the daemon is carrying the call out, and will report on it.
    fn is_in_flight(&self, pending: &PendingCall) -> bool {
        pending.progress == Progress::Started && !self.children.is_task_of(pending.call.id)
    }

    /// Whether the last turn stopped short of its end in a way that another try may get past.
    pub fn can_be_retried(&self) -> bool {
        let reason = self.ending().map(|ending| ending.reason);
        matches!(reason, Some(EndReason::Failed | EndReason::MaxTokens | EndReason::MaxIterations))
    }

    /// Begins to cancel the turn. `partial` is the text of the reply that is being written.
    pub(super) fn cancel(&self, partial: String) -> Vec<Event> {
        if self.ending().is_some() {
            return self.cancel_kept_jobs();
        }
        if self.is_cancelling() {
            return Vec::new();
        }
        let mut events = vec![Event::CancelRequested];
        if let Some(waiting) = self.phase.pending().iter().find(|pending| self.children.is_task_of(pending.call.id)) {
            let result = CallResult::new(CallStatus::Cancelled, "the user cancelled the turn, and its agents with it");
            events.push(Event::finished(&waiting.call, result));
        }
        if let Phase::Calling { message, attempt } = self.phase {
            events.extend(self.cancel_reply(message, attempt, partial));
        }
        events
    }

    fn cancel_reply(&self, message: MessageId, attempt: u32, partial: String) -> Vec<Event> {
        let usage = self.usage_of_cancelled(&partial);
        let mut events = Vec::new();
        if partial.trim().is_empty() {
            events.push(Event::abandoned(message, attempt, "cancelled"));
        } else {
            // The user has read this text, so it stays in the conversation.
            let reply = Reply { parts: vec![Part::Text(partial)], stop: Stop::Cancelled };
            events.push(Event::ReplyReceived { message, attempt, reply });
        }
        if let Some(usage) = usage {
            events.push(self.tokens_used(usage));
        }
        events
    }

    pub(crate) fn cancel_requests(&self) -> Vec<Event> {
        self.open_requests().map(|request| Event::settled(request, Settlement::Cancelled, None)).collect()
    }

    /// Gives every call its result. A started call reports for itself, so the turn ends only when it has stopped.
    pub(super) fn finish_cancelling(&self) -> Step {
        let mut events = self.cancel_requests();
        for pending in self.phase.pending() {
            if pending.progress != Progress::Started {
                let result = CallResult::new(CallStatus::Cancelled, "the user cancelled the turn before this call ran");
                events.push(Event::finished(&pending.call, result));
            }
        }
        if !events.is_empty() {
            return Step::Emit(events);
        }
        if !self.phase.pending().is_empty() || self.hooks.is_running() || self.checks.is_running() {
            return Step::Wait;
        }
        Step::Emit(self.end(EndReason::Cancelled, None))
    }

    /// Accounts for the work that an earlier daemon has left.
    pub(super) fn recover(&self, found: &FoundJobs, tick: Tick) -> Vec<Event> {
        // The work in flight comes first, because its event marks the time without a daemon.
        let mut events = self.recover_work_in_flight(found, tick);
        events.extend(self.recover_jobs(found));
        events.extend(self.recover_hooks(found));
        events.extend(self.recover_check(found));
        let resumes = |event: &Event| {
            matches!(
                event,
                Event::CallResumed { .. }
                    | Event::External(ExternalEvent::Resumed)
                    | Event::Hook(HookRecord::Resumed)
                    | Event::Check(CheckRecord::Resumed)
            )
        };
        // What is taken up must be told again to stop.
        if self.is_cancelling() && events.iter().any(resumes) {
            events.push(Event::CancelRequested);
        }
        events
    }

    /// Goes on with a round of hooks, unless none of them is left to follow or to start.
    fn recover_hooks(&self, found: &FoundJobs) -> Vec<Event> {
        let Some((_, mut jobs)) = self.running_hooks() else { return Vec::new() };
        if jobs.any(|number| self.takes_up(JobName::Hook(number), found)) {
            return vec![Event::Hook(HookRecord::Resumed)];
        }
        self.give_up_hooks()
    }

    fn give_up_hooks(&self) -> Vec<Event> {
        self.take_hook_outputs(&[HookOutput { was_interrupted: true, ..HookOutput::default() }])
    }

    fn recover_work_in_flight(&self, found: &FoundJobs, tick: Tick) -> Vec<Event> {
        if let Some(job) = self.external.job() {
            return if self.takes_up(job, found) { self.resume_agent() } else { self.recover_agent() };
        }
        if let Phase::Calling { message, attempt } = self.phase {
            let reason = "the daemon restarted".into();
            let retry_at_ms = Some(tick.now_ms);
            return vec![Event::ReplyAbandoned { message, attempt, reason, retry_at_ms, counted: false }];
        }
        let in_flight = self.phase.pending().iter().filter(|pending| self.is_in_flight(pending));
        in_flight.map(|pending| self.recover_call(pending, found)).collect()
    }

    fn recover_call(&self, pending: &PendingCall, found: &FoundJobs) -> Event {
        let call = &pending.call;
        let kind = self.resolve(&call.tool);
        // A call that is about a job goes on with that job, and a command with its own.
        let job = JobName::Call(self.job_request(call.id).map_or(call.id, |request| request.job));
        if self.takes_up(job, found) {
            return Event::CallResumed { call: call.id };
        }
        let is_safe_to_repeat = kind.only_reads()
            || pending.read_only
            || matches!(kind, ToolKind::Job(JobTool::Stop))
            || self.child_request(call.id).is_some();
        if is_safe_to_repeat || found.reserved.contains(&job) {
            return Event::CallInterrupted { call: call.id };
        }
        Event::finished(call, CallResult::new(CallStatus::OutcomeUnknown, OUTCOME_UNKNOWN))
    }

    /// Fails the turn after a fault in lev itself. It takes no edge and starts no other turn, so that the fault cannot
    /// come again by itself.
    pub(super) fn break_down(&self, error: String) -> Vec<Event> {
        if self.is_between_turns() {
            return Vec::new();
        }
        let mut events = self.cancel_requests();
        if let Phase::Calling { message, attempt } = self.phase {
            events.push(Event::abandoned(message, attempt, &error));
        }
        events.extend(self.give_up_hooks());
        events.extend(self.take_check_result(CheckResult::lost("lev broke down while it ran")));
        let guarded = self.running_hooks().map(|(trigger, _)| trigger);
        for pending in self.phase.pending() {
            if guarded == Some(Trigger::BeforeCall(pending.call.id)) && !self.is_cancelling() {
                // The hook's end has finished it.
                continue;
            }
            let result = if pending.progress == Progress::Started {
                CallResult::new(CallStatus::OutcomeUnknown, "lev broke down while this call ran")
            } else {
                CallResult::new(CallStatus::Cancelled, "lev broke down before this call ran")
            };
            events.push(Event::finished(&pending.call, result));
        }
        events.extend(self.turn_ended(EndReason::Failed, Some(error)));
        events
    }

    /// Ends the turn. Unread messages start another, except after a cancel, when they wait for the next one.
    pub(crate) fn end(&self, reason: EndReason, error: Option<String>) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(request) = self.permissions.hosts().request() {
            events.push(Event::settled(request, Settlement::Cancelled, None));
        }
        events.extend(self.turn_ended(reason, error));
        // A compaction does not wake the messages that a cancel has left waiting.
        let left_waiting = if self.turn.only_compacts() { self.turn.unread_at_start() } else { 0 };
        if self.inbox.len() > left_waiting && reason != EndReason::Cancelled {
            events.extend(self.start_next_turn(reason));
        }
        events
    }

    fn turn_ended(&self, reason: EndReason, error: Option<String>) -> Vec<Event> {
        let standing = self.turn.ending_to_restore().map(|before| before.reason.status());
        let mut events = self.end_jobs_with_turn(reason);
        events.push(Event::StatusChanged { status: standing.unwrap_or(reason.status()), waiting_on: None });
        events.push(Event::TurnEnded { reason, error, standing });
        events
    }

    /// Starts a turn for the unread messages. It borrows this turn's settings until the config has been read again.
    fn start_next_turn(&self, reason: EndReason) -> Vec<Event> {
        let mut events = Vec::new();
        if reason == EndReason::Failed {
            events.extend(self.models.switch_to_first(self.stage_index()));
        }
        events.push(Event::TurnStarted(Box::new(Settings { is_stale: true, ..self.settings().clone() })));
        match &self.hold {
            Some(Hold::Paused(None)) => events.push(Event::Paused { problem: None, limit: None, reason: None }),
            Some(Hold::Paused(Some(waiting))) => events.push(Event::Paused {
                problem: waiting.detail.clone(),
                limit: waiting.limit,
                reason: Some(waiting.reason),
            }),
            Some(Hold::Cancelling) | None => {}
        }
        events
    }
}
