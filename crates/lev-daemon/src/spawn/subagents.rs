//! Builds runs of the user's and the project's Markdown sub-agents.
//!
//! Invariant: such a file gives its run no right. It can only choose among its parent's tools and models.

use std::path::PathBuf;

use lev_config::setup::{Locations, Scope, Subagents};
use lev_core::{Launch, Run};
use lev_protocol::{Env, Error, RunMode};

use super::builder::{RunBuilder, real_folder};
use crate::execute::{rules, secrets};
use crate::services::Services;
use crate::services::threads::blocking;

/// A builder for a sub-agent, with what its file asks for and a blueprint cannot say.
pub(super) struct SubagentBuilder {
    pub builder: RunBuilder,
    model: Option<String>,
    only_plans: bool,
}

impl SubagentBuilder {
    /// `None` if there is no sub-agent of this name. `project` is that of the parent, if there is one.
    pub async fn find(
        services: &Services,
        name: &str,
        workdir: PathBuf,
        project: Option<PathBuf>,
        env: &Env,
    ) -> Result<Option<Self>, Error> {
        let paths = services.agent_paths().await;
        let workdir = blocking(move || real_folder(&workdir)).await??;
        let mut launch = Launch { workdir, project, ..Launch::default() };
        let access = rules::access_at(services, Locations::of_launch(&services.home, &launch, env)).await?;
        let secrets = secrets::of(&services.config, env);
        let name = name.to_owned();
        blocking(move || {
            let Some(agent) = Subagents::read(&access).take(&name) else { return Ok(None) };
            launch.from_project = agent.scope == Scope::Project;
            launch.effort = agent.effort();

            let mut builder = RunBuilder::for_source(&paths, agent.source(&access, &secrets), launch)?;
            // The blueprint's own would be about lines that no one has written.
            builder.warnings = agent.remarks();
            Ok(Some(Self { builder, model: agent.model(), only_plans: agent.only_plans() }))
        })
        .await?
    }

    /// For a run that the user starts by the agent's name, and gives a model of their own choice.
    pub fn into_root(mut self) -> RunBuilder {
        if self.only_plans {
            self.builder.mode = Some(RunMode::Plan);
        }
        self.builder
    }

    /// For a child. It has the model that its file names if the parent's provider has that, and else the parent's.
    pub fn into_child_of(mut self, services: &Services, parent: &Run, env: &Env) -> Result<RunBuilder, Error> {
        if let Some(current) = parent.models().current() {
            let mut offered = services.config.last_good()?.providers.offered_models(env);
            offered.retain(|model| model.split('/').next() == Some(&current.provider));
            offered.insert(0, current.name());
            let wanted = self.model.as_deref().unwrap_or_default().to_lowercase();
            let is_named = |model: &&String| model.to_lowercase().ends_with(&format!("/{wanted}"));
            let is_of_family = |model: &&String| model.to_lowercase().contains(&wanted);
            let chosen = offered.iter().find(is_named).or(offered.iter().find(is_of_family));
            self.builder.launch.model = chosen.or(offered.first()).cloned();
        }
        Ok(self.into_root())
    }
}
