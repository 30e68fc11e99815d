//! Tools that a client carries out for a run, each call under a lease.
//!
//! Invariant: a run never depends on such a client. When it is gone, or a lease runs out, the call goes on without it,
//! and a result that comes later is refused.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lev_protocol::{ClientCall, ClientOutcome, Error, ErrorCode, Frame, Fulfil, Fulfilled, RunId};
use lev_tools::files::ClientToolCaller;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::connection::Outbox;
use crate::world::{World, locked};

pub(crate) const LEASE: Duration = Duration::from_secs(10);
/// Calls that may wait to be written to one client. More wait under their lease.
const QUEUED_CALLS: usize = 16;

#[derive(Default)]
pub(crate) struct Leases {
    /// The newest offer for a run is the last, and is the one used.
    offers: Mutex<HashMap<RunId, Vec<Offer>>>,
    open: Mutex<HashMap<String, oneshot::Sender<ClientOutcome>>>,
}

struct Offer {
    tools: Vec<String>,
    calls: mpsc::Sender<ClientCall>,
}

/// A client's side of its offer. Dropping it withdraws the offer.
pub(crate) struct Provider {
    world: Arc<World>,
    run: RunId,
    calls: mpsc::Receiver<ClientCall>,
}

impl Provider {
    pub fn new(world: &Arc<World>, run: RunId, tools: Vec<String>) -> Self {
        let (sender, calls) = mpsc::channel(QUEUED_CALLS);
        locked(&world.leases.offers).entry(run.clone()).or_default().push(Offer { tools, calls: sender });
        Self { world: Arc::clone(world), run, calls }
    }

    /// `id` is that of the `provide` request.
    pub async fn feed(mut self, outbox: Outbox, id: Option<Value>) {
        while let Some(call) = self.calls.recv().await
            && outbox.send([Frame { id: id.clone(), client_call: Some(call), ..Frame::default() }]).await.is_ok()
        {
        }
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.calls.close();
        let mut offers = locked(&self.world.leases.offers);
        let left = offers.entry(self.run.clone()).or_default();
        left.retain(|offer| !offer.calls.is_closed());
        if left.is_empty() {
            offers.remove(&self.run);
        }
    }
}

impl Leases {
    pub fn fulfil(&self, request: Fulfil) -> Result<Fulfilled, Error> {
        let waiting = locked(&self.open).remove(&request.lease);
        let taken = waiting.and_then(|waiting| waiting.send(request.outcome).ok());
        taken
            .map(|()| Fulfilled {})
            .ok_or_else(|| Error::new(ErrorCode::LeaseExpired, "the call is no longer waiting for a result"))
    }

    /// `None` if the lease ran out or the client went away.
    async fn call(&self, run: &RunId, tool: &str, arguments: Value) -> Option<ClientOutcome> {
        let takes = |offer: &&Offer| offer.tools.iter().any(|offered| offered == tool);
        let client = locked(&self.offers).get(run).and_then(|offers| Some(offers.iter().rfind(takes)?.calls.clone()));
        let Some(client) = client else { return Some(ClientOutcome::Passed) };
        let (lease, (done, outcome)) = (uuid::Uuid::new_v4().simple().to_string(), oneshot::channel());
        locked(&self.open).insert(lease.clone(), done);
        let call = ClientCall { lease: lease.clone(), tool: tool.to_owned(), arguments };
        let answered = async {
            client.send(call).await.ok()?;
            tokio::select! {
                biased;
                outcome = outcome => outcome.ok(),
                () = client.closed() => None,
            }
        };
        let outcome = tokio::time::timeout(LEASE, answered).await;
        locked(&self.open).remove(&lease);
        outcome.ok().flatten()
    }
}

/// For the file tools, which run on threads that may block. `None` while no client offers anything to the run.
pub(crate) fn client_tools(world: &Arc<World>, run: &RunId) -> Option<ClientToolCaller> {
    locked(&world.leases.offers).get(run)?;
    let (world, run, runtime) = (Arc::clone(world), run.clone(), tokio::runtime::Handle::current());
    // Text that was read from the disk for want of an answer must not then be written over the client's own.
    let gave_up = AtomicBool::new(false);
    Some(Arc::new(move |tool, arguments| {
        let outcome = (!gave_up.load(Ordering::Relaxed))
            .then(|| runtime.block_on(world.leases.call(&run, tool, arguments)))
            .flatten();
        gave_up.store(outcome.is_none(), Ordering::Relaxed);
        outcome.unwrap_or(ClientOutcome::Passed)
    }))
}
