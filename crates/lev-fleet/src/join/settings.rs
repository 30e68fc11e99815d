//! `join.toml`: what this machine offers a fleet.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lev_blueprint::toml_file;
use lev_protocol::{DEFAULT_POOL, DEFAULT_PROFILE, Error, ErrorCode, Home, check_name};
use serde::Deserialize;
use toml_edit::{Array, DocumentMut, Item, value};

use super::profile::Profile;
use crate::credentials::{decode, save};

const TEMPLATE: &str = r#"# What this machine offers the fleet. `lev join` reads these two when it starts.
pools = ["default"]
capacity = 1

# A profile is read for each run. It supplies the run's variables, and caps what the run may be given.
[profiles.default]
# The repositories that it may clone and push to. A `*` at the end stands for any rest.
repositories = []
# Variables of `lev join` that runs get. Keys in this machine's config.toml need no entry.
keep_env = []
# Every command is confined, so that none can read the fleet's key or git's credentials.
sandbox = true
# yolo = false
# allow = []
# network = false
# allow_hosts = []
# budget = { max_cost_usd = 10.0 }
"#;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    pub pools: Vec<String>,
    pub capacity: u16,
    profiles: BTreeMap<String, Profile>,
}

impl Default for Settings {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            pools: vec![DEFAULT_POOL.into()],
            capacity: cores.try_into().unwrap_or(u16::MAX),
            profiles: BTreeMap::new(),
        }
    }
}

pub fn settings_file(home: &Home) -> PathBuf {
    home.path().join("join.toml")
}

fn broken(why: String) -> Error {
    Error::new(ErrorCode::BadConfig, why).with_hint("correct the file")
}

impl Settings {
    pub fn read(home: &Home) -> Result<Self, Error> {
        Self::parse(home, &toml_file::read(&settings_file(home)).map_err(broken)?)
    }

    fn parse(home: &Home, text: &str) -> Result<Self, Error> {
        let settings: Self = decode(&settings_file(home).display().to_string(), text).map_err(broken)?;
        for pool in &settings.pools {
            check_name("pool", pool)?;
        }
        for profile in settings.profiles.values() {
            profile.check()?;
        }
        Ok(settings)
    }

    pub fn into_profile(mut self, name: &str) -> Result<Profile, Error> {
        let known: Vec<_> = self.profiles.keys().cloned().collect();
        self.profiles.remove(name).ok_or_else(|| {
            Error::new(ErrorCode::NotFound, format!("it has no profile `{name}`"))
                .with_hint(format!("its join.toml has [{}]", known.join(", ")))
        })
    }
}

/// The flags of `lev join`, as changes to `join.toml`.
#[derive(Default)]
pub struct Offer {
    /// These replace the pools, if there are any.
    pub pools: Vec<String>,
    pub capacity: Option<u16>,
    /// These and `keep_env` are added to the default profile.
    pub repositories: Vec<String>,
    pub keep_env: Vec<String>,
}

impl Offer {
    /// The text that `join.toml` is to have. It fails if that could not be used.
    fn applied(&self, home: &Home) -> Result<String, Error> {
        let file = settings_file(home);
        let mut capacity = self.capacity;
        let text = if file.exists() {
            toml_file::read(&file).map_err(broken)?
        } else {
            capacity.get_or_insert(Settings::default().capacity);
            TEMPLATE.to_owned()
        };
        Settings::parse(home, &text)?;
        let mut document: DocumentMut = text.parse().map_err(|error| broken(format!("{}: {error}", file.display())))?;
        if !self.pools.is_empty() {
            document["pools"] = value(Array::from_iter(&self.pools));
        }
        if let Some(capacity) = capacity {
            document["capacity"] = value(i64::from(capacity));
        }
        for (key, items) in [("repositories", &self.repositories), ("keep_env", &self.keep_env)] {
            for item in items {
                add_once(&mut document["profiles"][DEFAULT_PROFILE][key], item);
            }
        }
        let text = document.to_string();
        Settings::parse(home, &text)?;
        Ok(text)
    }

    /// Fails where [`Self::save`] would, and changes nothing.
    pub fn check(&self, home: &Home) -> Result<(), Error> {
        self.applied(home).map(drop)
    }

    /// Makes the file if there is none, and keeps all else that it says. Returns what the user should know of it.
    pub fn save(&self, home: &Home) -> Result<Vec<String>, Error> {
        let file = settings_file(home);
        let text = self.applied(home)?;
        if toml_file::read(&file).ok().as_ref() != Some(&text) {
            save(&file, &text)?;
        }
        let mut warnings = Vec::new();
        if Settings::parse(home, &text)?.profiles.values().all(|profile| profile.repositories.is_empty()) {
            warnings
                .push("no repository is allowed here, so only --no-repo runs can start; --repo URL adds one".into());
        }
        Ok(warnings)
    }
}

fn add_once(list: &mut Item, text: &str) {
    if let Some(items) = list.or_insert(value(Array::new())).as_array_mut()
        && !items.iter().any(|item| item.as_str() == Some(text))
    {
        items.push(text);
    }
}
