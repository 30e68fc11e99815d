//! The task that a run has while it has work: its loop, its commits and its recovery.
//!
//! Invariant: commit, then act, then acknowledge. A driver never retires with a call in flight, so a call that the
//! journal shows as started, on a run that is being loaded, was left by an earlier daemon. A panic fails the driver's
//! own run and no other.

mod commands;
mod effects;
mod external;
mod files;
mod jobs;
mod needs;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use lev_core::{FoundJobs, Input};
use lev_protocol::{Error, ErrorCode, RunId};
use tokio::sync::{mpsc, watch};

use super::message::{Command, DriverMessage};
use super::restore_points::{self, PointTaker};
use super::world::World;
use crate::execute::in_flight::InFlight;
use crate::services::clock::now_ms;
use crate::services::limiter::Permit;
use crate::services::transaction::RunTransaction;

/// The wait before the journal is tried again, after it could not be written or read.
const STORAGE_RETRY: Duration = Duration::from_secs(2);

type Mailbox = mpsc::UnboundedReceiver<DriverMessage>;

/// Owns one run while it works. It feeds the run its inputs, commits the events, and starts the calls that they name.
struct Driver {
    world: Arc<World>,
    transaction: RunTransaction,
    in_flight: InFlight,
    mailbox: Mailbox,
    /// A cancel is in the mailbox, so nothing slow is worth waiting for.
    cancel_pending: watch::Sender<bool>,
    /// The run has needs that were put off, because a waiting message may change them.
    has_yielded: bool,
    /// Permits for the calls that the transaction starts.
    permits: Vec<Permit>,
    /// The transaction holds events whose commit failed, so the run must be loaded again.
    is_stale: bool,
    /// What this driver has last told the background jobs.
    are_jobs_frozen: Option<bool>,
    point_taker: PointTaker,
}

/// Loads a run and drives it until it has no more work. `first` is the message for which the driver was started.
pub(super) async fn drive(
    world: Arc<World>,
    id: RunId,
    first: DriverMessage,
    mailbox: Mailbox,
    cancel_pending: watch::Sender<bool>,
) {
    let run = match world.services.runs.load(&id).await {
        Ok(run) => run,
        Err(error) => {
            if error.code != ErrorCode::NotFound {
                tracing::error!("cannot load run {id}: {error}");
            }
            // No one could see or stop them. Only a journal that cannot be read just now may be read later.
            if error.code != ErrorCode::Storage {
                world.services.supervisors.remove_jobs(&id).await;
                world.services.mcp.release(&id);
            }
            first.refuse(&error);
            refuse_until_retired(&world, &id, mailbox, &error);
            return;
        }
    };
    let mut driver = Driver {
        world,
        transaction: RunTransaction::new(run),
        in_flight: InFlight::default(),
        mailbox,
        cancel_pending,
        has_yielded: false,
        permits: Vec::new(),
        is_stale: false,
        are_jobs_frozen: None,
        point_taker: PointTaker::default(),
    };
    Box::pin(restore_points::take_up_work(&driver.world.services, &mut driver.transaction)).await;
    driver.recover();

    let mut first = Some(first);
    while AssertUnwindSafe(driver.work(first.take())).catch_unwind().await.is_err() {
        Box::pin(driver.fail_after_panic()).await;
    }
}

fn refuse_until_retired(world: &World, id: &RunId, mut mailbox: Mailbox, error: &Error) {
    loop {
        while let Ok(message) = mailbox.try_recv() {
            message.refuse(error);
        }
        if world.retire(id, &mailbox) {
            return;
        }
    }
}

/// Returns `None`, and drops `work`, as soon as a cancel is in the mailbox.
async fn unless_cancelled<T>(cancel_pending: &watch::Sender<bool>, work: impl Future<Output = T>) -> Option<T> {
    let mut cancel_pending = cancel_pending.subscribe();
    tokio::select! {
        biased;
        _ = cancel_pending.wait_for(|is_pending| *is_pending) => None,
        done = work => Some(done),
    }
}

impl Driver {
    /// Works until the run has nothing in flight and the mailbox is empty.
    async fn work(&mut self, mut next: Option<DriverMessage>) {
        if !self.transaction.is_committed() {
            self.transaction.advance();
            self.commit_and_act().await;
        } else {
            self.follow_jobs().await;
        }
        Box::pin(self.take_up_cell()).await;
        loop {
            if let Some(message) = next.take() {
                self.handle_message(message).await;
            }
            if self.has_yielded && self.mailbox.is_empty() {
                self.step().await;
            }
            if self.in_flight.is_idle() {
                self.in_flight.kept_permit = None;
                Box::pin(self.release_idle_cell()).await;
                if !self.has_yielded && self.world.retire(self.transaction.run.id(), &self.mailbox) {
                    return;
                }
            }

            let permit_kept_until = self.in_flight.kept_permit.as_ref().map(|kept| kept.until);
            let time_left = self.in_flight.time_left();
            tokio::select! {
                biased;
                message = self.mailbox.recv() => next = message,
                Some(report) = self.in_flight.next_report() => self.handle_report(report).await,
                Some(()) = OptionFuture::from(permit_kept_until.map(tokio::time::sleep_until)) => {
                    self.in_flight.kept_permit = None;
                }
                Some(()) = OptionFuture::from(time_left.map(tokio::time::sleep)) => self.enforce_time_limit().await,
            }
        }
    }

