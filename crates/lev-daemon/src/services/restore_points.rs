//! Takes restore points for all runs, so that those which share a folder share its scans.
//!
//! Invariant: a folder is in memory once, and one thread works on it at a time. A run has at most one open span.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use lev_config::{DEFAULT_RESTORE_MB, LiveConfig};
use lev_core::{FileWork, Run};
use lev_protocol::{ChangedPaths, Env, Error, ErrorCode, Home, RunId};
use lev_restore::{Folder, FolderSpec, RestoreError, RestoreStore, Scope, Span};
use tokio::sync::Notify;

use super::bus::Bus;
use super::threads::{blocking, locked};

/// Where a scan takes longer, a run takes one whenever it stops working, and not after each command.
const SLOW_SCAN: Duration = Duration::from_secs(1);
/// How long a write waits for another run's write to the same file, so that the two can be told apart.
const WAIT_FOR_WRITER: Duration = Duration::from_secs(5);

pub(crate) struct RestorePoints {
    home: Home,
    config: LiveConfig,
    bus: Arc<Bus>,
    store: Arc<LazyStore>,
    folders: Mutex<HashMap<PathBuf, Weak<SharedFolder>>>,
    /// A span outlasts its run's driver while a background job runs.
    spans: Mutex<HashMap<RunId, OpenSpan>>,
}

/// `restore.db`, which is not made until a run is about to change something.
struct LazyStore {
    file: PathBuf,
    opened: Mutex<Option<Arc<RestoreStore>>>,
}

/// A working folder, which stays in memory while anyone holds this.
pub(crate) struct SharedFolder {
    pub spec: FolderSpec,
    store: Arc<LazyStore>,
    bus: Arc<Bus>,
    state: Arc<tokio::sync::Mutex<FolderState>>,
    span_closed: Notify,
    has_baseline: AtomicBool,
    is_slow: AtomicBool,
}

#[derive(Default)]
struct FolderState {
    folder: Option<Folder>,
    /// When the last scan of all of it began.
    scanned_at: Option<Instant>,
}

#[derive(Clone)]
struct OpenSpan {
    work: FileWork,
    scope: Scope,
    folder: Arc<SharedFolder>,
}

/// The run, and those above it. What a child changes counts for each.
pub(crate) fn owners_of(run: &Run) -> Vec<RunId> {
    run.launch().ancestors.iter().chain([run.id()]).cloned().collect()
}

pub(crate) fn failed(error: RestoreError) -> Error {
    let failed = Error::new(ErrorCode::Storage, error.to_string());
    match error {
        RestoreError::Database(_) | RestoreError::NewerFormat | RestoreError::LostCopy => failed.with_hint(
            "if the disk has room, stop the daemon and delete restore.db in lev's home; runs do not need it",
        ),
        RestoreError::TooLarge(_) | RestoreError::Home | RestoreError::Unwritten { .. } | RestoreError::Io(_) => failed,
    }
}

impl LazyStore {
    /// It blocks on the disk.
    fn open(&self) -> Result<Arc<RestoreStore>, RestoreError> {
        let mut opened = locked(&self.opened);
        if let Some(store) = &*opened {
            return Ok(Arc::clone(store));
        }
        let store = Arc::new(RestoreStore::open(&self.file)?);
        Ok(Arc::clone(opened.insert(store)))
    }
}

impl RestorePoints {
    pub fn new(home: Home, config: LiveConfig, bus: Arc<Bus>) -> Self {
        let store = Arc::new(LazyStore { file: home.restore_points(), opened: Mutex::default() });
        Self { home, config, bus, store, folders: Mutex::default(), spans: Mutex::default() }
    }

