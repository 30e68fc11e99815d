//! The daemon's part of the `delegate` tool: what its approval shows, and the child that it starts.
//!
//! Invariant: the child works inside its parent's workdir, or in a worktree of its own or of a sibling.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_core::{Action, AgentStart, ChildRequest, Delegation, Message, Review, Run, Via};
use lev_protocol::{CallId, CallKind, CallPreview, Env, Error, ErrorCode, Prompt, RunId};
use lev_store::{Append, CallerContext};

use super::builder::RunBuilder;
use super::worktrees::{self, PlannedWorktree, WantedBy};
use crate::execute::{external, sandbox};
use crate::services::Services;
use crate::services::threads::blocking;

const DEFAULT_TIMEOUT_SECS: u32 = 3600;

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

/// Shows how the agent would be started for this call.
pub(crate) async fn review(services: &Services, parent: &Run, env: &Env, call: CallId, wanted: Delegation) -> Review {
    match describe(services, parent, env, call, &wanted).await {
        Ok(title) => {
            let preview = CallPreview { kind: CallKind::Execute, title, ..CallPreview::default() };
            Review::Action(Action { preview, ..Action::default() })
        }
        Err(error) => Review::Invalid(error.sentence()),
    }
}

async fn describe(
    services: &Services,
    parent: &Run,
    env: &Env,
    call: CallId,
    wanted: &Delegation,
) -> Result<String, Error> {
    let continued = match parent.child_request(call) {
        Some((child, ChildRequest::Message { .. })) => Some(child),
        Some((_, ChildRequest::Check | ChildRequest::Kill)) | None => None,
    };
    let child = match &continued {
        Some(child) => load_continued(services, parent, child, wanted).await?,
        None => builder(services, parent, wanted, env).await?.sample()?,
    };
    let settings = services.config.last_good()?.settings(child.launch());
    let child = child.preview_turn(&wanted.prompt, settings);
    let (_, AgentStart { shown, .. }) = external::prepare_turn(services, &child, env).await?;
    let place = if continued.is_none() && wanted.worktree == Some(true) { ", in a new worktree of it" } else { "" };
    Ok(format!("{shown}{place}\nprompt: {}", wanted.prompt))
}

/// The child's first events. Its worktree is only planned here.
pub(super) async fn build_child(
    services: &Services,
    parent: &Run,
    wanted: &Delegation,
    task: &str,
    caller: Arc<CallerContext>,
) -> Result<Append, Error> {
    let env = &caller.env;
    let mut builder = builder(services, parent, wanted, env).await?;
    builder.set_up_first_turn(services, Arc::clone(&caller)).await?;

    let id = builder.new_id();
    let mut worktree = None;
    if wanted.worktree == Some(true) {
        let source = worktrees::find_source(&services.home, &builder.launch.workdir, env, WantedBy::Delegation).await?;
        worktree = Some(PlannedWorktree::new(&source, &services.home, &id));
    }
    let message = Message { prompt: Prompt { text: task.to_owned(), images: Vec::new() }, ..Message::default() };
    builder.build(id, None, worktree, Some(message))
}

/// Makes the worktree of an external agent's run before its first turn. The journal knows of it by then, so neither a
/// crash nor a cancel strands one.
pub(crate) async fn create_worktree(run: &Run, env: &Env) -> Result<(), Error> {
    let launch = run.launch();
    let Some(worktree) = &launch.worktree else { return Ok(()) };
    let has_worked = run.summary().iteration > 0 || run.external().session().is_some();
    if has_worked {
        return Ok(());
    }
    let planned = PlannedWorktree { worktree: (**worktree).clone(), workdir: launch.workdir.clone(), setup: None };
    worktrees::create(&planned, env, WantedBy::Delegation).await
}

async fn builder(services: &Services, parent: &Run, wanted: &Delegation, env: &Env) -> Result<RunBuilder, Error> {
    if parent.is_confined() && !sandbox::can_reach_hosts(services, parent, env).await? {
        return Err(refused("another agent needs the network, and this run's sandbox has none; do the work yourself"));
    }
    let timeout_secs = Some(wanted.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS));
    let via = Via { agent: wanted.agent.clone(), effort: wanted.effort.clone(), timeout_secs, listed: Vec::new() };
    let workdir = resolve_folder(services, parent, wanted.folder.as_deref()).await?;

    let mut builder = RunBuilder::for_external_agent(services, via, workdir).await?;
    builder.launch.model.clone_from(&wanted.model);
    parent.pass_rights_to_child(&mut builder.launch);
    builder.mode = Some(parent.mode());
    builder.load_rules(services, env).await?;
    Ok(builder)
}

/// The folder that the call names, if the parent may have a child work there.
async fn resolve_folder(services: &Services, parent: &Run, written: Option<&str>) -> Result<PathBuf, Error> {
    let Some(written) = written else { return Ok(parent.launch().workdir.clone()) };
    let path = parent.launch().workdir.join(written);
    let worktrees = services.home.worktrees();
    let (path, worktrees) = blocking(move || (path.canonicalize().ok(), worktrees.canonicalize().ok())).await?;

    if let Some(path) = path {
        let owner = worktrees.and_then(|worktrees| worktree_owner(&worktrees, &path));
        if services.workspaces.of(parent).holds(&path)
            || owner.is_some_and(|run| parent.children().all().contains(&run))
        {
            return Ok(path);
        }
    }
    Err(refused(format!(
        "{written} is not a folder in the working folder, nor in the worktree of one of your delegates"
    )))
}

/// The run in whose worktree `path` lies. Each worktree's folder is named after its run.
fn worktree_owner(worktrees: &Path, path: &Path) -> Option<RunId> {
    let folder = path.strip_prefix(worktrees).ok()?.iter().next()?;
    Some(RunId(folder.to_str()?.into()))
}

/// Loads the conversation that the call continues, unless the call asks for something that it was not started with.
async fn load_continued(services: &Services, parent: &Run, child: &RunId, wanted: &Delegation) -> Result<Run, Error> {
    let run = services.runs.load(child).await?;
    let launch = run.launch();
    let Some(via) = run.via().filter(|via| via.agent == wanted.agent) else {
        return Err(refused(format!("{child} is not a conversation with {}", wanted.agent)));
    };
    let is_same_folder = wanted.folder.is_none()
        || launch.worktree.is_some()
        || resolve_folder(services, parent, wanted.folder.as_deref()).await? == launch.workdir;
    let is_same = is_same_folder
        && (wanted.model.is_none() || wanted.model == launch.model)
        && (wanted.effort.is_none() || wanted.effort == via.effort)
        && (wanted.timeout_secs.is_none() || wanted.timeout_secs == via.timeout_secs)
        && (wanted.worktree != Some(true) || launch.worktree.is_some());
    if !is_same {
        return Err(refused("a conversation keeps its model, effort, folder and timeout; leave them out"));
    }
    Ok(run)
}
