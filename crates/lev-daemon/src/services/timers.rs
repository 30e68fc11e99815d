//! Wakes runs at a set time. New runs, and those that were working when the last daemon stopped, are due at once.
//!
//! Invariant: with no timer set, this does not wake up at all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use lev_protocol::RunId;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use super::clock::now_ms;
use super::clock_jumps::ClockJumps;
use super::threads::locked;

/// Bounds the memory of waking thousands of runs, most of which only get in line for a model.
const MAX_WAKING: usize = 64;

/// The times at which runs are to be woken. A run has at most one.
#[derive(Default)]
pub(crate) struct Timers {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

#[derive(Default)]
struct Schedule {
    by_time: BTreeSet<(i64, RunId)>,
    by_run: HashMap<RunId, i64>,
}

enum NextTimer {
    Due(RunId),
    After(Duration),
}

impl Timers {
    /// Replaces the run's timer, or with `None` clears it.
    pub fn set(&self, run: &RunId, at_ms: Option<i64>) {
        let mut schedule = locked(&self.schedule);
        if let Some(old) = schedule.by_run.remove(run) {
            schedule.by_time.remove(&(old, run.clone()));
        }
        if let Some(at_ms) = at_ms {
            schedule.by_run.insert(run.clone(), at_ms);
            schedule.by_time.insert((at_ms, run.clone()));
            self.changed.notify_one();
        }
    }

    pub fn due_at_ms(&self, run: &RunId) -> Option<i64> {
        locked(&self.schedule).by_run.get(run).copied()
    }

    /// Calls `wake` for each run as it falls due, and never returns. The channel that `wake` gives closes once the run
    /// has done what it can.
    pub async fn fire(&self, wake: impl Fn(&RunId) -> oneshot::Receiver<()>) {
        let mut waking = JoinSet::new();
        let jumps = ClockJumps::watch();
        loop {
            if waking.len() >= MAX_WAKING {
                waking.join_next().await;
            }
            match self.take_next() {
                NextTimer::Due(run) => {
                    waking.spawn(wake(&run));
                }
                NextTimer::After(wait) => {
                    tokio::select! {
                        _ = tokio::time::timeout(wait, self.changed.notified()) => {}
                        () = jumps.next(), if wait != Duration::MAX => {}
                    }
                }
            }
        }
    }

    fn take_next(&self) -> NextTimer {
        let mut schedule = locked(&self.schedule);
        let Some((at_ms, run)) = schedule.by_time.first().cloned() else { return NextTimer::After(Duration::MAX) };
        let wait_ms = at_ms - now_ms();
        if wait_ms > 0 {
            return NextTimer::After(Duration::from_millis(wait_ms.cast_unsigned()));
        }
        schedule.by_time.pop_first();
        schedule.by_run.remove(&run);
        NextTimer::Due(run)
    }
}
