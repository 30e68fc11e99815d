//! The proxy through which the commands in one cell reach other hosts.
//!
//! It listens on the cell's own loopback, so the socket tells the run. It serves `CONNECT` and plain HTTP, and never
//! looks inside TLS. Clients do not use a proxy for `localhost`, so a listed port there is passed on as it is.
//!
//! Invariant: nothing leaves this machine for a host that is not allowed, not even a lookup of its name.

mod gate;
mod http;
mod route;
mod tunnel;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lev_config::LiveConfig;
use lev_process::sandbox::cell::{Cell, PROXY_ADDRESS};
use lev_protocol::{Host, RunId};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::threads::locked;
use gate::Gate;
pub(crate) use gate::{AskRun, HostRules};

/// How many connections one listener serves at once. Others wait, so a run cannot use up the daemon's descriptors.
const MAX_CONNECTIONS: usize = 256;
/// The pause after a failed `accept`, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// A running proxy. It ends, with all its connections, when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Proxy {
    gate: Arc<Gate>,
    listeners: Arc<Mutex<Listeners>>,
}

#[derive(Default)]
struct Listeners {
    tasks: JoinSet<()>,
    /// The addresses on this machine's loopback that are passed on.
    forwarded: HashSet<SocketAddr>,
}

impl Proxy {
    pub async fn start(
        cell: &Cell,
        run: RunId,
        config: LiveConfig,
        rules: HostRules,
        ask_run: AskRun,
    ) -> io::Result<Self> {
        let proxy = Self { gate: Arc::new(Gate::new(run, config, rules, ask_run)), listeners: Arc::default() };
        let listener = cell.listen(PROXY_ADDRESS).await?;
        let gate = Arc::clone(&proxy.gate);
        let serve = move |client| http::serve(client, Arc::clone(&gate));
        locked(&proxy.listeners).tasks.spawn(accept_all(listener, serve));
        proxy.forward_listed_ports(cell).await;
        Ok(proxy)
    }

    /// Takes the rules of the next command, and follows the config as it is now.
    pub async fn update(&self, cell: &Cell, rules: HostRules) {
        self.gate.set_rules(rules);
        self.forward_listed_ports(cell).await;
    }

    async fn forward_listed_ports(&self, cell: &Cell) {
        for (address, host) in self.gate.listed_on_loopback() {
            if !locked(&self.listeners).forwarded.insert(address) {
                continue;
            }
            match cell.listen(address).await {
                Ok(listener) => {
                    let gate = Arc::clone(&self.gate);
                    let serve = move |client| forward(client, host.clone(), Arc::clone(&gate));
                    locked(&self.listeners).tasks.spawn(accept_all(listener, serve));
                }
                Err(error) => self.gate.note(format!("{host} outside the sandbox cannot be reached from it: {error}")),
            }
        }
    }

    /// Has the connections that wait for the user's answer ask their run again.
    pub fn recheck(&self) {
        self.gate.recheck();
    }

    /// Why connections to allowed hosts were refused, since the last call.
    pub fn take_notes(&self) -> Vec<String> {
        self.gate.take_notes()
    }
}

/// Serves each connection in a task of its own, and never returns. Dropping it ends them all.
pub(crate) async fn accept_all<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    let _ = client.set_nodelay(true);
                    connections.spawn(serve(client));
                }
                Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn forward(mut client: TcpStream, host: Host, gate: Arc<Gate>) {
    // The host may have been taken off the list since.
    let Ok(route) = gate.admit(&host, false).await else { return };
    if let Ok(mut server) = route.connect().await {
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}
