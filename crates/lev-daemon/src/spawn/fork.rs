//! Prepares a run that starts from a past run's history.
//!
//! Invariant: the history may be that of an earlier turn, but the restrictions are those that the run has now. Only the
//! spawn's own flags lift any.

use lev_core::{ForkState, Run};
use lev_protocol::text::counted;
use lev_protocol::{Error, ErrorCode, Fork, RunMode, Spawn};

use super::builder::RunBuilder;
use super::past_files::{PastFiles, workdir_in_checkout};
use crate::services::Services;
use crate::services::requester::Requester;
use crate::services::runs::StoredRuns;

/// A builder for the fork. What `request` leaves unsaid is filled in from the source.
pub(super) async fn builder(
    services: &Services,
    requester: &Requester,
    fork: &Fork,
    request: &mut Spawn,
) -> Result<RunBuilder, Error> {
    if request.via.is_some() || request.agent.is_some() {
        let message = "a fork keeps its agent, so it cannot go with --via or a blueprint";
        return Err(Error::new(ErrorCode::BadArgument, message));
    }
    requester.require_user("fork a run")?;
    let source = services.runs.find_and_load(fork.run.clone()).await?;
    let state = fork_state(&services.runs, &source, fork).await?;
    let mut workdir = request.workdir.clone();
    let is_in_its_folder = workdir == source.launch().workdir;
    let mut past_files = None;
    if let Some(turn) = fork.turn
        && request.worktree
        && is_in_its_folder
    {
        past_files = Some(PastFiles::of(services, &source, turn, &request.env).await?);
        // The source's worktree may be gone by the time that the fork is landed, or already.
        workdir = workdir_in_checkout(&source).unwrap_or(workdir);
    }
    let mut builder = RunBuilder::for_fork(&services.store, &source, state, workdir).await?;
    builder.past_files = past_files;

    if request.sandbox == Some(true) && builder.launch.network == Some(true) {
        // A spawn that names the sandbox also says whether it has the network.
        builder.launch.network = None;
    }
    let is_widened = request.yolo || request.sandbox == Some(true);
    match source.mode() {
        RunMode::Ask | RunMode::Plan if !is_widened => builder.mode = Some(source.mode()),
        RunMode::Auto => request.sandbox = request.sandbox.or(Some(true)),
        RunMode::Ask | RunMode::Plan | RunMode::Yolo => {}
    }
    let launch = &mut builder.launch;
    if request.sandbox == Some(false) {
        launch.sandbox = false;
    }
    request.model = request.model.take().or(launch.model.take());
    launch.effort = request.effort.clone().or(launch.effort.take());
    request.max_depth = request.max_depth.or(Some(launch.max_depth));
    request.no_seed_commands |= launch.no_seed_commands;
    *request.output = request.output.over(&launch.output);
    Ok(builder)
}

/// The conversation and regions that the fork starts with.
async fn fork_state(runs: &StoredRuns, source: &Run, fork: &Fork) -> Result<ForkState, Error> {
    let id = source.id();
    let refused = |why: &str| Error::new(ErrorCode::WrongState, format!("cannot fork run {id}: {why}"));
    if let Some(via) = source.via() {
        let hint = format!("`lev takeover {id}` opens it in that agent's own interface");
        return Err(refused(&format!("{} keeps its conversation", via.agent)).with_hint(hint));
    }
    let state = match fork.turn {
        None => source.fork_state(),
        Some(turn) => {
            let (past, ended_turns) = runs.load_past(id, turn.get()).await?;
            if ended_turns != turn.get() {
                let ended = counted(ended_turns as usize, "turn");
                let message = format!("run {id} has ended {ended}, so there is no turn {turn}");
                let hint = "without --turn, the fork gets all the history";
                return Err(Error::new(ErrorCode::BadArgument, message).with_hint(hint));
            }
            past.fork_state()
        }
    };
    state.ok_or_else(|| refused("it has no history yet").with_hint("`lev run` starts a new run"))
}
