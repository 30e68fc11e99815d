//! Requests that only look.

use lev_protocol::text::excerpt;
use lev_protocol::{
    Allowed, Error, ErrorCode, Get, Health, Inspect, Inspection, Interaction, Ledger, List, Page, RELEASE, Requests,
    RequireUser, RunMeta, RunSummary, Spending, Summaries,
};

use crate::runtime::world::World;
use crate::services::Services;
use crate::services::clock::now_ms;
use crate::services::requester::Requester;

/// Describes a run. It also puts right any of the run's files that is missing or cut.
pub(crate) async fn get(services: &Services, request: Get) -> Result<RunMeta, Error> {
    let id = services.runs.find(request.run).await?;
    services.store.repair(id).await
}

pub(crate) async fn inspect(services: &Services, request: Inspect) -> Result<Inspection, Error> {
    let run = services.runs.find_and_load(request.run).await?;
    Ok(run.inspect(request.content))
}

pub(crate) async fn list(services: &Services, request: List) -> Result<Page<RunSummary>, Error> {
    let active_since = request.ended_within_secs.map(|secs| (now_ms() / 1000 - i64::from(secs)).max(1));
    let read = move |journal: &lev_store::Journal| match (request.tag, active_since) {
        (Some(_), Some(_)) => Err(Error::new(ErrorCode::BadArgument, "`tag` cannot go with `ended_within_secs`")),
        (Some((name, value)), None) => Ok(journal.runs_tagged(&name, &value, request.page)?),
        (None, _) => Ok(journal.runs(active_since, request.page)?),
    };
    services.store.read(read).await
}

pub(crate) async fn summaries(services: &Services, request: Summaries) -> Result<Vec<RunSummary>, Error> {
    request.check()?;
    let read = move |journal: &lev_store::Journal| {
        let mut summaries = Vec::new();
        for run in &request.runs {
            summaries.extend(journal.summary(run)?);
        }
        Ok(summaries)
    };
    services.store.read(read).await
}

pub(crate) async fn ledger(services: &Services, request: Ledger) -> Result<Vec<Spending>, Error> {
    let since = request.since.unwrap_or_default();
    services.store.read(move |journal| Ok(journal.spending(&since, request.by_project)?)).await
}

pub(crate) fn require_user(
    services: &Services,
    requester: &Requester,
    request: &RequireUser,
) -> Result<Allowed, Error> {
    let action = excerpt(&request.action, 100);
    requester.require_user(&action)?;
    if request.pid.is_some() {
        Requester::of_process(&services.supervisors, request.pid).require_user(&action)?;
    }
    Ok(Allowed {})
}

pub(crate) async fn requests(services: &Services, request: Requests) -> Result<Page<Interaction>, Error> {
    services.store.read(move |journal| Ok(journal.open_requests(request.page)?)).await
}

pub(crate) async fn health(world: &World) -> Health {
    let config_warnings = match world.services.fresh_config().await {
        Ok(loaded) => loaded.warnings,
        Err(error) => vec![error.message],
    };
    Health {
        pid: std::process::id(),
        release: RELEASE.into(),
        started_at: world.started_at,
        socket: world.socket_path.clone(),
        live_runs: world.live_runs(),
        warnings: world.warnings().await.into_iter().chain(config_warnings).collect(),
    }
}
