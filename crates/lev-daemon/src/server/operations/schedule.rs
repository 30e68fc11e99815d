//! Requests about schedules.
//!
//! Invariant: only the user adds, changes or fires a schedule, because its runs start with the user's rights.

use std::sync::Arc;

use lev_protocol::{
    AddSchedule, Error, PauseSchedule, RemoveSchedule, RunSchedule, Schedule, ScheduleAdded, Schedules, Spawned,
    check_key,
};

use crate::runtime::world::World;
use crate::services::requester::Requester;

pub(crate) async fn add(
    world: &Arc<World>,
    requester: &Requester,
    request: AddSchedule,
) -> Result<ScheduleAdded, Error> {
    requester.require_user("add a schedule")?;
    check_key(request.key.as_deref())?;
    world.scheduler.add(request).await
}

pub(crate) async fn list(world: &Arc<World>, _: &Requester, _: Schedules) -> Result<Vec<Schedule>, Error> {
    world.scheduler.list().await
}

pub(crate) async fn pause(
    world: &Arc<World>,
    requester: &Requester,
    request: PauseSchedule,
) -> Result<Schedule, Error> {
    requester.require_user("pause or resume a schedule")?;
    if request.paused {
        world.scheduler.pause(&request.name).await
    } else {
        world.scheduler.resume(&request.name).await
    }
}

pub(crate) async fn run(world: &Arc<World>, requester: &Requester, request: RunSchedule) -> Result<Spawned, Error> {
    requester.require_user("fire a schedule")?;
    check_key(request.key.as_deref())?;
    world.scheduler.fire_now(&request.name, request.key.as_deref()).await
}

pub(crate) async fn remove(
    world: &Arc<World>,
    requester: &Requester,
    request: RemoveSchedule,
) -> Result<Schedule, Error> {
    requester.require_user("remove a schedule")?;
    world.scheduler.remove(&request.name).await
}
