//! What the daemon tells a manager that listens on `NOTIFY_SOCKET`. With none, nothing is sent.

use lev_protocol::Error;
use sd_notify::{NotifyState, notify};

pub fn ready(status: &str) {
    let _ = notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

/// Tells why the daemon could not start, for `systemctl --user status` to show.
pub fn failed(error: &Error) {
    let _ = notify(&[NotifyState::Status(&error.sentence().replace('\n', " "))]);
}
