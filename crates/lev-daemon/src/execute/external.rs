//! Settles how an external agent, such as Claude Code, is started: for a run, for `delegate`, and for a takeover.
//!
//! Invariant: what a person is shown and what is started come from the same [`prepare_turn`].

pub(crate) mod process;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lev_config::LiveConfig;
use lev_config::setup::shell_quoted;
use lev_core::{AgentStart, ModelChoice, ModelPlan, Run, Settings, TurnSetup};
use lev_delegate::{Adapter, AgentTurn, TurnOptions};
use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::is_out_of_sight;
use lev_process::{JobSpec, Program};
use lev_protocol::{Env, Error, ErrorCode, JobName, Price};
use lev_store::{Journal, Store};

use super::{sandbox, secrets};
use crate::services::Services;
use crate::services::cells::CellOrder;
use crate::services::threads::blocking;

/// Counts the external agents above a process. It reaches a lev with another home, which the run tree does not.
const DEPTH_VARIABLE: &str = "LEV_AGENT_DEPTH";
const MAX_NESTING: u32 = 3;
/// Stands for the model that the agent picks by itself.
const OWN_MODEL: &str = "default";

/// An external agent's turn, with the cell that it runs in if it has one.
pub(crate) struct PreparedTurn {
    pub turn: AgentTurn,
    pub cell: Option<CellOrder>,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

/// How the config says that the run's agent is started.
pub(crate) fn adapter(config: &LiveConfig, run: &Run) -> Result<Adapter, Error> {
    let via = run.via().ok_or_else(|| refused(format!("run {} is lev's own, and no other agent's", run.id())))?;
    config.last_good()?.other_agents.get(&via.agent)
}

/// The agent's environment. It is the caller's, with no other keys than the agent's own.
pub(crate) fn environment(config: &LiveConfig, run: &Run, adapter: &Adapter, env: &Env) -> Env {
    let mut own = secrets::withhold(config, env, run.is_confined());
    for name in &adapter.keys {
        if let Some(key) = env.get(name) {
            own.0.insert(name.clone(), key.to_owned());
        }
    }
    own.0.insert("PWD".into(), run.launch().workdir.display().to_string());
    own
}

fn turn_options(run: &Run, new_model: Option<&str>) -> TurnOptions {
    // After a handover, the run's model is still that of the agent before.
    let current = run.models().current().filter(|model| model.provider == run.launch().agent);
    let first_agent = run.via().filter(|via| via.is_first_listed());
    let demanded = first_agent.and(run.launch().model.as_deref());
    let model = new_model.or(current.map(|model| model.model.as_str())).or(demanded);
    TurnOptions {
        prompt: run.external().prompt(),
        access: run.agent_access(),
        model: model.filter(|model| *model != OWN_MODEL).map(str::to_owned),
        effort: first_agent.and_then(|via| via.effort.clone()),
        session: run.external().session().map(str::to_owned),
        workdir: run.launch().workdir.clone(),
        is_continuing: run.external().is_continuing(),
        is_shell_ruled_out: run.is_shell_ruled_out(),
        cost_left_usd: None,
    }
}

/// What the run's tree may still spend. `None` also if that is nothing, since no turn starts then.
async fn cost_left_usd(store: &Store, run: &Run) -> Result<Option<f64>, Error> {
    let root = run.root().clone();
    let own_budget = run.budget();
    let read = move |journal: &Journal| {
        let budget = journal.summary(&root)?.map_or(own_budget, |root| root.budget);
        let Some(limit) = budget.max_cost_usd else { return Ok(None) };
        let left = limit - journal.spent(&root)?.cost_usd;
        Ok(if left > 0.0 { Some(left) } else { None })
    };
    store.read(read).await
}

/// The agent's model. `name` is the agent's own name for it, or the one that lev shows. Without it the run keeps its
/// model.
pub(crate) fn choose_model(config: &LiveConfig, run: &Run, name: Option<&str>) -> Result<ModelChoice, Error> {
    let adapter = adapter(config, run)?;
    let name = name.map(|name| name.strip_prefix(&format!("{}/", adapter.name)).unwrap_or(name));
    let options = turn_options(run, name);
    adapter.args(&options).map_err(refused)?;
    Ok(ModelChoice {
        model: options.model.unwrap_or(OWN_MODEL.into()),
        // The agent does the pricing, so this says only that a cost will be known.
        price: if adapter.reports_cost() { Some(Price::default()) } else { None },
        provider: adapter.name,
        ..ModelChoice::default()
    })
}

/// What the agent's turn starts with. It refuses a turn whose agent could not start.
pub(super) async fn turn_setup(
    services: &Services,
    run: &Run,
    env: &Env,
    settings: Settings,
) -> Result<TurnSetup, Error> {
    let model = choose_model(&services.config, run, None)?;
    prepare_turn(services, run, env).await?;
    Ok(TurnSetup { settings, model, plan: ModelPlan::default(), guidance: Arc::default(), mcp: Default::default() })
}

/// The agent needs its sign-in, so it has its own folders.
fn confinement(services: &Services, run: &Run, env: &Env, adapter: &Adapter) -> Result<Confinement, Error> {
    let mut confinement = services.sandbox.confinement(run, env)?;
    for entry in &adapter.state {
        let path = confinement.home.join(entry.trim_end_matches('/'));
        // An agent that has never run has no folder yet. It could not make one, and would lose its conversation.
        if entry.ends_with('/') {
            // Where the home is read-only, the agent has been told of another folder or does without.
            let _ = DirBuilder::new().mode(0o700).recursive(true).create(&path);
        }
        if path.exists() {
            confinement.writable.push(path.clone());
        }
        confinement.readable.push(path);
    }
    Ok(confinement)
}

/// The cell of an agent, from which it may reach its provider.
fn cell_order(run: &Run, env: &Env, adapter: &Adapter, confinement: Confinement) -> CellOrder {
    let mut order = sandbox::cell_order(run, env, confinement);
    order.hosts.allowed.extend(adapter.provider_hosts(env));
    order
}

/// Prepares the run's next turn as things are now, and says what a person is told of it before it starts.
pub(crate) async fn prepare_turn(
    services: &Services,
    run: &Run,
    env: &Env,
) -> Result<(PreparedTurn, AgentStart), Error> {
    let adapter = adapter(&services.config, run)?;
    let mut options = turn_options(run, None);
    if options.session.is_none() {
        for briefing in [run.sandbox_briefing(), run.goal_briefing()].into_iter().flatten() {
            options.prompt += &format!("\n\n[lev] {briefing}");
        }
    }
    if adapter.takes_max_cost() {
        options.cost_left_usd = cost_left_usd(&services.store, run).await?;
    }
    let depth: u32 = env.get(DEPTH_VARIABLE).and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if depth >= MAX_NESTING {
        let error = refused(format!("{MAX_NESTING} agents already run inside each other here, which is the limit"));
        return Err(error.with_hint("do the work without another agent"));
    }

    let args = adapter.args(&options).map_err(refused)?;
    let mut own_env = environment(&services.config, run, &adapter, env);
    own_env.0.insert(DEPTH_VARIABLE.into(), (depth + 1).to_string());
    let mut confinement = if run.is_confined() { Some(confinement(services, run, env, &adapter)?) } else { None };
    let mut cell = None;
    if let Some(confinement) = &mut confinement {
        if sandbox::would_have_cell(services, run, env).await {
            cell = Some(cell_order(run, env, &adapter, confinement.clone()));
        } else {
            // Without a proxy, nothing less lets it reach its model.
            confinement.network = true;
        }
    }
    let timeout = run.via().and_then(|via| via.timeout_secs).map(|secs| Duration::from_secs(secs.into()));
    let meter = run.external().meter();
    let run = run.id().clone();

    // Finding the program and its hooks, and trying the sandbox, wait for the disk.
    let finish = move || {
        let program = adapter.program(&own_env)?;
        if let Some(order) = &mut cell
            && is_out_of_sight(&program)
        {
            order.confinement.visible.push(program.clone());
        }
        if let Some(confinement) = &confinement {
            lev_process::sandbox::check(confinement)
                .map_err(|why| Error::new(ErrorCode::NoSandbox, format!("cannot confine {}: {why}", adapter.name)))?;
        }
        let start = AgentStart {
            shown: describe_start(&adapter, &options, &program, &args, confinement.as_ref()),
            is_unguarded: adapter.mode(options.access).is_none(),
            can_ask: adapter.can_ask(),
            hooks: describe_hooks(&adapter, &options.workdir, &own_env),
        };
        let command = JobSpec {
            program: Program::Agent { path: program, args },
            workdir: options.workdir.clone(),
            env: own_env.0,
            timeout: None,
            confinement: confinement.map(Box::new),
        };
        let mut turn = AgentTurn::new(run, adapter, options, command, meter);
        turn.timeout = timeout;
        Ok((PreparedTurn { turn, cell }, start))
    };
    blocking(finish).await?
}

impl PreparedTurn {
    /// Reserves the turn's job, with all that the next daemon needs to go on with it.
    pub fn reserve(&self, services: &Services, name: JobName) -> Result<(), Error> {
        let note = serde_json::to_vec(&(&self.turn, self.cell.is_some())).expect("a turn is plain data");
        super::jobs::reserve(services, &self.turn.run, name, Some(&note))
    }

