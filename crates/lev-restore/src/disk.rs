//! Looks at single paths of a folder.
//!
//! Invariant: every path is opened through the folder's own handle, so no link leads out of it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::SystemTime;

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};

use crate::MAX_FILE_BYTES;
use crate::state::{Hash, PathState, Stat};

/// What the file system says of a path, before anything is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub kind: Kind,
    pub mode: u16,
    pub stat: Stat,
    /// When it was made, or else last written. A file that has another name too has none.
    pub born: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Link,
    Folder,
    Ignored,
    Uncopied,
}

impl Found {
    pub fn of(metadata: &Metadata) -> Self {
        let kind = if metadata.is_dir() {
            Kind::Folder
        } else if metadata.is_symlink() {
            Kind::Link
        } else if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES {
            Kind::File
        } else {
            Kind::Uncopied
        };
        let has_other_names = kind != Kind::Folder && metadata.nlink() > 1;
        let born = if has_other_names { None } else { metadata.created().or(metadata.modified()).ok() };
        Self {
            kind,
            mode: (metadata.mode() & 0o7777) as u16,
            stat: Stat::of(metadata),
            born: born.map(|at| at.into_std()),
        }
    }

    /// Reads the path if it has content, and gives that to `hash`. A file that cannot be read counts as uncopied.
    pub fn state<E>(
        self,
        root: &Dir,
        path: &OsStr,
        hash: impl FnOnce(&[u8]) -> Result<Hash, E>,
    ) -> Result<PathState, E> {
        let content = match self.kind {
            Kind::Folder => return Ok(PathState::Folder { mode: self.mode }),
            Kind::Ignored => return Ok(PathState::Ignored),
            Kind::Uncopied => return Ok(PathState::Uncopied),
            Kind::File => read_file(root, Path::new(path)),
            Kind::Link => root.read_link_contents(path).map(|target| target.into_os_string().into_vec()),
        };
        Ok(match content {
            Ok(content) if self.kind == Kind::Link => PathState::Link { hash: hash(&content)? },
            Ok(content) => PathState::File { hash: hash(&content)?, mode: self.mode },
            Err(error) if error.kind() == ErrorKind::NotFound => PathState::Absent,
            Err(_) => PathState::Uncopied,
        })
    }
}

/// The folders above a path, from the top down.
pub(crate) fn parents(path: &OsStr) -> Vec<&Path> {
    let mut parents: Vec<_> = Path::new(path).ancestors().skip(1).collect();
    // The last is the top itself.
    parents.pop();
    parents.reverse();
    parents
}

/// What is at a path. Nothing is, as far as a scan goes, where the path leads through a link.
pub(crate) fn look(root: &Dir, path: &OsStr) -> io::Result<Option<Found>> {
    let metadata_of = |path: &Path| match root.symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    };
    for parent in parents(path) {
        if !metadata_of(parent)?.is_some_and(|metadata| metadata.is_dir()) {
            return Ok(None);
        }
    }
    Ok(metadata_of(Path::new(path))?.as_ref().map(Found::of))
}

/// It fails for anything but a plain file of at most [`MAX_FILE_BYTES`], which the path may have become meanwhile.
pub(crate) fn read_file(folder: &Dir, path: &Path) -> io::Result<Vec<u8>> {
    let file = folder.open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut content = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize + 1);
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    if content.len() as u64 > MAX_FILE_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}
