//! Everything that is read from the journal.
//!
//! Invariant: each read is one short statement, so that none holds back the write-ahead log.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use lev_core::{EVENT_VERSION, Event};
use lev_protocol::{Interaction, Page, RequestId, RunId, RunSummary, Settlement};
use rusqlite::{Connection, Params, Row};

use crate::StoreError;
use crate::health::JournalHealth;
use crate::schema::UNFINISHED;

const ROWS_PER_PAGE: usize = 2000;
/// A page ends with the row that takes it past this size.
const ROW_PAGE_BYTES: usize = 4 << 20;
/// Enough matches of a prefix to show that it is ambiguous.
const MATCHES: usize = 3;

/// One connection to `world.db`, with the queries on it.
pub struct Journal {
    pub(crate) connection: Connection,
    pub(crate) health: Arc<JournalHealth>,
}

/// The runs whose events are wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EventFilter {
    All,
    Run(RunId),
    /// A run and all below it.
    Tree(RunId),
}

/// An event, with its place in the journal.
#[derive(Debug)]
pub struct StoredEvent {
    pub seq: u64,
    pub run: RunId,
    pub at_ms: i64,
    pub event: Event,
}

/// What the journal knows of a request to a person.
#[derive(Debug)]
pub struct RequestRecord {
    pub run: RunId,
    /// The time and the event, once it is settled.
    pub settled: Option<(i64, Event)>,
}

pub(crate) fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, StoreError> {
    Ok(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?)
}

pub(crate) fn run_id(row: &Row<'_>, column: usize) -> Result<RunId, StoreError> {
    Ok(RunId(text(row, column)?.into()))
}

/// Reads the body in `column` and the version after it.
pub(crate) fn event(row: &Row<'_>, column: usize) -> Result<Event, StoreError> {
    let version = row.get(column + 1)?;
    if version > EVENT_VERSION {
        return Err(StoreError::Newer { found: version, known: EVENT_VERSION });
    }
    Ok(serde_json::from_str(text(row, column)?)?)
}

fn summary(row: &Row<'_>, column: usize) -> Result<RunSummary, StoreError> {
    Ok(serde_json::from_str(text(row, column)?)?)
}

impl Journal {
    pub(crate) fn new(connection: Connection, health: Arc<JournalHealth>) -> Self {
        connection.set_prepared_statement_cache_capacity(32);
        Self { connection, health }
    }

    /// Shows rows to `visit` until it breaks off.
    pub(crate) fn scan(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        let scan = || {
            let mut statement = self.connection.prepare_cached(sql)?;
            let mut rows = statement.query(params)?;
            while let Some(row) = rows.next()? {
                if visit(row)?.is_break() {
                    break;
                }
            }
            Ok(())
        };
        scan().map_err(|error| self.health.note(error))
    }

