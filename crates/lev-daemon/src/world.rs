//! What all runs and connections share, and the way to reach a run.
//!
//! Invariant: a run has at most one driver. Mail is posted, and a driver retires, under one lock, so no mail is left
//! in a mailbox that nobody reads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lev_blueprint::Blueprint;
use lev_core::{Event, Run};
use lev_models::Models;
use lev_process::Supervisors;
use lev_protocol::{Error, ErrorCode, Home, RunId, only_match};
use lev_store::{Blueprints, Journal, Store};
use lev_tools::Workspace;
use lev_tools::files::BufferStates;
use lev_tools::mcp::McpPool;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::alarms::Alarms;
use crate::backoff::Backoff;
use crate::bus::Bus;
use crate::driver::{self, Mail, Order, Receipt};
use crate::gates::Gates;
use crate::leases::Leases;
use crate::purses::Purses;
use crate::{editors, notifier, resources};
use lev_config::LiveConfig;

/// Parsed blueprints that are kept. When there are more, the cache starts afresh.
const MAX_CACHED_BLUEPRINTS: usize = 64;
const SPAWN_LOCKS: usize = 256;

pub(crate) struct World {
    pub home: Home,
    pub socket_path: PathBuf,
    pub started_at: i64,
    pub store: Store,
    pub bus: Arc<Bus>,
    pub config: LiveConfig,
    pub models: Models,
    pub gates: Gates,
    pub backoff: Backoff,
    pub purses: Purses,
    /// Changes when a notification may have been stored.
    pub letters: watch::Sender<()>,
    pub alarms: Alarms,
    pub leases: Leases,
    pub buffer_states: Arc<BufferStates>,
    pub takeovers: crate::guests::takeover::Takeovers,
    pub mcp: Arc<McpPool>,
    pub supervisors: Arc<Supervisors>,
    /// Told when a burst of work may be over.
    pub lull: Notify,
    pub stopping: watch::Sender<bool>,
    /// Spawns with one key take the same lock, so a resend waits for the original.
    pub spawn_locks: Vec<tokio::sync::Mutex<()>>,
    drivers: Mutex<HashMap<RunId, DriverHandle>>,
    blueprints: Mutex<HashMap<String, Arc<Blueprint>>>,
}

struct DriverHandle {
    /// Holds at most one order for each connection, one slot, one alarm, and news of each child.
    mailbox: mpsc::UnboundedSender<Mail>,
    cancel_waits: watch::Sender<bool>,
}

/// A panic elsewhere leaves nothing half-changed under our locks, so poison is ignored.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// Runs `work`, which waits for the disk, off the threads that drive runs.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| broke_down())
}

fn broke_down() -> Error {
    Error::new(ErrorCode::Internal, "the daemon broke down on this request").with_hint("daemon.log has the details")
}

impl World {
    pub fn open(home: Home, socket_path: PathBuf) -> Result<Arc<Self>, Error> {
        let bus = Arc::new(Bus::default());
        let (config, letters) = (LiveConfig::new(home.config()), watch::Sender::new(()));
        let (publisher, bell, live) = (Arc::clone(&bus), letters.clone(), config.clone());
        // A broken config may name either. What it turns out not to name is dropped later.
        let channels = move || live.last_good().map_or(notifier::CHANNELS.into(), |config| notifier::channels(&config));
        let listening = channels.clone();
        let on_commit = move |append: &lev_store::Append, seq| {
            publisher.publish(append, seq);
            let may_tell = |event: &Event| {
                matches!(event, Event::RequestOpened(_) | Event::TurnEnded { .. } | Event::Paused { .. })
            };
            if append.events.iter().any(|(_, event)| may_tell(event)) && !listening().is_empty() {
                bell.send_replace(());
            }
        };
        let store = Store::open(&home, Box::new(on_commit), Box::new(channels))?;
        bus.start_at(store.id(), store.head_at_open());
        let binary = lev_process::tree::own_binary()
            .map_err(|error| Error::new(ErrorCode::Internal, format!("cannot find lev's own binary: {error}")))?;
        let supervisors = Arc::new(Supervisors::new(binary));
        Ok(Arc::new_cyclic(|world| Self {
            config,
            letters,
            backoff: Backoff::default(),
            purses: Purses::default(),
            gates: Gates::new(world.clone(), resources::descriptor_share()),
            home,
            socket_path,
            started_at: now_ms() / 1000,
            store,
            bus,
            models: Models::default(),
            alarms: Alarms::default(),
            leases: Leases::default(),
            buffer_states: Arc::default(),
            takeovers: Default::default(),
            mcp: Arc::new(McpPool::new(Arc::clone(&supervisors))),
            supervisors,
            lull: Notify::new(),
            stopping: watch::Sender::new(false),
            spawn_locks: (0..SPAWN_LOCKS).map(|_| tokio::sync::Mutex::default()).collect(),
            drivers: Mutex::default(),
            blueprints: Mutex::default(),
        }))
    }

