//! Runs the check of a run's goal, as a job of that run.
//!
//! Invariant: it has the confinement and the environment of the run's own commands. A job that an earlier daemon has
//! started is followed, and never started again.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lev_core::{CheckResult, CheckVerdict, Input, Run};
use lev_process::{Job, JobSpec, ProcessEnding, ProcessExit};
use lev_protocol::{Error, ErrorCode, JobName, RunId};
use lev_store::CallerContext;
use lev_tools::CommandEnding;
use lev_tools::secrets::Secrets;
use tokio::sync::oneshot;

use super::secrets;
use super::setup::RunSandbox;
use crate::services::Services;
use crate::services::limiter::Permit;
use crate::services::threads::blocking;

/// A check with all that it needs from its run, so that it can go on in a task of its own.
pub(super) struct CheckTask {
    services: Arc<Services>,
    run: RunId,
    name: JobName,
    command: JobSpec,
    /// It is absent if the run is not confined.
    sandbox: Option<Result<RunSandbox, Error>>,
    secrets: Secrets,
    /// Where an output is kept that is too long to be passed on.
    overflow: PathBuf,
}

impl CheckTask {
    pub fn prepare(services: &Arc<Services>, run: &Run, caller: &CallerContext) -> Result<Self, Error> {
        let (Some(goal), Some(name)) = (run.goal(), run.check_job()) else {
            return Err(Error::new(ErrorCode::NotFound, "the run has no check to run"));
        };
        let env = secrets::withhold(&services.config, &caller.env, run.is_confined());
        let timeout = Duration::from_millis(goal.timeout_ms);
        Ok(Self {
            services: Arc::clone(services),
            run: run.id().clone(),
            name,
            command: lev_tools::check_spec(goal.command.clone(), &run.launch().workdir, &env, timeout),
            sandbox: if run.is_confined() { Some(RunSandbox::of(services, run, &caller.env)) } else { None },
            secrets: secrets::of(&services.config, &caller.env),
            overflow: services.home.run(run.id()).results().join(format!("{name}.txt")),
        })
    }

    async fn run_to_end(self, stopped: oneshot::Receiver<()>) -> CheckResult {
        let job = match self.start_or_follow().await {
            Ok(job) => job,
            Err(why) => return CheckResult::bare(CheckVerdict::NotStarted, why),
        };
        let was_stopped = tokio::select! {
            biased;
            _ = job.wait() => false,
            _ = stopped => true,
        };
        if was_stopped {
            job.stop();
        }
        let mut result = judge(job.wait().await, self.command.timeout, was_stopped);

        let Self { services, run, secrets, overflow, .. } = self;
        result.output = blocking(move || lev_tools::check_output(&job, secrets, overflow)).await.unwrap_or_default();
        for note in services.cells.after_command(&run).await {
            result.output = format!("{}\n[lev: {note}]", result.output.trim_end());
        }
        result
    }

    async fn start_or_follow(&self) -> Result<Job, String> {
        // A job that is running needs its cell served too, but it is followed even if that fails.
        let confinement = match &self.sandbox {
            Some(Ok(sandbox)) => Some(sandbox.enter(&self.services).await),
            Some(Err(error)) => Some(Err(error.sentence())),
            None => None,
        };
        let supervisors = &self.services.supervisors;
        if let Some(job) = supervisors.job(&self.run, self.name) {
            return Ok(job);
        }
        let command = JobSpec { confinement: confinement.transpose()?.map(Box::new), ..self.command.clone() };
        let started = supervisors.start_job(&self.run, self.name, command).await;
        started.map_err(|error| format!("cannot start a command in {}: {error}", self.command.workdir.display()))
    }
}

/// Runs the check until it ends or the sender of `stopped` is dropped, and returns the report for the run.
pub(super) async fn run(
    task: Result<CheckTask, Error>,
    stopped: oneshot::Receiver<()>,
    _permit: Option<Permit>,
) -> Input {
    let result = match task {
        Ok(task) => {
            let ended = AssertUnwindSafe(task.run_to_end(stopped)).catch_unwind().await;
            ended.unwrap_or_else(|_| CheckResult::lost("lev broke down while it ran; daemon.log has the details"))
        }
        Err(error) => CheckResult::bare(CheckVerdict::NotStarted, error.sentence()),
    };
    Input::CheckReturned(result)
}

/// What a check's exit says about the goal. `was_stopped` says that lev has asked for the end.
fn judge(exit: ProcessExit, timeout: Option<Duration>, was_stopped: bool) -> CheckResult {
    // Unlike the other ways of being cut short, this one would happen again.
    let has_printed_too_much = exit.ending == ProcessEnding::OutputOverLimit;
    let ending = CommandEnding::of(exit, timeout.map(|timeout| timeout.as_secs_f64()), was_stopped);
    match ending {
        CommandEnding::Exited { code, .. } => {
            let verdict = if code == 0 { CheckVerdict::Passed } else { CheckVerdict::Failed };
            CheckResult { exit_code: Some(code), ..CheckResult::bare(verdict, ending.summary()) }
        }
        CommandEnding::Signalled(_) | CommandEnding::TimedOut { .. } => {
            CheckResult::bare(CheckVerdict::Failed, ending.summary())
        }
        CommandEnding::NotStarted(_) => CheckResult::bare(CheckVerdict::NotStarted, ending.summary()),
        CommandEnding::CutShort(why) if has_printed_too_much => CheckResult::bare(CheckVerdict::Failed, why),
        CommandEnding::CutShort(why) => CheckResult::lost(why),
        CommandEnding::Cancelled | CommandEnding::Detached { .. } => {
            CheckResult::bare(CheckVerdict::Stopped, "lev stopped it")
        }
    }
}
