//! Keeps the overview up to date, across restarts of the daemon.
//!
//! A request opens and leaves with its event. Any other event only marks its run, whose summary is then asked for, so
//! that the daemon stays the one place that works a summary out.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use lev_client::{Client, Follower, Link, Update};
use lev_protocol::{Error, EventKind, List, RunId, Subscribe, Summaries, WorldEvent};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Daemon, Overview};

/// The least time between two requests for summaries.
const REFRESH_PACE: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub async fn follow(link: Link, overview: watch::Sender<Overview>) {
    loop {
        let Err(_) = load_and_follow(&link, &overview).await;
        overview.send_modify(|overview| overview.daemon = Daemon::Gone);
        sleep(RETRY_AFTER).await;
        link.await_daemon().await;
    }
}

/// The follower bridges a restart by its cursor. This ends when the daemon stays away for longer than that.
async fn load_and_follow(link: &Link, overview: &watch::Sender<Overview>) -> Result<Infallible, Error> {
    // The subscription comes first, so that nothing falls between it and the lists.
    let mut follower = Follower::start(link, Subscribe::default()).await?;
    let mut client = Client::new(link.clone());
    let runs = client.runs(List::default()).await?;
    let requests = client.open_requests().await?;
    overview.send_modify(|overview| overview.replace(runs, requests));

    let mut is_connected = follower.is_connected();
    let mut marked = HashSet::new();
    let mut next_refresh = Instant::now();
    loop {
        tokio::select! {
            update = follower.next() => {
                if let Update::Event(event, _) = update?
                    && event.seq.is_some()
                {
                    marked.insert(event.run_id.clone());
                    overview.send_if_modified(|overview| apply(overview, *event));
                }
            }
            () = sleep_until(next_refresh), if !marked.is_empty() => {
                refresh(&mut client, overview, marked.drain().collect()).await?;
                next_refresh = Instant::now() + REFRESH_PACE;
            }
            Ok(()) = is_connected.changed() => {
                let daemon = if *is_connected.borrow() { Daemon::Connected } else { Daemon::Gone };
                overview.send_modify(|overview| overview.daemon = daemon);
            }
        }
    }
}

/// Returns whether a page may have to change at once.
fn apply(overview: &mut Overview, event: WorldEvent) -> bool {
    match event.kind {
        EventKind::InteractionOpened { request } => overview.open(*request),
        EventKind::InteractionSettled { request_id, settlement, .. } => overview.settle(&request_id, &settlement),
        EventKind::FilesChanged { .. } | EventKind::Undone(_) | EventKind::Landed(_) => {
            // A child works on its parent's files.
            let lineage: Vec<_> = overview.lineage(&event.run_id).cloned().collect();
            for run in lineage {
                overview.file_changes.insert(run, event.at_ms);
            }
        }
        _ => return false,
    }
    true
}

async fn refresh(client: &mut Client, overview: &watch::Sender<Overview>, runs: Vec<RunId>) -> Result<(), Error> {
    for asked in runs.chunks(Summaries::MAX_RUNS) {
        let found = client.call(Summaries { runs: asked.to_vec() }).await?;
        overview.send_modify(|overview| overview.update_runs(asked, found));
    }
    Ok(())
}
