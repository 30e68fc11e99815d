//! Compares the disk with what is known of a folder, and copies what is new.
//!
//! Invariant: a file counts as added only if lev knows that it was not there before.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cap_std::fs::Dir;

use crate::database::{NewCopies, RestoreStore};
use crate::disk::{self, Found, Kind};
use crate::state::{Change, FoundChange, Known, PathState};
use crate::{FolderSpec, Result};

/// File systems keep times this coarsely at worst.
const FRESH: Duration = Duration::from_secs(2);

/// A file's time comes from a coarser clock than ours, and may be this much earlier.
pub(crate) const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

/// One comparison, and all that it has found.
pub(crate) struct Scan<'a> {
    root: &'a Dir,
    spec: &'a FolderSpec,
    known: &'a HashMap<OsString, Known>,
    /// Whether the whole folder has been listed before.
    has_baseline: bool,
    /// A file that has changed after this is fresh.
    fresh_after_ns: i64,
    pub findings: Findings<'a>,
}

pub(crate) struct Findings<'a> {
    pub copies: NewCopies<'a>,
    /// What is now known of each path of which that differs. `None` for one that need not be remembered.
    pub updates: Vec<(OsString, Option<Known>)>,
    pub changes: Vec<FoundChange>,
}

/// Nanoseconds since 1970.
pub(crate) fn nanoseconds(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since.as_nanos()).unwrap_or(i64::MAX)
}

impl<'a> Scan<'a> {
    /// Make it before the disk is looked at.
    pub fn new(
        store: &'a RestoreStore,
        root: &'a Dir,
        spec: &'a FolderSpec,
        known: &'a HashMap<OsString, Known>,
        has_baseline: bool,
    ) -> Self {
        let findings = Findings { copies: NewCopies::new(store), updates: Vec::new(), changes: Vec::new() };
        Self { root, spec, known, has_baseline, fresh_after_ns: nanoseconds(SystemTime::now() - FRESH), findings }
    }

    /// Takes in the listing of the whole folder.
    pub fn compare_listing(&mut self, listing: &[(OsString, Found)]) -> Result<()> {
        let unlisted = self.unlisted_paths(listing);

        // The folder that the listing is in, if that was left out before. Nothing is known of what it held.
        let mut newly_opened: Option<&OsStr> = None;
        for (path, found) in listing {
            if newly_opened.is_some_and(|folder| !Path::new(path).starts_with(folder)) {
                newly_opened = None;
            }
            let before = match self.known.get(path) {
                Some(known) => Some(known.state),
                None if !self.has_baseline || newly_opened.is_some() => None,
                None => Some(PathState::Absent),
            };
            if found.kind == Kind::Folder && newly_opened.is_none() && before.is_some_and(PathState::is_left_out) {
                newly_opened = Some(path);
            }
            self.compare(path, before, *found)?;
        }

        if unlisted.is_empty() {
            return Ok(());
        }
        let is_closed = |found: &Found| matches!(found.kind, Kind::Ignored | Kind::Uncopied);
        let closed: HashSet<_> =
            listing.iter().filter(|(_, found)| is_closed(found)).map(|(path, _)| path.as_os_str()).collect();
        for path in unlisted {
            let before = self.known[path].state;
            if !disk::parents(path).iter().any(|parent| closed.contains(parent.as_os_str())) {
                self.note_absence(path, before);
            } else if before == PathState::Ignored {
                self.findings.updates.push((path.to_owned(), None));
            } else {
                self.look_at(path, Some(before))?;
            }
        }
        Ok(())
    }

