//! Runs the tools' blocking work on the runtime's threads for it.
//!
//! Invariant: tools take only a part of those threads, so the journal's readers and the control socket always find one.

use tokio::sync::{Semaphore, SemaphorePermit};

/// The threads for work that waits for the disk.
static FILES: Semaphore = Semaphore::const_new(16);
/// The threads for searches. There are fewer, because a search keeps a processor busy for as long as it takes.
static SEARCHES: Semaphore = Semaphore::const_new(4);

/// The right to one thread.
pub(crate) struct Worker(SemaphorePermit<'static>);

impl Worker {
    pub async fn for_files() -> Self {
        Self(FILES.acquire().await.expect("it is never closed"))
    }

    pub async fn for_search() -> Self {
        Self(SEARCHES.acquire().await.expect("it is never closed"))
    }

    /// Starts the work on that thread. It goes on if the handle is dropped.
    pub fn start<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> tokio::task::JoinHandle<T> {
        tokio::task::spawn_blocking(move || {
            let Self(_permit) = self;
            work()
        })
    }
}

/// Does work of a tool that waits for the disk or an editor. `None` means that it panicked.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    Worker::for_files().await.start(work).await.ok()
}
