//! Keeps the last good config while the file changes.
//!
//! Invariant: a broken file never takes effect. The last good one stays, and with none no turn starts, because the
//! broken file may have been meant to deny something.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lev_blueprint::toml_file;
use lev_protocol::{Error, ErrorCode};

use crate::config::{ConcurrencyLimits, Config};
use crate::file;

/// Editors empty or remove the file for a moment while they save it.
const SAVE_TIME: Duration = Duration::from_millis(100);

/// The file's text, or why it cannot be read.
type FileText = Result<String, String>;

/// A handle on a config that can be read again. Clones share their state.
#[derive(Clone)]
pub struct LiveConfig {
    path: PathBuf,
    /// Held while the file is read, so that an older text never replaces a newer one.
    last_read: Arc<Mutex<Option<FileText>>>,
    state: Arc<Mutex<State>>,
}

/// The config that is in use, and what is wrong with the file as it now stands.
pub struct LoadedConfig {
    pub config: Arc<Config>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct State {
    good: Option<Arc<Config>>,
    warnings: Vec<String>,
    /// Why the file as it now stands does not load.
    fault: Option<String>,
}

/// A missing file counts as an empty one.
fn read(path: &Path) -> FileText {
    if path.symlink_metadata().is_err() { Ok(String::new()) } else { toml_file::read(path) }
}

impl LiveConfig {
    pub fn new(path: PathBuf) -> Self {
        let config = Self { path, last_read: Arc::default(), state: Arc::default() };
        config.reload();
        config
    }

    /// Reads the file again. It blocks on the disk.
    pub fn reload(&self) {
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        let mut text = read(&self.path);
        let has_changed = last_read.as_ref().is_some_and(|last| *last != text);
        if has_changed && text.as_deref() == Ok("") {
            std::thread::sleep(SAVE_TIME);
            text = read(&self.path);
        }
        if last_read.as_ref() == Some(&text) {
            return;
        }
        let parsed = text.clone().and_then(|text| file::parse(&self.path, &text));
        *last_read = Some(text);

        let mut state = self.state();
        match parsed {
            Ok((config, warnings)) => {
                tracing::info!("read {}", self.path.display());
                for warning in &warnings {
                    tracing::warn!("{warning}");
                }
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

    /// The last good config, with the warnings of the last reading.
    pub fn loaded(&self) -> Result<LoadedConfig, Error> {
        let config = self.last_good()?;
        let state = self.state();
        let warnings = match &state.fault {
            Some(fault) => vec![fault.clone()],
            None => state.warnings.clone(),
        };
        Ok(LoadedConfig { config, warnings })
    }

    /// Fails only if the file has never loaded.
    pub fn last_good(&self) -> Result<Arc<Config>, Error> {
        let state = self.state();
        state.good.clone().ok_or_else(|| Error::new(ErrorCode::BadConfig, state.fault.clone().unwrap_or_default()))
    }

    pub fn limits(&self) -> ConcurrencyLimits {
        self.state().good.as_ref().map(|config| config.limits).unwrap_or_default()
    }

    /// How long a job that starts now goes on with no daemon.
    pub fn linger(&self) -> Duration {
        self.state().good.as_ref().map(|config| config.linger).unwrap_or_default().0
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
