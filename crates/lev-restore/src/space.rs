//! Frees the store: of removed runs, and of the oldest points when it is at its cap.
//!
//! Invariant: whoever loses a point by this is marked, so that no diff or undo passes for whole when it is not.

use lev_protocol::RunId;
use rusqlite::{OptionalExtension, Transaction};

use crate::Result;
use crate::database::{Durability, RestoreStore};

/// How full the store is left, so that the next point does not meet the cap again.
const PERCENT_AFTER_TRIMMING: u64 = 80;
/// Each round of trimming drops one in this many of the points and folders.
const PARTS: i64 = 8;

/// A state holds its hash from the fourth byte on.
const REMOVE_UNUSED_COPIES: &str = "
    DELETE FROM blobs WHERE hash NOT IN (
        SELECT substr(state, 4) FROM files
        UNION ALL SELECT substr(before, 4) FROM changes
        UNION ALL SELECT substr(after, 4) FROM changes
    )";

impl RestoreStore {
    /// Removes these runs' points, and every copy that only they have needed.
    pub fn forget(&self, runs: &[RunId]) -> Result<()> {
        let _alone = self.lock_copies();
        let has_changed = self.write(Durability::Synced, |transaction| {
            let mut removed_users = 0;
            for run in runs {
                removed_users += forget_run(transaction, run)?;
            }
            if removed_users == 0 {
                return Ok(false);
            }
            transaction.execute_batch(&format!(
                "DELETE FROM folders WHERE id NOT IN (SELECT folder FROM users) AND id NOT IN ({loaded});
                 -- The user's own changes matter only to a fork of a run that came before them.
                 DELETE FROM points WHERE id NOT IN (SELECT point FROM owners)
                     AND NOT EXISTS (SELECT 1 FROM users WHERE users.folder = points.folder AND first_seq <= seq);
                 {REMOVE_UNUSED_COPIES}",
                loaded = self.loaded_ids(),
            ))?;
            Ok(true)
        })?;
        if has_changed {
            self.empty_log()?;
        }
        Ok(())
    }

    /// Drops the oldest points, and the copies of folders that have not been used since, if the store is over its cap.
    pub(crate) fn keep_under(&self, max_bytes: u64) -> Result<()> {
        if self.size_in_bytes()? <= max_bytes {
            return Ok(());
        }
        let _alone = self.lock_copies();
        self.write(Durability::Synced, |transaction| Ok(transaction.execute_batch(REMOVE_UNUSED_COPIES)?))?;
        while self.size_in_bytes()? > max_bytes / 100 * PERCENT_AFTER_TRIMMING {
            if !self.write(Durability::Synced, |transaction| self.drop_oldest(transaction))? {
                break;
            }
        }
        self.empty_log()
    }

    /// Returns false if there is nothing left to drop. The newest point stays.
    fn drop_oldest(&self, transaction: &Transaction<'_>) -> Result<bool> {
        let old_points = "NOT is_pending AND id < (SELECT max(id) FROM points)";
        let idle_folders =
            format!("id NOT IN ({}) AND EXISTS (SELECT 1 FROM files WHERE folder = id)", self.loaded_ids());
        let oldest = format!(
            "WITH ages (seq) AS (
                 SELECT seq FROM points WHERE {old_points} UNION ALL SELECT used_seq FROM folders WHERE {idle_folders}
             ) SELECT seq FROM ages ORDER BY seq LIMIT 1 OFFSET (SELECT count(*) / {PARTS} FROM ages)"
        );
        let Some::<i64>(through) = transaction.query_row(&oldest, [], |row| row.get(0)).optional()? else {
            return Ok(false);
        };

        let dropped = format!("SELECT id FROM points WHERE {old_points} AND seq <= {through}");
        let emptied = format!("SELECT id FROM folders WHERE {idle_folders} AND used_seq <= {through}");
        transaction.execute_batch(&format!(
            "UPDATE users SET has_lost_points = 1 WHERE (run, folder) IN
                 (SELECT run, folder FROM owners JOIN points ON point = id WHERE id IN ({dropped}));
             UPDATE folders SET dropped_through = max(coalesce(dropped_through, 0), {through})
                 WHERE id IN (SELECT folder FROM points WHERE id IN ({dropped}));
             DELETE FROM points WHERE id IN ({dropped});
             UPDATE folders SET baseline_seq = NULL WHERE id IN ({emptied});
             DELETE FROM files WHERE folder IN ({emptied});
             {REMOVE_UNUSED_COPIES}"
        ))?;
        Ok(true)
    }

    /// The ids of the folders that are in memory, as a list for SQL.
    fn loaded_ids(&self) -> String {
        let ids: Vec<_> = self.loaded_folders().iter().map(i64::to_string).collect();
        ids.join(", ")
    }

    fn size_in_bytes(&self) -> Result<u64> {
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let size: i64 = self.connection().query_row(sql, [], |row| row.get(0))?;
        Ok(size.cast_unsigned())
    }

    /// Gives the freed space back to the file system.
    fn empty_log(&self) -> Result<()> {
        Ok(self.connection().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}

/// Returns in how many folders the run has worked.
fn forget_run(transaction: &Transaction<'_>, run: &RunId) -> Result<usize> {
    let only_its_own = "SELECT point FROM owners AS own WHERE run = ?1
                        AND NOT EXISTS (SELECT 1 FROM owners WHERE point = own.point AND run != ?1)";
    let mark = format!(
        "UPDATE folders SET dropped_through = max(coalesce(dropped_through, 0), latest.seq)
         FROM (SELECT folder, max(seq) AS seq FROM points WHERE id IN ({only_its_own}) GROUP BY folder) AS latest
         WHERE id = latest.folder"
    );
    let drop_points = format!("DELETE FROM points WHERE id IN ({only_its_own})");
    for sql in [&mark, &drop_points, "DELETE FROM owners WHERE run = ?1"] {
        transaction.prepare_cached(sql)?.execute([run.as_str()])?;
    }
    Ok(transaction.prepare_cached("DELETE FROM users WHERE run = ?1")?.execute([run.as_str()])?)
}
