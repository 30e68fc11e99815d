//! The world's part of the `delegate` tool: what its approval shows, and the child that it starts.
//!
//! Invariant: the child works inside its parent's workdir, or in a worktree of its own or of a sibling.

use std::path::PathBuf;
use std::sync::Arc;

use lev_core::{Action, Contact, Delegation, Message, Review, Run, Via};
use lev_protocol::{CallId, CallKind, CallPreview, Env, Error, Prompt, RunId};
use lev_store::{Append, Surroundings};
use lev_tools::git::worktree::{self, Checkout};

use super::{prepare, refused};
use crate::sandbox;
use crate::template::Template;
use crate::world::{World, blocking};

const DEFAULT_TIMEOUT_SECS: u32 = 3600;

async fn folder(world: &Arc<World>, parent: &Run, written: Option<&str>) -> Result<PathBuf, Error> {
    let Some(written) = written else { return Ok(parent.launch().workdir.clone()) };
    let (path, worktrees) = (parent.launch().workdir.join(written), world.home.worktrees());
    let (path, worktrees) = blocking(move || (path.canonicalize().ok(), worktrees.canonicalize().ok())).await?;
    let owner =
        |path: &PathBuf| Some(RunId(path.strip_prefix(worktrees.as_ref()?).ok()?.iter().next()?.to_str()?.into()));
    let is_ours = |path: &PathBuf| {
        world.workspace(parent).holds(path) || owner(path).is_some_and(|run| parent.is_parent_of(&run))
    };
    path.filter(is_ours).ok_or_else(|| {
        refused(format!(
            "{written} is not a folder in the working folder, nor in the worktree of one of your delegates"
        ))
    })
}

async fn template(world: &Arc<World>, parent: &Run, wanted: &Delegation, env: &Env) -> Result<Template, Error> {
    if parent.is_confined() && !sandbox::confinement(world, parent, env)?.network {
        return Err(refused("another agent needs the network, and this run's sandbox has none; do the work yourself"));
    }
    let timeout_secs = Some(wanted.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS));
    let via = Via { agent: wanted.agent.clone(), effort: wanted.effort.clone(), timeout_secs };
    let mut template = Template::of_guest(world, via, folder(world, parent, wanted.folder.as_deref()).await?).await?;
    template.launch.model.clone_from(&wanted.model);
    parent.endow(&mut template.launch);
    template.mode = Some(parent.mode());
    Ok(template)
}

/// The conversation's run, unless the call asks for something that it was not started with.
async fn continued(world: &Arc<World>, parent: &Run, child: &RunId, wanted: &Delegation) -> Result<Run, Error> {
    let run = world.load(child).await?;
    let (launch, via) = (run.launch(), run.via().filter(|via| via.agent == wanted.agent));
    let via = via.ok_or_else(|| refused(format!("{child} is not a conversation with {}", wanted.agent)))?;
    let is_same_folder = wanted.folder.is_none()
        || launch.worktree.is_some()
        || folder(world, parent, wanted.folder.as_deref()).await? == launch.workdir;
    let is_same = is_same_folder
        && (wanted.model.is_none() || wanted.model == launch.model)
        && (wanted.effort.is_none() || wanted.effort == via.effort)
        && (wanted.timeout_secs.is_none() || wanted.timeout_secs == via.timeout_secs)
        && (wanted.worktree != Some(true) || launch.worktree.is_some());
    let differs = || refused("a conversation keeps its model, effort, folder and timeout; leave them out");
    if is_same { Ok(run) } else { Err(differs()) }
}

pub(crate) async fn review(world: &Arc<World>, parent: &Run, env: &Env, call: CallId, wanted: Delegation) -> Review {
    let shown = async {
        let (mut child, is_new) = match parent.contact(call) {
            Some((child, Contact::Tell { .. })) => (continued(world, parent, &child, &wanted).await?, false),
            Some((_, Contact::Check | Contact::Kill)) | None => {
                (template(world, parent, &wanted, env).await?.sample()?, true)
            }
        };
        child.imagine(&wanted.prompt, world.config.last_good()?.settings(child.launch()));
        let shown = prepare(world, &child, env).await?.1.shown;
        let place = if is_new && wanted.worktree == Some(true) { ", in a new worktree of it" } else { "" };
        Ok::<_, Error>(format!("{shown}{place}\nprompt: {}", wanted.prompt))
    };
    match shown.await {
        Ok(title) => {
            let preview = CallPreview { kind: CallKind::Execute, title, ..CallPreview::default() };
            Review::Action(Action { preview, ..Action::default() })
        }
        Err(error) => Review::Invalid(error.sentence()),
    }
}

/// The child's first events.
pub(crate) async fn hire(
    world: &Arc<World>,
    parent: &Run,
    (wanted, task): (&Delegation, &str),
    surroundings: Arc<Surroundings>,
) -> Result<Append, Error> {
    let env = surroundings.env.clone();
    let mut template = template(world, parent, wanted, &env).await?;
    template.open(world, surroundings).await?;
    let id = template.new_id();
    let mut planned = None;
    if wanted.worktree == Some(true) {
        let workdir = template.launch.workdir.clone();
        let checkout = blocking(move || Checkout::of(&workdir, &env)).await?.map_err(no_worktree)?;
        planned = Some(checkout.plan(&world.home.worktrees(), &id));
    }
    let message = Message { prompt: Prompt { text: task.to_owned(), images: Vec::new() }, ..Message::default() };
    template.birth(id, None, planned, Some(message))
}

/// A delegate's worktree is made only once the journal knows of it, so that neither a crash nor a cancel strands one.
pub(crate) async fn make_worktree(run: &Run, env: &Env) -> Result<(), Error> {
    let launch = run.launch().clone();
    let has_worked = run.summary().iteration > 0 || run.guest_session().is_some();
    let Some(planned) = launch.worktree else { return Ok(()) };
    if has_worked {
        return Ok(());
    }
    let env = env.clone();
    blocking(move || worktree::create(&planned, &launch.workdir, &env)).await?.map_err(no_worktree)
}

fn no_worktree(why: String) -> Error {
    refused(format!("cannot make a worktree: {why}"))
}
