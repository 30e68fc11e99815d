//! Works out what to add to a display that cannot take text back.
//!
//! Deltas may overlap after a reconnection, some may be missed, and a retry writes the reply again.
//!
//! Invariant: no text is shown twice, unless a retry says something else than the attempt before it.

use lev_protocol::{Delta, MessageId};

/// What a display has to add, after a piece of a reply has arrived.
#[derive(Debug, PartialEq, Eq)]
pub enum Addition {
    /// It continues what was shown, and may be empty.
    More(String),
    /// What was shown of this reply is void, and this stands in its place.
    Restart(String),
}

/// Compares what arrives of a reply's text, or of its thinking, with what has been shown of it.
#[derive(Clone, Default)]
pub struct ReplyText {
    message: Option<MessageId>,
    attempt: u32,
    shown: String,
    /// How much of the current attempt has arrived. That much of `shown` agrees with it.
    received_bytes: usize,
}

impl ReplyText {
    /// Takes a streamed piece. One that comes after a gap adds nothing.
    pub fn delta(&mut self, delta: &Delta) -> Addition {
        self.switch_to(delta.message, delta.attempt);
        self.receive(delta.offset, &delta.text)
    }

    /// Takes the committed text, which fills in whatever was missed.
    pub fn whole(&mut self, message: MessageId, attempt: u32, text: &str) -> Addition {
        self.switch_to(message, attempt);
        let addition = self.receive(0, text);
        let has_shown_too_much = self.shown.len() > text.len();
        *self = Self::default();
        if has_shown_too_much { Addition::Restart(text.to_owned()) } else { addition }
    }

    fn switch_to(&mut self, message: MessageId, attempt: u32) {
        if self.message != Some(message) {
            *self = Self { message: Some(message), attempt, ..Self::default() };
        } else if self.attempt != attempt {
            self.attempt = attempt;
            self.received_bytes = 0;
        }
    }

    fn receive(&mut self, offset: usize, text: &str) -> Addition {
        let new = match self.received_bytes.checked_sub(offset) {
            Some(overlap_bytes) => text.get(overlap_bytes..).unwrap_or_default(),
            None => "",
        };

        let from_earlier_attempt = &self.shown[self.received_bytes..];
        let addition = if let Some(more) = new.strip_prefix(from_earlier_attempt) {
            self.shown.push_str(more);
            Addition::More(more.to_owned())
        } else if from_earlier_attempt.starts_with(new) {
            Addition::More(String::new())
        } else {
            self.shown.replace_range(self.received_bytes.., new);
            Addition::Restart(self.shown.clone())
        };
        self.received_bytes += new.len();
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
            let mut tracker = ReplyText::default();
            let mut display = String::new();
            let mut restarts = 0;
            let mut show = |addition| match addition {
                Addition::More(more) => display.push_str(&more),
                Addition::Restart(text) => {
                    display = text;
                    restarts += 1;
                }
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
