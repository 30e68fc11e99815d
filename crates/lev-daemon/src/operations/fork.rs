//! Turns a spawn that names a past run into a template.
//!
//! Invariant: the history may be that of an earlier turn, but the restrictions are those that the run has now. Only the
//! spawn's own flags lift any.

use std::sync::Arc;

use lev_core::Heritage;
use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode, Fork, RunMode, Spawn};

use crate::caller::Caller;
use crate::template::Template;
use crate::world::World;

/// What `request` leaves unsaid is filled in from the source.
pub(super) async fn template(
    world: &Arc<World>,
    caller: &Caller,
    fork: &Fork,
    request: &mut Spawn,
) -> Result<Template, Error> {
    if request.via.is_some() || request.effort.is_some() || request.agent.is_some() {
        return Err(Error::new(
            ErrorCode::BadArgument,
            "a fork keeps its agent, so it cannot go with --via or a blueprint",
        ));
    }
    caller.require_user("fork a run")?;
    let source = world.load(&world.find_run(fork.run.clone()).await?).await?;
    let mut template =
        Template::of_fork(world, &source, heritage(world, &source, fork).await?, request.workdir.clone()).await?;
    let (launch, is_widened) = (&mut template.launch, request.yolo || request.sandbox == Some(true));
    match source.mode() {
        RunMode::Ask | RunMode::Plan if !is_widened => template.mode = Some(source.mode()),
        RunMode::Auto => request.sandbox = request.sandbox.or(Some(true)),
        RunMode::Ask | RunMode::Plan | RunMode::Yolo => {}
    }
    launch.sandbox &= request.sandbox != Some(false);
    request.model = request.model.take().or(launch.model.take());
    request.max_depth = request.max_depth.or(Some(launch.max_depth));
    request.no_seed_commands |= launch.no_seed_commands;
    *request.output = request.output.over(&launch.output);
    Ok(template)
}

async fn heritage(world: &Arc<World>, source: &lev_core::Run, fork: &Fork) -> Result<Heritage, Error> {
    let id = source.id();
    let refused = |why: &str| Error::new(ErrorCode::WrongState, format!("cannot fork run {id}: {why}"));
    if let Some(via) = source.via() {
        let hint = format!("`lev takeover {id}` opens it in that agent's own interface");
        return Err(refused(&format!("{} keeps its conversation", via.agent)).with_hint(hint));
    }
    let heritage = match fork.turn {
        None => source.heritage(),
        Some(turn) => match world.store.load_past(id.clone(), turn.get(), world.blueprints()).await? {
            (past, ended) if ended == turn.get() => past.heritage(),
            (_, ended) => {
                let message =
                    format!("run {id} has ended {}, so there is no turn {turn}", counted(ended as usize, "turn"));
                let hint = "without --turn, the fork gets all the history";
                return Err(Error::new(ErrorCode::BadArgument, message).with_hint(hint));
            }
        },
    };
    heritage.ok_or_else(|| refused("it has no history yet").with_hint("`lev run` starts a new run"))
}
