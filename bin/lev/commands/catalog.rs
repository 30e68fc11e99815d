//! The agents that can be run by name, for the commands that list, check and install them.

use std::path::{Path, PathBuf};

use lev_blueprint::{Installed, Report, Source};
use lev_config::AgentPaths;
use lev_protocol::{Error, ErrorCode, Home};

use super::usage;
use crate::terminal;

/// Leaves room, in a file name, for characters of several bytes.
const MAX_NAME_CHARS: usize = 60;

/// The agents that were found in a home's agent paths.
pub struct AgentCatalog {
    pub paths: AgentPaths,
    pub agents: Vec<Installed>,
    /// The folder of the scripts that every agent may use.
    scripts: PathBuf,
}

impl AgentCatalog {
    /// A broken config hides only the agents in its `agent_paths`, and a warning says so.
    pub fn read(home: &Home) -> Self {
        let paths = AgentPaths::read(home).unwrap_or_else(|why| {
            terminal::warn(&[format!("{why}; `agent_paths` is not searched")]);
            AgentPaths::new(home, Vec::new())
        });
        Self { agents: paths.installed(), paths, scripts: home.tools() }
    }

    /// The same catalog, with the agents that are there now.
    pub fn reread(self) -> Self {
        Self { agents: self.paths.installed(), ..self }
    }

    pub fn named(&self, name: &str) -> Result<&Installed, Error> {
        self.agents.iter().find(|agent| agent.name == name).ok_or_else(|| {
            let nearest = lev_blueprint::did_you_mean(name, self.agents.iter().map(|agent| agent.name.as_str()));
            Error::new(ErrorCode::NotFound, format!("no agent is called `{name}`"))
                .with_hint(nearest.unwrap_or_else(|| "`lev list` shows the names".into()))
        })
    }

    pub fn source(&self, name: &str) -> Result<Source, Error> {
        self.paths.locate(Some(&self.named(name)?.name), Path::new("."))
    }

    /// Every check there is, with the global scripts and the agents of this home.
    pub fn examine(&self, source: Source) -> Report {
        AgentPaths::examine(&source.with_global_tools(&self.scripts), &self.agents)
    }
}

/// A name is one folder inside an agent path, and `lev run` must take it for neither a path nor a flag.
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
