//! Keeps the search index in step with the journal.
//!
//! A commit only puts its run in the queue `unindexed_runs`. The run's words are read later, in a batch with other
//! runs', so that a step pays next to nothing.
//!
//! Invariant: a run that has a text which the index lacks is in the queue. The words of an erased run are in the
//! index's pages only while `world.has_erased_words` is set.

use std::collections::HashSet;
use std::ops::ControlFlow;

use lev_core::Event;
use lev_protocol::Error;
use rusqlite::Connection;

use super::texts::texts_in;
use super::words::for_each_word;
use crate::{Journal, Store, StoreError};

/// A batch is short, because no run commits while it is written. It ends with the run that takes it past its size.
const RUNS_PER_BATCH: usize = 500;
const BYTES_PER_BATCH: usize = 256 << 10;
/// How many of the index's pages one step of a rewrite writes.
const PAGES_PER_STEP: i64 = 256;

/// Which of the queued runs to index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IndexScope {
    All,
    /// Those that are not at work. All of a run is read each time, and one at work would soon be back in the queue.
    AtRest,
}

/// Queued runs with their words, in the order of their numbers.
#[derive(Default)]
struct Batch {
    runs: Vec<RunWords>,
    /// There may be more in the queue.
    is_full: bool,
}

struct RunWords {
    run: i64,
    /// The last event that has been read.
    seq: i64,
    /// Each word once, with spaces between them.
    words: String,
}

/// Queues a run if these new events of it have a text to search.
pub(crate) fn enqueue(connection: &Connection, run: i64, events: &[(i64, Event)]) -> rusqlite::Result<()> {
    if events.iter().any(|(_, event)| !texts_in(event).is_empty()) {
        connection.prepare_cached("INSERT OR IGNORE INTO unindexed_runs VALUES (?1)")?.execute([run])?;
    }
    Ok(())
}

/// Takes runs out of the index. FTS5 only marks them, so their words stay in its pages until those are rewritten.
pub(crate) fn remove(connection: &Connection, runs: &[i64]) -> rusqlite::Result<()> {
    let mut removed = 0;
    for run in runs {
        removed += connection.prepare_cached("DELETE FROM search_index WHERE rowid = ?1")?.execute([run])?;
        connection.prepare_cached("DELETE FROM unindexed_runs WHERE run = ?1")?.execute([run])?;
    }
    if removed > 0 {
        connection.execute("UPDATE world SET has_erased_words = 1", [])?;
    }
    Ok(())
}

impl Journal {
    fn next_batch(&self, scope: IndexScope, after_run: i64) -> Result<Batch, StoreError> {
        let sql = "SELECT run FROM unindexed_runs CROSS JOIN runs ON n = run
                   WHERE run > ?1 AND (?2 OR wake_at_ms IS NULL) ORDER BY run LIMIT ?3";
        let params = (after_run, scope == IndexScope::All, RUNS_PER_BATCH as i64);
        let mut batch = Batch::default();
        let mut bytes = 0;
        for run in self.all(sql, params, |row| Ok(row.get(0)?))? {
            let run = self.words_of(run)?;
            bytes += run.words.len();
            batch.runs.push(run);
            if bytes >= BYTES_PER_BATCH || batch.runs.len() == RUNS_PER_BATCH {
                batch.is_full = true;
                break;
            }
        }
        Ok(batch)
    }

    fn words_of(&self, run: i64) -> Result<RunWords, StoreError> {
        let mut seen = HashSet::new();
        let mut words = String::new();
        let seq = self.texts_of(run, |_, text| {
            for_each_word(text, |word, _| {
                if !seen.contains(word) {
                    seen.insert(word.to_owned());
                    words.push_str(word);
                    words.push(' ');
                }
            });
            ControlFlow::Continue(())
        })?;
        Ok(RunWords { run, seq, words })
    }

    /// Whether the index still has to be rid of the words of erased runs.
    pub fn has_erased_words(&self) -> Result<bool, StoreError> {
        self.exists("SELECT 1 FROM world WHERE has_erased_words", [])
    }
}

/// A run may have been deleted since its words were read, or have got more.
fn write_batch(connection: &Connection, runs: &[RunWords]) -> rusqlite::Result<()> {
    let transaction = connection.unchecked_transaction()?;
    for RunWords { run, words, .. } in runs {
        let sql = "SELECT 1 FROM runs WHERE n = ?1 AND active_until >= 0";
        if transaction.prepare_cached(sql)?.exists([run])? {
            let sql = "INSERT OR REPLACE INTO search_index (rowid, words) VALUES (?1, ?2)";
            transaction.prepare_cached(sql)?.execute((run, words))?;
        }
    }
    for RunWords { run, seq, .. } in runs {
        let sql = "DELETE FROM unindexed_runs
                   WHERE run = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE run = ?1 AND seq > ?2)";
        transaction.prepare_cached(sql)?.execute((run, seq))?;
    }
    transaction.commit()
}

