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

use super::fault::McpFault;
use super::{McpPeer, McpTarget, START_LIMIT, TOO_SLOW, http, stdio};

/// How long a failure to start or to list is repeated without another try.
const FAILURE_MEMORY: Duration = Duration::from_secs(30);
/// How long a goodbye may take, and how long an exit status is waited for.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

/// What makes two uses share a server.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ServerKey {
    definition: McpServer,
    /// Only a server that is a process has one.
    workdir: Option<PathBuf>,
}

impl ServerKey {
    fn is_process(&self) -> bool {
        self.workdir.is_some()
    }
}

/// A server's tools, or why they could not be listed.
type ToolListing = Result<Vec<McpTool>, String>;

struct LastListing {
    listing: ToolListing,
    at: Instant,
}

/// The servers that are running, or have just failed to start.
pub(super) struct ServerTable {
    supervisors: Arc<Supervisors>,
    idle_time: Duration,
    entries: Mutex<HashMap<ServerKey, Arc<SharedServer>>>,
}

/// One server as its users see it. The server stops when this is dropped.
struct SharedServer {
    phase: watch::Receiver<ServerPhase>,
    leases: watch::Sender<usize>,
    listing: Mutex<Option<LastListing>>,
}

enum ServerPhase {
    Starting,
    Ready(McpPeer),
    NotStarted(String),
    Ended(String),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(target: &McpTarget) -> Result<ServerKey, String> {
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
    let workdir = if is_process { Some(target.workdir.clone()) } else { None };
    Ok(ServerKey { definition: server.clone(), workdir })
}

impl ServerTable {
    pub fn new(supervisors: Arc<Supervisors>, idle_time: Duration) -> Self {
        Self { supervisors, idle_time, entries: Mutex::default() }
    }

    /// Starts the server unless it is running or has just failed to start.
    pub fn lease(self: &Arc<Self>, target: &McpTarget) -> Result<ServerLease, String> {
        let key = key(target)?;
        let mut entries = lock(&self.entries);
        let shared = match entries.get(&key) {
            Some(shared) if shared.is_current() => Arc::clone(shared),
            Some(_) | None => {
                self.start(&key, target).map_err(|error| format!("cannot start a thread for it: {error}"))?
            }
        };
        entries.insert(key.clone(), Arc::clone(&shared));
        shared.leases.send_modify(|count| *count += 1);
        Ok(ServerLease {
            entry: PoolEntry { servers: Arc::downgrade(self), key, shared: Arc::downgrade(&shared) },
            shared,
        })
    }

    fn start(self: &Arc<Self>, key: &ServerKey, target: &McpTarget) -> std::io::Result<Arc<SharedServer>> {
        let phase = watch::Sender::new(ServerPhase::Starting);
        let leases = watch::Sender::new(0);
        let shared = Arc::new(SharedServer { phase: phase.subscribe(), leases, listing: Mutex::default() });
        let entry = PoolEntry { servers: Arc::downgrade(self), key: key.clone(), shared: Arc::downgrade(&shared) };
        let task = ServerTask { entry, phase, leases: shared.leases.subscribe(), idle_time: self.idle_time };

        let supervisors = Arc::clone(&self.supervisors);
        let target = target.clone();
        std::thread::Builder::new().name("mcp".into()).spawn(move || {
            let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(task.run(&supervisors, &target)),
                Err(error) => {
                    task.phase.send_replace(ServerPhase::NotStarted(error.to_string()));
                }
            }
        })?;
        Ok(shared)
    }
}

impl SharedServer {
    /// Whether a new use belongs here, and not with a new start.
    fn is_current(&self) -> bool {
        let has_task = self.phase.has_changed().is_ok();
        let is_open = match &*self.phase.borrow() {
            ServerPhase::Starting | ServerPhase::NotStarted(_) => true,
            ServerPhase::Ready(peer) => !peer.is_transport_closed(),
            ServerPhase::Ended(_) => false,
        };
        has_task && (is_open || self.recent_failure().is_some())
    }

    fn recent_failure(&self) -> Option<String> {
        match &*lock(&self.listing) {
            Some(LastListing { listing: Err(why), at }) if at.elapsed() < FAILURE_MEMORY => Some(why.clone()),
            Some(_) | None => None,
        }
    }
}

/// A server's entry in the pool. It keeps nothing alive.
struct PoolEntry {
    servers: Weak<ServerTable>,
    key: ServerKey,
    shared: Weak<SharedServer>,
}

impl PoolEntry {
    /// Takes the server out of the pool if it is still there and `condition` holds.
    fn remove_if(&self, condition: impl FnOnce(&SharedServer) -> bool) {
        let Some(servers) = self.servers.upgrade() else { return };
        let mut entries = lock(&servers.entries);
        if entries.get(&self.key).is_some_and(|shared| Arc::as_ptr(shared) == self.shared.as_ptr() && condition(shared))
        {
            entries.remove(&self.key);
        }
    }
}

/// One use of a server.
pub(super) struct ServerLease {
    entry: PoolEntry,
    shared: Arc<SharedServer>,
}

