//! Feeds one subscriber: the past from the store, then the present from the bus.
//!
//! Invariant: the store is read up to the very event after which the bus's queue begins, so nothing is sent twice or
//! skipped. Where events have been erased under the cursor, that is an error.

use std::sync::Arc;
use std::time::Duration;

use lev_protocol::{Cursor, Error, ErrorCode, Frame, Subscribe};
use lev_socket::frames::FrameWriter;
use lev_store::{EventFilter, EventReader, Journal};
use serde_json::Value;

use crate::services::Services;
use crate::services::bus::{BusReceiver, EncodedEvent};

/// A subscriber that reads nothing for this long gives up its place on the bus, and with it the events held for it.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// One client's stream of events, and how far it has got.
pub(super) struct Subscription {
    services: Arc<Services>,
    filter: EventFilter,
    /// Every event up to this one has been sent or did not match.
    seq: u64,
    /// What had been erased when it began, which it does not expect.
    erased_through: u64,
}

impl Subscription {
    pub async fn new(services: &Arc<Services>, request: Subscribe) -> Result<Self, Error> {
        let filter = match request.run {
            None => EventFilter::All,
            Some(run) if request.tree => EventFilter::Tree(services.runs.find(run).await?),
            Some(run) => EventFilter::Run(services.runs.find(run).await?),
        };
        let head = services.bus.head();
        let since = request.since.unwrap_or(Cursor { store: None, seq: head });
        if since.seq > head || since.store.as_ref().is_some_and(|store| store != services.store.id()) {
            let message =
                format!("cursor {since} is not in this journal, which ends at {}:{head}", services.store.id());
            return Err(Error::new(ErrorCode::BadCursor, message).with_hint("start again from cursor 0"));
        }
        // A run that can be found has all its events, and nothing is erased after the head.
        let mut erased_through = 0;
        if filter == EventFilter::All && since.seq < head {
            erased_through = services.store.read(|journal| Ok(journal.erased_through(&EventFilter::All)?)).await?;
        }
        if (1..erased_through).contains(&since.seq) {
            return Err(too_old(&since));
        }
        Ok(Self { services: Arc::clone(services), filter, seq: since.seq, erased_through })
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor_at(self.seq)
    }

    fn cursor_at(&self, seq: u64) -> Cursor {
        Cursor { store: Some(Arc::clone(self.services.store.id())), seq }
    }

    /// Runs until the connection fails. `id` is that of the `subscribe` request.
    pub async fn feed(mut self, writer: FrameWriter, id: Option<Value>) {
        if let Err(error) = self.send_forever(&writer, &id).await {
            let _ = writer.reply(id, Err(error)).await;
        }
    }

    async fn send_forever(&mut self, writer: &FrameWriter, id: &Option<Value>) -> Result<(), Error> {
        let mut has_caught_up = false;
        // Each round catches up from the store and then follows the bus, until the subscriber falls behind.
        loop {
            let receiver = self.services.bus.subscribe(self.filter.clone());
            let head = receiver.head;
            let mut receiver = Some(receiver);
            self.catch_up(head, writer, id, &mut receiver).await?;

            if !has_caught_up {
                has_caught_up = true;
                writer.send(Frame { id: id.clone(), caught_up: Some(self.cursor()), ..Frame::default() }).await?;
            }

            while let Some(live) = &mut receiver
                && let Some(events) = live.next().await
            {
                if let Some(seq) = events.iter().rev().find_map(|event| event.seq) {
                    self.seq = seq;
                }
                send(writer, id, &events, &mut receiver).await?;
            }
        }
    }

    /// Sends the stored events up to `head`.
    async fn catch_up(
        &mut self,
        head: u64,
        writer: &FrameWriter,
        id: &Option<Value>,
        receiver: &mut Option<BusReceiver>,
    ) -> Result<(), Error> {
        let mut reader = EventReader::new(self.filter.clone(), self.seq, head);
        while self.seq < head {
            let (advanced, page) = self.next_page(reader, head).await?;
            reader = advanced;
            send(writer, id, &page, receiver).await?;
        }
        Ok(())
    }

    /// Reads a page, and gives the reader back with it.
    async fn next_page(
        &mut self,
        mut reader: EventReader,
        head: u64,
    ) -> Result<(EventReader, Vec<EncodedEvent>), Error> {
        let filter = self.filter.clone();
        let read = move |journal: &Journal| {
            let page = reader.next_page(journal)?;
            Ok((reader, page, journal.erased_through(&filter)?))
        };
        let _catching_up = self.services.bus.catching_up.lock().await;
        let (reader, page, erased_through) = self.services.store.read(read).await?;
        if erased_through > self.seq.max(self.erased_through) {
            return Err(too_old(&self.cursor()));
        }
        self.seq = page.last().map_or(head, |stored| stored.seq);
        let encode = |it: lev_store::StoredEvent| {
            EncodedEvent::new(Some(self.cursor_at(it.seq)), &it.run, it.at_ms, it.event.published()?)
        };
        Ok((reader, page.into_iter().filter_map(encode).collect()))
    }
}

fn too_old(cursor: &Cursor) -> Error {
    Error::new(ErrorCode::BadCursor, format!("events after cursor {cursor} have been removed, with their runs"))
        .with_hint("start again from cursor 0")
}

/// Sends events. If that stalls, the subscriber's place on the bus is given up meanwhile.
async fn send(
    writer: &FrameWriter,
    id: &Option<Value>,
    events: &[EncodedEvent],
    receiver: &mut Option<BusReceiver>,
) -> Result<(), Error> {
    let events: Vec<_> = events.iter().map(|event| &*event.json).collect();
    let mut sending = std::pin::pin!(writer.send_events(id.as_ref(), &events));
    if let Ok(sent) = tokio::time::timeout(STALL_TIMEOUT, &mut sending).await {
        return sent;
    }
    *receiver = None;
    sending.await
}
