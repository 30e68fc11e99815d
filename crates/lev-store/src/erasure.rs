//! Frees the history of deleted runs.
//!
//! Invariant: a run's row and its `Deleted` event stay. So its spawn key cannot start it again, its spending still
//! counts, and a subscriber is told either that it went or that its cursor is too old.

use std::path::Path;

use lev_protocol::{Error, RunId, RunSummary};
use rusqlite::Connection;
use rusqlite::types::Value;

use crate::journal::{run_id, text};
use crate::{EventFilter, Journal, Store, StoreError, search};

/// How many pages one step of shrinking frees. A step is short, because no run commits meanwhile.
const PAGES_PER_STEP: i64 = 2048;
/// What `PRAGMA auto_vacuum` says of a database that can give pages back.
const INCREMENTAL: i64 = 2;

/// The query for a run and all below it. With a plain join, SQLite reads every run to spare itself the sorting.
const TREE: &str = "WITH RECURSIVE tree(n) AS (SELECT n FROM runs WHERE id = ?1
                    UNION ALL SELECT runs.n FROM runs JOIN tree ON parent = tree.n)
                    SELECT summary, active_until < 0 FROM runs WHERE n IN tree AND erased_through IS NULL ORDER BY n";

/// A run that still has its history.
#[derive(Debug)]
pub struct TreeMember {
    pub summary: RunSummary,
    pub is_deleted: bool,
}

impl Journal {
    /// The run and all below it, deleted ones included. Parents come before their children.
    pub fn tree(&self, root: &RunId) -> Result<Vec<TreeMember>, StoreError> {
        self.all(TREE, [root.as_str()], |row| {
            Ok(TreeMember { summary: serde_json::from_str(text(row, 0)?)?, is_deleted: row.get(1)? })
        })
    }

    /// The runs with no parent that ended at `before` or earlier, or are deleted and still have their history.
    pub fn roots_ended(&self, before: i64) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id FROM runs WHERE parent IS NULL AND erased_through IS NULL
                   AND (active_until < 0 OR active_until BETWEEN 1 AND ?1) ORDER BY n";
        self.all(sql, [before], |row| run_id(row, 0))
    }

    /// Whether a run that is not deleted works in this folder, or below it.
    pub fn has_run_in(&self, folder: &Path) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM runs WHERE active_until >= 0 AND instr((summary ->> 'workdir') || '/', ?1 || '/') = 1 LIMIT 1";
        self.exists(sql, [folder.to_string_lossy()])
    }

    /// The number of the last event that has been erased, or 0. A cursor before it may have missed events.
    pub fn erased_through(&self, filter: &EventFilter) -> Result<u64, StoreError> {
        let (sql, run) = match filter {
            EventFilter::All => {
                ("SELECT max(erased_through) FROM runs WHERE erased_through IS NOT NULL AND ?1 = ''", "")
            }
            EventFilter::Run(run) | EventFilter::Tree(run) => {
                ("SELECT erased_through FROM runs WHERE id = ?1", run.as_str())
            }
        };
        let seq = self.one(sql, [run], |row| Ok(row.get::<_, Option<i64>>(0)?))?.flatten();
        Ok(seq.unwrap_or(0) as u64)
    }
}

fn erase(connection: &Connection, runs: &[RunId]) -> rusqlite::Result<()> {
    let transaction = connection.unchecked_transaction()?;
    let sql = "SELECT n FROM runs WHERE active_until < 0 AND erased_through IS NULL AND id = ?1";
    let mut numbers = Vec::new();
    for run in runs {
        for number in transaction.prepare_cached(sql)?.query_map([run.as_str()], |row| row.get::<_, i64>(0))? {
            numbers.push(number?);
        }
    }

    let mut erased_through = 0;
    for number in &numbers {
        let last_erased = delete_history(&transaction, *number)?;
        erased_through = erased_through.max(last_erased);
    }
    for number in &numbers {
        empty_row(&transaction, *number, erased_through)?;
    }
    search::index::remove(&transaction, &numbers)?;
    transaction.commit()
}

