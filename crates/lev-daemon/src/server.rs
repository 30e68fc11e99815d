//! Starts the daemon, accepts its clients and stops it.

mod config_watcher;
mod connection;
pub(crate) mod offline;
mod operations;
mod resources;
mod subscription;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use interprocess::local_socket::tokio::Listener;
use interprocess::local_socket::traits::tokio::Listener as _;
use lev_core::{FoundJobs, Input};
use lev_protocol::{Error, ErrorCode, Home};
use lev_socket::place;
use lev_store::Store;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use crate::runtime::world::World;
use crate::services::transaction::RunTransaction;
use crate::services::{Services, notifier};
use crate::spawn::worktrees;

/// How long clients get to hear that the daemon is stopping. One that misses it may start a new daemon.
const STOP_NOTICE_TIME: Duration = Duration::from_secs(1);
/// The pause after a failed `accept`, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// Clients beyond the limit that may still make requests. They use descriptors of the reserve.
const SURPLUS_CLIENTS: usize = 16;

/// Serves until it is told to stop. `on_ready` is called once the socket takes connections.
///
/// The caller must then end the process without waiting for tasks: work in flight is left as a crash would leave it,
/// and the next daemon recovers it in the same way.
pub async fn serve(home: &Home, socket_path: Option<PathBuf>, on_ready: impl FnOnce()) -> Result<(), Error> {
    let (home, lock) = place::lock(home).await?;
    std::mem::forget(lock);
    restrict_umask();
    let mut signals = Signals::listen()?;
    resources::raise_descriptor_limit();

    let socket_path = place::choose_path(&home, socket_path)?;
    let world = World::open(home, socket_path, resources::descriptor_share())?;
    let services = &world.services;
    let runs_with_jobs = services.supervisors.adopt_jobs().await;
    if services.store.is_copy() {
        // What they have done is no part of this journal's history.
        for run in &runs_with_jobs {
            services.supervisors.remove_jobs(run).await;
        }
        hold_copied_runs(services).await?;
    }
    worktrees::remove_unrecorded(&services.home, &services.store).await?;
    renew_seal(&services.store).await;

    let listener = place::bind(&services.home, &world.socket_path)?;
    let _watcher = config_watcher::watch(&world);
    for (at_ms, run) in services.store.read(|journal| Ok(journal.runs_to_wake()?)).await? {
        services.timers.set(&run, Some(at_ms));
    }
    for run in &runs_with_jobs {
        services.timers.set(run, Some(0));
    }
    let mut background_tasks = start_background_tasks(&world);
    tracing::info!("lev {} is serving {}", lev_protocol::RELEASE, world.socket_path.display());
    on_ready();

    let connections = accept_until_stopped(&world, listener, &mut signals).await;

    place::remove(&services.home, &world.socket_path);
    background_tasks.shutdown().await;
    world.stopping.send_replace(true);
    renew_seal(&services.store).await;
    services.store.close().await;
    if world.ends_jobs.load(Ordering::Relaxed) {
        services.supervisors.end_all_jobs().await;
    }
    let _ = tokio::time::timeout(STOP_NOTICE_TIME, connections.join_all()).await;
    tracing::info!("stopped");
    Ok(())
}

/// The mask of whoever came first holds for every later run, so at least it lets no one else write.
fn restrict_umask() {
    let others_write = rustix::fs::Mode::WGRP | rustix::fs::Mode::WOTH;
    let inherited = rustix::process::umask(others_write);
    rustix::process::umask(inherited | others_write);
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// With a handler, a write past `ulimit -f` fails as one to a full disk does, and does not end the process.
    _file_too_large: Signal,
}

impl Signals {
    fn listen() -> Result<Self, Error> {
        let listen = |kind| {
            signal(kind).map_err(|error| Error::new(ErrorCode::Internal, format!("cannot listen for signals: {error}")))
        };
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            _file_too_large: listen(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }
}

/// Starts the tasks that fire timers and schedules, release memory, feed the search index and deliver notifications.
fn start_background_tasks(world: &Arc<World>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let for_timers = Arc::clone(world);
    tasks.spawn(async move { for_timers.services.timers.fire(|run| for_timers.wake(run)).await });
    tasks.spawn(Arc::clone(&world.scheduler).run());
    let for_index = Arc::clone(&world.services);
    tasks.spawn(async move { for_index.indexer.feed(&for_index.store).await });
    let for_memory = Arc::clone(world);
    tasks.spawn(async move { resources::release_memory(&for_memory.work_ended).await });
    for channel in notifier::CHANNELS {
        let services = Arc::clone(&world.services);
        tasks.spawn(async move { services.notifier.deliver(&services.store, channel).await });
    }
    tasks
}

/// Returns the connections that are still open when a signal or a client stops the daemon.
async fn accept_until_stopped(world: &Arc<World>, listener: Listener, signals: &mut Signals) -> JoinSet<()> {
    let mut connections = JoinSet::new();
    let mut stopping = world.stopping.subscribe();
    let max_clients = resources::descriptor_share();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(stream) if connections.len() >= max_clients + SURPLUS_CLIENTS => connection::turn_away(stream).await,
                Ok(stream) => {
                    let is_surplus = connections.len() >= max_clients;
                    connections.spawn(connection::serve(Arc::clone(world), stream, is_surplus));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            },
            Some(_) = connections.join_next() => world.work_ended.notify_one(),
            // A service manager sends this for a restart too, so the jobs are left for the next daemon.
            _ = signals.terminate.recv() => return connections,
            _ = signals.interrupt.recv() => {
                world.ends_jobs.store(true, Ordering::Relaxed);
                return connections;
            }
            _ = stopping.changed() => return connections,
        }
    }
}

/// Pauses the unfinished runs and the schedules of a journal that is a copy. What it shows as their next step, the
/// original may have taken long ago.
async fn hold_copied_runs(services: &Services) -> Result<(), Error> {
    tracing::warn!("the journal is a copy, so its unfinished runs wait for `lev resume`");
    services.store.clear_outbox().await?;
    services.store.hold_schedules().await?;
    for id in services.store.read(|journal| Ok(journal.unfinished_runs()?)).await? {
        // One that cannot be loaded cannot go on either.
        let Ok(run) = services.runs.load(&id).await else { continue };
        let mut transaction = RunTransaction::new(run);
        transaction.report(Input::Recover(FoundJobs::default()));
        transaction.report(Input::Restored);
        transaction.advance();
        if !transaction.is_committed() {
            services.store.commit(transaction.take_commit(None)).await?;
        }
    }
    Ok(())
}

/// Renews the mark by which a journal is told from its copies. A full disk must not keep the daemon from starting or
/// stopping, and the old mark then stays good.
async fn renew_seal(store: &Store) {
    if let Err(error) = store.seal().await {
        tracing::warn!("cannot renew the journal's seal: {error}");
    }
}
