//! What each request on the control socket does.

pub(crate) mod erase;
mod fork;
pub(crate) mod query;
pub(crate) mod spawn;
pub(crate) mod steer;
pub(crate) mod trust;

use lev_protocol::{Error, ErrorCode};

const MAX_KEY_BYTES: usize = 256;

fn check_key(key: Option<&str>) -> Result<(), Error> {
    if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        return Err(Error::new(ErrorCode::BadArgument, format!("`key` must be 1 to {MAX_KEY_BYTES} bytes long")));
    }
    Ok(())
}
