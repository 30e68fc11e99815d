//! `lev daemon`.

mod console_service;
mod install;
pub(super) mod log;
mod serve;
mod status;

use std::path::{Path, PathBuf};

use lev_client::launch;
use lev_client::service::Service;
use lev_protocol::{Error, ErrorCode, Home, Stop};

use crate::terminal;
use serve::Starter;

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
    /// Set in the service's file
    #[arg(long, hide = true, conflicts_with = "detached")]
    service: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start it in the background
    Start,
    /// Stop it at once, and end all commands. Unfinished runs go on when it is next started
    Stop,
    /// Stop it and start it again. Commands and hosted agents keep running
    Restart,
    /// Say whether it is running
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make it a user service, which starts at login and after a crash
    Install(install::Arguments),
    /// Stop the service and remove it. The runs are kept
    Uninstall {
        /// Remove only the web console's service
        #[arg(long)]
        web: bool,
    },
}

impl Arguments {
    /// Whether this process is to be the daemon, and not to manage it.
    pub fn serves(&self) -> bool {
        self.action.is_none()
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let socket = arguments.socket.as_deref().map(super::absolute).transpose()?;
    let is_for_machine = matches!(arguments.action, Some(Action::Install(_) | Action::Uninstall { .. }));
    if home.fleet().is_some() && (is_for_machine || socket.is_some()) {
        let error = super::usage("a fleet's hub starts when it is needed, on a socket in the fleet's folder");
        return Err(error.with_hint("`lev join --install` has this machine work for the fleet"));
    }
    match arguments.action {
        None if arguments.detached => serve::main(&home, socket, Starter::Client).await,
        None if arguments.service => serve::main(&home, socket, Starter::Manager).await,
        None => serve::main(&home, socket, Starter::Person).await,
        Some(Action::Start) => start(&home, socket.as_deref()).await,
        Some(Action::Stop) => stop(&home, Stop { keep_jobs: false }).await,
        Some(Action::Restart) => {
            stop(&home, Stop { keep_jobs: true }).await?;
            start(&home, socket.as_deref()).await
        }
        Some(Action::Status { json }) => status::main(&home, json).await,
        Some(Action::Install(arguments)) => install::install(&home, socket.as_deref(), &arguments).await,
        Some(Action::Uninstall { web }) => install::uninstall(&home, web).await,
    }
}

async fn start(home: &Home, socket: Option<&Path>) -> Result<(), Error> {
    if let Some(health) = status::health(home).await? {
        status::describe("already running", &health);
        return Ok(());
    }
    launch::start(home, socket).await?;
    status::confirm(home).await
}

async fn stop(home: &Home, stop: Stop) -> Result<(), Error> {
    let was_running = halt(home, stop).await?;
    terminal::line(if was_running { "the daemon has stopped" } else { "the daemon is not running" });
    Ok(())
}

/// Stops the daemon, and returns whether one was running.
async fn halt(home: &Home, stop: Stop) -> Result<bool, Error> {
    let ends_jobs = !stop.keep_jobs;
    let was_running = halt_daemon(home, stop).await?;
    if ends_jobs && home.fleet().is_none() {
        // A daemon that has crashed, or that its manager had to end, has left its jobs running.
        lev_daemon::end_jobs_offline(home).await?;
    }
    Ok(was_running)
}

/// The daemon is asked itself even under a service, so that it can refuse an agent.
async fn halt_daemon(home: &Home, stop: Stop) -> Result<bool, Error> {
    let asked = match super::client(home.clone(), "daemon").stop_daemon(stop).await {
        Ok(()) => Ok(true),
        Err(error) if error.code == ErrorCode::NoDaemon => Ok(false),
        Err(error) if error.code == ErrorCode::Forbidden => return Err(error),
        Err(error) => Err(error),
    };
    let Some(service) = Service::installed(home) else { return asked };
    // The manager can end a daemon that no longer answers. One that is out of reach does not undo a clean exit.
    let is_managed = asked.is_err() && matches!(service.pid().await, Ok(Some(_)));
    match service.stop().await {
        Ok(()) if is_managed => Ok(true),
        _ => asked,
    }
}
