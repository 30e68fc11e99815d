//! The policy of a tool in a run, from the config, the blueprint, the parent, the flags and the mode.

use std::collections::BTreeSet;

use lev_blueprint::tools::{self, Policies, Policy, SHELL, ToolClass, WEB_FETCH, WEB_SEARCH, WRITE_JOB};
use lev_blueprint::{Blueprint, Stage};
use lev_protocol::{Grant, RunMode};

use super::Permissions;
use super::judge::{denied_by, not_permitted};
use crate::{Launch, Run, Settings, Toolbox};

/// Everything that a permission depends on, borrowed from a run or from [`crate::Rights`].
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub(super) permissions: &'a Permissions,
    pub(super) launch: &'a Launch,
    pub(super) settings: &'a Settings,
    pub(super) blueprint: &'a Blueprint,
    pub(super) stage: &'a Stage,
    pub(super) toolbox: Toolbox<'a>,
}

impl Settings {
    /// Whether a blueprint may give this tool a looser policy than its default.
    fn lets_blueprint_loosen(&self, tool: &str) -> bool {
        let may_loosen = self.allow_blueprint_permissions || [WEB_FETCH, WEB_SEARCH].contains(&tool);
        may_loosen && self.permissions.get(tool).is_none()
    }
}

impl Rules<'_> {
    /// The policy that holds for a call of `tool` now.
    pub fn policy(&self, tool: &str) -> Policy {
        let policy = self.inheritable_policy(tool);
        if policy != Policy::Ask {
            return policy;
        }
        let is_confinable = matches!(self.toolbox.resolve(tool).class(), Some(ToolClass::Writes | ToolClass::Command));
        let is_left_to_sandbox = is_confinable && self.permissions.mode == RunMode::Auto;
        if self.is_lifted(tool) || is_left_to_sandbox { Policy::Allow } else { Policy::Ask }
    }

    /// The policy before `--yolo` and `--allow`. A child gets those separately, so that a change of mode can take them
    /// back.
    pub(super) fn inheritable_policy(&self, tool: &str) -> Policy {
        if self.rule_on_tool(Policy::Deny, tool).is_some() {
            return Policy::Deny;
        }
        let ceiling = self.launch.ceiling.get(tool).unwrap_or(Policy::Allow);
        self.written_policy(tool).max(ceiling)
    }

    /// The policy from the config and the blueprint alone.
    fn written_policy(&self, tool: &str) -> Policy {
        let of_sibling = tools::sibling_of(tool).map_or(Policy::Allow, |sibling| self.written_policy(sibling));
        let default = tools::default_policy(tool).max(of_sibling);
        let of_user = self.settings.permissions.get(tool).unwrap_or(default);

        let of_blueprint = self.stage.tool_permissions.get(tool).or(self.blueprint.tool_permissions.get(tool));
        match of_blueprint {
            Some(policy) if self.settings.lets_blueprint_loosen(tool) && !self.settings.is_distrusted() => policy,
            Some(policy) => of_user.max(policy),
            None => of_user,
        }
    }

    /// Whether `--yolo` or `--allow` turns `ask` into `allow` for this tool.
    pub(super) fn is_lifted(&self, tool: &str) -> bool {
        // Input for a job is as good as a command, so whatever lets commands run lets it through.
        let names_it = |allowed: &String| allowed == tool || (allowed == SHELL && tool == WRITE_JOB);
        self.permissions.mode == RunMode::Yolo || self.launch.allow.iter().any(names_it)
    }

    /// Whether the config, the blueprint or `--allow` has an entry for this very tool.
    pub(super) fn is_named(&self, tool: &str) -> bool {
        let tables = [&self.settings.permissions, &self.stage.tool_permissions, &self.blueprint.tool_permissions];
        tables.iter().any(|table| table.get(tool).is_some()) || self.launch.allow.iter().any(|allowed| allowed == tool)
    }

    /// Why no call of the tool may run, if a policy or a rule says so.
    pub fn denial_of_tool(&self, tool: &str) -> Option<String> {
        if let Some(rule) = self.rule_on_tool(Policy::Deny, tool) {
            return Some(denied_by(rule));
        }
        if self.policy(tool) == Policy::Deny { Some(not_permitted(tool)) } else { None }
    }

    /// Whether a policy denies the tool, or the user has declined it for good.
    pub fn is_ruled_out(&self, tool: &str) -> bool {
        self.policy(tool) == Policy::Deny || self.permissions.is_refused(&Grant::Tool(tool.to_owned()))
    }

    /// A kind of command that the user has declined for the rest of the run, if there is one. Another agent's start
    /// counts as a command.
    pub fn declined_command(&self) -> Option<Grant> {
        self.permissions.refusals.iter().find(|refusal| !matches!(refusal, Grant::Tool(_) | Grant::Host(_))).cloned()
    }

    /// Whether every call of this tool asks, by a rule or by the run's launch.
    pub fn always_asks(&self, tool: &str) -> bool {
        let sibling = tools::sibling_of(tool);
        let is_listed = self.launch.always_ask.iter().any(|listed| listed == tool || Some(listed.as_str()) == sibling);
        is_listed || self.rule_on_tool(Policy::Ask, tool).is_some()
    }

    /// Whether even a command that only reads must ask, because the user has written `shell = "ask"`.
    pub fn asks_before_reading(&self) -> bool {
        self.launch.asks_before_reading || self.settings.permissions.get(SHELL) == Some(Policy::Ask)
    }
}

