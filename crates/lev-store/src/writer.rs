//! The one thread that writes: it commits whatever is queued in one transaction.
//!
//! Invariant: an event reaches subscribers only after its commit, so a cursor never points at something a crash can
//! take back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use lev_core::{EVENT_VERSION, Event};
use lev_protocol::{Error, ErrorCode, Home, RunId, RunMeta, RunStatus};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::copies::MarkFile;
use crate::files::RunFiles;
use crate::projection::Projection;
use crate::schema::WorldRow;
use crate::{
    Append, Channels, Journal, OnCommit, StoreError, catch_panic, environments, faults, file_error, outbox, spending,
};

/// Keeps one transaction, and so the wait for it, short.
const MAX_JOBS_PER_COMMIT: usize = 512;
/// Run files are not synced. The kernel writes them out well within this time, unless the power fails.
const WRITEBACK_MS: i64 = 120_000;

type Statement = Box<dyn FnOnce(&Connection) -> rusqlite::Result<usize> + Send>;
type Done<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) enum Job {
    Commit(Arc<[Append]>, Done<()>),
    Repair(RunId, Box<Projection>, Done<Option<RunMeta>>),
    /// A statement that has nothing to do with any run's events.
    Change(Statement, Done<usize>),
    Close(oneshot::Sender<()>),
}

struct Writer {
    home: Home,
    journal: Journal,
    world: WorldRow,
    files: RunFiles,
    mark: MarkFile,
    on_commit: OnCommit,
    channels: Channels,
}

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
        if let Err(error) = writer.tidy() {
            tracing::warn!("cannot check the run files: {error}");
        }
        writer.serve(&queue);
    };
    std::thread::Builder::new().name("journal-writer".into()).spawn(work).map_err(file_error(home.database()))?;
    Ok(jobs)
}

impl Writer {
    /// Finishes what the last daemon may have left half done.
    fn tidy(&mut self) -> Result<(), StoreError> {
        // Where boots cannot be told apart, every start is taken for the first after one.
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let margin_ms = if !boot_id.is_empty() && boot_id == self.world.boot_id { 0 } else { WRITEBACK_MS };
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
            let (mut commits, mut closing) = (Vec::new(), None);
            for job in first.into_iter().chain(queue.try_iter()).take(MAX_JOBS_PER_COMMIT) {
                match job {
                    Job::Commit(appends, done) => commits.push((appends, done)),
                    Job::Repair(run, projection, done) => drop(done.send(
                        catch_panic(|| self.files.rebuild(&self.journal, &run, *projection)).map_err(Error::from),
                    )),
                    Job::Change(statement, done) => {
                        drop(done.send(self.write(|it| Ok(statement(&it.journal.connection)?)).map_err(Error::from)))
                    }
                    Job::Close(done) => closing = Some(done),
                }
            }
            if !commits.is_empty() {
                self.commit(commits);
            }
            self.files.flush(&self.journal, closing.is_some());
            if let Some(done) = closing {
                // After a clean stop, `world.db` alone is a whole copy.
                let fold =
                    |it: &mut Self| Ok(it.journal.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?);
                if let Err(error) = self.write(fold) {
                    tracing::warn!("cannot fold world.db-wal into world.db: {error}");
                }
                let _ = done.send(());
                return;
            }
        }
    }

    fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.journal.health.require_undamaged()?;
        catch_panic(|| work(self)).map_err(|error| self.journal.health.note(error))
    }

    fn commit(&mut self, commits: Vec<(Arc<[Append]>, Done<()>)>) {
        let appends = || commits.iter().flat_map(|(appends, _)| appends.iter());
        let mut seq = self.world.head + 1;
        if self.files.are_current() {
            self.world.projected = self.world.head;
        }
        let stored = self.write(|it| environments::save(&it.home, appends()).and_then(|()| it.store(appends())));
        let is_a_runs_fault = matches!(stored, Err(StoreError::BrokeDown | StoreError::Record(_)));
        if is_a_runs_fault && commits.len() > 1 {
            // It must not hold the others back.
            return commits.into_iter().for_each(|commit| self.commit(vec![commit]));
        }
        let mut failure = stored.err().map(Error::from);
        match &mut failure {
            Some(error) if is_a_runs_fault => error.code = ErrorCode::Internal,
            failure => self.journal.health.record_commit(failure.as_ref()),
        }
        if let Some(error) = failure {
            return commits.into_iter().for_each(|(_, done)| drop(done.send(Err(error.clone()))));
        }
        self.mark.set(self.world.head);
        faults::crash_if_asked();
        for (appends, done) in commits {
            for append in appends.iter() {
                if append.summary.status.is_finished() {
                    environments::remove(&self.home, append.summary.run_id.as_str());
                }
                self.files.project(&self.journal, append);
                let _ = catch_unwind(AssertUnwindSafe(|| (self.on_commit)(append, seq)));
                seq += append.events.len() as u64;
            }
            let _ = done.send(Ok(()));
        }
    }

    fn store<'a>(&mut self, appends: impl Iterator<Item = &'a Append>) -> Result<(), StoreError> {
        let transaction = self.journal.connection.transaction()?;
        let (mut head, channels) = (self.world.head as i64, (self.channels)());
        for append in appends {
            let run = store_run(&transaction, append)?;
            for timed @ (at_ms, event) in &append.events {
                head += 1;
                if matches!(event, Event::ReplyReceived { .. }) {
                    faults::panic_if_asked("commit", &append.task);
                }
                store_event(&transaction, head, run, *at_ms, event)?;
                spending::record(&transaction, append, *at_ms, event)?;
                outbox::post(&transaction, &channels, (&self.world.store_id, head), append, timed)?;
            }
        }
        transaction.prepare_cached("UPDATE world SET head = ?1, projected = ?2, boot_id = ?3")?.execute((
            head,
            self.world.projected as i64,
            &self.world.boot_id,
        ))?;
        transaction.commit()?;
        self.world.head = head as u64;
        Ok(())
    }
}