    pub(crate) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&Row<'_>) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        let mut items = Vec::new();
        self.scan(sql, params, |row| {
            items.push(read(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(items)
    }

    /// Reads the result of a query that gives at most one row.
    pub(crate) fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&Row<'_>) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.all(sql, params, read)?.pop())
    }

    pub(crate) fn exists(&self, sql: &str, params: impl Params) -> Result<bool, StoreError> {
        Ok(self.one(sql, params, |_| Ok(()))?.is_some())
    }

    /// Reads rows until a page is full. Each row starts with its position, and then a text that counts as its size.
    fn page<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&Row<'_>) -> Result<Option<T>, StoreError>,
    ) -> Result<Page<T>, StoreError> {
        let mut page = Page { items: Vec::new(), next_page: None };
        let mut bytes = 0;
        self.scan(sql, params, |row| {
            if let Some(item) = read(row)? {
                page.items.push(item);
            }
            bytes += text(row, 1)?.len();
            if page.items.len() >= ROWS_PER_PAGE || bytes >= ROW_PAGE_BYTES {
                page.next_page = Some(row.get(0)?);
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(page)
    }

    /// Shows `visit` each event of a run and its time, in order.
    pub fn replay(&self, run: &RunId, mut visit: impl FnMut(i64, Event)) -> Result<(), StoreError> {
        self.replay_after(run, 0, |_, at_ms, event| {
            visit(at_ms, event);
            ControlFlow::Continue(())
        })
    }

    /// Shows `visit` a run's events after `seq`, with their numbers and times, until it breaks off.
    pub(crate) fn replay_after(
        &self,
        run: &RunId,
        seq: i64,
        mut visit: impl FnMut(i64, i64, Event) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let sql = "SELECT seq, at_ms, body, version FROM events
                   WHERE run = (SELECT n FROM runs WHERE id = ?1) AND seq > ?2 ORDER BY seq";
        self.scan(sql, (run.as_str(), seq), |row| Ok(visit(row.get(0)?, row.get(1)?, event(row, 2)?)))
    }

    pub fn blueprint(&self, digest: &str) -> Result<Option<String>, StoreError> {
        self.one("SELECT source FROM blueprints WHERE digest = ?1", [digest], |row| Ok(row.get(0)?))
    }

    /// The run with this id, else a few whose id, or its last part, starts so.
    pub fn runs_matching(&self, typed: &str) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id FROM runs WHERE id = ?1 AND active_until >= 0";
        if let Some(exact) = self.one(sql, [typed], |row| run_id(row, 0))? {
            return Ok(vec![exact]);
        }
        let sql = format!(
            "SELECT id FROM runs WHERE +active_until >= 0 AND ((id >= ?1 AND id < ?1 || char(1114111))
             OR (tail >= ?1 AND tail < ?1 || char(1114111))) LIMIT {MATCHES}"
        );
        self.all(&sql, [typed], |row| run_id(row, 0))
    }

    /// A few requests whose id starts so. Settled ones match too, so that a prefix for one never reaches a newer one.
    pub fn requests_matching(&self, typed: &str) -> Result<Vec<RequestId>, StoreError> {
        let sql = format!("SELECT id FROM requests WHERE id >= ?1 AND id < ?1 || char(1114111) LIMIT {MATCHES}");
        self.all(&sql, [typed], |row| Ok(RequestId(text(row, 0)?.into())))
    }

    pub fn request(&self, request: &RequestId) -> Result<Option<RequestRecord>, StoreError> {
        let sql = "SELECT runs.id, at_ms, body, version FROM requests JOIN runs ON n = requests.run
                   LEFT JOIN events ON seq = settled WHERE requests.id = ?1";
        self.one(sql, [request.as_str()], |row| {
            let settled = match row.get::<_, Option<i64>>(1)? {
                Some(at_ms) => Some((at_ms, event(row, 2)?)),
                None => None,
            };
            Ok(RequestRecord { run: run_id(row, 0)?, settled })
        })
    }

    pub fn open_requests(&self, page: Option<i64>) -> Result<Page<Interaction>, StoreError> {
        let sql = "SELECT opened, body, version FROM requests INDEXED BY open_requests JOIN events ON seq = opened
                   WHERE settled IS NULL AND opened > ?1 ORDER BY opened";
        self.page(sql, [page.unwrap_or(0)], |row| {
            let Event::RequestOpened(request) = event(row, 1)? else { return Ok(None) };
            Ok(Some(*request))
        })
    }

    /// A request as it was opened.
    pub fn opened_request(&self, request: &RequestId) -> Result<Option<Interaction>, StoreError> {
        let sql = "SELECT body, version FROM requests JOIN events ON seq = opened WHERE id = ?1";
        let opening = self.one(sql, [request.as_str()], |row| event(row, 0))?;
        Ok(if let Some(Event::RequestOpened(request)) = opening { Some(*request) } else { None })
    }

    /// The latest requests that are settled, of the runs that worked in this folder or in a worktree of it.
    pub fn settled_requests_in(
        &self,
        project: &Path,
        limit: usize,
    ) -> Result<Vec<(Interaction, Settlement)>, StoreError> {
        let sql = "SELECT opening.body, opening.version, ending.body, ending.version FROM requests
                   JOIN runs ON n = requests.run
                   JOIN events AS opening ON opening.seq = opened JOIN events AS ending ON ending.seq = settled
                   WHERE active_until >= 0 AND (instr((summary ->> 'workdir') || '/', ?1 || '/') = 1
                                                OR summary ->> '$.worktree.repository' = ?1)
                   ORDER BY opened DESC LIMIT ?2";
        let read = |row: &Row<'_>| match (event(row, 0)?, event(row, 2)?) {
            (Event::RequestOpened(request), Event::RequestSettled { settlement, .. }) => {
                Ok(Some((*request, settlement)))
            }
            _ => Ok(None),
        };
        Ok(self.all(sql, (project.to_string_lossy(), limit as i64), read)?.into_iter().flatten().collect())
    }

    /// Runs, newest first: all, or those that are unfinished or ended at `active_since` or later.
    pub fn runs(&self, active_since: Option<i64>, page: Option<i64>) -> Result<Page<RunSummary>, StoreError> {
        let sql = match active_since {
            Some(_) => {
                "SELECT n, summary FROM runs WHERE n IN
                 (SELECT n FROM runs INDEXED BY runs_by_activity WHERE active_until >= ?2 AND n < ?1) ORDER BY n DESC"
            }
            None => "SELECT n, summary FROM runs WHERE n < ?1 AND ?2 IS NULL AND +active_until >= 0 ORDER BY n DESC",
        };
        self.page(sql, (page.unwrap_or(i64::MAX), active_since), |row| summary(row, 1).map(Some))
    }

    /// The runs with this tag, newest first.
    pub fn runs_tagged(&self, name: &str, value: &str, page: Option<i64>) -> Result<Page<RunSummary>, StoreError> {
        let sql = "SELECT n, summary FROM tags JOIN runs ON n = run
                   WHERE name = ?2 AND value = ?3 AND run < ?1 AND active_until >= 0 ORDER BY run DESC";
        self.page(sql, (page.unwrap_or(i64::MAX), name, value), |row| summary(row, 1).map(Some))
    }

    pub fn summary(&self, run: &RunId) -> Result<Option<RunSummary>, StoreError> {
        let sql = "SELECT summary FROM runs WHERE id = ?1 AND active_until >= 0";
        self.one(sql, [run.as_str()], |row| summary(row, 0))
    }

    /// The run that was spawned under an idempotency key, and the digest of that request.
    pub fn spawned_under(&self, key: &str) -> Result<Option<(RunSummary, String)>, StoreError> {
        let sql = "SELECT summary, spawn_digest, id FROM runs WHERE spawn_key = ?1";
        let read = |row: &Row<'_>| match serde_json::from_str(text(row, 0)?)? {
            Some(summary) => Ok((summary, row.get(1)?)),
            None => Err(StoreError::Erased(run_id(row, 2)?)),
        };
        self.one(sql, [key], read)
    }

