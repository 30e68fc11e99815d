//! Keeps the config up to date while the daemon runs.

use std::sync::Arc;

use lev_config::{Config, LiveConfig};
use lev_protocol::Error;
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::world::{World, blocking};

/// The config as the file now stands, and what is wrong with the file. A save may be newer than its notification.
pub(crate) async fn fresh(config: &LiveConfig) -> Result<(Arc<Config>, Vec<String>), Error> {
    let shared = config.clone();
    blocking(move || shared.reload()).await?;
    config.loaded().map(|loaded| (loaded.config, loaded.warnings))
}

/// Reloads the config on each save, for as long as the watcher is kept.
pub(crate) fn watch(world: &Arc<World>) -> Option<RecommendedWatcher> {
    let files: Vec<_> = [world.home.config()].into_iter().chain(world.home.config().canonicalize()).collect();
    let (weak, runtime, watched) = (Arc::downgrade(world), tokio::runtime::Handle::current(), files.clone());
    let on_change = move |event: notify::Result<notify::Event>| {
        let concerns_us = event.map_or(true, |event| event.paths.iter().any(|path| watched.contains(path)));
        if let Some(world) = weak.upgrade().filter(|_| concerns_us) {
            world.config.reload();
            let _inside = runtime.enter();
            world.gates.admit();
            world.letters.send_replace(());
        }
    };
    // The journal shares the folder, so on Linux the end of a write is watched for and not each write.
    let written = if cfg!(target_os = "linux") { EventKindMask::ACCESS_CLOSE } else { EventKindMask::MODIFY_DATA };
    let kinds = written | EventKindMask::MODIFY_NAME | EventKindMask::REMOVE;
    let watcher = RecommendedWatcher::new(on_change, notify::Config::default().with_event_kinds(kinds));
    let watching = watcher.and_then(|mut watcher| {
        let mut folders = files.iter().filter_map(|file| file.parent());
        folders.try_for_each(|folder| watcher.watch(folder, RecursiveMode::NonRecursive)).map(|()| watcher)
    });
    watching
        .inspect_err(|error| tracing::warn!("cannot watch config.toml, so it is read when a turn starts: {error}"))
        .ok()
}
