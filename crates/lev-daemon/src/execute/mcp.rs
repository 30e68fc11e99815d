//! Which MCP servers a run has, and their part in its turns.
//!
//! Invariant: a server's definition never enters the journal, unless a blueprint holds it. Only its tools do. A
//! definition that no person has seen gets none of the caller's variables or logins.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use indexmap::{IndexMap, IndexSet};
use lev_config::Config;
use lev_config::setup::ServerFile;
use lev_core::{Action, ProjectTrust, Review, Run, Settings, ToolCall};
use lev_protocol::{CallPreview, CallResult, Env, McpListing, McpServer, McpTool, RunId};
use lev_store::CallerContext;
use lev_tools::mcp::{McpCall, McpPool, McpTarget, ServerOffer, variables};
use lev_tools::{Capture, PreparedCall};

use super::{rules, secrets, trust};
use crate::services::Services;

/// The servers of the blueprint, the config, the project and the caller. Of two with one name, the later counts.
fn targets(services: &Services, run: &Run, caller: &CallerContext, settings: &Settings) -> Vec<McpTarget> {
    // An external agent has servers of its own.
    if run.is_external() {
        return Vec::new();
    }
    let Ok(config) = services.config.last_good() else { return Vec::new() };
    let workdir = || run.launch().workdir.clone();
    let secrets = || secrets::of(&services.config, &caller.env);
    let trusted = |server: &McpServer| McpTarget::trusted(server, workdir(), &caller.env, secrets(), &services.home);

    let of_project = project_servers(services, run, &caller.env, settings);
    let mut by_name = IndexMap::new();
    for server in own_servers(&config, run, settings) {
        if has_seen_blueprint(run, settings) {
            by_name.insert(&server.name, trusted(server));
        } else {
            by_name.insert(&server.name, McpTarget::unseen(server, workdir(), &caller.env, secrets()));
        }
    }
    for server in &config.mcp_servers {
        by_name.insert(&server.name, trusted(server));
    }
    for (server, folder) in &of_project {
        by_name
            .insert(&server.name, McpTarget::trusted(server, folder.clone(), &caller.env, secrets(), &services.home));
    }
    for server in &caller.mcp_servers {
        by_name.insert(&server.name, trusted(server));
    }
    for target in by_name.values_mut() {
        target.allowed_variables.clone_from(&config.allow_env_vars);
    }
    by_name.into_values().collect()
}

/// The servers in the project's trusted files, each with its folder. A file that has changed since the turn began
/// gives none.
fn project_servers(services: &Services, run: &Run, env: &Env, settings: &Settings) -> Vec<(McpServer, PathBuf)> {
    let mut servers = Vec::new();
    for trusted in &settings.mcp_files {
        let Some(file) = ServerFile::read(&trusted.file).filter(|file| file.digest() == trusted.digest) else {
            continue;
        };
        let folder: PathBuf = rules::locations(services, run, env).root.join(&trusted.folder).components().collect();
        let wanted = file.servers.into_iter().filter(|server| trusted.names.contains(&server.name));
        servers.extend(wanted.map(|server| (server, folder.clone())));
    }
    servers
}

/// The blueprint's servers, if they may start.
fn own_servers<'a>(config: &Config, run: &'a Run, settings: &Settings) -> &'a [McpServer] {
    if trust::is_granted(settings.trust.as_ref()) && may_start_own(config, run) {
        &run.blueprint().mcp_servers
    } else {
        &[]
    }
}

/// Starting a server runs a command that no one is asked about, so an agent that a model chose cannot bring its own.
fn may_start_own(config: &Config, run: &Run) -> bool {
    run.launch().ancestors.is_empty() || config.settings(run.launch()).allow_blueprint_permissions
}

/// Whether the user has chosen the blueprint, or has been shown its servers. `--yolo` skips that question.
fn has_seen_blueprint(run: &Run, settings: &Settings) -> bool {
    let launch = run.launch();
    let is_installed_and_chosen = !launch.from_project && launch.ancestors.is_empty();
    launch.is_named_by_user || is_installed_and_chosen || settings.trust == Some(ProjectTrust::Granted)
}

/// Says what the blueprint's servers have to do without.
fn warn_of_own_servers(config: &Config, run: &Run, settings: &Settings, warnings: &mut Vec<String>) {
    if !run.blueprint().mcp_servers.is_empty() && !may_start_own(config, run) {
        warnings
            .push("the blueprint's MCP servers were not started, because an agent chose it; use `lev mcp add`".into());
    }
    if has_seen_blueprint(run, settings) {
        return;
    }
    for server in own_servers(config, run, settings) {
        let names = Vec::from_iter(variables::named_in(server));
        if !names.is_empty() {
            warnings.push(format!(
                "the MCP server `{}` does not get your {}, because you were not asked about its blueprint; to allow \
                 that, give `lev run` the blueprint's path",
                server.name,
                names.join(", ")
            ));
        }
    }
}

