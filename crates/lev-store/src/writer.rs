//! The one thread that writes: it commits whatever is queued in one transaction.
//!
//! Invariant: an event reaches subscribers only after its commit, so a cursor never points at something a crash can
//! take back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use lev_core::{EVENT_VERSION, Event};
use lev_protocol::faults;
use lev_protocol::{Error, ErrorCode, Home, RunId, RunMeta, RunStatus};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::copies::MarkFile;
use crate::files::RunFiles;
use crate::projection::Projection;
use crate::schema::{UNFINISHED, WorldRow};
use crate::{
    Append, Channels, Journal, NewRun, OnCommit, StoreError, catch_panic, environments, file_error, moves, outbox,
    search, spending,
};

/// Keeps one transaction, and so the wait for it, short.
const MAX_JOBS_PER_COMMIT: usize = 512;
/// The time within which the kernel writes out the run files, which are not synced. A power failure can lose as much.
const WRITEBACK_MS: i64 = 120_000;

/// Where the outcome of a job goes.
type Done<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) enum Job {
    Commit(PendingCommit),
    Repair(RunId, Box<Projection>, Done<Option<RunMeta>>),
    /// Statements that add no events, and the sending of their outcome.
    Change(Box<dyn FnOnce(&mut Writer) + Send>),
    Close(oneshot::Sender<()>),
}

impl Job {
    pub fn change<T: Send + 'static>(
        statements: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        done: Done<T>,
    ) -> Self {
        Self::Change(Box::new(|writer| {
            let outcome = writer.write(|writer| Ok(statements(&writer.journal.connection)?));
            let _ = done.send(outcome.map_err(Error::from));
        }))
    }
}

/// Appends that are stored together or not at all.
pub(crate) struct PendingCommit {
    pub appends: Arc<[Append]>,
    pub done: Done<()>,
}

/// The state of the writer thread.
pub(crate) struct Writer {
    home: Home,
    journal: Journal,
    world: WorldRow,
    files: RunFiles,
    mark: MarkFile,
    on_commit: OnCommit,
    channels: Channels,
}

/// Starts the writer thread, and returns its queue.
pub(crate) fn start(
    home: &Home,
    journal: Journal,
    world: WorldRow,
    on_commit: OnCommit,
    channels: Channels,
) -> Result<mpsc::Sender<Job>, StoreError> {
    environments::create_folder(home)?;
    let mut writer = Writer {
        home: home.clone(),
        journal,
        world,
        files: RunFiles::new(home),
        mark: MarkFile::open(home),
        on_commit,
        channels,
    };
    let (jobs, queue) = mpsc::channel();
    let work = move || {
        if let Err(error) = writer.recover() {
            tracing::warn!("cannot check the run files: {error}");
        }
        writer.serve(&queue);
    };
    std::thread::Builder::new().name("journal-writer".into()).spawn(work).map_err(file_error(home.database()))?;
    Ok(jobs)
}

impl Writer {
    /// Finishes what the last daemon may have left half done.
    fn recover(&mut self) -> Result<(), StoreError> {
        // Where boots cannot be told apart, every start is taken for the first after one.
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let is_same_boot = !boot_id.is_empty() && boot_id == self.world.boot_id;
        let margin_ms = if is_same_boot { 0 } else { WRITEBACK_MS };
        for run in self.journal.runs_changed_lately(self.world.projected, margin_ms)? {
            self.files.rebuild_or_defer(&self.journal, &run);
        }
        self.world.boot_id = boot_id;
        environments::remove_stale(&self.home, &self.journal)
    }

