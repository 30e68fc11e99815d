//! Turns the bytes of a streamed reply into a [`Reply`].
//!
//! Invariant: a stream that ends before its stop reason gives no reply at all.

pub(crate) mod think_tags;

use std::num::NonZeroUsize;

use lev_core::{Failure, FailureKind, Reply, Stop};
use lev_protocol::{MAX_FRAME_BYTES, Usage};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use crate::formats::Format;
use crate::formats::{anthropic, gemini, ollama, openai, responses};
use crate::rejection::Rejection;
use think_tags::Splitter;

/// The limit on all the events of one reply, which stops a server that never ends it.
const MAX_STREAM_BYTES: usize = 256 << 20;
const MAX_STRAY_BYTES: usize = 16 << 10;
const LARGE_EVENT: &str = "an event over the limit of 32 MiB";
/// The stop reason of what had come of a reply when its stream ended too soon.
pub(crate) const BROKEN_OFF: Stop = Stop::Cancelled;

/// A piece of a reply, as it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Thinking(&'a str),
}

pub(crate) type Sink<'a> = &'a mut (dyn FnMut(Piece<'_>) + Send);

pub(crate) enum Flow {
    More,
    /// The provider's last event.
    End,
    Failed(Rejection),
}

enum Assembly {
    Messages(anthropic::Assembly),
    Chat(openai::Assembly),
    Responses(responses::Assembly),
    Gemini(gemini::Assembly),
    Ollama(ollama::Assembly),
}

pub(crate) struct Decoder {
    events: SseDecoder,
    /// The unfinished line of a format that has no events.
    line: Vec<u8>,
    /// What has come since the last event, as far as it could be an error.
    stray: Vec<u8>,
    format: Format,
    assembly: Assembly,
    server: String,
    bytes: usize,
    splitter: Splitter,
    /// It grows with the reply, and not with what only keeps the connection open.
    pub progress: usize,
    pub ended: bool,
}

impl Decoder {
    pub fn new(format: Format, server: String) -> Self {
        let assembly = match format {
            Format::Messages => Assembly::Messages(Default::default()),
            Format::Chat => Assembly::Chat(Default::default()),
            Format::Responses => Assembly::Responses(Default::default()),
            Format::Gemini => Assembly::Gemini(Default::default()),
            Format::Ollama => Assembly::Ollama(Default::default()),
        };
        let events = SseDecoder::with_limit(NonZeroUsize::new(MAX_FRAME_BYTES).expect("the limit is positive"));
        Self {
            events,
            line: Vec::new(),
            stray: Vec::new(),
            format,
            assembly,
            server,
            bytes: 0,
            splitter: Splitter::default(),
            progress: 0,
            ended: false,
        }
    }

    pub fn feed(&mut self, bytes: &[u8], sink: Sink<'_>) -> Result<(), Failure> {
        self.bytes += bytes.len();
        if self.bytes > MAX_STREAM_BYTES {
            return Err(self.too_large("a reply over the limit of 256 MiB"));
        }
        if matches!(self.assembly, Assembly::Ollama(_)) {
            self.feed_lines(bytes, sink)
        } else {
            self.feed_events(bytes, sink)
        }
    }

    fn feed_events(&mut self, mut bytes: &[u8], sink: Sink<'_>) -> Result<(), Failure> {
        while !self.ended {
            let rest = bytes;
            let Some(event) = self.events.next(&mut bytes) else {
                self.stray.extend(rest.iter().take(MAX_STRAY_BYTES - self.stray.len()));
                break;
            };
            self.stray.clear();
            if let SseEvent::Message(event) = event.map_err(|_| self.too_large(LARGE_EVENT))? {
                self.take(&event.event, &event.data, sink)?;
            }
        }
        Ok(())
    }

    fn feed_lines(&mut self, bytes: &[u8], sink: Sink<'_>) -> Result<(), Failure> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.len() > MAX_FRAME_BYTES {
                return Err(self.too_large(LARGE_EVENT));
            }
            if piece.ends_with(b"\n") && !self.ended {
                let line = std::mem::take(&mut self.line);
                self.take("message", &String::from_utf8_lossy(&line), sink)?;
            }
        }
        Ok(())
    }

    fn take(&mut self, kind: &str, data: &str, sink: Sink<'_>) -> Result<(), Failure> {
        if adds_more_than_text(self.format, kind, data) {
            self.progress += 1;
        }
        let (splitter, progress) = (&mut self.splitter, &mut self.progress);
        let sink: Sink<'_> = &mut |piece| {
            let (Piece::Text(text) | Piece::Thinking(text)) = piece;
            *progress += text.len();
            match piece {
                Piece::Text(text) => splitter.push(text, sink),
                Piece::Thinking(_) => sink(piece),
            }
        };
        let flow = match &mut self.assembly {
            _ if data.trim().is_empty() => Ok(Flow::More),
            Assembly::Messages(assembly) => assembly.take(data, sink),
            Assembly::Chat(assembly) => assembly.take(data, sink),
            Assembly::Responses(assembly) => assembly.take(data, sink),
            Assembly::Gemini(assembly) => assembly.take(data, sink),
            Assembly::Ollama(assembly) => assembly.take(data, sink),
        };
        match flow {
            Ok(Flow::More) => {}
            Ok(Flow::End) => self.ended = true,
            Ok(Flow::Failed(rejection)) => return Err(rejection.failure(&self.server)),
            // An event of a kind that we do not know may hold anything.
            Err(_) if !["message", "error", "content_block", "response."].iter().any(|it| kind.starts_with(it)) => {}
            // Skipping it could drop a piece out of a command.
            Err(error) => return Err(interrupted(format!("{} sent an unreadable event: {error}", self.server))),
        }
        Ok(())
    }

    fn too_large(&self, what: &str) -> Failure {
        Failure::new(FailureKind::Fatal, format!("{} sent {what}", self.server))
    }

    pub fn finish(self) -> Result<(Reply, Usage), Failure> {
        let message = format!("{} ended its stream before the reply was complete", self.server);
        self.finish_or(|| interrupted(message))
    }

    /// `broken` is the failure of an incomplete reply for which the server gave no reason.
    pub fn finish_or(self, broken: impl FnOnce() -> Failure) -> Result<(Reply, Usage), Failure> {
        let (mut reply, usage) = self.assembly.finish();
        if reply.stop != BROKEN_OFF {
            think_tags::separate(&mut reply, self.format);
            return Ok((reply, usage));
        }
        // Gemini ends a stream that fails with a plain error body, outside any event.
        let body: Value = serde_json::from_slice(&self.stray).unwrap_or_default();
        let error = body.get(0).unwrap_or(&body).get("error");
        let failure = error.map_or_else(broken, |error| Rejection::in_stream(error).failure(&self.server));
        Err(Failure { usage: billed(&reply, usage), ..failure })
    }

    /// Adds to `failure` what the reply had used by then.
    pub fn abandon(self, failure: Failure) -> Failure {
        let (reply, usage) = self.assembly.finish();
        Failure { usage: billed(&reply, usage), ..failure }
    }
}

