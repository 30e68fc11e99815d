//! Which runs are confined, and within what.
//!
//! Invariant: only the user opens the network or lets a project's own blueprint run commands unasked.

use std::path::Path;

use lev_blueprint::Blueprint;
use lev_core::{Launch, Run};
use lev_process::sandbox::Confinement;
use lev_protocol::{Env, Error, ErrorCode};

use crate::world::{World, blocking};
use lev_config::Config;

/// Gives `launch` the sandbox that its blueprint asks for. Returns whether that lets it run commands unasked.
pub(crate) fn heed(
    blueprint: &Blueprint,
    config: Option<&Config>,
    is_trusted: bool,
    launch: &mut Launch,
    warnings: &mut Vec<String>,
) -> bool {
    let Some(network) = blueprint.wants_sandbox() else { return false };
    let may_loosen = is_trusted && config.is_some_and(|config| config.settings(launch).allow_blueprint_permissions);
    launch.sandbox = true;
    if network == Some(false) || may_loosen {
        launch.network = network.or(launch.network);
    } else if network.is_some() && !launch.network.unwrap_or(config.is_some_and(|config| config.sandbox.network)) {
        warnings.push("the blueprint's sandbox has no network until you grant it with --sandbox-network".into());
    }
    may_loosen || !launch.from_project
}

fn in_this_world(world: &World, workdir: &Path, env: &Env) -> Result<Confinement, Error> {
    let own = world.config.last_good()?.confinement(&world.home, workdir.to_owned(), env);
    Ok(Confinement { socket: world.socket_path.clone(), ..own })
}

/// The config counts as it is at each call. While there is no good one, nothing says what to hide, so this fails.
pub(crate) fn confinement(world: &World, run: &Run, env: &Env) -> Result<Confinement, Error> {
    let mut own = in_this_world(world, &run.launch().workdir, env)?;
    own.readable.push(world.home.run(run.id()).results());
    Ok(Confinement { network: run.launch().network.unwrap_or(own.network), ..own })
}

/// Fails unless a run in this workdir can be confined exactly as the config says.
pub(crate) async fn require(world: &World, workdir: &Path, env: &Env) -> Result<(), Error> {
    let confinement = in_this_world(world, workdir, env)?;
    let checked = blocking(move || lev_process::sandbox::check(&confinement)).await?;
    checked.map_err(|why| Error::new(ErrorCode::NoSandbox, format!("cannot confine the run: {why}")))
}
