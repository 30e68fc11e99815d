//! The world: it drives every run, carries out their effects and serves the control socket.
//!
//! Invariant: there is one daemon for each home. It takes the home's lock before it touches anything else, and holds
//! it until the process ends.

mod alarms;
mod backoff;
mod bus;
mod caller;
mod config;
mod connection;
mod draft;
mod driver;
mod editors;
mod effects;
mod family;
mod gates;
mod guests;
mod leases;
mod mcp;
mod notifier;
mod opening;
mod operations;
mod purses;
mod resources;
mod sandbox;
mod secrets;
mod seeds;
mod socket;
mod subscription;
mod template;
mod tools;
mod trust;
mod world;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use interprocess::local_socket::traits::tokio::Listener as _;
use lev_core::Input;
use lev_protocol::{Changed, Error, ErrorCode, Home, RunStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use draft::Draft;
pub use lev_store::{back_up, check_journal};
use world::World;

/// How long clients get to hear that the daemon is stopping. One that misses it may start a new daemon.
const FAREWELL: Duration = Duration::from_secs(1);
/// The pause after a failed `accept`, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// They use descriptors of the reserve.
const SURPLUS_CLIENTS: usize = 16;

/// Serves until it is told to stop. `on_ready` is called once the socket takes connections.
///
/// The caller must then end the process without waiting for tasks: work in flight is left as a crash would leave it,
/// and the next daemon recovers it in the same way.
pub async fn serve(home: &Home, socket_path: Option<PathBuf>, on_ready: impl FnOnce()) -> Result<(), Error> {
    let (home, lock) = socket::lock(home).await?;
    std::mem::forget(lock);
    // The mask of whoever came first holds for every later run, so at least it lets no one else write.
    let others_write = rustix::fs::Mode::WGRP | rustix::fs::Mode::WOTH;
    rustix::process::umask(rustix::process::umask(others_write) | others_write);
    let no_signals = |error| Error::new(ErrorCode::Internal, format!("cannot listen for signals: {error}"));
    let mut terminate = signal(SignalKind::terminate()).map_err(no_signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(no_signals)?;
    // With a handler, a write past `ulimit -f` fails as one to a full disk does, and does not end the process.
    let _too_large = signal(SignalKind::from_raw(libc::SIGXFSZ)).map_err(no_signals)?;
    resources::raise_descriptor_limit();
    let socket_path = socket::choose_path(&home, socket_path)?;
    let world = World::open(home, socket_path)?;
    if world.store.is_copy() {
        hold_copied_runs(&world).await?;
    }
    renew_seal(&world).await;
    let listener = socket::bind(&world.home, &world.socket_path)?;
    let _watcher = config::watch(&world);
    for (at_ms, run) in world.store.read(|journal| Ok(journal.runs_to_wake()?)).await? {
        world.alarms.set(&run, Some(at_ms));
    }
    let mut chores = JoinSet::new();
    chores.spawn(alarms::ring(Arc::clone(&world)));
    chores.spawn(resources::release_memory(Arc::clone(&world)));
    for channel in notifier::CHANNELS {
        chores.spawn(notifier::deliver(Arc::clone(&world), channel));
    }
    tracing::info!("lev {} is serving {}", lev_protocol::RELEASE, world.socket_path.display());
    on_ready();

    let (mut connections, mut stopping) = (JoinSet::new(), world.stopping.subscribe());
    let max_clients = resources::descriptor_share();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(stream) if connections.len() >= max_clients + SURPLUS_CLIENTS => connection::turn_away(stream).await,
                Ok(stream) => {
                    connections.spawn(connection::serve(Arc::clone(&world), stream, connections.len() >= max_clients));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            },
            Some(_) = connections.join_next() => world.lull.notify_one(),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = stopping.changed() => break,
        }
    }
    drop(listener);
    socket::remove(&world.home, &world.socket_path);
    chores.shutdown().await;
    world.stopping.send_replace(true);
    renew_seal(&world).await;
    world.store.close().await;
    let _ = tokio::time::timeout(FAREWELL, connections.join_all()).await;
    tracing::info!("stopped");
    Ok(())
}

/// What a copy shows as a run's next step, the original may have taken long ago.
async fn hold_copied_runs(world: &Arc<World>) -> Result<(), Error> {
    tracing::warn!("the journal is a copy, so its unfinished runs wait for `lev resume`");
    world.store.clear_outbox().await?;
    for id in world.store.read(|journal| Ok(journal.unfinished_runs()?)).await? {
        // One that cannot be loaded cannot go on either.
        let Ok(run) = world.load(&id).await else { continue };
        let mut draft = Draft::new(run);
        draft.report(Input::Recover);
        draft.report(Input::Restored);
        draft.proceed();
        if !draft.is_committed() {
            world.store.commit(draft.take_commit(None)).await?;
        }
    }
    Ok(())
}

/// A full disk must not keep the daemon from starting or stopping. The old seal then stays good.
async fn renew_seal(world: &World) {
    if let Err(error) = world.store.seal().await {
        tracing::warn!("cannot renew the journal's seal: {error}");
    }
}

/// Cancels a run in the journal while no daemon is running, so that the next one does not take it up.
pub async fn cancel_offline(home: &Home, run: String) -> Result<Changed, Error> {
    let (home, _lock) = socket::lock(home).await?;
    let world = World::open(home, PathBuf::new())?;
    let run_id = world.find_run(run).await?;
    let (mut waiting, mut appends, mut status) = (vec![run_id.clone()], Vec::new(), None);
    while let Some(id) = waiting.pop() {
        let mut draft = Draft::new(world.load(&id).await?);
        draft.feed(Input::Recover)?;
        if draft.feed(Input::Cancel { partial: String::new() })? {
            draft.proceed();
            appends.push(draft.take_append(None, None));
        }
        status.get_or_insert(draft.run.status().0);
        waiting.extend(family::children(&world, id).await?);
    }
    let changed = !appends.is_empty();
    if changed {
        world.store.commit(appends.into()).await?;
    }
    world.store.close().await;
    Ok(Changed { run_id, status: status.unwrap_or(RunStatus::Cancelled), changed })
}