impl Assembly {
    fn finish(self) -> (Reply, Usage) {
        match self {
            Self::Messages(assembly) => assembly.finish(),
            Self::Chat(assembly) => assembly.finish(),
            Self::Responses(assembly) => assembly.finish(),
            Self::Gemini(assembly) => assembly.finish(),
            Self::Ollama(assembly) => assembly.finish(),
        }
    }
}

/// The usage of a reply that broke off, if it had begun. Most servers count the output only at its end.
fn billed(begun: &Reply, reported: Usage) -> Option<Usage> {
    let usage = Usage { completion_tokens: reported.completion_tokens.max(begun.estimate_tokens()), ..reported };
    (usage != Usage::default()).then_some(usage)
}

/// Whether the event takes the reply further, apart from any text or thinking in it.
fn adds_more_than_text(format: Format, kind: &str, data: &str) -> bool {
    let mentions = |words: &[&str]| words.iter().any(|word| kind.starts_with(word) || data.contains(word));
    match format {
        Format::Messages => mentions(&["content_block", "message_"]),
        Format::Responses => mentions(&["response."]),
        Format::Chat | Format::Ollama | Format::Gemini => mentions(&["\"function", "\"reasoning."]),
    }
}

/// What a call would make of a body that comes in these chunks.
pub fn decode<'a>(format: Format, chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<(Reply, Usage), Failure> {
    let mut decoder = Decoder::new(format, "p".into());
    chunks.into_iter().try_for_each(|chunk| decoder.feed(chunk, &mut |_| {}))?;
    decoder.finish()
}

pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn interrupted(message: String) -> Failure {
    Failure::new(FailureKind::Transient { retry_after_ms: None }, message)
}

#[cfg(test)]
mod suite;
#[cfg(test)]
mod tests;