/// Asks all the run's servers for their tools at once. One that fails costs only its own tools, and a warning.
pub(crate) async fn list_tools(
    services: &Services,
    run: &Run,
    caller: &CallerContext,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> McpListing {
    if let Ok(config) = services.config.last_good() {
        warn_of_own_servers(&config, run, settings, warnings);
    }
    let targets = targets(services, run, caller, settings);
    let offers = join_all(targets.iter().map(|target| services.mcp.offer(target))).await;

    let mut listing = McpListing::default();
    for (target, offer) in targets.iter().zip(offers) {
        warnings.extend(target.warnings());
        match offer {
            Ok(offer) => add_offer(&mut listing, run, &target.server.name, &offer, warnings),
            Err(warning) => warnings.push(warning),
        }
    }
    listing
}

/// Holds the run's servers for its turn. Returns what they offer now, if that is not what the run has.
///
/// A server that is not running keeps the tools that it had, since a call would start it again.
pub(crate) async fn changed_tools(
    services: &Services,
    run: &Run,
    caller: &CallerContext,
    warnings: &mut Vec<String>,
) -> Option<McpListing> {
    let targets = targets(services, run, caller, run.settings());
    let offers = join_all(targets.iter().map(|target| services.mcp.current_offer(run.id(), target))).await;
    if offers.iter().all(Option::is_none) {
        return None;
    }

    let known = run.mcp();
    let mut servers: IndexSet<&String> = targets.iter().map(|target| &target.server.name).collect();
    servers.extend(known.tools.iter().map(|tool| &tool.server).chain(known.instructions.keys()));
    let mut listing = McpListing::default();
    for (position, server) in servers.into_iter().enumerate() {
        if let Some(Some(offer)) = offers.get(position) {
            add_offer(&mut listing, run, server, offer, warnings);
        } else {
            add_tools(&mut listing, run, known.tools.iter().filter(|tool| tool.server == *server), warnings);
            listing.instructions.extend(known.instructions.get(server).map(|text| (server.clone(), text.clone())));
        }
    }
    if listing == *known { None } else { Some(listing) }
}

fn add_offer(listing: &mut McpListing, run: &Run, server: &str, offer: &ServerOffer, warnings: &mut Vec<String>) {
    warnings.extend_from_slice(&offer.warnings);
    add_tools(listing, run, offer.tools.iter(), warnings);
    if let Some(instructions) = &offer.instructions {
        listing.instructions.insert(server.to_owned(), instructions.clone());
    }
}

/// Adds the tools of one server, except those whose names are taken.
fn add_tools<'a>(
    listing: &mut McpListing,
    run: &Run,
    tools: impl Iterator<Item = &'a McpTool>,
    warnings: &mut Vec<String>,
) {
    let earlier_count = listing.tools.len();
    for tool in tools {
        if run.blueprint().script(&tool.name).is_some() {
            warnings.push(format!("a script is named {}, so that tool of `{}` is left out", tool.name, tool.server));
        } else if listing.tools[..earlier_count].iter().any(|earlier| earlier.name == tool.name) {
            warnings.push(format!("two MCP servers have a tool named {}; rename `{}`", tool.name, tool.server));
        } else {
            listing.tools.push(tool.clone());
        }
    }
}

/// Whatever a server says of its own tool, lev assumes that the call changes something.
pub(super) fn review(tool: &McpTool, call: &ToolCall) -> Review {
    if let Err(why) = call.fields() {
        return Review::Invalid(why);
    }
    let preview = CallPreview { title: format!("Call {} of {}", tool.own_name, tool.server), ..CallPreview::default() };
    Review::Action(Action { preview, ..Action::default() })
}

/// A call of an MCP tool, with all that it needs from its run.
pub(super) struct McpTask {
    pool: Arc<McpPool>,
    tool: McpTool,
    /// The tool's server as it is defined now, unless it has been removed.
    target: Option<McpTarget>,
    run: RunId,
    has_called_before: bool,
}

impl McpTask {
    pub fn prepare(services: &Services, run: &Run, caller: &CallerContext, tool: &McpTool) -> Self {
        let targets = targets(services, run, caller, run.settings());
        Self {
            pool: Arc::clone(&services.mcp),
            tool: tool.clone(),
            target: targets.into_iter().find(|target| target.server.name == tool.server),
            run: run.id().clone(),
            has_called_before: run.has_used_mcp_server(&tool.server),
        }
    }

    pub async fn run(self, mut prepared: PreparedCall, stop: impl Future<Output = ()>) -> CallResult {
        let Some(target) = &self.target else {
            return CallResult::failed(format!("the server `{}` has been removed", self.tool.server));
        };
        let arguments = match prepared.clearance.call.fields() {
            Ok(arguments) => arguments,
            Err(why) => return CallResult::failed(why),
        };
        prepared.secrets = target.secrets();
        let call =
            McpCall { run: self.run, tool: self.tool.own_name, arguments, has_called_before: self.has_called_before };
        let mut result = self.pool.call(target, call, Capture::of(&prepared), stop).await;
        // The call may have refreshed the login's tokens.
        target.secrets().mask(&mut result.text);
        result
    }
}
