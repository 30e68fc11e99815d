//! The user's word on each project's blueprint.

use std::path::{Path, PathBuf};

use lev_protocol::{Error, TrustRecord};
use rusqlite::Row;

use crate::{Journal, Store, StoreError};

fn record(row: &Row<'_>) -> Result<TrustRecord, StoreError> {
    let blueprint = PathBuf::from(row.get::<_, String>(0)?);
    Ok(TrustRecord { blueprint, digest: row.get(1)?, trusted: row.get(2)?, shown: String::new() })
}

impl Journal {
    pub fn trust_records(&self) -> Result<Vec<TrustRecord>, StoreError> {
        self.all("SELECT blueprint, digest, trusted FROM trust ORDER BY blueprint", [], record)
    }

    pub fn trust_record(&self, blueprint: &Path) -> Result<Option<TrustRecord>, StoreError> {
        let sql = "SELECT blueprint, digest, trusted FROM trust WHERE blueprint = ?1";
        Ok(self.all(sql, [blueprint.to_string_lossy()], record)?.pop())
    }
}

impl Store {
    /// In place of an earlier word on that blueprint.
    pub async fn remember_trust(&self, record: &TrustRecord) -> Result<(), Error> {
        let values = (record.blueprint.to_string_lossy().into_owned(), record.digest.clone(), record.trusted);
        self.change(move |it| it.execute("INSERT OR REPLACE INTO trust VALUES (?1, ?2, ?3)", values)).await.map(drop)
    }

    pub async fn forget_trust(&self, blueprint: &Path) -> Result<(), Error> {
        let blueprint = blueprint.to_string_lossy().into_owned();
        self.change(move |it| it.execute("DELETE FROM trust WHERE blueprint = ?1", [blueprint])).await.map(drop)
    }
}
