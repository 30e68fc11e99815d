//! The browsers that are signed in. Each has a file, whose time of change is when it was last seen.
//!
//! A device has two secrets. Its cookie lets it read. Browsers send a cookie to every port of a host, so acting also
//! takes its key, which only the console's own script can read.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use chrono::Utc;
use lev_protocol::{Error, ErrorCode, Home};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{age_of, cannot, create_private_folder, digest, new_secret};

/// A device that has not been seen for this long is signed out.
const UNUSED_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
const SEEN_PRECISION: Duration = Duration::from_secs(60);
const ID_CHARS: usize = 8;

/// A browser that is signed in. Its times are in Unix seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    pub id: String,
    pub name: String,
    pub signed_in_at: i64,
    pub last_seen_at: i64,
    #[serde(skip)]
    key_digest: String,
    #[serde(skip)]
    cookie_digest: String,
}

impl Device {
    pub(crate) fn has_key(&self, key: &[u8]) -> bool {
        matches_digest(key, &self.key_digest)
    }
}

/// A device's file.
#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    signed_in_at: i64,
    cookie_sha256: String,
    key_sha256: String,
}

/// What a browser is given when it signs in.
pub struct Credentials {
    pub cookie: String,
    pub key: String,
}

pub struct Devices {
    folder: PathBuf,
}

impl Devices {
    pub fn of(home: &Home) -> Self {
        Self { folder: home.web().join("devices") }
    }

    /// The oldest comes first.
    pub fn list(&self) -> Vec<Device> {
        let mut devices = Vec::new();
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| name.strip_suffix(".json"));
            devices.extend(id.and_then(|id| self.read(id)));
        }
        devices.sort_by(|one, other| (one.signed_in_at, &one.id).cmp(&(other.signed_in_at, &other.id)));
        devices
    }

    pub fn revoke(&self, id: &str) -> Result<Device, Error> {
        let Some((device, file)) = self.read(id).zip(self.file_of(id)) else {
            let error = Error::new(ErrorCode::NotFound, format!("no device `{id}` is signed in"));
            return Err(error.with_hint("`lev web devices` lists them"));
        };
        std::fs::remove_file(&file).map_err(|error| cannot("remove", &file, &error))?;
        self.sync()?;
        Ok(device)
    }

    pub(crate) fn add(&self, name: String) -> Result<Credentials, Error> {
        create_private_folder(&self.folder)?;
        let id = &new_secret()[..ID_CHARS];
        let credentials = Credentials { cookie: format!("{id}.{}", new_secret()), key: new_secret() };
        let record = Record {
            name,
            signed_in_at: Utc::now().timestamp(),
            cookie_sha256: digest(&credentials.cookie),
            key_sha256: digest(&credentials.key),
        };
        let path = self.folder.join(format!("{id}.json"));
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&record)?)?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            Ok(())
        };
        write().map_err(|error| cannot("write", &path, &error))?;
        self.sync()?;
        Ok(credentials)
    }

    /// The device that has this cookie, which counts as seen from then on.
    pub(crate) fn recognise(&self, cookie: &str) -> Option<Device> {
        let (id, _) = cookie.split_once('.')?;
        let device = self.read(id).filter(|device| matches_digest(cookie.as_bytes(), &device.cookie_digest))?;
        let file = self.file_of(id)?;
        if age_of(&file)? > SEEN_PRECISION {
            let _ = File::open(file).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(device)
    }

    pub(crate) fn is_signed_in(&self, device: &Device) -> bool {
        self.file_of(&device.id).is_some_and(|file| file.exists())
    }

    fn read(&self, id: &str) -> Option<Device> {
        let file = self.file_of(id)?;
        let unseen_for = age_of(&file).filter(|age| *age < UNUSED_LIFETIME)?;
        let record: Record = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        Some(Device {
            id: id.to_owned(),
            name: record.name,
            signed_in_at: record.signed_in_at,
            last_seen_at: (Utc::now() - unseen_for).timestamp(),
            key_digest: record.key_sha256,
            cookie_digest: record.cookie_sha256,
        })
    }

    /// It is `None` for a text that is no id, and so could name another file.
    fn file_of(&self, id: &str) -> Option<PathBuf> {
        let is_id = id.len() == ID_CHARS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then(|| self.folder.join(format!("{id}.json")))
    }

    /// Makes a sign-in or a revocation outlast a loss of power.
    fn sync(&self) -> Result<(), Error> {
        let synced = File::open(&self.folder).and_then(|folder| folder.sync_all());
        synced.map_err(|error| cannot("write", &self.folder, &error))
    }
}

fn matches_digest(secret: &[u8], stored: &str) -> bool {
    digest(secret).as_bytes().ct_eq(stored.as_bytes()).into()
}
