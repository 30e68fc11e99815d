//! Finds the rule that holds for a call, among those of a run and of its turn.

use std::path::Path;

use lev_blueprint::tools::{self, Policy, ToolClass};

use super::policy::Rules;
use crate::{Reach, Rule, ShellCommand, ToolKind};

/// A name of an MCP server or tool as other agents write it in a rule.
pub fn as_in_rules(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

impl<'a> Rules<'a> {
    pub(crate) fn all(&self) -> impl Iterator<Item = &'a Rule> + use<'a> {
        self.permissions.ruleset.rules.iter().chain(&self.permissions.turn_rules)
    }

    fn with_policy(&self, policy: Policy) -> impl Iterator<Item = &'a Rule> + use<'a> {
        self.all().filter(move |rule| rule.policy == policy)
    }

    /// The rule with this policy that is about every call of the tool, or of one that it could stand in for.
    pub(crate) fn rule_on_tool(&self, policy: Policy, tool: &str) -> Option<&'a Rule> {
        self.with_policy(policy).find(|rule| self.is_named_by(rule, tool))
    }

    pub(crate) fn is_named_by(&self, rule: &Rule, tool: &str) -> bool {
        if let ToolKind::Mcp(mcp) = self.toolbox.resolve(tool)
            && rule.names_tool(&as_in_rules(&format!("{}__{}", mcp.server, mcp.own_name)))
        {
            return true;
        }
        std::iter::successors(Some(tool), |tool| tools::sibling_of(tool)).any(|tool| rule.names_tool(tool))
    }

    /// The rule with this policy that any part of a call may fall under.
    pub(super) fn rule_touched(&self, policy: Policy, reach: &Reach) -> Option<&'a Rule> {
        self.with_policy(policy).find(|rule| rule.is_touched_by(reach))
    }

    /// The rule under which a call must be put to a person, whatever the mode and the grants.
    pub(crate) fn asking_rule(&self, tools: &[&str], reach: &Reach) -> Option<&'a Rule> {
        let of_tool = tools.iter().find_map(|tool| self.rule_on_tool(Policy::Ask, tool));
        of_tool.or_else(|| self.rule_touched(Policy::Ask, reach))
    }

    pub(super) fn rule_allowing_line(&self, reach: &Reach) -> Option<&'a Rule> {
        let line = reach.line.as_deref()?;
        self.with_policy(Policy::Allow).find(|rule| rule.covers_line(line))
    }

    pub(super) fn rule_allowing_command(&self, command: &ShellCommand) -> Option<&'a Rule> {
        self.with_policy(Policy::Allow).find(|rule| rule.covers_command(command))
    }

    /// The rule that lets a call read or change this path of it.
    pub(super) fn rule_allowing_path(&self, reach: &Reach, path: &Path) -> Option<&'a Rule> {
        let is_written = reach.writes.iter().any(|written| written == path);
        let covers = |rule: &&Rule| if is_written { rule.covers_editing(path) } else { rule.covers_reading(path) };
        self.with_policy(Policy::Allow).find(covers)
    }

    /// The rule that allows all that a call of a file tool or a web tool touches. Of several, it is the first.
    pub(crate) fn rule_allowing_reach(&self, class: Option<ToolClass>, reach: &Reach) -> Option<&'a Rule> {
        let paths = match class? {
            ToolClass::Reads => &reach.reads,
            ToolClass::Writes => &reach.writes,
            ToolClass::Web | ToolClass::Subagent => return self.rule_touched(Policy::Allow, reach),
            ToolClass::Command | ToolClass::Question | ToolClass::Internal => return None,
        };
        let rules: Option<Vec<_>> = paths.iter().map(|path| self.rule_allowing_path(reach, path)).collect();
        rules?.first().copied()
    }
}
