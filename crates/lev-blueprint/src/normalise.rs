//! Spells out what a blueprint implies, so that the run-time reads one form of each thing.
//!
//! Invariant: nothing here fails, and a key that the checks say has no effect in its mode is cleared.

use indexmap::{IndexMap, IndexSet};
use lev_protocol::OutputSpec;

use crate::tools::{self, BUILT_IN, FAN_OUT, SUBMIT_OUTPUT, ToolClass};
use crate::{Blueprint, Edge, Mode, ModelEntry, ModelTable, Script, Seed, SeedCall, Stage, Style, Transform};

pub(crate) const GROUPS: [&str; 5] = ["@all", "@builtin", "@subagent", "@scripts", "@mcp"];
/// Where `keep_results = false` sends results.
pub(crate) const SCRATCH: &str = "scratch";

pub(crate) fn normalise(blueprint: &mut Blueprint) {
    parse_schema(&mut blueprint.agent.output);
    for index in 0..blueprint.stages.len() {
        let has_scratch = blueprint.region(&blueprint.stages[index], SCRATCH).is_some();
        let stage = &mut blueprint.stages[index];
        stage.available_connectors.take_if(|_| stage.available_tools.iter().any(|it| it == "@mcp" || it == "@all"));
        stage.listed_mcp_tools = stage.available_tools.iter().filter(|tool| tool.contains("__")).cloned().collect();
        stage.available_tools = offered(stage, &blueprint.scripts).into_iter().collect();
        stage.require_output |= stage.mode == Mode::Output;
        resolve_aliases(&mut stage.required_tools);
        parse_schema(&mut stage.output);
        list_models(&mut stage.model);
        if let Some(routing) = &mut stage.tool_routing {
            resolve_alias_keys(&mut routing.overrides);
            resolve_alias_keys(&mut routing.max_result_tokens_per_tool);
            routing.keep_results = routing.keep_results.filter(|keeps| *keeps || has_scratch);
        }
        stage.transitions.iter_mut().flat_map(IndexMap::values_mut).for_each(normalise_edge);
        if stage.mode != Mode::InteractivePoints {
            stage.interaction_points.clear();
        }
        for point in &mut stage.interaction_points {
            if point.style == Style::MultipleChoice && point.options.is_empty() {
                point.style = Style::FreeText;
            }
        }
        if stage.mode != Mode::FanOut {
            (stage.worker_stage, stage.worker_agent, stage.worker_query) = (None, None, None);
            (stage.merge_stage, stage.results_region, stage.max_workers, stage.max_attempts) = (None, None, None, None);
            (stage.split_prompt, stage.max_items, stage.on_worker_failure) = Default::default();
        }
    }
}

/// The built-in tools and scripts that a stage offers. The tools of MCP servers are left to
/// [`Stage::offers_mcp_tool`].
pub(crate) fn offered(stage: &Stage, scripts: &[Script]) -> IndexSet<String> {
    // These two end or split a stage, so no group grants them.
    let grantable = || BUILT_IN.iter().filter(|(tool, _)| ![SUBMIT_OUTPUT, FAN_OUT].contains(tool));
    let built_in = |kin| grantable().filter(move |(_, class)| (*class == ToolClass::Kin) == kin).map(|(tool, _)| *tool);
    let scripted = || scripts.iter().map(|script| script.name.as_str());
    let mut names = Vec::new();
    for written in &stage.available_tools {
        match tools::canonical(written) {
            "@all" => names.extend(built_in(false).chain(built_in(true)).chain(scripted())),
            "@builtin" => names.extend(built_in(false)),
            "@subagent" => names.extend(built_in(true)),
            "@scripts" => names.extend(scripted()),
            tool if tools::class_of(tool).is_some() || scripted().any(|script| script == tool) => names.push(tool),
            _ => {}
        }
    }
    names.extend((stage.require_output || stage.mode == Mode::Output).then_some(SUBMIT_OUTPUT));
    names.extend((stage.mode == Mode::FanOut).then_some(FAN_OUT));
    names.into_iter().map(str::to_owned).collect()
}

fn normalise_edge(edge: &mut Edge) {
    if let Some(gate) = &mut edge.gate {
        resolve_aliases(&mut gate.tools);
    }
    if edge.transform != Transform::Custom {
        let config = &mut edge.transform_config;
        (config.carry, config.compact, config.clear) = Default::default();
    }
    for threshold in [
        &mut edge.stuck_after_iterations,
        &mut edge.stuck_after_minutes,
        &mut edge.stuck_after_same_file_edits,
        &mut edge.stuck_after_tool_calls,
    ] {
        threshold.take_if(|count| *count == 0);
    }
}

fn resolve_aliases(names: &mut [String]) {
    for name in names {
        *name = tools::canonical(name).to_owned();
    }
}

/// Where a table has a tool under two names, the later entry wins.
fn resolve_alias_keys<T>(table: &mut IndexMap<String, T>) {
    *table = table.drain(..).map(|(tool, value)| (tools::canonical(&tool).to_owned(), value)).collect();
}

fn list_models(table: &mut ModelTable) {
    match (table.provider.take(), table.model.take()) {
        (Some(provider), Some(model)) => table.models.insert(0, ModelEntry::Pinned { provider, model }),
        (None, Some(model)) => table.models.insert(0, ModelEntry::Name(model)),
        (_, None) => {}
    }
    table.models.append(&mut table.fallbacks);
}

fn parse_schema(output: &mut OutputSpec) {
    if let Some(serde_json::Value::String(text)) = &output.schema {
        output.schema = serde_json::from_str(text).ok();
    }
}

impl Seed {
    /// The tools that fill the region.
    pub fn calls(&self) -> &[SeedCall] {
        match self {
            Self::Tools { tools } => tools,
            Self::Tool { tool } => std::slice::from_ref(tool),
            Self::Caller(_)
            | Self::Named { .. }
            | Self::Literal { .. }
            | Self::Files { .. }
            | Self::Command { .. }
            | Self::Other(_) => &[],
        }
    }
}

impl Blueprint {
    /// Whether a stage lists the tool or a seed calls it.
    pub fn uses(&self, tool: &str) -> bool {
        let mut calls = self.context.regions.values().flat_map(|region| &region.seed).flat_map(Seed::calls);
        self.stages.values().any(|stage| stage.offers(tool)) || calls.any(|call| call.name() == tool)
    }
}
