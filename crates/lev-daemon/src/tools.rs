//! Finds the code behind a tool's name, and gives it what it may use.

use std::sync::Arc;

use lev_blueprint::Script;
use lev_blueprint::tools::{DELEGATE, READ_FILE, SUBMIT_OUTPUT, ToolClass, WEB_FETCH};
use lev_core::{Action, Clearance, Review, Rights, Run, ToolCall};
use lev_models::ToolDefinition;
use lev_process::sandbox::Confinement;
use lev_protocol::{CallId, CallResult, Env};
use lev_tools::files::SightingLog;
use lev_tools::script::{HTTP_POST, ScriptHost};
use lev_tools::{PreparedCall, Workspace, apply_sandbox, blocking};

use crate::world::World;
use crate::{mcp, sandbox, secrets};

/// A tool that lev's own process carries out.
pub(crate) enum Tool {
    Local,
    Web,
    Script(Box<Script>),
}

fn unchecked() -> Review {
    Review::Invalid("lev could not check this call".into())
}

impl Tool {
    pub fn of(run: &Run, name: &str) -> Self {
        match run.blueprint().script(name) {
            Some(script) => Self::Script(Box::new(script.clone())),
            None if run.class_of(name) == Some(ToolClass::Web) => Self::Web,
            None => Self::Local,
        }
    }

    pub async fn review(self, workspace: Workspace, sandbox: Option<Confinement>, call: ToolCall) -> Review {
        let review = move || match self {
            Self::Local => apply_sandbox(sandbox.as_ref(), &call, lev_tools::review(&workspace, &call)),
            Self::Web => lev_tools::web::review(&call),
            Self::Script(script) => lev_tools::script::review(&script, &call),
        };
        blocking(review).await.unwrap_or_else(unchecked)
    }

    pub async fn run(
        self,
        prepared: PreparedCall,
        host: ScriptHost,
        stop: impl Future<Output = ()>,
        show: impl FnMut(&str),
    ) -> CallResult {
        match self {
            Self::Local => lev_tools::run(prepared, stop, show).await,
            Self::Web => lev_tools::web::run(&prepared, &host.web, stop).await,
            Self::Script(script) => lev_tools::script::run(prepared, *script, host, stop).await,
        }
    }
}

pub(crate) async fn review(world: &Arc<World>, run: &Run, env: &Env, call: CallId) -> Review {
    if let Some(wanted) = run.delegation(call) {
        return crate::guests::delegation::review(world, run, env, call, wanted).await;
    }
    let Some(call) = run.clearance(call).map(|clearance| clearance.call) else { return unchecked() };
    if let Some(tool) = mcp::tool_of(run, &call) {
        return mcp::review(tool, &call);
    }
    let workspace = world.workspace(run);
    if call.tool != SUBMIT_OUTPUT {
        let confinement = run.is_confined().then(|| sandbox::confinement(world, run, env));
        return match confinement.transpose() {
            Ok(confinement) => {
                let mut review = Tool::of(run, &call.tool).review(workspace, confinement, call).await;
                if let Review::Action(action) = &mut review {
                    secrets::mask_diff(&secrets::of(world, env), &mut action.preview);
                }
                review
            }
            Err(error) => Review::Invalid(format!("the sandbox cannot be set up: {error}")),
        };
    }
    let (spec, folder) = (run.output_spec(), world.home.run(run.id()).artifacts());
    let submission = blocking(move || lev_tools::output::check_submission(&workspace, &spec, &folder, &call)).await;
    submission.map_or_else(unchecked, |it| it.map_or_else(Review::Invalid, |(text, files)| Review::Output(text, files)))
}

/// A call of `run` with all that it runs with. `env` is the caller's whole environment.
pub(crate) fn prepare(
    world: &Arc<World>,
    run: &Run,
    clearance: Clearance,
    env: &Env,
    sandbox: Option<Confinement>,
) -> PreparedCall {
    PreparedCall {
        run: run.id().clone(),
        workspace: world.workspace(run),
        max_result_bytes: run.max_result_bytes(&clearance.call.tool),
        clearance,
        env: secrets::withhold(world, env, sandbox.is_some()),
        secrets: secrets::of(world, env),
        sightings: SightingLog::default(),
        supervisors: Arc::clone(&world.supervisors),
        sandbox,
    }
}

/// What a script or a web tool may reach. A seed's script may only read.
pub(crate) fn host(world: &World, env: &Env, rights: Arc<Rights>, is_seed: bool) -> ScriptHost {
    let permit = move |tool: &str, action: &Action| match tool {
        _ if is_seed && ![READ_FILE, WEB_FETCH].contains(&tool) => Err(format!("a seed cannot use {tool}")),
        // Reaching the web is what a script is approved for, so only a denial stops it.
        WEB_FETCH | HTTP_POST => rights.unless_denied(WEB_FETCH),
        _ => rights.unasked(tool, action),
    };
    let config = world.config.last_good().ok();
    ScriptHost {
        web: config.as_ref().map(|config| config.web(env)).unwrap_or_default(),
        allow_env_vars: config.map(|config| config.allow_env_vars.clone()).unwrap_or_default(),
        permit: Arc::new(permit),
    }
}

/// Shows `look` the definitions of the tools that go with the run's next model call.
pub(crate) fn with_definitions<T>(run: &Run, look: impl FnOnce(&[ToolDefinition<'_>]) -> T) -> T {
    let names: Vec<_> = run.offered_tools().filter(|_| run.called_table().is_some()).collect();
    let foreign = |name: &&str| {
        let script = run.blueprint().script(name).map(|it| (&it.description, &it.parameters));
        let served = || run.mcp_tools().iter().find(|it| it.name == *name).map(|it| (&it.description, &it.parameters));
        let declared =
            run.client_tools().iter().find(|it| it.name == *name).map(|it| (&it.description, &it.parameters));
        if *name == DELEGATE && run.class_of(name).is_some() {
            let tool = lev_tools::definition(name, false)?;
            let mut parameters: serde_json::Value = serde_json::from_str(tool.parameters.get()).ok()?;
            parameters["properties"]["agent"]["enum"] = run.delegates().into();
            return Some((&tool.description, serde_json::value::to_raw_value(&parameters).ok()?));
        }
        let (description, parameters) = declared.or(script).or_else(served)?;
        let none = serde_json::json!({ "type": "object", "properties": {} });
        let parameters = if parameters.is_null() { &none } else { parameters };
        Some((description, serde_json::value::to_raw_value(parameters).ok()?))
    };
    let foreign: Vec<_> = names.iter().map(foreign).collect();
    let definitions = names.iter().zip(&foreign).filter_map(|(name, foreign)| match foreign {
        Some((description, parameters)) => Some(ToolDefinition { name, description, parameters }),
        None => lev_tools::definition(name, run.is_confined()).map(|tool| ToolDefinition {
            name,
            description: &tool.description,
            parameters: &tool.parameters,
        }),
    });
    look(&definitions.collect::<Vec<_>>())
}

pub(crate) fn definition_bytes(run: &Run) -> usize {
    with_definitions(run, |tools| {
        tools.iter().map(|tool| tool.name.len() + tool.description.len() + tool.parameters.get().len()).sum()
    })
}
