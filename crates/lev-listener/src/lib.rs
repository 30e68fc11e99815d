//! What `lev serve` and `lev web` share: the listening socket with its TLS, the checks that every request passes, and
//! streams of events.
//!
//! Each server says for itself who may call it, and in which form it refuses.

mod body;
mod guard;
mod listener;
mod sse;

pub use body::Upload;
pub use guard::{AllowedHosts, Rejection, forbid_caching_and_sniffing};
pub use listener::{Endpoint, Listener, Transport};
pub use sse::{EventSink, StreamPermit, Streams};
