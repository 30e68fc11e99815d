//! Reviews a tool call before it is approved, and gives it what it may use.

use std::sync::Arc;

use lev_blueprint::Script;
use lev_blueprint::tools::{LIST_DIR, READ_FILE, WEB_FETCH};
use lev_config::LiveConfig;
use lev_core::{Action, Clearance, Review, Rights, Run, ToolCall, ToolKind};
use lev_process::sandbox::Confinement;
use lev_protocol::{CallId, CallResult, Env, RunMode};
use lev_tools::files::{Hints, SightingLog};
use lev_tools::script::{HTTP_POST, ScriptHost};
use lev_tools::secrets::Secrets;
use lev_tools::{PreparedCall, Workspace, apply_sandbox, blocking};

use super::{guidance, mcp, sandbox, secrets};
use crate::services::Services;

/// A tool that lev's own code carries out, as opposed to an MCP server or a child.
#[derive(Clone)]
pub(super) enum OwnTool {
    /// A file tool, the shell, a question or `update_plan`.
    Local,
    Web,
    Script(Box<Script>),
}

impl OwnTool {
    /// `None` for a tool that something else carries out.
    pub fn of(kind: ToolKind<'_>) -> Option<Self> {
        match kind {
            ToolKind::Local(_) | ToolKind::RegionFile(_) => Some(Self::Local),
            ToolKind::Web => Some(Self::Web),
            ToolKind::Script(script) => Some(Self::Script(Box::new(script.clone()))),
            ToolKind::Mcp(_)
            | ToolKind::Client(_)
            | ToolKind::SubmitOutput
            | ToolKind::Skill
            | ToolKind::Context(_)
            | ToolKind::Child(_)
            | ToolKind::Job(_)
            | ToolKind::Delegate
            | ToolKind::Unknown => None,
        }
    }