    async fn handle_message(&mut self, message: DriverMessage) {
        match message {
            DriverMessage::Command(command, done) => {
                // Boxed, because its state is large and every driver would carry it.
                let outcome = Box::pin(self.execute(command)).await;
                let _ = done.send(outcome);
            }
            DriverMessage::Undo(request, done) => {
                let _ = done.send(Box::pin(self.undo(request)).await);
            }
            DriverMessage::Land(request, done) => {
                let _ = done.send(Box::pin(self.land(*request)).await);
            }
            DriverMessage::Permit(permit) => {
                self.permits.push(permit);
                self.step().await;
            }
            DriverMessage::Wake(_done) => self.step().await,
            DriverMessage::HostWanted(host, done) => {
                self.transaction.report(Input::HostWanted(host.clone()));
                self.step().await;
                let _ = done.send(self.transaction.run.host_verdict(&host));
            }
        }
        if self.is_stale {
            self.reload().await;
        }
    }

    async fn handle_report(&mut self, report: Input) {
        if let Input::AgentReported(report) = report {
            self.handle_agent_report(report).await;
        } else {
            self.report_and_step(report).await;
        }
    }

    async fn report_and_step(&mut self, report: Input) {
        if let Some(position) = self.in_flight.agent_position.take() {
            self.transaction.report(Input::AgentRead(position));
        }
        self.transaction.report(report);
        lev_protocol::faults::panic_if_asked("driver", &self.transaction.run.task());
        // Whatever else has finished meanwhile shares the commit.
        while let Some(report) = self.in_flight.ready_report() {
            self.transaction.report(report);
        }
        if let Some(tracker) = &self.in_flight.tracker {
            self.transaction.report(Input::Worked { ms: tracker.take_unrecorded_ms() });
        }
        self.step().await;
    }

    /// Takes the run as far as it can go now, commits that, and starts its calls.
    async fn step(&mut self) {
        self.meet_needs().await;
        if self.transaction.is_committed() {
            self.permits.clear();
        } else {
            self.commit_and_act().await;
        }
    }

    /// Commits the transaction, however long that takes, and acts on it. Results cannot be made again, so they are held
    /// until there is room for them. Meanwhile nothing starts.
    async fn commit_and_act(&mut self) {
        self.follow_file_work().await;
        let commit = self.transaction.take_commit(None);
        while let Err(error) = self.world.services.store.commit(Arc::clone(&commit)).await {
            assert!(error.code != ErrorCode::Internal, "these events can never be stored: {error}");
            self.wait_for_storage(&error).await;
            self.wake_later();
        }
        self.act(&commit).await;
    }

    /// Takes the restore points that are due before the next commit.
    async fn follow_file_work(&mut self) {
        self.point_taker.follow_work(&self.world.services.restore_points, &mut self.transaction).await;
    }

    /// Has the folder copied for its first restore point. Returns false if a cancel has come meanwhile.
    async fn prepare_restore_points(&mut self) -> bool {
        let baseline = self.point_taker.make_baseline(&self.world.services.restore_points, &mut self.transaction);
        unless_cancelled(&self.cancel_pending, baseline).await.is_some()
    }

    /// Pauses the run and stops what it has in flight, if the time budget has run out.
    async fn enforce_time_limit(&mut self) {
        let Some(tracker) = &self.in_flight.tracker else { return };
        // The limit may have been raised meanwhile.
        if tracker.time_left() != Some(Duration::ZERO) {
            return;
        }
        self.in_flight.stop_at_time_limit();
        if let Some((limit, why)) = self.in_flight.limit_reached() {
            self.report_and_step(Input::OverBudget(limit, why)).await;
        }
    }

    /// Stops what is in flight, fails the turn from what the journal holds, and cancels the run's children.
    async fn fail_after_panic(&mut self) {
        tracing::error!("the driver of run {} panicked", self.transaction.run.id());
        self.in_flight = InFlight::default();
        self.has_yielded = false;
        self.reload().await;

        if self.transaction.run.is_external() {
            self.transaction.report(Input::Recover(FoundJobs::default()));
        }
        let error = "lev broke down in this run; daemon.log has the details, and `lev msg` continues it";
        self.transaction.report(Input::BrokeDown(error.into()));
        if self.transaction.is_committed() {
            return;
        }
        self.commit_and_act().await;

        let id = self.transaction.run.id().clone();
        for child in self.world.services.runs.children(id).await.unwrap_or_default() {
            let _ = self.world.execute_on_tree(&child, Command::Cancel).await;
        }
    }

    /// Drops what is not committed, by loading the run again. The calls in flight are those of the committed state.
    async fn reload(&mut self) {
        self.permits.clear();
        let id = self.transaction.run.id().clone();
        loop {
            match self.world.services.runs.load(&id).await {
                Ok(run) => {
                    self.transaction = RunTransaction::new(run);
                    break;
                }
                Err(error) => self.wait_for_storage(&error).await,
            }
        }
        self.is_stale = false;
        Box::pin(self.follow_file_work()).await;
        self.wake_later();
    }

    /// Waits before the journal is tried again, and meanwhile refuses every message.
    async fn wait_for_storage(&mut self, error: &Error) {
        let until = tokio::time::Instant::now() + STORAGE_RETRY;
        while let Ok(Some(message)) = tokio::time::timeout_at(until, self.mailbox.recv()).await {
            message.refuse(error);
            self.cancel_pending.send_replace(false);
        }
    }

    /// Sets a timer, to make up for a permit or a wake that was refused.
    fn wake_later(&self) {
        let at_ms = now_ms() + 2 * STORAGE_RETRY.as_millis() as i64;
        self.world.services.timers.set(self.transaction.run.id(), Some(at_ms));
    }
}
