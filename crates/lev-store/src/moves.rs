//! Reads the history of a tree that leaves this journal, and makes room for one that comes back to it.

use lev_core::Event;
use lev_protocol::RunId;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use crate::{Journal, StoreError, search};

/// All that another journal needs to take up one run.
#[derive(Serialize, Deserialize)]
pub struct RunHistory {
    pub id: RunId,
    pub blueprint: String,
    /// Each event with its time.
    pub events: Vec<(i64, Event)>,
}

impl Journal {
    /// The size of a run's events as they are stored.
    pub fn history_bytes(&self, run: &RunId) -> Result<u64, StoreError> {
        let sql = "SELECT total(octet_length(body)) FROM events WHERE run = (SELECT n FROM runs WHERE id = ?1)";
        let bytes = self.one(sql, [run.as_str()], |row| Ok(row.get::<_, f64>(0)?))?;
        Ok(bytes.unwrap_or_default() as u64)
    }

    /// The number of a run's last event.
    pub fn last_seq(&self, run: &RunId) -> Result<u64, StoreError> {
        let sql = "SELECT max(seq) FROM events WHERE run = (SELECT n FROM runs WHERE id = ?1)";
        let seq = self.one(sql, [run.as_str()], |row| Ok(row.get::<_, Option<i64>>(0)?))?;
        Ok(seq.flatten().unwrap_or(0) as u64)
    }

    pub fn history(&self, run: &RunId) -> Result<RunHistory, StoreError> {
        let mut events = Vec::new();
        self.replay(run, |at_ms, event| events.push((at_ms, event)))?;
        let blueprint = match events.first() {
            Some((_, Event::Spawned(launch))) => self.blueprint(&launch.blueprint)?,
            _ => None,
        };
        let blueprint = blueprint.ok_or_else(|| StoreError::Damaged(format!("run {run} has no blueprint")))?;
        Ok(RunHistory { id: run.clone(), blueprint, events })
    }

    /// Whether any run has had this id, even one that is erased.
    pub fn has_had(&self, run: &RunId) -> Result<bool, StoreError> {
        self.exists("SELECT 1 FROM runs WHERE id = ?1", [run.as_str()])
    }
}

/// Removes all that is left of an earlier stay of the run, which its history is about to replace.
pub(crate) fn forget_earlier_stay(connection: &Connection, run: &RunId) -> rusqlite::Result<()> {
    let sql = "DELETE FROM runs WHERE id = ?1 RETURNING n";
    let Some(number) = connection.query_row(sql, [run.as_str()], |row| row.get::<_, i64>(0)).optional()? else {
        return Ok(());
    };
    for table in ["events", "requests", "tags", "snapshots"] {
        connection.execute(&format!("DELETE FROM {table} WHERE run = ?1"), [number])?;
    }
    connection.execute("DELETE FROM spending WHERE root = ?1", [number])?;
    search::index::remove(connection, &[number])
}
