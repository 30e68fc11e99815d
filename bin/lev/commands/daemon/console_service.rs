//! `lev daemon install --web`: the web console as a service beside the daemon's.
//!
//! Invariant: an installation that fails leaves the console's service as it was.

use std::time::Duration;

use clap::Parser;
use lev_client::service::{Definition, Manager, Role, Service};
use lev_config::LiveConfig;
use lev_protocol::{Env, Error, ErrorCode, Home};
use lev_web::{Console, running_console};

use crate::commands::usage;
use crate::commands::web::ConsoleFlags;
use crate::terminal;

/// launchd reports a start before the console listens.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ConsoleService {
    pub service: Service,
    pub text: String,
    options: lev_web::Options,
}

impl ConsoleService {
    /// It checks the flags, and changes nothing.
    pub fn new(manager: Manager, home: &Home, flags: &[String]) -> Result<Self, Error> {
        let words = std::iter::once("lev web").chain(flags.iter().map(String::as_str));
        let parsed = ConsoleFlags::try_parse_from(words).map_err(|error| {
            let text = error.to_string();
            let why = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            usage(format!("the flags after `--` do not fit `lev web`: {why}")).with_hint("`lev web --help` lists them")
        })?;
        let options = parsed.into_options(home, None)?;
        if needs_keys_from_shell(home) {
            let warning = "the console's service gets no keys from this shell, so its runs lack some of your models; \
                           `lev setup` puts a key in the config";
            terminal::warn(&[warning.into()]);
        }
        let service = Service::of(Role::Console, manager, home)?;
        let folder = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let text = service.text(&Definition::of_console(home, flags, &folder)?);
        Ok(Self { service, text, options })
    }

    pub async fn install(self, home: &Home) -> Result<(), Error> {
        let Self { service, text, options } = self;
        // Tried here first, because a manager tells only that it failed, and not that a port is taken.
        let check = async { Console::bind(home.clone(), options).await.map(drop) };
        let url = service.replace(&text, check, await_console(home)).await?;
        terminal::line(&format!("installed {}: {}", service.name(), service.file().display()));
        terminal::line(&format!("the console is at {url}; `lev web link` signs a browser in"));
        Ok(())
    }
}

fn needs_keys_from_shell(home: &Home) -> bool {
    let Ok(config) = LiveConfig::new(home.config()).last_good() else { return false };
    config.providers.offered_models(&Env::capture()) != config.providers.offered_models(&Env::default())
}

async fn await_console(home: &Home) -> Result<String, Error> {
    let deadline = tokio::time::Instant::now() + LISTEN_TIMEOUT;
    while tokio::time::Instant::now() < deadline {
        if let Some(url) = running_console(home) {
            return Ok(url);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Err(Error::new(ErrorCode::WrongState, "it started, but does not listen").with_hint("try its flags with `lev web`"))
}

/// Returns whether there was one.
pub async fn uninstall(home: &Home) -> Result<bool, Error> {
    let Some(service) = Service::installed_for(Role::Console, home) else { return Ok(false) };
    let stopped = service.stop().await;
    if let Err(error) = stopped
        && running_console(home).is_some()
    {
        terminal::warn(&[format!("the console is still running: {error}")]);
    }
    service.remove().await?;
    terminal::line(&format!("removed {}: {}", service.name(), service.file().display()));
    Ok(true)
}
