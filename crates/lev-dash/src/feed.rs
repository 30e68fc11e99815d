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

use crate::inbox::Item;
use crate::runs::{MAX_FINISHED_RUNS, Row};

/// When it is full the socket is not read, and the daemon lets this subscriber catch up later.
const QUEUED_NEWS: usize = 256;
/// A daemon that answers and then fails is not asked again at once.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Runs that the cursor only passes over are not replayed.
const LINGER: Duration = Duration::from_millis(40);
/// An inspection may load the whole run, so a burst of events gets one.
const INSPECTION_GAP: Duration = Duration::from_millis(250);

pub enum News {
    /// It replaces all that was known. Both are oldest first.
    Listed(Vec<Row>, Vec<Item>),
    Event(Box<WorldEvent>),
    /// Why the daemon is out of reach, or that it no longer is.
    Outage(Option<Error>),
}

pub enum RunNews {
    /// The run's events follow, from its first.
    Begun,
    Event(Box<WorldEvent>),
    CaughtUp,
    Inspected(Inspection),
    Lost(Error),
}

pub struct Feed<T> {
    news: mpsc::Receiver<T>,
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
        match self.news.recv().await {
            Some(news) => news,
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

pub fn world(link: Link) -> Feed<News> {
    let (sender, news) = mpsc::channel(QUEUED_NEWS);
    let task = tokio::spawn(async move {
        loop {
            let Err(error) = follow_world(&link, &sender).await;
            // Events that were still to come have been pruned. That is no outage: the lists are simply read again.
            if error.code != ErrorCode::BadCursor {
                let _ = sender.send(News::Outage(Some(error))).await;
                tokio::time::sleep(RETRY_AFTER).await;
                link.await_daemon().await;
            }
        }
    });
    Feed { news, task }
}

async fn follow_world(link: &Link, news: &mpsc::Sender<News>) -> Result<Infallible, Error> {
    let mut client = Client::new(passive(link));
    client.call(Status {}).await?;
    let mut follower = Follower::start(link, Subscribe::default()).await?;
    let mut second = Client::new(passive(link));
    // The newest runs, and every older one that is unfinished.
    let runs =
        |page, count| List { ended_within_secs: (count >= MAX_FINISHED_RUNS).then_some(0), page, ..List::default() };
    let (mut rows, items) = tokio::try_join!(
        client.all_pages(runs, |run| Some(Row::from(run))),
        second.all_pages(|page, _| Requests { page }, |request| Item::of(&request)),
    )?;
    rows.reverse();
    let _ = news.send(News::Listed(rows, items)).await;
    let mut is_connected = follower.is_connected();
    loop {
        let next = tokio::select! {
            update = follower.next() => match update? {
                Update::Event(event, _) if event.cursor.is_some() => News::Event(event),
                Update::Event(..) | Update::CaughtUp(_) => continue,
            },
            Ok(()) = is_connected.changed() => News::Outage((!*is_connected.borrow()).then(not_running)),
        };
        let _ = news.send(next).await;
    }
}

pub fn one_run(link: &Link, run: RunId) -> Feed<RunNews> {
    let (link, (sender, news)) = (passive(link), mpsc::channel(QUEUED_NEWS));
    let task = tokio::spawn(async move {
        tokio::time::sleep(LINGER).await;
        loop {
            let changed = Notify::new();
            let error = tokio::select! {
                Err(error) = follow_run(&link, &run, &changed, &sender) => error,
                never = inspect(&link, &run, &changed, &sender) => match never {},
            };
            let may_mend = matches!(error.code, ErrorCode::NoDaemon | ErrorCode::BadCursor);
            if sender.send(RunNews::Lost(error)).await.is_err() || !may_mend {
                return;
            }
            tokio::time::sleep(RETRY_AFTER).await;
            link.await_daemon().await;
        }
    });
    Feed { news, task }
}

async fn follow_run(
    link: &Link,
    run: &RunId,
    changed: &Notify,
    news: &mpsc::Sender<RunNews>,
) -> Result<Infallible, Error> {
    let request = Subscribe { since: Some(Cursor::default()), run: Some(run.to_string()), tree: false };
    let mut follower = Follower::start(link, request).await?;
    let _ = news.send(RunNews::Begun).await;
    let mut is_live = false;
    loop {
        let (next, matters) = match follower.next().await? {
            Update::Event(event, _) => {
                let matters = event.cursor.is_some() && !matches!(event.kind, EventKind::Deleted);
                (RunNews::Event(event), is_live && matters)
            }
            Update::CaughtUp(_) => {
                is_live = true;
                (RunNews::CaughtUp, true)
            }
        };
        if matters {
            changed.notify_one();
        }
        let _ = news.send(next).await;
    }
}

async fn inspect(link: &Link, run: &RunId, changed: &Notify, news: &mpsc::Sender<RunNews>) -> Infallible {
    let mut client = Client::new(link.clone());
    loop {
        changed.notified().await;
        let inspected = client.call(Inspect { run: run.to_string(), content: false }).await;
        let _ = news.send(inspected.map_or_else(RunNews::Lost, RunNews::Inspected)).await;
        tokio::time::sleep(INSPECTION_GAP).await;
    }
}
