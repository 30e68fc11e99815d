//! Takes a run's changes back.
//!
//! An undo is planned, stored as a pending point, and then carried out. Carrying it out again after a crash finishes
//! it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lev_protocol::{ChangedPaths, KeptPath, RunId};
use rusqlite::OptionalExtension;
use sha2::{Digest, Sha256};

use crate::database::{Durability, insert_point, stored};
use crate::disk::{self, Kind};
use crate::history::net_changes;
use crate::ignored::GIT;
use crate::scan::FILE_CLOCK_LAG;
use crate::state::{Change, FoundChange, Known, PathState, listed};
use crate::writer::{AfterStep, CHANGED_SINCE, Writer};
use crate::{Folder, History, Period, Result, Scope};

const CHANGED_BETWEEN: &str = "someone else changed it between the run's changes, and only the last is taken back";
const NO_COPY: &str = "lev has no copy of it, because it was ignored, secret or too large";
const MOVED_IN: &str = "it is older than the run, which has moved it here from an ignored folder or from outside";
const STAYS_GONE: &str = "it stays gone, because it was ignored, secret or too large, and so was not copied";
const IN_THE_WAY: &str = "lev has no copy of what it holds now; move that away and undo again to get the old file";
const HOLDS_REPOSITORY: &str = "it holds a git repository, which lev does not touch";

/// What an undo is to do, or has done.
#[derive(Clone, Debug, Default)]
pub struct UndoPlan {
    /// Each goes from what the path holds to what it is to hold. They are sorted by path.
    changes: Vec<Change>,
    pub kept: Vec<KeptPath>,
}

impl UndoPlan {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn restored(&self) -> ChangedPaths {
        listed(&self.changes)
    }

    /// A text that differs for any other plan.
    pub fn stamp(&self) -> String {
        let mut digest = Sha256::new();
        for change in &self.changes {
            digest.update(change.path.as_bytes());
            digest.update([0]);
            digest.update(change.before.to_bytes());
            digest.update(change.after.to_bytes());
        }
        hex::encode(&digest.finalize()[..16])
    }

    fn keep(&mut self, change: &Change, why: &str) {
        self.kept.push(KeptPath { path: change.shown().path, why: why.into() });
    }
}

impl Folder {
    /// Works out how to take back the run's points from `since` on. It changes no file.
    pub fn plan_undo(&mut self, history: &History, since: u64, run_began: SystemTime, seq: u64) -> Result<UndoPlan> {
        let mut changes = self.store.changes_in(history, &Period::since(since))?;
        changes.retain(|change| !self.spec.hides(Path::new(&change.path)));
        let paths = changes
            .iter()
            .filter(|change| !change.before.is_left_out())
            .map(|change| PathBuf::from(&change.path))
            .collect();
        self.scan(&Scope::Paths(paths), seq)?;

        // A file that is older than the run, and is none of those that the run found, may be the only one of its kind.
        let root = self.open_root()?;
        let first_inodes = self.store.first_inodes(history, &Period::since(since))?;
        let is_moved_in = |path: &OsStr| {
            let Ok(Some(found)) = disk::look(&root, path) else { return false };
            let is_old = found.born.is_some_and(|born| born + FILE_CLOCK_LAG < run_began);
            is_old && found.kind != Kind::Folder && !first_inodes.contains(&found.stat.inode)
        };

        let mut plan = UndoPlan::default();
        for of_path in changes.chunk_by(|one, other| one.path == other.path) {
            let first = &of_path[0];
            let last = &of_path[of_path.len() - 1];
            let now = match self.known.get(&last.path).map(|known| known.state) {
                // A folder that the run has made may be ignored by now.
                Some(PathState::Ignored) if last.after.is_folder() => last.after,
                state => state.unwrap_or(PathState::Absent),
            };
            // Someone has already put it back.
            if now == first.before && now != last.after && !now.is_left_out() {
                continue;
            }
            if last.before.is_left_out() {
                plan.keep(last, if now == PathState::Absent { STAYS_GONE } else { NO_COPY });
            } else if last.after.is_left_out() && now == PathState::Absent {
                plan.changes.push(Change { path: last.path.clone(), before: now, after: last.before });
            } else if last.after.is_left_out() {
                plan.keep(last, if last.before == PathState::Absent { NO_COPY } else { IN_THE_WAY });
            } else if now != last.after {
                plan.keep(last, CHANGED_SINCE);
            } else if of_path.len() == 1 && is_moved_in(&last.path) {
                plan.keep(last, MOVED_IN);
            } else {
                plan.changes.push(Change { path: last.path.clone(), before: now, after: last.before });
                if of_path.len() > 1 {
                    plan.keep(last, CHANGED_BETWEEN);
                }
            }
        }
        self.spare_folders_in_use(&mut plan);
        Ok(plan)
    }

