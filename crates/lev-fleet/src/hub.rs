//! The hub: serves the control protocol for a whole fleet, on a socket in the fleet's folder.
//!
//! Invariant: it keeps nothing of its own. Any number of hubs may serve one fleet, and one may die at any time.

mod connection;
mod news;
mod operations;
mod orders;
mod subscription;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use interprocess::local_socket::traits::tokio::Listener as _;
use lev_client::{Client, Link};
use lev_protocol::{Error, ErrorCode, Home, RequireUser};
use lev_socket::place;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use crate::credentials::hub_file;
use crate::database::RETRY_AFTER;
use crate::{Fleet, now_ms};
use news::News;

/// A hub with no client for this long gives its connections to the database back, and exits.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// How long clients get to hear that the hub is stopping.
const STOP_NOTICE_TIME: Duration = Duration::from_secs(1);

/// What the connections share.
struct Hub {
    fleet: Fleet,
    news: News,
    socket: PathBuf,
    started_at: i64,
    stopping: watch::Sender<bool>,
    /// Held for a landing, since two may be about one checkout.
    landing: Mutex<()>,
}

/// Serves until it is told to stop, or if `exits_when_idle` until no one needs it. `on_ready` is called once the socket
/// takes connections.
pub async fn serve(home: &Home, exits_when_idle: bool, on_ready: impl FnOnce()) -> Result<(), Error> {
    require_user(home, "start a fleet's hub", None).await?;
    let credentials = std::fs::read(hub_file(home)).ok();
    let fleet = Fleet::open(home).await?;
    let (real_home, lock) = place::lock(home).await?;
    std::mem::forget(lock);
    let socket = place::choose_path(&real_home, None)?;
    let listener = place::bind(&real_home, &socket)?;
    let stopping = watch::Sender::new(false);
    let started_at = now_ms() / 1000;
    let hub = Arc::new(Hub { fleet, news: News::new(), socket, started_at, stopping, landing: Mutex::default() });
    tracing::info!("lev {} is serving the fleet in {}", lev_protocol::RELEASE, hub.fleet.database.name());
    on_ready();

    let mut connections = JoinSet::new();
    let mut stopping = hub.stopping.subscribe();
    let mut gathering = std::pin::pin!(hub.news.gather(&hub.fleet));
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                // That client starts a new hub, which reads the file again.
                Ok(_) if std::fs::read(hub_file(home)).ok() != credentials => break,
                Ok(stream) => drop(connections.spawn(connection::serve(Arc::clone(&hub), stream))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = tokio::time::sleep(IDLE_TIME), if exits_when_idle && connections.is_empty() => break,
            _ = stopping.changed() => break,
            never = &mut gathering => match never {},
        }
    }
    place::remove(&real_home, &hub.socket);
    drop(listener);
    let _ = tokio::time::timeout(STOP_NOTICE_TIME, connections.join_all()).await;
    Ok(())
}

/// Fails if this process, or the one with `pid`, descends from a command of a run on this machine. The machine's own
/// daemon traces them. `action` completes "cannot ..." in the refusal.
pub async fn require_user(home: &Home, action: &str, pid: Option<i32>) -> Result<(), Error> {
    let home = home.own();
    // Commands outlast a daemon, and only the next one knows them.
    let has_jobs = home.has_jobs();
    let mut daemon = Client::new(Link { home, name: "lev fleet".into(), may_start: has_jobs });
    match daemon.call(RequireUser { action: action.into(), pid }).await {
        Err(error) if error.code == ErrorCode::NoDaemon && !has_jobs => Ok(()),
        outcome => outcome.map(drop),
    }
}
