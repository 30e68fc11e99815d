//! What the user has approved for always in one project, and the rules that `lev rules add` has kept for it.
//!
//! They lie in lev's home, where neither the project nor an agent can write.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use lev_protocol::{Error, ErrorCode, Grant};
use serde::{Deserialize, Serialize};

use super::text::{problem, read_json};
use super::{Locations, RuleLists, digest};

/// Only the daemon writes these files, so a lock of its own keeps one change from undoing another.
static CHANGING: Mutex<()> = Mutex::new(());

/// The contents of one project's file.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedRules {
    /// The project's root, for whoever reads the file.
    project: PathBuf,
    pub grants: Vec<Grant>,
    pub rules: RuleLists,
}

impl SavedRules {
    pub fn path(locations: &Locations) -> PathBuf {
        let name = &digest(locations.main_checkout().as_os_str().as_encoded_bytes())[..32];
        locations.lev_home.path().join("rules").join(format!("{name}.json"))
    }

    pub fn read(locations: &Locations) -> Result<Self, Error> {
        let file = Self::path(locations);
        let saved = read_json(&file).map_err(|why| Error::new(ErrorCode::BadConfig, problem(&file, why)));
        Ok(saved.map_err(|error| error.with_hint("correct or remove that file"))?.unwrap_or_default())
    }

    /// Changes the project's file, which is on disk when this returns.
    pub fn change<T>(locations: &Locations, change: impl FnOnce(&mut Self) -> T) -> Result<T, Error> {
        let _lock = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut saved = Self::read(locations)?;
        saved.project = locations.main_checkout();
        let outcome = change(&mut saved);

        let file = Self::path(locations);
        let failed = |error| Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", file.display()));
        saved.write(&file).map_err(failed)?;
        Ok(outcome)
    }

    pub fn add_grants(&mut self, grants: &[Grant]) {
        for grant in grants {
            if !self.grants.contains(grant) {
                self.grants.push(grant.clone());
            }
        }
    }

    fn write(&self, file: &std::path::Path) -> std::io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec_pretty(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        std::fs::File::open(folder)?.sync_all()
    }
}
