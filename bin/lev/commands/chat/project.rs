//! The project that a chat is in, and its remembered answer on the sandbox.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use lev_config::setup::Locations;
use lev_config::{ConfigFile, LiveConfig};
use lev_protocol::{Env, Error, ErrorCode, Home, RunMode, Spawn};
use serde::{Deserialize, Serialize};

use super::history::History;

/// What is remembered of one project.
#[derive(Serialize, Deserialize)]
struct Preferences {
    sandbox: bool,
}

/// What settles whether a new chat works in the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum SandboxChoice {
    /// A flag or the config does, or there is no sandbox to be had.
    Settled,
    Remembered(bool),
    /// Nothing does yet, so the user is asked.
    Open,
}

/// The git repository that a folder lies in, or else that folder.
pub struct Project {
    home: Home,
    folder: PathBuf,
    /// The path of its root, by which it is known in lev's home.
    key: String,
}

impl Project {
    pub fn of(home: &Home, folder: &Path) -> Self {
        let root = Locations::of_folder(home, folder, &Env::capture()).project;
        Self { home: home.clone(), folder: folder.to_owned(), key: root.display().to_string() }
    }

    pub fn history(&self) -> History {
        History::load(self.home.chat_history(), self.key.clone())
    }

    /// Gives a spawn the sandbox if that is the remembered answer, and says what has decided.
    pub fn choose_sandbox(&self, spawn: &mut Spawn) -> SandboxChoice {
        let choice = self.sandbox_choice(spawn);
        if choice == SandboxChoice::Remembered(true) {
            spawn.sandbox = Some(true);
        }
        choice
    }

    fn sandbox_choice(&self, spawn: &Spawn) -> SandboxChoice {
        let has_own_rights = spawn.yolo || spawn.mode.is_some_and(|mode| mode != RunMode::Plan);
        if spawn.sandbox.is_some() || has_own_rights || self.config_decides() {
            return SandboxChoice::Settled;
        }
        match self.read_all().get(&self.key) {
            Some(preferences) => SandboxChoice::Remembered(preferences.sandbox),
            None if self.check_sandbox().is_ok() => SandboxChoice::Open,
            None => SandboxChoice::Settled,
        }
    }

    /// Whether the config turns the sandbox on or off for every run.
    pub fn config_decides(&self) -> bool {
        ConfigFile::read(&self.home).is_ok_and(|config| config.get(&["sandbox", "enabled"]).is_some())
    }

    /// Fails with the cause if a run in the chat's folder cannot be confined.
    pub fn check_sandbox(&self) -> Result<(), String> {
        let config = LiveConfig::new(self.home.config()).last_good().map_err(|error| error.message)?;
        lev_process::sandbox::check(&config.confinement(&self.home, self.folder.clone(), &Env::capture()))
    }

    /// A file that is missing or damaged holds no answers, so the question is asked again.
    fn read_all(&self) -> BTreeMap<String, Preferences> {
        let json = std::fs::read(self.home.chat_projects()).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn remember_sandbox(&self, sandbox: bool) -> Result<(), Error> {
        let _lock = ConfigFile::lock(&self.home)?;
        let mut all = self.read_all();
        all.insert(self.key.clone(), Preferences { sandbox });
        self.write_all(&all).map_err(|error| {
            Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", self.home.chat_projects().display()))
                .with_hint("the next chat will ask again")
        })
    }

    fn write_all(&self, all: &BTreeMap<String, Preferences>) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.home.path())?;
        serde_json::to_writer_pretty(&mut file, all)?;
        writeln!(file)?;
        file.persist(self.home.chat_projects())?;
        Ok(())
    }
}
