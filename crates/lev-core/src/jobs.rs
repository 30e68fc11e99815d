//! Commands that go on in the background, after the call that started them has its result.
//!
//! Invariant: a turn does not end while one of them runs, unless the user keeps them. Each has an [`Event::JobEnded`]
//! before the run forgets it. The daemon ends every job that [`Run::holds_job`] does not name.

pub(crate) mod setup;
pub(crate) mod tools;

use std::collections::BTreeMap;

use lev_blueprint::tools::ToolClass;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, CallStatus, EndReason, JobName, JobSummary};
use serde::{Deserialize, Serialize};

use crate::run::phase::Progress;
use crate::{Event, JobAction, Need, Run, SETUP_JOB, Step, ToolCall, ToolKind};

/// How many of a run's jobs may run at once.
pub const MAX_RUNNING_JOBS: usize = 16;
/// How many jobs that have ended keep their unread output. The oldest go first.
const MAX_ENDED_JOBS: usize = 16;
const KEPT_COMMAND_CHARS: usize = 200;
const LOST: &str = "it ended while lev was stopped, and its result is lost";

/// The jobs of a run that the daemon has found on disk.
#[derive(Clone, Debug, Default)]
pub struct FoundJobs {
    /// They have started, and may have ended.
    pub started: Vec<JobName>,
    /// They are certain not to have started.
    pub reserved: Vec<JobName>,
}

/// What a call has done with a job, besides giving its result.
#[derive(Clone, Debug, PartialEq)]
pub enum JobReport {
    /// The call's command goes on, and its result has shown `read_bytes` of the output.
    Detached {
        read_bytes: u64,
        /// The model asked for `background`, so the job has an input, and later calls expect it to be running.
        is_asked_for: bool,
    },
    /// The result shows the job's output up to `read_bytes`, and its ending if it has one.
    Read { job: CallId, read_bytes: u64, ending: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BackgroundJob {
    /// The start of its shell line.
    command: String,
    started_at_ms: i64,
    has_input: bool,
    is_confined: bool,
    /// The model has meant to wait for it, and has not been reminded of it since.
    is_awaited: bool,
    /// Its turn is over, so its output is gone. It stays only until the model is told of its end.
    is_dropped: bool,
    /// How much of its output the model has been shown.
    read_bytes: u64,
    /// How it has ended, if it has.
    ending: Option<String>,
    /// The model has been told of that.
    is_told: bool,
}

/// A run's background jobs, by the calls that started them. One stays until the model has read its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Jobs {
    by_call: BTreeMap<CallId, BackgroundJob>,
    has_had_one: bool,
    /// The worktree's set-up command has yet to be started or passed over.
    is_setup_due: bool,
}

impl Jobs {
    pub fn new(is_setup_due: bool) -> Self {
        Self { is_setup_due, ..Self::default() }
    }

    /// Forgets the jobs of the worktree that the run has left.
    pub fn start_in_new_worktree(&mut self, is_setup_due: bool) {
        self.drop_all();
        self.is_setup_due = is_setup_due;
    }

    /// Whether the model has ever started one.
    pub fn has_had_one(&self) -> bool {
        self.has_had_one
    }

    fn running(&self) -> impl Iterator<Item = (CallId, &BackgroundJob)> {
        self.by_call.iter().filter(|(_, job)| job.ending.is_none()).map(|(call, job)| (*call, job))
    }

    pub fn summaries(&self) -> Vec<JobSummary> {
        let summary = |(job, about): (CallId, &BackgroundJob)| JobSummary {
            job,
            command: about.command.clone(),
            started_at: about.started_at_ms / 1000,
        };
        self.running().map(summary).collect()
    }

    pub fn start(&mut self, job: CallId, command: &str, has_input: bool, is_confined: bool, at_ms: i64) {
        let started = BackgroundJob {
            command: command.to_owned(),
            started_at_ms: at_ms,
            has_input,
            is_confined,
            is_awaited: !has_input && job != SETUP_JOB,
            is_dropped: false,
            read_bytes: 0,
            ending: None,
            is_told: false,
        };
        self.by_call.insert(job, started);
        if job == SETUP_JOB {
            self.is_setup_due = false;
        } else {
            self.has_had_one = true;
        }

        let ended: Vec<_> =
            self.by_call.iter().filter(|(_, job)| job.ending.is_some()).map(|(call, _)| *call).collect();
        for oldest in &ended[..ended.len().saturating_sub(MAX_ENDED_JOBS)] {
            self.by_call.remove(oldest);
        }
    }

    pub fn skip_setup(&mut self) {
        self.is_setup_due = false;
    }

    pub fn note_read(&mut self, job: CallId, read_bytes: u64) {
        if let Some(job) = self.by_call.get_mut(&job) {
            job.read_bytes = job.read_bytes.max(read_bytes);
        }
    }

