//! The two ways in which a run moves on: by an input, and by itself. Each hands over to the folder that decides.

use lev_protocol::{Error, ErrorCode, WaitReason};

use super::phase::{Hold, Phase};
use crate::{Event, ExternalEvent, Input, Launch, Need, Run, Step, Tick};

const RESTORED: &str = "this home is a copy, so the run's next steps may have been taken already; check that first";

impl Run {
    /// The first events of a new run. `seeds` are its regions' first contents.
    pub fn spawn(&self, launch: Launch, seeds: &[(String, String)]) -> Vec<Event> {
        let worker_stage = launch.worker_stage.as_ref().and_then(|stage| self.blueprint.stages.get_index_of(stage));
        let index = worker_stage.unwrap_or(self.blueprint.entry_stage());

        let mut events = vec![Event::Spawned(Box::new(launch))];
        for (region, text) in seeds {
            events.push(Event::RegionSeeded { region: region.clone(), text: text.clone() });
        }
        events.push(Event::StageEntered { stage: self.blueprint.stage(index).0.to_owned(), index });
        events
    }

    /// The events that `input` causes. An input that the run no longer waits for causes none.
    pub fn handle(&self, input: Input, tick: Tick) -> Result<Vec<Event>, Error> {
        if self.is_deleted && !matches!(input, Input::Recover(_) | Input::BrokeDown(_)) {
            return Err(Error::new(ErrorCode::NotFound, format!("run {} was deleted", self.id)));
        }
        if self.has_moved {
            return self.handle_after_move(input);
        }
        self.check_external_support(&input)?;
        let needs = |need: Need| self.advance(tick) == Step::Need(need);

        let events = match input {
            // What a user or a parent asks for.
            Input::Message(message, setup) => self.take_message(message, setup)?,
            Input::Compact(setup) => self.compact(setup)?,
            Input::Configure { mode, model } => self.configure(mode, model)?,
            Input::SetBudget(budget) => self.change_budget(budget)?,
            Input::Answer { key, request, answer, by } => self.take_answer(key, &request, answer, by)?,
            Input::Cancel { partial } => self.cancel(partial),
            Input::Pause if self.can_pause() || self.is_parked_at_usage_limit() => {
                vec![Event::Paused { problem: None, limit: None, reason: None }]
            }
            Input::Pause => return Err(self.wrong_state("pause")),
            Input::Resume if matches!(self.hold, Some(Hold::Paused(_))) => self.resume(tick),
            Input::Resume => return Err(self.wrong_state("resume")),
            Input::Delete if self.is_between_turns() => {
                let mut events = self.cancel_kept_jobs();
                events.push(Event::Deleted);
                events
            }
            Input::Delete => return Err(self.wrong_state("delete")),
            Input::Move => self.move_out(tick)?,
            Input::Arrive(_) => return Err(self.wrong_state("take up")),

            // What the daemon has found.
            Input::Recover(found) => self.recover(&found, tick),
            Input::BrokeDown(error) => self.break_down(error),
            Input::Restored if self.is_between_turns() || self.is_cancelling() => Vec::new(),
            Input::Restored => vec![Event::paused(WaitReason::Restored, RESTORED.into())],
            Input::OverBudget(limit, why) if self.can_pause() => {
                vec![Event::Paused { problem: Some(why), limit: Some(limit), reason: None }]
            }
            Input::OverBudget(..) | Input::Worked { ms: 0 } => Vec::new(),
            Input::Worked { ms } => vec![Event::TimeUsed { ms }],
            Input::Files(event) => vec![Event::Files(event)],
            Input::Notice(text) => vec![Event::Noticed { text }],
            Input::JobEnded { job, ending } => self.take_job_ending(job, ending),
            Input::HostWanted(host) => self.take_wanted_host(host, tick),
            Input::McpChanged(listing) => self.relist(listing).into_iter().collect(),
            Input::RulesRead(ruleset) if *ruleset == **self.ruleset() => Vec::new(),
            Input::RulesRead(ruleset) => vec![Event::RulesChanged(ruleset)],

            // What meets a need.
            Input::SetupRenewed { setup, seeds, warnings } if needs(Need::TurnSetup) => {
                self.renew_setup(setup, seeds, warnings)
            }
            Input::SandboxDescribed(info) if needs(Need::Sandbox) => self.take_sandbox_info(info),
            Input::EnvironmentDescribed(environment) if needs(Need::Environment) => {
                vec![Event::EnvironmentDescribed(environment)]
            }
            Input::SetupChecked(trust) if needs(Need::WorktreeSetup) => self.admit_setup(trust, tick),
            Input::ModelSlotGranted { tool_bytes } if needs(Need::ModelSlot) => self.start_reply(tool_bytes),
            Input::ModelDown(why) if needs(Need::ModelSlot) => self.fail_over(&why).unwrap_or_default(),
            Input::HooksChosen { trigger, commands } if needs(Need::Hooks(trigger)) => {
                self.start_hooks(trigger, commands)
            }
            Input::CheckAdmitted if needs(Need::Check) => self.start_check(),
            Input::Reviewed { call, review } if needs(Need::Review(call)) || needs(Need::Admission(call)) => {
                self.take_review(call, review, tick)
            }
            Input::CallAdmitted { call } if needs(Need::Admission(call)) => self.start_call(call),
            Input::ChildrenSpawned(children, warnings) if needs(Need::ChildSpawn) => {
                self.take_spawned(children, warnings)
            }
            Input::AgentPrepared(start) if needs(Need::AgentStart) => self.start_agent(start),
            Input::SetupRenewed { .. }
            | Input::SandboxDescribed(_)
            | Input::EnvironmentDescribed(_)
            | Input::SetupChecked(_)
            | Input::ModelSlotGranted { .. }
            | Input::ModelDown(_)
            | Input::HooksChosen { .. }
            | Input::CheckAdmitted
            | Input::Reviewed { .. }
            | Input::CallAdmitted { .. }
            | Input::ChildrenSpawned(..)
            | Input::AgentPrepared(_) => Vec::new(),
            Input::ChildEnded { child, outcome } => self.take_outcome(child, outcome),

            // What has come of an effect.
            Input::Replied { reply, usage } => self.take_reply(reply, usage),
            Input::ModelFailed(failure) => self.take_failure(failure, tick),
            Input::CallReturned { call, result, sightings } => self.take_result(call, result, sightings),
            Input::JobReported { call, result, report } => self.take_job_report(call, result, report),
            Input::HooksReturned(outputs) => self.take_hook_outputs(&outputs),
            Input::CheckReturned(result) => self.take_check_result(result),
            Input::AgentRead(position) if self.external.is_running() => {
                vec![Event::External(ExternalEvent::Read(position))]
            }
            Input::AgentReported(report) if self.is_external() => self.take_report(report, tick),
            Input::AgentRead(_) | Input::AgentReported(_) => Vec::new(),
        };
        Ok(events)
    }

