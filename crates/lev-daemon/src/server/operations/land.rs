//! Lands a run.

use std::sync::Arc;

use lev_protocol::*;

use crate::runtime::world::World;
use crate::services::requester::Requester;

pub(crate) async fn land(_world: &Arc<World>, _requester: &Requester, _request: Land) -> Result<Landed, Error> {
    let run = _world.services.runs.find(_request.run.clone()).await?;
    _world.land(&run, _request).await
}

pub(crate) async fn worktrees(
    _world: &Arc<World>,
    _requester: &Requester,
    _request: Worktrees,
) -> Result<Vec<KeptWorktree>, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}
