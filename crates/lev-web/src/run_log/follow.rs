//! Keeps the logs of the runs that were looked at last. Each is followed for as long as someone holds it.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lev_client::{Client, Follower, Link, Update};
use lev_protocol::{Cursor, Error, ErrorCode, Inspect, RunId, Subscribe};
use lru::LruCache;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Progress, RunLog};

const KEPT_LOGS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// The least time between two inspections of a run.
const INSPECTION_PACE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct RunLogs {
    link: Link,
    kept: Mutex<LruCache<RunId, watch::Receiver<RunLog>>>,
}

impl RunLogs {
    pub fn new(link: Link) -> Self {
        Self { link, kept: Mutex::new(LruCache::new(KEPT_LOGS)) }
    }

    /// A run's log, which may still be loading. One that has failed is read anew.
    pub fn get(&self, run: &RunId) -> watch::Receiver<RunLog> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(log) = kept.get(run)
            && log.has_changed().is_ok()
        {
            return log.clone();
        }
        let (sender, log) = watch::channel(RunLog::new(run.clone()));
        kept.put(run.clone(), log.clone());
        tokio::spawn(keep_up(self.link.clone(), run.clone(), sender));
        log
    }
}

async fn keep_up(link: Link, run: RunId, log: watch::Sender<RunLog>) {
    let stored = watch::Sender::new(());
    tokio::select! {
        error = follow(&link, &run, &log, &stored) => {
            log.send_modify(|log| log.progress = Progress::Failed(error.sentence()));
        }
        () = inspect(&link, &run, &log, stored.subscribe()) => {}
        () = log.closed() => {}
    }
}

/// Reads the run's events from the first on, and goes on from its cursor whenever the daemon comes back.
async fn follow(link: &Link, run: &RunId, log: &watch::Sender<RunLog>, stored: &watch::Sender<()>) -> Error {
    let mut cursor = Cursor { store: None, seq: 0 };
    loop {
        let Err(error) = follow_from(link, run, &mut cursor, log, stored).await;
        if error.code != ErrorCode::NoDaemon {
            return error;
        }
        sleep(RETRY_AFTER).await;
        link.await_daemon().await;
    }
}

async fn follow_from(
    link: &Link,
    run: &RunId,
    cursor: &mut Cursor,
    log: &watch::Sender<RunLog>,
    stored: &watch::Sender<()>,
) -> Result<Infallible, Error> {
    let subscription = Subscribe { since: Some(cursor.clone()), run: Some(run.to_string()), tree: false };
    let mut follower = Follower::start(link, subscription).await?;
    loop {
        match follower.next().await? {
            Update::Event(event, _) => {
                if let Some(reached) = &event.cursor {
                    cursor.clone_from(reached);
                    stored.send_replace(());
                }
                // No page is woken for each event of the past.
                log.send_if_modified(|log| {
                    log.apply(*event);
                    log.progress == Progress::Live
                });
            }
            Update::CaughtUp(reached) => {
                *cursor = reached;
                log.send_modify(|log| log.progress = Progress::Live);
            }
        }
    }
}

/// Asks for the run's stages and context again after it has stored something.
async fn inspect(link: &Link, run: &RunId, log: &watch::Sender<RunLog>, mut stored: watch::Receiver<()>) {
    let mut client = Client::new(link.clone());
    while stored.changed().await.is_ok() {
        if let Ok(inspection) = client.call(Inspect { run: run.to_string(), content: false }).await {
            log.send_modify(|log| log.inspection = Some(Arc::new(inspection)));
        }
        sleep(INSPECTION_PACE).await;
    }
}