    pub async fn review(
        self,
        workspace: Workspace,
        sandbox: Option<Confinement>,
        hints: Hints,
        call: ToolCall,
    ) -> Review {
        let review = move || match self {
            Self::Local => apply_sandbox(sandbox.as_ref(), &call, lev_tools::review(&workspace, &hints, &call)),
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

fn unchecked() -> Review {
    Review::Invalid("lev could not check this call".into())
}

/// Works out what a call would do, so that the run can decide whether to ask. It is not for `delegate`.
pub(crate) async fn review(services: &Services, run: &Run, env: &Env, call: CallId) -> Review {
    let kind = run.resolve_call(call);
    let Some(Clearance { call, .. }) = run.clearance(call) else { return unchecked() };
    match kind {
        ToolKind::Mcp(tool) => mcp::review(tool, &call),
        ToolKind::SubmitOutput => review_submission(services, run, env, call).await,
        ToolKind::Local(_) | ToolKind::RegionFile(_) | ToolKind::Web | ToolKind::Script(_) => {
            let mut review = review_own_tool(services, run, env, kind, call).await;
            if let Review::Action(action) = &mut review {
                guidance::add_nested_instructions(services, run, env, action).await;
            }
            review
        }
        ToolKind::Skill => Box::pin(guidance::review_skill(services, run, env, &call)).await,
        ToolKind::Job(tool) => review_job_call(services, run, run.review_job_call(tool, &call)).await,
        // The run asks for no review of these.
        ToolKind::Client(_) | ToolKind::Context(_) | ToolKind::Child(_) | ToolKind::Delegate | ToolKind::Unknown => {
            unchecked()
        }
    }
}

/// Adds what the input for a job may touch, since the job may be a shell.
async fn review_job_call(services: &Services, run: &Run, review: Review) -> Review {
    let Review::Action(mut action) = review else { return review };
    let input = action.reach.line.take().unwrap_or_default();
    let workspace = services.workspaces.of(run);
    match blocking(move || lev_tools::reach_of_input(&workspace, &input)).await {
        Some(reach) => Review::Action(Action { reach, ..action }),
        None => unchecked(),
    }
}

/// The same for any call of a tool that lev's own code carries out, whether or not the run has made it.
pub(crate) async fn review_own_tool(
    services: &Services,
    run: &Run,
    env: &Env,
    kind: ToolKind<'_>,
    call: ToolCall,
) -> Review {
    let Some(tool) = OwnTool::of(kind) else { return unchecked() };
    if let OwnTool::Web = tool
        && let Ok(config) = services.config.last_good()
        && let Err(why) = lev_tools::web::check_setup(&call.tool, &config.web(env))
    {
        return Review::Invalid(why);
    }
    let confinement = match services.sandbox.confinement_if_any(run, env) {
        Ok(confinement) => confinement,
        Err(error) => return Review::Invalid(format!("the sandbox cannot be set up: {error}")),
    };
    let workspace = services.workspaces.confined(run, confinement.as_ref());
    let secrets = secrets::of(&services.config, env);
    let hints = hints(run, secrets.clone(), confinement.clone());
    let mut review = tool.review(workspace, confinement, hints, call).await;
    if let Review::Action(action) = &mut review {
        secrets::mask_diff(&secrets, &mut action.preview);
        if let Some(line) = &mut action.shell
            && line.only_inspects
        {
            line.can_be_confined = sandbox::can_inspect(services, run, env).await;
        }
    }
    review
}

/// What the file tools may tell this run unasked when a name or a text is not found, or after an edit.
fn hints(run: &Run, secrets: Secrets, sandbox: Option<Confinement>) -> Hints {
    Hints { shows_names: run.may_use_unasked(LIST_DIR), shows_text: run.may_use_unasked(READ_FILE), secrets, sandbox }
}

async fn review_submission(services: &Services, run: &Run, env: &Env, call: ToolCall) -> Review {
    let confinement = services.sandbox.confinement_if_any(run, env).unwrap_or_default();
    let workspace = services.workspaces.confined(run, confinement.as_ref());
    let spec = run.output_spec();
    let folder = services.home.run(run.id()).artifacts();
    match blocking(move || lev_tools::output::check_submission(&workspace, &spec, &folder, &call)).await {
        Some(Ok((text, files))) => Review::Output(text, files),
        Some(Err(why)) => Review::Invalid(why),
        None => unchecked(),
    }
}

/// Puts a call of `run` together with all that it runs with. `env` is the caller's whole environment.
pub(super) fn prepare(
    services: &Services,
    run: &Run,
    clearance: Clearance,
    env: &Env,
    sandbox: Option<Confinement>,
) -> PreparedCall {
    let secrets = secrets::of(&services.config, env);
    PreparedCall {
        run: run.id().clone(),
        workspace: services.workspaces.confined(run, sandbox.as_ref()),
        max_result_bytes: run.max_result_bytes(&clearance.call.tool),
        clearance,
        env: secrets::withhold(&services.config, env, sandbox.is_some()),
        hints: hints(run, secrets.clone(), sandbox.clone()),
        secrets,
        sightings: SightingLog::default(),
        supervisors: Arc::clone(&services.supervisors),
        job: None,
        may_leave_sandbox: matches!(run.mode(), RunMode::Ask | RunMode::Auto),
        sandbox,
    }
}

/// What a script is run for.
#[derive(PartialEq)]
pub(super) enum HostUse {
    /// A call by the model.
    Call,
    /// A seed, which may only read.
    Seed,
}

/// What a script or a web tool may reach.
pub(super) fn script_host(config: &LiveConfig, env: &Env, rights: Arc<Rights>, host_use: HostUse) -> ScriptHost {
    let permit = move |tool: &str, action: &Action| {
        if host_use == HostUse::Seed && ![READ_FILE, WEB_FETCH].contains(&tool) {
            return Err(format!("a seed cannot use {tool}"));
        }
        match tool {
            // Reaching the web is what a script is approved for, so only a restriction stops it.
            WEB_FETCH | HTTP_POST => rights.unless_restricted(WEB_FETCH, &action.reach),
            _ => rights.unasked(tool, action),
        }
    };
    let config = config.last_good().ok();
    ScriptHost {
        web: config.as_ref().map(|config| config.web(env)).unwrap_or_default(),
        allow_env_vars: config.map(|config| config.allow_env_vars.clone()).unwrap_or_default(),
        permit: Arc::new(permit),
    }
}
