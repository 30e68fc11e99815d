//! Tasks that bring news from the daemon: one for all runs, and one for the chosen run.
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

/// When it is full the socket is not read, and the daemon lets this subscriber catch up later.
const QUEUED_UPDATES: usize = 256;
/// A daemon that answers and then fails is not asked again at once.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Runs that the cursor only passes over are not replayed.
const SELECTION_DELAY: Duration = Duration::from_millis(40);
/// An inspection may load the whole run, so a burst of events gets one.
const INSPECTION_GAP: Duration = Duration::from_millis(250);

pub enum FeedUpdate {
    /// It replaces all that was known. Both are oldest first.
    Listed(Vec<RunRow>, Vec<InboxItem>),
    Event(Box<WorldEvent>),
    /// Why the daemon is out of reach, or that it no longer is.
    Outage(Option<Error>),
}

pub enum RunFeedUpdate {
    /// The run's events follow, from its first.
    Restarted,
    Event(Box<WorldEvent>),
    CaughtUp,
    Inspected(Inspection),
    Failed(Error),
}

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
    /// Safe to cancel. A feed that has ended stays silent.
    pub async fn next(&mut self) -> T {
        match self.updates.recv().await {
            Some(updates) => updates,
            None => std::future::pending().await,
        }
    }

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
    let mut second = Client::new(passive(link));
    // The newest runs, and every older one that is unfinished.
    let runs =
        |page, count| List { ended_within_secs: (count >= MAX_FINISHED_RUNS).then_some(0), page, ..List::default() };
    let (mut rows, items) = tokio::try_join!(
        client.all_pages(runs, |run| Some(RunRow::from(run))),
        second.all_pages(|page, _| Requests { page }, |request| InboxItem::of(&request)),
    )?;
    rows.reverse();
    let _ = updates.send(FeedUpdate::Listed(rows, items)).await;
    let mut is_connected = follower.is_connected();
    loop {
        let next = tokio::select! {
            update = follower.next() => match update? {
                Update::Event(event, _) if event.cursor.is_some() => FeedUpdate::Event(event),
                Update::Event(..) | Update::CaughtUp(_) => continue,
            },
            Ok(()) = is_connected.changed() => FeedUpdate::Outage((!*is_connected.borrow()).then(not_running)),
        };
        let _ = updates.send(next).await;
    }
}

pub fn one_run(link: &Link, run: RunId) -> Feed<RunFeedUpdate> {
    let (link, (sender, updates)) = (passive(link), mpsc::channel(QUEUED_UPDATES));
    let task = tokio::spawn(async move {
        tokio::time::sleep(SELECTION_DELAY).await;
        loop {
            let changed = Notify::new();
            let error = tokio::select! {
                Err(error) = follow_run(&link, &run, &changed, &sender) => error,
                never = inspect(&link, &run, &changed, &sender) => match never {},
            };
            let may_mend = matches!(error.code, ErrorCode::NoDaemon | ErrorCode::BadCursor);
            if sender.send(RunFeedUpdate::Failed(error)).await.is_err() || !may_mend {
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
        let (next, matters) = match follower.next().await? {
            Update::Event(event, _) => {
                let matters = event.cursor.is_some() && !matches!(event.kind, EventKind::Deleted);
                (RunFeedUpdate::Event(event), is_live && matters)
            }
            Update::CaughtUp(_) => {
                is_live = true;
                (RunFeedUpdate::CaughtUp, true)
            }
        };
        if matters {
            changed.notify_one();
        }
        let _ = updates.send(next).await;
    }
}

async fn inspect(link: &Link, run: &RunId, changed: &Notify, updates: &mpsc::Sender<RunFeedUpdate>) -> Infallible {
    let mut client = Client::new(link.clone());
    loop {
        changed.notified().await;
        let inspected = client.call(Inspect { run: run.to_string(), content: false }).await;
        let _ = updates.send(inspected.map_or_else(RunFeedUpdate::Failed, RunFeedUpdate::Inspected)).await;
        tokio::time::sleep(INSPECTION_GAP).await;
    }
}
