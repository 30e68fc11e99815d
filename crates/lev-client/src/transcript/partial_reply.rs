//! Turns the deltas of the reply that is being written, and then its committed text, into pieces to show.

use lev_protocol::{Delta, MessageId};

use super::TranscriptUpdate;
use super::reply_text::{Addition, ReplyText};

/// Which of the two parts of a reply some text belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Voice {
    Text,
    Thinking,
}

/// Text of a reply that has not been given out before.
#[derive(Clone, Debug, PartialEq)]
pub struct TextPiece {
    pub voice: Voice,
    pub message: MessageId,
    /// It is empty only in a restart.
    pub text: String,
    /// A retry says something else. What was shown in this voice is void, and `text` stands in its place.
    pub is_restart: bool,
    /// How many restarts this voice has had in this reply, this piece included.
    pub revision: u32,
    /// It comes from the model as it writes, and not from the committed reply.
    pub is_streamed: bool,
}

/// What has been given out of the reply that is being written.
#[derive(Clone, Default)]
pub(super) struct PartialReply {
    text: VoiceState,
    thinking: VoiceState,
}

#[derive(Clone, Default)]
struct VoiceState {
    shown: ReplyText,
    revision: u32,
}

impl PartialReply {
    pub fn stream(&mut self, voice: Voice, delta: &Delta) -> Option<TranscriptUpdate> {
        let addition = self.state(voice).shown.delta(delta);
        let piece = self.piece(voice, delta.message, addition)?;
        Some(TranscriptUpdate::Text(TextPiece { is_streamed: true, ..piece }))
    }

    pub fn complete(&mut self, voice: Voice, message: MessageId, attempt: u32, text: &str) -> Option<TranscriptUpdate> {
        let addition = self.state(voice).shown.whole(message, attempt, text);
        self.piece(voice, message, addition).map(TranscriptUpdate::Text)
    }

    pub fn text_revision(&self) -> u32 {
        self.text.revision
    }

    fn state(&mut self, voice: Voice) -> &mut VoiceState {
        match voice {
            Voice::Text => &mut self.text,
            Voice::Thinking => &mut self.thinking,
        }
    }

    fn piece(&mut self, voice: Voice, message: MessageId, addition: Addition) -> Option<TextPiece> {
        let state = self.state(voice);
        let is_restart = matches!(addition, Addition::Restart(_));
        let text = match addition {
            Addition::More(text) if text.is_empty() => return None,
            Addition::More(text) => text,
            Addition::Restart(text) => {
                state.revision += 1;
                text
            }
        };
        Some(TextPiece { voice, message, text, is_restart, revision: state.revision, is_streamed: false })
    }
}
