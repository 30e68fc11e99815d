//! What the daemon tells a manager that listens on `NOTIFY_SOCKET`. With none, nothing is sent.

use lev_protocol::Error;
use sd_notify::{NotifyState, notify};

pub fn ready(status: &str) {
    let _ = notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

/// `systemctl --user status` shows it.
pub fn failed(error: &Error) {
    let _ = notify(&[NotifyState::Status(&error.sentence().replace('\n', " "))]);
}
