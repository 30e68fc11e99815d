//! Carries out one tool call that the journal shows as started.

use std::sync::Arc;

use lev_core::{Input, Run, ToolKind};
use lev_protocol::{CallId, Error, ErrorCode, McpTool, RunId};
use lev_store::CallerContext;
use lev_tools::PreparedCall;
use lev_tools::mcp::McpTarget;
use lev_tools::script::ScriptHost;
use tokio::sync::oneshot;

use super::mcp;
use super::tools::{self, HostUse, OwnTool};
use crate::services::Services;
use crate::services::limiter::Permit;

/// A tool call with all that it needs from its run, so that it can go on in a task of its own.
pub(super) struct ToolTask {
    services: Arc<Services>,
    run: RunId,
    ancestors: Vec<RunId>,
    call: CallId,
    prepared: PreparedCall,
    executor: Executor,
}

/// The code that carries out a call.
enum Executor {
    /// A built-in tool that needs nothing but the call.
    Local,
    /// A web tool or a script.
    WithHost(OwnTool, ScriptHost),
    /// A tool of an MCP server. There is no target if the server has been removed.
    Mcp(McpTool, Option<Box<McpTarget>>),
}

impl Executor {
    /// `None` for a tool that is not carried out here.
    fn choose(services: &Services, run: &Run, call: CallId, caller: &CallerContext) -> Option<Self> {
        let kind = run.resolve_call(call);
        if let ToolKind::Mcp(tool) = kind {
            let target = mcp::target_of(&services.config, run, caller, tool);
            return Some(Self::Mcp(tool.clone(), target.map(Box::new)));
        }
        match OwnTool::of(kind)? {
            OwnTool::Local => Some(Self::Local),
            tool @ (OwnTool::Web | OwnTool::Script(_)) => {
                let rights = Arc::new(run.rights(run.settings()));
                let host = tools::script_host(&services.config, &caller.env, rights, HostUse::Call);
                Some(Self::WithHost(tool, host))
            }
        }
    }
}

impl ToolTask {
    /// Fails if the call is to be confined and cannot be, or if its tool is gone.
    pub fn prepare(services: &Arc<Services>, run: &Run, call: CallId, caller: &CallerContext) -> Result<Self, Error> {
        let no_tool = || Error::new(ErrorCode::NotFound, "the run no longer has this tool");
        let clearance = run.clearance(call).ok_or_else(no_tool)?;
        let executor = Executor::choose(services, run, call, caller).ok_or_else(no_tool)?;
        let env = &caller.env;
        let confinement = if run.runs_confined(call) { Some(services.sandbox.confinement(run, env)?) } else { None };
        Ok(Self {
            services: Arc::clone(services),
            run: run.id().clone(),
            ancestors: run.launch().ancestors.clone(),
            call,
            executor,
            prepared: tools::prepare(services, run, clearance, env, confinement),
        })
    }

    /// Runs the call until it ends or the sender of `stopped` is dropped, and returns the report for the run.
    pub async fn run(self, stopped: oneshot::Receiver<()>, permit: Option<Permit>) -> Input {
        let Self { services, run, ancestors, call, prepared, executor } = self;
        let stop = async {
            let _ = stopped.await;
        };
        let mut offset = 0;
        let show = |text: &str| {
            services.bus.publish_output(&run, &ancestors, call, offset, text);
            offset += text.len();
        };
        let secrets = prepared.secrets.clone();
        let sightings = prepared.sightings.clone();

        // The rarer kinds are boxed, so that the common one does not carry their state.
        let mut result = match executor {
            Executor::Local => lev_tools::run(prepared, stop, show).await,
            Executor::WithHost(tool, host) => Box::pin(tool.run(prepared, host, stop, show)).await,
            Executor::Mcp(tool, target) => {
                Box::pin(mcp::call(&services.mcp, target.as_deref(), &tool, prepared, stop)).await
            }
        };
        drop(permit);

        // A tool masks its output, but not what it says of a failure.
        secrets.mask(&mut result.text);
        Input::CallReturned { call, result, sightings: sightings.take() }
    }
}
