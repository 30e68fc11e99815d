//! Settles what a turn starts with: its settings, its models, its MCP tools and the user's own texts.
//!
//! Invariant: a turn that could not make its first model call is refused before anything is stored.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use lev_blueprint::tools::{self, Policy};
use lev_blueprint::{ModelEntry, ModelTable};
use lev_config::LoadedConfig;
use lev_core::{Event, ModelChoice, ModelPlan, Part, ProjectTrust, Reply, Run, Settings, Stop, TurnSetup};
use lev_models::{ModelQuery, ModelSelection, replay};
use lev_protocol::{Env, Error, ErrorCode};
use lev_store::{CallerContext, Journal};

use super::{external, guidance, mcp, trust};
use crate::services::Services;
use crate::services::threads::blocking;

/// The setup for the run's next turn, with the tools that its MCP servers offer now.
pub(crate) async fn with_fresh_tools(
    services: &Services,
    run: &Run,
    caller: &CallerContext,
    warnings: &mut Vec<String>,
) -> Result<TurnSetup, Error> {
    let mut setup = with_known_tools(services, run, &caller.env, warnings).await?;
    setup.mcp = mcp::list_tools(services, run, caller, &setup.settings, warnings).await;
    Ok(setup)
}

/// The setup for the run's next turn, with the MCP tools that it already has. `warnings` gets what the caller should
/// see.
pub(crate) async fn with_known_tools(
    services: &Services,
    run: &Run,
    env: &Env,
    warnings: &mut Vec<String>,
) -> Result<TurnSetup, Error> {
    let LoadedConfig { config, warnings: config_warnings } = services.fresh_config().await?;
    if let Some(refusal) = &config.refusal {
        return Err(Error::new(ErrorCode::BadConfig, refusal).with_hint("no turn starts until that is put right"));
    }
    warnings.extend(config_warnings);
    let mut settings = config.settings(run.launch());
    warn_of_idle_restrictions(run, &settings, warnings);
    if run.is_external() {
        return external::turn_setup(services, run, env, settings).await;
    }

    settings.trust = trust::project_trust(&services.store, run, &settings).await?;
    if settings.trust == Some(ProjectTrust::Declined) {
        warnings.push(trust::declined_warning(run));
    }
    if run.blueprint().stages.values().any(|stage| stage.offers(tools::DELEGATE)) {
        let config = Arc::clone(&config);
        let env = env.clone();
        settings.delegates = blocking(move || config.other_agents.installed(&env)).await?;
    }

    let (model, plan) = choose_models(services, run, env, warnings).await?;
    let guidance = guidance::for_turn(services, run, env, model.window_tokens, &mut settings, warnings).await?;
    Ok(TurnSetup { settings, model, plan, mcp: run.mcp().clone(), guidance })
}

fn warn_of_idle_restrictions(run: &Run, settings: &Settings, warnings: &mut Vec<String>) {
    for (tool, policy) in settings.permissions.iter() {
        if policy != Policy::Allow && !tools::may_exist(tool) && run.blueprint().script(tool).is_none() {
            warnings.push(format!(
                "the config restricts `{tool}`, which is no tool of this agent; a command needs `shell`"
            ));
        }
    }
}

/// The model that the turn starts with, and those for its other stages and its summaries.
async fn choose_models(
    services: &Services,
    run: &Run,
    env: &Env,
    warnings: &mut Vec<String>,
) -> Result<(ModelChoice, ModelPlan), Error> {
    // A conversation keeps its model, so that its cache and its signed reasoning stay valid.
    let demanded = run.next_turns_model().map(ModelChoice::name).or(run.launch().model.clone());
    let chosen = choose_model(services, demanded.as_deref(), &run.stage().model, env).await?;

    let mut plan = run.models().plan().clone();
    if demanded.is_some() {
        warnings.extend(chosen.notices);
    } else {
        plan.stages = stage_models(services, run, &chosen, env, warnings).await?;
    }

    let is_first_turn = run.models().current().is_none();
    if is_first_turn {
        // `--model` also says who may see the conversation.
        let is_allowed = |summariser: &ModelChoice| demanded.is_none() || summariser.provider == chosen.model.provider;
        plan.summariser = summariser(services, run, env).await.filter(is_allowed);
    }
    Ok((chosen.model, plan))
}

