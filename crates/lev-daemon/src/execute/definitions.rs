//! The definitions of the tools that a model is offered.

use lev_blueprint::tools::{DELEGATE, ToolClass};
use lev_core::{Run, ToolKind};
use lev_models::ToolDefinition;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

/// A definition that is made for one run. Those of the other built-in tools are fixed.
struct RunDefinition<'a> {
    description: &'a str,
    parameters: Box<RawValue>,
}

/// Calls `use_them` with the definitions of the tools that go with the run's next model call.
pub(super) fn with_definitions<T>(run: &Run, use_them: impl FnOnce(&[ToolDefinition<'_>]) -> T) -> T {
    // A call for a summary has no table, and gets no tools.
    if run.called_table().is_none() {
        return use_them(&[]);
    }
    let offered: Vec<_> = run.offered_tools().into_iter().map(|name| (name, run_definition(run, name))).collect();
    // This does not follow the mode, because a change of the definitions would cost the provider's cache.
    let may_leave_sandbox = !run.launch().yolo;
    let mut definitions = Vec::new();
    for (name, own) in &offered {
        if let Some(RunDefinition { description, parameters }) = own {
            definitions.push(ToolDefinition { name, description, parameters });
        } else if let Some(tool) = lev_tools::definition(name, may_leave_sandbox) {
            definitions.push(ToolDefinition { name, description: &tool.description, parameters: &tool.parameters });
        }
    }
    use_them(&definitions)
}

/// How much of the prompt the definitions take.
pub(crate) fn size_in_bytes(run: &Run) -> usize {
    with_definitions(run, |tools| {
        tools.iter().map(|tool| tool.name.len() + tool.description.len() + tool.parameters.get().len()).sum()
    })
}

/// `None` for a built-in tool with a fixed definition.
fn run_definition<'a>(run: &'a Run, name: &str) -> Option<RunDefinition<'a>> {
    match run.resolve(name) {
        ToolKind::Delegate => delegate_definition(run),
        ToolKind::Local(ToolClass::Command) if run.stage().read_only_shell => {
            let tool = lev_tools::definition("read-only shell", false)?;
            Some(RunDefinition { description: &tool.description, parameters: tool.parameters.clone() })
        }
        ToolKind::Client(tool) => declared_definition(&tool.description, &tool.parameters),
        ToolKind::Script(script) => declared_definition(&script.description, &script.parameters),
        ToolKind::Mcp(tool) => declared_definition(&tool.description, &tool.parameters),
        ToolKind::Local(_)
        | ToolKind::Web
        | ToolKind::SubmitOutput
        | ToolKind::Skill
        | ToolKind::RegionFile(_)
        | ToolKind::Context(_)
        | ToolKind::Child(_)
        | ToolKind::Job(_)
        | ToolKind::Unknown => None,
    }
}

/// The definition of `delegate`, narrowed to the agents that are installed.
fn delegate_definition(run: &Run) -> Option<RunDefinition<'static>> {
    let tool = lev_tools::definition(DELEGATE, false)?;
    let mut schema: Value = serde_json::from_str(tool.parameters.get()).ok()?;
    schema["properties"]["agent"]["enum"] = run.settings().delegates.clone().into();
    Some(RunDefinition { description: &tool.description, parameters: to_raw_value(&schema).ok()? })
}

/// A tool that declares no schema takes an empty object.
fn declared_definition<'a>(description: &'a str, schema: &Value) -> Option<RunDefinition<'a>> {
    let parameters = if schema.is_null() {
        to_raw_value(&json!({ "type": "object", "properties": {} }))
    } else {
        to_raw_value(schema)
    };
    Some(RunDefinition { description, parameters: parameters.ok()? })
}
