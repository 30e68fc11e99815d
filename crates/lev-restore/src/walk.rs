//! Lists all that is in a folder, and reads no file but the ignore rules.
//!
//! An ignored path is listed too, though not what is inside it. That is how a scan knows that a path which the rules
//! no longer cover is not new.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;

use cap_std::fs::{Dir, DirEntry};

use crate::disk::{Found, Kind, read_file};
use crate::ignored::{GIT, IGNORE_FILE, RuleFiles, Rules};
use crate::state::{Known, Stat};
use crate::{FolderSpec, MAX_FOLDER_BYTES, MAX_PATHS, RestoreError, Result};

/// A folder that lies deeper is not copied. Each level holds a descriptor and a piece of the stack.
const MAX_DEPTH: usize = 64;

pub(crate) struct Walk<'a> {
    spec: &'a FolderSpec,
    known: &'a HashMap<OsString, Known>,
    rule_files: &'a mut RuleFiles,
    /// A folder comes right before what is in it.
    listing: Vec<(OsString, Found)>,
    bytes: u64,
}

impl<'a> Walk<'a> {
    pub fn new(spec: &'a FolderSpec, known: &'a HashMap<OsString, Known>, rule_files: &'a mut RuleFiles) -> Self {
        Self { spec, known, rule_files, listing: Vec::with_capacity(known.len()), bytes: 0 }
    }

    /// It stops as soon as the folder proves too large.
    pub fn list(mut self, root: &Dir, outer_rules: &Rules) -> Result<Vec<(OsString, Found)>> {
        let entries = entries_of(root)?;
        self.list_entries(root, entries, Path::new(""), outer_rules, 0)?;
        Ok(self.listing)
    }

    fn list_entries(
        &mut self,
        folder: &Dir,
        entries: Vec<(OsString, DirEntry)>,
        folder_path: &Path,
        outer_rules: &Rules,
        depth: usize,
    ) -> Result<()> {
        let mut rules = outer_rules.clone();
        if entries.iter().any(|(name, _)| name == IGNORE_FILE)
            && let Ok(text) = read_file(folder, Path::new(IGNORE_FILE))
        {
            let base = self.spec.root.join(folder_path);
            rules = rules.with(self.rule_files.compile(&base.join(IGNORE_FILE), &base, text));
        }

        for (name, entry) in entries {
            if name == GIT {
                continue;
            }
            let path = folder_path.join(name);
            let mut found = match entry.metadata() {
                Ok(metadata) => Found::of(&metadata),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => Found { kind: Kind::Uncopied, mode: 0, stat: Stat::default(), born: None },
            };
            if self.is_left_out(&path, found.kind, &rules) {
                // A change to credentials is worth naming, ignored or not.
                let is_named =
                    found.kind == Kind::File && !self.spec.hides(&path) && self.spec.holds_credentials(&path);
                found.kind = if is_named { Kind::Uncopied } else { Kind::Ignored };
            }
            if found.kind != Kind::Folder {
                self.add(&path, found)?;
                continue;
            }
            let opened = entry.open_dir().and_then(|inner| Ok((entries_of(&inner)?, inner)));
            match opened {
                Ok((entries, inner)) if depth < MAX_DEPTH => {
                    self.add(&path, found)?;
                    self.list_entries(&inner, entries, &path, &rules, depth + 1)?;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Ok(_) | Err(_) => self.add(&path, Found { kind: Kind::Uncopied, ..found })?,
            }
        }
        Ok(())
    }

    /// As in git, a file that is being followed stays so when a rule comes to cover it.
    fn is_left_out(&self, path: &Path, kind: Kind, rules: &Rules) -> bool {
        if self.spec.hides(path) {
            return true;
        }
        let is_followed = self.known.get(path.as_os_str()).is_some_and(|known| known.state.hash().is_some());
        if is_followed && kind != Kind::Folder {
            return false;
        }
        rules.ignore(&self.spec.root.join(path), kind == Kind::Folder)
    }

    fn add(&mut self, path: &Path, found: Found) -> Result<()> {
        if found.kind == Kind::File {
            self.bytes += found.stat.size.cast_unsigned();
        }
        if self.listing.len() >= MAX_PATHS {
            return Err(too_many_paths());
        }
        let max_bytes = MAX_FOLDER_BYTES.min(self.spec.max_store_bytes);
        if self.bytes > max_bytes {
            return Err(RestoreError::TooLarge(format!("{} MiB", max_bytes >> 20)));
        }
        self.listing.push((path.into(), found));
        Ok(())
    }
}

fn too_many_paths() -> RestoreError {
    RestoreError::TooLarge(format!("{MAX_PATHS} files"))
}

/// One more than the limit is enough to refuse the folder.
fn entries_of(folder: &Dir) -> io::Result<Vec<(OsString, DirEntry)>> {
    let named = |entry: io::Result<DirEntry>| entry.map(|entry| (entry.file_name(), entry));
    folder.entries()?.take(MAX_PATHS + 2).map(named).collect()
}
