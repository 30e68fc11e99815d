//! `lev web`.
//!
//! Invariant: whoever is signed in answers for the user. So the daemon is asked first whether the user is the caller.

mod access;

use std::path::{Path, PathBuf};

use lev_client::service::readiness;
use lev_client::{Client, Link};
use lev_config::LiveConfig;
use lev_protocol::{Env, Error, ErrorCode, Home, RequireUser, Spawn};
use lev_web::{Caps, Choices, Console, Options, running_console};

use super::catalog::AgentCatalog;
use super::{FleetFlags, ListenFlags, RunFlags};
use crate::terminal;

const DEFAULT_PORT: u16 = 7337;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(mut_arg("yolo", |flag| flag.help("Offer new runs the mode that asks for nothing")))]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
    /// Run under a service manager, with flags that were given in this folder
    #[arg(long, hide = true, value_name = "DIR")]
    service: Option<PathBuf>,
    #[command(flatten)]
    flags: ConsoleFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a new sign-in link, for one more device
    Link,
    /// List the devices that are signed in
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Sign a device out
    Revoke {
        /// Its id, from `lev web devices`
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        device: Option<String>,
        /// Sign every device out, and void the links that are unused
        #[arg(long)]
        all: bool,
    },
}

/// Where the console listens, and what it may start.
#[derive(clap::Parser, Default, PartialEq)]
pub struct ConsoleFlags {
    /// The port to listen on. 0 takes any free one [default: 7337]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    listen_flags: ListenFlags,
    /// Start runs only in this folder, or below it. Repeat it for more [default: any project that has had a run]
    #[arg(long, value_name = "DIR")]
    workdir: Vec<PathBuf>,
    /// Start only this agent
    #[arg(long, conflicts_with = "via")]
    agent: Option<String>,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    fleet_flags: FleetFlags,
}

impl ConsoleFlags {
    pub fn on_any_port() -> Self {
        Self { port: Some(0), ..Self::default() }
    }

    /// `start_folder` is offered as a project even if it has had no run.
    pub fn into_options(self, home: &Home, start_folder: Option<PathBuf>) -> Result<Options, Error> {
        let Self { port, listen_flags, workdir, agent, run_flags, fleet_flags } = self;
        let folders = workdir.iter().map(|folder| super::real_workdir(folder)).collect::<Result<_, _>>()?;
        let mut env = Env::capture();
        // It is the console's own line to its service manager.
        env.0.remove("NOTIFY_SOCKET");
        let template = Spawn { env: env.clone(), ..fleet_flags.apply(run_flags.into_spawn(agent)?) };
        let public_url = lev_config::console_url(home).map_err(|why| Error::new(ErrorCode::BadConfig, why))?;
        let home = home.clone();
        Ok(Options {
            endpoint: listen_flags.endpoint(port.unwrap_or(DEFAULT_PORT)),
            public_url,
            caps: Caps { template, folders, start_folder },
            choices: Box::new(move || choices(&home, &env)),
        })
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    match (arguments.action, arguments.service) {
        (Some(Action::Link), _) => access::link(&home).await,
        (Some(Action::Devices { json }), _) => access::devices(&home, json).await,
        (Some(Action::Revoke { device, .. }), _) => access::revoke(&home, device.as_deref()).await,
        (None, Some(folder)) => serve_as_service(home, arguments.flags, &folder).await.inspect_err(readiness::failed),
        (None, None) => {
            let has_flags = arguments.flags != ConsoleFlags::default();
            let start_folder = std::env::current_dir().ok().filter(|folder| is_project(folder));
            let options = arguments.flags.into_options(&home, start_folder)?;
            open(home, options, has_flags, !arguments.no_open).await
        }
    }
}

/// Starts a console and signs in to it. Unless `must_be_new`, one that is running does as well.
pub async fn open(home: Home, options: Options, must_be_new: bool, opens_browser: bool) -> Result<(), Error> {
    require_user(&home, "start a console").await?;
    if !must_be_new && let Some(url) = running_console(&home) {
        terminal::line(&format!("a console is running at {url}"));
        return access::invite(&home, &url, opens_browser.then_some(&url));
    }
    let console = Console::bind(home.clone(), options).await?;
    terminal::line(&format!("listening on {}", console.address()));
    if console.lacks_name {
        terminal::warn(&["links name localhost; for other devices, set `public_url` under [web] in the config".into()]);
    }
    access::invite(&home, &console.url, opens_browser.then_some(&console.local_url))?;
    terminal::aside("Ctrl-C stops the console; the runs go on");
    match console.run().await {}
}

/// It prints no link, because its output goes to a log.
async fn serve_as_service(home: Home, flags: ConsoleFlags, folder: &Path) -> Result<(), Error> {
    // If the folder is gone, only a flag with a relative path misses it, and says so.
    let _ = std::env::set_current_dir(folder);
    let options = flags.into_options(&home, None)?;
    require_user(&home, "start a console").await?;
    let console = Console::bind(home, options).await?;
    let status = format!("listening on {}", console.address());
    terminal::line(&status);
    readiness::ready(&status);
    match console.run().await {}
}

pub(super) async fn require_user(home: &Home, action: &str) -> Result<(), Error> {
    super::starting_client(home.clone(), "web").call(RequireUser { action: action.into(), pid: None }).await.map(drop)
}

/// Like [`require_user`], but it needs no daemon: a lost phone must be signed out even if none can start.
pub async fn refuse_agents(home: &Home, action: &str) -> Result<(), Error> {
    let mut client = Client::new(Link { home: home.own(), name: "web".into(), may_start: false });
    match client.call(RequireUser { action: action.into(), pid: None }).await {
        Err(error) if error.code == ErrorCode::Forbidden => Err(error),
        _ => Ok(()),
    }
}

/// A terminal opens in the user's home folder, and that is no place for an agent unless they name it.
fn is_project(folder: &Path) -> bool {
    std::env::home_dir().is_none_or(|own| !own.starts_with(folder))
}

fn choices(home: &Home, env: &Env) -> Choices {
    let agents = AgentCatalog::read(home).agents.into_iter().map(|agent| agent.name).collect();
    match LiveConfig::new(home.config()).last_good() {
        Ok(config) => Choices {
            agents,
            other_agents: config.other_agents.installed(env),
            models: config.providers.offered_models(env),
        },
        // Starting a run then says what is wrong with the config.
        Err(_) => Choices { agents, ..Choices::default() },
    }
}
