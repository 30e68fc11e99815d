//! Whether the journal can be written.
//!
//! Invariant: once any connection has met damage, this daemon writes nothing more to the database.

use std::sync::{Mutex, OnceLock, PoisonError};

use lev_protocol::Error;
use rusqlite::ErrorCode;

use crate::StoreError;

/// What all connections to the journal know of its faults.
#[derive(Default)]
pub(crate) struct JournalHealth {
    /// SQLite's words on the first damage that was met.
    damage: OnceLock<String>,
    /// Why the last commit failed, if it did.
    failure: Mutex<Option<String>>,
}

impl JournalHealth {
    /// Passes an error on, and remembers one that tells of damage.
    pub fn note(&self, error: StoreError) -> StoreError {
        let StoreError::Database(cause) = &error else { return error };
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                StoreError::Damaged(self.damage.get_or_init(|| cause.to_string()).clone())
            }
            _ => error,
        }
    }

    pub fn require_undamaged(&self) -> Result<(), StoreError> {
        match self.damage.get() {
            Some(damage) => Err(StoreError::Damaged(damage.clone())),
            None => Ok(()),
        }
    }

    /// Remembers how a commit went. It logs only a change, because every waiting run tries again and again.
    pub fn record_commit(&self, failure: Option<&Error>) {
        let failure = failure.map(Error::sentence);
        let mut last = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if *last == failure {
            return;
        }
        match &failure {
            Some(failure) => tracing::error!("{failure}"),
            None => tracing::info!("the journal can be written again"),
        }
        *last = failure;
    }

    /// Why commits fail at present, if they do.
    pub fn trouble(&self) -> Option<String> {
        let why = match self.require_undamaged() {
            Err(damage) => Error::from(damage).sentence(),
            Ok(()) => self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()?,
        };
        Some(format!("no run can go on: {why}"))
    }
}
