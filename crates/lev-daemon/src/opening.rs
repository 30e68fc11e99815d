//! Settles what a turn starts with: its settings and its model.
//!
//! Invariant: a turn that could not make its first model call is refused before anything is stored.

use std::path::PathBuf;

use lev_blueprint::ModelTable;
use lev_core::{Event, Opening, Reply, Run, Stop};
use lev_models::{Chosen, Wish, replay};
use lev_protocol::{Env, Error, ErrorCode};

use crate::world::{World, blocking};

/// The run keeps the MCP tools that it has. `warnings` gets what the caller should see.
pub(crate) async fn for_turn(
    world: &World,
    run: &Run,
    env: &Env,
    warnings: &mut Vec<String>,
) -> Result<Opening, Error> {
    let (config, faults) = world.config.fresh().await?;
    // A conversation keeps its model, so that its cache and its signed reasoning stay valid.
    let demanded = run.model().map(lev_core::ModelChoice::name).or(run.launch().model.clone());
    let chosen = model(world, demanded.as_deref(), &run.stage().model, env).await?;
    warnings.extend(faults.into_iter().chain(chosen.notices));
    Ok(Opening { settings: config.settings(run.launch()), model: chosen.model, tools: run.mcp_tools().to_vec() })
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
            if let Event::ReplyReceived { reply, .. } = event
                && reply.stop != Stop::Cancelled
            {
                replies.push(reply);
            }
        })?;
        Ok((run.to_string(), replies))
    };
    world.store.read(read).await
}
