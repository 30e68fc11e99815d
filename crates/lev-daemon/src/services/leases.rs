//! Editor calls: the reads and writes of lev's file tools that an editor carries out on its buffers, each under a
//! lease.
//!
//! These are not *client tools*, which a client declares to the model and which the core handles as requests.
//!
//! Invariant: a run never depends on an editor. When it is gone, or a lease runs out, the call goes on without it, and
//! a result that comes later is refused.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lev_protocol::{ClientCall, ClientOutcome, Error, ErrorCode, Fulfil, Fulfilled, RunId};
use lev_tools::files::ClientToolCaller;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::threads::locked;

/// How long an editor has for one call.
pub(crate) const LEASE: Duration = Duration::from_secs(10);
/// Calls that may wait to be written to one editor. More wait under their lease.
const QUEUED_CALLS: usize = 16;

/// The editors that offer calls to runs, and the calls that wait for their result.
#[derive(Default)]
pub(crate) struct EditorLeases {
    /// The newest offer for a run is the last, and is the one used.
    offers: Mutex<HashMap<RunId, Vec<Offer>>>,
    /// Where the result of each open call goes, by the id of its lease.
    open: Mutex<HashMap<String, oneshot::Sender<ClientOutcome>>>,
}

struct Offer {
    tools: Vec<String>,
    calls: mpsc::Sender<ClientCall>,
}

/// The calls for one editor's offer. Dropping this withdraws the offer.
pub(crate) struct EditorCalls {
    leases: Arc<EditorLeases>,
    run: RunId,
    calls: mpsc::Receiver<ClientCall>,
}

impl EditorCalls {
    pub async fn next(&mut self) -> Option<ClientCall> {
        self.calls.recv().await
    }
}

impl Drop for EditorCalls {
    fn drop(&mut self) {
        self.calls.close();
        let mut offers = locked(&self.leases.offers);
        let left = offers.entry(self.run.clone()).or_default();
        left.retain(|offer| !offer.calls.is_closed());
        if left.is_empty() {
            offers.remove(&self.run);
        }
    }
}

impl EditorLeases {
    /// Registers an editor that carries out these calls for the run.
    pub fn offer(self: &Arc<Self>, run: RunId, tools: Vec<String>) -> EditorCalls {
        let (sender, calls) = mpsc::channel(QUEUED_CALLS);
        locked(&self.offers).entry(run.clone()).or_default().push(Offer { tools, calls: sender });
        EditorCalls { leases: Arc::clone(self), run, calls }
    }

    /// Takes an editor's result for an open call.
    pub fn fulfil(&self, request: Fulfil) -> Result<Fulfilled, Error> {
        let waiting = locked(&self.open).remove(&request.lease);
        if let Some(waiting) = waiting
            && waiting.send(request.outcome).is_ok()
        {
            return Ok(Fulfilled {});
        }
        Err(Error::new(ErrorCode::LeaseExpired, "the call is no longer waiting for a result"))
    }

    /// A blocking function by which the file tools call the run's editor. `None` while no editor offers anything.
    pub fn blocking_caller(self: &Arc<Self>, run: &RunId) -> Option<ClientToolCaller> {
        if !locked(&self.offers).contains_key(run) {
            return None;
        }
        let leases = Arc::clone(self);
        let run = run.clone();
        let runtime = tokio::runtime::Handle::current();
        // Text that was read from the disk for want of an answer must not then be written over the editor's own.
        let gave_up = AtomicBool::new(false);
        Some(Arc::new(move |tool, arguments| {
            if gave_up.load(Ordering::Relaxed) {
                return ClientOutcome::Passed;
            }
            let outcome = runtime.block_on(leases.call(&run, tool, arguments));
            gave_up.store(outcome.is_none(), Ordering::Relaxed);
            outcome.unwrap_or(ClientOutcome::Passed)
        }))
    }

    /// `None` if the lease ran out or the editor went away.
    async fn call(&self, run: &RunId, tool: &str, arguments: Value) -> Option<ClientOutcome> {
        let Some(editor) = self.editor_for(run, tool) else { return Some(ClientOutcome::Passed) };
        let lease = uuid::Uuid::new_v4().simple().to_string();
        let (done, outcome) = oneshot::channel();
        locked(&self.open).insert(lease.clone(), done);

        let call = ClientCall { lease: lease.clone(), tool: tool.to_owned(), arguments };
        let answered = async {
            editor.send(call).await.ok()?;
            tokio::select! {
                biased;
                outcome = outcome => outcome.ok(),
                () = editor.closed() => None,
            }
        };
        let outcome = tokio::time::timeout(LEASE, answered).await;
        locked(&self.open).remove(&lease);
        outcome.ok().flatten()
    }

    fn editor_for(&self, run: &RunId, tool: &str) -> Option<mpsc::Sender<ClientCall>> {
        let offers = locked(&self.offers);
        let newest = offers.get(run)?.iter().rfind(|offer| offer.tools.iter().any(|offered| offered == tool))?;
        Some(newest.calls.clone())
    }
}
