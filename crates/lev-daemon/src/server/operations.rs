//! What each request on the control socket does.

pub(super) mod erase;
pub(super) mod query;
pub(super) mod respond;
pub(super) mod steer;
pub(super) mod takeover;
pub(super) mod trust;

use lev_protocol::{Error, ErrorCode, Spawn, Spawned};

use crate::runtime::world::World;
use crate::services::requester::Requester;

const MAX_KEY_BYTES: usize = 256;

pub(super) async fn spawn(world: &World, requester: &Requester, request: Spawn) -> Result<Spawned, Error> {
    check_key(request.key.as_deref())?;
    world.spawner.spawn(requester, request).await
}

/// Checks the length of a request's idempotency key.
fn check_key(key: Option<&str>) -> Result<(), Error> {
    if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        return Err(Error::new(ErrorCode::BadArgument, format!("`key` must be 1 to {MAX_KEY_BYTES} bytes long")));
    }
    Ok(())
}
