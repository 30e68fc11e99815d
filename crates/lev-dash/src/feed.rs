//! Runs the tasks that bring updates from the daemon: one for all runs, and one for the selected run.
//!
//! Invariant: the subscription stands before the lists are read, so an event may repeat what they say but none is
//! missed.

use std::convert::Infallible;
use std::time::Duration;

use lev_client::{Client, Follower, Link, Update, not_running};
use lev_protocol::{
    Cursor, Error, ErrorCode, EventKind, Inspect, Inspection, List, Requests, RunId, Status, Subscribe, WorldEvent,
};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use crate::inbox::InboxItem;
use crate::runs::{MAX_FINISHED_RUNS, RunRow};

/// The length of a feed's queue. When it is full the socket is not read, and the daemon lets this subscriber catch up
/// later.
const QUEUED_UPDATES: usize = 256;
/// The wait after a failure, so that a daemon that answers and then fails is not asked again at once.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The wait before a run is followed, so that runs that the cursor only passes over are not replayed.
const SELECTION_DELAY: Duration = Duration::from_millis(40);
/// The least time between inspections. One may load the whole run, so a burst of events gets only one.
const INSPECTION_GAP: Duration = Duration::from_millis(250);

/// An update from the feed of all runs.
pub enum FeedUpdate {
    /// The runs and the open requests, each oldest first. They replace all that was known.
    Listed(Vec<RunRow>, Vec<InboxItem>),
    Event(Box<WorldEvent>),
    /// Why the daemon is out of reach, or that it no longer is.
    Outage(Option<Error>),
}

/// An update from the feed of the selected run.
pub enum RunFeedUpdate {
    /// The run's events follow, from its first.
    Restarted,
    Event(Box<WorldEvent>),
    CaughtUp,
    Inspected(Inspection),
    Failed(Error),
}

/// The updates of one task, which ends when the feed is dropped.
pub struct Feed<T> {
    updates: mpsc::Receiver<T>,
    task: JoinHandle<()>,
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T> Feed<T> {
    /// Waits for the next update, for ever if the feed has ended. It is safe to cancel.
    pub async fn next(&mut self) -> T {
        match self.updates.recv().await {
            Some(update) => update,
            None => std::future::pending().await,
        }
    }

    /// Waits for the next update, for ever if there is no feed.
    pub async fn next_of(feed: &mut Option<Self>) -> T {
        match feed {
            Some(feed) => feed.next().await,
            None => std::future::pending().await,
        }
    }
}

/// A link that does not undo a `lev daemon stop`.
pub fn passive(link: &Link) -> Link {
    Link { may_start: false, ..link.clone() }
}

/// Starts the feed of all runs: a listing, and then their stored events. It starts again after an outage.
pub fn all_runs(link: Link) -> Feed<FeedUpdate> {
    let (sender, updates) = mpsc::channel(QUEUED_UPDATES);
    let task = tokio::spawn(async move {
        loop {
            let Err(error) = follow_all_runs(&link, &sender).await;
            // Events that were still to come have been pruned. That is no outage: the lists are simply read again.
            if error.code != ErrorCode::BadCursor {
                let _ = sender.send(FeedUpdate::Outage(Some(error))).await;
                tokio::time::sleep(RETRY_AFTER).await;
                link.await_daemon().await;
            }
        }
    });
    Feed { updates, task }
}

async fn follow_all_runs(link: &Link, updates: &mpsc::Sender<FeedUpdate>) -> Result<Infallible, Error> {
    let mut client = Client::new(passive(link));
    client.call(Status {}).await?;
    let mut follower = Follower::start(link, Subscribe::default()).await?;
    let listing = list_all(&mut client, link).await?;
    let _ = updates.send(listing).await;
    let mut is_connected = follower.is_connected();
    loop {
        let next = tokio::select! {
            update = follower.next() => match update? {
                Update::Event(event, _) if event.cursor.is_some() => FeedUpdate::Event(event),
                Update::Event(..) | Update::CaughtUp(_) => continue,
            },
            Ok(()) = is_connected.changed() => {
                let outage = if *is_connected.borrow() { None } else { Some(not_running()) };
                FeedUpdate::Outage(outage)
            }
        };
        let _ = updates.send(next).await;
    }
}

/// Lists the runs, and at the same time the open requests on a second connection.
async fn list_all(client: &mut Client, link: &Link) -> Result<FeedUpdate, Error> {
    let mut requests_client = Client::new(passive(link));
    // The listing holds the newest runs, and every older one that is unfinished.
    let page_of_runs = |page, listed_count| {
        let ended_within_secs = if listed_count >= MAX_FINISHED_RUNS { Some(0) } else { None };
        List { ended_within_secs, page, ..List::default() }
    };
    let (mut rows, items) = tokio::try_join!(
        client.all_pages(page_of_runs, |run| Some(RunRow::from(run))),
        requests_client.all_pages(|page, _| Requests { page }, |request| InboxItem::of(&request)),
    )?;
    rows.reverse();
    Ok(FeedUpdate::Listed(rows, items))
}

/// Starts the feed of one run: its events from the first, and an inspection after they change it.
pub fn one_run(link: &Link, run: RunId) -> Feed<RunFeedUpdate> {
    let link = passive(link);
    let (sender, updates) = mpsc::channel(QUEUED_UPDATES);
    let task = tokio::spawn(async move {
        tokio::time::sleep(SELECTION_DELAY).await;
        loop {
            let changed = Notify::new();
            let error = tokio::select! {
                Err(error) = follow_run(&link, &run, &changed, &sender) => error,
                never = inspect(&link, &run, &changed, &sender) => match never {},
            };
            let is_temporary = matches!(error.code, ErrorCode::NoDaemon | ErrorCode::BadCursor);
            if sender.send(RunFeedUpdate::Failed(error)).await.is_err() || !is_temporary {
                return;
            }
            tokio::time::sleep(RETRY_AFTER).await;
            link.await_daemon().await;
        }
    });
    Feed { updates, task }
}

async fn follow_run(
    link: &Link,
    run: &RunId,
    changed: &Notify,
    updates: &mpsc::Sender<RunFeedUpdate>,
) -> Result<Infallible, Error> {
    let request = Subscribe { since: Some(Cursor::default()), run: Some(run.to_string()), tree: false };
    let mut follower = Follower::start(link, request).await?;
    let _ = updates.send(RunFeedUpdate::Restarted).await;
    let mut is_live = false;
    loop {
        let next = match follower.next().await? {
            Update::Event(event, _) => {
                let is_stored = event.cursor.is_some();
                if is_live && is_stored && !matches!(event.kind, EventKind::Deleted) {
                    changed.notify_one();
                }
                RunFeedUpdate::Event(event)
            }
            Update::CaughtUp(_) => {
                is_live = true;
                changed.notify_one();
                RunFeedUpdate::CaughtUp
            }
        };
        let _ = updates.send(next).await;
    }
}

async fn inspect(link: &Link, run: &RunId, changed: &Notify, updates: &mpsc::Sender<RunFeedUpdate>) -> Infallible {
    let mut client = Client::new(link.clone());
    loop {
        changed.notified().await;
        let update = match client.call(Inspect { run: run.to_string(), content: false }).await {
            Ok(inspection) => RunFeedUpdate::Inspected(inspection),
            Err(error) => RunFeedUpdate::Failed(error),
        };
        let _ = updates.send(update).await;
        tokio::time::sleep(INSPECTION_GAP).await;
    }
}
