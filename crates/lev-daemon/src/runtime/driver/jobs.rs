//! The driver's part in a run's jobs and its cell.
//!
//! A background job needs no driver while it runs. Its end wakes the run, which then looks at all its jobs.
//!
//! Invariant: a job is removed only when the committed run no longer holds it.

use std::sync::Arc;

use lev_core::{Input, ProjectTrust, SETUP_JOB};
use lev_process::Job;
use lev_protocol::{CallId, Env, Error, JobName, Limit, RunStatus};
use lev_tools::WaitSignals;

use super::Driver;
use super::needs::Supply;
use crate::execute::{jobs, secrets, setup};
use crate::services::clock::now_ms;
use crate::services::limiter::Resource;
use crate::spawn::delegation;

impl Driver {
    fn job(&self, call: CallId) -> Option<Job> {
        self.world.services.supervisors.job(self.transaction.run.id(), JobName::Call(call))
    }

    /// Tells a run that has just been loaded which of its jobs there are, and how long they have worked unwatched.
    pub(super) fn recover(&mut self) {
        let supervisors = &self.world.services.supervisors;
        let run = &self.transaction.run;
        let found = jobs::found_jobs(supervisors, run.id());
        let background: Vec<_> = run.running_jobs().into_iter().map(JobName::Call).collect();
        let is_awaited = |name: &JobName| *name != JobName::Cell && !background.contains(name) && run.holds_job(*name);
        let is_running = |name: &JobName| supervisors.running_job(run.id(), *name).is_some();
        let mut unwatched_ms = 0;
        if run.status() == RunStatus::Running && found.started.iter().any(|name| is_awaited(name) && is_running(name)) {
            unwatched_ms = u64::try_from(now_ms() - run.updated_at_ms()).unwrap_or_default();
        }

        self.transaction.report(Input::Recover(found));
        if self.transaction.run.budget().max_time_ms.is_some() {
            self.transaction.report(Input::Worked { ms: unwatched_ms });
        }
    }

    /// Brings the jobs in line with the run, whose events must all be committed.
    pub(super) async fn follow_jobs(&mut self) {
        let run = &self.transaction.run;
        let services = &self.world.services;
        let is_held = run.waits_for_host();
        self.in_flight.signal(WaitSignals { has_message: run.has_message_for_model(), is_held });

        // At the limit on time nothing may work on.
        let is_frozen = run.waiting_on().is_some_and(|waiting| waiting.limit == Some(Limit::Time));
        if self.are_jobs_frozen.replace(is_frozen) != Some(is_frozen) {
            for job in run.running_jobs().into_iter().filter_map(|call| self.job(call)) {
                job.set_frozen(is_frozen);
            }
        }

        let names = services.supervisors.job_names(run.id());
        if !is_held && names.contains(&JobName::Cell) {
            services.cells.recheck_hosts(run.id());
        }
        for name in names {
            if !run.holds_job(name) {
                Box::pin(services.supervisors.remove_job(run.id(), name)).await;
            } else if let JobName::Call(_) | JobName::Check(_) = name
                && let Some(job) = services.supervisors.job(run.id(), name)
            {
                job.hold_timeout(is_held || is_frozen);
            }
        }
        for job in run.running_jobs().into_iter().filter_map(|call| self.job(call)).filter(Job::claim) {
            let world = Arc::clone(&self.world);
            let id = run.id().clone();
            tokio::spawn(async move {
                job.wait().await;
                world.wake(&id);
            });
        }
    }

    /// Tells the run of its background jobs that have ended.
    pub(super) async fn report_ended_jobs(&mut self) {
        for call in self.transaction.run.running_jobs() {
            // One that has no handle is a set-up command, which is still starting if anything is in flight.
            let has_ended = self.job(call).map_or(self.in_flight.is_idle(), |job| job.exit().is_some());
            if has_ended {
                Box::pin(self.report_ending(call, false)).await;
            }
        }
    }

    /// Stops the run's background jobs, and tells it of their end.
    pub(super) async fn end_jobs(&mut self) {
        self.report_ended_jobs().await;
        let running = self.transaction.run.running_jobs();
        for job in running.iter().filter_map(|call| self.job(*call)) {
            job.stop();
        }
        for call in running {
            Box::pin(self.report_ending(call, true)).await;
        }
    }

    async fn report_ending(&mut self, call: CallId, was_stopped: bool) {
        let env = self.caller_env().await;
        let ending = match self.job(call) {
            Some(job) => {
                let secrets = secrets::of(&self.world.services.config, &env);
                jobs::describe_ending(call, &job, was_stopped, secrets).await
            }
            None => "it did not start".into(),
        };
        self.report_cell_notes().await;
        self.transaction.report(Input::JobEnded { job: call, ending });
    }

    /// Brings the run's new commits out of its cell, and tells the user what they should know of the cell.
    pub(super) async fn report_cell_notes(&mut self) {
        for note in Box::pin(self.world.services.cells.after_command(self.transaction.run.id())).await {
            self.transaction.report(Input::Notice(note));
        }
    }

    /// A run whose turn has ended has no environment stored, and then the daemon's own stands in.
    async fn caller_env(&mut self) -> Env {
        let caller = self.in_flight.caller_context(&self.world.services.store, &self.transaction.run).await;
        match caller {
            Ok(caller) if !caller.env.0.is_empty() => caller.env.clone(),
            Ok(_) | Err(_) => Env::capture(),
        }
    }

    /// Serves the cell in which an earlier daemon has left background jobs. A call in flight does that by itself.
    pub(super) async fn take_up_cell(&mut self) {
        let services = Arc::clone(&self.world.services);
        let id = self.transaction.run.id().clone();
        let has_jobs = !self.transaction.run.running_jobs().is_empty();
        if !has_jobs || services.cells.has(&id) || services.supervisors.job(&id, JobName::Cell).is_none() {
            return;
        }
        let env = self.caller_env().await;
        let entered = match setup::cell_order(&services, &self.transaction.run, &env) {
            Ok(order) => services.cells.enter(order).await,
            Err(error) => Err(error.message),
        };
        if let Err(why) = entered {
            tracing::warn!("cannot take up the sandbox of run {id}: {why}");
        }
    }

    /// Ends the cell of a run that has nothing in flight, unless it is about to go on.
    pub(super) async fn release_idle_cell(&mut self) {
        let run = &self.transaction.run;
        if run.status() == RunStatus::Running {
            return;
        }
        let cells = &self.world.services.cells;
        // The jobs that a cancel has ended may have left commits.
        for note in cells.after_command(run.id()).await {
            tracing::warn!("run {}: {note}", run.id());
        }
        cells.release(run.id()).await;
    }

    /// Lets the worktree's set-up command start, if it is trusted and there is room.
    pub(super) async fn admit_setup(&mut self) -> Result<Supply, Error> {
        let services = Arc::clone(&self.world.services);
        let run = &self.transaction.run;
        let caller = self.in_flight.caller_context(&services.store, run).await?;
        let check = async {
            if run.is_external() {
                delegation::create_worktree(run, &caller.env).await?;
            }
            setup::check(&services, run, &caller.env).await
        };
        let trust = check.await.map_err(|error| error.sentence());
        if trust == Ok(ProjectTrust::Granted) {
            if !self.hold_permit(Resource::of_commands(run)) {
                return Ok(Supply::AwaitMessage);
            }
            jobs::reserve(&services, self.transaction.run.id(), JobName::Call(SETUP_JOB), None)?;
        }
        Ok(Supply::Given(Input::SetupChecked(trust)))
    }
}
