//! Takes a restore point before and after whatever a run does that may change files.
//!
//! Invariant: both are taken before the commit that records the start or the end of that work. So a new daemon which
//! finds work in flight can count on the first, and has yet to take the second. A point that fails stops nothing.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use lev_core::{FileWork, FilesEvent, Input, Run};
use lev_process::{Job, Supervisors};
use lev_protocol::{Error, JobName};

use crate::services::Services;
use crate::services::clock::system_time;
use crate::services::restore_points::{RestorePoints, SharedFolder};
use crate::services::transaction::RunTransaction;

/// How long after the run's last event its work may still have written, if no one saw it end.
const UNSEEN_WORK: Duration = Duration::from_secs(10);

/// One driver's part in restore points. It keeps the run's folder in memory from the first one on.
#[derive(Default)]
pub(super) struct PointTaker {
    folder: Option<Arc<SharedFolder>>,
}

impl PointTaker {
    /// Brings the run's span in line with the work that its next commit leaves in flight.
    pub async fn follow_work(&mut self, points: &RestorePoints, transaction: &mut RunTransaction) {
        let run = &transaction.run;
        let open_work = points.open_work(run.id());
        if open_work == run.file_work() || (run.is_at_work() && points.should_keep_span(run.id())) {
            return;
        }
        Box::pin(self.change_span(points, transaction, open_work)).await;
    }

    async fn change_span(&mut self, points: &RestorePoints, transaction: &mut RunTransaction, ended: Option<FileWork>) {
        let asked_at = Instant::now();
        let folder = self.folder(points, &transaction.run);
        if let Some(FileWork { call, .. }) = ended {
            match points.close_span(transaction.run.id(), asked_at).await {
                Ok(paths) if paths.count() == 0 => {}
                Ok(paths) => transaction.report_as_earliest(Input::Files(FilesEvent::Changed { call, paths })),
                Err(error) => note_unrecorded(transaction, &error),
            }
        }
        if let Some(work) = transaction.run.file_work()
            && !points.are_off()
            && let Err(error) = points.open_span(&transaction.run, &folder, work, asked_at).await
        {
            note_unrecorded(transaction, &error);
        }
    }

    /// Copies the folder for the first time, which may take long. It is safe to cancel.
    pub async fn make_baseline(&mut self, points: &RestorePoints, transaction: &mut RunTransaction) {
        let run = &transaction.run;
        if points.are_off() || run.files().has_gap_in_turn() {
            return;
        }
        if let Err(error) = self.folder(points, run).make_baseline(run).await {
            note_unrecorded(transaction, &error);
        }
    }

    fn folder(&mut self, points: &RestorePoints, run: &Run) -> Arc<SharedFolder> {
        Arc::clone(self.folder.get_or_insert_with(|| points.folder_of(run)))
    }
}

/// Opens the span of the work that an earlier daemon has left in flight. It comes before the run's recovery.
pub(super) async fn take_up_work(services: &Services, transaction: &mut RunTransaction) {
    let points = &services.restore_points;
    let run = &transaction.run;
    let Some(work) = run.file_work() else { return };
    if points.open_work(run.id()).is_some() || points.are_off() {
        return;
    }
    let end = UnseenEnd::of(&services.supervisors, run);
    let ended_at = match end {
        UnseenEnd::StillRunning => None,
        UnseenEnd::Known(time) | UnseenEnd::Guessed(time) => Some(time),
    };
    if let Err(error) = points.reopen_span(run, work, ended_at).await {
        note_unrecorded(transaction, &error);
    } else if let UnseenEnd::Guessed(_) = end {
        let why = "a command was lost while lev was stopped, and what it wrote last may be taken for yours".into();
        transaction.report(Input::Files(FilesEvent::Doubted { why }));
    }
}

/// When the work that a run had in flight ended. The user may have worked on since.
#[derive(Clone, Copy)]
enum UnseenEnd {
    StillRunning,
    Known(SystemTime),
    Guessed(SystemTime),
}

impl UnseenEnd {
    fn of(supervisors: &Supervisors, run: &Run) -> Self {
        let names =
            supervisors.job_names(run.id()).into_iter().filter(|name| *name != JobName::Cell && run.holds_job(*name));
        let jobs: Vec<_> = names.filter_map(|name| supervisors.job(run.id(), name)).collect();
        if jobs.iter().any(|job| job.exit().is_none()) {
            return Self::StillRunning;
        }
        let last_event = system_time(run.updated_at_ms());
        if let Some(booted_at) = booted_at().filter(|booted_at| *booted_at > last_event) {
            return Self::Known(booted_at);
        }
        let exits: Option<Vec<_>> = jobs.iter().map(Job::exited_at).collect();
        match exits.map(|exits| exits.into_iter().max()) {
            Some(Some(last_exit)) if last_exit >= last_event => Self::Known(last_exit),
            // The work was a call with no job, which has died with the daemon.
            Some(_) => Self::Known(last_event + UNSEEN_WORK),
            None => Self::Guessed(last_event + UNSEEN_WORK),
        }
    }
}

/// When this machine was started, if it tells.
fn booted_at() -> Option<SystemTime> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    let seconds = stat.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

fn note_unrecorded(transaction: &mut RunTransaction, error: &Error) {
    let event = transaction.run.files().unrecorded(error.sentence());
    transaction.report(Input::Files(event));
}
