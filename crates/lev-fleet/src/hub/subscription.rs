//! Feeds one subscriber from the table of events, and with the deltas of the runs that it watches.
//!
//! Invariant: positions are committed in order, so reading on from the last one misses nothing and repeats nothing.

use std::sync::Arc;
use std::time::Duration;

use lev_protocol::{Cursor, Error, ErrorCode, Frame, Subscribe};
use lev_socket::frames::FrameWriter;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep, sleep_until};

use super::Hub;
use super::news::{EventNews, LiveDelta};
use crate::database::RETRY_AFTER;
use crate::fleet::{EventScope, StoredEvent};

/// A watch lasts three times as long.
const RENEW_WATCH_AFTER: Duration = Duration::from_secs(20);

pub(super) struct Subscription {
    hub: Arc<Hub>,
    scope: EventScope,
    fleet_id: String,
    /// Every event up to this position has been sent or did not match.
    pos: i64,
    /// What had been pruned when it began, which it does not expect.
    known_gaps: i64,
}

impl Subscription {
    pub async fn new(hub: Arc<Hub>, request: Subscribe) -> Result<Self, Error> {
        let mut scope = EventScope::All;
        if let Some(typed) = &request.run {
            let run = hub.fleet.find_run(typed).await?;
            scope =
                EventScope::Run { run: run.id().clone(), submission: run.submission, with_descendants: request.tree };
        }
        let extent = hub.fleet.extent().await?;
        let since = request.since.unwrap_or(Cursor { store: None, seq: extent.head.unsigned_abs() });
        let fleet_id = since.store.map_or(extent.fleet_id.clone(), |store| store.to_string());
        let pos = i64::try_from(since.seq).unwrap_or(i64::MAX);
        let known_gaps = match scope {
            // A tree is pruned as a whole.
            EventScope::Run { .. } => i64::MAX,
            EventScope::All if pos == 0 => extent.pruned_through,
            EventScope::All => 0,
        };
        extent.check_cursor(&fleet_id, pos, known_gaps)?;
        Ok(Self { hub, scope, fleet_id, pos, known_gaps })
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor_at(self.pos)
    }

    fn cursor_at(&self, pos: i64) -> Cursor {
        Cursor { store: Some(self.fleet_id.as_str().into()), seq: pos.unsigned_abs() }
    }

    /// Runs until the connection fails. `id` is that of the `subscribe` request.
    pub async fn feed(mut self, writer: FrameWriter, id: Option<Value>) {
        if let Err(error) = self.send_forever(&writer, id.as_ref()).await {
            let _ = writer.reply(id, Err(error)).await;
        }
    }

    async fn send_forever(&mut self, writer: &FrameWriter, id: Option<&Value>) -> Result<(), Error> {
        let mut news = self.hub.news.events.subscribe();
        self.catch_up(i64::MAX, writer, id).await?;
        writer.send(Frame { id: id.cloned(), caught_up: Some(self.cursor()), ..Frame::default() }).await?;
        self.watch(true).await;

        let mut renew_at = Instant::now() + RENEW_WATCH_AFTER;
        let mut known_head = self.pos;
        loop {
            let heard = tokio::select! {
                heard = news.recv() => heard,
                () = sleep_until(renew_at) => {
                    self.watch(false).await;
                    renew_at = Instant::now() + RENEW_WATCH_AFTER;
                    continue;
                }
            };
            match heard {
                Ok(EventNews::Through(head)) => known_head = known_head.max(head),
                Ok(EventNews::Delta(delta)) if self.wants(&delta) => {
                    if delta.after > self.pos {
                        self.catch_up(delta.after, writer, id).await?;
                    }
                    writer.send_events(id, &[&delta.json]).await?;
                }
                Ok(EventNews::Delta(_)) => {}
                Ok(EventNews::Unknown) | Err(RecvError::Lagged(_)) => known_head = i64::MAX,
                Err(RecvError::Closed) => return Ok(()),
            }
            // All that has been heard meanwhile shares one reading.
            if news.is_empty() && known_head > self.pos {
                self.catch_up(known_head, writer, id).await?;
                known_head = self.pos;
            }
        }
    }

    fn wants(&self, delta: &LiveDelta) -> bool {
        let EventScope::Run { submission, run, with_descendants } = &self.scope else { return false };
        let is_in_its_tree = *with_descendants && run == submission && submission.as_str() == delta.submission;
        is_in_its_tree || run.as_str() == delta.run
    }

    /// Has the run's machine pass on its deltas. For a `new` watcher it starts with the reply so far.
    async fn watch(&self, is_new: bool) {
        let EventScope::Run { submission, .. } = &self.scope else { return };
        let sql = "WITH watch AS (
                       INSERT INTO lev.watches VALUES ($1, 0, now() + interval '1 minute')
                       ON CONFLICT (submission) DO UPDATE
                       SET until = excluded.until, generation = watches.generation + $2::boolean::integer
                   ), over AS (DELETE FROM lev.watches WHERE until < now() AND submission <> $1)
                   SELECT lev.wake(machine, 'duties') FROM lev.submissions WHERE id = $1 AND $2";
        // Without it there are only no deltas.
        let _ = self.hub.fleet.database.query(sql, &[&submission.as_str(), &is_new]).await;
    }

    /// Sends the stored events up to position `through`, and waits for the database if it must.
    async fn catch_up(&mut self, through: i64, writer: &FrameWriter, id: Option<&Value>) -> Result<(), Error> {
        loop {
            let (events, head) = match self.next_page(through).await {
                Err(error) if error.code == ErrorCode::NoDaemon => {
                    sleep(RETRY_AFTER).await;
                    continue;
                }
                page => page?,
            };
            let frames: Vec<_> = events.iter().map(|event| self.placed(event)).collect::<Result<_, _>>()?;
            writer.send_events(id, &frames.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await?;
            self.pos = events.last().map_or(head.max(self.pos), |last| last.pos);
            if self.pos >= head {
                return Ok(());
            }
        }
    }

    /// The next events, and the position up to which they were sought.
    async fn next_page(&self, through: i64) -> Result<(Vec<StoredEvent>, i64), Error> {
        let fleet = &self.hub.fleet;
        let head = fleet.extent().await?.head.min(through);
        let events = fleet.events(&self.scope, self.pos, head).await?;
        // This comes last, so that a prune or a restore at any time before it is noticed.
        fleet.extent().await?.check_cursor(&self.fleet_id, self.pos, self.known_gaps)?;
        Ok((events, head))
    }

    /// The event with its place in the fleet's order, and its machine.
    fn placed(&self, event: &StoredEvent) -> Result<Box<RawValue>, Error> {
        let mut place = json!({ "seq": event.pos, "cursor": self.cursor_at(event.pos) });
        if let Some(machine) = &event.machine {
            place["machine"] = machine.as_str().into();
        }
        let fields = String::from_utf8_lossy(&event.json);
        let joined =
            format!("{},{}", place.to_string().trim_end_matches('}'), fields.strip_prefix('{').unwrap_or_default());
        RawValue::from_string(joined)
            .map_err(|error| Error::new(ErrorCode::Storage, format!("event {} is damaged: {error}", event.pos)))
    }
}
