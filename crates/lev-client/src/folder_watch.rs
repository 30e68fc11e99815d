//! Waits for a folder to change.

use std::path::Path;
use std::sync::Arc;

use lev_protocol::{Error, ErrorCode};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

pub struct FolderWatch {
    _watcher: RecommendedWatcher,
    changed: Arc<Notify>,
}

impl FolderWatch {
    /// Of the files in `folder` itself.
    pub fn entries(folder: &Path) -> Result<Self, Error> {
        Self::new(folder, RecursiveMode::NonRecursive)
    }

    /// Of everything below `folder`.
    pub fn tree(folder: &Path) -> Result<Self, Error> {
        Self::new(folder, RecursiveMode::Recursive)
    }

    fn new(folder: &Path, mode: RecursiveMode) -> Result<Self, Error> {
        let failed = |error| Error::new(ErrorCode::Internal, format!("cannot watch {}: {error}", folder.display()));
        let (changed, config) = (Arc::new(Notify::new()), notify::Config::default());
        let tell = Arc::clone(&changed);
        let mut watcher =
            RecommendedWatcher::new(move |_| tell.notify_one(), config.with_event_kinds(EventKindMask::CORE))
                .map_err(failed)?;
        watcher.watch(folder, mode).map_err(failed)?;
        Ok(Self { _watcher: watcher, changed })
    }

    /// Returns at once if anything has changed since it last did.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
