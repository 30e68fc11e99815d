//! Reloads the config when its file is saved.

use std::path::PathBuf;
use std::sync::Arc;

use notify::{EventHandler, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::runtime::world::World;

/// Reloads the config on each save, for as long as the watcher is kept.
pub(super) fn watch(world: &Arc<World>) -> Option<RecommendedWatcher> {
    let path = world.services.home.config();
    let mut files = vec![path.clone()];
    // The config may be a link to a file elsewhere.
    if let Ok(real) = path.canonicalize() {
        files.push(real);
    }

    let watched = files.clone();
    let world = Arc::downgrade(world);
    let runtime = tokio::runtime::Handle::current();
    let on_change = move |event: notify::Result<notify::Event>| {
        // After an error, any file may have changed.
        if event.is_ok_and(|event| !event.paths.iter().any(|path| watched.contains(path))) {
            return;
        }
        let Some(world) = world.upgrade() else { return };
        world.services.config.reload();
        // The new config may have higher limits, or a channel for notifications that are waiting.
        let _inside = runtime.enter();
        world.limiter.admit_waiting();
        world.services.notifier.wake();
    };

    match watch_folders_of(&files, on_change) {
        Ok(watcher) => Some(watcher),
        Err(error) => {
            tracing::warn!("cannot watch config.toml, so it is read when a turn starts: {error}");
            None
        }
    }
}

fn watch_folders_of(files: &[PathBuf], on_change: impl EventHandler) -> notify::Result<RecommendedWatcher> {
    // The journal shares the folder, so on Linux the end of a write is watched for and not each write.
    let written = if cfg!(target_os = "linux") { EventKindMask::ACCESS_CLOSE } else { EventKindMask::MODIFY_DATA };
    let kinds = written | EventKindMask::MODIFY_NAME | EventKindMask::REMOVE;
    let mut watcher = RecommendedWatcher::new(on_change, notify::Config::default().with_event_kinds(kinds))?;
    for folder in files.iter().filter_map(|file| file.parent()) {
        watcher.watch(folder, RecursiveMode::NonRecursive)?;
    }
    Ok(watcher)
}
