//! Stores whether the user trusts each file of a project's that can act.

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
}

impl Store {
    /// Stores the user's answers, each in place of an earlier one about that file.
    pub async fn remember_trust(&self, records: &[TrustRecord]) -> Result<(), Error> {
        let records = serde_json::json!(records).to_string();
        let sql = "INSERT OR REPLACE INTO trust
                   SELECT value ->> 'blueprint', value ->> 'digest', value ->> 'trusted' FROM json_each(?1)";
        self.change(move |connection| connection.execute(sql, [records])).await?;
        Ok(())
    }

    pub async fn forget_trust(&self, blueprint: &Path) -> Result<(), Error> {
        let blueprint = blueprint.to_string_lossy().into_owned();
        let sql = "DELETE FROM trust WHERE blueprint = ?1";
        self.change(move |connection| connection.execute(sql, [blueprint])).await?;
        Ok(())
    }
}
