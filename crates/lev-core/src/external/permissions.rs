//! Puts another agent's start and its calls into the terms in which lev judges any call.
//!
//! Invariant: the agent has full permissions only in yolo mode, and only if that overrides no denial of the user's.

use lev_blueprint::tools::{EDIT_FILE, Policy, READ_FILE, SHELL, ToolClass, WEB_FETCH, WEB_SEARCH, WRITE_FILE};
use lev_protocol::{CallKind, Grant, RunMode};

use super::{Ask, Decision};
use crate::permissions::judge::{Proposal, Requirement, Verdict, declined_for_good, not_permitted, unattended};
use crate::{AgentAccess, AgentCall, AgentStart, Rule, Run};

/// What an agent uses without asking when it has full permissions.
const TOOLS_THAT_ACT: &[&str] = &[SHELL, WRITE_FILE, EDIT_FILE, WEB_FETCH, WEB_SEARCH];
/// What no agent asks about.
const TOOLS_THAT_READ: &[&str] = &[READ_FILE, "read_files", "list_dir", "grep", "glob"];

impl Ask {
    /// Those of lev's own tools whose policies hold for the call.
    pub(super) fn counterparts(&self) -> &'static [&'static str] {
        if self.is_start() {
            return &[];
        }
        match self.about.preview.kind {
            CallKind::Execute if self.about.redirects => &[SHELL, WRITE_FILE],
            CallKind::Execute => &[SHELL],
            CallKind::Edit => &[WRITE_FILE, EDIT_FILE],
            CallKind::Read | CallKind::Search => &[READ_FILE],
            CallKind::Other => match self.about.tool.to_lowercase().replace('_', "").as_str() {
                "webfetch" | "fetch" => &[WEB_FETCH],
                "websearch" => &[WEB_SEARCH],
                _ => &[],
            },
        }
    }

    /// What an answer for the whole run covers. Only a start and a command are known well enough to be recognised
    /// again.
    pub(super) fn grant(&self) -> Option<Grant> {
        if self.about.caution.is_some() {
            return None;
        }
        if let Some(caution) = &self.start_caution {
            return Some(Grant::Exact(caution.clone()));
        }
        let command = self.about.arguments["command"].as_str()?;
        let is_what_is_shown = command == self.about.preview.title;
        if is_what_is_shown { Some(Grant::Exact(command.to_owned())) } else { None }
    }
}

impl Run {
    /// The permission mode in which the agent is to run.
    pub fn agent_access(&self) -> AgentAccess {
        match self.mode() {
            RunMode::Plan => AgentAccess::Plan,
            RunMode::Yolo if !self.restricts_any_action() => AgentAccess::Full,
            RunMode::Yolo | RunMode::Ask | RunMode::Auto => AgentAccess::Ask,
        }
    }

    /// Whether the user has set any limit that an agent with full permissions would pass unseen.
    fn restricts_any_action(&self) -> bool {
        self.first_ruled_out(TOOLS_THAT_ACT).is_some()
            || self.rules().declined_command().is_some()
            || !self.launch().always_ask.is_empty()
            || self.rule_on_acting().is_some()
    }

    /// A rule that denies some commands, edits or hosts, or wants a person asked about them.
    fn rule_on_acting(&self) -> Option<&Rule> {
        let rules = self.rules();
        let names_a_tool = |rule: &Rule| rule.restricts() && TOOLS_THAT_ACT.iter().any(|tool| rule.names_tool(tool));
        rules.all().find(|rule| rule.restricts_acting() || names_a_tool(rule))
    }

    /// What the user should know, at its first start, of an agent on which lev cannot enforce all rules.
    pub(super) fn note_on_rules(&self, start: &AgentStart) -> Option<String> {
        if self.external().has_ever_started() {
            return None;
        }
        let agent = &self.launch().agent;
        if let Some(rule) = self.rule_on_acting()
            && !start.can_ask
        {
            return Some(format!("{agent} cannot ask lev, so {} only keeps it from full permissions", rule.describe()));
        }
        let rule = self.rules().all().find(|rule| rule.restricts_reading())?;
        Some(format!("{agent} reads without asking lev, so lev cannot hold it to {}", rule.describe()))
    }

