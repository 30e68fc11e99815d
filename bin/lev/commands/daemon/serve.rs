//! The process of the daemon or of a fleet's hub, and what it owes to whoever started it.

use std::path::PathBuf;

use lev_client::launch;
use lev_client::service::readiness;
use lev_protocol::{Error, ErrorCode, Home};

use super::log;

/// Who has started the daemon: a person in a terminal, another command of lev, or the service manager.
#[derive(Clone, Copy, PartialEq)]
pub enum Starter {
    Person,
    Client,
    Manager,
}

pub async fn main(home: &Home, socket: Option<PathBuf>, starter: Starter) -> Result<(), Error> {
    log::begin(home, starter == Starter::Person);
    let report = |outcome: Result<(), &Error>| {
        if starter == Starter::Client {
            launch::report(outcome);
        }
    };
    let on_ready = || {
        report(Ok(()));
        readiness::ready("serving");
    };
    let served = match home.fleet() {
        Some(_) => lev_fleet::hub::serve(home, starter == Starter::Client, on_ready).await,
        None => lev_daemon::serve(home, socket, on_ready).await,
    };
    let Err(error) = served else { return Ok(()) };

    report(Err(&error));
    // Another daemon came first. That is nothing to log, and no failure for a manager to try again.
    if error.code == ErrorCode::WrongState && starter != Starter::Person {
        readiness::ready("a daemon runs outside the service; `lev daemon restart` hands it over");
        return Ok(());
    }
    readiness::failed(&error);
    Err(error)
}