impl Run {
    pub(crate) fn rules(&self) -> Rules<'_> {
        Rules {
            permissions: self.permissions(),
            launch: self.launch(),
            settings: self.settings(),
            blueprint: self.blueprint(),
            stage: self.stage(),
            toolbox: self.toolbox(),
        }
    }

    /// Whether an ordinary call of the tool would run now with no one asked.
    pub fn may_use_unasked(&self, tool: &str) -> bool {
        let rules = self.rules();
        rules.is_allowed(tool) && !rules.is_ruled_out(tool) && !rules.always_asks(tool)
    }

    /// The loosest policies that this run's children may have. They cover every tool that it has or has a policy for.
    pub(crate) fn ceiling_for_children(&self, is_external: bool) -> Policies {
        let rules = self.rules();
        let mut names: Vec<&str> = tools::BUILT_IN.iter().map(|(tool, _)| *tool).collect();
        names.extend(self.mcp_tools().iter().map(|tool| tool.name.as_str()));
        names.extend(rules.blueprint.scripts.iter().map(|script| script.name.as_str()));
        let tables = [
            &rules.stage.tool_permissions,
            &rules.blueprint.tool_permissions,
            &rules.settings.permissions,
            &rules.launch.ceiling,
        ];
        for table in tables {
            names.extend(table.iter().map(|(tool, _)| tool));
        }
        let policy_of = |tool| {
            // Another agent uses the web from inside the sandbox.
            let is_barred = !is_external && self.would_bypass_sandbox(tool);
            if is_barred { Policy::Deny } else { rules.inheritable_policy(tool) }
        };
        names.into_iter().map(|tool| (tool.to_owned(), policy_of(tool))).collect()
    }

    /// The blueprint's policies that are looser than the user's, and that these settings let it have.
    pub fn loosened_policies(&self, settings: &Settings) -> BTreeSet<(&str, Policy)> {
        let blueprint = self.blueprint();
        let stage_tables = blueprint.stages.values().map(|stage| &stage.tool_permissions);
        let mut loosened = BTreeSet::new();
        for (tool, policy) in stage_tables.chain([&blueprint.tool_permissions]).flat_map(Policies::iter) {
            let of_sibling = tools::sibling_of(tool).and_then(|sibling| settings.permissions.get(sibling));
            let of_user = tools::default_policy(tool).max(of_sibling.unwrap_or(Policy::Allow));
            if settings.lets_blueprint_loosen(tool) && policy < of_user {
                loosened.insert((tool, policy));
            }
        }
        loosened
    }
}
