//! Feeds the search index in the background, so that a search has little to catch up on.
//!
//! Invariant: it does not wake while no run changes.

use std::time::Duration;

use lev_protocol::Error;
use lev_store::{Append, IndexScope, Store};
use tokio::sync::Notify;

/// Runs that come to rest within this time share a batch.
const DELAY: Duration = Duration::from_secs(1);

/// Hears of commits, and indexes their runs.
#[derive(Default)]
pub(crate) struct Indexer {
    run_came_to_rest: Notify,
}

impl Indexer {
    pub fn on_commit(&self, append: &Append) {
        if append.wake_at_ms.is_none() {
            self.run_came_to_rest.notify_one();
        }
    }

    /// Never returns. It begins with what an earlier daemon has left, which after an upgrade is every run.
    pub async fn feed(&self, store: &Store) {
        if let Err(error) = finish_erasure(store).await {
            tracing::warn!("cannot clear the search index of removed runs: {error}");
        }
        loop {
            // The runs stay in the queue, and a search tells the user.
            if let Err(error) = store.index_runs(IndexScope::AtRest).await {
                tracing::debug!("cannot add to the search index: {error}");
            }
            self.run_came_to_rest.notified().await;
            tokio::time::sleep(DELAY).await;
        }
    }
}

/// A daemon may have ended in the middle of `lev rm`.
async fn finish_erasure(store: &Store) -> Result<(), Error> {
    if store.read(|journal| Ok(journal.has_erased_words()?)).await? {
        store.shrink().await?;
    }
    Ok(())
}
