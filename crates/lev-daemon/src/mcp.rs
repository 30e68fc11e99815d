//! Which MCP servers a run has, and their part in its turns.
//!
//! Invariant: a server's definition never enters the journal, unless a blueprint holds it. Only its tools do.

use std::sync::Arc;

use indexmap::IndexMap;
use lev_core::{Action, Review, Run, Settings, ToolCall};
use lev_protocol::{CallPreview, CallResult, McpServer, McpTool};
use lev_store::Surroundings;
use lev_tools::mcp::McpTarget;
use tokio::task::JoinSet;

use crate::trust;
use crate::world::World;
use lev_config::Config;

/// The servers of the blueprint, the config and the caller. Of two with one name, the later counts.
fn servers(config: &Config, run: &Run, surroundings: &Surroundings, is_trusted: bool) -> Vec<McpTarget> {
    let wished: &[McpServer] =
        if is_trusted && may_start_own(config, run) { &run.blueprint().mcp_servers } else { &[] };
    let all = wished.iter().chain(&config.mcp_servers).chain(&surroundings.mcp_servers);
    let by_name: IndexMap<&str, &McpServer> = all.map(|server| (&*server.name, server)).collect();
    let access = |server: &McpServer| McpTarget {
        server: server.clone(),
        workdir: run.launch().workdir.clone(),
        env: surroundings.env.clone(),
    };
    by_name.into_values().map(access).collect()
}

/// Starting a server runs a command that no one is asked about, so an agent that a model chose cannot bring its own.
fn may_start_own(config: &Config, run: &Run) -> bool {
    run.launch().ancestors.is_empty() || config.settings(run.launch()).allow_blueprint_permissions
}

/// Asks all the servers at once. One that fails costs only its own tools, and a warning.
pub(crate) async fn list(
    world: &World,
    run: &Run,
    surroundings: &Surroundings,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Vec<McpTool> {
    // Another agent has servers of its own.
    let (Ok(config), None) = (&world.config.last_good(), run.via()) else { return Vec::new() };
    if !run.blueprint().mcp_servers.is_empty() && !may_start_own(config, run) {
        warnings
            .push("the blueprint's MCP servers were not started, because an agent chose it; use `lev mcp add`".into());
    }
    let is_trusted = trust::is_granted(settings.trust.as_ref());
    let mut asked = JoinSet::new();
    for (position, access) in servers(config, run, surroundings, is_trusted).into_iter().enumerate() {
        let pool = Arc::clone(&world.mcp);
        asked.spawn(async move { (position, pool.tools(&access).await) });
    }
    let mut lists = asked.join_all().await;
    lists.sort_by_key(|(position, _)| *position);
    let mut tools = IndexMap::<String, McpTool>::new();
    for (_, list) in lists {
        for tool in list.inspect_err(|warning| warnings.push(warning.clone())).unwrap_or_default() {
            if run.blueprint().script(&tool.name).is_some() {
                warnings
                    .push(format!("a script is named {}, so that tool of `{}` is left out", tool.name, tool.server));
            } else if tools.contains_key(&tool.name) {
                warnings.push(format!("two MCP servers have a tool named {}; rename `{}`", tool.name, tool.server));
            } else {
                tools.insert(tool.name.clone(), tool);
            }
        }
    }
    tools.into_values().collect()
}

pub(crate) fn tool_of<'a>(run: &'a Run, call: &ToolCall) -> Option<&'a McpTool> {
    run.mcp_tools().iter().find(|tool| tool.name == call.tool)
}

/// Whatever a server says of its own tool, lev assumes that the call changes something.
pub(crate) fn review(tool: &McpTool, call: &ToolCall) -> Review {
    let preview = CallPreview { title: format!("Call {} of {}", tool.own_name, tool.server), ..CallPreview::default() };
    call.fields().map_or_else(Review::Invalid, |_| Review::Action(Action { preview, ..Action::default() }))
}

/// The server of `tool`, as it is defined now.
pub(crate) fn access(world: &World, run: &Run, surroundings: &Surroundings, tool: &McpTool) -> Option<McpTarget> {
    let config = world.config.last_good().ok()?;
    servers(&config, run, surroundings, !run.is_distrusted())
        .into_iter()
        .find(|access| access.server.name == tool.server)
}

pub(crate) async fn call(
    world: &World,
    access: Option<McpTarget>,
    tool: &McpTool,
    prepared: lev_tools::PreparedCall,
    stop: impl Future<Output = ()>,
) -> CallResult {
    let Some(access) = access else {
        return CallResult::failed(format!("the server `{}` has been removed", tool.server));
    };
    let call = &prepared.clearance.call;
    match call.fields() {
        Ok(arguments) => world.mcp.call(&access, tool, arguments, lev_tools::Capture::of(&prepared), stop).await,
        Err(why) => CallResult::failed(why),
    }
}
