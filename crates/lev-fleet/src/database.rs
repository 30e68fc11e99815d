//! Runs statements on a fleet's database, across lost connections.
//!
//! Invariant: no statement is sent before the connection has shown the right version and key. Each is one transaction
//! that may be sent twice.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lev_protocol::{Error, ErrorCode};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Notification, Row, Statement};

use crate::address::{Connector, explain};
use crate::credentials::Credentials;
use crate::seal::{FleetKey, Place};
use crate::{locked, schema};

pub(crate) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(crate) const UNKNOWN_OUTCOME: &str = "the request may or may not have been carried out";
/// How long a statement whose connection broke is sent again.
const RESEND_TIME: Duration = Duration::from_secs(10);
pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(250);
/// The time for a statement that carries or deletes a whole history.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// What is acknowledged must be on disk, and a client that freezes must hold no lock for long.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed';
    SET jit = off";

pub(crate) struct Database {
    pub key: FleetKey,
    connector: Connector,
    idle: Mutex<Vec<Session>>,
    permits: Semaphore,
    lease_ms: AtomicU64,
    fleet_id: Mutex<String>,
}

struct Session {
    client: Client,
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    async fn query(
        &mut self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql, self.client.prepare(sql).await?);
        }
        self.client.query(&self.statements[sql], parameters).await
    }
}

/// The error for what the server has refused. It is `None` if the statement may succeed when it is sent again.
pub(crate) fn refusal(error: &tokio_postgres::Error) -> Option<Error> {
    let Some(refusal) = error.as_db_error() else {
        let is_lost = error.is_closed() || std::error::Error::source(error).is_some_and(|it| it.is::<std::io::Error>());
        return if is_lost { None } else { Some(Error::new(ErrorCode::Internal, explain(error))) };
    };
    let own = |code| Error { code, message: refusal.message().to_owned(), hint: refusal.hint().map(str::to_owned) };
    match refusal.code().code() {
        "LV001" => Some(own(ErrorCode::WrongState)),
        "LV002" => Some(own(ErrorCode::Forbidden)),
        // A broken connection, a deadlock, a shutdown, or a server that has become a standby.
        state if state.starts_with("08") || state.starts_with("40") || state.starts_with("57") || state == "25006" => {
            None
        }
        _ => Some(Error::new(ErrorCode::Storage, format!("the fleet's database refuses: {}", refusal.message()))),
    }
}

impl Database {
    /// It connects when it is first used, and has at most this many `connections` besides one that listens.
    pub fn new(credentials: Credentials, connections: usize) -> Result<Self, Error> {
        Ok(Self {
            key: credentials.key,
            connector: credentials.database.connector()?,
            idle: Mutex::default(),
            permits: Semaphore::new(connections),
            lease_ms: AtomicU64::new(schema::DEFAULT_LEASE.as_millis() as u64),
            fleet_id: Mutex::default(),
        })
    }