    /// Leaves out of the plan each folder that the run has made and that will not be empty.
    fn spare_folders_in_use(&self, plan: &mut UndoPlan) {
        let is_removed_folder = |change: &Change| change.before.is_folder() && change.after == PathState::Absent;
        if !plan.changes.iter().any(is_removed_folder) {
            return;
        }
        let removed = plan.changes.iter().filter(|change| change.after == PathState::Absent);
        let removed: HashSet<_> = removed.map(|change| change.path.clone()).collect();
        let mut in_use = HashSet::new();
        for (path, known) in &self.known {
            if known.state != PathState::Absent && !removed.contains(path) {
                in_use.extend(Path::new(path).ancestors().skip(1).map(Path::as_os_str));
            }
        }
        plan.changes.retain(|change| !is_removed_folder(change) || !in_use.contains(change.path.as_os_str()));
    }

    /// Stores a plan as a pending point of these runs, and returns its id. It counts for nothing until it is finished.
    pub fn begin_undo(&mut self, owners: &[RunId], plan: &UndoPlan, since: u64, seq: u64) -> Result<i64> {
        self.store.write(Durability::Synced, |transaction| {
            let as_found = |change: &Change| FoundChange {
                change: change.clone(),
                changed_ns: None,
                old_inode: self.known.get(&change.path).map(|known| known.stat.inode),
            };
            let changes: Vec<_> = plan.changes.iter().map(as_found).collect();
            let point = insert_point(transaction, self.id, seq, owners, &changes)?;
            let sql = "UPDATE points SET undoes_since = ?2, is_pending = 1 WHERE id = ?1";
            transaction.execute(sql, (point, stored(since)))?;
            Ok(point)
        })
    }

    /// The plan of an undo that has begun.
    pub fn begun_undo(&self, point: i64) -> Result<UndoPlan> {
        Ok(UndoPlan { changes: net_changes(self.store.changes_of(point)?), kept: Vec::new() })
    }

    /// Carries out an undo that has begun, or the rest of it, and returns what it has done.
    pub fn finish_undo(&mut self, point: i64, seq: u64, after_step: AfterStep) -> Result<UndoPlan> {
        let mut plan = self.begun_undo(point)?;
        let sql = "SELECT is_pending FROM points WHERE id = ?1";
        let is_pending = self.store.connection().query_row(sql, [point], |row| row.get(0)).optional()?;
        if is_pending != Some(true) {
            return Ok(plan);
        }

        let root = self.open_root()?;
        let temporary_name = format!(".lev-undo-{point}");
        let failures = Writer { store: &self.store, root: &root, temporary_name, after_step }.write_all(&plan.changes);
        let mut failed = Vec::new();
        for (position, change) in std::mem::take(&mut plan.changes).into_iter().enumerate() {
            let Some(why) = failures.get(&position) else {
                plan.changes.push(change);
                continue;
            };
            if !change.is_of_folder() {
                plan.keep(&change, why);
            } else if root.exists(Path::new(&change.path).join(GIT)) {
                plan.keep(&change, HOLDS_REPOSITORY);
            }
            failed.push(change.path);
        }

        let now = |change: &Change| (change.path.clone(), Some(Known::without_stat(change.after)));
        let updates: Vec<_> = plan.changes.iter().map(now).collect();
        self.store.write(Durability::Synced, |transaction| {
            for path in &failed {
                transaction.execute("DELETE FROM changes WHERE point = ?1 AND path = ?2", (point, path.as_bytes()))?;
            }
            transaction.execute("UPDATE points SET is_pending = 0, seq = ?2 WHERE id = ?1", (point, stored(seq)))?;
            self.store_updates(transaction, &updates)
        })?;
        self.apply_updates(updates);
        Ok(plan)
    }
}
