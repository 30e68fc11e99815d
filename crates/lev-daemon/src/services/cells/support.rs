//! Remembers which copies of bubblewrap have been seen to work.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::{MissingCell, find_bubblewrap, probe};
use lev_protocol::{Env, Home};
use tokio::sync::Mutex;

use crate::services::threads::{blocking, panicked};

/// After this long a failure is tried again, since the user may have applied the fix.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct CellSupport {
    home: Home,
    /// It stays locked during a probe, so that many new runs make only one.
    probes: Mutex<HashMap<PathBuf, Probe>>,
}

struct Probe {
    outcome: Result<(), MissingCell>,
    at: Instant,
}

impl CellSupport {
    pub fn new(home: Home) -> Self {
        Self { home, probes: Mutex::default() }
    }

    /// The bubblewrap on the caller's `PATH`, if it can make a cell.
    pub async fn bubblewrap(&self, confinement: &Confinement, env: &Env) -> Result<PathBuf, MissingCell> {
        let confinement = confinement.clone();
        let env = env.clone();
        let program = blocking(move || find_bubblewrap(&confinement, &env)).await.map_err(|_| broken_down())??;

        let mut probes = self.probes.lock().await;
        let is_current = |known: &&Probe| known.outcome.is_ok() || known.at.elapsed() < FAILURE_LIFETIME;
        if let Some(known) = probes.get(&program).filter(is_current) {
            return known.outcome.clone().map(|()| program);
        }
        let tried = program.clone();
        let folder = self.home.path().to_owned();
        // In a task, so that it ends its cell even if the caller is cancelled.
        let outcome =
            tokio::spawn(async move { probe(&tried, &folder).await.map(drop) }).await.map_err(|_| broken_down())?;
        probes.insert(program.clone(), Probe { outcome: outcome.clone(), at: Instant::now() });
        outcome.map(|()| program)
    }
}

fn broken_down() -> MissingCell {
    MissingCell { cause: panicked().message, fix: "daemon.log has the details".into() }
}
