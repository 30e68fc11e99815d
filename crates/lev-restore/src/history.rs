//! A run's restore points, and what their changes add up to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lev_protocol::{ChangedPaths, RunId};
use rusqlite::OptionalExtension;

use crate::Result;
use crate::database::{RestoreStore, change_in};
use crate::state::{Change, PathState, listed};

/// The points of a run, and of those below it, in one folder.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The oldest first.
    pub points: Vec<Point>,
    /// The number of the journal's last event when the run was first about to change files. Without it, it never was,
    /// or no points were taken then.
    pub first_seq: Option<u64>,
    /// Its oldest points have gone, to keep the store under its cap.
    pub has_lost_points: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    id: i64,
    /// The number of the journal's last event when it was taken.
    pub seq: u64,
    /// For an undo, the `seq` from which it has taken points back.
    pub undoes_since: Option<u64>,
}

/// Which of a run's points are meant.
#[derive(Clone, Debug)]
pub struct Period {
    pub seqs: Range<u64>,
    pub has_undos: bool,
}

impl Period {
    /// Everything after the event with this number.
    pub fn since(seq: u64) -> Self {
        Self { seqs: seq..u64::MAX, has_undos: true }
    }

    fn holds(&self, point: &Point) -> bool {
        self.seqs.contains(&point.seq) && (self.has_undos || point.undoes_since.is_none())
    }
}

impl History {
    /// The latest undo that has been neither taken back nor followed by the run's own work.
    pub fn undo_in_effect(&self) -> Option<Point> {
        let is_undo_at = |seq: u64| self.points.iter().any(|point| point.seq == seq && point.undoes_since.is_some());
        let mut before_seq = u64::MAX;
        for point in self.points.iter().rev() {
            if point.seq >= before_seq {
                continue;
            }
            let since = point.undoes_since?;
            if !is_undo_at(since) {
                return Some(*point);
            }
            before_seq = since;
        }
        None
    }

    /// The latest point of the run's own work that no undo has taken back.
    pub fn latest_in_effect(&self) -> Option<Point> {
        let mut before_seq = u64::MAX;
        for point in self.points.iter().rev() {
            if point.seq >= before_seq {
                continue;
            }
            match point.undoes_since {
                Some(since) => before_seq = since,
                None => return Some(*point),
            }
        }
        None
    }
}

impl RestoreStore {
    pub fn history(&self, root: &Path, run: &RunId) -> Result<History> {
        let connection = self.connection();
        let sql = "SELECT folder, first_seq, has_lost_points FROM users JOIN folders ON folder = id
                   WHERE run = ?1 AND root = ?2";
        let key = (run.as_str(), root.as_os_str().as_bytes());
        let user = connection.query_row(sql, key, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).optional()?;
        let Some::<(i64, i64, bool)>((folder, first_seq, has_lost_points)) = user else {
            return Ok(History::default());
        };

        let sql = "SELECT id, seq, undoes_since FROM owners JOIN points ON point = id
                   WHERE run = ?1 AND folder = ?2 AND NOT is_pending ORDER BY seq, id";
        let mut query = connection.prepare_cached(sql)?;
        let points = query.query_map((run.as_str(), folder), |row| {
            let seq: i64 = row.get(1)?;
            let undoes_since: Option<i64> = row.get(2)?;
            Ok(Point { id: row.get(0)?, seq: seq.cast_unsigned(), undoes_since: undoes_since.map(i64::cast_unsigned) })
        })?;
        let points = points.collect::<rusqlite::Result<_>>()?;
        Ok(History { points, first_seq: Some(first_seq.cast_unsigned()), has_lost_points })
    }

    /// The files that the run has changed, all in all.
    pub fn changed_paths(&self, history: &History) -> Result<ChangedPaths> {
        let mut changes = self.changes_in(history, &Period::since(0))?;
        changes.dedup_by(|later, earlier| later.path == earlier.path);
        Ok(listed(&changes))
    }

    /// Every path that the run has changed in this period.
    pub fn paths_changed_in(&self, history: &History, period: &Period) -> Result<HashSet<PathBuf>> {
        let changes = self.changes_in(history, period)?;
        Ok(changes.into_iter().map(|change| change.path.into()).collect())
    }

    /// What the run's points in this period add up to.
    pub(crate) fn changes_in(&self, history: &History, period: &Period) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for point in history.points.iter().filter(|point| period.holds(point)) {
            changes.extend(self.changes_of(point.id)?);
        }
        Ok(net_changes(changes))
    }

    /// The inodes of the files that lev had copies of before the run changed them in this period.
    pub(crate) fn first_inodes(&self, history: &History, period: &Period) -> Result<HashSet<i64>> {
        let connection = self.connection();
        let mut query =
            connection.prepare_cached("SELECT path, before, after, old_inode FROM changes WHERE point = ?1")?;
        let mut left_by_run = HashMap::new();
        let mut inodes = HashSet::new();
        for point in history.points.iter().filter(|point| period.holds(point)) {
            for row in query.query_map([point.id], |row| Ok((change_in(row)?, row.get(3)?)))? {
                let (change, old_inode): (Change, Option<i64>) = row?;
                let is_runs_own = left_by_run.insert(change.path, change.after) == Some(change.before);
                if !is_runs_own && change.before.hash().is_some() {
                    inodes.extend(old_inode);
                }
            }
        }
        Ok(inodes)
    }

    pub(crate) fn changes_of(&self, point: i64) -> Result<Vec<Change>> {
        let connection = self.connection();
        let mut query = connection.prepare_cached("SELECT path, before, after FROM changes WHERE point = ?1")?;
        Ok(query.query_map([point], change_in)?.collect::<rusqlite::Result<_>>()?)
    }
}

/// Whether two changes of a path count as one.
fn continues(earlier: &Change, later: &Change) -> bool {
    if earlier.after != PathState::Uncopied {
        return earlier.after == later.before;
    }
    // A file that was never copied stays more than an added one, however it is edited.
    let stays_uncopied = later.before == PathState::Uncopied && later.after.hash().is_none();
    let is_put_back = later.before == PathState::Absent && later.after == earlier.before;
    stays_uncopied || is_put_back
}

/// Joins each path's changes, which are given oldest first, and sorts them by path. A path keeps several where someone
/// else has changed it in between. What has come to nothing is dropped, and so is an ignored path that has appeared.
pub(crate) fn net_changes(changes: Vec<Change>) -> Vec<Change> {
    let mut by_path: BTreeMap<PathBuf, Vec<Change>> = BTreeMap::new();
    for mut change in changes {
        let earlier = by_path.entry(PathBuf::from(&change.path)).or_default();
        if let Some(last) = earlier.pop_if(|last| continues(last, &change)) {
            change.before = last.before;
        }
        // Two uncopied states are alike only in that nothing is known of either.
        if change.before != change.after || change.after == PathState::Uncopied {
            earlier.push(change);
        }
    }
    let is_new_and_ignored = |change: &Change| (change.before, change.after) == (PathState::Absent, PathState::Ignored);
    by_path.into_values().flatten().filter(|change| !is_new_and_ignored(change)).collect()
}
