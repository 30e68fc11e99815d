//! Requests that move a parked tree out of this daemon, and into it.

use std::fs::OpenOptions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use lev_protocol::{Error, ErrorCode, MAX_MOVE_BYTES, MoveIn, MoveOut, Moved, RunId};
use lev_store::{Journal, RunHistory};

use crate::runtime::message::Command;
use crate::runtime::world::World;
use crate::services::Services;
use crate::services::clock::tick;
use crate::services::requester::Requester;
use crate::services::threads::blocking;
use crate::spawn::arrival;

pub(crate) async fn move_in(world: &World, requester: &Requester, request: MoveIn) -> Result<Moved, Error> {
    requester.require_user("take up a run")?;
    let _one_at_a_time = world.arrivals.lock().await;
    arrival::take_up(&world.services, request).await
}

pub(crate) async fn move_out(world: &Arc<World>, requester: &Requester, request: MoveOut) -> Result<Moved, Error> {
    requester.require_user("move a run")?;
    let services = &world.services;
    let root = services.runs.find_and_load(request.run).await?;
    if root.root() != root.id() {
        let message = format!("cannot move run {}: it is a child of {}", root.id(), root.root());
        return Err(Error::new(ErrorCode::WrongState, message));
    }
    // No run is stopped for a move that another of its tree would then refuse.
    let run_ids = members(services, root.id()).await?;
    for run in &run_ids {
        services.runs.load(run).await?.check_movable(tick())?;
    }
    if !root.has_moved() {
        check_history(services, run_ids.clone(), request.as_of.seq).await?;
    }

    for run in &run_ids {
        world.execute(run, Command::Move).await?;
    }
    if members(services, root.id()).await? != run_ids {
        let message = format!("cannot move run {} yet: it has just got another child", root.id());
        return Err(Error::new(ErrorCode::WrongState, message));
    }

    let runs = run_ids.clone();
    let read = move |journal: &Journal| Ok(runs.iter().map(|run| journal.history(run)).collect::<Result<_, _>>()?);
    let histories: Vec<RunHistory> = services.store.read(read).await?;
    let file = request.file;
    let write = move || {
        let failed = |error| Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", file.display()));
        write_histories(&file, &histories).map_err(failed)
    };
    blocking(write).await??;
    Ok(Moved { run_ids })
}

/// The runs of the tree that are not deleted. Parents come before their children.
async fn members(services: &Services, root: &RunId) -> Result<Vec<RunId>, Error> {
    let root = root.clone();
    let tree = services.store.read(move |journal| Ok(journal.tree(&root)?)).await?;
    Ok(tree.into_iter().filter(|member| !member.is_deleted).map(|member| member.summary.run_id).collect())
}

/// Fails if the runs have had an event after number `as_of`, or have too many.
async fn check_history(services: &Services, runs: Vec<RunId>, as_of: u64) -> Result<(), Error> {
    let check = move |journal: &Journal| {
        let mut bytes = 0;
        for run in &runs {
            if journal.last_seq(run)? > as_of {
                let message = format!("cannot move run {run} yet: it has gone on since its files were looked at");
                return Err(Error::new(ErrorCode::WrongState, message));
            }
            bytes += journal.history_bytes(run)?;
        }
        if bytes > MAX_MOVE_BYTES {
            let limit = MAX_MOVE_BYTES >> 20;
            let message = format!("cannot move run {}: its history is over the limit of {limit} MiB", runs[0]);
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(())
    };
    services.store.read(check).await
}

fn write_histories(path: &Path, histories: &[RunHistory]) -> std::io::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let mut writer = BufWriter::new(file);
    serde_json::to_writer(&mut writer, histories)?;
    writer.flush()
}
