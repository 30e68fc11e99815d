//! Passes events to subscribers as they happen.
//!
//! Invariant: publishing never waits. A subscriber that falls too far behind loses its place here and catches up from
//! the store, so it slows nobody and misses no committed event.

mod ring;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lev_core::Event;
use lev_models::ReplyDelta;
use lev_protocol::{CallId, Cursor, Delta, EventKind, MessageId, RunId, WorldEvent};
use lev_store::{Append, EventFilter};
use serde_json::value::{RawValue, to_raw_value};

use super::clock::now_ms;
use super::threads::locked;
use ring::{Ring, RingReader};

/// Carries committed events, and the deltas that are never stored, to the subscribers whose filter they match.
#[derive(Default)]
pub(crate) struct Bus {
    state: Mutex<BusState>,
    /// Held for each page that a subscriber reads from the store, so that runs never wait behind many of them.
    pub catching_up: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct BusState {
    store_id: Arc<str>,
    /// The number of the last event that was published.
    head: u64,
    rings: HashMap<EventFilter, Arc<Ring>>,
    /// Replies that are being written, so that a late subscriber gets their beginning.
    replies: HashMap<RunId, LiveReply>,
}

/// One attempt at one reply of a run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ReplyAttempt {
    pub message: MessageId,
    pub attempt: u32,
}

struct LiveReply {
    attempt: ReplyAttempt,
    ancestors: Vec<RunId>,
    text: String,
    thinking: String,
}

/// An event as JSON, written once for all subscribers.
#[derive(Clone)]
pub(crate) struct EncodedEvent {
    /// `None` for an event that is not stored.
    pub seq: Option<u64>,
    pub json: Arc<RawValue>,
}

impl EncodedEvent {
    pub fn new(cursor: Option<Cursor>, run: &RunId, at_ms: i64, kind: EventKind) -> Option<Self> {
        let seq = cursor.as_ref().map(|cursor| cursor.seq);
        match to_raw_value(&WorldEvent { seq, cursor, run_id: run.clone(), at_ms, kind }) {
            Ok(json) => Some(Self { seq, json: json.into() }),
            Err(error) => {
                tracing::error!("cannot encode an event: {error}");
                None
            }
        }
    }

    /// A piece of a reply, which starts `offset` bytes into that reply's text or thinking.
    fn delta(
        run: &RunId,
        ReplyAttempt { message, attempt }: ReplyAttempt,
        offset: usize,
        piece: ReplyDelta<'_>,
    ) -> Option<Self> {
        let kind = match piece {
            ReplyDelta::Text(text) => EventKind::TextDelta(Delta { message, attempt, offset, text: text.into() }),
            ReplyDelta::Thinking(text) => {
                EventKind::ThinkingDelta(Delta { message, attempt, offset, text: text.into() })
            }
        };
        Self::new(None, run, now_ms(), kind)
    }
}

/// A subscriber's place on the bus. It gets every event after `head`.
pub(crate) struct BusReceiver {
    pub head: u64,
    bus: Arc<Bus>,
    filter: EventFilter,
    /// The replies that were being written when it came, as far as they had got.
    begun_replies: Vec<EncodedEvent>,
    reader: RingReader,
}

impl BusReceiver {
    /// The next events, or `None` if it fell behind and some were lost.
    pub async fn next(&mut self) -> Option<Vec<EncodedEvent>> {
        if !self.begun_replies.is_empty() {
            return Some(std::mem::take(&mut self.begun_replies));
        }
        self.reader.next().await
    }
}

impl Drop for BusReceiver {
    fn drop(&mut self) {
        let mut state = locked(&self.bus.state);
        if self.reader.leave() == 0 {
            state.rings.remove(&self.filter);
        }
    }
}

/// Every filter that the run's events match.
fn filters_for<'a>(run: &'a RunId, ancestors: &'a [RunId]) -> impl Iterator<Item = EventFilter> + 'a {
    let trees = ancestors.iter().chain([run]).cloned().map(EventFilter::Tree);
    [EventFilter::All, EventFilter::Run(run.clone())].into_iter().chain(trees)
}

