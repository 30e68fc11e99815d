//! Decides whether a call runs, asks or is denied.
//!
//! Invariant: nothing lifts `deny`, and nothing but an approval of that very call reaches outside the workdir or
//! the sandbox.

pub(crate) mod trust;

use std::collections::BTreeSet;

use lev_blueprint::tools::{self, Policies, Policy, READ_FILE, SHELL, ToolClass, WEB_FETCH, WEB_SEARCH, WRITE_FILE};
use lev_protocol::{Grant, RunMode};

use crate::{Action, Run, Settings, ShellCommand, ShellLine};

/// What a seed may run besides the safe commands. None of these starts another program or changes anything.
const SEED_COMMANDS: &[&str] = &["git ls-files", "git rev-parse", "echo", "uname"];

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Run,
    /// With the grants that would have let it run.
    Ask(Vec<Grant>),
    Deny(String),
}

impl Settings {
    fn lets_blueprint_loosen(&self, tool: &str) -> bool {
        let is_open = self.allow_blueprint_permissions || [WEB_FETCH, WEB_SEARCH].contains(&tool);
        is_open && self.permissions.get(tool).is_none()
    }
}

/// The refusal of what only a person could approve, when no one is there.
pub(crate) fn unattended(why: &str) -> String {
    format!("{why}. That needs a person's approval, and this run is unattended")
}

impl Run {
    /// From the config and the blueprint alone.
    fn written_policy(&self, tool: &str) -> Policy {
        let wished = self.stage().tool_permissions.get(tool).or(self.blueprint.tool_permissions.get(tool));
        let settings = &self.turn.settings;
        let inherited = tools::sibling_of(tool).map_or(Policy::Allow, |sibling| self.written_policy(sibling));
        let own = settings.permissions.get(tool).unwrap_or(tools::default_policy(tool).max(inherited));
        match wished {
            Some(wished) if settings.lets_blueprint_loosen(tool) && !self.is_distrusted() => wished,
            Some(wished) => own.max(wished),
            None => own,
        }
    }

    /// The blueprint's policies that are looser than the user's, and that these settings let it have.
    pub fn loosened_policies(&self, settings: &Settings) -> BTreeSet<(&str, Policy)> {
        let stages = self.blueprint.stages.values().map(|stage| &stage.tool_permissions);
        let wishes = stages.chain([&self.blueprint.tool_permissions]).flat_map(Policies::iter);
        let loosens = |(tool, wished): &(&str, Policy)| {
            let inherited = tools::sibling_of(tool).and_then(|sibling| settings.permissions.get(sibling));
            let own = tools::default_policy(tool).max(inherited.unwrap_or(Policy::Allow));
            settings.lets_blueprint_loosen(tool) && *wished < own
        };
        wishes.filter(loosens).collect()
    }

    /// Before `--yolo` and `--allow`. A child gets those separately, so that a change of mode can take them back.
    fn unlifted_policy(&self, tool: &str) -> Policy {
        self.written_policy(tool).max(self.launch.ceiling.get(tool).unwrap_or(Policy::Allow))
    }

    fn is_lifted(&self, tool: &str) -> bool {
        self.mode == RunMode::Yolo || self.launch.allow.iter().any(|it| it == tool)
    }

    pub(crate) fn policy(&self, tool: &str) -> Policy {
        let is_confinable = matches!(self.class_of(tool), Some(ToolClass::Writes | ToolClass::Command));
        match self.unlifted_policy(tool) {
            Policy::Ask if self.is_lifted(tool) => Policy::Allow,
            Policy::Ask if self.mode == RunMode::Auto && is_confinable => Policy::Allow,
            policy => policy,
        }
    }

    /// The ceiling for this run's children. It covers every tool that the run has or has a policy for.
    pub(crate) fn policies(&self) -> Policies {
        let (blueprint, settings) = (&self.blueprint, &self.turn.settings);
        let tables =
            [&self.stage().tool_permissions, &blueprint.tool_permissions, &settings.permissions, &self.launch.ceiling];
        let tools = (tools::BUILT_IN.iter().map(|(tool, _)| *tool))
            .chain(self.mcp_tools.iter().map(|tool| &*tool.name))
            .chain(blueprint.scripts.iter().map(|script| &*script.name))
            .chain(tables.into_iter().flat_map(Policies::iter).map(|(tool, _)| tool));
        tools.map(|tool| (tool.to_owned(), self.unlifted_policy(tool))).collect()
    }

    /// Whether the tool changes nothing outside the run and its children, which share its mode.
    pub(crate) fn suits_plan_mode(&self, tool: &str) -> bool {
        self.only_reads(tool) || matches!(self.class_of(tool), Some(ToolClass::Internal | ToolClass::Kin))
    }

