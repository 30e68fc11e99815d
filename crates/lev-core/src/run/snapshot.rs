//! A run's state as text, which spares a long run the replay of all its events.
//!
//! Invariant: a snapshot is only a cache. Its form may change with every build, so only the build that wrote one may
//! read it.

use std::sync::Arc;

use lev_blueprint::Blueprint;

use crate::Run;

impl Run {
    /// The state as text. A run of another agent has none: it has no conversation to speak of, and is always replayed.
    pub fn snapshot(&self) -> Option<String> {
        if self.is_external() {
            return None;
        }
        serde_json::to_string(self).ok()
    }

    /// The run that `snapshot` holds. `find_blueprint` is given a blueprint's digest.
    pub fn restore(snapshot: &str, find_blueprint: impl FnOnce(&str) -> Option<Arc<Blueprint>>) -> Option<Self> {
        let mut run: Self = serde_json::from_str(snapshot).ok()?;
        run.blueprint = find_blueprint(&run.launch.blueprint)?;
        Some(run)
    }
}
