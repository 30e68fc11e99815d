//! Remembers which project each workdir belongs to.
//!
//! The event that starts a run names only its workdir. The daemon is asked once for each that is new, however many runs
//! start there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_client::project_name;

/// The project of each workdir.
#[derive(Default)]
pub struct Projects {
    /// A workdir that has been asked about has `None` until the answer comes.
    roots: HashMap<PathBuf, Option<Arc<Path>>>,
}

impl Projects {
    pub fn root_of(&self, workdir: &Path) -> Option<&Arc<Path>> {
        self.roots.get(workdir)?.as_ref()
    }

    /// The name of the root's folder, or nothing while that is unknown.
    pub fn name_of(&self, workdir: &Path) -> String {
        self.root_of(workdir).map(|root| project_name(root)).unwrap_or_default()
    }

    pub fn learn(&mut self, workdir: &Path, root: Arc<Path>) {
        self.roots.insert(workdir.to_owned(), Some(root));
    }

    /// Returns whether the daemon is to be asked about this workdir, and takes it that it will be.
    pub fn should_ask(&mut self, workdir: &Path) -> bool {
        if self.roots.contains_key(workdir) {
            return false;
        }
        self.roots.insert(workdir.to_owned(), None);
        true
    }
}
