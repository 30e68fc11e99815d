//! What `lev add` copies of a folder.
//!
//! Invariant: nothing from outside the folder gets into the copy. A blueprint may read its own folder into the prompt,
//! so a link that was followed out would hand it any file of the user's.

use std::path::{Path, PathBuf};

use lev_protocol::{Error, ErrorCode};

use super::failed;

/// These two stop a whole project from being copied for the sake of the blueprint at its top.
const MAX_ENTRIES: usize = 2000;
const MAX_BYTES: u64 = 64 << 20;

/// The folders and files to copy, with paths that are relative to the agent's folder.
pub struct Contents {
    /// Each folder comes after its parent.
    folders: Vec<PathBuf>,
    /// Each file comes with the place where it really is.
    files: Vec<(PathBuf, PathBuf)>,
}

impl Contents {
    /// Lists the folder `root`, which must have no links in its path.
    pub fn of(root: &Path) -> Result<Self, Error> {
        let mut contents = Self { folders: Vec::new(), files: Vec::new() };
        let mut waiting = vec![PathBuf::new()];
        let mut bytes = 0;
        while let Some(folder) = waiting.pop() {
            let place = root.join(&folder);
            let unread = |error| failed("read", &place, &error);
            for entry in place.read_dir().map_err(unread)? {
                let entry = entry.map_err(unread)?;
                let relative = folder.join(entry.file_name());
                if entry.file_name() == ".git" {
                    continue;
                } else if entry.file_type().map_err(unread)?.is_dir() {
                    contents.folders.push(relative.clone());
                    waiting.push(relative);
                } else {
                    let (real, size) = file_within(root, &entry.path())?;
                    bytes += size;
                    contents.files.push((relative, real));
                }
                if bytes > MAX_BYTES || contents.folders.len() + contents.files.len() > MAX_ENTRIES {
                    let limit = format!("{MAX_ENTRIES} files or {} MiB", MAX_BYTES >> 20);
                    return Err(Error::new(ErrorCode::TooLarge, format!("{} holds over {limit}", root.display()))
                        .with_hint("move the blueprint and its `tools` into a folder of their own"));
                }
            }
        }
        Ok(contents)
    }

    pub fn copy_to(&self, root: &Path) -> Result<(), Error> {
        for folder in [root.to_owned()].into_iter().chain(self.folders.iter().map(|folder| root.join(folder))) {
            std::fs::create_dir(&folder).map_err(|error| failed("write", &folder, &error))?;
        }
        for (relative, real) in &self.files {
            let copy = root.join(relative);
            let copied = std::fs::copy(real, &copy).and_then(|_| std::fs::File::open(&copy)?.sync_all());
            copied.map_err(|error| failed("copy", real, &error))?;
        }
        Ok(())
    }
}

/// Where the file really is, and its size in bytes.
fn file_within(root: &Path, path: &Path) -> Result<(PathBuf, u64), Error> {
    let why = match path.canonicalize().and_then(|real| Ok((real.metadata()?, real))) {
        Ok((_, real)) if !real.starts_with(root) => "it is a link that leads out of the agent's folder".into(),
        Ok((metadata, real)) if metadata.is_file() => return Ok((real, metadata.len())),
        Ok((metadata, _)) if metadata.is_dir() => "it is a link to a folder".into(),
        Ok(_) => "it is not a regular file".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::new(ErrorCode::BadBlueprint, format!("cannot copy {}: {why}", path.display()))
        .with_hint("remove it, or put a real copy in its place"))
}
