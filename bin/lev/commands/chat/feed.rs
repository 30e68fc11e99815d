//! Runs the task that brings a run tree's events, and waits out any absence of the daemon.
//!
//! Invariant: each stored event is passed on once, in order.

use std::convert::Infallible;
use std::time::Duration;

use lev_client::{Follower, Link, Update};
use lev_protocol::{Cursor, Error, ErrorCode, RunId, Subscribe, WorldEvent};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

/// When the queue is full the socket is not read, and the daemon lets this subscriber catch up later.
const QUEUED_UPDATES: usize = 256;
/// The wait after a failure, so that a daemon that answers and then fails is not asked again at once.
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What the feed tells the chat.
pub enum FeedUpdate {
    Event(Box<WorldEvent>),
    /// The past has been delivered. It comes again after each reconnection.
    CaughtUp,
    Disconnected,
    /// The run cannot be followed any more.
    Failed(Error),
}

/// The updates of one run tree. Dropping the feed ends its task.
pub struct Feed {
    updates: mpsc::Receiver<FeedUpdate>,
    task: JoinHandle<()>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Feed {
    pub fn start(link: Link, run: RunId) -> Self {
        let (sender, updates) = mpsc::channel(QUEUED_UPDATES);
        let relay = Relay { link, run, updates: sender, since: Cursor::default(), passed_seq: 0 };
        Self { updates, task: tokio::spawn(relay.run()) }
    }

    /// Waits for the next update, for ever if the feed has ended. It is safe to cancel.
    pub async fn next(&mut self) -> FeedUpdate {
        match self.updates.recv().await {
            Some(update) => update,
            None => std::future::pending().await,
        }
    }
}

/// The task behind a [`Feed`].
struct Relay {
    link: Link,
    run: RunId,
    updates: mpsc::Sender<FeedUpdate>,
    /// Where the next subscription starts.
    since: Cursor,
    /// The number of the last stored event that has been passed on.
    passed_seq: u64,
}

impl Relay {
    async fn run(mut self) {
        loop {
            let Err(error) = self.follow().await;
            if error.code == ErrorCode::NoDaemon {
                self.send(FeedUpdate::Disconnected).await;
                tokio::time::sleep(RETRY_AFTER).await;
                self.link.await_daemon().await;
            } else if error.code == ErrorCode::BadCursor && self.since != Cursor::default() {
                // Another run's events have been removed since the cursor. The start of the journal always works.
                self.since = Cursor::default();
            } else {
                self.send(FeedUpdate::Failed(error)).await;
                return;
            }
        }
    }

    async fn send(&self, update: FeedUpdate) {
        // The task is ended with its receiver.
        let _ = self.updates.send(update).await;
    }

    async fn follow(&mut self) -> Result<Infallible, Error> {
        let request = Subscribe { since: Some(self.since.clone()), run: Some(self.run.to_string()), tree: true };
        let mut follower = Follower::start(&self.link, request).await?;
        let mut connection = follower.is_connected();
        loop {
            tokio::select! {
                biased;
                // A break may be over before it is noticed, so any change counts. `CaughtUp` tells of its end.
                Ok(()) = connection.changed() => self.send(FeedUpdate::Disconnected).await,
                update = follower.next() => self.pass_on(update?).await,
            }
        }
    }

    async fn pass_on(&mut self, update: Update) {
        match update {
            Update::Event(event, _) => {
                if let Some(cursor) = &event.cursor {
                    if cursor.seq <= self.passed_seq {
                        return;
                    }
                    self.reach(cursor.clone());
                }
                self.send(FeedUpdate::Event(event)).await;
            }
            Update::CaughtUp(cursor) => {
                self.reach(cursor);
                self.send(FeedUpdate::CaughtUp).await;
            }
        }
    }

    fn reach(&mut self, cursor: Cursor) {
        self.passed_seq = cursor.seq;
        self.since = cursor;
    }
}
