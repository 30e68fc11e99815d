//! Requests that only look.

use std::sync::Arc;

use lev_protocol::{
    Error, ErrorCode, Get, Health, Inspect, Inspection, Interaction, Ledger, List, Page, RELEASE, Requests, RunMeta,
    RunSummary, Spending,
};

use crate::world::{World, now_ms};

/// Also puts right any of the run's files that is missing or cut.
pub(crate) async fn get(world: &World, request: Get) -> Result<RunMeta, Error> {
    world.store.repair(world.find_run(request.run).await?).await
}

pub(crate) async fn inspect(world: &Arc<World>, request: Inspect) -> Result<Inspection, Error> {
    Ok(world.load(&world.find_run(request.run).await?).await?.inspect(request.content))
}

pub(crate) async fn list(world: &World, request: List) -> Result<Page<RunSummary>, Error> {
    let active_since = request.ended_within_secs.map(|secs| (now_ms() / 1000 - i64::from(secs)).max(1));
    let read = move |journal: &lev_store::Journal| match (request.tag, active_since) {
        (Some(_), Some(_)) => Err(Error::new(ErrorCode::BadArgument, "`tag` cannot go with `ended_within_secs`")),
        (Some((name, value)), None) => Ok(journal.runs_tagged(&name, &value, request.page)?),
        (None, _) => Ok(journal.runs(active_since, request.page)?),
    };
    world.store.read(read).await
}

pub(crate) async fn ledger(world: &World, request: Ledger) -> Result<Vec<Spending>, Error> {
    world.store.read(move |journal| Ok(journal.spending(&request.since.unwrap_or_default())?)).await
}

pub(crate) async fn requests(world: &World, request: Requests) -> Result<Page<Interaction>, Error> {
    world.store.read(move |journal| Ok(journal.open_requests(request.page)?)).await
}

pub(crate) async fn health(world: &World) -> Health {
    let faults =
        crate::config::fresh(&world.config).await.map_or_else(|error| vec![error.message], |(_, warnings)| warnings);
    Health {
        pid: std::process::id(),
        release: RELEASE.into(),
        started_at: world.started_at,
        socket: world.socket_path.clone(),
        live_runs: world.live_runs(),
        warnings: world.store.trouble().into_iter().chain(faults).collect(),
    }
}
