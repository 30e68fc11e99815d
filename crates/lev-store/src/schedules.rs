//! Stores schedules, and what became of their latest firings.
//!
//! Invariant: a firing is noted, its schedule moves on and its notification is queued in one transaction.

use lev_protocol::faults;
use lev_protocol::{
    Error, Firing, FiringNotification, RunId, SCHEDULE_TAG, Schedule, ScheduleStatus, ScheduleTerms, Spawn,
};
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use crate::journal::{run_id, text};
use crate::schema::UNFINISHED;
use crate::{Journal, Store, StoreError, outbox};

/// How many firings of each schedule are kept.
const KEPT_FIRINGS: i64 = 20;

/// A schedule, without its launch and its firings.
#[derive(Clone, Debug)]
pub struct StoredSchedule {
    /// Tells it from an earlier schedule of the same name.
    pub id: String,
    pub name: String,
    pub terms: ScheduleTerms,
    /// `Ended` is never stored. It follows from `due_at_ms`.
    pub status: ScheduleStatus,
    /// The time of the firing that comes next. It stays in the past until that firing has been noted.
    pub due_at_ms: Option<i64>,
}

/// What each firing of a schedule starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduledLaunch {
    pub spawn: Spawn,
    /// The digest that a blueprint which the user named by its path had then.
    pub named_blueprint: Option<String>,
}

/// A firing that is to be noted.
pub struct FiringRecord {
    pub schedule_id: String,
    pub firing: Firing,
    /// The schedule's due time from now on. A firing by hand leaves it as it is.
    pub next_due_at_ms: Option<i64>,
    /// What to tell the user, with the channels on which to tell it.
    pub notification: Option<(FiringNotification, Vec<&'static str>)>,
}

fn stored_schedule(row: &Row<'_>) -> Result<StoredSchedule, StoreError> {
    Ok(StoredSchedule {
        id: row.get(0)?,
        name: row.get(1)?,
        terms: serde_json::from_str(text(row, 2)?)?,
        status: serde_json::from_value(text(row, 3)?.into())?,
        due_at_ms: row.get(4)?,
    })
}

fn to_json(value: &impl Serialize) -> Result<String, StoreError> {
    Ok(serde_json::to_string(value)?)
}

impl Journal {
    pub fn schedules(&self) -> Result<Vec<StoredSchedule>, StoreError> {
        self.all("SELECT id, name, terms, status, due_at_ms FROM schedules ORDER BY name", [], stored_schedule)
    }

    pub fn schedule(&self, name: &str) -> Result<Option<StoredSchedule>, StoreError> {
        self.one("SELECT id, name, terms, status, due_at_ms FROM schedules WHERE name = ?1", [name], stored_schedule)
    }

    pub fn scheduled_launch(&self, schedule_id: &str) -> Result<Option<ScheduledLaunch>, StoreError> {
        let sql = "SELECT launch FROM schedules WHERE id = ?1";
        self.one(sql, [schedule_id], |row| Ok(serde_json::from_str(text(row, 0)?)?))
    }

    /// The schedule's latest firings, newest first.
    pub fn firings(&self, schedule_id: &str) -> Result<Vec<Firing>, StoreError> {
        let sql = "SELECT body FROM firings WHERE schedule = ?1 ORDER BY n DESC";
        self.all(sql, [schedule_id], |row| Ok(serde_json::from_str(text(row, 0)?)?))
    }

    /// A schedule as clients are shown it.
    pub fn describe_schedule(&self, schedule: StoredSchedule) -> Result<Schedule, StoreError> {
        let StoredSchedule { id, name, terms, mut status, due_at_ms } = schedule;
        let is_active = status == ScheduleStatus::Active;
        if is_active && due_at_ms.is_none() {
            status = ScheduleStatus::Ended;
        }
        let next_at_ms = if is_active { due_at_ms } else { None };
        Ok(Schedule { name, terms, status, next_at_ms, firings: self.firings(&id)? })
    }