    /// Whether the agent must be started without its shell tool, because it does not ask about every command.
    pub fn is_shell_ruled_out(&self) -> bool {
        self.rules().is_ruled_out(SHELL)
    }

    fn first_ruled_out(&self, tools: &[&'static str]) -> Option<&'static str> {
        tools.iter().copied().find(|tool| self.rules().is_ruled_out(tool))
    }

    /// Refuses the start of an agent that would use a tool which is ruled out, with no way for lev to stop it.
    fn check_agent_can_comply(&self, start: &AgentStart) -> Result<(), String> {
        let agent = &self.launch().agent;
        if start.is_unguarded
            && let Some(tool) = self.first_ruled_out(TOOLS_THAT_ACT)
        {
            return Err(format!("{}, and {agent} never asks; use an agent that does", not_permitted(tool)));
        }
        if start.is_unguarded
            && let Some(declined) = self.rules().declined_command()
        {
            return Err(format!("{}, and {agent} never asks; use an agent that does", declined_for_good(&declined)));
        }
        let mut used_unasked = TOOLS_THAT_READ.to_vec();
        // An agent that cannot ask has no switch for the web.
        if !start.can_ask {
            used_unasked.extend([WEB_FETCH, WEB_SEARCH]);
        }
        if let Some(tool) = self.first_ruled_out(&used_unasked) {
            if let Some(rule) = self.rules().rule_on_tool(Policy::Deny, tool) {
                return Err(format!("{} denies {tool}, and {agent} uses it without asking", rule.describe()));
            }
            return Err(format!(
                "{}, and {agent} does that without asking; use one of lev's own agents, or lift the rule under \
                 [agent_tool_permissions.{agent}]",
                not_permitted(tool)
            ));
        }
        Ok(())
    }

    /// Why the agent's start needs an approval, if it does. An error means that it must not start at all.
    pub fn start_caution(&self, start: &AgentStart) -> Result<Option<String>, String> {
        self.check_agent_can_comply(start)?;
        let agent = &self.launch().agent;
        let mut cautions = Vec::new();

        let needs_no_asking =
            matches!(self.mode(), RunMode::Yolo | RunMode::Auto) && self.launch().always_ask.is_empty();
        if start.is_unguarded && !needs_no_asking {
            cautions.push(format!("{agent} runs every tool without asking"));
        }
        if start.is_unguarded
            && let Some(rule) = self.rule_on_acting()
        {
            let unheeded = format!("{agent} never asks, so {} would not hold for it", rule.describe());
            if self.mode() == RunMode::Yolo {
                return Err(format!("{}; use an agent that asks", unattended(&unheeded)));
            }
            cautions.push(unheeded);
        }
        if let Some(files) = &start.hooks {
            let hooks = format!("the project can make {agent} run commands, through {files}");
            if self.mode() == RunMode::Yolo {
                return Err(format!(
                    "{}; leave out --yolo, or set `project_hooks = []` under [other_agents.{agent}] to trust every project",
                    unattended(&hooks)
                ));
            }
            cautions.push(hooks);
        }
        if cautions.is_empty() { Ok(None) } else { Ok(Some(cautions.join("; "))) }
    }

    /// The answer to a question, or `None` if a person has yet to decide.
    pub(super) fn decide(&self, ask: &Ask) -> Option<Decision> {
        let proposal = self.proposal_of(ask);
        // The rules may have changed while the person was deciding.
        if let Some(decision) = &ask.decision {
            return match self.rules().prohibition(&proposal) {
                Some(why) => Some(Decision::Refuse(why)),
                None => Some(decision.clone()),
            };
        }
        match self.rules().judge(&proposal) {
            Verdict::Run => Some(Decision::Allow),
            Verdict::Deny(why) => Some(Decision::Refuse(why)),
            Verdict::Ask(_) => None,
        }
    }

    fn proposal_of<'a>(&self, ask: &'a Ask) -> Proposal<'a> {
        let rules = self.rules();
        let call = &ask.about;
        let always_asks = if ask.is_start() {
            !self.launch().always_ask.is_empty()
        } else {
            rules.always_asks(&call.tool) || ask.counterparts().iter().any(|tool| rules.always_asks(tool))
        };
        let requires = match ask.grant() {
            _ if self.is_allowed_by_policy(ask) => Requirement::Grants(Vec::new()),
            Some(grant) => Requirement::Grants(vec![grant]),
            None => Requirement::Approval,
        };
        // In any other mode, a path outside keeps the policies from allowing the call, and a grant may still cover it.
        // An agent with full permissions has been let go anywhere, and a caution says more than the path does.
        let is_held_back = self.mode() == RunMode::Yolo && self.agent_access() != AgentAccess::Full;
        let outside = if is_held_back && call.caution.is_none() { call.outside.as_deref() } else { None };

        Proposal {
            only_reads: ask.is_start() || matches!(call.preview.kind, CallKind::Read | CallKind::Search),
            counterparts: ask.counterparts(),
            kinds: ask.grant().into_iter().chain(call.kinds.iter().cloned()).collect(),
            redirects: call.redirects,
            outside,
            caution: call.caution.as_deref(),
            reach: &call.reach,
            always_asks,
            is_unattended: self.mode() == RunMode::Yolo && !always_asks,
            requires,
        }
    }

