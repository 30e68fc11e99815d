//! The keys that make a request safe to send again.

use lev_protocol::{Error, ErrorCode};

const MAX_KEY_BYTES: usize = 256;

/// Checks the length of a request's idempotency key.
pub(crate) fn check_key(key: Option<&str>) -> Result<(), Error> {
    if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        return Err(Error::new(ErrorCode::BadArgument, format!("`key` must be 1 to {MAX_KEY_BYTES} bytes long")));
    }
    Ok(())
}