    /// How long a machine may be silent before its claims expire and it counts as unreachable.
    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms.load(Ordering::Relaxed))
    }

    /// How often the tables are read although no notification has come.
    pub fn poll_interval(&self) -> Duration {
        (self.lease() / 6).min(Duration::from_secs(5))
    }

    /// The fleet's id when the last connection was made.
    pub fn fleet_id(&self) -> String {
        locked(&self.fleet_id).clone()
    }

    pub fn name(&self) -> &str {
        &self.connector.shown
    }

    /// Fails unless the database can be reached, and has this fleet.
    pub async fn check(&self) -> Result<(), Error> {
        self.query("SELECT", &[]).await.map(drop)
    }

    pub async fn query(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<Row>, Error> {
        self.query_within(2 * self.lease(), sql, parameters).await
    }

    pub async fn row(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Option<Row>, Error> {
        Ok(self.query(sql, parameters).await?.pop())
    }

    /// For a statement that always gives one row.
    pub async fn one(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Row, Error> {
        let row = self.row(sql, parameters).await?;
        row.ok_or_else(|| Error::new(ErrorCode::Storage, "the fleet's database lacks a row that it must have"))
    }

    pub async fn query_within(
        &self,
        limit: Duration,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Error> {
        let _permit = self.permits.acquire().await;
        let mut session = self.session().await?;
        let mut deadline = None;
        loop {
            let why = match timeout(limit, session.query(sql, parameters)).await {
                Ok(Ok(rows)) => {
                    locked(&self.idle).push(session);
                    return Ok(rows);
                }
                Ok(Err(error)) if let Some(refusal) = refusal(&error) => {
                    locked(&self.idle).push(session);
                    return Err(refusal);
                }
                Ok(Err(error)) => explain(&error),
                Err(_) => "it does not answer".to_owned(),
            };
            // What has broken this connection has most likely broken the others.
            locked(&self.idle).clear();
            let deadline = *deadline.get_or_insert(Instant::now() + RESEND_TIME);
            session = self
                .session_by(deadline)
                .await
                .ok_or_else(|| self.connector.unreachable(&format!("{why}; {UNKNOWN_OUTCOME}")))?;
        }
    }

    async fn session_by(&self, deadline: Instant) -> Option<Session> {
        while Instant::now() < deadline {
            sleep(RETRY_AFTER / 5).await;
            if let Ok(session) = self.session().await {
                return Some(session);
            }
            sleep(RETRY_AFTER).await;
        }
        None
    }

    async fn session(&self) -> Result<Session, Error> {
        while let Some(session) = locked(&self.idle).pop() {
            if !session.client.is_closed() {
                return Ok(session);
            }
        }
        let (client, _) = self.connector.connect().await?;
        let Ok(identified) = timeout(RESEND_TIME, self.identify(&client)).await else {
            return Err(self.connector.unreachable("it does not answer"));
        };
        identified?;
        Ok(Session { client, statements: HashMap::new() })
    }

    async fn identify(&self, client: &Client) -> Result<(), Error> {
        let failed = |error: tokio_postgres::Error| match error.code().map(|state| state.code()) {
            // No such schema or function, or no right to it.
            Some("3F000" | "42883" | "42501") => {
                Error::new(ErrorCode::BadConfig, format!("the database {} does not hold this fleet", self.name()))
                    .with_hint("check the URL in the fleet's file")
            }
            _ => refusal(&error).unwrap_or_else(|| self.connector.unreachable(&explain(&error))),
        };
        client.batch_execute(SESSION_SETTINGS).await.map_err(failed)?;
        let identity = client.query_one("SELECT * FROM lev.identify()", &[]).await.map_err(failed)?;
        schema::require_current(identity.get("version"))?;
        check_key(&self.key, identity.get("key_check"))?;
        *locked(&self.fleet_id) = identity.get("id");
        self.lease_ms.store(identity.get::<_, i64>("lease_ms").unsigned_abs(), Ordering::Relaxed);
        Ok(())
    }

    /// Calls `hear` with each notification on these channels, for ever. It gets `None` when some may have been missed.
    pub async fn listen(
        &self,
        channels: &[String],
        mut hear: impl FnMut(Option<Notification>),
    ) -> std::convert::Infallible {
        // Names of machines, which channels are made of, hold no quote.
        let statements: String = channels.iter().map(|channel| format!("LISTEN \"{channel}\";")).collect();
        loop {
            if let Ok((client, mut notifications)) = self.connector.connect().await
                && let Ok(Ok(())) = timeout(RESEND_TIME, client.batch_execute(&statements)).await
            {
                hear(None);
                while let Some(notification) = notifications.recv().await {
                    hear(Some(notification));
                }
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

pub(crate) fn check_key(key: &FleetKey, key_check: &[u8]) -> Result<(), Error> {
    key.open_bytes(Place::KeyCheck, key_check).map(drop).map_err(|_| {
        Error::new(ErrorCode::Forbidden, "the key in the fleet's file is not the one that this database was made with")
            .with_hint("copy the file again, whole, from where `lev fleet init` or `lev fleet invite` ran")
    })
}