/// Writes the run's row and returns its number.
fn store_run(connection: &Connection, append: &Append) -> Result<i64, StoreError> {
    let summary = &append.summary;
    let active_until = match summary.status {
        _ if append.deleted => -1,
        RunStatus::Starting => 0,
        RunStatus::Running | RunStatus::WaitingInput | RunStatus::Paused => i64::MAX,
        RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => summary.updated_at,
    };
    let (id, json) = (summary.run_id.as_str(), serde_json::to_string(summary)?);
    let Some(birth) = &append.birth else {
        let sql = "SELECT n, active_until = ?2 AND wake_at_ms IS ?3 FROM runs WHERE id = ?1";
        let (run, is_as_indexed): (i64, bool) =
            connection.prepare_cached(sql)?.query_row((id, active_until, append.wake_at_ms), |row| row.try_into())?;
        connection.prepare_cached("UPDATE runs SET summary = ?2 WHERE n = ?1")?.execute((run, json))?;
        // Setting a column rewrites its indexes, even to the same value.
        if !is_as_indexed {
            let sql = "UPDATE runs SET active_until = ?2, wake_at_ms = ?3 WHERE n = ?1";
            connection.prepare_cached(sql)?.execute((run, active_until, append.wake_at_ms))?;
        }
        return Ok(run);
    };
    connection
        .prepare_cached("INSERT OR IGNORE INTO blueprints VALUES (?1, ?2)")?
        .execute((&birth.blueprint_digest, &*birth.blueprint_text))?;
    let (key, digest) = birth.key.clone().unzip();
    let parent = summary.parent_run_id.as_ref().map(RunId::as_str);
    let run = connection
        .prepare_cached(
            "INSERT INTO runs VALUES (NULL, ?1, ?2, (SELECT n FROM runs WHERE id = ?3), ?4, ?5, ?6, ?7, ?8, NULL)",
        )?
        .insert((id, summary.run_id.tail(), parent, key, digest, active_until, append.wake_at_ms, json))?;
    for (name, value) in &summary.tags {
        connection.prepare_cached("INSERT INTO tags VALUES (?1, ?2, ?3)")?.execute((name, value, run))?;
    }
    Ok(run)
}

fn store_event(connection: &Connection, seq: i64, run: i64, at_ms: i64, event: &Event) -> Result<(), StoreError> {
    connection.prepare_cached("INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5)")?.execute((
        seq,
        run,
        at_ms,
        EVENT_VERSION,
        serde_json::to_string(event)?,
    ))?;
    if let Event::RequestOpened(request) = event {
        let sql = "INSERT INTO requests VALUES (?1, NULL, ?2, ?3)";
        connection.prepare_cached(sql)?.execute((seq, request.id.as_str(), run))?;
    } else if let Event::RequestSettled { request, .. } = event {
        connection
            .prepare_cached("UPDATE requests SET settled = ?1 WHERE id = ?2")?
            .execute((seq, request.as_str()))?;
    }
    Ok(())
}
