//! Schedules.

use std::sync::Arc;

use lev_protocol::*;

use crate::runtime::world::World;
use crate::services::requester::Requester;

pub(crate) async fn add(
    _world: &Arc<World>,
    _requester: &Requester,
    _request: AddSchedule,
) -> Result<ScheduleAdded, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}

pub(crate) async fn list(
    _world: &Arc<World>,
    _requester: &Requester,
    _request: Schedules,
) -> Result<Vec<Schedule>, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}

pub(crate) async fn pause(
    _world: &Arc<World>,
    _requester: &Requester,
    _request: PauseSchedule,
) -> Result<Schedule, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}

pub(crate) async fn run(_world: &Arc<World>, _requester: &Requester, _request: RunSchedule) -> Result<Spawned, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}

pub(crate) async fn remove(
    _world: &Arc<World>,
    _requester: &Requester,
    _request: RemoveSchedule,
) -> Result<Schedule, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}
