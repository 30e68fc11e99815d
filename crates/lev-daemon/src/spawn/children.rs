//! Builds the children that a run asks for.
//!
//! Invariant: nothing is stored here. A child's first events are committed together with its parent's record of it.

use std::path::Path;
use std::sync::Arc;

use lev_core::{ChildSource, Message, Run};
use lev_protocol::{Budget, Env, Error, ErrorCode, Prompt};
use lev_store::{Append, CallerContext};

use super::builder::RunBuilder;
use super::delegation;
use super::subagents::SubagentBuilder;
use crate::services::Services;
use crate::services::threads::blocking;

/// Children that are ready to be committed.
#[derive(Default)]
pub(crate) struct NewChildren {
    pub first_events: Vec<Append>,
    /// What the user should be told about their agent.
    pub warnings: Vec<String>,
}

/// Builds a child for each task that the parent is ready to hand out. `budget` is that of the parent's tree.
pub(crate) async fn build(
    services: &Services,
    parent: &Run,
    budget: Budget,
    caller: Arc<CallerContext>,
) -> Result<NewChildren, Error> {
    let Some((source, assignments)) = parent.children_to_spawn() else { return Ok(NewChildren::default()) };
    let mut builder = match source {
        ChildSource::External(wanted) => {
            let child = delegation::build_child(services, parent, wanted, &assignments[0].task, caller).await?;
            return Ok(NewChildren { first_events: vec![child], warnings: Vec::new() });
        }
        ChildSource::Stage(stage) => RunBuilder::for_stage(&services.store, parent, stage).await?,
        ChildSource::Agent(agent) => builder_for_agent(services, parent, agent, &caller.env).await?,
        ChildSource::Query(query) => {
            builder_for_agent(services, parent, &find_by_query(services, query).await?, &caller.env).await?
        }
    };

    builder.apply_blueprint_sandbox(None, false);
    parent.pass_rights_to_child(&mut builder.launch);
    builder.launch.budget = budget;
    builder.limit_depth();
    builder.mode.get_or_insert(parent.mode());
    builder.load_rules(services, &caller.env).await?;
    builder.load_seeds(services, &caller.env).await?;
    builder.set_up_first_turn(services, caller).await?;

    let mut first_events = Vec::new();
    for assignment in assignments {
        let prompt = Prompt { text: assignment.task.clone(), images: Vec::new() };
        first_events.push(builder.build(
            builder.new_id(),
            None,
            None,
            Some(Message { prompt, ..Message::default() }),
        )?);
    }
    Ok(NewChildren { first_events, warnings: own_warnings(services, parent, &builder).await? })
}

/// The builder's warnings, without those that hold for the parent too and were shown at its own spawn.
async fn own_warnings(services: &Services, parent: &Run, builder: &RunBuilder) -> Result<Vec<String>, Error> {
    let config_warnings = services.fresh_config().await?.warnings;
    if builder.launch.worker_stage.is_some() {
        return Ok(Vec::new());
    }
    let parents_model = parent.models().current().map(|model| model.name());
    let mut warnings = Vec::new();
    for warning in &builder.warnings {
        let is_about_parents_model = parents_model.as_ref().is_some_and(|model| warning.contains(model));
        if !is_about_parents_model && !config_warnings.contains(warning) {
            warnings.push(format!("agent `{}`: {warning}", builder.launch.agent));
        }
    }
    Ok(warnings)
}

async fn find_by_query(services: &Services, query: &str) -> Result<String, Error> {
    let paths = services.agent_paths().await;
    let wanted = query.to_owned();
    let found = blocking(move || paths.find_by_query(&wanted)).await?;
    found.ok_or_else(|| Error::new(ErrorCode::NotFound, format!("no installed agent matches `{query}`")))
}

/// `agent` is a name or a path. A model chooses it, so a path must lie in the workdir.
async fn builder_for_agent(services: &Services, parent: &Run, agent: &str, env: &Env) -> Result<RunBuilder, Error> {
    let workdir = parent.launch().workdir.clone();
    let is_path = agent.contains('/') || agent.starts_with('.') || agent.ends_with(".leviath");
    if !is_path {
        // The user's own agent wins over a bundled one of its name, for a model that has been told of it.
        let project = parent.launch().project.clone();
        if !parent.guidance().agents.is_empty()
            && let Some(found) = SubagentBuilder::find(services, agent, workdir.clone(), project, env).await?
        {
            return found.into_child_of(services, parent, env);
        }
        return RunBuilder::for_blueprint(services, Some(agent.to_owned()), workdir).await;
    }

    let written = workdir.join(agent);
    let resolve = move || {
        let file = if written.is_dir() { written.join(lev_blueprint::BLUEPRINT_FILE) } else { written };
        file.canonicalize().ok()
    };
    let file = blocking(resolve).await?.filter(|file| services.workspaces.of(parent).holds(file));
    let Some(file) = file.as_deref().and_then(Path::to_str) else {
        return Err(Error::new(ErrorCode::NotFound, format!("there is no blueprint at {agent} in the working folder")));
    };
    RunBuilder::for_blueprint(services, Some(file.to_owned()), workdir).await
}
