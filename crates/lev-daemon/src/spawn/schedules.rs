//! Keeps the schedules, which start runs by the clock.
//!
//! Invariant: a schedule is changed and fired under its lock, so nothing starts once a pause or a removal has been
//! acknowledged.

mod check;
mod firing;
mod variables;
mod waiting;

use std::sync::Arc;

use lev_config::setup::digest;
use lev_protocol::faults;
use lev_protocol::locks::KeyedLocks;
use lev_protocol::text::excerpt;
use lev_protocol::{AddSchedule, Error, ErrorCode, FiringOutcome, Schedule, ScheduleAdded, ScheduleStatus};
use lev_store::{Journal, StoredSchedule};
use tokio::sync::watch;

use super::spawner::Spawner;
use crate::services::Services;
use crate::services::calendar::Calendar;
use crate::services::clock;

const MAX_SCHEDULES: usize = 256;
const LOCKS: usize = 64;

/// Adds, changes and fires the schedules.
pub(crate) struct Scheduler {
    services: Arc<Services>,
    spawner: Arc<Spawner>,
    /// A schedule's name chooses one of these.
    locks: KeyedLocks,
    /// Changes when a schedule has, or when the clock has jumped.
    changed: watch::Sender<()>,
}

/// The time by which schedules go.
fn now_ms() -> i64 {
    clock::now_ms() + faults::schedule_clock_offset_ms()
}

/// An id that is the same for each resend of a request with this key.
fn id_for(key: Option<&str>) -> String {
    match key {
        Some(key) => digest(key.as_bytes()),
        None => uuid::Uuid::new_v4().simple().to_string(),
    }
}

fn calendar_of(schedule: &StoredSchedule) -> Result<Calendar, Error> {
    Calendar::new(&schedule.terms.cron, &schedule.terms.time_zone)
}

impl Scheduler {
    pub fn new(services: Arc<Services>, spawner: Arc<Spawner>) -> Self {
        let locks = KeyedLocks::new(LOCKS);
        Self { services, spawner, locks, changed: watch::Sender::new(()) }
    }

    pub async fn add(&self, request: AddSchedule) -> Result<ScheduleAdded, Error> {
        let name = request.name.clone();
        let id = id_for(request.key.as_deref());
        let _lock = self.locks.lock(&name).await;
        let others = self.all().await?;
        if let Some(same_key) = others.iter().find(|other| other.id == id) {
            if same_key.name != name {
                let message = format!("this key already added the schedule {}", same_key.name);
                return Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each request a key of its own"));
            }
            return Ok(ScheduleAdded { schedule: self.describe(&name).await?, warnings: Vec::new() });
        }
        if others.iter().any(|other| other.name == name) {
            return Err(Error::new(ErrorCode::WrongState, format!("there is a schedule {name} already"))
                .with_hint(format!("choose another name, or remove it with `lev schedule rm {name}`")));
        }
        if others.len() >= MAX_SCHEDULES {
            return Err(Error::new(ErrorCode::TooLarge, format!("a home has a limit of {MAX_SCHEDULES} schedules"))
                .with_hint("remove one with `lev schedule rm`"));
        }

        let checked = check::new_schedule(&self.services, id, request).await?;
        self.services.store.add_schedule(checked.schedule, &checked.launch).await?;
        self.changed.send_replace(());
        Ok(ScheduleAdded { schedule: self.describe(&name).await?, warnings: checked.warnings })
    }

    pub async fn list(&self) -> Result<Vec<Schedule>, Error> {
        let read = |journal: &Journal| {
            journal.schedules()?.into_iter().map(|schedule| Ok(journal.describe_schedule(schedule)?)).collect()
        };
        self.services.store.read(read).await
    }

    pub async fn pause(&self, name: &str) -> Result<Schedule, Error> {
        let _lock = self.locks.lock(name).await;
        self.services.store.pause_schedule(self.find(name).await?.id).await?;
        self.changed.send_replace(());
        self.describe(name).await
    }

    /// The schedule goes on from now. One that is active keeps a firing that is due.
    pub async fn resume(&self, name: &str) -> Result<Schedule, Error> {
        let _lock = self.locks.lock(name).await;
        let schedule = self.find(name).await?;
        if schedule.status != ScheduleStatus::Active {
            let due_at_ms = self.first_unstarted_after(&schedule, now_ms()).await?;
            self.services.store.set_schedule_due(schedule.id, due_at_ms).await?;
            self.changed.send_replace(());
        }
        self.describe(name).await
    }

    /// Returns the schedule as it was.
    pub async fn remove(&self, name: &str) -> Result<Schedule, Error> {
        let _lock = self.locks.lock(name).await;
        let removed = self.describe(name).await?;
        self.services.store.remove_schedule(self.find(name).await?.id).await?;
        self.changed.send_replace(());
        Ok(removed)
    }

    /// A line for each schedule that is not starting its runs, unless the user has paused it.
    pub async fn warnings(&self) -> Vec<String> {
        let read = |journal: &Journal| {
            let mut warnings = Vec::new();
            for schedule in journal.schedules()? {
                if let Some(trouble) = trouble_of(journal, &schedule)? {
                    warnings.push(format!("the schedule {} {trouble}", schedule.name));
                }
            }
            Ok(warnings)
        };
        self.services.store.read(read).await.unwrap_or_else(|error| vec![format!("no schedule can fire: {error}")])
    }

    async fn all(&self) -> Result<Vec<StoredSchedule>, Error> {
        self.services.store.read(|journal| Ok(journal.schedules()?)).await
    }

    async fn find(&self, name: &str) -> Result<StoredSchedule, Error> {
        let wanted = name.to_owned();
        let found = self.services.store.read(move |journal| Ok(journal.schedule(&wanted)?)).await?;
        found.ok_or_else(|| {
            Error::new(ErrorCode::NotFound, format!("there is no schedule `{}`", excerpt(name, 80)))
                .with_hint("`lev schedule list` shows the schedules")
        })
    }

    async fn describe(&self, name: &str) -> Result<Schedule, Error> {
        let schedule = self.find(name).await?;
        self.services.store.read(move |journal| Ok(journal.describe_schedule(schedule)?)).await
    }
}

/// What keeps a schedule from starting its runs, as the end of a sentence about it.
fn trouble_of(journal: &Journal, schedule: &StoredSchedule) -> Result<Option<String>, Error> {
    let name = &schedule.name;
    match schedule.status {
        ScheduleStatus::Paused | ScheduleStatus::Ended => return Ok(None),
        ScheduleStatus::Restored => {
            return Ok(Some(format!(
                "is paused, because the journal is a copy; `lev schedule resume {name}` lets it fire"
            )));
        }
        ScheduleStatus::Active => {}
    }
    if let Err(error) = calendar_of(schedule) {
        return Ok(Some(format!("cannot fire: {}", error.sentence())));
    }
    let last = journal.firings(&schedule.id)?.into_iter().next();
    Ok(match last.map(|firing| firing.outcome) {
        Some(FiringOutcome::Failed { error }) => Some(format!("could not start its last run: {error}")),
        Some(FiringOutcome::Skipped { .. }) => {
            journal.unfinished_run_of(name)?.map(|run| format!("is skipped until run {run} has ended"))
        }
        Some(FiringOutcome::Started { .. }) | None => None,
    })
}