    /// Whether the run's mode, `--allow` or the config lets the call through.
    fn is_allowed_by_policy(&self, ask: &Ask) -> bool {
        if ask.is_start() {
            return false;
        }
        let is_confined = self.external().turn.process.is_some_and(|process| process.confined);
        match self.mode() {
            RunMode::Yolo => true,
            RunMode::Auto => is_confined && ask.about.preview.kind != CallKind::Other,
            RunMode::Ask | RunMode::Plan => {
                ask.about.outside.is_none() && (self.are_counterparts_allowed(ask) || self.is_allowed_by_rules(ask))
            }
        }
    }

    fn is_allowed_by_rules(&self, ask: &Ask) -> bool {
        let rules = self.rules();
        let AgentCall { preview, reach, shell, .. } = &ask.about;
        if let Some(line) = shell {
            let may_write =
                !line.writes || rules.is_allowed_in_writing(WRITE_FILE) || rules.are_redirects_allowed(reach);
            return may_write && rules.is_line_allowed(line, reach);
        }
        let class = match preview.kind {
            _ if reach.host.is_some() => ToolClass::Web,
            CallKind::Edit => ToolClass::Writes,
            CallKind::Read | CallKind::Search | CallKind::Execute | CallKind::Other => return false,
        };
        rules.rule_allowing_reach(Some(class), reach).is_some()
    }

    fn are_counterparts_allowed(&self, ask: &Ask) -> bool {
        let preview = &ask.about.preview;
        let is_allowed = |tool: &str| self.rules().is_allowed_in_writing(tool);
        match preview.kind {
            CallKind::Execute => ask.counterparts().iter().all(|tool| is_allowed(tool)),
            CallKind::Edit if preview.paths.is_empty() => false,
            CallKind::Edit => {
                let replaces_text = preview.change.as_ref().is_some_and(|change| change.old_text.is_some());
                is_allowed(WRITE_FILE) || (replaces_text && is_allowed(EDIT_FILE))
            }
            // An agent that asks before it reads has been told to by its own settings.
            CallKind::Read | CallKind::Search | CallKind::Other => false,
        }
    }
}
