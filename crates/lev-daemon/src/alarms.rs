//! Wakes runs at a set time. New runs, and those that were working when the last daemon stopped, are due at once.
//!
//! Invariant: with no alarm set, this does not wake up at all.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lev_protocol::RunId;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use crate::driver::Mail;
use crate::world::{World, locked, now_ms};

/// Bounds the memory of waking thousands of runs, most of which only get in line for a model.
const MAX_WAKING: usize = 64;

#[derive(Default)]
pub(crate) struct Alarms {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

#[derive(Default)]
struct Schedule {
    by_time: BTreeSet<(i64, RunId)>,
    by_run: HashMap<RunId, i64>,
}

impl Alarms {
    /// Replaces the run's alarm.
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

    pub fn of(&self, run: &RunId) -> Option<i64> {
        locked(&self.schedule).by_run.get(run).copied()
    }

    /// A run that is due, else the wait for the next one.
    fn take_due(&self) -> Result<RunId, Duration> {
        let mut schedule = locked(&self.schedule);
        let (at_ms, run) = schedule.by_time.first().cloned().ok_or(Duration::MAX)?;
        if let Ok(wait_ms @ 1..) = u64::try_from(at_ms - now_ms()) {
            return Err(Duration::from_millis(wait_ms));
        }
        schedule.by_time.pop_first();
        schedule.by_run.remove(&run);
        Ok(run)
    }
}

pub(crate) async fn ring(world: Arc<World>) {
    let mut waking = JoinSet::new();
    loop {
        if waking.len() >= MAX_WAKING {
            waking.join_next().await;
        }
        match world.alarms.take_due() {
            Ok(run) => {
                let (done, awake) = oneshot::channel();
                world.post(&run, Mail::Alarm(done));
                waking.spawn(awake);
            }
            Err(wait) => drop(tokio::time::timeout(wait, world.alarms.changed.notified()).await),
        }
    }
}
