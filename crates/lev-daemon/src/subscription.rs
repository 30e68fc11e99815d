//! Feeds one subscriber: the past from the store, then the present from the bus.
//!
//! Invariant: the store is read up to the very event after which the bus's queue begins, so nothing is sent twice or
//! skipped. Where events have been erased under the cursor, that is an error.

use std::sync::Arc;
use std::time::Duration;

use lev_protocol::{Cursor, Error, ErrorCode, Frame, Subscribe};
use lev_store::{Filter, Journal};
use serde_json::Value;

use crate::bus::{Encoded, Tap};
use crate::connection::Outbox;
use crate::world::World;

/// A subscriber that reads nothing for this long gives up its place on the bus, and with it the events held for it.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Subscription {
    world: Arc<World>,
    filter: Filter,
    /// Every event up to this one has been sent or did not match.
    seq: u64,
    /// What had been erased when it began, which it does not expect.
    erased_through: u64,
}

impl Subscription {
    pub async fn new(world: &Arc<World>, request: Subscribe) -> Result<Self, Error> {
        let filter = match request.run {
            None => Filter::All,
            Some(run) if request.tree => Filter::Tree(world.find_run(run).await?),
            Some(run) => Filter::Run(world.find_run(run).await?),
        };
        let head = world.bus.head();
        let since = request.since.unwrap_or(Cursor { store: None, seq: head });
        if since.seq > head || since.store.as_ref().is_some_and(|store| store != world.store.id()) {
            let message = format!("cursor {since} is not in this journal, which ends at {}:{head}", world.store.id());
            return Err(Error::new(ErrorCode::BadCursor, message).with_hint("start again from cursor 0"));
        }
        // A run that can be found has all its events, and nothing is erased after the head.
        let mut erased_through = 0;
        if filter == Filter::All && since.seq < head {
            erased_through = world.store.read(|journal| Ok(journal.erased_through(&Filter::All)?)).await?;
        }
        if (1..erased_through).contains(&since.seq) {
            return Err(too_old(&since));
        }
        Ok(Self { world: Arc::clone(world), filter, seq: since.seq, erased_through })
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor_at(self.seq)
    }

    fn cursor_at(&self, seq: u64) -> Cursor {
        Cursor { store: Some(Arc::clone(self.world.store.id())), seq }
    }

    /// Runs until the connection fails. `id` is that of the `subscribe` request.
    pub async fn feed(mut self, outbox: Outbox, id: Option<Value>) {
        if let Err(error) = self.pump(&outbox, &id).await {
            let _ = outbox.reply(id, Err(error)).await;
        }
    }

    async fn pump(&mut self, outbox: &Outbox, id: &Option<Value>) -> Result<(), Error> {
        let mut announced = false;
        loop {
            let tap = self.world.bus.tap(self.filter.clone());
            let (head, mut tap) = (tap.head, Some(tap));
            while self.seq < head {
                send(outbox, id, &self.next_page(head).await?, &mut tap).await?;
            }
            if !std::mem::replace(&mut announced, true) {
                outbox.send([Frame { id: id.clone(), caught_up: Some(self.cursor()), ..Frame::default() }]).await?;
            }
            while let Some(live) = &mut tap
                && let Some(events) = live.next().await
            {
                self.seq = events.iter().rev().find_map(|event| event.seq).unwrap_or(self.seq);
                send(outbox, id, &events, &mut tap).await?;
            }
        }
    }

    async fn next_page(&mut self, through: u64) -> Result<Vec<Encoded>, Error> {
        let (filter, after) = (self.filter.clone(), self.seq);
        let read =
            move |journal: &Journal| Ok((journal.events(&filter, after, through)?, journal.erased_through(&filter)?));
        let _turn = self.world.bus.catching_up.lock().await;
        let (page, erased_through) = self.world.store.read(read).await?;
        if erased_through > after.max(self.erased_through) {
            return Err(too_old(&self.cursor()));
        }
        self.seq = page.last().map_or(through, |stored| stored.seq);
        let encode = |it: lev_store::Stored| {
            Encoded::new(Some(self.cursor_at(it.seq)), &it.run, it.at_ms, it.event.published()?)
        };
        Ok(page.into_iter().filter_map(encode).collect())
    }
}

fn too_old(cursor: &Cursor) -> Error {
    Error::new(ErrorCode::BadCursor, format!("events after cursor {cursor} have been removed, with their runs"))
        .with_hint("start again from cursor 0")
}

async fn send(outbox: &Outbox, id: &Option<Value>, events: &[Encoded], tap: &mut Option<Tap>) -> Result<(), Error> {
    let mut sending = std::pin::pin!(outbox.send_events(id.as_ref(), events));
    if let Ok(sent) = tokio::time::timeout(PATIENCE, &mut sending).await {
        return sent;
    }
    *tap = None;
    sending.await
}
