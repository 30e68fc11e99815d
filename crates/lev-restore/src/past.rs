//! Finds what a whole folder held at some moment, and gives another folder the same files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::database::{change_in, stored};
use crate::scan::{FILE_CLOCK_LAG, nanoseconds};
use crate::state::{Change, PathState};
use crate::writer::Writer;
use crate::{Folder, RestoreError, Result, Scope};

/// A moment in a folder's past.
pub struct Moment {
    /// The number of the journal's last event by then.
    pub seq: u64,
    pub time: SystemTime,
    /// All of the folder had just been scanned, so what was known of it was up to date.
    pub was_scanned: bool,
    /// The paths that had just been written, for which that holds anyway.
    pub written: HashSet<PathBuf>,
}

/// What each path of a folder held at one moment.
pub struct PastState {
    /// It is `None` for a path that has changed since, and of which lev has no copy from then.
    states: BTreeMap<PathBuf, Option<PathState>>,
    /// Whether any other path was absent. Otherwise nothing is known of it.
    is_complete: bool,
    /// Whether some of the folder's later points have been removed.
    has_gaps: bool,
}

impl PastState {
    /// Whether some file is not known as it was.
    pub fn is_in_doubt(&self) -> bool {
        self.has_gaps || self.states.values().any(Option::is_none)
    }

    /// `None` if it is not known, or there is no copy.
    fn state_of(&self, path: &Path) -> Option<PathState> {
        let is_left_out = |above: &Path| matches!(self.states.get(above), Some(Some(state)) if state.is_left_out());
        if path.ancestors().any(is_left_out) {
            return None;
        }
        match self.states.get(path) {
            Some(state) => *state,
            None if self.is_complete => Some(PathState::Absent),
            None => None,
        }
    }
}

impl Folder {
    /// The folder at a moment: as it was last scanned, less everyone's later changes.
    pub fn past_state(&self, moment: &Moment) -> Result<PastState> {
        let connection = self.store.connection();
        let key = (self.id, stored(moment.seq));
        let sql =
            "SELECT coalesce(baseline_seq < ?2, 0), coalesce(dropped_through >= ?2, 0) FROM folders WHERE id = ?1";
        let (is_complete, has_gaps): (bool, bool) =
            connection.query_row(sql, key, |row| Ok((row.get(0)?, row.get(1)?)))?;

        let moment_ns = nanoseconds(moment.time - FILE_CLOCK_LAG);
        let mut states = BTreeMap::new();
        for (path, known) in &self.known {
            let is_newer = known.state.hash().is_some() && known.stat.changed_ns > moment_ns;
            let is_unknown = is_newer && !is_complete && !moment.written.contains(Path::new(path));
            let state = if is_unknown { None } else { Some(known.state) };
            states.insert(PathBuf::from(path), state);
        }

        let mut newest_first = connection.prepare(
            "SELECT path, before, after, changed_ns, EXISTS (SELECT 1 FROM owners WHERE owners.point = id)
             FROM points JOIN changes ON changes.point = id
             WHERE folder = ?1 AND seq >= ?2 AND NOT is_pending ORDER BY seq DESC, id DESC",
        )?;
        for row in newest_first.query_map(key, |row| Ok((change_in(row)?, row.get(3)?, row.get(4)?)))? {
            let (change, changed_ns, is_a_runs): (Change, Option<i64>, bool) = row?;
            // The user's changes are only found by the next scan, which may come days later.
            let state = if is_a_runs {
                Some(change.before)
            } else if changed_ns.is_some_and(|changed_ns| changed_ns <= moment_ns) {
                Some(change.after)
            } else if moment.was_scanned || moment.written.contains(Path::new(&change.path)) {
                Some(change.before)
            } else {
                None
            };
            states.insert(change.path.into(), state);
        }
        Ok(PastState { states, is_complete, has_gaps })
    }

    /// Makes the folder `inside` this one hold what `past` says. What is left out on either side stays as it is.
    /// Returns the files that it has written or removed.
    pub fn fill(&mut self, inside: &Path, past: &PastState, seq: u64) -> Result<Vec<PathBuf>> {
        self.scan(&Scope::All, seq)?;
        let mut paths: BTreeSet<&Path> = past.states.keys().map(PathBuf::as_path).collect();
        paths.extend(self.known.keys().filter_map(|path| Path::new(path).strip_prefix(inside).ok()));
        paths.remove(Path::new(""));

        let mut changes = Vec::new();
        for path in paths {
            let Some(after) = past.state_of(path) else { continue };
            let path = inside.join(path).into_os_string();
            let before = self.known.get(&path).map_or(PathState::Absent, |known| known.state);
            if before != after && !before.is_left_out() {
                changes.push(Change { path, before, after });
            }
        }

        let _keeping = self.store.keep_copies();
        let root = self.open_root()?;
        let writer = Writer { store: &self.store, root: &root, temporary_name: ".lev-fork".into(), after_step: || () };
        // A folder that was to go may hold ignored files.
        match writer.write_all(&changes).into_iter().find(|(position, _)| !changes[*position].is_of_folder()) {
            Some((position, why)) => Err(RestoreError::Unwritten { path: changes[position].shown().path, why }),
            None => Ok(changes.into_iter().filter(|change| !change.is_of_folder()).map(|it| it.path.into()).collect()),
        }
    }
}
