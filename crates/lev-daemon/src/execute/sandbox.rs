//! Settles which sandbox a run gets on this system, and orders its cell.
//!
//! Invariant: a run that has been told of a cell runs its commands in one or not at all.

use std::sync::Arc;

use lev_core::{Run, SandboxInfo};
use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::{MissingCell, private_tmp};
use lev_protocol::{Env, Error, ErrorCode, HostPattern, RunMode};

use crate::services::Services;
use crate::services::cells::CellOrder;
use crate::services::proxy::HostRules;
use crate::services::threads::blocking;

/// The cell for a command of `run` with this confinement.
pub(crate) fn cell_order(run: &Run, env: &Env, confinement: Confinement) -> CellOrder {
    let launch = run.launch();
    let hosts =
        HostRules::new(launch.allow_hosts.clone(), launch.network == Some(false), Arc::clone(run.ruleset()), env);
    CellOrder { run: run.id().clone(), confinement, env: env.clone(), hosts }
}

/// The warning for a run that gets no cell.
pub(crate) fn describe_basic(missing: &MissingCell) -> String {
    format!("the sandbox is the basic one, because {}", consequences_of(missing))
}

fn consequences_of(missing: &MissingCell) -> String {
    format!(
        "{}: commands get no localhost, /tmp, package caches or allowed hosts, and cannot commit in a worktree; \
         `lev doctor` gives the fix",
        missing.cause
    )
}

/// The sandbox that the run's commands get in this turn.
pub(crate) async fn describe(services: &Services, run: &Run, env: &Env) -> Result<SandboxInfo, Error> {
    let mut confinement = services.sandbox.confinement(run, env)?;
    let has_network = confinement.network;
    if let Err(missing) = services.cells.check_support(&confinement, env).await {
        confinement.network |= run.is_external();
        let limits = confinement.describe_limits(false);
        return Ok(SandboxInfo { lacks_cell: Some(consequences_of(&missing)), has_proxy: false, has_network, limits });
    }

    // The file tools may use it before any command has started the cell.
    let tmp = private_tmp(&services.home.cell(run.id()));
    let created = blocking(move || std::fs::create_dir_all(tmp)).await?;
    created.map_err(|error| Error::new(ErrorCode::Storage, format!("cannot create the sandbox's /tmp: {error}")))?;

    let mut limits = confinement.describe_limits(true);
    let has_proxy = !has_network;
    if has_proxy {
        limits += &describe_hosts(services, run)?;
    }
    Ok(SandboxInfo { lacks_cell: None, has_proxy, has_network, limits })
}

fn describe_hosts(services: &Services, run: &Run) -> Result<String, Error> {
    let config = services.config.last_good()?;
    let listed = run.launch().allow_hosts.iter().chain(&config.sandbox.allow_hosts);
    let hosts: Vec<_> = listed.map(HostPattern::to_string).collect();
    if hosts.is_empty() || run.launch().network == Some(false) {
        return Ok(" No host is on its list of allowed hosts.".into());
    }
    Ok(format!(" These hosts are allowed: {}.", hosts.join(", ")))
}

/// Whether the run has a cell, or would get one if it has not learned of its sandbox yet.
pub(crate) async fn would_have_cell(services: &Services, run: &Run, env: &Env) -> bool {
    if run.has_cell() {
        return true;
    }
    let Ok(confinement) = services.sandbox.confinement(run, env) else { return false };
    services.cells.check_support(&confinement, env).await.is_ok()
}

/// Whether a confined run's processes have any way to another host.
pub(crate) async fn can_reach_hosts(services: &Services, run: &Run, env: &Env) -> Result<bool, Error> {
    if services.sandbox.confinement(run, env)?.network {
        return Ok(true);
    }
    Ok(run.launch().network != Some(false) && would_have_cell(services, run, env).await)
}

/// Whether a command that only reads can be confined to that, where this spares a question or keeps a rule.
pub(crate) async fn can_inspect(services: &Services, run: &Run, env: &Env) -> bool {
    let would_ask = matches!(run.mode(), RunMode::Ask | RunMode::Plan) || run.stage().read_only_shell;
    if !would_ask && !run.ruleset().guards_any_path() {
        return false;
    }
    let Ok(confinement) = services.sandbox.read_only(run, env) else { return false };
    blocking(move || lev_process::sandbox::check(&confinement)).await.is_ok_and(|checked| checked.is_ok())
}
