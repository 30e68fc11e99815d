//! Starts runs.
//!
//! Invariant: each run of a keyed spawn is stored under that key and its own number, so a resend returns the runs that
//! exist and starts only those that do not.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use lev_blueprint::{Blueprint, tools};
use lev_core::Message;
use lev_protocol::{Env, Error, ErrorCode, MAX_SPAWN_COUNT, Prompt, RunId, RunSummary, Spawn, Spawned};
use lev_store::{Append, Journal, Surroundings};

use crate::caller::Caller;
use crate::template::Template;
use crate::world::{World, blocking, digest};

/// Keeps each commit short enough that other runs are not held up.
const RUNS_PER_COMMIT: usize = 100;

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
    let (mut run_ids, first) = earlier_runs(world, key.clone()).await?;
    if let Some(first) = first.filter(|_| run_ids.len() >= count) {
        return Ok(Spawned { run_ids, blueprint_path: first.agent_path, workdir: first.workdir, warnings: Vec::new() });
    }
    let (template, message) = prepare(world, caller, request).await?;
    while run_ids.len() < count {
        let numbers = run_ids.len()..count.min(run_ids.len() + RUNS_PER_COMMIT);
        let keys = numbers.map(|number| key.clone().map(|(key, asked)| (run_key(&key, number), asked)));
        let births = keys.map(|key| template.birth(key, message.clone()));
        let appends: Arc<[Append]> = births.collect::<Result<_, _>>()?;
        world.store.commit(Arc::clone(&appends)).await.map_err(|error| match run_ids.len() {
            0 => error,
            started => error.with_hint(format!("{started} of the {count} runs were started; `lev ps` lists them")),
        })?;
        for append in appends.iter() {
            if append.wake_at_ms.is_some() {
                world.alarms.set(&append.summary.run_id, append.wake_at_ms);
            }
            run_ids.push(append.summary.run_id.clone());
        }
    }
    let Template { launch, warnings, .. } = template;
    Ok(Spawned { run_ids, blueprint_path: launch.origin, workdir: launch.workdir, warnings })
}

fn run_key(key: &str, number: usize) -> String {
    format!("{number}:{key}")
}

/// All that the request asks for. The environment is left out, because the journal must not tell of it.
fn fingerprint(request: &Spawn) -> String {
    digest(serde_json::json!(Spawn { env: Env::default(), ..request.clone() }).to_string().as_bytes())
}

/// The runs that were started under a key, and the first of them.
async fn earlier_runs(world: &World, key: Option<(String, String)>) -> Result<(Vec<RunId>, Option<RunSummary>), Error> {
    let Some((key, asked)) = key else { return Ok((Vec::new(), None)) };
    let read = move |journal: &Journal| {
        let (mut run_ids, mut first) = (Vec::new(), None);
        while let Some((run, stored)) = journal.spawned_under(&run_key(&key, run_ids.len()))? {
            if stored != asked {
                let message = format!("this key already started run {}, with a different request", run.run_id);
                return Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each spawn a key of its own"));
            }
            run_ids.push(run.run_id.clone());
            first.get_or_insert(run);
        }
        Ok((run_ids, first))
    };
    world.store.read(read).await
}

/// Without a task or inputs, no turn opens yet.
async fn prepare(world: &Arc<World>, caller: &Caller, request: Spawn) -> Result<(Template, Option<Message>), Error> {
    let mut template = Template::read(world, request.agent, request.workdir).await?;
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
    launch.no_seed_commands = request.no_seed_commands;
    launch.max_depth = request.max_depth.unwrap_or(template.blueprint.agent.max_child_depth);
    let env = caller.confine(world, launch).await?.unwrap_or(request.env);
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
