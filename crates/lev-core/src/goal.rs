//! A run's goal: a command of the user's, the *check*, that must pass before a turn counts as done.
//!
//! A *round* is the agent's work up to a stop, and the check that follows it. A failed check starts the next round.
//!
//! Invariant: a turn of a run with a goal ends as done only if the check has passed since the agent last worked. A
//! round's check starts again only if it was ended before it gave a verdict.

pub(crate) mod types;

use lev_protocol::text::{counted, excerpt};
use lev_protocol::{EndReason, GoalSummary, JobName, RunMode};
use serde::{Deserialize, Serialize};

use crate::stages::objections::Objection;
use crate::{CheckRecord, CheckResult, CheckVerdict, Event, FoundJobs, Goal, Need, Run, Step};

/// How often one round's check may be lost before the turn fails. The check itself may be what ends its supervisor.
const MAX_LOST_CHECKS: u32 = 3;
const SHOWN_COMMAND_CHARS: usize = 200;

/// Where a run stands with its goal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checks {
    state: CheckState,
    /// How many checks have given a verdict since the user last spoke.
    rounds: u32,
    /// How often this round's check has been lost.
    losses: u32,
    /// How many checks have been started, which numbers their jobs.
    started_count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum CheckState {
    /// The agent has the next move.
    #[default]
    Unchecked,
    /// The agent has stopped.
    Due,
    Running,
    Passed,
    /// What follows from this result has yet to happen.
    NotPassed(CheckResult),
}

impl Checks {
    pub fn is_running(&self) -> bool {
        self.state == CheckState::Running
    }

    pub fn apply(&mut self, record: &CheckRecord) {
        match record {
            CheckRecord::Due => self.state = CheckState::Due,
            CheckRecord::Started { .. } => {
                self.started_count += 1;
                self.state = CheckState::Running;
            }
            CheckRecord::Resumed => {}
            CheckRecord::Finished { round, result, .. } => self.finish(*round, result),
        }
    }

    fn finish(&mut self, round: u32, result: &CheckResult) {
        match result.verdict {
            CheckVerdict::Passed | CheckVerdict::Failed => {
                self.rounds = round;
                self.losses = 0;
            }
            CheckVerdict::Lost => self.losses += 1,
            CheckVerdict::Stopped | CheckVerdict::NotStarted => {}
        }
        let has_passed = result.verdict == CheckVerdict::Passed;
        self.state = if has_passed { CheckState::Passed } else { CheckState::NotPassed(result.clone()) };
    }

    /// The agent works again, so no earlier result says anything about the files.
    pub fn note_work(&mut self) {
        self.state = CheckState::Unchecked;
    }

    /// The user wants something new, for which the agent gets all its rounds.
    pub fn start_over(&mut self) {
        *self = Self { started_count: self.started_count, ..Self::default() };
    }

    pub fn end_turn(&mut self) {
        if self.state != CheckState::Passed {
            self.state = CheckState::Unchecked;
        }
    }
}

impl Goal {
    fn shown_command(&self) -> String {
        excerpt(&self.command, SHOWN_COMMAND_CHARS)
    }

    /// What the agent is told of a check that has failed.
    fn describe_failure(&self, round: u32, result: &CheckResult) -> String {
        let command = self.shown_command();
        let fact = format!("The check `{command}` failed in round {round} of {}: {}.", self.max_rounds, result.ending);
        if result.output.trim().is_empty() {
            return format!("{fact} It printed nothing.");
        }
        format!("{fact} It printed:\n<check_output>\n{}\n</check_output>", result.output.trim_end())
    }
}

impl Run {
    pub fn goal(&self) -> Option<&Goal> {
        self.launch().goal.as_deref()
    }

    /// The job of the check that is running.
    pub fn check_job(&self) -> Option<JobName> {
        if self.checks().is_running() { Some(JobName::Check(self.checks().started_count)) } else { None }
    }

    /// The job that the next check will be.
    pub fn next_check_job(&self) -> JobName {
        JobName::Check(self.checks().started_count + 1)
    }

    /// What the model or the other agent is told of the goal before it starts.
    pub fn goal_briefing(&self) -> Option<String> {
        Some(format!(
            "When you stop, lev runs the user's check, and the work is done only if it passes. The check is: {}",
            self.goal()?.command
        ))
    }

