//! Shows and undoes what a run has changed.

use std::sync::Arc;

use lev_protocol::*;

use crate::runtime::world::World;
use crate::services::requester::Requester;

pub(crate) async fn diff(_world: &Arc<World>, _requester: &Requester, _request: Diff) -> Result<Patch, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}

pub(crate) async fn undo(_world: &Arc<World>, _requester: &Requester, _request: Undo) -> Result<Undone, Error> {
    let run = _world.services.runs.find(_request.run.clone()).await?;
    _world.undo(&run, _request).await
}
