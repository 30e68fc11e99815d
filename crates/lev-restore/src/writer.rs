//! Brings paths from one known state to another.
//!
//! Invariant: each path is looked at right before it is changed, and is left alone if it is in neither state. A file
//! takes its place by a rename, so it never holds a part of its text.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};

use crate::database::{RestoreStore, hash_of};
use crate::state::{Change, PathState};
use crate::{RestoreError, disk};

pub(crate) const CHANGED_SINCE: &str = "it has been changed since the run left it";
const OWNERS_RIGHTS: u16 = 0o700;

/// Called after each change to the disk, so that a test can end the process there.
pub type AfterStep = fn();

pub(crate) struct Writer<'a> {
    pub store: &'a RestoreStore,
    pub root: &'a Dir,
    /// It is the same for each try, so that the next one clears away what a crash has left.
    pub temporary_name: String,
    pub after_step: AfterStep,
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("{CHANGED_SINCE}")]
    Changed,
    #[error("it cannot be written: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] RestoreError),
}

type Step<'a> = fn(&Writer<'a>, &Change) -> Result<(), WriteError>;

impl<'a> Writer<'a> {
    /// `changes` are sorted by path. Returns why each one that has failed did, by its position.
    pub fn write_all(&self, changes: &[Change]) -> BTreeMap<usize, String> {
        let downwards: Vec<_> = changes.iter().enumerate().collect();
        let upwards: Vec<_> = downwards.iter().rev().copied().collect();
        let passes: [(Step<'a>, _); 4] = [
            (Self::unlock_folder, &downwards),
            (Self::clear, &upwards),
            (Self::put, &downwards),
            (Self::set_folder_mode, &upwards),
        ];
        let mut failures = BTreeMap::new();
        for (step, order) in passes {
            for (position, change) in order {
                if !failures.contains_key(position)
                    && let Err(error) = step(self, change)
                {
                    failures.insert(*position, error.to_string());
                }
            }
        }
        self.sync_folders(changes);
        failures
    }

    fn state_of(&self, path: &OsStr) -> io::Result<PathState> {
        let Some(found) = disk::look(self.root, path)? else { return Ok(PathState::Absent) };
        let Ok(state) = found.state(self.root, path, |content| Ok::<_, Infallible>(hash_of(content)));
        Ok(state)
    }

    /// Lets what is in a folder be changed, whatever mode the run has given it.
    fn unlock_folder(&self, change: &Change) -> Result<(), WriteError> {
        if let PathState::Folder { mode } = change.before
            && mode & OWNERS_RIGHTS != OWNERS_RIGHTS
            && self.state_of(&change.path)?.is_folder()
        {
            self.root.set_permissions(&change.path, permissions(mode | OWNERS_RIGHTS))?;
        }
        Ok(())
    }

    /// Removes what must go, or what a rename cannot replace.
    fn clear(&self, change: &Change) -> Result<(), WriteError> {
        if !needs_clearing(change) {
            return Ok(());
        }
        let now = self.state_of(&change.path)?;
        if now == PathState::Absent || is_alike(now, change.after) {
            return Ok(());
        }
        if !is_alike(now, change.before) {
            return Err(WriteError::Changed);
        }
        if now.is_folder() {
            self.root.remove_dir(&change.path)?;
        } else {
            self.root.remove_file(&change.path)?;
        }
        (self.after_step)();
        Ok(())
    }

    fn put(&self, change: &Change) -> Result<(), WriteError> {
        if change.after == PathState::Absent {
            return Ok(());
        }
        let now = self.state_of(&change.path)?;
        if is_alike(now, change.after) {
            return Ok(());
        }
        let expected = if needs_clearing(change) { PathState::Absent } else { change.before };
        if now != expected {
            return Err(WriteError::Changed);
        }
        self.make_parents(&change.path)?;

        let path = Path::new(&change.path);
        if change.after.is_folder() {
            self.root.create_dir(path)?;
        } else {
            let temporary = path.with_file_name(&self.temporary_name);
            let _ = self.root.remove_file(&temporary);
            let written = self.write_temporary(&temporary, path, change.after);
            (self.after_step)();
            let renamed = written.and_then(|()| Ok(self.root.rename(&temporary, self.root, path)?));
            if renamed.is_err() {
                let _ = self.root.remove_file(&temporary);
            }
            renamed?;
        }
        (self.after_step)();
        Ok(())
    }

    /// It fails where a link or a file has taken a folder's place.
    fn make_parents(&self, path: &OsStr) -> Result<(), WriteError> {
        for parent in disk::parents(path) {
            match self.root.symlink_metadata(parent) {
                Ok(metadata) if metadata.is_dir() => {}
                Ok(_) => return Err(WriteError::Changed),
                Err(error) if error.kind() == ErrorKind::NotFound => self.root.create_dir(parent)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn write_temporary(&self, temporary: &Path, replaced: &Path, state: PathState) -> Result<(), WriteError> {
        let Some(hash) = state.hash() else { return Err(RestoreError::LostCopy.into()) };
        let content = self.store.content(&hash)?;
        let PathState::File { mode, .. } = state else {
            return Ok(self.root.symlink_contents(OsStr::from_bytes(&content), temporary)?);
        };
        let mut file = self.root.open_with(temporary, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
        file.write_all(&content)?;
        if let Ok(old) = self.root.symlink_metadata(replaced) {
            // Only root may give a file away, and anyone else's is theirs already or shared by its group.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.set_permissions(permissions(mode))?;
        Ok(file.sync_all()?)
    }

    /// It comes last, because the mode may forbid writing in the folder.
    fn set_folder_mode(&self, change: &Change) -> Result<(), WriteError> {
        if let PathState::Folder { mode } = change.after {
            self.root.set_permissions(&change.path, permissions(mode))?;
        }
        Ok(())
    }

    /// Makes the new names outlast a power cut. A folder that has gone, or cannot be synced, is passed over.
    fn sync_folders(&self, changes: &[Change]) {
        let folders: BTreeSet<_> = changes.iter().filter_map(|change| Path::new(&change.path).parent()).collect();
        for folder in folders {
            let options = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).clone();
            let _ = self.root.open_with(Path::new(".").join(folder), &options).and_then(|folder| folder.sync_all());
        }
    }
}

fn needs_clearing(change: &Change) -> bool {
    change.after == PathState::Absent || change.before.is_folder() != change.after.is_folder()
}

/// A folder's mode is not compared, because it changes on the way.
fn is_alike(one: PathState, other: PathState) -> bool {
    one == other || (one.is_folder() && other.is_folder())
}

fn permissions(mode: u16) -> Permissions {
    Permissions::from_mode(mode.into())
}
