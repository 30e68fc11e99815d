//! The daemon, the web console or `lev join` as a service of the user's own systemd or launchd.
//!
//! Invariant: a home's service is installed exactly when its file exists and was written by lev. So a client without
//! one never calls on a manager, and no one else's file is replaced or removed.

mod control;
mod definition;
mod launchd;
pub mod readiness;
mod systemd;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lev_protocol::{Error, ErrorCode, Home};
use sha2::{Digest, Sha256};

use crate::connection::socket_path;
pub use definition::Definition;

/// The words by which lev knows a file for its own.
const MARK: &str = "Written by `lev daemon install`, which replaces it.";
/// launchd reports a start before the daemon listens.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);

/// A program that starts services and keeps them running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Systemd,
    Launchd,
}

impl Manager {
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Systemd => "systemd",
            Self::Launchd => "launchd",
        }
    }
}

/// What a service runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Daemon,
    Console,
    /// `lev join`, for the fleet whose folder is the home.
    Join,
}

/// One home's service, whether or not it is installed.
#[derive(Clone, Debug)]
pub struct Service {
    role: Role,
    manager: Manager,
    name: String,
    file: PathBuf,
    home: Home,
}

/// The path with its links resolved, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.to_owned(),
    }
}

/// The part of a service's name that tells one home from another. It is `lev` for the default home.
fn name_stem(user_folder: &Path, home: &Home) -> String {
    let path = resolved(home.path());
    if path == resolved(&user_folder.join(".lev")) {
        return "lev".into();
    }
    let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
    format!("lev-{}", hex::encode(&digest[..4]))
}

impl Service {
    /// The home's service under `manager`, with its file where it is installed, or else would be.
    pub fn of(role: Role, manager: Manager, home: &Home) -> Result<Self, Error> {
        let no_folder = || Error::new(ErrorCode::BadConfig, "cannot find your home folder").with_hint("set HOME");
        let user_folder = std::env::home_dir().ok_or_else(no_folder)?;
        let mut stem = name_stem(&user_folder, &home.own());
        match role {
            Role::Daemon => {}
            Role::Console => stem.push_str("-web"),
            Role::Join => stem.push_str("-join"),
        }
        if let Some(fleet) = home.fleet() {
            stem += &format!("-{fleet}");
        }
        let (name, files) = match manager {
            Manager::Systemd => systemd::name_and_files(&user_folder, &stem),
            Manager::Launchd => launchd::name_and_files(&user_folder, &stem),
        };
        let file = files.iter().find(|file| file.exists()).unwrap_or(&files[0]).clone();
        Ok(Self { role, manager, name, file, home: home.clone() })
    }

    /// The service of the home's daemon, if lev has installed one under either manager.
    pub fn installed(home: &Home) -> Option<Self> {
        // A fleet's hub is never one.
        if home.fleet().is_some() { None } else { Self::installed_for(Role::Daemon, home) }
    }

    pub fn installed_for(role: Role, home: &Home) -> Option<Self> {
        let mut services =
            [Manager::Systemd, Manager::Launchd].into_iter().flat_map(|manager| Self::of(role, manager, home));
        services.find(|service| matches!(service.read(), Ok(Some(_))))
    }

    pub fn manager(&self) -> Manager {
        self.manager
    }

    /// The name by which its manager knows it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    /// What its file is to hold.
    pub fn text(&self, definition: &Definition) -> String {
        match self.manager {
            Manager::Systemd => systemd::unit(self.role, definition),
            Manager::Launchd => launchd::agent(&self.name, definition),
        }
    }

    fn cannot(&self, verb: &str, error: &std::io::Error) -> Error {
        Error::new(ErrorCode::Storage, format!("cannot {verb} {}: {error}", self.file.display()))
            .with_hint("check that its folder is yours, and has room")
    }

