//! What all runs share.
//!
//! Invariant: no service can reach a run's driver. One that has to wake a run is given a callback for that.

pub(crate) mod backoff;
pub(crate) mod budgets;
pub(crate) mod bus;
pub(crate) mod calendar;
pub(crate) mod cells;
pub(crate) mod changes;
pub(crate) mod clock;
pub(crate) mod clock_jumps;
pub(crate) mod indexer;
pub(crate) mod leases;
pub(crate) mod limiter;
pub(crate) mod notifier;
pub(crate) mod proxy;
pub(crate) mod requester;
pub(crate) mod restore_points;
pub(crate) mod runs;
pub(crate) mod sandbox;
pub(crate) mod takeovers;
pub(crate) mod threads;
pub(crate) mod timeline;
pub(crate) mod timers;
pub(crate) mod transaction;
pub(crate) mod workspaces;
pub(crate) mod worktree_locks;

use std::path::PathBuf;
use std::sync::Arc;

use lev_config::{AgentPaths, LiveConfig, LoadedConfig};
use lev_models::Models;
use lev_process::Supervisors;
use lev_protocol::{Error, ErrorCode, Home};
use lev_store::{Append, Store};
use lev_tools::mcp::{McpLimits, McpPool};

use backoff::Backoff;
use bus::Bus;
use cells::Cells;
use indexer::Indexer;
use leases::EditorLeases;
use notifier::Notifier;
use proxy::AskRun;
use restore_points::RestorePoints;
use runs::StoredRuns;
use sandbox::Sandbox;
use threads::blocking;
use timers::Timers;
use workspaces::Workspaces;
use worktree_locks::WorktreeLocks;

/// The services with which runs are built and their calls are made. Code that needs only one or two takes just those.
pub(crate) struct Services {
    pub home: Home,
    pub config: LiveConfig,
    pub store: Arc<Store>,
    pub runs: StoredRuns,
    pub bus: Arc<Bus>,
    pub notifier: Notifier,
    pub indexer: Arc<Indexer>,
    pub timers: Timers,
    pub models: Models,
    pub backoff: Backoff,
    pub sandbox: Sandbox,
    pub cells: Cells,
    pub workspaces: Workspaces,
    pub worktree_locks: WorktreeLocks,
    pub restore_points: RestorePoints,
    pub leases: Arc<EditorLeases>,
    pub mcp: Arc<McpPool>,
    pub supervisors: Arc<Supervisors>,
}

impl Services {
    /// Reads the config and opens the journal. The caller must hold the home's lock.
    pub fn open(home: Home, socket_path: PathBuf, ask_run: AskRun) -> Result<Self, Error> {
        let config = LiveConfig::new(home.config());
        let bus = Arc::new(Bus::default());
        let supervisors = Arc::new(supervisors(&home, config.clone())?);
        let notifier = Notifier::new(home.clone(), config.clone(), Arc::clone(&supervisors));
        let indexer = Arc::new(Indexer::default());
        let store = Arc::new(open_store(&home, Arc::clone(&bus), notifier.clone(), Arc::clone(&indexer))?);
        bus.start_at(store.id(), store.head_at_open());
        let leases = Arc::new(EditorLeases::default());

        Ok(Self {
            runs: StoredRuns::new(Arc::clone(&store)),
            timers: Timers::default(),
            models: Models::default(),
            backoff: Backoff::default(),
            sandbox: Sandbox::new(home.clone(), socket_path, config.clone()),
            cells: Cells::new(home.clone(), config.clone(), Arc::clone(&store), Arc::clone(&supervisors), ask_run),
            workspaces: Workspaces::new(home.clone(), Arc::clone(&store), Arc::clone(&leases)),
            worktree_locks: WorktreeLocks::new(home.clone()),
            restore_points: RestorePoints::new(home.clone(), config.clone(), Arc::clone(&bus)),
            mcp: Arc::new(McpPool::new(Arc::clone(&supervisors), McpLimits::default())),
            home,
            config,
            store,
            bus,
            notifier,
            indexer,
            leases,
            supervisors,
        })
    }

    /// Reads the config again, because a save may be newer than the watcher's notice of it.
    pub async fn fresh_config(&self) -> Result<LoadedConfig, Error> {
        let config = self.config.clone();
        blocking(move || config.reload()).await?;
        self.config.loaded()
    }

    /// The folders in which agents are found by name. A fault in the config is reported later, when a turn starts.
    pub async fn agent_paths(&self) -> AgentPaths {
        let configured = match self.fresh_config().await {
            Ok(loaded) => loaded.config.agent_paths.clone(),
            Err(_) => Vec::new(),
        };
        AgentPaths::new(&self.home, configured)
    }
}

/// The supervisors of a home's jobs. It fails in a process that descends from one, since that is not the user.
pub(crate) fn supervisors(home: &Home, config: LiveConfig) -> Result<Supervisors, Error> {
    let binary = lev_process::tree::own_binary()
        .map_err(|error| Error::new(ErrorCode::Internal, format!("cannot find lev's own binary: {error}")))?;
    let supervisors = Supervisors::new(binary, home.jobs(), move || config.linger());
    if let Some(run) = supervisors.enclosing_job() {
        let message = format!("no daemon is running, and a command of run {run} cannot start one or act in its place");
        return Err(Error::new(ErrorCode::Forbidden, message).with_hint("try again when the user has started it"));
    }
    Ok(supervisors)
}

/// Opens the journal so that the bus, the notifier and the indexer hear of each commit.
fn open_store(home: &Home, bus: Arc<Bus>, notifier: Notifier, indexer: Arc<Indexer>) -> Result<Store, Error> {
    let for_channels = notifier.clone();
    let on_commit = move |append: &Append, first_seq| {
        bus.publish(append, first_seq);
        notifier.on_commit(append);
        indexer.on_commit(append);
    };
    Store::open(home, Box::new(on_commit), Box::new(move || for_channels.channels()))
}
