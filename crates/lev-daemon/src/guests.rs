//! Settles how another agent is started for a run, for `delegate`, and for a takeover.
//!
//! Invariant: what a person is shown and what is started come from the same [`prepare`].

pub(crate) mod delegation;
pub(crate) mod takeover;
pub(crate) mod visit;

use std::time::Duration;

use lev_core::{ModelChoice, ModelPlan, Opening, Readiness, Run};
use lev_delegate::{Adapter, AgentTurn, TurnOptions};
use lev_process::AgentCommand;
use lev_process::sandbox::Confinement;
use lev_protocol::{Env, Error, ErrorCode, Price};
use lev_store::Journal;

use crate::world::{World, blocking};
use crate::{sandbox, secrets};

/// Counts the hosted agents above a process. It reaches a lev with another home, which the run tree does not.
const DEPTH_VARIABLE: &str = "LEV_AGENT_DEPTH";
const MAX_NESTING: u32 = 3;
/// Stands for the model that the agent picks by itself.
const OWN_MODEL: &str = "default";

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

fn adapter(world: &World, run: &Run) -> Result<Adapter, Error> {
    let via = run.via().ok_or_else(|| refused(format!("run {} is lev's own, and no other agent's", run.id())))?;
    world.config.last_good()?.other_agents.get(&via.agent)
}

/// The caller's, with no other keys than the agent's own.
fn environment(world: &World, run: &Run, adapter: &Adapter, env: &Env) -> Env {
    let mut own = secrets::withhold(world, env, run.is_confined());
    own.0.extend(adapter.keys.iter().filter_map(|name| Some((name.clone(), env.get(name)?.to_owned()))));
    own.0.insert("PWD".into(), run.launch().workdir.display().to_string());
    own
}

fn options(run: &Run, model: Option<&str>) -> TurnOptions {
    TurnOptions {
        prompt: run.guest_prompt(),
        access: run.access(),
        model: (model.or(run.model().map(|it| &*it.model)).or(run.launch().model.as_deref()))
            .filter(|it| *it != OWN_MODEL)
            .map(str::to_owned),
        effort: run.via().and_then(|via| via.effort.clone()),
        session: run.guest_session().map(str::to_owned),
        workdir: run.launch().workdir.clone(),
        is_continuing: run.is_guest_continuing(),
        is_shell_ruled_out: run.is_shell_ruled_out(),
        cost_left_usd: None,
    }
}

/// What the run's tree may still spend. `None` also if that is nothing, since no turn starts then.
async fn cost_left_usd(world: &World, run: &Run) -> Result<Option<f64>, Error> {
    let (root, own) = (run.root().clone(), run.budget());
    let read = move |journal: &Journal| {
        let budget = journal.summary(&root)?.map_or(own, |root| root.budget);
        let Some(limit) = budget.max_cost_usd else { return Ok(None) };
        Ok(Some(limit - journal.spent(&root)?.cost_usd).filter(|left| *left > 0.0))
    };
    world.store.read(read).await
}

/// `name` is the agent's own for the model, or the name that lev shows. Without it the run keeps its model.
pub(crate) fn model(world: &World, run: &Run, name: Option<&str>) -> Result<ModelChoice, Error> {
    let adapter = adapter(world, run)?;
    let name = name.map(|name| name.strip_prefix(&format!("{}/", adapter.name)).unwrap_or(name));
    let options = options(run, name);
    adapter.args(&options).map_err(refused)?;
    Ok(ModelChoice {
        model: options.model.unwrap_or(OWN_MODEL.into()),
        window_tokens: 0,
        max_output_tokens: 0,
        is_output_limit_guessed: false,
        // The agent does the pricing, so this says only that a cost will be known.
        price: adapter.reports_cost().then(Price::default),
        provider: adapter.name,
    })
}

/// Refuses a turn whose agent could not start.
pub(crate) async fn opening(
    world: &World,
    run: &Run,
    env: &Env,
    settings: lev_core::Settings,
) -> Result<Opening, Error> {
    let model = model(world, run, None)?;
    prepare(world, run, env).await?;
    Ok(Opening { settings, model, plan: ModelPlan::default(), tools: Vec::new() })
}

/// The agent needs its model and its sign-in, so it has the network and its own folders.
fn confinement(world: &World, run: &Run, env: &Env, adapter: &Adapter) -> Result<Confinement, Error> {
    let mut own = Confinement { network: true, ..sandbox::confinement(world, run, env)? };
    let state: Vec<_> = adapter.state.iter().map(|path| own.home.join(path)).collect();
    own.writable.extend(state.iter().filter(|path| path.exists()).cloned());
    own.readable.extend(state);
    Ok(own)
}

pub(crate) fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:=,".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The run's next turn, as things are now.
pub(crate) async fn prepare(world: &World, run: &Run, env: &Env) -> Result<(AgentTurn, Readiness), Error> {
    let (adapter, mut options) = (adapter(world, run)?, options(run, None));
    if adapter.takes_max_cost() {
        options.cost_left_usd = cost_left_usd(world, run).await?;
    }
    let depth: u32 = env.get(DEPTH_VARIABLE).and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if depth >= MAX_NESTING {
        let error = refused(format!("{MAX_NESTING} agents already run inside each other here, which is the limit"));
        return Err(error.with_hint("do the work without another agent"));
    }
    let args = adapter.args(&options).map_err(refused)?;
    let mut own_env = environment(world, run, &adapter, env);
    own_env.0.insert(DEPTH_VARIABLE.into(), (depth + 1).to_string());
    let confinement = run.is_confined().then(|| confinement(world, run, env, &adapter).map(Box::new)).transpose()?;
    let timeout = run.via().and_then(|via| via.timeout_secs).map(|secs| Duration::from_secs(secs.into()));
    let run_folder = world.home.run(run.id()).path().to_owned();
    let (run, meter) = (run.id().clone(), run.guest_meter());
    let find = move || {
        let program = adapter.program(&own_env)?;
        let unconfinable = |why| Error::new(ErrorCode::NoSandbox, format!("cannot confine {}: {why}", adapter.name));
        confinement.as_deref().map(lev_process::sandbox::check).transpose().map_err(unconfinable)?;
        let mode = adapter.mode(options.access);
        let words = [quoted(&program.to_string_lossy())].into_iter().chain(args.iter().map(|word| quoted(word)));
        let shown = format!(
            "{}\npermission mode: {}{}\nfolder: {}",
            words.collect::<Vec<_>>().join(" "),
            mode.map_or("none", |mode| mode.name.as_deref().unwrap_or("the agent's own")),
            if confinement.is_some() { ", in lev's sandbox with the network" } else { "" },
            options.workdir.display(),
        );
        let hooks = adapter.hooks_in(&options.workdir, &own_env);
        let hooks = hooks.iter().map(|file| file.display().to_string()).reduce(|all, file| format!("{all}, {file}"));
        let ready = Readiness { shown, is_unguarded: mode.is_none(), can_ask: adapter.can_ask(), hooks };
        let command = AgentCommand { program, args, env: own_env.0, confinement, run_folder };
        Ok((AgentTurn { run, adapter, options, command, meter, timeout }, ready))
    };
    blocking(find).await?
}
