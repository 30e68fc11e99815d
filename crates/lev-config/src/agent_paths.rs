//! The folders in which agents are kept by name.

use std::path::{Path, PathBuf};

use lev_blueprint::toml_file::{self, Document};
use lev_blueprint::{Blueprint, ExternalChecks, Installed, Report, Source};
use lev_protocol::{Error, Home};
use serde::Deserialize;

use crate::config::absolute_path;

/// The folders that are searched for an agent's name, in order. The daemon and the commands search the same ones.
pub struct AgentPaths {
    /// The home's folder, and then those of `agent_paths`.
    own: Vec<PathBuf>,
    /// Leviath's folder.
    others: Vec<PathBuf>,
}

impl AgentPaths {
    /// `configured` holds the config's `agent_paths`, made absolute.
    pub fn new(home: &Home, configured: Vec<PathBuf>) -> Self {
        let mut own = vec![home.agents()];
        own.extend(configured);
        let leviaths = std::env::home_dir().map(|home| home.join(".leviath/agents"));
        Self { own, others: Vec::from_iter(leviaths) }
    }

    /// Decodes only `agent_paths`, so a wrong value elsewhere in the config does no harm.
    pub fn read(home: &Home) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            agent_paths: Vec<PathBuf>,
        }

        let path = home.config();
        if !path.exists() {
            return Ok(Self::new(home, Vec::new()));
        }
        let name = path.display().to_string();
        let text = toml_file::read(&path)?;
        let (File { agent_paths }, _) = Document::parse(&name, &text)?.decode()?;
        let configured = agent_paths.iter().map(|path| absolute_path(home.path(), path)).collect();
        Ok(Self::new(home, configured))
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter().chain(&self.others)
    }

    /// The agents that are there now, the bundled ones included.
    pub fn installed(&self) -> Vec<Installed> {
        lev_blueprint::installed(&self.own, &self.others)
    }

    /// Finds an agent by its name or path. With neither, it is the workdir's agent or the bundled one.
    pub fn locate(&self, agent: Option<&str>, workdir: &Path) -> Result<Source, Error> {
        lev_blueprint::locate(agent, workdir, &self.own, &self.others)
    }

    /// The agent that best matches a stage's `worker_query`.
    pub fn find_by_query(&self, query: &str) -> Option<String> {
        lev_blueprint::find_by_query(query, &self.own, &self.others)
    }

    /// Loads a blueprint for a run, and returns it with its warnings.
    pub fn load(&self, source: &Source) -> Result<(Blueprint, Vec<String>), Error> {
        let (mut blueprint, mut findings) = lev_blueprint::load(source)?;
        let stages = &blueprint.stages;
        let has_schema =
            blueprint.agent.output.schema.is_some() || stages.values().any(|stage| stage.output.schema.is_some());
        let has_workers = stages.values().any(|stage| stage.worker_agent.is_some() || stage.worker_query.is_some());
        // The full checks cost more, and most blueprints give them nothing to do.
        if has_schema || has_workers || !blueprint.scripts.is_empty() {
            let agents = if has_workers { self.installed() } else { Vec::new() };
            (blueprint, findings) = Self::examine(source, &agents).into_result()?;
        }
        Ok((blueprint, findings.iter().map(ToString::to_string).collect()))
    }

    /// Runs every check there is on a blueprint. `agents` are those that it may name as workers.
    pub fn examine(source: &Source, agents: &[Installed]) -> Report {
        let checks =
            ExternalChecks { script: lev_tools::script::check, schema: lev_tools::output::check_schema, agents };
        lev_blueprint::examine_with(source, &checks)
    }
}
