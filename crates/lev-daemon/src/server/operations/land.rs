//! Requests that land a run's worktree, and list those that are still there.

use std::sync::Arc;

use lev_protocol::{Error, ErrorCode, KeptWorktree, Land, LandOutcome, Landed, Message, Worktrees};
use lev_tools::git::landing::Source;

use super::steer;
use crate::runtime::world::World;
use crate::services::requester::Requester;
use crate::spawn::worktrees::kept::{self, Found, Orphan};
use crate::spawn::worktrees::landing::PreparedLanding;

pub(crate) async fn land(world: &Arc<World>, requester: &Requester, request: Land) -> Result<Landed, Error> {
    requester.require_user("land a run")?;
    let run = match kept::find(&world.services, request.run.clone()).await? {
        Found::Run(run) => run,
        Found::Orphan(orphan) => return land_orphan(world, *orphan, request).await,
    };
    let env = request.env.clone();
    let mut landed = world.land(&run, request).await?;

    if let Some(text) = landed.instructions.clone() {
        let message = Message { run: run.to_string(), text, literal: true, env, ..Message::default() };
        let queued = steer::message(world, requester, message).await.map_err(|error| Error {
            message: format!("the conflict is in the worktree, but run {run} could not be told: {}", error.message),
            ..error
        })?;
        landed.outcome = LandOutcome::SentBack;
        landed.warnings.extend(queued.warnings);
    }
    Ok(landed)
}

/// Lands a worktree whose run has been removed, and so has no driver and no journal.
async fn land_orphan(world: &World, orphan: Orphan, request: Land) -> Result<Landed, Error> {
    let Orphan { run, path, worktree } = orphan;
    let refused = |why: &str| Error::new(ErrorCode::WrongState, format!("cannot land run {run}: {why}"));
    let Some(worktree) = worktree else {
        let hint = format!("the files are still in {}", path.display());
        return Err(refused("no repository knows its worktree any more").with_hint(hint));
    };
    if request.send_back {
        let hint = format!("leave out --send-back, and resolve a conflict yourself in {}", path.display());
        return Err(refused("it has been removed, so nothing can be sent back to it").with_hint(hint));
    }
    let source = Source::new(&world.services.home, run, None, worktree);
    let mut prepared = PreparedLanding::new(&world.services, &world.takeovers, source, request).await?;
    prepared.merge().await?;
    prepared.finish().await
}

pub(crate) async fn worktrees(world: &Arc<World>, _: &Requester, _: Worktrees) -> Result<Vec<KeptWorktree>, Error> {
    kept::list(&world.services).await
}