impl ServerLease {
    /// Waits until the server has started, and gives the handle for requests.
    pub async fn peer(&self) -> Result<McpPeer, String> {
        match self.shared.phase.clone().wait_for(|phase| !matches!(phase, ServerPhase::Starting)).await.as_deref() {
            Ok(ServerPhase::Ready(peer)) => Ok(peer.clone()),
            Ok(ServerPhase::NotStarted(why) | ServerPhase::Ended(why)) => Err(why.clone()),
            Ok(ServerPhase::Starting) | Err(_) => Err("its client broke down".into()),
        }
    }

    /// The last listing, if asking again would only cost time: it failed just now, or the server is in use, and may
    /// answer one request at a time.
    pub fn known_listing(&self) -> Option<ToolListing> {
        if let Some(why) = self.shared.recent_failure() {
            return Some(Err(why));
        }
        let is_busy = *self.shared.leases.borrow() > 1;
        match &*lock(&self.shared.listing) {
            Some(LastListing { listing: Ok(tools), .. }) if is_busy => Some(Ok(tools.clone())),
            Some(_) | None => None,
        }
    }

    pub fn was_listed(&self) -> bool {
        lock(&self.shared.listing).is_some()
    }

    pub fn remember(&self, listing: ToolListing) {
        *lock(&self.shared.listing) = Some(LastListing { listing, at: Instant::now() });
    }

    /// Makes the next use start afresh. This connection ends with its last lease.
    pub fn retire(&self) {
        self.entry.remove_if(|_| true);
    }

    /// The fault in words, which for a process that has gone is how it ended.
    pub async fn explain(&self, fault: McpFault) -> String {
        if matches!(fault, McpFault::Closed | McpFault::Undelivered(_)) && self.entry.key.is_process() {
            let mut phase = self.shared.phase.clone();
            let ended = timeout(CLOSE_LIMIT, phase.wait_for(|phase| matches!(phase, ServerPhase::Ended(_)))).await;
            if let Ok(Ok(phase)) = &ended
                && let ServerPhase::Ended(why) = &**phase
            {
                return why.clone();
            }
        }
        fault.into_message()
    }
}

impl Drop for ServerLease {
    fn drop(&mut self) {
        self.shared.leases.send_modify(|count| *count -= 1);
    }
}

/// Owns one server from its start to its end.
struct ServerTask {
    entry: PoolEntry,
    phase: watch::Sender<ServerPhase>,
    leases: watch::Receiver<usize>,
    idle_time: Duration,
}

impl ServerTask {
    async fn run(mut self, supervisors: &Supervisors, target: &McpTarget) {
        let served = if self.entry.key.is_process() {
            self.serve_process(supervisors, target).await
        } else {
            self.serve_url(target).await
        };
        // A server that dies during its first listing has failed to start too.
        let failed_to_start =
            served.is_err() || self.entry.shared.upgrade().is_none_or(|shared| lock(&shared.listing).is_none());
        self.phase.send_replace(served.map_or_else(ServerPhase::NotStarted, ServerPhase::Ended));
        if failed_to_start {
            // It stays in the pool for a while, so that the failure is repeated without another try.
            let _ = timeout(FAILURE_MEMORY, self.leases.wait_for(|_| false)).await;
        }
        self.entry.remove_if(|_| true);
    }

    /// Runs a server that is a process. It says how that ended, or why it did not start.
    async fn serve_process(&mut self, supervisors: &Supervisors, target: &McpTarget) -> Result<String, String> {
        let (process, transport) = stdio::start(supervisors, target).await?;
        let served = self.serve(transport).await;
        let ending = process.end().await;
        match served {
            Ok(()) => Ok(ending.unwrap_or_else(|| McpFault::Closed.into_message())),
            Err(fault @ (McpFault::Closed | McpFault::Undelivered(_))) => {
                Err(format!("{}; run its command yourself to see why", ending.unwrap_or_else(|| fault.into_message())))
            }
            Err(fault) => Err(fault.into_message()),
        }
    }

    async fn serve_url(&mut self, target: &McpTarget) -> Result<String, String> {
        self.serve(http::transport(&target.server)?).await.map_err(McpFault::into_message)?;
        Ok(McpFault::Closed.into_message())
    }

    /// Shakes hands, and returns when the connection has closed or is no longer wanted.
    async fn serve(&mut self, transport: impl Transport<RoleClient> + 'static) -> Result<(), McpFault> {
        let client =
            ClientConfig::new(ClientCapabilities::default(), Implementation::new("lev", env!("CARGO_PKG_VERSION")))
                .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let started = timeout(START_LIMIT, rmcp::serve_client(client, transport)).await;
        let service =
            started.map_err(|_| McpFault::Broken(TOO_SLOW.into()))?.map_err(|error| McpFault::of_start(&error))?;
        self.phase.send_replace(ServerPhase::Ready(service.peer().clone()));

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

    /// Completes when the server is out of the pool and has no lease. It takes an idle server out.
    async fn unwanted(&mut self) {
        loop {
            let is_idle = *self.leases.borrow_and_update() == 0;
            tokio::select! {
                biased;
                changed = self.leases.changed() => if changed.is_err() {
                    return;
                },
                () = sleep(self.idle_time), if is_idle => self.entry.remove_if(|shared| *shared.leases.borrow() == 0),
            }
        }
    }
}
