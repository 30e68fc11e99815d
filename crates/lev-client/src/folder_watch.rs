//! Waits for a folder to change.

use std::path::Path;
use std::sync::Arc;

use lev_protocol::{Error, ErrorCode};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// Notices changes in a folder for as long as it lives.
pub struct FolderWatch {
    _watcher: RecommendedWatcher,
    changed: Arc<Notify>,
}

impl FolderWatch {
    /// Watches the files in `folder` itself.
    pub fn entries(folder: &Path) -> Result<Self, Error> {
        Self::new(folder, RecursiveMode::NonRecursive)
    }

    /// Watches everything below `folder`.
    pub fn tree(folder: &Path) -> Result<Self, Error> {
        Self::new(folder, RecursiveMode::Recursive)
    }

    fn new(folder: &Path, mode: RecursiveMode) -> Result<Self, Error> {
        let failed = |error| Error::new(ErrorCode::Internal, format!("cannot watch {}: {error}", folder.display()));
        let changed = Arc::new(Notify::new());
        let on_change = {
            let changed = Arc::clone(&changed);
            move |_| changed.notify_one()
        };
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(on_change, config).map_err(failed)?;
        watcher.watch(folder, mode).map_err(failed)?;
        Ok(Self { _watcher: watcher, changed })
    }

    /// Waits for a change. It returns at once if there has been one since it last returned.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