    /// Does `work` with the store. While there is none, the result is the default.
    pub async fn with_store<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&RestoreStore) -> Result<T, RestoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let store = Arc::clone(&self.store);
        let work = move || if store.file.exists() { work(&*store.open()?) } else { Ok(T::default()) };
        blocking(work).await?.map_err(failed)
    }

    /// Frees the points of runs that are being removed.
    pub async fn forget(&self, runs: Vec<RunId>) {
        if let Err(error) = self.with_store(move |store| store.forget(&runs)).await {
            tracing::warn!("cannot free the restore points of removed runs: {error}");
        }
    }

    /// Whether the user has turned restore points off.
    pub fn are_off(&self) -> bool {
        self.max_store_bytes() == 0
    }

    fn max_store_bytes(&self) -> u64 {
        let megabytes = self.config.last_good().map_or(DEFAULT_RESTORE_MB, |config| config.restore_store_mb);
        u64::from(megabytes) << 20
    }

    pub fn folder_of(&self, run: &Run) -> Arc<SharedFolder> {
        let repository = run.launch().worktree.as_ref().map(|worktree| worktree.repository.as_path());
        self.folder(run.covered_folder(), repository)
    }

    /// For a worktree, `repository` is the checkout that it was made from.
    pub fn folder(&self, root: &Path, repository: Option<&Path>) -> Arc<SharedFolder> {
        let mut folders = locked(&self.folders);
        if let Some(folder) = folders.get(root).and_then(Weak::upgrade) {
            return folder;
        }
        folders.retain(|_, folder| folder.strong_count() > 0);

        let mut hidden = self.config.last_good().map(|config| config.sandbox.hidden.clone()).unwrap_or_default();
        hidden.push(self.home.path().to_owned());
        let spec = FolderSpec {
            root: root.to_owned(),
            repository: repository.map(Path::to_owned),
            hidden: hidden.iter().filter_map(|path| path.strip_prefix(root).ok()).map(Path::to_owned).collect(),
            is_credential: lev_tools::is_credential_file,
            max_store_bytes: self.max_store_bytes(),
        };
        let folder = Arc::new(SharedFolder {
            spec,
            store: Arc::clone(&self.store),
            bus: Arc::clone(&self.bus),
            state: Arc::default(),
            span_closed: Notify::new(),
            has_baseline: AtomicBool::new(false),
            is_slow: AtomicBool::new(false),
        });
        folders.insert(root.to_owned(), Arc::downgrade(&folder));
        folder
    }

    /// The work for which the run has a span open.
    pub fn open_work(&self, run: &RunId) -> Option<FileWork> {
        locked(&self.spans).get(run).map(|span| span.work.clone())
    }

    /// Whether the run's span should stay open while it works on, because another scan would take too long.
    pub fn should_keep_span(&self, run: &RunId) -> bool {
        let is_slow = |span: &OpenSpan| span.scope == Scope::All && span.folder.is_slow.load(Ordering::Relaxed);
        locked(&self.spans).get(run).is_some_and(is_slow)
    }

    /// Takes a point of what `work` may change, after which changes there count as the run's. A scan that has begun
    /// after `asked_at` is good enough.
    pub async fn open_span(
        &self,
        run: &Run,
        folder: &Arc<SharedFolder>,
        work: FileWork,
        asked_at: Instant,
    ) -> Result<(), Error> {
        let scope = folder.scope_of(&work);
        let span = Span { owners: owners_of(run), scope: scope.clone(), ended_at: None };
        let state = folder.lock_for(&scope).await;
        let id = run.id().clone();
        let scan = folder.scanner(scope.clone(), asked_at);
        let open = move |state: &mut FolderState, seq| {
            state.loaded().add_users(&span.owners, seq)?;
            scan(state, seq)?;
            state.loaded().open_span(id, span, seq)
        };
        folder.work_on(state, open).await?;
        locked(&self.spans).insert(run.id().clone(), OpenSpan { work, scope, folder: Arc::clone(folder) });
        Ok(())
    }

    /// Opens the span of work that an earlier daemon has started, and took the point before. `ended_at` is set if that
    /// work is over.
    pub async fn reopen_span(&self, run: &Run, work: FileWork, ended_at: Option<SystemTime>) -> Result<(), Error> {
        let folder = self.folder_of(run);
        let scope = folder.scope_of(&work);
        let span = Span { owners: owners_of(run), scope: scope.clone(), ended_at };
        let id = run.id().clone();
        folder.with(move |folder, seq| folder.open_span(id, span, seq)).await?;
        locked(&self.spans).insert(run.id().clone(), OpenSpan { work, scope, folder });
        Ok(())
    }

    /// Takes a point, ends the run's span whether or not that succeeds, and returns what the run has changed in it.
    pub async fn close_span(&self, run: &RunId, asked_at: Instant) -> Result<ChangedPaths, Error> {
        let Some(OpenSpan { scope, folder, .. }) = locked(&self.spans).remove(run) else {
            return Ok(ChangedPaths::default());
        };
        let id = run.clone();
        let scan = folder.scanner(scope, asked_at);
        let close = move |state: &mut FolderState, seq| {
            let scanned = scan(state, seq);
            let changed = state.loaded().close_span(&id);
            scanned.map(|()| changed)
        };
        let changed = folder.work_on(folder.lock().await, close).await;
        folder.span_closed.notify_waiters();
        changed
    }
}

