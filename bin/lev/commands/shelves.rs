//! The folders in which agents are kept by name.
//!
//! Invariant: they are the folders that the daemon searches for a spawn, in the same order.

use std::path::{Path, PathBuf};

use lev_blueprint::toml_file::{self, Document};
use lev_blueprint::{Installed, Probes, Report, Source};
use lev_protocol::{Error, ErrorCode, Home};

use super::usage;
use crate::terminal;

/// Leaves room, in a file name, for characters of several bytes.
const MAX_NAME_CHARS: usize = 60;

pub struct Shelves {
    /// The home's, and then `agent_paths`.
    own: Vec<PathBuf>,
    /// Leviath's.
    others: Vec<PathBuf>,
    scripts: PathBuf,
    pub agents: Vec<Installed>,
}

impl Shelves {
    /// A broken config hides only the agents in its `agent_paths`, and that is said.
    pub fn read(home: &Home) -> Self {
        let configured = agent_paths(home).unwrap_or_else(|why| {
            terminal::warn(&[format!("{why}; `agent_paths` is not searched")]);
            Vec::new()
        });
        let own: Vec<_> = [home.agents()].into_iter().chain(configured).collect();
        let others: Vec<_> = std::env::home_dir().map(|home| home.join(".leviath/agents")).into_iter().collect();
        Self { agents: lev_blueprint::installed(&own, &others), own, others, scripts: home.tools() }
    }

    /// With the agents that are there now.
    pub fn reread(self) -> Self {
        Self { agents: lev_blueprint::installed(&self.own, &self.others), ..self }
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter().chain(&self.others)
    }

    pub fn named(&self, name: &str) -> Result<&Installed, Error> {
        self.agents.iter().find(|agent| agent.name == name).ok_or_else(|| {
            let nearest = lev_blueprint::did_you_mean(name, self.agents.iter().map(|agent| agent.name.as_str()));
            Error::new(ErrorCode::NotFound, format!("no agent is called `{name}`"))
                .with_hint(nearest.unwrap_or_else(|| "`lev list` shows the names".into()))
        })
    }

    pub fn source(&self, name: &str) -> Result<Source, Error> {
        lev_blueprint::locate(Some(&self.named(name)?.name), Path::new("."), &self.own, &self.others)
    }

    /// Every check there is, with the global scripts and the agents of this home.
    pub fn examine(&self, source: Source) -> Report {
        let (script, schema) = (lev_tools::script::check, lev_tools::output::check_schema);
        let probes = Probes { script, schema, agents: &self.agents };
        lev_blueprint::examine_with(&source.with_global_tools(&self.scripts), &probes)
    }
}

fn agent_paths(home: &Home) -> Result<Vec<PathBuf>, String> {
    #[derive(serde::Deserialize)]
    struct Config {
        #[serde(default)]
        agent_paths: Vec<PathBuf>,
    }
    let path = home.config();
    if !path.exists() {
        return Ok(Vec::new());
    }
    let (name, text) = (path.display().to_string(), toml_file::read(&path)?);
    let (Config { agent_paths }, _) = Document::parse(&name, &text)?.decode()?;
    let absolute = |path: PathBuf| match path.strip_prefix("~").ok().zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => home.path().join(path),
    };
    Ok(agent_paths.into_iter().map(absolute).collect())
}

/// A name is one folder inside a shelf, and `lev run` must take it for neither a path nor a flag.
pub fn check_name(name: &str) -> Result<(), Error> {
    let why = if name.is_empty() {
        "it is empty".into()
    } else if name.contains(['/', '\\']) {
        "it has a slash".into()
    } else if name.starts_with(['.', '-']) {
        format!("it starts with `{}`", &name[..1])
    } else if name.ends_with(".leviath") {
        "it ends in `.leviath`".into()
    } else if name.trim() != name {
        "it starts or ends with a space".into()
    } else if name.contains(|c: char| c.is_control() || lev_protocol::text::acts_on_terminal(c)) {
        "it has a control character".into()
    } else if name.chars().count() > MAX_NAME_CHARS {
        format!("it is over {MAX_NAME_CHARS} characters long")
    } else {
        return Ok(());
    };
    Err(usage(format!("`{}` cannot name an agent: {why}", super::one_line(name))))
}