    /// What its file holds. A file that lev did not write is an error.
    pub fn read(&self) -> Result<Option<String>, Error> {
        match std::fs::read_to_string(&self.file) {
            Ok(text) if text.contains(MARK) => Ok(Some(text)),
            Ok(_) => Err(Error::new(ErrorCode::WrongState, format!("{} is not from lev", self.file.display()))
                .with_hint("move it away, then try again")),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.cannot("read", &error)),
        }
    }

    fn write(&self, text: &str) -> std::io::Result<()> {
        let folder = self.file.parent().unwrap_or(Path::new("/"));
        std::fs::create_dir_all(folder)?;
        let mut new_file = tempfile::NamedTempFile::new_in(folder)?;
        new_file.write_all(text.as_bytes())?;
        new_file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        new_file.as_file().sync_all()?;
        new_file.persist(&self.file)?;
        Ok(())
    }

    /// Writes the file in one step, and has the manager start it at each login.
    pub async fn enable(&self, text: &str) -> Result<(), Error> {
        self.write(text).map_err(|error| self.cannot("write", &error))?;
        match self.manager {
            Manager::Systemd => systemd::enable(self).await,
            Manager::Launchd => launchd::enable(self).await,
        }
    }

    /// Puts back the file as it was `before`, when [`Self::read`] gave that.
    pub async fn put_back(&self, before: Option<&str>) -> Result<(), Error> {
        match before {
            Some(text) => self.enable(text).await,
            None if self.file.exists() => self.remove().await,
            None => Ok(()),
        }
    }

    /// Installs a service other than the daemon's, in place of any earlier one, and starts it. `check` runs when that
    /// one has stopped, and `ready` when the new one has started. If anything fails, the service is as it was.
    pub async fn replace<T>(
        &self,
        text: &str,
        check: impl Future<Output = Result<(), Error>>,
        ready: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let before = self.read()?;
        if self.pid().await?.is_some() {
            self.stop().await?;
        }
        let install = async {
            check.await?;
            self.enable(text).await?;
            self.start().await?;
            ready.await
        };
        let error = match install.await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };

        let _ = self.stop().await;
        let mut restored = self.put_back(before.as_deref()).await;
        if restored.is_ok() && before.is_some() {
            restored = self.start().await;
        }
        if let Err(fault) = restored {
            crate::warnings::give(fault.sentence());
        }
        Err(Error { message: format!("cannot install {}: {}", self.name, error.message), ..error })
    }

    /// Removes the file and what points at it, even if the manager is out of reach.
    pub async fn remove(&self) -> Result<(), Error> {
        let removed = match self.manager {
            Manager::Systemd => systemd::remove(self).await,
            Manager::Launchd => std::fs::remove_file(&self.file),
        };
        removed.map_err(|error| self.cannot("remove", &error))
    }

    /// The process that the manager runs for it. An error means that no manager is in reach, or that the name is taken.
    pub async fn pid(&self) -> Result<Option<u32>, Error> {
        match self.manager {
            Manager::Systemd => systemd::pid(self).await,
            Manager::Launchd => launchd::pid(self).await,
        }
    }

    /// The manager's word for how it has failed, while it is down for that reason. launchd gives none.
    pub async fn failure(&self) -> Option<String> {
        match self.manager {
            Manager::Systemd => systemd::failure(self).await,
            Manager::Launchd => None,
        }
    }

    /// Starts the service. For a daemon's, it returns once a daemon serves the home.
    pub async fn start(&self) -> Result<(), Error> {
        match self.manager {
            Manager::Systemd => systemd::start(self).await?,
            Manager::Launchd => launchd::start(self).await?,
        }
        let deadline = Instant::now() + LISTEN_TIMEOUT;
        while self.role == Role::Daemon && tokio::net::UnixStream::connect(socket_path(&self.home)).await.is_err() {
            if Instant::now() > deadline {
                return Err(Error::new(ErrorCode::NoDaemon, format!("{} started, but does not listen", self.name)));
            }
            tokio::time::sleep(crate::RECONNECT_EVERY).await;
        }
        Ok(())
    }

    /// Stops the service. It returns once the manager knows it as stopped, so that the manager neither starts it again
    /// nor ignores the next start.
    pub async fn stop(&self) -> Result<(), Error> {
        match self.manager {
            Manager::Systemd => systemd::stop(self).await,
            Manager::Launchd => launchd::stop(self).await,
        }
    }
}
