//! Starts a schedule's run, and notes what came of it.
//!
//! Invariant: a firing's run is spawned under a key made of the schedule's id and the firing's time, and the schedule
//! moves on only after that. So a firing that a crash cut short is tried again, and no time starts a second run, even
//! if the clock passes it twice.

use lev_protocol::text::{excerpt, inert};
use lev_protocol::{
    Error, ErrorCode, Firing, FiringNotification, FiringOutcome, MISSED_AFTER_MS, RunId, ScheduleStatus, Spawned,
};
use lev_store::{FiringRecord, Journal, ScheduledLaunch, StoredSchedule};

use super::{Scheduler, calendar_of, id_for, now_ms};
use crate::services::requester::Requester;
use crate::spawn::builder::{RunBuilder, SpawnKey};

/// What a schedule waits for next.
pub(super) enum Next {
    /// This time, which may have passed.
    DueAt(i64),
    /// A missed firing has found no provider, and is still due.
    ProviderWanted,
    /// It is paused, or has no more times.
    Nothing,
}

impl Next {
    fn at(due_at_ms: Option<i64>) -> Self {
        due_at_ms.map_or(Self::Nothing, Self::DueAt)
    }
}

/// What came of trying to start a firing.
enum Attempt {
    Started(Spawned),
    /// This earlier run has not ended.
    Skipped(RunId),
    Failed(Error),
}

impl Attempt {
    fn outcome(&self) -> FiringOutcome {
        match self {
            Self::Started(spawned) => FiringOutcome::Started { run_ids: spawned.run_ids.clone() },
            Self::Skipped(run) => FiringOutcome::Skipped { unfinished_run_id: run.clone() },
            Self::Failed(error) => FiringOutcome::Failed { error: error.sentence() },
        }
    }
}

/// The spawn key of a firing. `which` is its time, or the id of the request that asked for it.
fn firing_key(schedule_id: &str, which: impl std::fmt::Display) -> String {
    format!("schedule {schedule_id} {which}")
}

/// The first run that the firing with this key has started, if any.
fn first_run(journal: &Journal, key: String) -> Result<Option<RunId>, Error> {
    let spawn_key = SpawnKey { key, fingerprint: String::new() };
    Ok(journal.run_with_key(&spawn_key.for_run(0).key)?)
}

impl Scheduler {
    /// Fires a schedule for the user, whatever its times are.
    pub async fn fire_now(&self, name: &str, request_key: Option<&str>) -> Result<Spawned, Error> {
        let _lock = self.locks.lock(name).await;
        let schedule = self.find(name).await?;
        let key = firing_key(&schedule.id, id_for(request_key));
        let attempt = self.attempt(&schedule, &key).await?;

        let firing = Firing { due_at_ms: None, at_ms: now_ms(), outcome: attempt.outcome() };
        let record = FiringRecord { schedule_id: schedule.id, firing, next_due_at_ms: None, notification: None };
        // The user must hear of a run that has started, even if the note of it is lost.
        if let Err(error) = self.services.store.record_firing(key, record).await {
            tracing::warn!("cannot note a firing of the schedule {name}: {error}");
        }
        match attempt {
            Attempt::Started(spawned) => Ok(spawned),
            Attempt::Skipped(run) => {
                let message = format!("the schedule {name} was skipped, because its run {run} has not ended");
                let hint = format!("`lev attach {run}` shows it, and `lev cancel {run}` ends it");
                Err(Error::new(ErrorCode::WrongState, message).with_hint(hint))
            }
            Attempt::Failed(error) => Err(error),
        }
    }

    /// Does what the clock calls for. With `may_wait`, a missed firing that finds no provider does not fail yet.
    pub(super) async fn fire_if_due(&self, name: &str, may_wait: bool) -> Result<Next, Error> {
        let _lock = self.locks.lock(name).await;
        let schedule = self.find(name).await?;
        if schedule.status != ScheduleStatus::Active {
            return Ok(Next::Nothing);
        }
        let now_ms = now_ms();
        if let Some(due_at_ms) = schedule.due_at_ms
            && due_at_ms <= now_ms
        {
            let due_at_ms = self.merge_missed(&schedule, due_at_ms, now_ms).await?;
            let was_missed = now_ms - due_at_ms >= MISSED_AFTER_MS;
            return self.fire(&schedule, due_at_ms, may_wait && was_missed).await;
        }

        // After a clock that was far ahead has been put right, the stored time may be years away.
        let due_at_ms = self.first_unstarted_after(&schedule, now_ms).await?;
        if due_at_ms != schedule.due_at_ms {
            self.services.store.set_schedule_due(schedule.id, due_at_ms).await?;
        }
        Ok(Next::at(due_at_ms))
    }

    /// Has the last of the times that have passed stand for them all, and returns it. It is stored first, so that the
    /// next daemon looks for the same key.
    async fn merge_missed(&self, schedule: &StoredSchedule, due_at_ms: i64, now_ms: i64) -> Result<i64, Error> {
        let last_ms = calendar_of(schedule)?.last_until(now_ms).unwrap_or(due_at_ms);
        // One that started just before a crash was not missed, and has yet to be noted.
        if last_ms <= due_at_ms || self.first_run(&firing_key(&schedule.id, due_at_ms)).await?.is_some() {
            return Ok(due_at_ms);
        }
        self.services.store.set_schedule_due(schedule.id.clone(), Some(last_ms)).await?;
        Ok(last_ms)
    }

