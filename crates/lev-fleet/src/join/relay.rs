//! Copies the events of this machine's fleet runs from its daemon to the database.
//!
//! Invariant: a batch is stored together with how far the journal has been read, and only if that was as expected. So
//! each event is stored once, in order. A run that is not the fleet's is never relayed.

mod sorting;

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lev_client::{Follower, Link, Update};
use lev_protocol::{Cursor, Error, ErrorCode, Subscribe, WorldEvent};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::Trouble;
use super::machine::{Machine, is_up};
use crate::database::Parameters;
use crate::wrong_state;
use sorting::Sorter;

/// A batch ends at any of these limits, or when the daemon has had nothing more for the last of these times.
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
const BATCH_TIME: Duration = Duration::from_millis(25);
const QUIET_TIME: Duration = Duration::from_millis(2);
/// How often the database hears how far the journal has been read, while none of it is the fleet's.
const ACK_INTERVAL: Duration = Duration::from_secs(60);

/// Those who wait for the relay to catch up.
pub(super) type Flushes = mpsc::UnboundedReceiver<oneshot::Sender<()>>;

/// An event, and the JSON that it came as.
type Heard = (Box<WorldEvent>, Box<RawValue>);

#[derive(Default)]
struct Gathered {
    events: Vec<Heard>,
    bytes: usize,
    /// The subscription has delivered all that was in the journal when it began.
    has_caught_up: bool,
}

struct Relay<'a> {
    machine: &'a Machine,
    /// It starts a daemon that has crashed.
    link: Link,
    sorter: Sorter,
    /// The last event of the journal that has been gathered.
    position: u64,
    acked_at: Instant,
    trouble: Trouble,
}

pub(super) async fn run(machine: &Machine, mut flushes: Flushes) -> Result<Infallible, Error> {
    let mut relay = Relay {
        machine,
        link: Link { may_start: true, ..machine.daemon().link().clone() },
        sorter: Sorter::default(),
        position: machine.acked.load(Ordering::Relaxed).unsigned_abs(),
        acked_at: Instant::now(),
        trouble: Trouble::default(),
    };
    let mut waiting = Vec::new();
    // A new subscription says when it has caught up, which is what a flush waits for.
    loop {
        while let Ok(flush) = flushes.try_recv() {
            waiting.push(flush);
        }
        let mut follower = relay.subscribe().await?;
        let mut has_caught_up = false;
        loop {
            let first = tokio::select! {
                biased;
                Some(flush) = flushes.recv(), if has_caught_up => {
                    waiting.push(flush);
                    break;
                }
                update = follower.next() => update?,
            };
            let gathered = relay.gather(first, &mut follower).await?;
            relay.store(&gathered.events).await?;
            if gathered.has_caught_up {
                has_caught_up = true;
                for flush in waiting.drain(..) {
                    let _ = flush.send(());
                }
            }
        }
    }
}

impl Relay<'_> {
    async fn subscribe(&self) -> Result<Follower, Error> {
        let since = |seq| Subscribe {
            since: Some(Cursor { store: Some(self.machine.store.clone()), seq }),
            ..Subscribe::default()
        };
        match Follower::start(&self.link, since(self.position)).await {
            // Runs have been erased under the cursor. All that is left is read, and what is known is passed over.
            Err(error) if error.code == ErrorCode::BadCursor => Follower::start(&self.link, since(0)).await,
            outcome => outcome,
        }
    }

    async fn gather(&mut self, first: Update, follower: &mut Follower) -> Result<Gathered, Error> {
        let deadline = Instant::now() + BATCH_TIME;
        let mut gathered = Gathered::default();
        let mut update = first;
        loop {
            match update {
                Update::CaughtUp(cursor) if cursor.seq < self.position => {
                    return Err(wrong_state("the daemon's journal has gone back".into()));
                }
                Update::CaughtUp(cursor) => {
                    self.position = cursor.seq;
                    gathered.has_caught_up = true;
                    return Ok(gathered);
                }
                Update::Event(event, _) if event.seq.is_some_and(|seq| seq <= self.position) => {}
                Update::Event(event, json) => {
                    self.position = event.seq.unwrap_or(self.position);
                    gathered.bytes += json.get().len();
                    gathered.events.push((event, json));
                }
            }
            if gathered.events.len() >= BATCH_EVENTS || gathered.bytes >= BATCH_BYTES || Instant::now() > deadline {
                return Ok(gathered);
            }
            match timeout(QUIET_TIME, follower.next()).await {
                Ok(next) => update = next?,
                Err(_) => return Ok(gathered),
            }
        }
    }

    /// Stores what is the fleet's among these events, however long the database is away.
    async fn store(&mut self, events: &[Heard]) -> Result<(), Error> {
        let Some((first, _)) = events.first() else { return Ok(()) };
        self.machine.behind_since_ms.store(first.at_ms, Ordering::Relaxed);
        let acked = loop {
            match self.try_store(events).await {
                Ok(acked) => break acked,
                // The follower is not being read, and so may never learn that it has a daemon to start.
                Err(error) if !is_up(&mut self.machine.daemon()).await => {
                    return Err(error);
                }
                Err(error) => self.trouble.endure(error).await?,
            }
        };
        self.trouble.end();
        self.machine.behind_since_ms.store(0, Ordering::Relaxed);
        match acked {
            Some(acked) if acked.unsigned_abs() != self.position => {
                Err(wrong_state("the database has not the events that it was known to have".into()))
            }
            Some(acked) => {
                self.machine.acked.store(acked, Ordering::Relaxed);
                self.acked_at = Instant::now();
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Returns how far the database has the journal now, if it was asked.
    async fn try_store(&mut self, events: &[Heard]) -> Result<Option<i64>, Error> {
        let machine = self.machine;
        let sorted = self.sorter.sort(machine, events).await?;
        if sorted.batch.is_empty() && self.acked_at.elapsed() < ACK_INTERVAL {
            return Ok(None);
        }
        let sql = "SELECT lev.relay($1, $2, $3, $4, $5, $6::text::jsonb)";
        let expected = machine.acked.load(Ordering::Relaxed);
        let reached = self.position as i64;
        let batch = sorted.batch.json()?;
        let parameters: Parameters<'_> =
            &[&machine.session, &expected, &reached, &sorted.submissions, &sorted.rested, &batch];
        let acked = machine.database.one(sql, parameters).await?.get(0);
        if sorted.changes_duties {
            machine.has_duties.notify_one();
        }
        Ok(Some(acked))
    }
}
