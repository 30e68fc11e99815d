//! Keeps turns from starting in a worktree that is being landed or removed, or that is gone.
//!
//! Invariant: whatever starts a turn holds a [`TurnStart`] until that is committed. So while a worktree is locked, the
//! journal shows every run that works there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use lev_core::Run;
use lev_protocol::{Error, ErrorCode, Home};
use tokio::sync::{MutexGuard, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::threads::locked;

/// The locks of lev's worktrees. A run's children and forks work in its worktree too, each with a driver of its own.
pub(crate) struct WorktreeLocks {
    home: Home,
    by_path: Mutex<HashMap<PathBuf, Weak<RwLock<()>>>>,
    queue: tokio::sync::Mutex<()>,
}

/// Leave to start a turn in a folder.
#[derive(Default)]
pub(crate) struct TurnStart {
    _lock: Option<OwnedRwLockReadGuard<()>>,
}

impl WorktreeLocks {
    pub fn new(home: Home) -> Self {
        Self { home, by_path: Mutex::default(), queue: tokio::sync::Mutex::default() }
    }

    fn of(&self, worktree: &Path) -> Arc<RwLock<()>> {
        let mut by_path = locked(&self.by_path);
        by_path.retain(|_, lock| lock.strong_count() > 0);
        let lock = by_path.get(worktree).and_then(Weak::upgrade).unwrap_or_default();
        by_path.insert(worktree.to_owned(), Arc::downgrade(&lock));
        lock
    }

    /// Waits until no other landing or removal is under way. Two may need the same branch or the same locks.
    pub async fn queue(&self) -> MutexGuard<'_, ()> {
        self.queue.lock().await
    }

    /// Waits for the turns that are starting in the worktree, and refuses others until the guard is dropped.
    pub async fn lock(&self, worktree: &Path) -> OwnedRwLockWriteGuard<()> {
        self.of(worktree).write_owned().await
    }

    /// Lets a new run start in `workdir`.
    pub fn admit_to(&self, workdir: &Path) -> Result<TurnStart, Error> {
        let Some(worktree) = self.home.worktree_of(workdir) else { return Ok(TurnStart::default()) };
        match self.of(worktree).try_read_owned() {
            Ok(lock) => Ok(TurnStart { _lock: Some(lock) }),
            Err(_) => {
                let message = format!("the worktree {} is being landed or removed", worktree.display());
                Err(Error::new(ErrorCode::WrongState, message).with_hint("try again when that is over"))
            }
        }
    }

    /// Lets a run start another turn.
    pub fn admit(&self, run: &Run) -> Result<TurnStart, Error> {
        let launch = run.launch();
        let start = self.admit_to(&launch.workdir)?;
        let is_gone = self.home.worktree_of(&launch.workdir).is_some_and(|worktree| !worktree.exists());
        if !is_gone {
            return Ok(start);
        }
        // A delegate's worktree is made in its first turn.
        let has_worked = run.summary().iteration > 0 || run.external().session().is_some();
        let is_yet_to_be_made = run.is_external() && launch.worktree.is_some() && !has_worked;
        let id = run.id();
        let message = match run.files().landing() {
            Some(landing) => format!("run {id} has {landing}, so its worktree is gone"),
            None if is_yet_to_be_made => return Ok(start),
            None => format!("run {id} cannot go on, because its worktree has been removed"),
        };
        let hint = if run.is_external() {
            "`lev run --worktree` starts a new run".to_owned()
        } else {
            format!("in the project, `lev fork {id} --workdir . --worktree -t TEXT` goes on with its conversation")
        };
        Err(Error::new(ErrorCode::WrongState, message).with_hint(hint))
    }
}
