//! Starts each server once, shares it, and stops it when it is idle.
//!
//! A server has a thread and a runtime of its own. So every task that rmcp spawns ends with the server, and rmcp's
//! logging, which quotes URLs and messages, can be turned off for all of them.
//!
//! Invariant: a server is never stopped for idleness while it is leased, and never leased once it is stopping.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use lev_process::Supervisors;
use lev_protocol::text::excerpt;
use lev_protocol::{McpServer, McpTool};
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::transport::Transport;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::fault::Fault;
use super::{McpTarget, Peer, START_LIMIT, TOO_SLOW, http, stdio};

/// How long a failure to start or to list is repeated without another try.
const FAILURE_MEMORY: Duration = Duration::from_secs(30);
/// How long a goodbye may take, and how long an exit status is waited for.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

/// A definition, with the workdir if it is a process.
type Key = (McpServer, Option<PathBuf>);
type Listing = Result<Vec<McpTool>, String>;

pub(super) struct Servers {
    supervisors: Arc<Supervisors>,
    idle_time: Duration,
    slots: Mutex<HashMap<Key, Arc<Slot>>>,
}

/// Its server stops when it is dropped.
struct Slot {
    phase: watch::Receiver<Phase>,
    leases: watch::Sender<usize>,
    listing: Mutex<Option<(Listing, Instant)>>,
}

enum Phase {
    Starting,
    Ready(Peer),
    NotStarted(String),
    Ended(String),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(target: &McpTarget) -> Result<Key, String> {
    let server = &target.server;
    let is_process = match (server.transport.as_deref(), server.command.is_some(), server.url.is_some()) {
        (Some("stdio"), true, _) | (None, true, false) => true,
        (Some("http"), _, true) | (None, false, true) => false,
        (None | Some("stdio" | "http"), false, false) => {
            return Err("it has neither `command` nor `url`; set one".into());
        }
        (None, true, true) => return Err("it has both `command` and `url`; remove one".into()),
        (Some("stdio"), false, true) => return Err("the transport `stdio` needs a `command`".into()),
        (Some("http"), true, false) => return Err("the transport `http` needs a `url`".into()),
        (Some(other), ..) => {
            return Err(format!("the transport `{}` is not supported; use stdio or http", excerpt(other, 40)));
        }
    };
    Ok((server.clone(), is_process.then(|| target.workdir.clone())))
}

impl Servers {
    pub fn new(supervisors: Arc<Supervisors>, idle_time: Duration) -> Self {
        Self { supervisors, idle_time, slots: Mutex::default() }
    }

    /// Starts the server unless it is running or has just failed to start.
    pub fn lease(self: &Arc<Self>, target: &McpTarget) -> Result<Lease, String> {
        let key = key(target)?;
        let mut slots = lock(&self.slots);
        let slot = match slots.get(&key).filter(|slot| slot.is_current()) {
            Some(slot) => Arc::clone(slot),
            None => self.start(&key, target).map_err(|error| format!("cannot start a thread for it: {error}"))?,
        };
        slots.insert(key.clone(), Arc::clone(&slot));
        slot.leases.send_modify(|count| *count += 1);
        Ok(Lease { place: Place { servers: Arc::downgrade(self), key, slot: Arc::downgrade(&slot) }, slot })
    }

    fn start(self: &Arc<Self>, key: &Key, target: &McpTarget) -> std::io::Result<Arc<Slot>> {
        let (phase, leases) = (watch::Sender::new(Phase::Starting), watch::Sender::new(0));
        let slot = Arc::new(Slot { phase: phase.subscribe(), leases, listing: Mutex::default() });
        let place = Place { servers: Arc::downgrade(self), key: key.clone(), slot: Arc::downgrade(&slot) };
        let keeper = Keeper { place, phase, leases: slot.leases.subscribe(), idle_time: self.idle_time };
        let (supervisors, target) = (Arc::clone(&self.supervisors), target.clone());
        std::thread::Builder::new().name("mcp".into()).spawn(move || {
            let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(keeper.keep(&supervisors, &target)),
                Err(error) => drop(keeper.phase.send_replace(Phase::NotStarted(error.to_string()))),
            }
        })?;
        Ok(slot)
    }
}

impl Slot {
    /// Whether a new use belongs here, and not with a new start.
    fn is_current(&self) -> bool {
        let has_keeper = self.phase.has_changed().is_ok();
        let is_open = match &*self.phase.borrow() {
            Phase::Starting | Phase::NotStarted(_) => true,
            Phase::Ready(peer) => !peer.is_transport_closed(),
            Phase::Ended(_) => false,
        };
        has_keeper && (is_open || self.recent_failure().is_some())
    }

    fn recent_failure(&self) -> Option<String> {
        let listing = lock(&self.listing);
        listing.as_ref().filter(|(_, at)| at.elapsed() < FAILURE_MEMORY)?.0.as_ref().err().cloned()
    }
}

/// Where a slot is kept. It keeps nothing alive.
struct Place {
    servers: Weak<Servers>,
    key: Key,
    slot: Weak<Slot>,
}

impl Place {
    /// Takes the slot out of the pool if it is still there and `wanted` holds.
    fn vacate(&self, wanted: impl FnOnce(&Slot) -> bool) {
        let Some(servers) = self.servers.upgrade() else { return };
        let mut slots = lock(&servers.slots);
        if slots.get(&self.key).is_some_and(|slot| Arc::as_ptr(slot) == self.slot.as_ptr() && wanted(slot)) {
            slots.remove(&self.key);
        }
    }
}

