//! Starts runs.
//!
//! Invariant: each run of a keyed spawn is stored under that key and its own number, so a resend returns the runs that
//! exist and starts only those that do not.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;

use lev_blueprint::{Blueprint, tools};
use lev_core::Message;
use lev_protocol::{Env, Error, ErrorCode, MAX_SPAWN_COUNT, Prompt, RunId, RunMode, RunSummary, Spawn, Spawned};
use lev_store::{Append, Journal, Surroundings};
use lev_tools::git::worktree::{self, Checkout};

use crate::caller::Caller;
use crate::sandbox;
use crate::template::Template;
use crate::world::{World, blocking, digest};

/// Keeps each commit short enough that other runs are not held up.
const RUNS_PER_COMMIT: usize = 100;
const MAX_TAGS: usize = 16;
const MAX_TAG_BYTES: usize = 512;
const DEFAULT_MAX_DEPTH: usize = 3;

pub(crate) async fn spawn(world: &Arc<World>, caller: &Caller, request: Spawn) -> Result<Spawned, Error> {
    super::check_key(request.key.as_deref())?;
    let count = request.count.unwrap_or(1);
    if !(1..=MAX_SPAWN_COUNT).contains(&count) {
        return Err(Error::new(
            ErrorCode::BadArgument,
            format!("the count is {count}; it must be 1 to {MAX_SPAWN_COUNT}"),
        ));
    }
    let (count, key) = (count as usize, request.key.clone().map(|key| (key, fingerprint(&request))));
    let lock = key.as_ref().map(|(key, _)| BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize);
    let _turn = match lock {
        Some(hash) => Some(world.spawn_locks[hash % world.spawn_locks.len()].lock().await),
        None => None,
    };
    let mut runs = earlier_runs(world, key.clone()).await?;
    if runs.len() >= count {
        return Ok(spawned(runs, Vec::new()));
    }
    let env = Arc::new(request.env.clone());
    let (mut template, message) = prepare(world, caller, request).await?;
    let checkout = if template.gets_worktree { Some(checkout(&mut template, &env).await?) } else { None };
    while runs.len() < count {
        // Each worktree is recorded as soon as it is made.
        let batch = if checkout.is_some() { 1 } else { RUNS_PER_COMMIT };
        let keys = (runs.len()..count.min(runs.len() + batch))
            .map(|number| key.clone().map(|(key, asked)| (run_key(&key, number), asked)));
        let started = start(world, &template, keys.collect(), message.as_ref(), checkout.clone(), &env).await;
        runs.extend(started.map_err(|error| match runs.len() {
            0 => error,
            started => error.with_hint(format!("{started} of the {count} runs were started; `lev ps` lists them")),
        })?);
    }
    Ok(spawned(runs, template.warnings))
}

/// What the reply tells of one run.
struct Started {
    id: RunId,
    blueprint_path: String,
    workdir: PathBuf,
    has_worktree: bool,
}

impl From<&RunSummary> for Started {
    fn from(run: &RunSummary) -> Self {
        let (id, blueprint_path, workdir) = (run.run_id.clone(), run.agent_path.clone(), run.workdir.clone());
        Self { id, blueprint_path, workdir, has_worktree: run.worktree.is_some() }
    }
}

fn spawned(runs: Vec<Started>, warnings: Vec<String>) -> Spawned {
    let (blueprint_path, workdir) = (runs[0].blueprint_path.clone(), runs[0].workdir.clone());
    let workdirs = runs.iter().filter(|run| run.has_worktree).map(|run| run.workdir.clone()).collect();
    Spawned { run_ids: runs.into_iter().map(|run| run.id).collect(), blueprint_path, workdir, workdirs, warnings }
}

fn no_worktree(why: String) -> Error {
    Error::new(ErrorCode::BadArgument, format!("cannot make a worktree: {why}"))
        .with_hint("--worktree needs git, and a workdir in a repository that has a commit")
}

async fn checkout(template: &mut Template, env: &Arc<Env>) -> Result<Checkout, Error> {
    let (workdir, env) = (template.launch.workdir.clone(), Arc::clone(env));
    let checkout = blocking(move || Checkout::of(&workdir, &env)).await?.map_err(no_worktree)?;
    template.warnings.extend_from_slice(&checkout.warnings);
    Ok(checkout)
}