    /// Hands `mail` to the run's driver, and starts one if there is none.
    pub fn post(self: &Arc<Self>, run: &RunId, mut mail: Mail) {
        let mut drivers = locked(&self.drivers);
        if let Some(DriverHandle { mailbox, cancel_waits }) = drivers.get(run) {
            if let Mail::Order(Order::Cancel, _) = mail {
                cancel_waits.send_replace(true);
            }
            match mailbox.send(mail) {
                Ok(()) => return,
                // That driver panicked again as it failed its run. A new one recovers the run as after a crash.
                Err(unsent) => mail = unsent.0,
            }
        }
        let (mailbox, incoming) = mpsc::unbounded_channel();
        let cancel_waits = watch::Sender::new(false);
        drivers.insert(run.clone(), DriverHandle { mailbox, cancel_waits: cancel_waits.clone() });
        drop(drivers);
        tokio::spawn(driver::drive(Arc::clone(self), run.clone(), mail, incoming, cancel_waits));
    }

    pub async fn order(self: &Arc<Self>, run: &RunId, order: Order) -> Result<Receipt, Error> {
        let (done, receipt) = oneshot::channel();
        self.post(run, Mail::Order(order, done));
        receipt.await.map_err(|_| broke_down())?
    }

    /// Lets a driver go, unless mail has come for it.
    pub fn retire(&self, run: &RunId, incoming: &mpsc::UnboundedReceiver<Mail>) -> bool {
        let mut drivers = locked(&self.drivers);
        let has_retired = incoming.is_empty() && drivers.remove(run).is_some();
        self.lull.notify_one();
        has_retired
    }

    pub fn live_runs(&self) -> usize {
        locked(&self.drivers).len()
    }

    pub async fn find_run(&self, typed: String) -> Result<RunId, Error> {
        let hint = "`lev ps --all` lists the runs";
        self.store.read(move |journal| only_match("run", &typed, journal.runs_matching(&typed)?, hint)).await
    }

    /// The run as its committed events leave it.
    pub async fn load(self: &Arc<Self>, id: &RunId) -> Result<Run, Error> {
        self.store.load(id.clone(), self.blueprints()).await
    }

    pub fn blueprints(self: &Arc<Self>) -> impl Blueprints {
        let world = Arc::clone(self);
        move |journal: &Journal, digest: &str| world.stored_blueprint(journal, digest)
    }

    fn stored_blueprint(&self, journal: &Journal, digest: &str) -> Result<Arc<Blueprint>, Error> {
        if let Some(blueprint) = locked(&self.blueprints).get(digest) {
            return Ok(Arc::clone(blueprint));
        }
        let missing = || Error::new(ErrorCode::Storage, "the run's blueprint is missing from the journal");
        let blueprint = lev_blueprint::load_stored(&journal.blueprint(digest)?.ok_or_else(missing)?)?;
        let mut cache = locked(&self.blueprints);
        if cache.len() >= MAX_CACHED_BLUEPRINTS {
            cache.clear();
        }
        Ok(Arc::clone(cache.entry(digest.to_owned()).or_insert(Arc::new(blueprint))))
    }

    pub fn workspace(self: &Arc<Self>, run: &Run) -> Workspace {
        Workspace {
            workdir: run.launch().workdir.clone(),
            lev_home: self.home.path().to_owned(),
            results: self.home.run(run.id()).results(),
            editor: editors::of(self, run),
        }
    }
}