/// One use of a server.
pub(super) struct Lease {
    place: Place,
    slot: Arc<Slot>,
}

impl Lease {
    pub async fn peer(&self) -> Result<Peer, String> {
        match self.slot.phase.clone().wait_for(|phase| !matches!(phase, Phase::Starting)).await.as_deref() {
            Ok(Phase::Ready(peer)) => Ok(peer.clone()),
            Ok(Phase::NotStarted(why) | Phase::Ended(why)) => Err(why.clone()),
            Ok(Phase::Starting) | Err(_) => Err("its client broke down".into()),
        }
    }

    /// The last listing, if asking again would only cost time: it failed just now, or the server is in use, and may
    /// answer one request at a time.
    pub fn known_listing(&self) -> Option<Listing> {
        let is_busy = *self.slot.leases.borrow() > 1;
        let failure = self.slot.recent_failure().map(Err);
        failure
            .or_else(|| Some(lock(&self.slot.listing).as_ref().filter(|(last, _)| is_busy && last.is_ok())?.0.clone()))
    }

    pub fn was_listed(&self) -> bool {
        lock(&self.slot.listing).is_some()
    }

    pub fn remember(&self, listing: Listing) {
        *lock(&self.slot.listing) = Some((listing, Instant::now()));
    }

    /// Makes the next use start afresh. This connection ends with its last lease.
    pub fn retire(&self) {
        self.place.vacate(|_| true);
    }

    /// The fault in words, which for a process that has gone is how it ended.
    pub async fn explain(&self, fault: Fault) -> String {
        if matches!(fault, Fault::Closed | Fault::Undelivered(_)) && self.place.key.1.is_some() {
            let mut phase = self.slot.phase.clone();
            let ended = timeout(CLOSE_LIMIT, phase.wait_for(|phase| matches!(phase, Phase::Ended(_)))).await;
            if let Ok(Ok(phase)) = &ended
                && let Phase::Ended(why) = &**phase
            {
                return why.clone();
            }
        }
        fault.into_words()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.slot.leases.send_modify(|count| *count -= 1);
    }
}

/// Owns one server from its start to its end.
struct Keeper {
    place: Place,
    phase: watch::Sender<Phase>,
    leases: watch::Receiver<usize>,
    idle_time: Duration,
}

impl Keeper {
    async fn keep(mut self, supervisors: &Supervisors, target: &McpTarget) {
        let served = if self.place.key.1.is_some() {
            self.serve_process(supervisors, target).await
        } else {
            self.serve_url(target).await
        };
        let lingers = served.is_err() || self.place.slot.upgrade().is_none_or(|slot| lock(&slot.listing).is_none());
        self.phase.send_replace(served.map_or_else(Phase::NotStarted, Phase::Ended));
        // A server that dies during its first listing has failed to start too.
        if lingers {
            let _ = timeout(FAILURE_MEMORY, self.leases.wait_for(|_| false)).await;
        }
        self.place.vacate(|_| true);
    }

    /// Says how it ended, or why it did not start.
    async fn serve_process(&mut self, supervisors: &Supervisors, target: &McpTarget) -> Result<String, String> {
        let (process, transport) = stdio::start(supervisors, target).await?;
        let served = self.serve(transport).await;
        let ending = process.end().await;
        match served {
            Ok(()) => Ok(ending.unwrap_or_else(|| Fault::Closed.into_words())),
            Err(fault @ (Fault::Closed | Fault::Undelivered(_))) => {
                Err(format!("{}; run its command yourself to see why", ending.unwrap_or_else(|| fault.into_words())))
            }
            Err(fault) => Err(fault.into_words()),
        }
    }

    async fn serve_url(&mut self, target: &McpTarget) -> Result<String, String> {
        self.serve(http::transport(&target.server)?).await.map_err(Fault::into_words)?;
        Ok(Fault::Closed.into_words())
    }

    /// Shakes hands, and returns when the connection has closed or is no longer wanted.
    async fn serve(&mut self, transport: impl Transport<RoleClient> + 'static) -> Result<(), Fault> {
        let client =
            ClientConfig::new(ClientCapabilities::default(), Implementation::new("lev", env!("CARGO_PKG_VERSION")))
                .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let started = timeout(START_LIMIT, rmcp::serve_client(client, transport)).await;
        let service = started.map_err(|_| Fault::Broken(TOO_SLOW.into()))?.map_err(|error| Fault::of_start(&error))?;
        self.phase.send_replace(Phase::Ready(service.peer().clone()));
        let cancellation = service.cancellation_token();
        let mut closed = std::pin::pin!(service.waiting());
        tokio::select! {
            _ = &mut closed => {}
            () = self.unwanted() => {
                cancellation.cancel();
                let _ = timeout(CLOSE_LIMIT, closed).await;
            }
        }
        Ok(())
    }

    /// Completes when the slot is gone, which idleness brings about.
    async fn unwanted(&mut self) {
        loop {
            let is_idle = *self.leases.borrow_and_update() == 0;
            tokio::select! {
                biased;
                changed = self.leases.changed() => if changed.is_err() {
                    return;
                },
                () = sleep(self.idle_time), if is_idle => self.place.vacate(|slot| *slot.leases.borrow() == 0),
            }
        }
    }
}
