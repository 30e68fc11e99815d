//! `lev daemon install` and `uninstall`.
//!
//! Invariant: an installation that fails leaves the service as it was, and a daemon running if one was.

use std::path::{Path, PathBuf};

use lev_client::launch;
use lev_client::service::{Definition, Manager, Role, Service};
use lev_protocol::{Error, Home, RELEASE, Stop};

use super::console_service::{self, ConsoleService};
use super::{halt, status};
use crate::commands::web::refuse_agents;
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show the service's file, and change nothing
    #[arg(long)]
    print: bool,
    /// The kind of service [default: launchd on macOS, else systemd]
    #[arg(long, value_enum)]
    manager: Option<ManagerKind>,
    /// Also run the web console as a service
    #[arg(long)]
    web: bool,
    /// The flags of `lev web` for that service
    #[arg(last = true, requires = "web", value_name = "WEB_FLAGS")]
    web_flags: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ManagerKind {
    Systemd,
    Launchd,
}

pub async fn install(home: &Home, socket: Option<&Path>, arguments: &Arguments) -> Result<(), Error> {
    let manager = match arguments.manager {
        Some(ManagerKind::Systemd) => Manager::Systemd,
        Some(ManagerKind::Launchd) => Manager::Launchd,
        None => Manager::NATIVE,
    };
    if arguments.web && !arguments.print {
        refuse_agents(home, "start a console").await?;
    }
    let console = arguments.web.then(|| ConsoleService::new(manager, home, &arguments.web_flags)).transpose()?;
    install_daemon(home, socket, manager, arguments.print).await?;
    match console {
        Some(console) if arguments.print => print(&console.service, &console.text),
        Some(console) => console.install(home).await?,
        None => {}
    }
    Ok(())
}

fn print(service: &Service, text: &str) {
    terminal::write_raw(text.as_bytes());
    terminal::aside(&format!("without --print, this is written to {}", service.file().display()));
}

async fn install_daemon(home: &Home, socket: Option<&Path>, manager: Manager, only_prints: bool) -> Result<(), Error> {
    let service = Service::of(Role::Daemon, manager, home)?;
    let definition = Definition::new(home, socket)?;
    let text = service.text(&definition);
    let name = service.name();
    let file = service.file().display();
    for variable in &definition.left_out {
        let why = "it holds a password, or characters that the file cannot";
        terminal::warn(&[format!("the service does not get {variable}: {why}; set it in {}", manager.as_str())]);
    }
    if only_prints {
        print(&service, &text);
        return Ok(());
    }

    let managed_pid = service.pid().await?;
    let before = service.read()?;
    let running = status::health(home).await?;
    let is_in_place = before.as_ref() == Some(&text)
        && running.as_ref().is_some_and(|health| Some(health.pid) == managed_pid && health.release == RELEASE);
    let mut outcome = service.enable(&text).await;
    if outcome.is_ok() && !is_in_place {
        outcome = hand_over(home, &service).await;
    }
    if let Err(error) = outcome {
        undo(home, &service, before, running.map(|health| health.socket)).await;
        let hint = error.hint.unwrap_or_else(|| format!("see {}", home.log().display()));
        return Err(Error::new(error.code, format!("cannot install {name}: {}", error.message)).with_hint(hint));
    }

    terminal::line(&format!("installed {name}: {file}"));
    if running.is_some() && !is_in_place {
        terminal::line("the service took over from the daemon that was running; unfinished runs go on");
    }
    status::confirm(home).await?;
    terminal::line(match manager {
        Manager::Systemd => "it runs while you are logged in; `loginctl enable-linger` keeps it running from boot on",
        Manager::Launchd => "it runs while you are logged in",
    });
    Ok(())
}

/// Replaces the daemon that is running, if any, by the service's.
async fn hand_over(home: &Home, service: &Service) -> Result<(), Error> {
    halt(home, Stop { keep_jobs: true }).await?;
    let started = service.start().await;
    if started.is_err() {
        // Or the manager would go on trying.
        let _ = service.stop().await;
    }
    started
}

/// Puts back the service's file as it was `before`, and the daemon. `socket` is that of the daemon that was running.
async fn undo(home: &Home, service: &Service, before: Option<String>, socket: Option<PathBuf>) {
    // A service that is put back has its socket in its file.
    let own_socket = if before.is_none() { socket.as_deref() } else { None };
    let restored = service.put_back(before.as_deref()).await;
    let is_lost = socket.is_some() && matches!(status::health(home).await, Ok(None));
    let revived = if is_lost { launch::start(home, own_socket).await } else { Ok(()) };
    let faults = [restored, revived].into_iter().filter_map(Result::err);
    terminal::warn(&faults.map(|error| error.sentence()).collect::<Vec<_>>());
}

/// Removes the console's service, and unless `only_console` the daemon's.
pub async fn uninstall(home: &Home, only_console: bool) -> Result<(), Error> {
    let had_console = console_service::uninstall(home).await?;
    if only_console {
        if !had_console {
            terminal::line(&format!("no console service is installed for {}", home.path().display()));
        }
        return Ok(());
    }
    let Some(service) = Service::installed(home) else {
        if !had_console {
            terminal::line(&format!("no service is installed for {}", home.path().display()));
        }
        return Ok(());
    };
    // A daemon that runs outside the service is left alone.
    let has_stopped = match service.pid().await {
        Ok(Some(_)) => halt(home, Stop { keep_jobs: false }).await?,
        Ok(None) => {
            // It may be about to start again. systemd refuses this for a unit that it has not loaded.
            let _ = service.stop().await;
            false
        }
        Err(error) => {
            terminal::warn(&[format!("{error}; if the service is running, `lev daemon stop` stops it")]);
            false
        }
    };
    service.remove().await?;
    terminal::line(&format!("removed {}: {}", service.name(), service.file().display()));
    if has_stopped {
        terminal::line("the daemon has stopped; `lev daemon start` starts it, and unfinished runs then go on");
    }
    Ok(())
}
