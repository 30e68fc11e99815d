//! Settles what a turn starts with: its settings and its model.
//!
//! Invariant: a turn that could not make its first model call is refused before anything is stored.

use std::path::PathBuf;

use lev_blueprint::ModelTable;
use lev_core::{Event, Launch, Opening, Reply, Run, Stop};
use lev_models::{Wish, replay};
use lev_protocol::{Env, Error, ErrorCode};

use crate::world::{World, blocking};

/// With the warnings that the caller should see.
pub(crate) async fn for_turn(world: &World, run: &Run, env: &Env) -> Result<(Opening, Vec<String>), Error> {
    // A conversation keeps its model, so that its cache and its signed reasoning stay valid.
    let kept = run.model().map(lev_core::ModelChoice::name);
    open(world, run.launch(), kept.as_deref(), &run.stage().model, env).await
}

pub(crate) async fn open(
    world: &World,
    launch: &Launch,
    kept_model: Option<&str>,
    table: &ModelTable,
    env: &Env,
) -> Result<(Opening, Vec<String>), Error> {
    let (config, mut warnings) = world.config.fresh().await?;
    let wish = Wish { demanded: kept_model.or(launch.model.as_deref()), table };
    let mut chosen = world.models.choose(&config.providers, env, wish).await?;
    if chosen.model.provider == replay::PROVIDER {
        chosen.model.model = recording(world, &chosen.model.model).await?.0;
    }
    warnings.extend(chosen.notices);
    Ok((Opening { settings: config.settings(launch), model: chosen.model }, warnings))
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
