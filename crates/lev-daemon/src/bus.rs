//! Passes events to subscribers as they happen.
//!
//! Invariant: publishing never waits. A subscriber that falls too far behind loses its place here and catches up from the
//! store, so it slows nobody and misses no committed event.

mod ring;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lev_core::Event;
use lev_models::Piece;
use lev_protocol::{CallId, Cursor, Delta, EventKind, MessageId, RunId, WorldEvent};
use lev_store::{Append, Filter};
use serde_json::value::{RawValue, to_raw_value};

use crate::world::{locked, now_ms};
use ring::{Reader, Ring};

#[derive(Default)]
pub(crate) struct Bus {
    inner: Mutex<Inner>,
    /// Held for each page that a subscriber reads from the store, so that runs never wait behind many of them.
    pub catching_up: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Inner {
    store: Arc<str>,
    /// The last event that was published.
    head: u64,
    rings: HashMap<Filter, Arc<Ring>>,
    /// Replies that are being written, so that a late subscriber gets their beginning.
    replies: HashMap<RunId, LiveReply>,
}

struct LiveReply {
    key: (MessageId, u32),
    ancestors: Vec<RunId>,
    text: String,
    thinking: String,
}

/// An event as JSON, written once for all subscribers.
#[derive(Clone)]
pub(crate) struct Encoded {
    pub seq: Option<u64>,
    pub json: Arc<RawValue>,
}

impl Encoded {
    pub fn new(cursor: Option<Cursor>, run: &RunId, at_ms: i64, kind: EventKind) -> Option<Self> {
        let seq = cursor.as_ref().map(|cursor| cursor.seq);
        let json = to_raw_value(&WorldEvent { seq, cursor, run_id: run.clone(), at_ms, kind });
        Some(Self {
            seq,
            json: json.inspect_err(|error| tracing::error!("cannot encode an event: {error}")).ok()?.into(),
        })
    }
}

/// A subscriber's place on the bus. It gets every event after `head`.
pub(crate) struct Tap {
    pub head: u64,
    bus: Arc<Bus>,
    filter: Filter,
    /// The replies that were being written when it came, as far as they had got.
    begun: Vec<Encoded>,
    reader: Reader,
}

impl Tap {
    /// The next events, or `None` if it fell behind and some were lost.
    pub async fn next(&mut self) -> Option<Vec<Encoded>> {
        if self.begun.is_empty() { self.reader.next().await } else { Some(std::mem::take(&mut self.begun)) }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut inner = locked(&self.bus.inner);
        if self.reader.leave() == 0 {
            inner.rings.remove(&self.filter);
        }
    }
}

fn filters_for<'a>(run: &'a RunId, ancestors: &'a [RunId]) -> impl Iterator<Item = Filter> + 'a {
    let trees = ancestors.iter().chain([run]).cloned().map(Filter::Tree);
    [Filter::All, Filter::Run(run.clone())].into_iter().chain(trees)
}

fn delta((message, attempt): (MessageId, u32), offset: usize, piece: Piece<'_>) -> EventKind {
    match piece {
        Piece::Text(text) => EventKind::TextDelta(Delta { message, attempt, offset, text: text.into() }),
        Piece::Thinking(text) => EventKind::ThinkingDelta(Delta { message, attempt, offset, text: text.into() }),
    }
}

impl Inner {
    /// `encode` is called only if someone listens.
    fn send(&self, run: &RunId, ancestors: &[RunId], encode: impl FnOnce() -> Option<Encoded>) {
        if self.rings.is_empty() {
            return;
        }
        let mut rings = filters_for(run, ancestors).filter_map(|filter| self.rings.get(&filter)).peekable();
        if let Some(event) = rings.peek().and_then(|_| encode()) {
            rings.for_each(|ring| ring.push(event.clone()));
        }
    }
}

impl Bus {
    pub fn start_at(&self, store: &Arc<str>, head: u64) {
        let mut inner = locked(&self.inner);
        (inner.store, inner.head) = (Arc::clone(store), head);
    }

    pub fn head(&self) -> u64 {
        locked(&self.inner).head
    }

    pub fn tap(self: &Arc<Self>, filter: Filter) -> Tap {
        let (mut inner, mut begun) = (locked(&self.inner), Vec::new());
        let watched =
            inner.replies.iter().filter(|(run, reply)| filters_for(run, &reply.ancestors).any(|it| it == filter));
        for (run, reply) in watched {
            let pieces = [(&reply.thinking, Piece::Thinking(&reply.thinking)), (&reply.text, Piece::Text(&reply.text))];
            let written = pieces.into_iter().filter(|(text, _)| !text.is_empty());
            begun.extend(written.filter_map(|(_, it)| Encoded::new(None, run, now_ms(), delta(reply.key, 0, it))));
        }
        let reader = inner.rings.entry(filter.clone()).or_default().join();
        Tap { head: inner.head, bus: Arc::clone(self), filter, begun, reader }
    }

    /// Called after each commit, in journal order.
    pub fn publish(&self, append: &Append, first_seq: u64) {
        let (mut inner, run) = (locked(&self.inner), &append.summary.run_id);
        for ((at_ms, event), seq) in append.events.iter().zip(first_seq..) {
            inner.head = seq;
            if let Event::ReplyStarted { message, attempt, .. } = event
                && *message != lev_core::NO_MESSAGE
            {
                let (key, ancestors) = ((*message, *attempt), append.ancestors.clone());
                inner
                    .replies
                    .insert(run.clone(), LiveReply { key, ancestors, text: String::new(), thinking: String::new() });
            } else if let Event::ReplyReceived { .. } | Event::ReplyAbandoned { .. } = event {
                inner.replies.remove(run);
            }
            let cursor = || Some(Cursor { store: Some(Arc::clone(&inner.store)), seq });
            inner.send(run, &append.ancestors, || Encoded::new(cursor(), run, *at_ms, event.published()?));
        }
    }

    /// A piece of an attempt that is over is dropped.
    pub fn publish_piece(&self, run: &RunId, key: (MessageId, u32), piece: Piece<'_>) {
        let mut inner = locked(&self.inner);
        let Some(reply) = inner.replies.get_mut(run).filter(|reply| reply.key == key) else { return };
        let (whole, text) = match piece {
            Piece::Text(text) => (&mut reply.text, text),
            Piece::Thinking(text) => (&mut reply.thinking, text),
        };
        let offset = whole.len();
        whole.push_str(text);
        if !text.is_empty() {
            inner.send(run, &inner.replies[run].ancestors, || {
                Encoded::new(None, run, now_ms(), delta(key, offset, piece))
            });
        }
    }

    pub fn publish_output(&self, run: &RunId, ancestors: &[RunId], call: CallId, offset: usize, text: &str) {
        let kind = || EventKind::ToolCallOutput { call, offset, text: text.into() };
        locked(&self.inner).send(run, ancestors, || Encoded::new(None, run, now_ms(), kind()));
    }

    /// Stops the run's reply from growing, and returns the text that subscribers have seen of it.
    pub fn seal_reply(&self, run: &RunId) -> String {
        locked(&self.inner).replies.remove(run).map(|reply| reply.text).unwrap_or_default()
    }
}
