//! Decides whether a call runs, asks or is denied.
//!
//! Invariant: nothing lifts `deny`, and nothing but an approval of that very call reaches outside the workdir.

use lev_blueprint::tools::{self, Policies, Policy, READ_FILE, SHELL, ToolClass, WRITE_FILE};
use lev_protocol::{Grant, RunMode};

use crate::{Action, Run, ShellCommand, ShellLine};

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Run,
    /// With the grants that would have let it run.
    Ask(Vec<Grant>),
    Deny(String),
}

impl Run {
    /// From the config and the blueprint alone.
    fn written_policy(&self, tool: &str) -> Policy {
        let settings = &self.turn.settings;
        let wished = self.stage().tool_permissions.get(tool).or(self.blueprint.tool_permissions.get(tool));
        let inherited = tools::sibling_of(tool).map_or(Policy::Allow, |sibling| self.written_policy(sibling));
        match (settings.permissions.get(tool), wished) {
            (None, Some(wished)) if settings.allow_blueprint_permissions => wished,
            (own, wished) => {
                own.unwrap_or(tools::default_policy(tool).max(inherited)).max(wished.unwrap_or(Policy::Allow))
            }
        }
    }

    pub(crate) fn policy(&self, tool: &str) -> Policy {
        let policy = self.written_policy(tool);
        let lifted =
            policy == Policy::Ask && (self.mode == RunMode::Yolo || self.launch.allow.iter().any(|it| it == tool));
        let policy = if lifted { Policy::Allow } else { policy };
        policy.max(self.launch.ceiling.get(tool).unwrap_or(Policy::Allow))
    }

    /// The policy that each tool ends up with, which is the ceiling for this run's children.
    pub fn policies(&self) -> Policies {
        let tools = tools::BUILT_IN.iter().map(|(tool, _)| *tool).chain(self.mcp_tools.iter().map(|tool| &*tool.name));
        tools.map(|tool| (tool.to_owned(), self.policy(tool))).collect()
    }

    /// For a tool whose own policy is not `deny`.
    pub(crate) fn judge(&self, tool: &str, action: &Action) -> Verdict {
        let (only_reads, kinds) = match &action.shell {
            Some(line) => {
                let kinds = line
                    .commands
                    .iter()
                    .map(|command| command.grant.clone())
                    .chain(line.writes.then_some(Grant::Redirects));
                (!line.writes && line.commands.iter().all(|command| command.only_reads), kinds.collect())
            }
            None => (tools::class_of(tool) == Some(ToolClass::Reads), vec![Grant::Tool(tool.to_owned())]),
        };
        if self.mode == RunMode::Plan && !only_reads {
            return Verdict::Deny(crate::session::PLAN_MODE_REFUSAL.into());
        }
        if let Some(refused) = kinds.iter().find(|kind| self.refusals.contains(kind)) {
            return Verdict::Deny(format!("the user has declined {refused} for the rest of this run"));
        }
        if action.shell.as_ref().is_some_and(|line| line.writes) && self.policy(WRITE_FILE) == Policy::Deny {
            return Verdict::Deny("this command redirects into a file, and writing files is not permitted".into());
        }
        if let Some(path) = action.outside.first().filter(|_| self.mode == RunMode::Yolo) {
            return Verdict::Deny(format!(
                "{} is outside the working folder. That needs a person's approval, and this run is unattended",
                path.display()
            ));
        }
        let mut missing = match &action.shell {
            Some(line) => self.shell_needs(line),
            None if self.lets(tool) => Vec::new(),
            None => vec![Grant::Tool(tool.to_owned())],
        };
        missing.retain(|grant| !self.holds(grant));
        missing.sort();
        missing.dedup();
        if missing.is_empty() && action.outside.is_empty() { Verdict::Run } else { Verdict::Ask(missing) }
    }

    fn holds(&self, grant: &Grant) -> bool {
        self.run_grants.contains(grant) || self.stage_grants.contains(grant)
    }

    fn lets(&self, tool: &str) -> bool {
        self.policy(tool) == Policy::Allow || self.holds(&Grant::Tool(tool.to_owned()))
    }

    fn shell_needs(&self, line: &ShellLine) -> Vec<Grant> {
        let unasked = self.policy(SHELL) == Policy::Allow;
        let commands = line.commands.iter().filter(|command| !unasked && !self.is_safe(command));
        let redirects = (line.writes && !self.lets(WRITE_FILE)).then_some(Grant::Redirects);
        commands.map(|command| command.grant.clone()).chain(redirects).collect()
    }

    fn is_safe(&self, command: &ShellCommand) -> bool {
        let listed = |entry: &String| {
            let words: Vec<&str> = entry.split_whitespace().collect();
            !words.is_empty() && command.plain_words.get(..words.len()).is_some_and(|first| first == words)
        };
        let may_read = self.policy(READ_FILE) == Policy::Allow && self.policy("list_dir") == Policy::Allow;
        let wants_asking = self.turn.settings.permissions.get(SHELL) == Some(Policy::Ask);
        (command.only_reads && may_read && !wants_asking) || self.turn.settings.safe_commands.iter().any(listed)
    }
}