/// Takes one step in merging the index into new pages, which lack what has been removed. Returns whether more follow.
fn rewrite_some(connection: &Connection) -> rusqlite::Result<bool> {
    let changes_before = connection.total_changes();
    // The minus sign has everything merged into one. The command itself counts as one change.
    connection.execute("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?1)", [-PAGES_PER_STEP])?;
    if connection.total_changes() - changes_before > 1 {
        return Ok(true);
    }
    connection.execute("UPDATE world SET has_erased_words = 0", [])?;
    Ok(false)
}

impl Store {
    /// Indexes the runs that are in the queue. It passes each once, so it ends however busy they are.
    pub async fn index_runs(&self, scope: IndexScope) -> Result<(), Error> {
        let mut after_run = 0;
        loop {
            let _indexing = self.indexing.lock().await;
            let batch = self.read(move |journal| Ok(journal.next_batch(scope, after_run)?)).await?;
            let Some(last) = batch.runs.last() else { return Ok(()) };
            after_run = last.run;
            self.change(move |connection| write_batch(connection, &batch.runs)).await?;
            if !batch.is_full {
                return Ok(());
            }
        }
    }

    /// Rewrites the index if it holds words of erased runs.
    pub(crate) async fn drop_erased_words(&self) -> Result<(), Error> {
        // A batch that came in between two steps would have the merge begin again.
        let _indexing = self.indexing.lock().await;
        let mut has_more = self.read(|journal| Ok(journal.has_erased_words()?)).await?;
        while has_more {
            has_more = self.change(rewrite_some).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A journal with this many runs, which have no events and are all in the queue.
    fn queued_runs(count: i64) -> (tempfile::TempDir, Connection) {
        let folder = tempfile::tempdir().unwrap();
        let (connection, _) = crate::schema::open_for_writing(&lev_protocol::Home::at(folder.path())).unwrap();
        let sql = "WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count LIMIT ?1)
                   INSERT INTO runs (id, tail, active_until, summary) SELECT n, n, 1, '{}' FROM count";
        connection.execute(sql, [count]).unwrap();
        connection.execute_batch("PRAGMA synchronous = OFF; INSERT INTO unindexed_runs SELECT n FROM runs").unwrap();
        (folder, connection)
    }

    fn numbers(connection: &Connection, sql: &str) -> Vec<i64> {
        let mut query = connection.prepare(sql).unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn a_run_that_changed_while_it_was_read_stays_queued_and_a_deleted_one_stays_out() {
        let (_folder, connection) = queued_runs(3);
        let meanwhile = "INSERT INTO events VALUES (9, 2, 0, 1, '{}'); UPDATE runs SET active_until = -1 WHERE n = 3";
        connection.execute_batch(meanwhile).unwrap();
        write_batch(&connection, &[1, 2, 3].map(|run| RunWords { run, seq: 8, words: "word".into() })).unwrap();
        assert_eq!(numbers(&connection, "SELECT run FROM unindexed_runs"), [2]);
        assert_eq!(numbers(&connection, "SELECT rowid FROM search_index('word')"), [1, 2]);
    }

    #[test]
    fn a_rewrite_leaves_no_page_with_a_removed_word_even_if_more_go_meanwhile() {
        let (folder, connection) = queued_runs(600);
        let words_of = |run: i64| {
            let own = (0..300_i64).map(|word| format!("{:x} ", (run * 300 + word).wrapping_mul(0x2545_f491_4f6c_dd1d)));
            RunWords { run, seq: 0, words: own.collect::<String>() + ["common", "azebra", "0quagga"][run as usize % 3] }
        };
        let runs: Vec<_> = (1..=600).map(words_of).collect();
        for batch in runs.chunks(7) {
            write_batch(&connection, batch).unwrap();
        }
        let file_has = |word: &str| {
            connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
            String::from_utf8_lossy(&std::fs::read(folder.path().join("world.db")).unwrap()).contains(word)
        };

        remove(&connection, &Vec::from_iter((1..=600).step_by(3))).unwrap();
        assert!(file_has("zebra") && file_has("quagga"));
        assert!(rewrite_some(&connection).unwrap());
        remove(&connection, &Vec::from_iter((2..=600).step_by(3))).unwrap();
        while rewrite_some(&connection).unwrap() {}
        assert!(!file_has("zebra") && !file_has("quagga"));
        assert_eq!(numbers(&connection, "SELECT count(*) FROM search_index('common')"), [200]);
        assert_eq!(numbers(&connection, "SELECT has_erased_words FROM world"), [0]);
    }
}
