//! Small JSON files in which lev notes what it has begun to do to a repository.
//!
//! Invariant: a note is on disk, and whole, when [`write`] returns.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn write(file: &Path, note: &impl Serialize) -> Result<(), String> {
    let write = || {
        let draft = file.with_added_extension("new");
        fs::write(&draft, serde_json::to_vec(note)?)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, file)?;
        File::open(file.parent().unwrap_or(file))?.sync_all()
    };
    write().map_err(|error: io::Error| format!("cannot write {}: {error}", file.display()))
}

/// The note, if there is one.
pub fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}
