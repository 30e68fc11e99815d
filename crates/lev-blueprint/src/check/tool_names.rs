//! The names of tools, wherever they stand. One that does not exist is a warning: it may be a script that another
//! machine has.

use super::{CheckedStage, Checker, KeyPath, join};
use crate::finding::did_you_mean;
use crate::normalise::GROUPS;
use crate::tools::{self, BUILT_IN, Policies};
use crate::{Blueprint, Code, Finding};

const UNIMPLEMENTED: [&str; 2] = ["install_self_tool", "install_global_tool"];

impl Checker<'_> {
    pub(super) fn stage_tools(&mut self, checked: &CheckedStage<'_>) {
        let CheckedStage { blueprint, stage, .. } = checked;
        for tool in stage.available_tools.iter().filter(|tool| !GROUPS.contains(&tool.as_str())) {
            self.expect_tool(blueprint, &checked.key(&["available_tools", tool]), tool);
        }
        for tool in &stage.required_tools {
            let key = checked.key(&["required_tools", tool]);
            if self.expect_tool(blueprint, &key, tool) && !checked.offered.contains(tools::canonical(tool)) {
                self.no_effect(&key, "the tool is not in `available_tools`");
            }
        }
        self.policies(blueprint, &checked.key(&["tool_permissions"]), &stage.tool_permissions);

        let Some(routing) = &stage.tool_routing else { return };
        for tool in routing.overrides.keys() {
            self.expect_tool(blueprint, &checked.key(&["tool_routing", "overrides", tool]), tool);
        }
        for tool in routing.max_result_tokens_per_tool.keys() {
            self.expect_tool(blueprint, &checked.key(&["tool_routing", "max_result_tokens_per_tool", tool]), tool);
        }
    }

    pub(super) fn policies(&mut self, blueprint: &Blueprint, table: &KeyPath<'_>, policies: &Policies) {
        for (tool, policy) in policies.iter() {
            let is_restriction = policy != tools::Policy::Allow && blueprint.script(tool).is_none();
            if is_restriction && let Some(fix) = tools::unusable_restriction(tool) {
                let finding =
                    Finding::error(Code::UnknownTool, format!("the rule for `{tool}` would restrict nothing"));
                self.report(&join(table, &[tool]), finding.with_fix(fix));
                continue;
            }
            self.expect_tool(blueprint, &join(table, &[tool]), tool);
            if policy == tools::Policy::Ask && tools::never_asks(tool) {
                self.no_effect(&join(table, &[tool]), "this tool never needs approval; `deny` would block it");
            }
        }
    }

    /// Warns of a tool that cannot exist. Returns whether it may.
    pub(super) fn expect_tool(&mut self, blueprint: &Blueprint, key: &KeyPath<'_>, tool: &str) -> bool {
        if tools::may_exist(tools::canonical(tool)) || blueprint.script(tool).is_some() {
            return true;
        }
        let finding = if UNIMPLEMENTED.contains(&tool) {
            Finding::warning(
                Code::NotImplemented,
                format!("lev does not implement the tool `{tool}`: it is not offered"),
            )
        } else {
            let mut names: Vec<&str> = BUILT_IN.iter().map(|(name, _)| *name).collect();
            names.extend(blueprint.scripts.iter().map(|script| script.name.as_str()));
            if key.contains(&"available_tools") {
                names.extend(GROUPS);
            }
            let fix = did_you_mean(tool, names);
            let fix = fix.unwrap_or_else(|| "remove it, or add a script of that name to `tools/`".into());
            Finding::warning(Code::UnknownTool, format!("there is no tool `{tool}`")).with_fix(fix)
        };
        self.report(key, finding);
        false
    }
}
