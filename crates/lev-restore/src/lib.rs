//! Restore points: copies of the files that runs work on, and who changed which.
//!
//! A [`Folder`] knows the last state of each path in one working folder. A *scan* compares that with the disk, and
//! stores what differs as a *point*. The point belongs to the runs that had a [`Span`] open, which says that they may
//! be changing files. With no span open, it is the user's. A run's [`History`] is its points, from which come its patch
//! and its undo.
//!
//! Everything here blocks on the disk.
//!
//! Invariants: git is never run, and no `.git` is read or written but for its list of ignored paths. No path is opened
//! outside its folder. An undo changes a path only while that holds what the run left, of which there is a copy.

mod database;
mod disk;
mod folder;
mod history;
mod ignored;
mod past;
mod patch;
mod scan;
mod space;
mod state;
mod undo;
mod walk;
mod writer;

pub use database::RestoreStore;
pub use folder::{Folder, FolderSpec, Scope, Span};
pub use history::{History, Period, Point};
pub use past::{Moment, PastState};
pub use patch::{page_of, patch_page};
pub use undo::UndoPlan;
pub use writer::AfterStep;

/// A larger file is not copied.
pub const MAX_FILE_BYTES: u64 = 8 << 20;
/// A folder with more paths or bytes than this is not scanned.
pub const MAX_PATHS: usize = 200_000;
pub const MAX_FOLDER_BYTES: u64 = 2 << 30;

/// Why a restore point cannot be taken or used.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the folder holds over {0}")]
    TooLarge(String),
    #[error("restore.db: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("restore.db was written by a newer lev")]
    NewerFormat,
    #[error("its copy in restore.db is missing or damaged")]
    LostCopy,
    #[error("cannot restore {path}: {why}")]
    Unwritten { path: String, why: String },
    #[error("the folder is your home folder, or holds it")]
    Home,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T, E = RestoreError> = std::result::Result<T, E>;
