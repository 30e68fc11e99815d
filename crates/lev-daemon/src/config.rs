//! `config.toml`, kept up to date while the daemon runs.
//!
//! Invariant: a broken file never takes effect. The last good one stays, and with none no turn starts, because the
//! broken file may have been meant to deny something.

mod file;
#[cfg(test)]
mod reference;
mod safety;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lev_blueprint::toml_file;
use lev_protocol::{Error, ErrorCode};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

pub(crate) use file::{BRAVE_KEY_VARIABLE, Config, Limits, draft};
pub(crate) use safety::Webhook;

use crate::world::{World, blocking, locked};

/// Editors empty or remove the file for a moment while they save it.
const SAVE_TIME: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct LiveConfig {
    path: PathBuf,
    /// Held while the file is read, so that an older text never replaces a newer one.
    last_read: Arc<Mutex<Option<Result<String, String>>>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    good: Option<Arc<Config>>,
    warnings: Vec<String>,
    fault: Option<String>,
}

fn read(path: &Path) -> Result<String, String> {
    if path.symlink_metadata().is_err() { Ok(String::new()) } else { toml_file::read(path) }
}

impl LiveConfig {
    pub fn new(path: PathBuf) -> Self {
        let config = Self { path, last_read: Arc::default(), state: Arc::default() };
        config.reload();
        config
    }

    fn reload(&self) {
        let (mut last_read, mut text) = (locked(&self.last_read), read(&self.path));
        if last_read.as_ref().is_some_and(|last| *last != text) && text.as_deref() == Ok("") {
            std::thread::sleep(SAVE_TIME);
            text = read(&self.path);
        }
        if last_read.as_ref() == Some(&text) {
            return;
        }
        let parsed = text.clone().and_then(|text| file::parse(&self.path, &text));
        *last_read = Some(text);
        let mut state = locked(&self.state);
        match parsed {
            Ok((config, warnings)) => {
                tracing::info!("read {}", self.path.display());
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                *state = State { good: Some(Arc::new(config)), warnings, fault: None };
            }
            Err(fault) => {
                let outcome =
                    if state.good.is_some() { "the last good config stays in use" } else { "no run can start" };
                let fault = format!("{fault}; {outcome} until this is fixed");
                tracing::warn!("{fault}");
                state.fault = Some(fault);
            }
        }
    }

    /// The config as the file now stands, and what is wrong with the file. A save may be newer than its notification.
    pub async fn fresh(&self) -> Result<(Arc<Config>, Vec<String>), Error> {
        let config = self.clone();
        blocking(move || config.reload()).await?;
        let config = self.last_good()?;
        let state = locked(&self.state);
        Ok((config, state.fault.clone().map_or_else(|| state.warnings.clone(), |fault| vec![fault])))
    }

    pub fn last_good(&self) -> Result<Arc<Config>, Error> {
        let state = locked(&self.state);
        state.good.clone().ok_or_else(|| Error::new(ErrorCode::BadConfig, state.fault.clone().unwrap_or_default()))
    }

    pub fn limits(&self) -> Limits {
        locked(&self.state).good.as_ref().map(|config| config.limits).unwrap_or_default()
    }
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
