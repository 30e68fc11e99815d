//! A run's state as text, which spares a long run the replay of all its events.
//!
//! Invariant: a snapshot is only a cache. Its form may change with every build, so only the build that wrote one may
//! read it.

use std::sync::Arc;

use lev_blueprint::Blueprint;
use serde::{Deserialize, Deserializer};

use crate::Run;

impl Run {
    /// `None` for a run of another agent, which has no conversation to speak of and is always replayed.
    pub fn snapshot(&self) -> Option<String> {
        self.via().is_none().then(|| serde_json::to_string(self).ok())?
    }

    /// `blueprint` finds one by its digest.
    pub fn restore(snapshot: &str, blueprint: impl FnOnce(&str) -> Option<Arc<Blueprint>>) -> Option<Self> {
        let run: Self = serde_json::from_str(snapshot).ok()?;
        Some(Self { blueprint: blueprint(&run.launch.blueprint)?, ..run })
    }
}

/// Tells a field that is null from one that is absent.
pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}
