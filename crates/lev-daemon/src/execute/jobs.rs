//! What a run is told of its jobs.

use lev_core::{FoundJobs, SETUP_JOB};
use lev_process::{Job, ProcessEnding, Supervisors};
use lev_protocol::{CallId, Error, ErrorCode, JobName, RunId};
use lev_tools::secrets::Secrets;
use lev_tools::{CommandEnding, last_words};

use crate::services::Services;

/// How much of the output of a set-up command that has failed is passed on.
const SETUP_OUTPUT_BYTES: usize = 2 << 10;

/// The jobs that a run has on disk.
pub(crate) fn found_jobs(supervisors: &Supervisors, run: &RunId) -> FoundJobs {
    let (started, reserved) =
        supervisors.job_names(run).into_iter().partition(|name| supervisors.job(run, *name).is_some());
    FoundJobs { started, reserved }
}

/// Reserves a job, before the commit that records its start.
pub(crate) fn reserve(services: &Services, run: &RunId, name: JobName, note: Option<&[u8]>) -> Result<(), Error> {
    services.supervisors.reserve(run, name, note).map_err(|error| {
        Error::new(ErrorCode::Storage, format!("cannot write in {}: {error}", services.home.jobs().display()))
    })
}

/// Waits for the end of a background job, and puts it into words. `was_stopped` says that lev has asked for it.
pub(crate) async fn describe_ending(call: CallId, job: &Job, was_stopped: bool, secrets: Secrets) -> String {
    let exit = job.wait().await;
    let has_failed = exit.ending != ProcessEnding::Exited(0);
    let ending = match CommandEnding::of(exit, None, was_stopped) {
        CommandEnding::Cancelled if call == SETUP_JOB => {
            "it was stopped early, so the worktree may not be ready".into()
        }
        CommandEnding::Cancelled => "it was stopped, because the turn ended".into(),
        ending => ending.summary(),
    };
    // No call can read the set-up command's output.
    if call == SETUP_JOB && has_failed {
        return format!("{ending}\n{}", last_words(job, secrets, SETUP_OUTPUT_BYTES)).trim_end().to_owned();
    }
    ending
}
