//! Passes events to subscribers as they happen.
//!
//! Invariant: publishing never waits. A subscriber whose queue is full loses its place here and catches up from the
//! store, so it slows nobody and misses no committed event.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lev_core::Event;
use lev_models::Piece;
use lev_protocol::{CallId, Cursor, Delta, EventKind, MessageId, RunId, WorldEvent};
use lev_store::{Append, Filter};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Notify;

use crate::world::{locked, now_ms};

const MAX_QUEUED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Bus {
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    store: Arc<str>,
    /// The last event that was published.
    head: u64,
    queues: HashMap<Filter, Vec<Arc<Queue>>>,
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

#[derive(Default)]
struct Queue {
    held: Mutex<Held>,
    filled: Notify,
}

#[derive(Default)]
struct Held {
    events: Vec<Encoded>,
    bytes: usize,
    overflowed: bool,
}

impl Queue {
    fn push(&self, event: &Encoded) {
        let mut held = locked(&self.held);
        if held.bytes > MAX_QUEUED_BYTES {
            *held = Held { overflowed: true, ..Held::default() };
        } else if !held.overflowed {
            held.bytes += event.json.get().len();
            held.events.push(event.clone());
        }
        self.filled.notify_one();
    }
}

/// A subscriber's place on the bus. It gets every event after `head`.
pub(crate) struct Tap {
    pub head: u64,
    bus: Arc<Bus>,
    filter: Filter,
    queue: Arc<Queue>,
}

impl Tap {
    /// The next events, or `None` if some were lost to a full queue.
    pub async fn next(&self) -> Option<Vec<Encoded>> {
        loop {
            {
                let mut held = locked(&self.queue.held);
                if held.overflowed {
                    return None;
                }
                if !held.events.is_empty() {
                    return Some(std::mem::take(&mut *held).events);
                }
            }
            self.queue.filled.notified().await;
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let queues = &mut locked(&self.bus.inner).queues;
        if let Some(same_filter) = queues.get_mut(&self.filter) {
            same_filter.retain(|queue| !Arc::ptr_eq(queue, &self.queue));
            if same_filter.is_empty() {
                queues.remove(&self.filter);
            }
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
        let mut queues = filters_for(run, ancestors).filter_map(|filter| self.queues.get(&filter)).flatten().peekable();
        if let Some(event) = queues.peek().and_then(|_| encode()) {
            queues.for_each(|queue| queue.push(&event));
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
        let (mut inner, queue) = (locked(&self.inner), Arc::new(Queue::default()));
        let watched =
            inner.replies.iter().filter(|(run, reply)| filters_for(run, &reply.ancestors).any(|it| it == filter));
        for (run, reply) in watched {
            let pieces = [(&reply.thinking, Piece::Thinking(&reply.thinking)), (&reply.text, Piece::Text(&reply.text))];
            let begun = pieces.into_iter().filter(|(text, _)| !text.is_empty());
            // These do not count toward the bound, or many long replies would overflow every new queue at once.
            locked(&queue.held)
                .events
                .extend(begun.filter_map(|(_, it)| Encoded::new(None, run, now_ms(), delta(reply.key, 0, it))));
        }
        inner.queues.entry(filter.clone()).or_default().push(Arc::clone(&queue));
        Tap { head: inner.head, bus: Arc::clone(self), filter, queue }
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