    /// What comes next if no input arrives.
    pub fn advance(&self, tick: Tick) -> Step {
        let step = if self.has_moved {
            Step::Wait
        } else if self.is_external() {
            self.after_jobs(self.next_external_step(tick))
        } else {
            self.after_jobs(self.next_step(tick))
        };
        if let Step::Emit(_) = step {
            return step;
        }
        // The status is announced only when the run has come to rest, so that passing states are not.
        let status = self.full_status();
        if status == self.announced {
            return step;
        }
        Step::Emit(vec![Event::StatusChanged { status: status.status, waiting_on: status.waiting_on }])
    }

    fn next_step(&self, tick: Tick) -> Step {
        match self.hold {
            Some(Hold::Cancelling) => return self.finish_cancelling(),
            Some(Hold::Paused(_)) => return self.await_answer(tick),
            None if self.waits_for_host() => return self.await_answer(tick),
            None => {}
        }
        match &self.phase {
            Phase::Idle { .. } | Phase::Calling { .. } | Phase::Ended(_) => Step::Wait,
            Phase::Checkpoint(_) => self.await_answer(tick),
            Phase::Ready { .. } if self.needs_setup() => Step::Need(Need::TurnSetup),
            Phase::Tools(_) | Phase::Replied(_) if self.settings().is_stale => Step::Need(Need::TurnSetup),
            Phase::Ready { .. } if let Some(request) = self.ask_for_trust(tick) => Step::Emit(vec![request]),
            Phase::Ready { .. } | Phase::Tools(_) if self.needs_sandbox_info() => Step::Need(Need::Sandbox),
            Phase::Ready { .. } if let Some(step) = self.setup_step() => step,
            Phase::Replied(_) if let Some(step) = self.check_step() => step,
            Phase::Ready { .. } | Phase::Tools(_) | Phase::Replied(_) if let Some(step) = self.hook_step() => step,
            Phase::Ready { .. } if self.needs_environment() => Step::Need(Need::Environment),
            Phase::Ready { retry } => self.before_reply(*retry, tick),
            Phase::Tools(pending) => self.next_call(pending, tick),
            Phase::Replied(stop) => self.after_reply(*stop, tick),
        }
    }

    /// When a daemon that has only the journal must look at this run: 0 for at once, `None` for not until asked.
    pub fn wake_at_ms(&self, tick: Tick) -> Option<i64> {
        if self.has_work_in_flight() || !self.running_jobs().is_empty() {
            return Some(0);
        }
        match self.advance(tick) {
            Step::Wait => None,
            Step::Need(Need::Time { at_ms }) => Some(at_ms),
            Step::Need(_) | Step::Emit(_) => Some(0),
        }
    }

    fn can_pause(&self) -> bool {
        self.hold.is_none() && !self.is_between_turns()
    }

    /// The error for a command that the run's status rules out.
    pub(super) fn wrong_state(&self, verb: &str) -> Error {
        let status = self.status();
        let error = Error::new(ErrorCode::WrongState, format!("cannot {verb} run {}: its status is {status}", self.id));
        if status.is_finished() { error.with_hint(format!("`lev msg {} TEXT` continues it", self.id)) } else { error }
    }
}