impl BusState {
    /// Gives an event to the run's subscribers. `encode` is called only if there are any.
    fn send(&self, run: &RunId, ancestors: &[RunId], encode: impl FnOnce() -> Option<EncodedEvent>) {
        if self.rings.is_empty() {
            return;
        }
        let mut rings = filters_for(run, ancestors).filter_map(|filter| self.rings.get(&filter)).peekable();
        if rings.peek().is_none() {
            return;
        }
        let Some(event) = encode() else { return };
        for ring in rings {
            ring.push(event.clone());
        }
    }

    /// What has been written so far of each live reply that matches `filter`.
    fn begun_replies(&self, filter: &EventFilter) -> Vec<EncodedEvent> {
        let mut deltas = Vec::new();
        for (run, reply) in &self.replies {
            if !filters_for(run, &reply.ancestors).any(|matched| matched == *filter) {
                continue;
            }
            if !reply.thinking.is_empty() {
                deltas.extend(EncodedEvent::delta(run, reply.attempt, 0, ReplyDelta::Thinking(&reply.thinking)));
            }
            if !reply.text.is_empty() {
                deltas.extend(EncodedEvent::delta(run, reply.attempt, 0, ReplyDelta::Text(&reply.text)));
            }
        }
        deltas
    }

    /// Starts or ends the run's live reply, if the event does.
    fn track_reply(&mut self, append: &Append, event: &Event) {
        let run = &append.summary.run_id;
        if let Event::ReplyStarted { message, attempt, .. } = event
            && *message != lev_core::NO_MESSAGE
        {
            let reply = LiveReply {
                attempt: ReplyAttempt { message: *message, attempt: *attempt },
                ancestors: append.ancestors.clone(),
                text: String::new(),
                thinking: String::new(),
            };
            self.replies.insert(run.clone(), reply);
        } else if let Event::ReplyReceived { .. } | Event::ReplyAbandoned { .. } = event {
            self.replies.remove(run);
        }
    }
}

impl Bus {
    /// Tells the bus where the journal ends, before anything is published.
    pub fn start_at(&self, store_id: &Arc<str>, head: u64) {
        let mut state = locked(&self.state);
        state.store_id = Arc::clone(store_id);
        state.head = head;
    }

    pub fn head(&self) -> u64 {
        locked(&self.state).head
    }

    pub fn subscribe(self: &Arc<Self>, filter: EventFilter) -> BusReceiver {
        let mut state = locked(&self.state);
        let begun_replies = state.begun_replies(&filter);
        let reader = state.rings.entry(filter.clone()).or_default().join();
        BusReceiver { head: state.head, bus: Arc::clone(self), filter, begun_replies, reader }
    }

    /// Publishes committed events. It is called after each commit, in the journal's order.
    pub fn publish(&self, append: &Append, first_seq: u64) {
        let mut state = locked(&self.state);
        let run = &append.summary.run_id;
        for ((at_ms, event), seq) in append.events.iter().zip(first_seq..) {
            state.head = seq;
            state.track_reply(append, event);
            state.send(run, &append.ancestors, || {
                let cursor = Cursor { store: Some(Arc::clone(&state.store_id)), seq };
                EncodedEvent::new(Some(cursor), run, *at_ms, event.published()?)
            });
        }
    }

    /// Publishes a piece of a reply. A piece of an attempt that is over is dropped.
    pub fn publish_delta(&self, run: &RunId, attempt: ReplyAttempt, piece: ReplyDelta<'_>) {
        let mut state = locked(&self.state);
        let Some(reply) = state.replies.get_mut(run).filter(|reply| reply.attempt == attempt) else { return };
        let (whole, text) = match piece {
            ReplyDelta::Text(text) => (&mut reply.text, text),
            ReplyDelta::Thinking(text) => (&mut reply.thinking, text),
        };
        let offset = whole.len();
        whole.push_str(text);
        if !text.is_empty() {
            state.send(run, &state.replies[run].ancestors, || EncodedEvent::delta(run, attempt, offset, piece));
        }
    }

    /// Publishes a piece of a running command's output.
    pub fn publish_output(&self, run: &RunId, ancestors: &[RunId], call: CallId, offset: usize, text: &str) {
        locked(&self.state).send(run, ancestors, || {
            EncodedEvent::new(None, run, now_ms(), EventKind::ToolCallOutput { call, offset, text: text.into() })
        });
    }

    /// Stops the run's reply from growing, and returns the text that subscribers have seen of it.
    pub fn seal_reply(&self, run: &RunId) -> String {
        locked(&self.state).replies.remove(run).map(|reply| reply.text).unwrap_or_default()
    }
}