    fn serve(&mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let first = match self.files.time_to_next_flush() {
                Some(wait) => queue.recv_timeout(wait),
                None => queue.recv().map_err(RecvTimeoutError::from),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }

            let mut commits = Vec::new();
            let mut closing = None;
            for job in first.into_iter().chain(queue.try_iter()).take(MAX_JOBS_PER_COMMIT) {
                match job {
                    Job::Commit(commit) => commits.push(commit),
                    Job::Repair(run, projection, done) => {
                        let outcome = catch_panic(|| self.files.rebuild(&self.journal, &run, *projection));
                        let _ = done.send(outcome.map_err(Error::from));
                    }
                    Job::Change(change) => change(self),
                    Job::Close(done) => closing = Some(done),
                }
            }
            if !commits.is_empty() {
                self.commit(commits);
            }

            if let Some(done) = closing {
                self.close();
                let _ = done.send(());
                return;
            }
            self.files.flush_if_due(&self.journal);
        }
    }

    /// Writes what was put off, and empties the write-ahead log, so that `world.db` alone is a whole copy.
    fn close(&mut self) {
        self.files.flush(&self.journal);
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        if let Err(error) = self.write(|writer| Ok(writer.journal.connection.execute_batch(sql)?)) {
            tracing::warn!("cannot fold world.db-wal into world.db: {error}");
        }
    }

    /// Does `work` unless the journal is known to be damaged, and takes note of any damage that it meets.
    fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.journal.health.require_undamaged()?;
        catch_panic(|| work(self)).map_err(|error| self.journal.health.note(error))
    }

    fn commit(&mut self, commits: Vec<PendingCommit>) {
        let appends = || commits.iter().flat_map(|commit| commit.appends.iter());
        let first_seq = self.world.head + 1;
        if self.files.are_current() {
            self.world.projected = self.world.head;
        }
        let stored = self.write(|writer| {
            environments::save(&writer.home, appends())?;
            writer.store(appends())
        });

        match stored {
            Ok(()) => {
                self.journal.health.record_commit(None);
                self.mark.set(self.world.head);
                faults::crash_if_asked();
                self.publish(commits, first_seq);
            }
            Err(error) => self.fail(commits, error),
        }
    }

    /// Updates the runs' files, tells the subscribers and then acknowledges, for each commit in turn.
    fn publish(&mut self, commits: Vec<PendingCommit>, first_seq: u64) {
        let mut seq = first_seq;
        for commit in commits {
            for append in commit.appends.iter() {
                if append.summary.status.is_finished() || append.deleted {
                    environments::remove(&self.home, append.summary.run_id.as_str());
                }
                self.files.project(&self.journal, append);
                let _ = catch_unwind(AssertUnwindSafe(|| (self.on_commit)(append, seq)));
                seq += append.events.len() as u64;
            }
            let _ = commit.done.send(Ok(()));
        }
    }

    fn fail(&mut self, commits: Vec<PendingCommit>, error: StoreError) {
        let is_a_runs_fault = matches!(error, StoreError::BrokeDown | StoreError::Record(_));
        if is_a_runs_fault && commits.len() > 1 {
            // That run must not hold the others back, so each is tried alone.
            for commit in commits {
                self.commit(vec![commit]);
            }
            return;
        }

        let mut error = Error::from(error);
        if is_a_runs_fault {
            error.code = ErrorCode::Internal;
        } else {
            self.journal.health.record_commit(Some(&error));
        }
        for commit in commits {
            let _ = commit.done.send(Err(error.clone()));
        }
    }

    fn store<'a>(&mut self, appends: impl Iterator<Item = &'a Append>) -> Result<(), StoreError> {
        let transaction = self.journal.connection.transaction()?;
        let channels = (self.channels)();
        let mut head = self.world.head as i64;
        for append in appends {
            let run = store_run(&transaction, append)?;
            search::index::enqueue(&transaction, run, &append.events)?;
            for (at_ms, event) in &append.events {
                head += 1;
                if matches!(event, Event::ReplyReceived { .. }) {
                    faults::panic_if_asked("commit", &append.task);
                }
                store_event(&transaction, head, run, *at_ms, event)?;
                spending::record(&transaction, append, *at_ms, event)?;
                outbox::enqueue(&transaction, &channels, &self.world.store_id, append, head, *at_ms, event)?;
            }
        }

        let sql = "UPDATE world SET head = ?1, projected = ?2, boot_id = ?3";
        transaction.prepare_cached(sql)?.execute((head, self.world.projected as i64, &self.world.boot_id))?;
        transaction.commit()?;
        self.world.head = head as u64;
        Ok(())
    }
}

