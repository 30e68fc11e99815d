//! What to say when the daemon is another build than this client.
//!
//! Two builds can bear one release number, so what the daemon refuses tells as much as its handshake.

use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode, Home, RELEASE};

use crate::service::Service;
use crate::warnings;

fn remedy(home: &Home) -> String {
    // A service restarts the binary that it names, which need not be this one.
    let if_moved = if Service::installed(home).is_some() { " (`lev daemon install` if lev has moved)" } else { "" };
    format!("`lev daemon restart`{if_moved} replaces it with this version, and unfinished runs go on")
}

pub(crate) fn warn_if_different(home: &Home, release: &str) {
    if release != RELEASE {
        warnings::give(format!("the daemon is lev {}, and this is {RELEASE}; {}", excerpt(release, 40), remedy(home)));
    }
}

/// Adds the cause and the remedy to a `bad_frame` error.
///
/// This client sends no malformed frame, so a daemon that refuses one does not know something in it.
pub(crate) fn explain(home: &Home, refusal: Error) -> Error {
    if refusal.code != ErrorCode::BadFrame {
        return refusal;
    }
    let message = format!("the daemon is another version of lev: {}", refusal.message);
    Error::new(refusal.code, message).with_hint(remedy(home))
}

/// The error for a frame or a reply that this build cannot read.
pub(crate) fn garbled(home: &Home, error: &serde_json::Error) -> Error {
    Error::new(ErrorCode::Internal, format!("cannot understand the daemon: {error}")).with_hint(remedy(home))
}
