//! One session of this machine in its fleet, and what its duties, orders and relay share.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};

use lev_client::{Client, Follower, Link, Update};
use lev_protocol::locks::KeyedLocks;
use lev_protocol::{
    Cursor, Env, Error, ErrorCode, EventKind, Home, List, Pushed, RELEASE, RunId, RunSummary, Subscribe, Summaries,
};
use tokio::sync::{Notify, mpsc, oneshot};

use super::profile::Profile;
use super::relay::Flushes;
use super::settings::Settings;
use crate::batch::Batch;
use crate::database::{Database, Parameters};
use crate::records::Origin;
use crate::seal::Place;

const QUEUE_CHANNEL: &str = "lev_queue";
/// The name of the tag by which a daemon's runs are known as a fleet's.
pub(super) const FLEET_TAG: &str = "fleet";
const LOCKS: usize = 64;

pub(super) struct Machine {
    /// The fleet's folder.
    pub home: Home,
    pub database: Arc<Database>,
    pub name: String,
    pub session: i64,
    pub pools: Vec<String>,
    pub capacity: u16,
    /// The id of the daemon's journal.
    pub store: Arc<str>,
    /// The environment of this process. Git's credentials are in it, and runs get only what their profile names.
    pub env: Env,
    /// The last event of the journal that the database is known to have.
    pub acked: AtomicI64,
    /// The time of the oldest event that waits to be relayed, or 0.
    pub behind_since_ms: AtomicI64,
    /// The trees whose deltas someone wants, each with the generation of its watch.
    pub watched: Mutex<Vec<(RunId, i64)>>,
    pub has_duties: Notify,
    pub has_orders: Notify,
    pub clones: KeyedLocks,
    pub pushes: KeyedLocks,
    flushes: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

/// A submission that this machine has claimed or started.
pub(super) struct Held {
    pub id: RunId,
    pub epoch: i32,
    pub moves: i32,
    pub origin: Origin,
    pub pushed: Option<Pushed>,
    /// The root as the database has it.
    pub summary: RunSummary,
    /// It is still sealed, since one from another release may not be readable.
    pub spec: Vec<u8>,
}

/// A run of a tree that the fleet has given this machine.
#[derive(Clone)]
pub(super) struct OwnRun {
    pub submission: RunId,
    pub origin: Arc<Origin>,
    /// Its events are a history that the database has already, until it arrives with this move or a later one.
    pub arrives_at_move: Option<u32>,
}

/// The value of [`FLEET_TAG`]. Unlike the fleet's name and id, it is the same on every machine and for good.
pub(super) fn fleet_tag(database: &Database) -> String {
    hex::encode(&database.key.digest("tag").0[..6])
}

pub(super) async fn is_up(daemon: &mut Client) -> bool {
    daemon.call(Summaries { runs: Vec::new() }).await.is_ok()
}

pub(super) async fn journal_head(link: &Link) -> Result<Cursor, Error> {
    let mut follower = Follower::start(link, Subscribe::default()).await?;
    loop {
        if let Update::CaughtUp(cursor) = follower.next().await? {
            return Ok(cursor);
        }
    }
}

impl Machine {
    /// Begins a session, which ends any earlier one, and tells the database which runs the daemon has.
    pub async fn enter(
        home: &Home,
        database: &Arc<Database>,
        link: &Link,
        last_session: i64,
    ) -> Result<(Self, Flushes), Error> {
        let Settings { pools, capacity, .. } = Settings::read(home)?;
        let head = journal_head(link).await?;
        let store = head.store.unwrap_or_default();
        database.check().await?;
        let tagged = List { tag: Some((FLEET_TAG.into(), fleet_tag(database))), ..List::default() };
        let state_of = |run: RunSummary| Some((run.waits_for_machine(), run.run_id.to_string()));
        let runs = Client::new(link.clone()).all_pages(|page, _| List { page, ..tagged.clone() }, state_of).await?;
        let those =
            |have_left: bool| runs.iter().filter(|run| run.0 == have_left).map(|run| &run.1).collect::<Vec<_>>();

        let sql = "SELECT * FROM lev.enter($1, $2, $3, $4, $5, $6, $7, $8)";
        let head = head.seq as i64;
        let room = i32::from(capacity);
        let parameters: Parameters<'_> =
            &[&last_session, &&*store, &head, &pools, &room, &RELEASE, &those(false), &those(true)];
        let row = database.one(sql, parameters).await?;
        let (flushes, requested) = mpsc::unbounded_channel();
        let machine = Self {
            home: home.clone(),
            database: Arc::clone(database),
            name: row.get("name"),
            session: row.get("session"),
            pools,
            capacity,
            store,
            env: Env::capture(),
            acked: AtomicI64::new(row.get("acked")),
            behind_since_ms: AtomicI64::new(0),
            watched: Mutex::default(),
            has_duties: Notify::new(),
            has_orders: Notify::new(),
            clones: KeyedLocks::new(LOCKS),
            pushes: KeyedLocks::new(LOCKS),
            flushes,
        };
        Ok((machine, requested))
    }