type LockedState = tokio::sync::OwnedMutexGuard<FolderState>;

impl FolderState {
    fn loaded(&mut self) -> &mut Folder {
        self.folder.as_mut().expect("`work_on` loads the folder first")
    }
}

impl SharedFolder {
    /// Does `work` with the folder, off the threads that drive runs. It gets the number of the journal's last event.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Folder, u64) -> Result<T, RestoreError> + Send + 'static,
    ) -> Result<T, Error> {
        self.work_on(self.lock().await, |state, seq| work(state.loaded(), seq)).await
    }

    /// Copies the whole folder for a run, unless that has been done. Before the run's first work on it, the files that
    /// git tracks against its own rules are added. It goes on if the caller stops waiting.
    pub async fn make_baseline(self: &Arc<Self>, run: &Run) -> Result<(), Error> {
        let is_first = !run.files().has_worked_on_folder();
        if self.has_baseline.load(Ordering::Relaxed) && !is_first {
            return Ok(());
        }
        let users = owners_of(run);
        let worktree = run.launch().worktree.clone();
        let spec = self.spec.clone();
        let scan = self.scanner(Scope::All, Instant::now());
        let make = move |state: &mut FolderState, seq| {
            state.loaded().add_users(&users, seq)?;
            if !state.loaded().has_baseline() {
                scan(state, seq)?;
            }
            if !is_first {
                return Ok(());
            }
            let tracked = lev_tools::git::tracked_though_ignored(&spec.root, worktree.as_deref(), &Env::capture());
            state.loaded().scan(&Scope::Paths(spec.covered(&tracked)), seq)
        };
        self.work_on(self.lock().await, make).await
    }

    fn scope_of(&self, work: &FileWork) -> Scope {
        match &work.paths {
            Some(paths) => Scope::Paths(self.spec.covered(paths)),
            None => Scope::All,
        }
    }

    async fn lock(&self) -> LockedState {
        Arc::clone(&self.state).lock_owned().await
    }

    /// Locks the folder once no other run is writing to a path of `scope`.
    async fn lock_for(&self, scope: &Scope) -> LockedState {
        let Scope::Paths(paths) = scope else { return self.lock().await };
        loop {
            let state = self.lock().await;
            if !state.folder.as_ref().is_some_and(|folder| folder.is_being_written(paths)) {
                return state;
            }
            let closed = self.span_closed.notified();
            drop(state);
            if tokio::time::timeout(WAIT_FOR_WRITER, closed).await.is_err() {
                return self.lock().await;
            }
        }
    }

    async fn work_on<T: Send + 'static>(
        self: &Arc<Self>,
        mut state: LockedState,
        work: impl FnOnce(&mut FolderState, u64) -> Result<T, RestoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = Arc::clone(self);
        let work = move || {
            if state.folder.is_none() {
                state.folder = Some(Folder::load(shared.store.open()?, shared.spec.clone())?);
            }
            let done = work(&mut state, shared.bus.head());
            shared.has_baseline.store(state.loaded().has_baseline(), Ordering::Relaxed);
            done
        };
        blocking(work).await?.map_err(failed)
    }

    /// The work of scanning `scope`, which is spared if all of the folder has been scanned since `asked_at`.
    fn scanner(
        self: &Arc<Self>,
        scope: Scope,
        asked_at: Instant,
    ) -> impl FnOnce(&mut FolderState, u64) -> Result<(), RestoreError> + Send + use<> {
        let shared = Arc::clone(self);
        move |state, seq| {
            if scope != Scope::All {
                return state.loaded().scan(&scope, seq);
            }
            if state.scanned_at.is_some_and(|scanned_at| scanned_at >= asked_at) {
                return Ok(());
            }
            let began = Instant::now();
            state.loaded().scan(&scope, seq)?;
            state.scanned_at = Some(began);
            shared.is_slow.store(state.loaded().last_walk() > SLOW_SCAN, Ordering::Relaxed);
            Ok(())
        }
    }
}