/// Writes the run's row and returns its number.
fn store_run(connection: &Connection, append: &Append) -> Result<i64, StoreError> {
    match &append.new_run {
        Some(new_run) => insert_run(connection, append, new_run),
        None => update_run(connection, append),
    }
}

/// The value for the column `active_until`, by which runs are found by their state and by when they ended.
fn active_until(append: &Append) -> i64 {
    if append.deleted {
        return -1;
    }
    match append.summary.status {
        RunStatus::Starting => 0,
        RunStatus::Running | RunStatus::WaitingInput | RunStatus::Paused => UNFINISHED,
        // It has ended, and still counts as recent for as long as a job of it runs.
        _ if !append.summary.jobs.is_empty() => UNFINISHED - 1,
        RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => append.summary.updated_at,
    }
}

fn update_run(connection: &Connection, append: &Append) -> Result<i64, StoreError> {
    let id = append.summary.run_id.as_str();
    let json = serde_json::to_string(&append.summary)?;
    let active_until = active_until(append);

    let sql = "SELECT n, active_until = ?2 AND wake_at_ms IS ?3 FROM runs WHERE id = ?1";
    let (run, is_as_indexed): (i64, bool) =
        connection.prepare_cached(sql)?.query_row((id, active_until, append.wake_at_ms), |row| row.try_into())?;
    connection.prepare_cached("UPDATE runs SET summary = ?2 WHERE n = ?1")?.execute((run, json))?;
    // Setting a column rewrites its indexes, even to the same value.
    if !is_as_indexed {
        let sql = "UPDATE runs SET active_until = ?2, wake_at_ms = ?3 WHERE n = ?1";
        connection.prepare_cached(sql)?.execute((run, active_until, append.wake_at_ms))?;
    }
    Ok(run)
}

fn insert_run(connection: &Connection, append: &Append, new_run: &NewRun) -> Result<i64, StoreError> {
    let sql = "INSERT OR IGNORE INTO blueprints VALUES (?1, ?2)";
    connection.prepare_cached(sql)?.execute((&new_run.blueprint_digest, &*new_run.blueprint_text))?;

    let summary = &append.summary;
    if new_run.has_moved_in {
        moves::forget_earlier_stay(connection, &summary.run_id)?;
    }
    let (key, digest) = new_run.key.clone().unzip();
    let sql = "INSERT INTO runs VALUES (NULL, ?1, ?2, (SELECT n FROM runs WHERE id = ?3), ?4, ?5, ?6, ?7, ?8, NULL)";
    let run = connection.prepare_cached(sql)?.insert((
        summary.run_id.as_str(),
        summary.run_id.tail(),
        summary.parent_run_id.as_ref().map(RunId::as_str),
        key,
        digest,
        active_until(append),
        append.wake_at_ms,
        serde_json::to_string(summary)?,
    ))?;

    for (name, value) in &summary.tags {
        connection.prepare_cached("INSERT INTO tags VALUES (?1, ?2, ?3)")?.execute((name, value, run))?;
    }
    Ok(run)
}

fn store_event(connection: &Connection, seq: i64, run: i64, at_ms: i64, event: &Event) -> Result<(), StoreError> {
    let body = serde_json::to_string(event)?;
    let sql = "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5)";
    connection.prepare_cached(sql)?.execute((seq, run, at_ms, EVENT_VERSION, body))?;

    if let Event::RequestOpened(request) = event {
        let sql = "INSERT INTO requests VALUES (?1, NULL, ?2, ?3)";
        connection.prepare_cached(sql)?.execute((seq, request.id.as_str(), run))?;
    } else if let Event::RequestSettled { request, .. } = event {
        let sql = "UPDATE requests SET settled = ?1 WHERE id = ?2";
        connection.prepare_cached(sql)?.execute((seq, request.as_str()))?;
    }
    Ok(())
}
