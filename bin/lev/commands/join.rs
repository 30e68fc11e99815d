//! `lev join`.

use std::path::{Path, PathBuf};

use lev_client::service::{Definition, Manager, Role, Service, readiness};
use lev_fleet::hub;
use lev_fleet::join::{self, Entered, Invitation, Member, Offer};
use lev_protocol::{Error, Home};
use lev_tools::git::remote::portable_url;

use super::daemon::log;
use super::fleet;
use crate::{terminal, text_input};

#[derive(clap::Args)]
#[command(after_help = "\
The flags are kept in the fleet's join.toml, so a later `lev join` needs none. That file also has the profiles, which
cap what runs may do here.")]
pub struct Arguments {
    /// The first time: the file that `lev fleet invite` has printed, or - for standard input
    #[arg(value_name = "INVITATION")]
    invitation: Option<PathBuf>,
    /// A pool whose runs this machine takes (repeats) [default: default]
    #[arg(long, value_delimiter = ',')]
    pool: Vec<String>,
    /// How many unfinished runs it has at most [default: its number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    capacity: Option<u16>,
    /// A repository that runs may work on. A * at the end stands for any rest (repeats)
    #[arg(long, value_name = "URL")]
    repo: Vec<String>,
    /// A variable of this shell that runs get, such as a provider's key (repeats)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    keep_env: Vec<String>,
    /// Make it a user service, which starts at login and after a crash
    #[arg(long)]
    install: bool,
    /// Stop that service and remove it. The runs are kept
    #[arg(long, exclusive = true)]
    uninstall: bool,
    /// Set in the service's file
    #[arg(long, hide = true, exclusive = true)]
    service: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    hub::require_user(&home, "join a fleet", None).await?;
    if arguments.uninstall {
        return uninstall(&fleet::chosen(home)?).await;
    }
    let here = std::env::current_dir().unwrap_or_default();
    let offer = Offer {
        pools: arguments.pool,
        capacity: arguments.capacity,
        repositories: arguments.repo.iter().map(|url| portable_url(url, &here)).collect(),
        keep_env: arguments.keep_env,
    };
    let home = match &arguments.invitation {
        Some(path) => accept(home, path, &offer).await?,
        None => fleet::chosen(home)?,
    };
    join::require_invitation(&home)?;
    terminal::warn(&offer.save(&home)?);
    if arguments.install {
        return install(&home).await;
    }

    let member = Member::open(&home).inspect_err(readiness::failed)?;
    // A service waits for a database that is not up yet. A person is told at once.
    if !arguments.service {
        member.check().await?;
        terminal::aside("Ctrl-C stops this; the runs go on, and the fleet sees them again at the next `lev join`");
    }
    log::begin(&home, true);
    readiness::ready("joining");
    let mut is_first = true;
    let on_entry = |Entered { machine, pools, capacity }: Entered<'_>| {
        if std::mem::take(&mut is_first) {
            let fleet = home.fleet().unwrap_or_default();
            terminal::line(&format!("joined {fleet} as {machine}: pools {}, capacity {capacity}", pools.join(", ")));
        }
    };
    let Err(error) = member.work(on_entry).await;
    readiness::failed(&error);
    Err(error)
}

/// Returns the fleet's folder.
async fn accept(home: Home, path: &Path, offer: &Offer) -> Result<Home, Error> {
    let invitation = if path.as_os_str() == "-" {
        Invitation::parse("the invitation", &text_input::standard_input()?)?
    } else {
        Invitation::parse(&path.display().to_string(), &text_input::file(path)?)?
    };
    let home = home.of_fleet(home.fleet().unwrap_or(invitation.fleet()))?;
    offer.check(&home)?;
    invitation.accept(&home).await?;
    terminal::aside(&format!("{} says what this machine offers and allows", join::settings_file(&home).display()));
    Ok(home)
}

async fn install(home: &Home) -> Result<(), Error> {
    let service = Service::of(Role::Join, Manager::NATIVE, home)?;
    let text = service.text(&Definition::of_join(home)?);
    // Tried here first, because a manager tells only that it failed.
    let check = async { Member::open(home)?.check().await };
    service.replace(&text, check, async { Ok(()) }).await?;
    terminal::line(&format!("installed {}: {}", service.name(), service.file().display()));
    terminal::line(&format!("it logs to {}", home.log().display()));
    terminal::aside("the service gets PATH from this shell, but no key and no SSH agent");
    if service.manager() == Manager::Systemd {
        terminal::aside("it runs while you are logged in; `loginctl enable-linger` keeps it running from boot on");
    }
    Ok(())
}

async fn uninstall(home: &Home) -> Result<(), Error> {
    let Some(service) = Service::installed_for(Role::Join, home) else {
        terminal::line(&format!("no service is installed for the fleet {}", home.fleet().unwrap_or_default()));
        return Ok(());
    };
    if let Err(error) = service.stop().await {
        terminal::warn(&[format!("it may still be running: {error}")]);
    }
    service.remove().await?;
    terminal::line(&format!("removed {}: {}", service.name(), service.file().display()));
    Ok(())
}
