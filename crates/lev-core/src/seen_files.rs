//! What a run has seen of the files that it may overwrite.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One look at a file, by a read or by the run's own write. It is stored in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub path: PathBuf,
    /// Stands for the file's content at that moment.
    pub version: String,
}

/// All that a run has seen, folded from its sightings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenFiles(BTreeMap<PathBuf, Sighting>);

impl SeenFiles {
    pub fn add(&mut self, sighting: &Sighting) {
        self.0.insert(sighting.path.clone(), sighting.clone());
    }

    pub fn get(&self, path: &Path) -> Option<&Sighting> {
        self.0.get(path)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
