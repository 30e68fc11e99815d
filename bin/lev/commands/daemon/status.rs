//! `lev daemon status`.

use lev_client::service::Service;
use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode, Health, Home, Status};
use serde_json::json;

use crate::commands::client;
use crate::terminal;

pub async fn main(home: &Home, json: bool) -> Result<(), Error> {
    let health = health(home).await?;
    let service = match Service::installed(home) {
        Some(service) => Some((service.pid().await, service.failure().await, service)),
        None => None,
    };
    if json {
        let service = service.map(|(pid, failure, service)| {
            json!({
                "manager": service.manager().as_str(), "name": service.name(), "file": service.file().to_string_lossy(),
                "pid": pid.as_ref().ok(), "error": pid.as_ref().err().map(|error| &error.message), "failure": failure,
            })
        });
        terminal::json(&json!({ "running": health.is_some(), "health": health, "service": service }));
        return Ok(());
    }
    match &health {
        Some(health) => describe("running", health),
        None => terminal::line("the daemon is not running; `lev daemon start` starts it"),
    }
    if let Some((pid, failure, service)) = service {
        let state = match (pid, failure, health.map(|health| health.pid)) {
            (Err(error), _, _) => format!("is installed, but: {error}"),
            (Ok(_), Some(failure), _) => {
                let log = home.log();
                format!("has failed ({failure}); see {}, and `lev daemon restart` starts it again", log.display())
            }
            (Ok(_), None, None) => "is installed".into(),
            (Ok(managed), None, own) if managed == own => "runs it".into(),
            (Ok(_), None, Some(_)) => {
                "is installed, but the daemon runs outside it; `lev daemon restart` hands it over".into()
            }
        };
        terminal::line(&format!("service: {} {state}", service.name()));
    }
    Ok(())
}

/// `None` if no daemon is running.
pub async fn health(home: &Home) -> Result<Option<Health>, Error> {
    match client(home.clone(), "daemon").call(Status {}).await {
        Err(error) if error.code == ErrorCode::NoDaemon => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Describes a daemon that has just been started.
pub async fn confirm(home: &Home) -> Result<(), Error> {
    describe("running", &client(home.clone(), "daemon").call(Status {}).await?);
    Ok(())
}

pub fn describe(state: &str, health: &Health) {
    let Health { pid, release, .. } = health;
    let at_work = counted(health.live_runs, "run");
    terminal::line(&format!("the daemon is {state}: lev {release}, pid {pid}, {at_work} at work"));
    terminal::line(&format!("socket: {}", health.socket.display()));
    for warning in &health.warnings {
        terminal::line(&format!("warning: {warning}"));
    }
}