    pub async fn listen(&self) -> Infallible {
        let channels = [QUEUE_CHANNEL.into(), format!("lev_machine_{}", self.name)];
        let hear = |notification: Option<tokio_postgres::Notification>| {
            let heard = notification.as_ref().map(|it| (it.channel(), it.payload()));
            match heard {
                Some((QUEUE_CHANNEL, pool)) if !pool.is_empty() && !self.pools.iter().any(|own| own == pool) => {}
                Some((channel, "orders")) if channel != QUEUE_CHANNEL => self.has_orders.notify_one(),
                Some(_) | None => self.has_duties.notify_one(),
            }
        };
        self.database.listen(&channels, hear).await
    }

    /// A client of this machine's daemon, under this name.
    pub fn daemon_as(&self, name: &str) -> Client {
        Client::new(Link { home: self.home.own(), name: name.into(), may_start: false })
    }

    pub fn daemon(&self) -> Client {
        self.daemon_as("lev join")
    }

    /// The run as this machine's daemon has it.
    pub async fn local_run(&self, run: &RunId) -> Result<Option<RunSummary>, Error> {
        Ok(self.daemon().call(Summaries { runs: vec![run.clone()] }).await?.pop())
    }

    pub fn profile(&self, name: &str) -> Result<Profile, Error> {
        Settings::read(&self.home)?.into_profile(name)
    }

    /// Has the relay read the journal anew. The receiver hears when all that was in it by then is in the database.
    pub fn request_flush(&self) -> oneshot::Receiver<()> {
        let (done, flushed) = oneshot::channel();
        let _ = self.flushes.send(done);
        flushed
    }

    /// Waits until the database has all that the daemon has committed so far.
    pub async fn flush(&self) -> Result<(), Error> {
        self.request_flush().await.map_err(|_| Error::new(ErrorCode::NoDaemon, "the relay has stopped"))
    }

    /// It is `None` if the submission is no longer this machine's.
    pub async fn held(&self, id: &RunId) -> Result<Option<Held>, Error> {
        let key = &self.database.key;
        let name = id.as_str();
        let sql = "SELECT * FROM lev.submission_of($1, $2)";
        let Some(row) = self.database.row(sql, &[&self.session, &name]).await? else { return Ok(None) };
        Ok(Some(Held {
            id: id.clone(),
            epoch: row.get("epoch"),
            moves: row.get("moves"),
            origin: key.open(Place::Origin(name), row.get("origin"))?,
            pushed: key.open_if_set(Place::Pushed(name), row.get("pushed"))?,
            summary: key.open(Place::Summary(name), row.get("summary"))?,
            spec: row.get("spec"),
        }))
    }

    /// The runs of a tree that this machine holds, as the database has them. The root comes first.
    pub async fn summaries_of(&self, id: &RunId) -> Result<Vec<RunSummary>, Error> {
        let rows =
            self.database.query("SELECT * FROM lev.summaries_of($1, $2)", &[&self.session, &id.as_str()]).await?;
        rows.iter().map(|row| self.database.key.open(Place::Summary(row.get("id")), row.get("summary"))).collect()
    }

    /// The fleet's runs among these. One that is not this machine's has `None`.
    pub async fn known_runs(&self, runs: &[&str]) -> Result<HashMap<RunId, Option<OwnRun>>, Error> {
        let mut known = HashMap::new();
        if runs.is_empty() {
            return Ok(known);
        }
        for row in self.database.query("SELECT * FROM lev.known_runs($1, $2)", &[&self.session, &runs]).await? {
            let mut own = None;
            if let Some(submission) = row.get::<_, Option<&str>>("submission") {
                own = Some(OwnRun {
                    submission: RunId(submission.into()),
                    origin: Arc::new(self.database.key.open(Place::Origin(submission), row.get("origin"))?),
                    arrives_at_move: row.get::<_, Option<i32>>("arrives_at_move").map(i32::unsigned_abs),
                });
            }
            known.insert(RunId(row.get::<_, &str>("id").into()), own);
        }
        Ok(known)
    }

    /// Tells the followers of a tree that this machine has started.
    pub async fn tell(&self, submission: &RunId, text: String) -> Result<(), Error> {
        let batch = self.notice(submission, text)?.json()?;
        let sql = "SELECT lev.tell($1, $2, $3::text::jsonb)";
        self.database.query(sql, &[&self.session, &submission.as_str(), &batch]).await.map(drop)
    }

    /// A batch that tells a tree's followers something.
    pub fn notice(&self, submission: &RunId, text: String) -> Result<Batch<'_>, Error> {
        let mut batch = Batch::of_fleet(&self.database.key);
        batch.tell(submission, submission, EventKind::Notice { text })?;
        Ok(batch)
    }
}
