//! Waits for each schedule's time. Each has a task of its own, so one that is slow to start holds up no other.
//!
//! Invariant: where the system tells of the clock's jumps, nothing polls between a schedule's times. With no schedule,
//! nothing wakes on any system.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lev_protocol::ErrorCode;
use tokio::task::{AbortHandle, JoinSet};

use super::firing::Next;
use super::{Scheduler, now_ms};
use crate::services::clock_jumps::ClockJumps;

/// The command that has started the daemon may be a pause or a removal, which should come before a missed firing.
const START_DELAY: Duration = Duration::from_secs(1);
/// The pause after the journal could not be read or written.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// The pauses, in seconds, after each try of a missed firing that finds no provider. After a boot or a suspend, the
/// network or a local server may come up later than lev.
const PROVIDER_WAITS_SECS: [u64; 7] = [1, 2, 4, 8, 16, 32, 64];

impl Scheduler {
    /// Fires the schedules as they fall due, and never returns.
    pub async fn run(self: Arc<Self>) {
        let jumps = ClockJumps::watch();
        let mut changed = self.changed.subscribe();
        let mut tasks = JoinSet::new();
        let mut by_name = HashMap::<String, AbortHandle>::new();
        if self.all().await.is_ok_and(|schedules| !schedules.is_empty()) {
            tokio::time::sleep(START_DELAY).await;
        }

        loop {
            changed.mark_unchanged();
            by_name.retain(|_, task| !task.is_finished());
            let schedules = match self.all().await {
                Ok(schedules) => schedules,
                Err(error) => {
                    tracing::warn!("cannot read the schedules: {error}");
                    tokio::time::sleep(RETRY_DELAY).await;
                    continue;
                }
            };
            for schedule in schedules {
                let start = |name: &String| tasks.spawn(Arc::clone(&self).keep(name.clone()));
                by_name.entry(schedule.name).or_insert_with_key(start);
            }

            tokio::select! {
                _ = changed.changed() => {}
                () = jumps.next(), if !tasks.is_empty() => self.changed.send_replace(()),
                Some(ending) = tasks.join_next() => {
                    // One that has panicked may do so again.
                    if ending.is_err() {
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                }
            }
        }
    }

    /// Fires the schedule with this name at each of its times, until there is no such schedule.
    async fn keep(self: Arc<Self>, name: String) {
        let mut changed = self.changed.subscribe();
        let mut provider_misses = 0;
        loop {
            changed.mark_unchanged();
            let provider_wait = PROVIDER_WAITS_SECS.get(provider_misses).copied().map(Duration::from_secs);
            let next = Box::pin(self.fire_if_due(&name, provider_wait.is_some())).await;
            provider_misses = if matches!(next, Ok(Next::ProviderWanted)) { provider_misses + 1 } else { 0 };
            let wait = match next {
                Ok(Next::DueAt(due_at_ms)) => Duration::from_millis((due_at_ms - now_ms()).max(0).cast_unsigned()),
                Ok(Next::Nothing) => Duration::MAX,
                Ok(Next::ProviderWanted) => provider_wait.unwrap_or_default(),
                Err(error) if error.code == ErrorCode::NotFound => return,
                Err(error) => {
                    tracing::warn!("cannot fire the schedule {name}: {error}");
                    RETRY_DELAY
                }
            };
            let _ = tokio::time::timeout(wait, changed.changed()).await;
        }
    }
}