    pub fn end(&mut self, job: CallId, ending: &str) {
        if let Some(job) = self.by_call.get_mut(&job) {
            job.ending = Some(ending.to_owned());
        }
    }

    /// Returns what the model is told of the job's end.
    pub fn tell(&mut self, call: CallId) -> Option<String> {
        let job = self.by_call.get_mut(&call)?;
        job.is_told = true;
        let BackgroundJob { command, ending, is_dropped, .. } = &*job;
        let ending = ending.as_deref()?;
        if call != SETUP_JOB && !is_dropped {
            return Some(format!(
                "[System] Job {call} (`{command}`) has ended: {ending}. read_job gives its last output."
            ));
        }
        let note = if call == SETUP_JOB {
            format!("[System] The project's set-up command `{command}` has run in this worktree: {ending}")
        } else {
            format!("[System] Job {call} (`{command}`) has ended: {ending}.")
        };
        self.by_call.remove(&call);
        Some(note)
    }

    pub fn close_input(&mut self, job: CallId) {
        if let Some(job) = self.by_call.get_mut(&job) {
            job.has_input = false;
        }
    }

    pub fn note_reminder(&mut self) {
        for job in self.by_call.values_mut() {
            job.is_awaited = false;
        }
    }

    /// The jobs whose output can still be read.
    fn held(&self) -> impl Iterator<Item = (CallId, &BackgroundJob)> {
        self.by_call.iter().filter(|(_, job)| !job.is_dropped).map(|(call, job)| (*call, job))
    }

    pub fn close(&mut self, job: CallId) {
        self.by_call.remove(&job);
    }

    /// Gives up the output of all jobs. The next turn's model is still told of those that it thinks are running.
    pub fn drop_all(&mut self) {
        self.by_call.retain(|_, job| job.ending.is_some() && !job.is_told);
        for job in self.by_call.values_mut() {
            job.is_dropped = true;
        }
    }
}

impl Run {
    /// The background jobs that run, as far as the journal shows.
    pub fn running_jobs(&self) -> Vec<CallId> {
        self.jobs().running().map(|(call, _)| call).collect()
    }

    /// Whether a call runs as a job, so that it outlasts a restart of the daemon.
    pub fn runs_as_job(&self, call: CallId) -> bool {
        matches!(self.resolve_call(call), ToolKind::Local(ToolClass::Command))
    }

    /// Whether the run still needs this job, be it only for its output.
    pub fn holds_job(&self, name: JobName) -> bool {
        match name {
            JobName::Call(call) => {
                let is_in_flight = self.pending_call(call).is_some_and(|pending| pending.progress == Progress::Started);
                is_in_flight || self.jobs().held().any(|(job, _)| job == call)
            }
            JobName::Agent(_) => self.external().job() == Some(name),
            JobName::Hook(number) => self.running_hooks().is_some_and(|(_, jobs)| jobs.contains(&number)),
            JobName::Check(_) => self.check_job() == Some(name),
            // It lasts while the run has work, which only the daemon knows.
            JobName::Cell => true,
        }
    }

    pub fn has_unconfined_job(&self) -> bool {
        self.jobs().running().any(|(_, job)| !job.is_confined)
    }

    /// What the model is told when it stops while a command that it has meant to wait for is still running.
    pub(crate) fn reminder_of_command(&self) -> Option<String> {
        let awaited: Vec<_> = self.jobs().running().filter(|(_, job)| job.is_awaited).collect();
        if awaited.is_empty() || self.launch().keep_jobs {
            return None;
        }
        let jobs: Vec<_> = awaited.iter().map(|(call, job)| format!("job {call} (`{}`)", job.command)).collect();
        Some(format!(
            "Still running: {}. The end of your turn would stop that halfway. Wait for it with read_job and \
             `wait_secs`, or end it with stop_job.",
            jobs.join(", ")
        ))
    }

    /// Whether a command that outlasts its wait may go on in the background.
    pub fn has_room_for_job(&self) -> bool {
        self.jobs().running().count() < MAX_RUNNING_JOBS
    }

    /// Whether a message is waiting which the model would read as soon as the calls in flight let it.
    pub fn has_message_for_model(&self) -> bool {
        self.hold().is_none() && self.takes_messages() && self.has_calls_left()
    }

    /// Whether the run's jobs go on after a turn that ends for this reason.
    pub(crate) fn keeps_jobs_after(&self, reason: EndReason) -> bool {
        self.launch().keep_jobs && reason != EndReason::Cancelled
    }

