//! The SQLite journal, and the files under `runs/<id>/` that follow from it.
//!
//! Invariant: a commit is on disk, then in the run's files, then on the bus, and only then acknowledged.

mod activity;
mod copies;
mod environments;
mod erasure;
mod event_reader;
mod files;
mod health;
mod journal;
mod moves;
mod outbox;
mod projection;
mod schedules;
mod schema;
mod search;
mod snapshots;
mod spending;
mod trust;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use lev_core::Event;
use lev_protocol::{Error, ErrorCode, Home, RunId, RunMeta, RunSummary, TrustRecord};
use tokio::sync::oneshot;

pub use copies::back_up;
pub use environments::CallerContext;
pub use erasure::TreeMember;
pub use event_reader::EventReader;
pub use journal::{EventFilter, Journal, RequestRecord, StoredEvent};
pub use moves::RunHistory;
pub use outbox::{Channels, OutboxEntry};
pub use schedules::{FiringRecord, ScheduledLaunch, StoredSchedule};
pub use search::SearchWords;
pub use search::index::IndexScope;
pub use snapshots::Blueprints;

use health::JournalHealth;
use projection::Projection;

const READER_THREADS: usize = 2;
/// What to do about a damaged journal. A write-ahead log that stayed behind would damage the restored copy too.
const RECOVERY: &str = "move world.db, world.db-wal and world.db-shm aside, then restore a copy or start with no runs";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Database(#[from] rusqlite::Error),
    #[error("{path}: {source}")]
    File { path: PathBuf, source: std::io::Error },
    #[error("a stored record cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("it has format {found}, from a newer lev, and this one reads up to {known}; upgrade lev")]
    Newer { found: u32, known: u32 },
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("lev broke down while it wrote this; daemon.log has the details")]
    BrokeDown,
    #[error("run {0}, which this key started, has been removed")]
    Erased(RunId),
    #[error("it was not written by lev")]
    Foreign,
    #[error("the daemon is stopping")]
    Closed,
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Closed => Self::new(ErrorCode::NoDaemon, error.to_string()),
            StoreError::Erased(_) => Self::new(ErrorCode::KeyReused, error.to_string()),
            StoreError::Damaged(_) => Self::new(ErrorCode::Storage, format!("cannot use the journal: {error}"))
                .with_hint(format!("lev writes no more to world.db; stop the daemon, {RECOVERY}")),
            StoreError::Database(_)
            | StoreError::File { .. }
            | StoreError::Record(_)
            | StoreError::Newer { .. }
            | StoreError::BrokeDown
            | StoreError::Foreign => Self::new(ErrorCode::Storage, format!("cannot use the journal: {error}"))
                .with_hint("check the free space and the permissions of lev's home"),
        }
    }
}

/// Names the file that an I/O error is about.
fn file_error(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> StoreError {
    |source| StoreError::File { path: path.into(), source }
}

/// Turns a panic into an error, so that a fault over one run does not end the thread that all runs share.
fn catch_panic<T>(work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(StoreError::BrokeDown))
}

/// New events of one run, with the run's state after them.
#[derive(Debug)]
pub struct Append {
    /// The events, each with its time in milliseconds.
    pub events: Vec<(i64, Event)>,
    /// The stage that the run was in before them.
    pub first_stage: usize,
    pub summary: RunSummary,
    pub ancestors: Vec<RunId>,
    pub task: Arc<str>,
    pub output: Option<Arc<str>>,
    /// When a daemon that starts must look at the run.
    pub wake_at_ms: Option<i64>,
    /// Replaces the run's environment. It is kept beside the journal, never in it.
    pub env: Option<Arc<CallerContext>>,
    pub deleted: bool,
    /// This is set with the run's first events.
    pub new_run: Option<NewRun>,
}

/// What is stored once for a run, when it is spawned.
#[derive(Debug)]
pub struct NewRun {
    /// The idempotency key, and a digest of the request that came with it.
    pub key: Option<(String, String)>,
    pub blueprint_digest: String,
    pub blueprint_text: Arc<str>,
    /// Its events are a history from another journal.
    pub has_moved_in: bool,
}

impl Append {
    pub(crate) fn has_moved_in(&self) -> bool {
        self.new_run.as_ref().is_some_and(|run| run.has_moved_in)
    }
}

/// A callback for each committed append, with the sequence number of its first event. It runs on the writer's thread,
/// in journal order.
pub type OnCommit = Box<dyn Fn(&Append, u64) + Send>;

type Query = Box<dyn FnOnce(&Journal) + Send>;

/// The handle to the journal. It queues writes for the one writer thread, and queries for the reader threads.
///
/// Both queues hold at most one entry for each task that awaits the store, and those tasks are bounded.
pub struct Store {
    id: Arc<str>,
    head_at_open: u64,
    is_copy: bool,
    home: Home,
    health: Arc<JournalHealth>,
    jobs: mpsc::Sender<writer::Job>,
    queries: mpsc::Sender<Query>,
    /// Held while the search index is added to or rewritten.
    indexing: tokio::sync::Mutex<()>,
}

