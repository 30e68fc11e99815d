//! Settles what a turn starts with: its settings and its models.
//!
//! Invariant: a turn that could not make its first model call is refused before anything is stored.

use std::path::PathBuf;

use indexmap::IndexMap;
use lev_blueprint::tools::{self, Policy};
use lev_blueprint::{ModelEntry, ModelTable};
use lev_core::{Event, ModelChoice, ModelPlan, Opening, Part, ProjectTrust, Reply, Run, Stop};
use lev_models::{Chosen, Wish, replay};
use lev_protocol::{Env, Error, ErrorCode};

use crate::trust;
use crate::world::{World, blocking};

/// The run keeps the MCP tools that it has. `warnings` gets what the caller should see.
pub(crate) async fn for_turn(
    world: &World,
    run: &Run,
    env: &Env,
    warnings: &mut Vec<String>,
) -> Result<Opening, Error> {
    let (config, faults) = crate::config::fresh(&world.config).await?;
    if let Some(refusal) = &config.refusal {
        return Err(Error::new(ErrorCode::BadConfig, refusal).with_hint("no turn starts until that is put right"));
    }
    warnings.extend(faults);
    let mut settings = config.settings(run.launch());
    for (tool, policy) in settings.permissions.iter() {
        if policy != Policy::Allow && !tools::may_exist(tool) && run.blueprint().script(tool).is_none() {
            warnings.push(format!(
                "the config restricts `{tool}`, which is no tool of this agent; a command needs `shell`"
            ));
        }
    }
    if run.via().is_some() {
        return crate::guests::opening(world, run, env, settings).await;
    }
    settings.trust = trust::standing(world, run, &settings).await?;
    if settings.trust == Some(ProjectTrust::Declined) {
        warnings.push(trust::declined_warning(run));
    }
    if run.blueprint().stages.values().any(|stage| stage.offers(tools::DELEGATE)) {
        let (config, env) = (config.clone(), env.clone());
        settings.delegates = blocking(move || config.other_agents.installed(&env)).await?;
    }
    // A conversation keeps its model, so that its cache and its signed reasoning stay valid.
    let demanded = run.next_turns_model().map(ModelChoice::name).or(run.launch().model.clone());
    let chosen = model(world, demanded.as_deref(), &run.stage().model, env).await?;
    let mut plan = run.model_plan().clone();
    if demanded.is_some() {
        warnings.extend(chosen.notices);
    } else {
        plan.stages = stage_models(world, run, &chosen, env, warnings).await?;
    }
    if run.model().is_none() {
        // `--model` also says who may see the conversation.
        let is_allowed = |summariser: &ModelChoice| demanded.is_none() || summariser.provider == chosen.model.provider;
        plan = ModelPlan { summariser: summariser(world, run, env).await.filter(is_allowed), ..plan };
    }
    Ok(Opening { settings, model: chosen.model, plan, tools: run.mcp_tools().to_vec() })
}

/// `first` is the choice for the stage that the run is in.
async fn stage_models(
    world: &World,
    run: &Run,
    first: &Chosen,
    env: &Env,
    warnings: &mut Vec<String>,
) -> Result<Vec<Vec<ModelChoice>>, Error> {
    let mut known = vec![(&run.stage().model, first.clone())];
    let (mut stages, mut notices) = (Vec::<Vec<_>>::new(), IndexMap::<String, Vec<&str>>::new());
    for (name, stage) in &run.blueprint().stages {
        let chosen = match known.iter().find(|(table, _)| **table == stage.model) {
            Some((_, chosen)) => chosen.clone(),
            None => {
                let in_stage = |error: Error| Error { message: format!("stage `{name}`: {}", error.message), ..error };
                let chosen = model(world, None, &stage.model, env).await.map_err(in_stage)?;
                known.push((&stage.model, chosen.clone()));
                chosen
            }
        };
        chosen.notices.into_iter().for_each(|notice| notices.entry(notice).or_default().push(name));
        stages.push([chosen.model].into_iter().chain(chosen.failovers).collect());
    }
    warnings.extend(notices.into_iter().map(|(notice, names)| match names.len() == stages.len() {
        true => notice,
        false => format!("for {}: {notice}", names.join(", ")),
    }));
    let is_one_model = stages.iter().all(|models| *models == std::slice::from_ref(&first.model));
    Ok(if is_one_model { Vec::new() } else { stages })
}

/// The model that `[compaction]` names, if it can be had.
async fn summariser(world: &World, run: &Run, env: &Env) -> Option<ModelChoice> {
    let compaction = run.blueprint().compaction.as_ref()?;
    let entry = match (compaction.provider.clone(), compaction.model.clone()?) {
        (Some(provider), model) => ModelEntry::Pinned { provider, model },
        (None, model) => ModelEntry::Name(model),
    };
    let mut table = ModelTable::listing(vec![entry]);
    table.allow_user_default = Some(false);
    Some(model(world, None, &table, env).await.ok()?.model)
}

pub(crate) async fn model(
    world: &World,
    demanded: Option<&str>,
    table: &ModelTable,
    env: &Env,
) -> Result<Chosen, Error> {
    let mut chosen = world.models.choose(&world.config.last_good()?.providers, env, Wish { demanded, table }).await?;
    if chosen.model.provider == replay::PROVIDER {
        chosen.model.model = recording(world, &chosen.model.model).await?.0;
    }
    Ok(chosen)
}

/// The full name and the replies of a recording, which is an absolute path or a run.
pub(crate) async fn recording(world: &World, name: &str) -> Result<(String, Vec<Reply>), Error> {
    if name.starts_with('/') {
        let path = PathBuf::from(name);
        let replies = blocking(move || replay::read_file(&path)).await?;
        return Ok((name.to_owned(), replies.map_err(|why| Error::new(ErrorCode::BadArgument, why))?));
    }
    let no_recording = |error: Error| error.with_hint("`replay/` takes the id of a past run, or the path of a file");
    let run = world.find_run(name.to_owned()).await.map_err(no_recording)?;
    let read = move |journal: &lev_store::Journal| {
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
        Ok((run.to_string(), replies))
    };
    world.store.read(read).await
}
