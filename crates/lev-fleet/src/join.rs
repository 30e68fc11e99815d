//! `lev join`: has this machine's daemon work for a fleet.
//!
//! Invariant: all that it has to do is in the database or the daemon's journal, and each step can be taken twice. So it
//! may be killed at any time.

mod chores;
mod clones;
mod duties;
mod machine;
mod moves;
mod orders;
mod profile;
mod push;
mod relay;
mod settings;
mod start;

use std::convert::Infallible;
use std::fs::File;
use std::sync::Arc;

use lev_client::Link;
use lev_protocol::{Error, ErrorCode, Home};

use crate::credentials::{self, Credentials, machine_file};
use crate::database::{Database, RETRY_AFTER};
use machine::Machine;
use settings::Settings;
pub use settings::{Offer, settings_file};

/// One for the relay and the duties, and one so that an order need not wait for them.
const CONNECTIONS: usize = 2;

/// A machine's invitation to a fleet.
pub struct Invitation(Credentials);

impl Invitation {
    /// `name` stands for the text's file in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        let credentials = Credentials::parse(name, text)?;
        if credentials.database.user.ends_with("_hub") && !credentials.database.user.contains("_m_") {
            let error =
                Error::new(ErrorCode::BadArgument, format!("{name} is a hub's file, which no machine should hold"));
            return Err(error.with_hint("`lev fleet invite MACHINE` prints an invitation"));
        }
        Ok(Self(credentials))
    }

    /// What the fleet is called where it was invited from.
    pub fn fleet(&self) -> &str {
        &self.0.fleet
    }

    /// Keeps it in the fleet's folder, once the database has let it in.
    pub async fn accept(self, home: &Home) -> Result<(), Error> {
        let file = machine_file(home);
        if let Ok(earlier) = Credentials::read(&file)
            && earlier.key.digest("") != self.0.key.digest("")
        {
            let error = Error::new(ErrorCode::WrongState, format!("{} has another fleet's key", file.display()));
            return Err(error.with_hint("give the new one another name here, with `lev --fleet NAME join`"));
        }
        check_role(&Database::new(self.0.clone(), 1)?).await?;
        credentials::save(&file, &self.0.text()?)
    }
}

/// This machine as a member of one fleet. There is one at a time for each fleet's folder.
pub struct Member {
    home: Home,
    database: Arc<Database>,
    _lock: File,
}

/// What a machine offers, once the fleet has let it in.
pub struct Entered<'a> {
    pub machine: &'a str,
    pub pools: &'a [String],
    pub capacity: u16,
}

/// Fails unless this machine has accepted an invitation to the fleet.
pub fn require_invitation(home: &Home) -> Result<(), Error> {
    if machine_file(home).exists() {
        return Ok(());
    }
    let message = format!("this machine has no invitation to the fleet `{}`", home.fleet().unwrap_or_default());
    Err(Error::new(ErrorCode::NotFound, message)
        .with_hint("`lev fleet invite MACHINE` prints one, and `lev join FILE` takes it"))
}

impl Member {
    pub fn open(home: &Home) -> Result<Self, Error> {
        require_invitation(home)?;
        let database = Arc::new(Database::new(Credentials::read(&machine_file(home))?, CONNECTIONS)?);
        Settings::read(home)?;
        let path = home.path().join("join.lock");
        let lock = File::create(&path)
            .map_err(|error| Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", path.display())))?;
        if lock.try_lock().is_err() {
            let error = Error::new(ErrorCode::WrongState, "`lev join` is running for this fleet already");
            return Err(error.with_hint("stop that one first; `lev join --uninstall` stops its service"));
        }
        Ok(Self { home: home.clone(), database, _lock: lock })
    }

    /// Fails unless the database can be reached and lets this machine in.
    pub async fn check(&self) -> Result<(), Error> {
        check_role(&self.database).await
    }

    /// Works until the fleet no longer takes this machine. It outlasts restarts of the database and of the daemon.
    pub async fn work(self, mut on_entry: impl FnMut(Entered<'_>)) -> Result<Infallible, Error> {
        let mut link = Link { home: self.home.own(), name: "lev join".into(), may_start: true };
        let mut last_session = 0;
        let mut trouble = Trouble::default();
        loop {
            let mut entered = None;
            let error = match Machine::enter(&self.home, &self.database, &link, last_session).await {
                Ok((machine, flushes)) => {
                    trouble.end();
                    last_session = machine.session;
                    on_entry(Entered { machine: &machine.name, pools: &machine.pools, capacity: machine.capacity });
                    let machine = Arc::new(machine);
                    let Err(error) = tokio::select! {
                        outcome = relay::run(&machine, flushes) => outcome,
                        outcome = duties::run(&machine) => outcome,
                        outcome = orders::run(&machine) => outcome,
                        never = machine.listen() => match never {},
                    };
                    entered = Some(machine);
                    error
                }
                Err(error) => error,
            };
            trouble.endure(error).await?;
            // A daemon that is stopped on purpose removes its socket, and no client undoes such a stop.
            link.may_start = link.home.socket().symlink_metadata().is_ok();
            if !link.may_start {
                await_daemon(&link, entered).await;
            }
        }
    }
}

async fn check_role(database: &Database) -> Result<(), Error> {
    database.query("SELECT lev.check_role()", &[]).await.map(drop)
}

/// Waits for the daemon. Until then, those who give orders are told that it is not running.
async fn await_daemon(link: &Link, machine: Option<Arc<Machine>>) {
    if let Some(machine) = machine {
        tokio::select! {
            () = link.await_daemon() => {}
            _ = orders::run(&machine) => {}
            never = machine.listen() => match never {},
        }
    }
    link.await_daemon().await;
}

/// Logs a fault when it begins and when it ends, however often it is met in between.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    /// Waits before the next try, or gives the error back if no try can succeed.
    async fn endure(&mut self, error: Error) -> Result<(), Error> {
        if matches!(error.code, ErrorCode::Forbidden | ErrorCode::UnsupportedVersion) {
            return Err(error);
        }
        if self.0.as_ref() != Some(&error.message) {
            tracing::warn!("{}", error.sentence());
            self.0 = Some(error.message);
        }
        tokio::time::sleep(2 * RETRY_AFTER).await;
        Ok(())
    }

    fn end(&mut self) {
        if self.0.take().is_some() {
            tracing::info!("working again");
        }
    }
}
