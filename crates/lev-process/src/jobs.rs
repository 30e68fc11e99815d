//! The daemon's table of jobs: how they are reserved, started, taken up after a restart and removed.
//!
//! A run's job is reserved before the commit that records its start, and removed after the commit of its result. So
//! whenever the journal shows a job as started, its [folder](folder) tells how far it has come.
//!
//! Invariant: a program starts at most once in a folder.

pub(crate) mod folder;
pub(crate) mod job;
pub(crate) mod order;
pub(crate) mod output;
pub(crate) mod spool;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use lev_protocol::{JobName, RunId};
use tokio::task::JoinSet;

use crate::supervisor::JOB;
use crate::supervisors::send_request;
use crate::{Job, JobSpec, Owner, Supervisors};
use folder::JobFolder;
use job::Supervisor;
use order::JobOrder;

/// The jobs that runs have, by run and name.
#[derive(Default)]
pub(crate) struct JobTable {
    /// A job that is reserved and has not started has no handle.
    by_run: HashMap<RunId, BTreeMap<JobName, Option<Job>>>,
    /// The daemon is ending every job, so none may start.
    is_closed: bool,
}

impl Supervisors {
    fn table(&self) -> MutexGuard<'_, JobTable> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn folder_of(&self, run: &RunId, name: JobName) -> JobFolder {
        JobFolder::at(self.jobs_folder.join(format!("{run}.{name}")))
    }

    fn enter(&self, run: &RunId, name: JobName, job: Option<Job>) {
        self.table().by_run.entry(run.clone()).or_default().insert(name, job);
    }

    /// Makes the folder of a job that is about to be recorded as started. It keeps `note` for the next daemon.
    pub fn reserve(&self, run: &RunId, name: JobName, note: Option<&[u8]>) -> io::Result<()> {
        if self.job(run, name).is_some() {
            return Err(io::Error::other("an earlier job of this name has not been removed"));
        }
        self.folder_of(run, name).create(note)?;
        self.enter(run, name, None);
        Ok(())
    }

    /// The note with which a job was reserved.
    pub fn note(&self, run: &RunId, name: JobName) -> io::Result<Vec<u8>> {
        self.folder_of(run, name).note()
    }

    /// The run's jobs, both those that have started and those that are only reserved.
    pub fn job_names(&self, run: &RunId) -> Vec<JobName> {
        self.table().by_run.get(run).map(|jobs| jobs.keys().copied().collect()).unwrap_or_default()
    }

    /// A job that has started, whether or not it still runs.
    pub fn job(&self, run: &RunId, name: JobName) -> Option<Job> {
        self.table().by_run.get(run)?.get(&name)?.clone()
    }

    /// A job that has started and has not ended.
    pub fn running_job(&self, run: &RunId, name: JobName) -> Option<Job> {
        self.job(run, name).filter(|job| job.exit().is_none())
    }

    /// Starts a job that has been reserved. Whatever descends from it counts as a command of `run`.
    pub async fn start_job(&self, run: &RunId, name: JobName, spec: JobSpec) -> io::Result<Job> {
        let folder = self.folder_of(run, name);
        let order = JobOrder::new(spec, &folder, self.linger());
        let launched = {
            let mut table = self.table();
            if table.is_closed {
                None
            } else {
                let (job, input) = self.launch(&folder, Owner::Run(run.clone()), &order, false)?;
                table.by_run.entry(run.clone()).or_default().insert(name, Some(job.clone()));
                Some((job, input))
            }
        };
        // The next daemon finds the folder unused, and starts the job.
        let Some((job, input)) = launched else { return std::future::pending().await };
        // A supervisor that does not take its order has gone, which the job reports.
        let _ = send_request(input, &order).await;
        Ok(job)
    }

    /// Starts a job that no daemon takes up. It ends, and its folder goes, when the last handle is dropped.
    pub async fn start_transient_job(&self, owner: Owner, spec: JobSpec) -> io::Result<Job> {
        let folder = JobFolder::at(self.jobs_folder.join(format!("transient-{}", uuid::Uuid::new_v4().simple())));
        folder.create(None)?;
        folder.write_owner(&owner)?;
        let order = JobOrder::new(spec, &folder, Duration::ZERO);
        let (job, input) = self.launch(&folder, owner, &order, true).inspect_err(|_| folder.remove())?;
        let _ = send_request(input, &order).await;
        Ok(job)
    }

    /// Starts a supervisor that holds the folder's lock and its socket. It does nothing until it has read its order
    /// from the pipe that is returned.
    fn launch(
        &self,
        folder: &JobFolder,
        owner: Owner,
        order: &JobOrder,
        is_transient: bool,
    ) -> io::Result<(Job, tokio::process::ChildStdin)> {
        let lock = folder.lock()?;
        let listener = folder.listen()?;
        let connection = folder.connect()?;

        let mut command = self.command(JOB);
        command.current_dir(&order.spec.workdir).stdout(OwnedFd::from(listener)).stderr(lock);
        let mut child = command.spawn()?;
        // It holds our copies of the lock and the socket.
        drop(command);
        let (Some(pid), Some(input)) = (child.id(), child.stdin.take()) else {
            return Err(io::Error::other("the supervisor has no pipe"));
        };
        let registration = self.register(pid, owner);
        folder.write_pid(pid)?;

        let supervisor = Supervisor { pid, child: Some(child), connection, _registration: registration };
        Ok((Job::watch(folder.clone(), supervisor, is_transient), input))
    }

    /// Ends a job if it still runs, and removes its folder.
    pub async fn remove_job(&self, run: &RunId, name: JobName) {
        if let Some(job) = self.job(run, name) {
            job.stop();
            job.wait().await;
        }
        self.folder_of(run, name).remove();

        let mut table = self.table();
        let Some(jobs) = table.by_run.get_mut(run) else { return };
        jobs.remove(&name);
        if jobs.is_empty() {
            table.by_run.remove(run);
        }
    }

    /// Ends and removes all of a run's jobs.
    pub async fn remove_jobs(&self, run: &RunId) {
        for name in self.job_names(run) {
            self.remove_job(run, name).await;
        }
    }

    /// Ends every job, for a daemon that stops on purpose. Their folders stay, so that the next daemon can tell what
    /// became of each.
    pub async fn end_all_jobs(&self) {
        let jobs: Vec<Job> = {
            let mut table = self.table();
            table.is_closed = true;
            table.by_run.values().flat_map(|jobs| jobs.values().flatten().cloned()).collect()
        };
        for job in &jobs {
            job.shut_down();
        }
        for job in jobs {
            job.wait().await;
        }
    }

    /// The run whose job, left by an earlier daemon, this very process descends from.
    pub fn enclosing_job(&self) -> Option<RunId> {
        let lineage = crate::tree::lineage(std::process::id()).ok()?;
        let is_above = |folder: &JobFolder| folder.live_pid().is_some_and(|pid| lineage.contains(&pid));
        let folder = JobFolder::all_in(&self.jobs_folder).into_iter().find(is_above)?;
        Some(folder.identity()?.0)
    }

    /// Takes up the jobs that an earlier daemon has left, and returns their runs. Call it before any client is served,
    /// or their commands would be taken for the user.
    pub async fn adopt_jobs(&self) -> Vec<RunId> {
        let mut greetings = JoinSet::new();
        for folder in JobFolder::all_in(&self.jobs_folder) {
            let registration = folder.live_pid().map(|pid| (pid, self.register(pid, folder.owner())));
            greetings.spawn(async move {
                let mut supervisor = None;
                if let Some((pid, registration)) = registration {
                    supervisor = Supervisor::greet(&folder, pid, registration).await;
                }
                (folder, supervisor)
            });
        }

        for (folder, supervisor) in greetings.join_all().await {
            match (folder.identity(), supervisor) {
                (Some((run, name)), Some(supervisor)) => {
                    self.enter(&run, name, Some(Job::watch(folder, supervisor, false)));
                }
                (Some((run, name)), None) if folder.is_unused() => self.enter(&run, name, None),
                (Some((run, name)), None) => self.enter(&run, name, Some(Job::ended(folder))),
                // Dropping the handle ends it.
                (None, Some(supervisor)) => drop(Job::watch(folder, supervisor, true)),
                (None, None) => folder.remove(),
            }
        }
        self.table().by_run.keys().cloned().collect()
    }
}
