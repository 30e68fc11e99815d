//! Carries out one tool call that the journal shows as started.

use std::sync::Arc;

use lev_core::{Clearance, Input, Run};
use lev_protocol::{CallId, Error, McpTool, RunId};
use lev_store::Surroundings;
use lev_tools::PreparedCall;
use lev_tools::mcp::McpTarget;
use lev_tools::script::ScriptHost;
use tokio::sync::oneshot;

use super::children::{ChildCall, ChildControl};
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
    /// A file tool or the shell.
    Local,
    /// A web tool or a script.
    Hosted(OwnTool, ScriptHost),
    /// A tool of an MCP server. There is no target if the server has been removed.
    Mcp(McpTool, Option<Box<McpTarget>>),
    Child(ChildCall),
}

impl Executor {
    fn choose(
        services: &Services,
        child_control: &ChildControl,
        run: &Run,
        call: CallId,
        tool: &str,
        surroundings: &Arc<Surroundings>,
    ) -> Self {
        if let Some((child, contact)) = run.contact(call) {
            return Self::Child(ChildCall {
                child,
                contact,
                key: format!("{}:{call}", run.id()),
                surroundings: Arc::clone(surroundings),
                control: Arc::clone(child_control),
            });
        }
        if let Some(tool) = mcp::tool_of(run, tool) {
            return Self::Mcp(tool.clone(), mcp::target_of(&services.config, run, surroundings, tool).map(Box::new));
        }
        match OwnTool::of(run, tool) {
            OwnTool::Local => Self::Local,
            tool @ (OwnTool::Web | OwnTool::Script(_)) => {
                let rights = Arc::new(run.rights(None));
                Self::Hosted(tool, tools::script_host(&services.config, &surroundings.env, rights, HostUse::Call))
            }
        }
    }
}

impl ToolTask {
    /// Fails if the call is to be confined and cannot be.
    pub fn prepare(
        services: &Arc<Services>,
        child_control: &ChildControl,
        run: &Run,
        call: CallId,
        clearance: Clearance,
        surroundings: Arc<Surroundings>,
    ) -> Result<Self, Error> {
        let env = &surroundings.env;
        let confinement = if run.runs_confined(call) { Some(services.sandbox.confinement(run, env)?) } else { None };
        Ok(Self {
            services: Arc::clone(services),
            run: run.id().clone(),
            ancestors: run.launch().ancestors.clone(),
            call,
            executor: Executor::choose(services, child_control, run, call, &clearance.call.tool, &surroundings),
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
            Executor::Hosted(tool, host) => Box::pin(tool.run(prepared, host, stop, show)).await,
            Executor::Mcp(tool, target) => {
                Box::pin(mcp::call(&services.mcp, target.as_deref(), &tool, prepared, stop)).await
            }
            Executor::Child(child_call) => Box::pin(child_call.run(&services.runs)).await,
        };
        drop(permit);

        // A tool masks its output, but not what it says of a failure.
        secrets.mask(&mut result.text);
        Input::CallReturned { call, result, sightings: sightings.take() }
    }
}
