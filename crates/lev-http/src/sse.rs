//! Server-sent events, written by a task that lasts as long as its reader.
//!
//! Invariant: a full queue holds up only that task. The daemon lets its subscription catch up from the journal.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::App;

const QUEUED_EVENTS: usize = 16;

pub struct Sink(mpsc::Sender<Result<Event, Infallible>>);

impl Sink {
    pub async fn send(&self, event: Event) {
        // If the reader has gone, the task is about to be dropped.
        let _ = self.0.send(Ok(event)).await;
    }

    pub async fn data(&self, data: Value) {
        self.send(Event::default().data(data.to_string())).await;
    }

    pub async fn named(&self, name: &str, data: Value) {
        self.send(Event::default().event(name).data(data.to_string())).await;
    }
}

pub fn stream<F: Future<Output = ()> + Send + 'static>(app: &App, write: impl FnOnce(Sink) -> F) -> Response {
    let (sender, events) = mpsc::channel(QUEUED_EVENTS);
    let writing = write(Sink(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            () = writing => {}
            () = sender.closed() => {}
        }
    });
    let keep_alive = KeepAlive::new().interval(Duration::from_secs_f64(app.config.keep_alive_secs));
    // The header keeps nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(ReceiverStream::new(events)).keep_alive(keep_alive)).into_response()
}
