//! Feeds one subscriber: the past from the store, then the present from the bus.
//!
//! Invariant: the store is read up to the very event after which the bus's queue begins, so nothing is sent twice or
//! skipped.

use std::sync::Arc;

use lev_protocol::{Cursor, Error, ErrorCode, Frame, Subscribe};
use lev_store::Filter;
use serde_json::Value;

use crate::bus::Encoded;
use crate::connection::Outbox;
use crate::world::World;

pub(crate) struct Subscription {
    world: Arc<World>,
    filter: Filter,
    /// Every event up to this one has been sent or did not match.
    seq: u64,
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
        Ok(Self { world: Arc::clone(world), filter, seq: since.seq })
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
            while self.seq < tap.head {
                let page = self.next_page(tap.head).await?;
                send(outbox, id, &page).await?;
            }
            if !std::mem::replace(&mut announced, true) {
                outbox.send([Frame { id: id.clone(), caught_up: Some(self.cursor()), ..Frame::default() }]).await?;
            }
            while let Some(events) = tap.next().await {
                self.seq = events.iter().rev().find_map(|event| event.seq).unwrap_or(self.seq);
                send(outbox, id, &events).await?;
            }
        }
    }

    async fn next_page(&mut self, through: u64) -> Result<Vec<Encoded>, Error> {
        let (filter, after) = (self.filter.clone(), self.seq);
        let page = self.world.store.read(move |journal| Ok(journal.events(&filter, after, through)?)).await?;
        self.seq = page.last().map_or(through, |stored| stored.seq);
        let encode = |it: lev_store::Stored| {
            Encoded::new(Some(self.cursor_at(it.seq)), &it.run, it.at_ms, it.event.published()?)
        };
        Ok(page.into_iter().filter_map(encode).collect())
    }
}

async fn send(outbox: &Outbox, id: &Option<Value>, events: &[Encoded]) -> Result<(), Error> {
    let frames: Vec<_> =
        events.iter().map(|it| Frame { id: id.clone(), event: Some(&*it.json), ..Frame::default() }).collect();
    outbox.send(frames).await
}
