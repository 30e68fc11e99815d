//! Turns the bytes of a streamed reply into a [`Reply`].
//!
//! Invariant: a stream that ends before its stop reason gives no reply at all.

use std::num::NonZeroUsize;

use lev_core::{Failure, FailureKind, Reply};
use lev_protocol::{MAX_FRAME_BYTES, Usage};
use sse_core::{SseDecoder, SseEvent};

use crate::catalog::Dialect;
use crate::failure::Rejection;
use crate::{anthropic, openai};

/// The limit on all the events of one reply, which stops a server that never ends it.
const MAX_STREAM_BYTES: usize = 256 << 20;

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

enum Format {
    Anthropic(anthropic::Assembly),
    Openai(openai::Assembly),
}

pub(crate) struct Decoder {
    events: SseDecoder,
    format: Format,
    server: String,
    bytes: usize,
    pub ended: bool,
}

impl Decoder {
    pub fn new(dialect: Dialect, server: String) -> Self {
        let format = if dialect == Dialect::Anthropic {
            Format::Anthropic(anthropic::Assembly::default())
        } else {
            Format::Openai(openai::Assembly::default())
        };
        let events = SseDecoder::with_limit(NonZeroUsize::new(MAX_FRAME_BYTES).expect("the limit is positive"));
        Self { events, format, server, bytes: 0, ended: false }
    }

    pub fn feed(&mut self, mut bytes: &[u8], sink: Sink<'_>) -> Result<(), Failure> {
        let too_large = |what| Failure::new(FailureKind::Fatal, format!("{} sent {what}", self.server));
        self.bytes += bytes.len();
        if self.bytes > MAX_STREAM_BYTES {
            return Err(too_large("a reply over the limit of 256 MiB"));
        }
        while !self.ended
            && let Some(event) = self.events.next(&mut bytes)
        {
            let SseEvent::Message(event) = event.map_err(|_| too_large("an event over the limit of 32 MiB"))? else {
                continue;
            };
            let flow = match &mut self.format {
                _ if event.data.trim().is_empty() => Ok(Flow::More),
                Format::Anthropic(assembly) => assembly.take(&event.data, sink),
                Format::Openai(assembly) => assembly.take(&event.data, sink),
            };
            match flow {
                Ok(Flow::More) => {}
                Ok(Flow::End) => self.ended = true,
                Ok(Flow::Failed(rejection)) => return Err(rejection.failure(&self.server)),
                // An event of a kind that we do not know may hold anything.
                Err(_)
                    if !["message", "error"].contains(&&*event.event) && !event.event.starts_with("content_block") => {}
                // Skipping it could drop a piece out of a command.
                Err(error) => return Err(interrupted(format!("{} sent an unreadable event: {error}", self.server))),
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(Reply, Usage), Failure> {
        let reply = match self.format {
            Format::Anthropic(assembly) => assembly.finish(),
            Format::Openai(assembly) => assembly.finish(),
        };
        reply.ok_or_else(|| interrupted(format!("{} ended its stream before the reply was complete", self.server)))
    }
}

pub(crate) fn interrupted(message: String) -> Failure {
    Failure::new(FailureKind::Transient { retry_after_ms: None }, message)
}

#[cfg(test)]
mod tests;