    /// The paths that are known and not in the listing.
    fn unlisted_paths(&self, listing: &[(OsString, Found)]) -> Vec<&'a OsStr> {
        let still_there = listing.iter().filter(|(path, _)| self.known.contains_key(path)).count();
        if still_there == self.known.len() {
            return Vec::new();
        }
        let listed: HashSet<_> = listing.iter().map(|(path, _)| path.as_os_str()).collect();
        self.known.keys().map(OsString::as_os_str).filter(|path| !listed.contains(path)).collect()
    }

    /// Looks at these paths and the folders above them. A file among them is followed from now on, even if ignored.
    pub fn compare_paths(&mut self, paths: &[PathBuf]) -> Result<()> {
        let mut all = BTreeSet::new();
        for path in paths {
            all.extend(disk::parents(path.as_os_str()));
            all.insert(path);
        }
        for path in all.into_iter().map(Path::as_os_str) {
            let is_left_out =
                |parent: &&Path| self.known.get(parent.as_os_str()).is_some_and(|it| it.state.is_left_out());
            let before = match self.known.get(path) {
                Some(known) => Some(known.state),
                None if !self.has_baseline || disk::parents(path).iter().any(is_left_out) => None,
                None => Some(PathState::Absent),
            };
            self.look_at(path, before)?;
        }
        Ok(())
    }

    /// `before` is `None` if lev does not know what the path held.
    fn look_at(&mut self, path: &OsStr, before: Option<PathState>) -> Result<()> {
        match disk::look(self.root, path) {
            // Only a listing may open a folder that was left out, since all that is in it would count as added.
            Ok(Some(found)) if found.kind == Kind::Folder && before.is_some_and(PathState::is_left_out) => {}
            Ok(Some(found)) => self.compare(path, before, found)?,
            // The absence is remembered, so that a file which appears there is known to be new.
            Ok(None) => self.note(path, before, Known::ABSENT, None),
            // What is known of it stands until it can be seen again.
            Err(_) => {}
        }
        Ok(())
    }

    fn compare(&mut self, path: &OsStr, before: Option<PathState>, mut found: Found) -> Result<()> {
        let has_content = matches!(found.kind, Kind::File | Kind::Link);
        let is_as_known =
            |known: &Known| known.state != PathState::Ignored && known.stat == found.stat && !known.is_fresh;
        if has_content && self.known.get(path).is_some_and(is_as_known) {
            return Ok(());
        }
        if has_content && self.spec.holds_credentials(Path::new(path)) {
            found.kind = Kind::Uncopied;
        }

        let state = found.state(self.root, path, |content| self.findings.copies.add(content))?;
        if state.is_folder() || state == PathState::Absent {
            self.note(path, before, Known::without_stat(state), found.born.map(nanoseconds));
        } else {
            let is_fresh = state.hash().is_some() && found.stat.changed_ns > self.fresh_after_ns;
            self.note(path, before, Known { state, stat: found.stat, is_fresh }, Some(found.stat.changed_ns));
        }
        Ok(())
    }

    fn note(&mut self, path: &OsStr, before: Option<PathState>, now: Known, changed_ns: Option<i64>) {
        let known = self.known.get(path);
        if known == Some(&now) {
            return;
        }
        self.findings.updates.push((path.to_owned(), Some(now)));

        let Some(before) = before else { return };
        let is_change = match (before, now.state) {
            // Of these only the ignore rules have changed, for all that lev knows.
            (PathState::Ignored, after) => after == PathState::Absent,
            (PathState::Folder { .. }, PathState::Ignored) => false,
            (PathState::Uncopied, PathState::Uncopied) => known.is_none_or(|known| known.stat != now.stat),
            (before, after) => before != after,
        };
        if is_change {
            self.add_change(Change { path: path.to_owned(), before, after: now.state }, changed_ns);
        }
    }

    fn note_absence(&mut self, path: &OsStr, before: PathState) {
        if before == PathState::Absent {
            return;
        }
        self.findings.updates.push((path.to_owned(), None));
        self.add_change(Change { path: path.to_owned(), before, after: PathState::Absent }, None);
    }

    fn add_change(&mut self, change: Change, changed_ns: Option<i64>) {
        let old_inode = self.known.get(&change.path).map(|known| known.stat.inode);
        self.findings.changes.push(FoundChange { change, changed_ns, old_inode });
    }
}
