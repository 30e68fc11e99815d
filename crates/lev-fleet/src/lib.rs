//! Runs on several machines, through one PostgreSQL database. The daemon knows nothing of it.
//!
//! Two processes connect to the database, and to nothing else that is not on their own machine:
//!
//! - [`join`] is a client of its machine's daemon. It claims queued runs, carries out orders and relays events.
//! - The [`hub`] serves the control protocol on a local socket, from the tables and through orders.
//!
//! The tables and the functions that change them are in `sql/`.
//!
//! Invariant: a run that has started is never handed out again, and the database holds no text that is not sealed.

mod address;
mod batch;
mod credentials;
mod database;
mod fleet;
pub mod hub;
pub mod join;
mod records;
pub mod schema;
mod seal;

pub use credentials::{known_fleets, unknown_fleet};
pub use fleet::machines::{FleetStatus, MachineStatus, QueueStatus};
pub use fleet::{Fleet, not_in_fleet};

use lev_protocol::{Error, ErrorCode};

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// 32 hex digits that are never used again.
fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn wrong_state(message: String) -> Error {
    Error::new(ErrorCode::WrongState, message)
}

/// Runs work that blocks, such as git.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?
}

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
