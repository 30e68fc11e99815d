//! `lev daemon`.

use std::path::PathBuf;

use lev_client::launch;
use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode, Health, Home, Status};
use serde_json::json;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Listen here. Clients find it through a link in lev's home
    #[arg(long, value_name = "PATH", global = true)]
    socket: Option<PathBuf>,
    /// Set by the launcher: standard output is a pipe to the client, and standard error is the log
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start it in the background
    Start,
    /// Stop it at once. Unfinished runs go on when it is next started
    Stop,
    /// Stop it and start it again
    Restart,
    /// Say whether it is running
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Arguments {
    pub fn serves(&self) -> bool {
        self.action.is_none()
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let socket = arguments.socket.as_deref().map(super::absolute).transpose()?;
    match arguments.action {
        None => serve(&home, socket, arguments.detached).await,
        Some(Action::Start) => start(&home, socket).await,
        Some(Action::Stop) => stop(&home).await,
        Some(Action::Restart) => {
            stop(&home).await?;
            start(&home, socket).await
        }
        Some(Action::Status { json }) => {
            let health = health(&home).await?;
            match health {
                _ if json => terminal::json(&json!({ "running": health.is_some(), "health": health })),
                Some(health) => describe("running", &health),
                None => terminal::line("the daemon is not running; `lev daemon start` starts it"),
            }
            Ok(())
        }
    }
}

async fn serve(home: &Home, socket: Option<PathBuf>, detached: bool) -> Result<(), Error> {
    let level = std::env::var("LEV_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    let writer = match launch::open_log(home).ok().filter(|_| !detached) {
        Some(log) => BoxMakeWriter::new(log.and(std::io::stderr)),
        None => BoxMakeWriter::new(std::io::stderr),
    };
    // A log on a full disk must not take the daemon down with a second error.
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer)
        .init();
    let report = |outcome: Result<(), &Error>| {
        if detached {
            launch::report(outcome);
        }
    };
    match lev_daemon::serve(home, socket, || report(Ok(()))).await.inspect_err(|error| report(Err(error))) {
        // Several clients started one at the same moment, which is nothing to log.
        Err(error) if detached && error.code == ErrorCode::WrongState => Ok(()),
        outcome => outcome,
    }
}

async fn health(home: &Home) -> Result<Option<Health>, Error> {
    match super::client(home.clone(), "daemon").call(Status {}).await {
        Err(error) if error.code == ErrorCode::NoDaemon => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn describe(state: &str, health: &Health) {
    let (pid, release, at_work) = (health.pid, &health.release, counted(health.live_runs, "run"));
    terminal::line(&format!("the daemon is {state}: lev {release}, pid {pid}, {at_work} at work"));
    terminal::line(&format!("socket: {}", health.socket.display()));
    health.warnings.iter().for_each(|warning| terminal::line(&format!("warning: {warning}")));
}

async fn start(home: &Home, socket: Option<PathBuf>) -> Result<(), Error> {
    if let Some(health) = health(home).await? {
        describe("already running", &health);
        return Ok(());
    }
    launch::start(home, socket.as_deref()).await?;
    describe("running", &super::client(home.clone(), "daemon").call(Status {}).await?);
    Ok(())
}

async fn stop(home: &Home) -> Result<(), Error> {
    match super::client(home.clone(), "daemon").stop_daemon().await {
        Ok(()) => terminal::line("the daemon has stopped"),
        Err(error) if error.code == ErrorCode::NoDaemon => terminal::line("the daemon is not running"),
        Err(error) => return Err(error),
    }
    Ok(())
}
