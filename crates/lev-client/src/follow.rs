//! Follows the bus across restarts of the daemon.

use lev_protocol::{Cursor, Error, ErrorCode, Subscribe, Subscribed, WorldEvent};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::Link;
use crate::connection::{Connection, Incoming};

/// When it is full the socket is not read, and the daemon lets this subscriber catch up later.
const QUEUED_UPDATES: usize = 64;

/// What a subscription delivers.
#[derive(Debug)]
pub enum Update {
    /// An event and the JSON that it came as, which may hold more than this build knows.
    Event(Box<WorldEvent>, Box<RawValue>),
    /// The past has been delivered. It comes again after each reconnection.
    CaughtUp(Cursor),
}

impl Update {
    /// Returns `None` for a frame that this build cannot read, which is passed over.
    fn of(frame: Incoming) -> Option<Self> {
        if let Some(json) = frame.event
            && let Ok(event) = serde_json::from_str(json.get())
        {
            return Some(Self::Event(event, json));
        }
        frame.caught_up.map(Self::CaughtUp)
    }

    fn cursor(&self) -> Option<&Cursor> {
        match self {
            Self::Event(event, _) => event.cursor.as_ref(),
            Self::CaughtUp(cursor) => Some(cursor),
        }
    }
}

/// A subscription that goes on from its cursor when the daemon restarts. Dropping it ends the subscription.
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
    /// Subscribes. The subscription stands when this returns.
    pub async fn start(link: &Link, mut request: Subscribe) -> Result<Self, Error> {
        let mut connection = link.connect().await?;
        subscribe(&mut connection, &mut request).await?;

        let link = link.clone();
        let (sender, updates) = mpsc::channel(QUEUED_UPDATES);
        let (state, is_connected) = watch::channel(true);
        let task = tokio::spawn(async move {
            if let Err(error) = relay(&link, connection, request, &sender, &state).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Self { updates, is_connected, task })
    }

    /// A flag that is false while the daemon is waited for.
    pub fn is_connected(&self) -> watch::Receiver<bool> {
        self.is_connected.clone()
    }

    /// The next update. It is safe to cancel, and after an error there are no more.
    pub async fn next(&mut self) -> Result<Update, Error> {
        self.updates.recv().await.unwrap_or_else(|| Err(Error::new(ErrorCode::NoDaemon, "the subscription has ended")))
    }
}

async fn subscribe(connection: &mut Connection, request: &mut Subscribe) -> Result<(), Error> {
    let subscribed: Subscribed = connection.request(&request.clone().into()).await?;
    request.since = Some(subscribed.cursor);
    Ok(())
}

/// Subscribes on a new connection. A fleet's hub is asked again for as long as its database is away.
async fn resubscribe(link: &Link, mut was_stopped: bool, request: &mut Subscribe) -> Result<Connection, Error> {
    loop {
        let mut connection = link.reconnect(was_stopped).await?;
        match subscribe(&mut connection, request).await {
            Ok(()) => return Ok(connection),
            Err(error) if error.code != ErrorCode::NoDaemon => return Err(error),
            Err(_) if connection.has_refused => tokio::time::sleep(crate::LOOK_AGAIN_AFTER).await,
            Err(_) => was_stopped = connection.was_stopped,
        }
    }
}

/// Passes updates on until no one takes them, and keeps `request` at the latest cursor for a reconnection.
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
                connection = resubscribe(link, connection.was_stopped, &mut request).await?;
                is_connected.send_replace(true);
                continue;
            }
            Err(error) => return Err(error),
        };

        let Some(update) = Update::of(frame) else { continue };
        if let Some(cursor) = update.cursor() {
            request.since = Some(cursor.clone());
        }
        if updates.send(Ok(update)).await.is_err() {
            return Ok(());
        }
    }
}
