//! Works out what to add to a display that cannot take text back.
//!
//! Deltas may overlap after a reconnection, some may be missed, and a retry writes the reply again.
//!
//! Invariant: no text is shown twice, unless a retry says something else than the attempt before it.

use lev_protocol::{Delta, MessageId};

#[derive(Debug, PartialEq, Eq)]
pub enum Addition {
    /// It continues what was shown, and may be empty.
    More(String),
    /// What was shown of this reply is void, and this stands in its place.
    Restart(String),
}

/// One for a run's text and one for its thinking.
#[derive(Default)]
pub struct ReplyText {
    key: Option<(MessageId, u32)>,
    shown: String,
    /// How much of the current attempt has arrived. That much of `shown` agrees with it.
    received: usize,
}

impl ReplyText {
    pub fn delta(&mut self, delta: &Delta) -> Addition {
        self.take(delta.message, delta.attempt, delta.offset, &delta.text)
    }

    /// Takes the committed text, which fills in whatever was missed.
    pub fn whole(&mut self, message: MessageId, attempt: u32, text: &str) -> Addition {
        let addition = self.take(message, attempt, 0, text);
        let was_longer = std::mem::take(self).shown.len() > text.len();
        if was_longer { Addition::Restart(text.to_owned()) } else { addition }
    }

    fn take(&mut self, message: MessageId, attempt: u32, offset: usize, text: &str) -> Addition {
        match self.key.replace((message, attempt)) {
            Some(key) if key == (message, attempt) => {}
            Some((earlier, _)) if earlier == message => self.received = 0,
            _ => (self.shown, self.received) = (String::new(), 0),
        }
        let new = self.received.checked_sub(offset).and_then(|known| text.get(known..)).unwrap_or_default();
        let ahead = &self.shown[self.received..];
        let more = new.strip_prefix(ahead).or(ahead.starts_with(new).then_some(""));
        let addition = if let Some(more) = more {
            self.shown.push_str(more);
            Addition::More(more.to_owned())
        } else {
            self.shown.replace_range(self.received.., new);
            Addition::Restart(self.shown.clone())
        };
        self.received += new.len();
        addition
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn the_display_ends_with_the_committed_text(
            attempts in prop::collection::vec(prop::collection::vec(("[aé]{1,3}", 0..3usize), 0..6), 1..4),
        ) {
            let (mut tracker, mut display, mut restarts) = (ReplyText::default(), String::new(), 0);
            let mut show = |addition| match addition {
                Addition::More(more) => display.push_str(&more),
                Addition::Restart(text) => (display, restarts) = (text, restarts + 1),
            };
            let texts: Vec<String> = attempts.iter().map(|pieces| pieces.iter().map(|it| &*it.0).collect()).collect();
            for (pieces, attempt) in attempts.iter().zip(1..) {
                let mut offset = 0;
                for (text, copies) in pieces {
                    for _ in 0..*copies {
                        show(tracker.delta(&Delta { message: MessageId(2), attempt, offset, text: text.clone() }));
                    }
                    offset += text.len();
                }
            }
            let last = texts.last().unwrap();
            show(tracker.whole(MessageId(2), attempts.len() as u32, last));
            prop_assert_eq!(&display, last);
            prop_assert!(restarts == 0 || texts.iter().any(|text| !last.starts_with(text)));
        }
    }
}
