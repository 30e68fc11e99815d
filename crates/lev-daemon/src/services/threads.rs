//! Locks and blocking work, and what a panic in either means.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lev_protocol::{Error, ErrorCode};

/// Takes a lock. A panic elsewhere leaves nothing half-changed under our locks, so poison is ignored.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`, which waits for the disk, off the threads that drive runs.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| panicked())
}

/// The error for a request whose task has panicked.
pub(crate) fn panicked() -> Error {
    Error::new(ErrorCode::Internal, "the daemon broke down on this request").with_hint("daemon.log has the details")
}