/// Each stage's model and its failovers, or nothing if all use one model. `current` is the choice for the run's stage.
async fn stage_models(
    services: &Services,
    run: &Run,
    current: &ModelSelection,
    env: &Env,
    warnings: &mut Vec<String>,
) -> Result<Vec<Vec<ModelChoice>>, Error> {
    let mut known = vec![(&run.stage().model, current.clone())];
    let mut stages = Vec::<Vec<ModelChoice>>::new();
    let mut stages_by_notice = IndexMap::<String, Vec<&str>>::new();
    for (name, stage) in &run.blueprint().stages {
        let chosen = match known.iter().find(|(table, _)| **table == stage.model) {
            Some((_, chosen)) => chosen.clone(),
            None => {
                let in_stage = |error: Error| Error { message: format!("stage `{name}`: {}", error.message), ..error };
                let chosen = choose_model(services, None, &stage.model, env).await.map_err(in_stage)?;
                known.push((&stage.model, chosen.clone()));
                chosen
            }
        };
        for notice in chosen.notices {
            stages_by_notice.entry(notice).or_default().push(name);
        }
        stages.push([chosen.model].into_iter().chain(chosen.failovers).collect());
    }

    for (notice, names) in stages_by_notice {
        if names.len() == stages.len() {
            warnings.push(notice);
        } else {
            warnings.push(format!("for {}: {notice}", names.join(", ")));
        }
    }
    let is_one_model = stages.iter().all(|models| *models == std::slice::from_ref(&current.model));
    Ok(if is_one_model { Vec::new() } else { stages })
}

/// The model that `[compaction]` names, if it can be had.
async fn summariser(services: &Services, run: &Run, env: &Env) -> Option<ModelChoice> {
    let compaction = run.blueprint().compaction.as_ref()?;
    let model = compaction.model.clone()?;
    let entry = match compaction.provider.clone() {
        Some(provider) => ModelEntry::Pinned { provider, model },
        None => ModelEntry::Name(model),
    };
    let mut table = ModelTable::listing(vec![entry]);
    table.allow_user_default = Some(false);
    let chosen = choose_model(services, None, &table, env).await.ok()?;
    Some(chosen.model)
}

/// Chooses the `demanded` model, or else one from a stage's table.
pub(crate) async fn choose_model(
    services: &Services,
    demanded: Option<&str>,
    table: &ModelTable,
    env: &Env,
) -> Result<ModelSelection, Error> {
    let config = services.config.last_good()?;
    let mut chosen = services.models.choose(&config.providers, env, ModelQuery { demanded, table }).await?;
    if chosen.model.provider == replay::PROVIDER {
        chosen.model.model = read_recording(services, &chosen.model.model).await?.full_name;
    }
    Ok(chosen)
}

/// The replies that a `replay/` model plays.
pub(super) struct Recording {
    /// The absolute path of a file, or the whole id of a run.
    pub full_name: String,
    pub replies: Vec<Reply>,
}

/// `name` is an absolute path, or the start of a run's id.
pub(super) async fn read_recording(services: &Services, name: &str) -> Result<Recording, Error> {
    if name.starts_with('/') {
        let path = PathBuf::from(name);
        let replies = blocking(move || replay::read_file(&path)).await?;
        let replies = replies.map_err(|why| Error::new(ErrorCode::BadArgument, why))?;
        return Ok(Recording { full_name: name.to_owned(), replies });
    }

    let no_recording = |error: Error| error.with_hint("`replay/` takes the id of a past run, or the path of a file");
    let run = services.runs.find(name.to_owned()).await.map_err(no_recording)?;
    let read = move |journal: &Journal| {
        let mut replies = Vec::new();
        journal.replay(&run, |_, event| {
            if let Event::RouteAnswered { text, .. } = event {
                replies.push(Reply { parts: vec![Part::Text(text)], stop: Stop::Finished });
            } else if let Event::ReplyReceived { reply, .. } = event
                && reply.stop != Stop::Cancelled
            {
                replies.push(reply);
            }
        })?;
        Ok(Recording { full_name: run.to_string(), replies })
    };
    services.store.read(read).await
}
