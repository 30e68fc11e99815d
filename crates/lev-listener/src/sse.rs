//! Sends server-sent events, which are written by a task that lasts as long as its reader.
//!
//! Invariant: a full queue holds up only that task. The daemon lets its subscription catch up from the journal. What
//! lies between two flushes leaves in one piece.

use std::convert::Infallible;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::Rejection;

const QUEUED_PIECES: usize = 16;
const KEEP_ALIVE: &str = ":\n\n";
/// The file descriptors that are left for requests that are not streams, such as the results that open streams wait
/// for.
const SPARE_DESCRIPTORS: u64 = 224;

/// Limits the number of open streams to what the process has file descriptors for.
pub struct Streams {
    limit: usize,
    free: Arc<Semaphore>,
    keep_alive: Duration,
}

impl Streams {
    /// A stream that is silent for `keep_alive` gets a comment, so that proxies keep it open.
    pub fn new(keep_alive: Duration) -> Self {
        // Each holds a socket to its reader and one to the daemon.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(4, 10_000) as usize;
        Self { limit, free: Arc::new(Semaphore::new(limit)), keep_alive }
    }

    pub fn count(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    /// Takes a permit for one stream. Call it before anything is stored, so that a refusal changes nothing.
    pub fn reserve(&self) -> Result<StreamPermit, Rejection> {
        let permit = Arc::clone(&self.free).try_acquire_owned().map_err(|_| {
            let why = format!("{} streams are open; try again later, or raise the server's `ulimit -n`", self.limit);
            Rejection::TooManyStreams(why)
        })?;
        Ok(StreamPermit { permit, keep_alive: self.keep_alive })
    }
}

/// The right to answer with a stream.
pub struct StreamPermit {
    permit: OwnedSemaphorePermit,
    keep_alive: Duration,
}

impl StreamPermit {
    /// Runs `write` in a task, and returns the response that carries what it writes.
    pub fn open<F: Future<Output = ()> + Send + 'static>(self, write: impl FnOnce(EventSink) -> F) -> Response {
        let (sender, pieces) = mpsc::channel(QUEUED_PIECES);
        let last = sender.clone().try_reserve_owned().ok();
        let writing = write(EventSink { sender: sender.clone(), unsent: String::new(), last });
        tokio::spawn(async move {
            let _permit = self.permit;
            tokio::select! {
                () = writing => {}
                () = sender.closed() => {}
            }
        });
        let body = body_with_keep_alive(pieces, self.keep_alive);
        // The second header keeps nginx from holding events back.
        ([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], body).into_response()
    }
}

/// A body of these pieces, with an SSE comment after each `period` in which none came.
fn body_with_keep_alive(pieces: mpsc::Receiver<String>, period: Duration) -> Body {
    let interval = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
    let pieces = ReceiverStream::new(pieces).timeout_repeating(interval);
    let pieces = pieces.map(|piece| piece.unwrap_or_else(|_| KEEP_ALIVE.to_owned()));
    Body::from_stream(pieces.map(Ok::<_, Infallible>))
}

/// Collects events and sends them at each flush. No value that it is given may hold a line break, and compact JSON
/// holds none.
pub struct EventSink {
    sender: mpsc::Sender<String>,
    unsent: String,
    /// Room in the queue for what is unsent when the writer ends.
    last: Option<mpsc::OwnedPermit<String>>,
}

impl EventSink {
    /// Adds a field to the next event.
    pub fn field(&mut self, name: &str, value: impl Display) {
        let _ = writeln!(self.unsent, "{name}: {value}");
    }

    pub fn data(&mut self, json: impl Display) {
        self.field("data", json);
        self.unsent.push('\n');
    }

    pub fn named(&mut self, name: &str, json: impl Display) {
        self.field("event", name);
        self.data(json);
    }

    pub async fn flush(&mut self) {
        if !self.unsent.is_empty() {
            // If the reader has gone, the task is about to be dropped.
            let _ = self.sender.send(std::mem::take(&mut self.unsent)).await;
        }
    }
}

impl Drop for EventSink {
    fn drop(&mut self) {
        if let Some(room) = self.last.take() {
            room.send(std::mem::take(&mut self.unsent));
        }
    }
}