    pub(crate) fn goal_summary(&self) -> Option<GoalSummary> {
        let goal = self.goal()?;
        Some(GoalSummary {
            command: goal.command.clone(),
            max_rounds: goal.max_rounds,
            rounds: self.checks().rounds,
            passed: self.checks().state == CheckState::Passed,
        })
    }

    /// The event that has the check run before the turn ends, unless it has passed.
    pub(crate) fn check_at_stop(&self) -> Option<Event> {
        let is_owed = self.goal().is_some() && self.checks().state != CheckState::Passed;
        if is_owed { Some(Event::Check(CheckRecord::Due)) } else { None }
    }

    /// The step of a run whose agent has stopped, from then until the check's result has had its consequences.
    pub(crate) fn check_step(&self) -> Option<Step> {
        let goal = self.goal()?;
        match &self.checks().state {
            CheckState::Unchecked => None,
            CheckState::Due if self.needs_sandbox_info() => Some(Step::Need(Need::Sandbox)),
            CheckState::Due => Some(Step::Need(Need::Check)),
            CheckState::Running => Some(Step::Wait),
            CheckState::Passed if self.is_external() => Some(Step::Emit(self.end(EndReason::Done, None))),
            // The stage ends in its usual way, which first has the model read a message that came meanwhile.
            CheckState::Passed => None,
            CheckState::NotPassed(result) => Some(Step::Emit(self.after_check(goal, result))),
        }
    }

    fn after_check(&self, goal: &Goal, result: &CheckResult) -> Vec<Event> {
        let command = goal.shown_command();
        let fail = |error: String| self.end(EndReason::Failed, Some(error));
        match result.verdict {
            CheckVerdict::Failed => self.after_failed_check(goal, result),
            CheckVerdict::NotStarted => fail(format!("the check `{command}` could not be run: {}", result.ending)),
            CheckVerdict::Lost if self.checks().losses >= MAX_LOST_CHECKS => {
                fail(format!("the check `{command}` was cut short {MAX_LOST_CHECKS} times: {}", result.ending))
            }
            CheckVerdict::Lost | CheckVerdict::Stopped | CheckVerdict::Passed => vec![Event::Check(CheckRecord::Due)],
        }
    }

    /// Sends the agent back with the check's output, or fails the turn if it gets no other round.
    fn after_failed_check(&self, goal: &Goal, result: &CheckResult) -> Vec<Event> {
        let rounds = self.checks().rounds;
        let failure = goal.describe_failure(rounds, result);
        let command = goal.shown_command();
        let error = if self.mode() == RunMode::Plan {
            format!("the check `{command}` fails ({}), and plan mode lets the agent change nothing", result.ending)
        } else if rounds >= goal.max_rounds {
            format!("the check `{command}` still fails after {}: {}", counted(rounds as usize, "round"), result.ending)
        } else {
            let plea = "The work is not done until it passes. Fix the cause, and do not weaken the check.";
            return vec![Objection::Goal.raise(&format!("{failure}\n{plea}"))];
        };
        // A later turn goes on from this failure.
        let mut events = vec![Event::Noted { text: format!("[System] {failure}") }];
        events.extend(self.end(EndReason::Failed, Some(error)));
        events
    }

    pub(crate) fn start_check(&self) -> Vec<Event> {
        let Some(Goal { command, max_rounds, .. }) = self.goal().cloned() else { return Vec::new() };
        vec![Event::Check(CheckRecord::Started { round: self.checks().rounds + 1, max_rounds, command })]
    }

    pub(crate) fn take_check_result(&self, result: CheckResult) -> Vec<Event> {
        if !self.checks().is_running() {
            return Vec::new();
        }
        let Some(goal) = self.goal() else { return Vec::new() };
        let round = self.checks().rounds + 1;
        vec![Event::Check(CheckRecord::Finished { round, command: goal.command.clone(), result })]
    }

    /// Goes on with the check that an earlier daemon has left, unless nothing of it is left.
    pub(crate) fn recover_check(&self, found: &FoundJobs) -> Vec<Event> {
        match self.check_job() {
            Some(job) if self.takes_up(job, found) => vec![Event::Check(CheckRecord::Resumed)],
            Some(_) => self.take_check_result(CheckResult::lost("lev was stopped while it ran")),
            None => Vec::new(),
        }
    }
}
