//! The events that the subscribers with one filter have yet to read.
//!
//! Invariant: an event is held once, however many wait for it, and only until the last of them has taken it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::EncodedEvent;
use crate::services::threads::locked;

/// Beyond it the oldest events go, and whoever has not read them has fallen behind.
const MAX_HELD_BYTES: usize = 4 << 20;
/// A batch ends with the event that takes it past this size. It is all that a stuck subscriber keeps alive.
const BATCH_BYTES: usize = 16 << 10;

/// A queue of events with many readers, each at its own position.
#[derive(Default)]
pub(super) struct Ring {
    held: Mutex<HeldEvents>,
    filled: Notify,
}

#[derive(Default)]
struct HeldEvents {
    /// Each event with the number of readers that have not taken it.
    events: VecDeque<(EncodedEvent, usize)>,
    /// How many events have gone from the front.
    gone: usize,
    bytes: usize,
    readers: usize,
}

impl HeldEvents {
    /// `is_unwanted` is given the number of readers that have not taken the first event.
    fn drop_front_while(&mut self, is_unwanted: impl Fn(&Self, usize) -> bool) {
        while let Some((event, unread)) = self.events.front()
            && is_unwanted(self, *unread)
        {
            self.bytes -= event.json.get().len();
            self.gone += 1;
            self.events.pop_front();
        }
    }
}

impl Ring {
    pub fn push(&self, event: EncodedEvent) {
        let mut held = locked(&self.held);
        held.drop_front_while(|held, _| held.bytes > MAX_HELD_BYTES);
        held.bytes += event.json.get().len();
        let readers = held.readers;
        held.events.push_back((event, readers));
        drop(held);
        self.filled.notify_waiters();
    }

    /// A reader of all that is pushed from now on. It must [`RingReader::leave`].
    pub fn join(self: &Arc<Self>) -> RingReader {
        let mut held = locked(&self.held);
        held.readers += 1;
        RingReader { ring: Arc::clone(self), position: held.gone + held.events.len() }
    }
}

pub(super) struct RingReader {
    ring: Arc<Ring>,
    position: usize,
}

impl RingReader {
    /// Waits for the next events. `None` if the reader has fallen behind.
    pub async fn next(&mut self) -> Option<Vec<EncodedEvent>> {
        let ring = Arc::clone(&self.ring);
        loop {
            let filled = ring.filled.notified();
            match self.take() {
                Some(batch) if batch.is_empty() => filled.await,
                taken => return taken,
            }
        }
    }

    fn take(&mut self) -> Option<Vec<EncodedEvent>> {
        let mut held = locked(&self.ring.held);
        let first = self.position.checked_sub(held.gone)?;
        let mut batch = Vec::new();
        let mut bytes = 0;
        for (event, unread) in held.events.range_mut(first..) {
            if bytes >= BATCH_BYTES {
                break;
            }
            *unread -= 1;
            bytes += event.json.get().len();
            batch.push(event.clone());
        }
        self.position += batch.len();
        held.drop_front_while(|_, unread| unread == 0);
        Some(batch)
    }

    /// Gives up the events that it has not read. Returns how many readers are left.
    pub fn leave(&mut self) -> usize {
        let mut held = locked(&self.ring.held);
        let first = self.position.saturating_sub(held.gone);
        for (_, unread) in held.events.range_mut(first..) {
            *unread -= 1;
        }
        held.drop_front_while(|_, unread| unread == 0);
        held.readers -= 1;
        held.readers
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_reader_gets_each_event_in_order_or_is_told_that_it_fell_behind(steps in prop::collection::vec((0..8u8, 0..4usize), 1..200)) {
            let texts = [1, 5000, 40_000, 1 << 20].map(|size| Arc::from(serde_json::value::to_raw_value(&"x".repeat(size)).unwrap()));
            let ring = Arc::new(Ring::default());
            let mut pushed = 0;
            let mut readers: Vec<_> = (0..4).map(|_| (ring.join(), 0)).collect();
            for (step, which) in steps {
                if step < 3 {
                    ring.push(EncodedEvent { seq: Some(pushed), json: Arc::clone(&texts[which]) });
                    pushed += 1;
                    prop_assert!(locked(&ring.held).bytes <= MAX_HELD_BYTES + texts[3].get().len());
                    continue;
                }
                let (reader, expected) = &mut readers[which];
                let taken = reader.take();
                let is_leaving = step == 7;
                match taken {
                    Some(batch) if !is_leaving => {
                        prop_assert_eq!(batch.is_empty(), *expected == pushed);
                        for event in batch {
                            prop_assert_eq!(event.seq, Some(*expected));
                            *expected += 1;
                        }
                    }
                    Some(_) | None => {
                        reader.leave();
                        readers[which] = (ring.join(), pushed);
                    }
                }
            }
            let left: Vec<_> = readers.iter_mut().map(|(reader, _)| reader.leave()).collect();
            prop_assert_eq!((left, locked(&ring.held).bytes), (vec![3, 2, 1, 0], 0));
        }
    }
}
