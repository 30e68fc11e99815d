//! Search.

use std::sync::Arc;

use lev_protocol::*;

use crate::runtime::world::World;
use crate::services::requester::Requester;

pub(crate) async fn search(
    _world: &Arc<World>,
    _requester: &Requester,
    _request: Search,
) -> Result<SearchResults, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}
