//! What a stage does before its next model call, and after the model has stopped.

use lev_blueprint::Mode;
use lev_protocol::EndReason;

use super::FanOutState;
use crate::run::phase::Retry;
use crate::{Event, Need, Run, Step, Stop, Tick};

impl Run {
    fn max_iterations(&self) -> u32 {
        let default = self.settings().default_max_iterations;
        let limit = match self.stage().max_iterations {
            // The format lifts the limit in a fan-out stage, where only the config's guards against a runaway.
            Some(limit) if self.stage().mode == Mode::FanOut => limit.max(default),
            Some(limit) => limit,
            None => default,
        };
        limit.max(1)
    }

    pub(crate) fn has_calls_left(&self) -> bool {
        self.stages().visit.iterations < self.max_iterations()
    }

    /// Whether there are messages that the model is to read now. Whoever starts a turn is heard in any stage.
    pub(crate) fn takes_messages(&self) -> bool {
        !self.inbox().is_empty() && (self.stage().accepts_messages() || !self.turn().has_reply())
    }

    /// Whether a model that has stopped would be sent back for a message.
    pub(crate) fn would_read_message(&self) -> bool {
        // What a person has passed at a checkpoint is not changed behind their back.
        self.takes_messages() && self.has_calls_left() && !self.stages().visit.checkpoints.have_begun()
    }

    /// The next step of a run that is ready to call the model.
    pub(crate) fn before_reply(&self, retry: Option<Retry>, tick: Tick) -> Step {
        if !self.context().is_summarising()
            && let Some(events) = self.instead_of_reply()
        {
            return Step::Emit(events);
        }
        match retry {
            Some(Retry { at_ms, .. }) if at_ms > tick.now_ms => Step::Need(Need::Time { at_ms }),
            Some(_) | None => Step::Need(Need::ModelSlot),
        }
    }

    /// The events that take the place of the next model call, if any do.
    fn instead_of_reply(&self) -> Option<Vec<Event>> {
        if let Some(event) = self.next_compaction_step() {
            return Some(vec![event]);
        }
        if self.turn().only_compacts() {
            return Some(self.end(EndReason::Done, None));
        }
        if let Some(transition) = &self.stages().transition {
            return Some(self.continue_transition(transition));
        }
        let visit = &self.stages().visit;
        if visit.routing.is_some() {
            return None;
        }
        match &visit.fan_out {
            FanOutState::Failed(error) => return Some(self.fail_stage(EndReason::Failed, error.clone())),
            FanOutState::Done if self.stage().mode == Mode::FanOut && visit.is_concluding => {
                return Some(vec![Event::StageConcluded]);
            }
            FanOutState::Done | FanOutState::NotRun => {}
        }
        self.leave_if_stuck()
            .or_else(|| self.cap_stage())
            .or_else(|| self.break_repetition())
            .or_else(|| self.note_news())
    }

    /// Tells the model of hosts and of jobs that have ended.
    fn note_news(&self) -> Option<Vec<Event>> {
        // Only the first entry is safe from trimming, and that must be the task.
        if self.context().conversation().is_empty() {
            return None;
        }
        self.note_hosts().or_else(|| self.note_ended_jobs())
    }

    /// Ends a visit that has had its last model call.
    fn cap_stage(&self) -> Option<Vec<Event>> {
        if self.has_calls_left() {
            return None;
        }
        let limit = self.max_iterations();
        let text = if self.blueprint().stages.len() == 1 && self.goal().is_none() {
            format!("stopped at the limit of {limit} model calls; a message continues the run")
        } else {
            format!("stage `{}` has reached its limit of {limit} model calls", self.stage_name())
        };
        Some(vec![Event::Noticed { text }, Event::StageCapped])
    }

    /// The next step of a run whose model has stopped without a tool call.
    pub(crate) fn after_reply(&self, stop: Stop, tick: Tick) -> Step {
        if let Some(step) = self.next_child_step() {
            return step;
        }
        if self.would_read_message() {
            return Step::Emit(self.inbox().deliver_all());
        }
        let events = match stop {
            Stop::MaxTokens => self.continue_cut_reply(),
            Stop::Refusal => self.fail_stage(EndReason::Refusal, self.describe_refusal()),
            Stop::Finished | Stop::Unfinished | Stop::Cancelled => self.end_stage(tick),
        };
        Step::Emit(events)
    }

    /// The first thing that stands between the stage and its end, or else the way on.
    fn end_stage(&self, tick: Tick) -> Vec<Event> {
        self.reject_unusable()
            .or_else(|| self.remind_of_command())
            .or_else(|| self.nudge())
            .or_else(|| self.demand_regions())
            .or_else(|| self.demand_output())
            .or_else(|| self.demand_fan_out())
            .or_else(|| self.await_children())
            .or_else(|| self.next_checkpoint(tick))
            .unwrap_or_else(|| self.route())
    }

    /// Ends the turn at the blueprint's end.
    pub(super) fn finish(&self) -> Vec<Event> {
        if !self.outputs().is_submitted()
            && let Some(stage) = self.stage_that_requires_output()
        {
            let error = format!("stage `{stage}` needs an output, and the model submitted none");
            return self.end(EndReason::Failed, Some(error));
        }
        let reason = if self.stages().visit.is_capped { EndReason::MaxIterations } else { EndReason::Done };
        if reason == EndReason::Done
            && let Some(due) = self.hooks_at_stop()
        {
            return vec![due];
        }
        if let Some(due) = self.check_at_stop() {
            return vec![due];
        }
        // Work that passes its check is done, even if it has taken the stage's last model call.
        let reason = if self.goal().is_some() { EndReason::Done } else { reason };
        self.end(reason, None)
    }

    fn stage_that_requires_output(&self) -> Option<&str> {
        let blueprint = self.blueprint();
        // A worker shares a blueprint whose other stages are its parent's business.
        let is_own_stage: Vec<bool> = match self.launch().worker_stage {
            Some(_) => self.stages().totals.iter().map(|totals| totals.visits > 0).collect(),
            None => blueprint.reachable(blueprint.entry_stage(), false),
        };
        for ((name, stage), is_own) in blueprint.stages.iter().zip(is_own_stage) {
            if is_own && stage.require_output {
                return Some(name);
            }
        }
        if self.caller_wants_output() { Some(self.stage_name()) } else { None }
    }
}