fn cannot_open(home: &Home, error: &StoreError) -> Error {
    let message = format!("cannot open {}: {error}", home.database().display());
    let hint = format!("lev has not changed it; {RECOVERY}");
    Error::new(ErrorCode::Storage, message).with_hint(hint)
}

/// Whether the home's journal, if there is one, is whole and of a format that a daemon takes. It changes nothing in it.
pub fn check_journal(home: &Home) -> Result<(), Error> {
    if !home.database().exists() {
        return Ok(());
    }
    schema::check(home).map_err(|error| cannot_open(home, &error))
}

/// The user's answers about projects, read with no daemon. It changes nothing in the journal.
pub fn read_trust(home: &Home) -> Result<Vec<TrustRecord>, Error> {
    if !home.database().exists() {
        return Ok(Vec::new());
    }
    let read = schema::open_for_reading(&home.database())
        .and_then(|connection| Journal::new(connection, Arc::default()).trust_records());
    read.map_err(|error| cannot_open(home, &error))
}

/// Starts the threads that answer queries, and returns their queue.
fn start_readers(home: &Home, health: &Arc<JournalHealth>) -> Result<mpsc::Sender<Query>, StoreError> {
    let (queries, queue) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..READER_THREADS {
        let journal = Journal::new(schema::open_for_reading(&home.database())?, Arc::clone(health));
        let queue = Arc::clone(&queue);
        let thread = std::thread::Builder::new().name("journal-reader".into());
        thread.spawn(move || answer_queries(&journal, &queue)).map_err(file_error(home.database()))?;
    }
    Ok(queries)
}

fn answer_queries(journal: &Journal, queue: &Mutex<mpsc::Receiver<Query>>) {
    loop {
        // The lock is held only for the wait, and not while the query runs.
        let next = queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
        let Ok(query) = next else { return };
        // A run that cannot be replayed fails its own caller, not every later one.
        let _ = catch_unwind(AssertUnwindSafe(|| query(journal)));
    }
}

impl Store {
    /// Opens the home's journal, or creates it. The caller must hold the home's lock.
    pub fn open(home: &Home, on_commit: OnCommit, channels: Channels) -> Result<Self, Error> {
        Self::try_open(home, on_commit, channels).map_err(|error| cannot_open(home, &error))
    }

    fn try_open(home: &Home, on_commit: OnCommit, channels: Channels) -> Result<Self, StoreError> {
        let (connection, world) = schema::open_for_writing(home)?;
        let health = Arc::new(JournalHealth::default());
        let id = world.store_id.as_str().into();
        let head_at_open = world.head;
        let is_copy = copies::is_copy(home, &world);

        let queries = start_readers(home, &health)?;
        let jobs = writer::start(home, Journal::new(connection, Arc::clone(&health)), world, on_commit, channels)?;
        Ok(Self { id, head_at_open, is_copy, home: home.clone(), health, jobs, queries, indexing: Default::default() })
    }

    /// The journal's id, which tells its cursors from those of any other.
    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn head_at_open(&self) -> u64 {
        self.head_at_open
    }

    /// Stores all of `appends` or none. After an error with the code `internal`, it is no use to try them again.
    pub async fn commit(&self, appends: Arc<[Append]>) -> Result<(), Error> {
        self.submit(|done| writer::Job::Commit(writer::PendingCommit { appends, done })).await?
    }

    /// Rewrites whichever of the run's files differ from the journal.
    pub async fn repair(&self, run: RunId) -> Result<RunMeta, Error> {
        // A reader replays the history, so that the writer has only the newest events left to take in.
        let id = run.clone();
        let projection = self.read(move |journal| Ok(Projection::default().caught_up(journal, &id)?)).await?;
        let meta = self.submit(|done| writer::Job::Repair(run.clone(), Box::new(projection), done)).await??;
        meta.ok_or_else(|| Error::new(ErrorCode::NotFound, format!("run {run} has just been removed")))
    }

    /// Why commits fail at present, if they do.
    pub fn trouble(&self) -> Option<String> {
        self.health.trouble()
    }

    /// Runs statements on the writer's connection that add no events.
    async fn change<T: Send + 'static>(
        &self,
        statements: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(|done| writer::Job::change(statements, done)).await?
    }

    /// Finishes what is queued and takes no more.
    pub async fn close(&self) {
        let _ = self.submit(writer::Job::Close).await;
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> writer::Job) -> Result<T, StoreError> {
        let (done, outcome) = oneshot::channel();
        self.jobs.send(job(done)).map_err(|_| StoreError::Closed)?;
        outcome.await.map_err(|_| StoreError::Closed)
    }

    /// Runs `query` on one of the reader threads.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Journal) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, outcome) = oneshot::channel();
        let answer = move |journal: &Journal| {
            let _ = done.send(query(journal));
        };
        self.queries.send(Box::new(answer)).map_err(|_| StoreError::Closed)?;
        outcome.await.map_err(|_| Error::new(ErrorCode::Internal, "reading the journal failed; see daemon.log"))?
    }

    /// The environment of an unfinished run.
    pub async fn environment(&self, run: &RunId) -> Result<CallerContext, Error> {
        let path = self.home.environments().join(run.as_str());
        self.read(move |_| Ok(environments::read(&path)?)).await
    }
}
