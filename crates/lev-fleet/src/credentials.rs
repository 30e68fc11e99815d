//! The files that let a hub or a machine into a fleet.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use lev_blueprint::toml_file::{self, Document};
use lev_protocol::{Error, ErrorCode, Home};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::seal::FleetKey;

const HEADING: &str = "# It opens the fleet's database and all that is sealed in it. Keep it secret.\n";

/// A role in a fleet's database, and the fleet's key. A machine's invitation is such a file.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Credentials {
    /// The fleet's name where this was written.
    pub fleet: String,
    pub key: FleetKey,
    pub database: Address,
}

pub(crate) fn hub_file(home: &Home) -> PathBuf {
    home.path().join("hub.toml")
}

pub(crate) fn machine_file(home: &Home) -> PathBuf {
    home.path().join("machine.toml")
}

/// The names of the fleets that this machine gives orders in, or works for.
pub fn known_fleets(home: &Home) -> Vec<String> {
    let entries = std::fs::read_dir(home.fleets()).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| home.of_fleet(name).is_ok_and(|it| hub_file(&it).exists() || machine_file(&it).exists()));
    names.sort();
    names
}

/// The error for a fleet that is not among those.
pub fn unknown_fleet(home: &Home) -> Error {
    let hint = match known_fleets(home).as_slice() {
        [] => "`lev fleet init URL` makes one".to_owned(),
        names => format!("it knows {}", names.join(", ")),
    };
    let message = format!("this machine knows no fleet `{}`", home.fleet().unwrap_or_default());
    Error::new(ErrorCode::NotFound, message).with_hint(hint)
}

/// Decodes one of the fleet's TOML files. Their types refuse an unknown key, since it may be a restriction.
pub(crate) fn decode<T: DeserializeOwned>(name: &str, text: &str) -> Result<T, String> {
    let document = Document::parse(name, text)?;
    let (value, _) = document.decode()?;
    Ok(value)
}

/// Replaces a file in one step, so that only its owner can read it.
pub(crate) fn save(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().map_err(|error| Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", path.display())))
}

impl Credentials {
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        decode(name, &toml_file::plain(text)).map_err(Self::unusable)
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&path.display().to_string(), &toml_file::read(path).map_err(Self::unusable)?)
    }

    fn unusable(why: String) -> Error {
        Error::new(ErrorCode::BadConfig, why).with_hint("it must be as `lev fleet init` or `lev fleet invite` wrote it")
    }

    pub fn of_hub(home: &Home) -> Result<Self, Error> {
        let file = hub_file(home);
        if file.exists() {
            return Self::read(&file);
        }
        let name = home.fleet().unwrap_or_default();
        if machine_file(home).exists() {
            let message = format!("this machine only works for the fleet {name}, and gives no orders in it");
            let hint = format!("for that, copy hub.toml from where `lev fleet init` ran to {}", file.display());
            return Err(Error::new(ErrorCode::NotFound, message).with_hint(hint));
        }
        Err(unknown_fleet(home))
    }

    pub fn text(&self) -> Result<String, Error> {
        let toml = toml::to_string(self).map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?;
        Ok(format!("{HEADING}{toml}"))
    }
}