/// Deletes all of a run but its row and its last event. Returns the number of the last event that went, or 0.
fn delete_history(connection: &Connection, run: i64) -> rusqlite::Result<i64> {
    let sql = "DELETE FROM events WHERE run = ?1 AND seq < (SELECT max(seq) FROM events WHERE run = ?1) RETURNING seq";
    let mut last_erased = 0;
    for seq in connection.prepare_cached(sql)?.query_map([run], |row| row.get::<_, i64>(0))? {
        last_erased = last_erased.max(seq?);
    }
    for table in ["requests", "tags", "snapshots"] {
        connection.prepare_cached(&format!("DELETE FROM {table} WHERE run = ?1"))?.execute([run])?;
    }
    Ok(last_erased)
}

/// Replaces a run's row by one without its summary. SQLite merges pages after a deletion, and not after an update that
/// makes a row smaller.
fn empty_row(connection: &Connection, run: i64, erased_through: i64) -> rusqlite::Result<()> {
    let sql = "DELETE FROM runs WHERE n = ?1 RETURNING id, tail, parent, spawn_key, spawn_digest";
    let (id, tail, parent, key, digest): (Value, Value, Value, Value, Value) =
        connection.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
    let sql = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, -1, NULL, 'null', ?7)";
    connection.prepare_cached(sql)?.execute((run, id, tail, parent, key, digest, erased_through))?;
    Ok(())
}

/// Gives some free pages back to the file system, and returns whether there may be more.
fn shrink(connection: &Connection) -> rusqlite::Result<bool> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    let free = number("freelist_count")?;
    if number("auto_vacuum")? == INCREMENTAL {
        connection.pragma(None, "incremental_vacuum", PAGES_PER_STEP, |_| Ok(()))?;
        if free > PAGES_PER_STEP {
            return Ok(true);
        }
    } else if free > number("page_count")? / 2 {
        // A journal from before format 3 has to be written afresh, once. That costs as much as is left of it.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
    }
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    Ok(false)
}

impl Store {
    /// Erases the history of these runs in one transaction. A run that has not been deleted is passed over.
    pub async fn erase(&self, runs: Vec<RunId>) -> Result<(), Error> {
        self.change(move |connection| erase(connection, &runs)).await
    }

    /// Makes `world.db` as small as what it holds, and clears the search index and the write-ahead log of their copies
    /// of what was erased.
    pub async fn shrink(&self) -> Result<(), Error> {
        self.drop_erased_words().await?;
        loop {
            let has_more = self.change(shrink).await?;
            if !has_more {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tree_is_found_without_reading_other_runs() {
        let folder = tempfile::tempdir().unwrap();
        let (connection, _) = crate::schema::open_for_writing(&lev_protocol::Home::at(folder.path())).unwrap();
        let others = "WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count LIMIT 2000)
                      INSERT INTO runs (id, tail, active_until, summary) SELECT n, n, 1, '{}' FROM count";
        connection.execute(others, []).unwrap();
        let mut query = connection.prepare(super::TREE).unwrap();
        assert_eq!(query.query_map(["7"], |_| Ok(())).unwrap().count(), 1);
        assert!(query.get_status(rusqlite::StatementStatus::VmStep) < 500);
    }

    #[test]
    fn what_stays_of_erased_runs_is_packed_into_few_pages() {
        let folder = tempfile::tempdir().unwrap();
        let (connection, _) = crate::schema::open_for_writing(&lev_protocol::Home::at(folder.path())).unwrap();
        let deleted = "WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count LIMIT 2000)
                       INSERT INTO runs (id, tail, spawn_key, active_until, summary)
                       SELECT n, n, n, -1, hex(zeroblob(500)) FROM count";
        connection.execute(deleted, []).unwrap();
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
        let before = number("PRAGMA page_count");
        super::erase(&connection, &Vec::from_iter((1..=2000).map(|n| super::RunId(n.to_string().into())))).unwrap();
        while super::shrink(&connection).unwrap() {}
        assert!(number("PRAGMA page_count") < before / 3);
        assert_eq!(number("SELECT count(*) FROM runs WHERE id = n AND spawn_key = n AND erased_through = 0"), 2000);
    }
}
