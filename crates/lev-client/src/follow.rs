//! Follows the bus across restarts of the daemon.

use lev_protocol::{Cursor, EndReason, Error, ErrorCode, EventKind, MessageId, Subscribe, Subscribed, WorldEvent};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::Link;
use crate::connection::Connection;

/// When it is full the socket is not read, and the daemon lets this subscriber catch up later.
const QUEUED_UPDATES: usize = 64;

#[derive(Debug)]
pub enum Update {
    /// With the JSON that it came as, which may hold more than this build knows.
    Event(Box<WorldEvent>, Box<RawValue>),
    /// The past has been delivered. It comes again after each reconnection.
    CaughtUp(Cursor),
}

pub struct Follower {
    updates: mpsc::Receiver<Result<Update, Error>>,
    is_connected: watch::Receiver<bool>,
    task: JoinHandle<()>,
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Follower {
    /// The subscription stands when this returns.
    pub async fn start(link: &Link, mut request: Subscribe) -> Result<Self, Error> {
        let mut connection = link.connect().await?;
        subscribe(&mut connection, &mut request).await?;
        let (link, (sender, updates)) = (link.clone(), mpsc::channel(QUEUED_UPDATES));
        let (state, is_connected) = watch::channel(true);
        let task = tokio::spawn(async move {
            if let Err(error) = relay(&link, connection, request, &sender, &state).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Self { updates, is_connected, task })
    }

    /// It turns false while the daemon is waited for.
    pub fn is_connected(&self) -> watch::Receiver<bool> {
        self.is_connected.clone()
    }

    /// Safe to cancel. After an error there are no more updates.
    pub async fn next(&mut self) -> Result<Update, Error> {
        self.updates.recv().await.unwrap_or_else(|| Err(Error::new(ErrorCode::NoDaemon, "the subscription has ended")))
    }
}

async fn subscribe(connection: &mut Connection, request: &mut Subscribe) -> Result<(), Error> {
    request.since = Some(connection.request::<Subscribed>(&request.clone().into()).await?.cursor);
    Ok(())
}

async fn relay(
    link: &Link,
    mut connection: Connection,
    mut request: Subscribe,
    updates: &mpsc::Sender<Result<Update, Error>>,
    is_connected: &watch::Sender<bool>,
) -> Result<(), Error> {
    loop {
        let frame = match connection.next().await {
            Ok(frame) => frame,
            Err(error) if error.code == ErrorCode::NoDaemon => {
                is_connected.send_replace(false);
                connection = link.reconnect(connection.was_stopped).await?;
                is_connected.send_replace(true);
                match subscribe(&mut connection, &mut request).await {
                    Err(error) if error.code != ErrorCode::NoDaemon => return Err(error),
                    _ => continue,
                }
            }
            Err(error) => return Err(error),
        };
        let event =
            frame.event.and_then(|json| Some((serde_json::from_str::<Box<WorldEvent>>(json.get()).ok()?, json)));
        let (cursor, update) = match (event, frame.caught_up) {
            (Some((event, json)), _) => (event.cursor.clone(), Update::Event(event, json)),
            (None, Some(cursor)) => (Some(cursor.clone()), Update::CaughtUp(cursor)),
            (None, None) => continue,
        };
        request.since = cursor.or(request.since.take());
        if updates.send(Ok(update)).await.is_err() {
            return Ok(());
        }
    }
}

/// Finds the end of the turn that answers one message, among a run's events.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    message: MessageId,
    queued: bool,
    delivered: bool,
}

impl Turn {
    pub fn of(message: MessageId) -> Self {
        Self { message, queued: false, delivered: false }
    }

    /// The turn that is going on now.
    pub fn under_way() -> Self {
        Self { message: MessageId(0), queued: true, delivered: true }
    }

    /// Waits instead for a later message that is already queued.
    #[must_use]
    pub fn extended_to(self, message: MessageId) -> Self {
        Self { message, delivered: false, ..self }
    }

    pub fn has_begun(&self) -> bool {
        self.queued
    }

    /// Whether `event` ends the turn. A turn that fails with the message unread is followed by one that reads it.
    pub fn ends_with(&mut self, event: &EventKind) -> bool {
        self.queued |= matches!(event, EventKind::MessageQueued { message, .. } if *message == self.message);
        self.delivered |= matches!(event, EventKind::MessageDelivered { message } if *message == self.message);
        let EventKind::Completed { reason, .. } = event else { return false };
        self.delivered || (self.queued && *reason == EndReason::Cancelled)
    }
}
