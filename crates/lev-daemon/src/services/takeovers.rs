//! Notices when a person has taken over another agent's conversation, and when they leave it.
//!
//! Invariant: no turn starts while the run's takeover file is locked. The lock is the client's, so it outlasts a
//! restart of the daemon and ends with its holder.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::sync::{Arc, Mutex};

use lev_protocol::{Home, RunId};
use tokio::runtime::Handle;

use super::threads::locked;

/// Watches the takeover files of a home.
pub(crate) struct Takeovers {
    home: Home,
    /// The runs for which a thread waits on the lock.
    watched: Arc<Mutex<HashSet<RunId>>>,
}

pub(crate) enum TakeoverState {
    Free,
    /// The run is taken over, and this is the first time that it is found so.
    NewlyTaken,
    StillTaken,
}

impl Takeovers {
    pub fn new(home: Home) -> Self {
        Self { home, watched: Arc::default() }
    }

    pub fn is_taken(&self, run: &RunId) -> bool {
        self.held_lock(run).is_some()
    }

    /// Looks whether the run is taken over. If it newly is, `wake` is called when the person leaves.
    pub fn watch(&self, run: &RunId, wake: impl FnOnce(&RunId) + Send + 'static) -> TakeoverState {
        let Some(file) = self.held_lock(run) else { return TakeoverState::Free };
        if !locked(&self.watched).insert(run.clone()) {
            return TakeoverState::StillTaken;
        }

        let watched = Arc::clone(&self.watched);
        let run = run.clone();
        let runtime = Handle::current();
        // A person may take hours, which no thread of the runtime's pool can spare.
        std::thread::spawn(move || {
            let _ = file.lock_shared();
            drop(file);
            locked(&watched).remove(&run);
            let _inside = runtime.enter();
            wake(&run);
        });
        TakeoverState::NewlyTaken
    }

    /// The run's takeover file, if a client has locked it.
    fn held_lock(&self, run: &RunId) -> Option<File> {
        let file = File::open(self.home.takeover_lock(run)).ok()?;
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Some(file),
            Ok(()) | Err(TryLockError::Error(_)) => None,
        }
    }
}