    /// A run of the schedule with this name that is in the middle of a turn, or has such a run below it.
    pub fn unfinished_run_of(&self, schedule_name: &str) -> Result<Option<RunId>, StoreError> {
        // It starts from the unfinished runs, because a schedule's own runs grow in number for ever.
        let sql = "WITH RECURSIVE busy(n) AS (
                       SELECT n FROM runs WHERE active_until = ?1
                       UNION SELECT parent FROM busy CROSS JOIN runs USING (n) WHERE parent IS NOT NULL
                   )
                   SELECT id FROM busy CROSS JOIN tags ON run = busy.n CROSS JOIN runs ON runs.n = run
                   WHERE name = ?2 AND value = ?3 LIMIT 1";
        self.one(sql, (UNFINISHED, SCHEDULE_TAG, schedule_name), |row| run_id(row, 0))
    }

    /// The run that was spawned under a key, even if it has been erased since.
    pub fn run_with_key(&self, key: &str) -> Result<Option<RunId>, StoreError> {
        self.one("SELECT id FROM runs WHERE spawn_key = ?1", [key], |row| run_id(row, 0))
    }
}

impl Store {
    /// Stores an active schedule.
    pub async fn add_schedule(&self, schedule: StoredSchedule, launch: &ScheduledLaunch) -> Result<(), Error> {
        let row = (schedule.id, schedule.name, to_json(&schedule.terms)?, schedule.due_at_ms, to_json(launch)?);
        let sql = "INSERT INTO schedules (id, name, terms, status, due_at_ms, launch)
                   VALUES (?1, ?2, ?3, 'active', ?4, ?5)";
        self.change_schedules(move |connection| connection.execute(sql, row)).await
    }

    pub async fn pause_schedule(&self, id: String) -> Result<(), Error> {
        let sql = "UPDATE schedules SET status = 'paused' WHERE id = ?1";
        self.change_schedules(move |connection| connection.execute(sql, [id])).await
    }

    /// Makes a schedule active, and due at this time.
    pub async fn set_schedule_due(&self, id: String, due_at_ms: Option<i64>) -> Result<(), Error> {
        let sql = "UPDATE schedules SET status = 'active', due_at_ms = ?2 WHERE id = ?1";
        self.change_schedules(move |connection| connection.execute(sql, (id, due_at_ms))).await
    }

    /// Pauses the schedules of a journal that is a copy.
    pub async fn hold_schedules(&self) -> Result<(), Error> {
        let sql = "UPDATE schedules SET status = 'restored' WHERE status = 'active'";
        self.change(move |connection| connection.execute(sql, [])).await?;
        Ok(())
    }

    pub async fn remove_schedule(&self, id: String) -> Result<(), Error> {
        self.change_schedules(move |connection| {
            connection.execute("DELETE FROM firings WHERE schedule = ?1", [&id])?;
            connection.execute("DELETE FROM schedules WHERE id = ?1", [&id])
        })
        .await
    }

    /// Notes a firing, in place of any earlier note under its `key`.
    pub async fn record_firing(&self, key: String, record: FiringRecord) -> Result<(), Error> {
        let FiringRecord { schedule_id, firing, next_due_at_ms, notification } = record;
        let body = to_json(&firing)?;
        let (notification, channels) = notification.unzip();
        let notification = notification.as_ref().map(to_json).transpose()?;

        self.change_schedules(move |connection| {
            let sql = "INSERT OR REPLACE INTO firings (schedule, key, body) VALUES (?1, ?2, ?3)";
            connection.execute(sql, (&schedule_id, key, body))?;
            if let Some(notification) = &notification {
                let number = connection.last_insert_rowid();
                outbox::enqueue_for_firing(connection, &channels.unwrap_or_default(), number, notification)?;
            }
            if firing.due_at_ms.is_some() {
                let sql = "UPDATE schedules SET due_at_ms = ?2 WHERE id = ?1";
                connection.execute(sql, (&schedule_id, next_due_at_ms))?;
            }
            let sql = "DELETE FROM firings
                       WHERE n IN (SELECT n FROM firings WHERE schedule = ?1 ORDER BY n DESC LIMIT -1 OFFSET ?2)";
            connection.execute(sql, (&schedule_id, KEPT_FIRINGS))
        })
        .await
    }

    /// Runs statements in one transaction, which counts as a commit for the tests that crash at each.
    async fn change_schedules(
        &self,
        statements: impl FnOnce(&Connection) -> rusqlite::Result<usize> + Send + 'static,
    ) -> Result<(), Error> {
        self.change(|connection| {
            let transaction = connection.unchecked_transaction()?;
            statements(&transaction)?;
            transaction.commit()?;
            faults::crash_if_asked();
            Ok(())
        })
        .await
    }
}