/// Stores a run for each key, in one commit. With a checkout there is one key.
async fn start(
    world: &World,
    template: &Template,
    keys: Vec<Option<(String, String)>>,
    message: Option<&Message>,
    checkout: Option<Checkout>,
    env: &Arc<Env>,
) -> Result<Vec<Started>, Error> {
    let (ids, env): (Vec<_>, _) = (keys.iter().map(|_| template.new_id()).collect(), Arc::clone(env));
    let mut made = None;
    if let Some(checkout) = checkout {
        let (worktree, workdir) = checkout.plan(&world.home.worktrees(), &ids[0]);
        made = Some((worktree.clone(), workdir.clone()));
        let env = Arc::clone(&env);
        blocking(move || worktree::create(&worktree, &workdir, &env)).await?.map_err(no_worktree)?;
    }
    let store = async {
        if let Some((_, workdir)) = made.as_ref().filter(|_| template.launch.sandbox) {
            sandbox::require(world, workdir, &env).await?;
        }
        let births = ids.into_iter().zip(keys).map(|(id, key)| template.birth(id, key, made.clone(), message.cloned()));
        let appends: Arc<[Append]> = births.collect::<Result<_, _>>()?;
        world.store.commit(Arc::clone(&appends)).await?;
        for append in appends.iter().filter(|append| append.wake_at_ms.is_some()) {
            world.alarms.set(&append.summary.run_id, append.wake_at_ms);
        }
        Ok(appends.iter().map(|append| Started::from(&append.summary)).collect())
    };
    let stored = store.await;
    if let Some((unused, _)) = made.filter(|_| stored.is_err()) {
        let _ = blocking(move || worktree::remove_if_unchanged(&unused, &env)).await;
    }
    stored
}

fn run_key(key: &str, number: usize) -> String {
    format!("{number}:{key}")
}

/// All that the request asks for. The environment is left out, because the journal must not tell of it.
fn fingerprint(request: &Spawn) -> String {
    digest(serde_json::json!(Spawn { env: Env::default(), ..request.clone() }).to_string().as_bytes())
}

/// The runs that were started under a key.
async fn earlier_runs(world: &World, key: Option<(String, String)>) -> Result<Vec<Started>, Error> {
    let Some((key, asked)) = key else { return Ok(Vec::new()) };
    let read = move |journal: &Journal| {
        let mut runs = Vec::new();
        while let Some((run, stored)) = journal.spawned_under(&run_key(&key, runs.len()))? {
            if stored != asked {
                let message = format!("this key already started run {}, with a different request", run.run_id);
                return Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each spawn a key of its own"));
            }
            runs.push(Started::from(&run));
        }
        Ok(runs)
    };
    world.store.read(read).await
}

