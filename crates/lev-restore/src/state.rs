//! What a path holds at one moment, and how that is stored.

use std::ffi::OsString;

use cap_std::fs::{Metadata, MetadataExt};
use lev_protocol::{ChangedPath, ChangedPaths, PathChange};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};

/// The SHA-256 of a file's bytes, or of a link's target.
pub(crate) type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathState {
    Absent,
    File {
        hash: Hash,
        mode: u16,
    },
    Link {
        hash: Hash,
    },
    Folder {
        mode: u16,
    },
    /// An ignore rule or a hidden path covers it, so lev has not looked inside.
    Ignored,
    /// It is too large, holds credentials, cannot be read, or is a socket or the like.
    Uncopied,
}

impl PathState {
    /// Whether something is there of which lev has no copy.
    pub fn is_left_out(self) -> bool {
        matches!(self, Self::Ignored | Self::Uncopied)
    }

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn hash(self) -> Option<Hash> {
        match self {
            Self::File { hash, .. } | Self::Link { hash } => Some(hash),
            Self::Absent | Self::Folder { .. } | Self::Ignored | Self::Uncopied => None,
        }
    }

    /// The stored form: a letter, two bytes for the mode, and the hash if there is one.
    pub fn to_bytes(self) -> Vec<u8> {
        let (letter, mode) = match self {
            Self::Absent => (b'-', 0),
            Self::File { mode, .. } => (b'f', mode),
            Self::Link { .. } => (b'l', 0),
            Self::Folder { mode } => (b'd', mode),
            Self::Ignored => (b'i', 0),
            Self::Uncopied => (b'u', 0),
        };
        let mut bytes = vec![letter];
        bytes.extend(mode.to_be_bytes());
        bytes.extend(self.hash().into_iter().flatten());
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [letter, high, low, hash @ ..] = bytes else { return None };
        let mode = u16::from_be_bytes([*high, *low]);
        match letter {
            b'-' => Some(Self::Absent),
            b'f' => Some(Self::File { hash: hash.try_into().ok()?, mode }),
            b'l' => Some(Self::Link { hash: hash.try_into().ok()? }),
            b'd' => Some(Self::Folder { mode }),
            b'i' => Some(Self::Ignored),
            b'u' => Some(Self::Uncopied),
            _ => None,
        }
    }
}

impl ToSql for PathState {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.to_bytes().to_sql(assign)
    }
}

impl FromSql for PathState {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::from_bytes(value.as_blob()?).ok_or(FromSqlError::InvalidType)
    }
}

/// The facts by which a scan tells, without reading a file, that it has not changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stat {
    pub inode: i64,
    pub size: i64,
    pub modified_ns: i64,
    pub changed_ns: i64,
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            inode: metadata.ino().cast_signed(),
            size: metadata.size().cast_signed(),
            modified_ns: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed_ns: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// What the last scan found at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Known {
    pub state: PathState,
    pub stat: Stat,
    /// The file was so new that another write may have left its times as they were. It is read again next time.
    pub is_fresh: bool,
}

impl Known {
    pub const ABSENT: Self = Self::without_stat(PathState::Absent);

    pub const fn without_stat(state: PathState) -> Self {
        Self { state, stat: Stat { inode: 0, size: 0, modified_ns: 0, changed_ns: 0 }, is_fresh: false }
    }
}

/// A path, from the top of its folder, that has gone from one state to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub path: OsString,
    pub before: PathState,
    pub after: PathState,
}

impl Change {
    /// Whether it is about a folder alone, and not about a file that has become one or taken its place.
    pub fn is_of_folder(&self) -> bool {
        [self.before, self.after].iter().all(|state| state.is_folder() || *state == PathState::Absent)
    }

    pub fn shown(&self) -> ChangedPath {
        let mut path = self.path.to_string_lossy().into_owned();
        if self.is_of_folder() {
            path.push('/');
        }
        let change = match (self.before, self.after) {
            (PathState::Absent, _) => PathChange::Added,
            (_, PathState::Absent) => PathChange::Deleted,
            _ => PathChange::Modified,
        };
        ChangedPath { path, change }
    }
}

/// A change, with what the scan that found it could tell of it.
pub(crate) struct FoundChange {
    pub change: Change,
    /// When it was made, if the path still exists to say so.
    pub changed_ns: Option<i64>,
    /// The file that was at the path before, by which a rename is known.
    pub old_inode: Option<i64>,
}

/// Changes as a person is shown them. They must be in the order of their paths, part by part. A folder is named only if
/// nothing in it is.
pub(crate) fn listed(changes: &[Change]) -> ChangedPaths {
    let mut shown = Vec::new();
    for (position, change) in changes.iter().enumerate() {
        let next = changes.get(position + 1);
        let holds_next = next.is_some_and(|next| std::path::Path::new(&next.path).starts_with(&change.path));
        if !(change.is_of_folder() && holds_next) {
            shown.push(change.shown());
        }
    }
    shown.into_iter().collect()
}