    /// Puts off a step that would end the turn until its jobs have ended.
    pub(crate) fn after_jobs(&self, step: Step) -> Step {
        let Step::Emit(events) = &step else { return step };
        let ends_jobs =
            |event: &Event| matches!(event, Event::TurnEnded { reason, .. } if !self.keeps_jobs_after(*reason));
        if self.jobs().running().next().is_some() && events.iter().any(ends_jobs) {
            return Step::Need(Need::JobsEnd);
        }
        step
    }

    pub(crate) fn take_job_ending(&self, job: CallId, ending: String) -> Vec<Event> {
        match self.jobs().running().find(|(call, _)| *call == job) {
            Some((_, running)) => vec![Event::JobEnded { job, command: running.command.clone(), ending }],
            None => Vec::new(),
        }
    }

    /// Tells the model of the jobs that have ended since its last reply.
    pub(crate) fn note_ended_jobs(&self) -> Option<Vec<Event>> {
        let untold = self.jobs().by_call.iter().filter(|(_, job)| job.ending.is_some() && !job.is_told);
        let events: Vec<_> = untold.map(|(job, _)| Event::JobNoted { job: *job }).collect();
        if events.is_empty() { None } else { Some(events) }
    }

    /// Ends the jobs of a turn that an input ends at once, so that [`Self::after_jobs`] cannot wait for them.
    pub(crate) fn end_jobs_with_turn(&self, reason: EndReason) -> Vec<Event> {
        let mut events = Vec::new();
        if !self.keeps_jobs_after(reason) {
            for job in self.running_jobs() {
                events.extend(self.take_job_ending(job, "it was stopped, because the turn ended".into()));
            }
        }
        events
    }

    /// Ends the jobs that the user has kept beyond their turn, and gives up their output.
    pub(crate) fn cancel_kept_jobs(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for job in self.running_jobs() {
            events.extend(self.take_job_ending(job, "the user stopped it".into()));
        }
        if self.jobs().held().next().is_some() {
            events.push(Event::JobsDropped);
        }
        events
    }

    /// Whether a new daemon goes on with this job. It does not start one that the user has cancelled meanwhile.
    pub(crate) fn takes_up(&self, name: JobName, found: &FoundJobs) -> bool {
        found.started.contains(&name) || (found.reserved.contains(&name) && !self.is_cancelling())
    }

    /// Accounts for the background jobs after a restart.
    pub(crate) fn recover_jobs(&self, found: &FoundJobs) -> Vec<Event> {
        let mut events = Vec::new();
        for job in self.running_jobs() {
            let name = JobName::Call(job);
            if job == SETUP_JOB && found.reserved.contains(&name) {
                if self.takes_up(name, found) {
                    events.push(Event::CallResumed { call: job });
                } else {
                    events.extend(self.take_job_ending(job, "it did not start".into()));
                }
            } else if !found.started.contains(&name) {
                events.extend(self.take_job_ending(job, LOST.into()));
            }
        }
        events
    }

    pub(crate) fn take_job_report(&self, call: CallId, result: CallResult, report: JobReport) -> Vec<Event> {
        let finished = self.take_result(call, result, Vec::new());
        let Some(pending) = self.pending_call(call).filter(|pending| pending.progress == Progress::Started) else {
            return finished;
        };
        let mut events = Vec::new();
        match report {
            JobReport::Detached { read_bytes, is_asked_for } => {
                let command = command_of(&pending.call);
                let confined = pending.confined;
                events.push(Event::JobStarted { job: call, command, has_input: is_asked_for, confined });
                events.push(Event::JobRead { job: call, read_bytes });
                events.extend(finished);
                if !is_asked_for {
                    events.extend(self.drop_calls_after(call));
                }
            }
            JobReport::Read { job, read_bytes, ending: None } => {
                let action = self.job_request(call).map(|request| request.action);
                if let Ok(JobAction::Write { close: true, .. }) = action {
                    events.push(Event::JobInputClosed { job });
                }
                events.push(Event::JobRead { job, read_bytes });
                events.extend(finished);
            }
            JobReport::Read { job, ending: Some(ending), .. } => {
                events.extend(self.take_job_ending(job, ending));
                events.push(Event::JobClosed { job });
                events.extend(finished);
            }
        }
        events
    }

    /// The other calls of the reply were written to run after this one has ended, so they do not run.
    fn drop_calls_after(&self, call: CallId) -> Vec<Event> {
        let why = format!("it did not run, because the command before it is still running as job {call}");
        let later = self.phase().pending().iter().filter(|pending| pending.call.id != call);
        later.map(|pending| Event::finished(&pending.call, CallResult::new(CallStatus::Cancelled, &why))).collect()
    }
}

fn command_of(call: &ToolCall) -> String {
    excerpt(call.arguments_value()["command"].as_str().unwrap_or_default(), KEPT_COMMAND_CHARS)
}
