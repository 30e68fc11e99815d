//! Finds what a whole folder held at some moment, and gives another folder the same files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::database::{change_in, stored};
use crate::state::{Change, PathState};
use crate::writer::Writer;
use crate::{Folder, RestoreError, Result, Scope};

/// What each path of a folder held at one moment.
pub struct PastState {
    states: BTreeMap<PathBuf, PathState>,
    /// Whether any other path was absent. Otherwise nothing is known of it.
    is_complete: bool,
}

impl PastState {
    /// `None` if it is not known, or there is no copy.
    fn state_of(&self, path: &Path) -> Option<PathState> {
        let state = self.states.get(path).copied();
        let is_left_out = |above: &Path| self.states.get(above).is_some_and(|state| state.is_left_out());
        if path.ancestors().any(is_left_out) || (state.is_none() && !self.is_complete) {
            return None;
        }
        Some(state.unwrap_or(PathState::Absent))
    }
}

impl Folder {
    /// Whether every change to the folder from `since` on is still stored, whoever has made it.
    pub fn is_whole_since(&self, since: u64) -> Result<bool> {
        let sql = "SELECT coalesce(dropped_through < ?2, 1) FROM folders WHERE id = ?1";
        Ok(self.store.connection().query_row(sql, (self.id, stored(since)), |row| row.get(0))?)
    }

    /// The folder right after the event `since`: as it was last scanned, less everyone's later changes.
    pub fn past_state(&self, since: u64) -> Result<PastState> {
        let mut states: BTreeMap<_, _> = self.known.iter().map(|(path, known)| (path.into(), known.state)).collect();
        let connection = self.store.connection();
        let mut newest_first = connection.prepare(
            "SELECT path, before, after FROM points JOIN changes ON point = id
             WHERE folder = ?1 AND seq >= ?2 AND NOT is_pending ORDER BY seq DESC, id DESC",
        )?;
        for change in newest_first.query_map((self.id, stored(since)), change_in)? {
            let change = change?;
            states.insert(change.path.into(), change.before);
        }
        Ok(PastState { states, is_complete: self.has_baseline() })
    }

    /// Makes the folder `inside` this one hold what `past` says. What is left out on either side stays as it is.
    pub fn fill(&mut self, inside: &Path, past: &PastState, seq: u64) -> Result<()> {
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
            None => Ok(()),
        }
    }
}