    /// The run's rights as they are now. `settings` stand in for those of a turn that has yet to start.
    pub fn rights(&self, settings: Option<&Settings>) -> Rights {
        let mut bare = Self::new(self.id.clone(), std::sync::Arc::clone(&self.blueprint));
        (bare.launch, bare.mode, bare.stage_index) = (self.launch.clone(), self.mode, self.stage_index);
        (bare.run_grants, bare.stage_grants) = (self.run_grants.clone(), self.stage_grants.clone());
        (bare.refusals, bare.turn.settings) = (self.refusals.clone(), settings.unwrap_or(&self.turn.settings).clone());
        Rights(bare)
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
            None => (self.suits_plan_mode(tool), vec![Grant::Tool(tool.to_owned())]),
        };
        if self.mode == RunMode::Plan && !only_reads {
            return Verdict::Deny(crate::run::session::PLAN_MODE_REFUSAL.into());
        }
        if let Some(refused) = kinds.iter().find(|kind| self.refusals.contains(kind)) {
            return Verdict::Deny(format!("the user has declined {refused} for the rest of this run"));
        }
        if action.shell.as_ref().is_some_and(|line| line.writes) && self.policy(WRITE_FILE) == Policy::Deny {
            return Verdict::Deny("this command redirects into a file, and writing files is not permitted".into());
        }
        if let Some(path) = action.outside.first().filter(|_| self.mode == RunMode::Yolo) {
            return Verdict::Deny(unattended(&format!("{} is outside the working folder", path.display())));
        }
        if let Some(caution) = &action.caution {
            return match self.mode {
                RunMode::Yolo => Verdict::Deny(unattended(caution)),
                RunMode::Ask | RunMode::Plan | RunMode::Auto => Verdict::Ask(Vec::new()),
            };
        }
        let redirects = action.shell.as_ref().is_some_and(|line| line.writes) && self.always_asks(WRITE_FILE);
        if self.always_asks(tool) || redirects {
            return Verdict::Ask(Vec::new());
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

    fn always_asks(&self, tool: &str) -> bool {
        self.launch.always_ask.iter().any(|it| it == tool || Some(it.as_str()) == tools::sibling_of(tool))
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

    pub(crate) fn asks_before_reading(&self) -> bool {
        self.launch.asks_before_reading || self.turn.settings.permissions.get(SHELL) == Some(Policy::Ask)
    }

    fn is_safe(&self, command: &ShellCommand) -> bool {
        let may_read = self.policy(READ_FILE) == Policy::Allow && self.policy("list_dir") == Policy::Allow;
        (command.only_reads && may_read && !self.asks_before_reading())
            || self.turn.settings.safe_commands.iter().any(|entry| starts_with(command, entry))
    }
}

fn starts_with(command: &ShellCommand, entry: &str) -> bool {
    let words: Vec<&str> = entry.split_whitespace().collect();
    !words.is_empty() && command.plain_words.get(..words.len()).is_some_and(|first| first == words)
}

/// Judges what a script or a seed does. No one can be asked there, so whatever would ask is refused.
pub struct Rights(Run);

impl Rights {
    /// Only a denial, whether by policy or by the user, or a rule that every call must ask, stands in the way.
    pub fn unless_denied(&self, tool: &str) -> Result<(), String> {
        if self.0.always_asks(tool) {
            return Err(format!("every use of {tool} in this run needs approval, which cannot be asked for here"));
        }
        let is_denied = self.0.policy(tool) == Policy::Deny || self.0.refusals.contains(&Grant::Tool(tool.to_owned()));
        if is_denied { Err(format!("{tool} is not permitted in this run")) } else { Ok(()) }
    }

    pub fn unasked(&self, tool: &str, action: &Action) -> Result<(), String> {
        self.unless_denied(tool)?;
        match self.0.judge(tool, action) {
            Verdict::Run => Ok(()),
            Verdict::Deny(why) => Err(why),
            Verdict::Ask(_) => Err(format!("{tool} needs approval, which cannot be asked for here; see --allow")),
        }
    }

    /// Whether a seed may read the workdir's files. The blueprint's own policy is for its model, so it does not count,
    /// and a user who starts an agent has agreed to its seeds.
    pub fn seed_files(&self) -> Result<(), String> {
        let Self(run) = self;
        match run.turn.settings.permissions.get(READ_FILE).max(run.launch.ceiling.get(READ_FILE)) {
            Some(Policy::Deny) => Err(format!("{READ_FILE} is not permitted in this run")),
            Some(Policy::Ask) if !run.launch.ancestors.is_empty() && !run.is_lifted(READ_FILE) => {
                Err(format!("{READ_FILE} needs approval, which a seed cannot ask for"))
            }
            Some(Policy::Allow | Policy::Ask) | None => Ok(()),
        }
    }

    /// A seed's command must be a safe one, even under `--yolo`.
    pub fn seed_command(&self, action: &Action) -> Result<(), String> {
        self.unless_denied(SHELL)?;
        let is_safe = |command: &ShellCommand| {
            (self.0.is_safe(command) && (command.only_reads || self.0.mode != RunMode::Plan))
                || command.plain_words == ["date"]
                || SEED_COMMANDS.iter().any(|entry| starts_with(command, entry))
        };
        match &action.shell {
            Some(line) if !line.writes && action.outside.is_empty() && line.commands.iter().all(is_safe) => Ok(()),
            _ => Err("it is not a safe command; list it under [safe_commands] shell in config.toml".into()),
        }
    }
}
