//! What the model is told of each tool, from the files in `definitions/`.

use std::collections::HashMap;
use std::sync::LazyLock;

use lev_blueprint::tools::SHELL;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

const CONFINED_SHELL: &str = "confined shell";

/// What the model is told of one built-in tool.
pub struct BuiltInDefinition {
    pub description: String,
    /// A JSON Schema.
    pub parameters: Box<RawValue>,
}

static DEFINITIONS: LazyLock<HashMap<String, BuiltInDefinition>> = LazyLock::new(|| {
    #[derive(Clone, Deserialize)]
    struct JsonDefinition {
        description: String,
        parameters: Value,
    }
    let mut written = HashMap::new();
    for file in [include_str!("../definitions/files.json"), include_str!("../definitions/others.json")] {
        let tools: HashMap<String, JsonDefinition> = serde_json::from_str(file).expect("the definitions are valid");
        written.extend(tools);
    }

    let mut confined = written[SHELL].clone();
    confined.parameters["properties"]["outside_sandbox"] =
        json!({ "type": "boolean", "description": "Only if a sandbox stops it: ask the user to run it outside" });
    written.insert(CONFINED_SHELL.into(), confined);

    let compact = |tool: JsonDefinition| BuiltInDefinition {
        description: tool.description,
        parameters: to_raw_value(&tool.parameters).expect("a JSON value can be written"),
    };
    written.into_iter().map(|(name, tool)| (name, compact(tool))).collect()
});

/// The definition of a built-in tool. `shell` has another in a run that `may_leave_sandbox`.
pub fn definition(tool: &str, may_leave_sandbox: bool) -> Option<&'static BuiltInDefinition> {
    DEFINITIONS.get(if may_leave_sandbox && tool == SHELL { CONFINED_SHELL } else { tool })
}

#[cfg(test)]
mod tests {
    use lev_blueprint::tools::{APPLY_PATCH, BUILT_IN, EDIT_FILE, SUBMIT_OUTPUT, ToolClass};
    use serde_json::Map;

    use super::*;
    use crate::arguments::BuiltInCall;

    #[test]
    fn every_built_in_tool_takes_the_arguments_that_its_schema_offers() {
        for (tool, class) in BUILT_IN {
            let definition = definition(tool, true).unwrap_or_else(|| panic!("{tool} has no definition"));
            if *class == ToolClass::Subagent
                || ["context_", "todo_", "runtime_", "_job", "_tool", "skill"].iter().any(|it| tool.contains(it))
            {
                // The run reads these itself, and the end-to-end tests call each.
                continue;
            }
            let schema: Value = serde_json::from_str(definition.parameters.get()).unwrap();
            let sample = |property: &Value| match property["type"].as_str().unwrap() {
                "string" if property["enum"].is_array() => property["enum"][0].clone(),
                "string" if *tool == APPLY_PATCH => json!("*** Begin Patch\n*** Delete File: x\n*** End Patch"),
                "string" => json!("x"),
                "boolean" => json!(true),
                "array" if *tool == SUBMIT_OUTPUT => json!([{"name": "x", "path": "x", "type": "text/plain"}]),
                "array" if *tool == EDIT_FILE => json!([{"old_str": "x", "new_str": "x", "replace_all": true}]),
                "array" if property["items"]["type"] == "object" => json!([{"content": "x", "status": "in_progress"}]),
                "array" => json!(["x"]),
                _ => json!(1),
            };
            let properties = schema["properties"].as_object().unwrap();
            let all: Map<_, _> = properties.iter().map(|(name, property)| (name.clone(), sample(property))).collect();
            let call = crate::fixtures::call(tool, Value::Object(all));
            let error = match *tool {
                SUBMIT_OUTPUT => crate::output::Submission::parse(&call).err(),
                _ if *class == ToolClass::Web => crate::web::WebCall::parse(&call).err(),
                _ => BuiltInCall::parse(&call).err(),
            };
            assert_eq!(error, None, "{tool}");
        }
    }
}