    /// Fires a schedule for one of its times.
    async fn fire(&self, schedule: &StoredSchedule, due_at_ms: i64, may_wait: bool) -> Result<Next, Error> {
        let key = firing_key(&schedule.id, due_at_ms);
        let attempt = self.attempt(schedule, &key).await?;
        if may_wait && matches!(&attempt, Attempt::Failed(error) if error.code == ErrorCode::NoProvider) {
            tracing::info!("the schedule {} waits for a provider", schedule.name);
            return Ok(Next::ProviderWanted);
        }

        let firing = Firing { due_at_ms: Some(due_at_ms), at_ms: now_ms(), outcome: attempt.outcome() };
        let notification = self.notification(schedule, &firing).await?;
        let is_told = notification.is_some();
        let next_due_at_ms = self.first_unstarted_after(schedule, due_at_ms).await?;

        let notification = notification.map(|notification| (notification, self.services.notifier.channels()));
        let record = FiringRecord { schedule_id: schedule.id.clone(), firing, next_due_at_ms, notification };
        self.services.store.record_firing(key, record).await?;
        if is_told {
            self.services.notifier.wake();
        }
        log(&schedule.name, &attempt);
        Ok(Next::at(next_due_at_ms))
    }

    /// Starts the runs of a firing that are not there yet, unless they would overlap with an earlier firing's.
    async fn attempt(&self, schedule: &StoredSchedule, key: &str) -> Result<Attempt, Error> {
        let already_started = self.first_run(key).await?;
        if already_started.is_none() {
            let name = schedule.name.clone();
            if let Some(run) = self.services.store.read(move |journal| Ok(journal.unfinished_run_of(&name)?)).await? {
                return Ok(Attempt::Skipped(run));
            }
        }
        Ok(match (self.spawn(schedule, key).await, already_started) {
            (Ok(spawned), _) => Attempt::Started(spawned),
            // The run has been removed since, or another release has worded the request differently.
            (Err(error), Some(run)) if error.code == ErrorCode::KeyReused => Attempt::Started(Spawned {
                run_ids: vec![run],
                blueprint_path: String::new(),
                workdir: schedule.terms.workdir.clone(),
                workdirs: Vec::new(),
                warnings: Vec::new(),
            }),
            (Err(error), _) => Attempt::Failed(super::check::with_hint_for_schedule(error)),
        })
    }

    async fn spawn(&self, schedule: &StoredSchedule, key: &str) -> Result<Spawned, Error> {
        let id = schedule.id.clone();
        let launch = self.services.store.read(move |journal| Ok(journal.scheduled_launch(&id)?)).await?;
        let ScheduledLaunch { mut spawn, named_blueprint } =
            launch.ok_or_else(|| Error::new(ErrorCode::Internal, "the schedule has gone from the journal"))?;
        spawn.key = Some(key.to_owned());

        // The user vouched for the text that the file had. An earlier run may have rewritten it since.
        if let Some(digest) = named_blueprint {
            let now = RunBuilder::for_blueprint(&self.services, spawn.agent.clone(), spawn.workdir.clone()).await?;
            spawn.agent_found = now.launch.blueprint != digest;
        }
        Box::pin(self.spawner.spawn(&Requester::User, spawn)).await
    }

    /// What to tell the user of a firing. Only a failure is told, and not again while it stays the same.
    async fn notification(
        &self,
        schedule: &StoredSchedule,
        firing: &Firing,
    ) -> Result<Option<FiringNotification>, Error> {
        let FiringOutcome::Failed { error } = &firing.outcome else { return Ok(None) };
        let id = schedule.id.clone();
        let earlier = self.services.store.read(move |journal| Ok(journal.firings(&id)?)).await?;
        if earlier.first().is_some_and(|last| last.outcome == firing.outcome) {
            return Ok(None);
        }
        let name = &schedule.name;
        Ok(Some(FiringNotification {
            delivery_id: format!("{}-{}", self.services.store.id(), id_for(None)),
            at_ms: firing.at_ms,
            schedule: name.clone(),
            workdir: schedule.terms.workdir.clone(),
            text: inert(&format!("the schedule {name} could not start its run: {}", excerpt(error, 200))).into_owned(),
            error: error.clone(),
        }))
    }

    /// The schedule's first time after `at_ms` that has started no run. One may have, if the clock was set back.
    pub(super) async fn first_unstarted_after(
        &self,
        schedule: &StoredSchedule,
        at_ms: i64,
    ) -> Result<Option<i64>, Error> {
        let calendar = calendar_of(schedule)?;
        let id = schedule.id.clone();
        let read = move |journal: &Journal| {
            let mut next = calendar.first_after(at_ms);
            while let Some(at_ms) = next
                && first_run(journal, firing_key(&id, at_ms))?.is_some()
            {
                next = calendar.first_after(at_ms);
            }
            Ok(next)
        };
        self.services.store.read(read).await
    }

    async fn first_run(&self, key: &str) -> Result<Option<RunId>, Error> {
        let key = key.to_owned();
        self.services.store.read(move |journal| first_run(journal, key)).await
    }
}

fn log(name: &str, attempt: &Attempt) {
    match attempt {
        Attempt::Started(spawned) => {
            tracing::info!("the schedule {name} has started {}", spawned.run_ids[0]);
            for warning in &spawned.warnings {
                tracing::warn!("the schedule {name}: {}", inert(warning));
            }
        }
        Attempt::Skipped(run) => tracing::info!("the schedule {name} is skipped, because {run} has not ended"),
        Attempt::Failed(error) => tracing::warn!("the schedule {name} cannot start: {}", inert(&error.sentence())),
    }
}