    /// The turn whose job an earlier daemon has reserved.
    pub fn reserved(services: &Services, run: &Run, name: JobName, env: &Env) -> std::io::Result<Self> {
        let note = services.supervisors.note(run.id(), name)?;
        let (mut turn, has_cell): (AgentTurn, bool) = serde_json::from_slice(&note)?;
        turn.adapter.name.clone_from(&run.launch().agent);
        let cell = match &turn.command.confinement {
            Some(confinement) if has_cell => Some(cell_order(run, env, &turn.adapter, (**confinement).clone())),
            Some(_) | None => None,
        };
        Ok(Self { turn, cell })
    }
}

/// The command line, the permission mode and the folder, as a person is shown them.
fn describe_start(
    adapter: &Adapter,
    options: &TurnOptions,
    program: &Path,
    args: &[String],
    confinement: Option<&Confinement>,
) -> String {
    let mut words = vec![shell_quoted(&program.to_string_lossy())];
    words.extend(args.iter().map(|word| shell_quoted(word)));
    let mode = match adapter.mode(options.access) {
        Some(mode) => mode.name.as_deref().unwrap_or("the agent's own"),
        None => "none",
    };
    let sandbox = match confinement {
        Some(confinement) if confinement.network => ", in lev's sandbox with the network",
        Some(_) => ", in lev's sandbox",
        None => "",
    };
    format!("{}\npermission mode: {mode}{sandbox}\nfolder: {}", words.join(" "), options.workdir.display())
}

/// The files whose hooks the agent would run, if there are any.
fn describe_hooks(adapter: &Adapter, workdir: &Path, env: &Env) -> Option<String> {
    let files: Vec<_> = adapter.hooks_in(workdir, env).iter().map(|file| file.display().to_string()).collect();
    if files.is_empty() { None } else { Some(files.join(", ")) }
}