/// Without a task or inputs, no turn opens yet.
async fn prepare(
    world: &Arc<World>,
    caller: &Caller,
    mut request: Spawn,
) -> Result<(Template, Option<Message>), Error> {
    let refused = |message| Err(Error::new(ErrorCode::BadArgument, message));
    let mut template = match (request.via.clone(), request.effort.clone()) {
        _ if let Some(fork) = request.fork.take() => super::fork::template(world, caller, &fork, &mut request).await?,
        (Some(_), _) if request.agent.is_some() || !request.output.is_empty() => {
            return refused("--via names the agent, so it cannot go with a blueprint or the --output flags");
        }
        (Some(agent), effort) => {
            Template::of_guest(world, lev_core::Via { agent, effort, timeout_secs: None }, request.workdir).await?
        }
        (None, Some(_)) => return refused("--effort is for another agent, so it needs --via"),
        (None, None) => {
            let is_path = request.agent.as_ref().is_some_and(|agent| agent.starts_with('/'));
            let mut template = Template::read(world, request.agent, request.workdir).await?;
            if is_path && !request.agent_found && matches!(caller, Caller::User) {
                template.launch.is_named_by_user = true;
            } else if is_path {
                // It may lie anywhere, but no person has vouched for it.
                template.launch.from_project = true;
            }
            template
        }
    };
    template.gets_worktree = request.worktree;
    let allow: Vec<String> = request.allow.iter().map(|tool| tools::canonical(tool).to_owned()).collect();
    let unknown = allow.iter().filter(|tool| !tools::may_exist(tool) && template.blueprint.script(tool).is_none());
    template.warnings.extend(unknown.map(|tool| format!("--allow has no effect: {}", tools::describe_unknown(tool))));
    if let Some(schema) = request.output.schema.clone() {
        let checked = blocking(move || lev_tools::output::check_schema(&schema)).await?;
        checked.map_err(|why| Error::new(ErrorCode::BadArgument, format!("cannot use the output schema: {why}")))?;
    }
    let message = first_message(&template.blueprint, request.task, request.inputs)?;
    let launch = &mut template.launch;
    (launch.model, launch.yolo, launch.allow, launch.output) = (request.model, request.yolo, allow, *request.output);
    if request.tags.len() > MAX_TAGS
        || request.tags.iter().any(|(name, value)| name.len() + value.len() > MAX_TAG_BYTES)
    {
        let message = format!("a run has a limit of {MAX_TAGS} tags, of {MAX_TAG_BYTES} bytes each");
        return Err(Error::new(ErrorCode::TooLarge, message));
    }
    launch.always_ask.extend(request.always_ask.iter().map(|tool| tools::canonical(tool).to_owned()));
    launch.tags = request.tags;
    launch.no_seed_commands = request.no_seed_commands;
    launch.max_depth = request.max_depth.or(template.blueprint.agent.max_child_depth).unwrap_or(DEFAULT_MAX_DEPTH);
    if request.worktree || request.sandbox_network || !request.budget.is_empty() || !launch.tags.is_empty() {
        caller.require_user("give a run a worktree, the network, tags or a budget of its own")?;
    }
    // With no good config no turn starts, and a run that began now would lack the defaults for good.
    let config = world.config.last_good()?;
    launch.budget = request.budget.check()?.over(config.budget);
    launch.network = request.sandbox_network.then_some(true).or(launch.network);
    let is_asked_for = request.sandbox.unwrap_or(config.sandbox.enabled);
    let is_trusted = template.blueprint.wants_sandbox().is_none() || template.is_trusted(world).await?;
    let launch = &mut template.launch;
    let is_wished_for = sandbox::heed(&template.blueprint, Some(&config), is_trusted, launch, &mut template.warnings);
    launch.sandbox |= is_asked_for;
    template.mode = template.mode.or(((is_asked_for || is_wished_for) && !launch.yolo).then_some(RunMode::Auto));
    let env = caller.confine(world, &mut template).await?.unwrap_or(request.env);
    if template.launch.via.is_some() && template.launch.sandbox {
        template
            .warnings
            .push(format!("{} keeps the network in the sandbox, to reach its model", template.launch.agent));
    }
    template.seed(world, &env).await?;
    if message.is_some() {
        template.open(world, Arc::new(Surroundings { env, mcp_servers: Vec::new() })).await?;
    }
    Ok((template, message))
}

fn first_message(
    blueprint: &Blueprint,
    task: Option<String>,
    inputs: BTreeMap<String, String>,
) -> Result<Option<Message>, Error> {
    let keys = || blueprint.inputs().map(|(key, _, _)| key);
    if let Some(unknown) = inputs.keys().find(|given| keys().all(|key| key != *given)) {
        let listed = || match keys().map(|key| format!("--{key}")).collect::<Vec<_>>() {
            flags if flags.is_empty() => "it takes only a task, after -t".to_owned(),
            flags => format!("its inputs are {}", flags.join(", ")),
        };
        let message = format!("the agent `{}` has no input `{unknown}`", blueprint.agent.name);
        let hint = lev_blueprint::did_you_mean(unknown, keys()).unwrap_or_else(listed);
        return Err(Error::new(ErrorCode::BadArgument, message).with_hint(hint));
    }
    let required = blueprint.context.regions.iter().find(|(name, region)| region.required && region.takes_task(name));
    let text = match (task, required) {
        (None, _) if inputs.is_empty() => return Ok(None),
        (None, None) => "Do your work on the inputs that you were given.".to_owned(),
        (Some(task), _) if !task.trim().is_empty() => task,
        (task, required) => {
            let plea = required.and_then(|(name, region)| region.plea(name)).map(|plea| format!(": {plea}"));
            let fault = if task.is_some() { "the task is empty" } else { "the agent needs a task" };
            let error = Error::new(ErrorCode::BadArgument, format!("{fault}{}", plea.unwrap_or_default()));
            return Err(error.with_hint("say what to do with -t"));
        }
    };
    Ok(Some(Message { prompt: Prompt { text, images: Vec::new() }, inputs, ..Message::default() }))
}
