//! Checks a spawn request, and turns it into a builder of runs.
//!
//! Invariant: a run that an agent's command asks for is that agent's child, and has no wider rights than it.

mod goal;
mod placement;
mod via;

use std::collections::BTreeMap;
use std::sync::Arc;

use lev_blueprint::{Blueprint, tools};
use lev_config::Config;
use lev_core::{Launch, Message, Run};
use lev_models::EFFORTS;
use lev_protocol::{Env, Error, ErrorCode, Prompt, RunId, RunMode, Spawn};
use lev_store::CallerContext;

use super::builder::RunBuilder;
use super::fork;
use super::subagents::SubagentBuilder;
use crate::execute::sandbox;
use crate::services::Services;
use crate::services::requester::{Requester, forbidden};
use crate::services::threads::blocking;

const MAX_TAGS: usize = 16;
const MAX_TAG_BYTES: usize = 512;
const DEFAULT_MAX_DEPTH: usize = 3;

/// A request that has been accepted, and whose runs are ready to be stored.
pub(super) struct PreparedSpawn {
    pub builder: RunBuilder,
    /// `None` without a task or inputs. No turn starts yet then.
    pub first_message: Option<Message>,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

pub(super) async fn prepare(
    services: &Services,
    requester: &Requester,
    mut request: Spawn,
) -> Result<PreparedSpawn, Error> {
    imply_flags_of_mode(requester, &mut request)?;
    placement::check(services, requester, &request).await?;
    let mut builder = match request.fork.take() {
        Some(source) => fork::builder(services, requester, &source, &mut request).await?,
        None => builder_for_agent(services, requester, &request).await?,
    };
    if let Some(effort) = &builder.launch.effort
        && !EFFORTS.contains(&effort.as_str())
    {
        return Err(refused(format!("there is no effort `{effort}`")).with_hint(format!("use {}", EFFORTS.join(", "))));
    }
    request.output.check_depth()?;
    if let Some(schema) = request.output.schema.clone() {
        let checked = blocking(move || lev_tools::output::check_schema(&schema)).await?;
        checked.map_err(|why| refused(format!("cannot use the output schema: {why}")))?;
    }
    let inputs = std::mem::take(&mut request.inputs);
    let mut first_message = first_message(&builder.blueprint, request.task.take(), inputs)?;
    match &mut first_message {
        Some(message) => message.prompt.images = std::mem::take(&mut request.images),
        None if request.images.is_empty() => {}
        None => return Err(refused("images come with a task").with_hint("say what to do with them in `task`")),
    }
    check_tags(&request)?;
    builder.launch.goal = goal::of(requester, &request)?.map(Box::new);
    if request.worktree || request.sandbox_network || !request.budget.is_empty() || !request.tags.is_empty() {
        requester.require_user("give a run a worktree, the network, tags or a budget of its own")?;
    }
    if !request.allow_hosts.is_empty() || request.keep_jobs {
        requester.require_user("let a run reach a host or keep its jobs")?;
    }

    // With no good config no turn starts, and a run that began now would lack the defaults for good.
    let config = services.config.last_good()?;
    apply_flags(&mut builder, &request, &config)?;
    settle_sandbox(services, &mut builder, &request, &config).await?;

    let env = match requester.acting_run("start a run")? {
        Some(parent) => make_child_of(services, parent, &mut builder).await?,
        None => request.env,
    };
    warn_of_sandbox(services, &mut builder, &env).await?;

    builder.load_rules(services, &env).await?;
    builder.load_seeds(services, &env).await?;
    via::check_later_agents(services, &mut builder, &env).await?;
    if let Some(message) = &first_message {
        if requester.is_user() {
            builder.find_command(services, &env, &message.prompt.text).await?;
        }
        builder.set_up_first_turn(services, Arc::new(CallerContext { env, mcp_servers: Vec::new() })).await?;
    }
    warn_of_idle_allows(&mut builder);
    Ok(PreparedSpawn { builder, first_message })
}

/// Sets the flag that the request's mode stands for, and refuses a flag that contradicts the mode.
fn imply_flags_of_mode(requester: &Requester, request: &mut Spawn) -> Result<(), Error> {
    let Some(mode) = request.mode else { return Ok(()) };
    requester.require_user("choose a run's mode")?;
    if request.yolo && mode != RunMode::Yolo {
        return Err(refused("--yolo is a mode too, and a run has only one").with_hint("leave out --yolo or --mode"));
    }
    match mode {
        RunMode::Auto if request.sandbox == Some(false) => {
            return Err(refused("the mode `auto` needs the sandbox").with_hint("leave out --no-sandbox or --mode"));
        }
        RunMode::Auto => request.sandbox = Some(true),
        RunMode::Yolo => request.yolo = true,
        RunMode::Ask | RunMode::Plan => {}
    }
    Ok(())
}

/// `--allow` lets a tool run unasked, and gives the agent no tool that it lacks.
fn warn_of_idle_allows(builder: &mut RunBuilder) {
    let blueprint = &builder.blueprint;
    let mut warnings = Vec::new();
    for tool in &builder.launch.allow {
        if !tools::may_exist(tool) && blueprint.script(tool).is_none() {
            warnings.push(format!("--allow has no effect: {}", tools::describe_unknown(tool)));
            continue;
        }
        let is_mcp_tool = tools::class_of(tool).is_none() && blueprint.script(tool).is_none();
        let is_of_use = if is_mcp_tool { builder.may_have_mcp_tool(tool) } else { blueprint.heeds_policy_of(tool) };
        if !is_of_use && builder.launch.via.is_none() {
            let agent = &builder.launch.agent;
            let reach = if blueprint.starts_children() { "holds only for children" } else { "has no effect" };
            let lack = if blueprint.uses(tool) { "has only a shell that reads" } else { "has no such tool" };
            warnings.push(format!("--allow {tool} {reach}: the agent `{agent}` {lack}"));
        }
    }
    builder.warnings.extend(warnings);
}

/// A builder for the blueprint or the external agent that the request names.
async fn builder_for_agent(services: &Services, requester: &Requester, request: &Spawn) -> Result<RunBuilder, Error> {
    let workdir = request.workdir.clone();
    if let Some(names) = &request.via {
        if request.agent.is_some() || !request.output.is_empty() {
            return Err(refused("--via names the agent, so it cannot go with a blueprint or the --output flags"));
        }
        let via = via::read(names, request.effort.clone())?;
        return RunBuilder::for_external_agent(services, via, workdir).await;
    }

    let mut builder =
        match (RunBuilder::for_blueprint(services, request.agent.clone(), workdir.clone()).await, &request.agent) {
            (Err(error), Some(name)) if error.code == ErrorCode::NotFound => {
                SubagentBuilder::find(services, name, workdir, None, &request.env).await?.ok_or(error)?.into_root()
            }
            (found, _) => found?,
        };
    if request.effort.is_some() {
        builder.launch.effort.clone_from(&request.effort);
    }
    let is_path = request.agent.as_ref().is_some_and(|agent| agent.starts_with('/'));
    if is_path && !request.agent_found && requester.is_user() {
        builder.launch.is_named_by_user = true;
    } else if is_path {
        // It may lie anywhere, but no person has vouched for it.
        builder.launch.from_project = true;
    }
    Ok(builder)
}

fn check_tags(request: &Spawn) -> Result<(), Error> {
    let has_long_tag = request.tags.iter().any(|(name, value)| name.len() + value.len() > MAX_TAG_BYTES);
    if request.tags.len() > MAX_TAGS || has_long_tag {
        let message = format!("a run has a limit of {MAX_TAGS} tags, of {MAX_TAG_BYTES} bytes each");
        return Err(Error::new(ErrorCode::TooLarge, message));
    }
    Ok(())
}

/// Copies the request's flags into the launch, over the defaults of the blueprint and the config.
fn apply_flags(builder: &mut RunBuilder, request: &Spawn, config: &Config) -> Result<(), Error> {
    let canonical = |tool: &String| tools::canonical(tool).to_owned();
    builder.gets_worktree = request.worktree;
    builder.id.clone_from(&request.run_id);
    if request.mode.is_some() {
        builder.mode = request.mode;
    }

    let launch = &mut builder.launch;
    launch.model.clone_from(&request.model);
    launch.yolo = request.yolo;
    launch.allow = request.allow.iter().map(canonical).collect();
    launch.always_ask.extend(request.always_ask.iter().map(canonical));
    launch.output.clone_from(&request.output);
    launch.tags.clone_from(&request.tags);
    launch.no_seed_commands = request.no_seed_commands;
    launch.max_depth = request.max_depth.or(builder.blueprint.agent.max_child_depth).unwrap_or(DEFAULT_MAX_DEPTH);
    launch.budget = request.budget.check()?.over(config.budget);
    launch.allow_hosts.clone_from(&request.allow_hosts);
    launch.keep_jobs = request.keep_jobs;
    launch.asks_trust = request.asks_trust;
    if request.sandbox_network {
        launch.network = Some(true);
    }
    Ok(())
}

/// Confines the run if the request, the config or the blueprint asks for it, and then lets its commands run unasked.
async fn settle_sandbox(
    services: &Services,
    builder: &mut RunBuilder,
    request: &Spawn,
    config: &Config,
) -> Result<(), Error> {
    let user_wants_it = request.sandbox.unwrap_or(config.sandbox.enabled);
    let is_trusted = builder.blueprint.wanted_sandbox().is_none() || builder.is_trusted(services).await?;
    let blueprint_may_run_unasked = builder.apply_blueprint_sandbox(Some(config), is_trusted);
    builder.launch.sandbox |= user_wants_it;
    if builder.mode.is_none() && (user_wants_it || blueprint_may_run_unasked) && !builder.launch.yolo {
        builder.mode = Some(RunMode::Auto);
    }
    Ok(())
}

/// Says what the run's sandbox will lack, so that no one walks away from a run that cannot do its work.
async fn warn_of_sandbox(services: &Services, builder: &mut RunBuilder, env: &Env) -> Result<(), Error> {
    let run = builder.sample()?;
    let has_hosts = !builder.launch.allow_hosts.is_empty();
    if !run.is_confined() {
        if has_hosts && !builder.gets_worktree {
            builder.warnings.push("--allow-host has no effect without --sandbox".into());
        }
        return Ok(());
    }
    let confinement = services.sandbox.confinement(&run, env)?;
    let Err(missing) = services.cells.check_support(&confinement, env).await else { return Ok(()) };
    builder.warnings.push(sandbox::describe_basic(&missing));
    if run.is_external() {
        builder.warnings.push(format!("{} keeps the network in the sandbox, to reach its model", builder.launch.agent));
    }
    Ok(())
}

/// Makes the run a child of the one whose command asks for it, and returns the parent's environment for it. The
/// command's own environment lacks the keys, and could point them at another server.
async fn make_child_of(services: &Services, parent_id: &RunId, builder: &mut RunBuilder) -> Result<Env, Error> {
    let parent = services.runs.load(parent_id).await?;
    if let Some(right) = wider_right(services, &parent, &builder.launch) {
        return Err(forbidden(format!(
            "a command of run {parent_id} cannot start a run with wider rights than its own: {right}"
        )));
    }
    parent.restrict_child(&mut builder.launch);
    // A sandbox lets commands run unasked, which the parent may not be able to do.
    if !matches!(parent.mode(), RunMode::Auto | RunMode::Yolo) {
        builder.mode = None;
    }
    builder.limit_depth();
    Ok(services.store.environment(parent_id).await?.env)
}

/// Names the first right that `launch` asks for and the parent lacks.
fn wider_right(services: &Services, parent: &Run, launch: &Launch) -> Option<String> {
    let own = parent.launch();
    if parent.mode() != RunMode::Yolo {
        if launch.yolo {
            return Some("--yolo".into());
        }
        if let Some(tool) = launch.allow.iter().find(|tool| !own.allow.contains(tool)) {
            return Some(format!("--allow {tool}"));
        }
    }
    if !services.workspaces.of(parent).holds(&launch.workdir) {
        return Some(format!("the workdir {}", launch.workdir.display()));
    }
    if own.ancestors.len() >= own.max_depth {
        return Some(format!("a depth of more than {}", own.max_depth));
    }
    None
}

fn first_message(
    blueprint: &Blueprint,
    task: Option<String>,
    inputs: BTreeMap<String, String>,
) -> Result<Option<Message>, Error> {
    check_input_keys(blueprint, &inputs)?;
    let task_region =
        blueprint.context.regions.iter().find(|(name, region)| region.required && region.takes_task(name));
    let no_task = |fault: &str| {
        let message = match task_region.and_then(|(name, region)| region.required_message_for(name)) {
            Some(explanation) => format!("{fault}: {explanation}"),
            None => fault.to_owned(),
        };
        refused(message).with_hint("say what to do with -t")
    };
    let text = match task {
        Some(task) if task.trim().is_empty() => return Err(no_task("the task is empty")),
        Some(task) => task,
        None if inputs.is_empty() => return Ok(None),
        None if task_region.is_some() => return Err(no_task("the agent needs a task")),
        None => "Do your work on the inputs that you were given.".to_owned(),
    };
    Ok(Some(Message { prompt: Prompt { text, images: Vec::new() }, inputs, ..Message::default() }))
}

fn check_input_keys(blueprint: &Blueprint, inputs: &BTreeMap<String, String>) -> Result<(), Error> {
    let keys = || blueprint.inputs().map(|(key, _, _)| key);
    let Some(unknown) = inputs.keys().find(|given| keys().all(|key| key != *given)) else { return Ok(()) };
    let flags: Vec<_> = keys().map(|key| format!("--{key}")).collect();
    let hint = match lev_blueprint::did_you_mean(unknown, keys()) {
        Some(suggestion) => suggestion,
        None if flags.is_empty() => "it takes only a task, after -t".to_owned(),
        None => format!("its inputs are {}", flags.join(", ")),
    };
    Err(refused(format!("the agent `{}` has no input `{unknown}`", blueprint.agent.name)).with_hint(hint))
}
