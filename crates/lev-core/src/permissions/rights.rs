//! Judges what a script or a seed does. No one can be asked there, so whatever would ask is refused.

use std::sync::Arc;

use lev_blueprint::Blueprint;
use lev_blueprint::tools::{Policy, READ_FILE, SHELL};
use lev_protocol::RunMode;

use super::Permissions;
use super::judge::{Verdict, denied_by, not_permitted};
use super::policy::Rules;
use crate::{Action, Launch, Reach, Ruleset, Run, Settings, ShellCommand, Toolbox};

/// What a seed may run besides the safe commands. None of these starts another program or changes anything.
const SEED_COMMANDS: &[&str] = &["git ls-files", "git rev-parse", "echo", "uname"];

/// A copy of what a run's permissions depend on, which a script or a seed can take to another thread.
pub struct Rights {
    permissions: Permissions,
    launch: Launch,
    settings: Settings,
    blueprint: Arc<Blueprint>,
    stage_index: usize,
}

impl Run {
    /// The run's rights as they are now, under `settings`. Those are its own, or those of a turn that has yet to start.
    pub fn rights(&self, settings: &Settings) -> Rights {
        Rights {
            permissions: self.permissions().clone(),
            launch: self.launch().clone(),
            settings: settings.clone(),
            blueprint: Arc::clone(self.blueprint()),
            stage_index: self.stage_index(),
        }
    }
}

impl Rights {
    fn rules(&self) -> Rules<'_> {
        Rules {
            permissions: &self.permissions,
            launch: &self.launch,
            settings: &self.settings,
            blueprint: &self.blueprint,
            stage: self.blueprint.stage(self.stage_index).1,
            toolbox: Toolbox::new(&self.blueprint, &self.settings.client_tools, &[]),
        }
    }

    /// Permits the tool unless it is ruled out, or every call of it must ask.
    pub fn unless_denied(&self, tool: &str) -> Result<(), String> {
        let rules = self.rules();
        if rules.always_asks(tool) {
            return Err(format!("every use of {tool} in this run needs approval, which cannot be asked for here"));
        }
        if rules.is_ruled_out(tool) {
            return Err(not_permitted(tool));
        }
        Ok(())
    }

    /// Permits a call unless its tool is ruled out, or a rule denies it or wants a person asked.
    pub fn unless_restricted(&self, tool: &str, reach: &Reach) -> Result<(), String> {
        self.unless_denied(tool)?;
        let rules = self.rules();
        if let Some(rule) = rules.rule_touched(Policy::Deny, reach) {
            return Err(denied_by(rule));
        }
        match rules.rule_touched(Policy::Ask, reach) {
            Some(rule) => Err(format!("{} needs an approval, which cannot be asked for here", rule.describe())),
            None => Ok(()),
        }
    }

    pub fn ruleset(&self) -> &Arc<Ruleset> {
        &self.permissions.ruleset
    }

    /// Permits the call if the model could make it with no one asked.
    pub fn unasked(&self, tool: &str, action: &Action) -> Result<(), String> {
        self.unless_denied(tool)?;
        match self.rules().judge_action(tool, action) {
            Verdict::Run => Ok(()),
            Verdict::Deny(why) => Err(why),
            Verdict::Ask(_) => Err(format!("{tool} needs approval, which cannot be asked for here; see --allow")),
        }
    }

    /// Whether a seed may read the workdir's files. The blueprint's own policy is for its model, so it does not count,
    /// and a user who starts an agent has agreed to its seeds.
    pub fn seed_files(&self) -> Result<(), String> {
        if let Some(rule) = self.rules().rule_on_tool(Policy::Deny, READ_FILE) {
            return Err(denied_by(rule));
        }
        let is_child = !self.launch.ancestors.is_empty();
        match self.settings.permissions.get(READ_FILE).max(self.launch.ceiling.get(READ_FILE)) {
            Some(Policy::Deny) => Err(not_permitted(READ_FILE)),
            Some(Policy::Ask) if is_child && !self.rules().is_lifted(READ_FILE) => {
                Err(format!("{READ_FILE} needs approval, which a seed cannot ask for"))
            }
            Some(Policy::Allow | Policy::Ask) | None => Ok(()),
        }
    }

    /// Whether a seed may run this command. It must be a safe one, even under `--yolo`.
    pub fn seed_command(&self, action: &Action) -> Result<(), String> {
        self.unless_restricted(SHELL, &action.reach)?;
        if let Some(line) = &action.shell
            && !line.writes
            && action.outside.is_empty()
            && line.commands.iter().all(|command| self.suits_a_seed(command))
        {
            return Ok(());
        }
        Err("it is not a safe command; list it under [safe_commands] shell in config.toml".into())
    }

    fn suits_a_seed(&self, command: &ShellCommand) -> bool {
        if command.plain_words == ["date"] || SEED_COMMANDS.iter().any(|entry| command.starts_with(entry)) {
            return true;
        }
        let suits_the_mode = command.only_reads || self.permissions.mode != RunMode::Plan;
        suits_the_mode && self.rules().is_safe(command)
    }
}