    /// The runs that were working or waiting for a time, with that time.
    pub fn runs_to_wake(&self) -> Result<Vec<(i64, RunId)>, StoreError> {
        let sql = "SELECT wake_at_ms, id FROM runs INDEXED BY runs_to_wake WHERE wake_at_ms IS NOT NULL";
        self.all(sql, [], |row| Ok((row.get(0)?, run_id(row, 1)?)))
    }

    pub fn children(&self, run: &RunId) -> Result<Vec<RunId>, StoreError> {
        let sql =
            "SELECT id FROM runs WHERE parent = (SELECT n FROM runs WHERE id = ?1) AND +active_until >= 0 ORDER BY n";
        self.all(sql, [run.as_str()], |row| run_id(row, 0))
    }

    pub(crate) fn is_unfinished(&self, run: &str) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM runs WHERE id = ?1 AND active_until = ?2";
        self.exists(sql, (run, UNFINISHED))
    }

    /// The runs with an event after `seq`, or less than `margin_ms` before the last event up to `seq`.
    pub(crate) fn runs_changed_lately(&self, seq: u64, margin_ms: i64) -> Result<Vec<RunId>, StoreError> {
        let mut runs = BTreeSet::new();
        let mut last_ms = None;
        self.scan("SELECT seq, at_ms, id FROM events JOIN runs ON n = run ORDER BY seq DESC", [], |row| {
            let is_after_seq = row.get::<_, i64>(0)? as u64 > seq;
            if !is_after_seq {
                let at_ms: i64 = row.get(1)?;
                let last_ms = *last_ms.get_or_insert(at_ms);
                if (last_ms - at_ms).abs() >= margin_ms {
                    return Ok(ControlFlow::Break(()));
                }
            }
            runs.insert(run_id(row, 2)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(runs.into_iter().collect())
    }
}
