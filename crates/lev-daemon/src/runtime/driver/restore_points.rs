//! Takes a restore point before and after whatever the run does that may change files.
//!
//! Invariant: both are taken before the commit that records the start or the end of that work. So a new daemon which
//! finds work in flight can count on the first, and has yet to take the second. A point that fails stops nothing.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use lev_core::{FileWork, FilesEvent, Input};
use lev_protocol::{Error, JobName};

use super::{Driver, unless_cancelled};
use crate::services::restore_points::{SharedFolder, owners_of};

/// How long after its last trace some work may still have written, if no one saw it end.
const UNSEEN_WORK: Duration = Duration::from_secs(10);

impl Driver {
    /// Brings the run's span in line with the work that its next commit leaves in flight.
    pub(super) async fn follow_file_work(&mut self) {
        let points = &self.world.services.restore_points;
        let run = &self.transaction.run;
        let open_work = points.open_work(run.id());
        if open_work == run.file_work() || (run.is_at_work() && points.should_keep_span(run.id())) {
            return;
        }
        Box::pin(self.change_span(open_work)).await;
    }

    async fn change_span(&mut self, ended_work: Option<FileWork>) {
        let services = Arc::clone(&self.world.services);
        let points = &services.restore_points;
        let asked_at = Instant::now();
        if let Some(FileWork { call, .. }) = ended_work {
            // The folder stays in memory for the next span.
            self.working_folder();
            match points.close_span(self.transaction.run.id(), asked_at).await {
                Ok(paths) if paths.count() == 0 => {}
                Ok(paths) => self.transaction.report_as_earliest(Input::Files(FilesEvent::Changed { call, paths })),
                Err(error) => self.note_unrecorded(&error),
            }
        }
        if let Some(work) = self.transaction.run.file_work()
            && !points.are_off()
        {
            let folder = self.working_folder();
            if let Err(error) = points.open_span(&self.transaction.run, &folder, work, asked_at).await {
                self.note_unrecorded(&error);
            }
        }
    }

    /// Copies the folder for the first time, which may take long. Returns false if a cancel has come meanwhile.
    pub(super) async fn prepare_restore_points(&mut self) -> bool {
        if self.world.services.restore_points.are_off() || self.transaction.run.files().has_gap_in_turn() {
            return true;
        }
        let folder = self.working_folder();
        let baseline = folder.make_baseline(owners_of(&self.transaction.run));
        match unless_cancelled(&self.cancel_pending, baseline).await {
            None => return false,
            Some(Ok(())) => {}
            Some(Err(error)) => self.note_unrecorded(&error),
        }
        true
    }

    /// Opens the span of the work that an earlier daemon has left in flight. It comes before the run's recovery.
    pub(super) async fn take_up_file_work(&mut self) {
        let points = &self.world.services.restore_points;
        let run = &self.transaction.run;
        let Some(work) = run.file_work() else { return };
        if points.open_work(run.id()).is_some() || points.are_off() {
            return;
        }
        if let Err(error) = points.reopen_span(run, work, self.end_of_unseen_work()).await {
            self.note_unrecorded(&error);
        }
    }

    /// When the run's work in flight ended, unless a job of it is still running. The user may have worked on since.
    fn end_of_unseen_work(&self) -> Option<SystemTime> {
        let supervisors = &self.world.services.supervisors;
        let run = &self.transaction.run;
        let names = supervisors.job_names(run.id()).into_iter().filter(|name| *name != JobName::Cell);
        let jobs: Vec<_> = names.filter_map(|name| supervisors.job(run.id(), name)).collect();
        if jobs.iter().any(|job| job.exit().is_none()) {
            return None;
        }
        let last_event = SystemTime::UNIX_EPOCH + Duration::from_millis(run.updated_at_ms().cast_unsigned());
        let end_of = |job: &lev_process::Job| job.exited_at().unwrap_or(last_event + UNSEEN_WORK);
        // A call that has no job has died with the daemon.
        Some(jobs.iter().map(end_of).max().unwrap_or(last_event + UNSEEN_WORK).max(last_event))
    }

    /// The run's folder, which stays in memory for as long as this driver lives.
    pub(super) fn working_folder(&mut self) -> Arc<SharedFolder> {
        let points = &self.world.services.restore_points;
        Arc::clone(self.folder.get_or_insert_with(|| points.folder_of(&self.transaction.run)))
    }

    fn note_unrecorded(&mut self, error: &Error) {
        let event = self.transaction.run.files().unrecorded(error.sentence());
        self.transaction.report(Input::Files(event));
    }
}
