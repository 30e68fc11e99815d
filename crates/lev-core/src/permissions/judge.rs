//! The one decision on a call: it runs, it asks, or it is denied.
//!
//! A call is first described as a [`Proposal`]. That is done here for lev's own tools, and in `external/permissions.rs`
//! for the calls of another agent.

use std::path::{Path, PathBuf};

use lev_blueprint::tools::{EDIT_FILE, LIST_DIR, Policy, READ_FILE, SHELL, WRITE_FILE};
use lev_protocol::{Grant, RunMode};

use super::PLAN_MODE_REFUSAL;
use super::policy::Rules;
use crate::{Action, Reach, Rule, ShellCommand, ShellLine};

/// What becomes of a call.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Run,
    /// A person must decide. These grants would have let it run.
    Ask(Vec<Grant>),
    Deny(String),
}

/// A call in the terms in which it is judged, whoever makes it.
pub(crate) struct Proposal<'a> {
    /// It changes nothing, so plan mode lets it through.
    pub only_reads: bool,
    /// For a patch or another agent's call, the tools that do the same. What rules one of them out, rules it out.
    pub counterparts: &'a [&'a str],
    /// The kinds of call that it belongs to. The user may have declined one of them for good.
    pub kinds: Vec<Grant>,
    /// It is a command that redirects into a file.
    pub redirects: bool,
    /// A path of it that lies outside the working folder.
    pub outside: Option<&'a Path>,
    /// Why it needs an approval of its own, whatever the policy and the grants.
    pub caution: Option<&'a str>,
    /// What rules are tried on.
    pub reach: &'a Reach,
    /// Every such call is put to a person, in any mode.
    pub always_asks: bool,
    /// No one is there to approve what leaves the folder or has a caution, so that is denied.
    pub is_unattended: bool,
    pub requires: Requirement,
}

/// What a call requires beyond what the policies allow.
pub(crate) enum Requirement {
    /// It runs once the user has given all of these. With none, the policies allow it.
    Grants(Vec<Grant>),
    /// No grant can cover it.
    Approval,
}

/// The refusal of what only a person could approve, when no one is there.
pub(crate) fn unattended(why: &str) -> String {
    format!("{why}. That needs a person's approval, and this run is unattended")
}

pub(crate) fn not_permitted(tool: &str) -> String {
    format!("{tool} is not permitted in this run")
}

pub(crate) fn denied_by(rule: &Rule) -> String {
    format!("{} denies this call", rule.describe())
}

pub(crate) fn declined_for_good(kind: &Grant) -> String {
    format!("the user has declined {kind} for the rest of this run")
}

impl Rules<'_> {
    /// Why the call must not run, even if a person has approved it.
    pub fn prohibition(&self, call: &Proposal<'_>) -> Option<String> {
        if let Some(rule) = self.rule_touched(Policy::Deny, call.reach) {
            return Some(denied_by(rule));
        }
        if self.permissions.mode == RunMode::Plan && !call.only_reads {
            return Some(PLAN_MODE_REFUSAL.into());
        }
        if let Some(tool) = call.counterparts.iter().find(|tool| self.is_ruled_out(tool)) {
            return Some(not_permitted(tool));
        }
        if let Some(refused) = call.kinds.iter().find(|kind| self.permissions.is_refused(kind)) {
            return Some(declined_for_good(refused));
        }
        if call.redirects && self.policy(WRITE_FILE) == Policy::Deny {
            return Some("this command redirects into a file, and writing files is not permitted".into());
        }
        None
    }

    pub fn judge(&self, call: &Proposal<'_>) -> Verdict {
        if let Some(why) = self.prohibition(call) {
            return Verdict::Deny(why);
        }
        if call.is_unattended {
            if let Some(path) = call.outside {
                return Verdict::Deny(unattended(&format!("{} is outside the working folder", path.display())));
            }
            if let Some(caution) = call.caution {
                return Verdict::Deny(unattended(caution));
            }
        }
        if call.caution.is_some() || call.always_asks || self.rule_touched(Policy::Ask, call.reach).is_some() {
            return Verdict::Ask(Vec::new());
        }
        let Requirement::Grants(needed) = &call.requires else { return Verdict::Ask(Vec::new()) };

        let mut missing: Vec<_> = needed.iter().filter(|grant| !self.permissions.is_granted(grant)).cloned().collect();
        missing.sort();
        missing.dedup();
        if missing.is_empty() && call.outside.is_none() {
            return Verdict::Run;
        }
        Verdict::Ask(self.with_both_ways_to_write(missing))
    }

    /// The paths of a call that lie outside the workdir, and that no rule lets it use.
    pub(super) fn unallowed_outside<'p>(&self, action: &'p Action) -> impl Iterator<Item = &'p Path> {
        let is_allowed =
            |path: &Path| !action.reaches_lev_home && self.rule_allowing_path(&action.reach, path).is_some();
        action.outside.iter().map(PathBuf::as_path).filter(move |path| !is_allowed(path))
    }

    /// Whether a rule or a hook wants a person asked about this very call.
    fn must_ask(&self, action: &Action) -> bool {
        action.hook_ruling == Some(Policy::Ask) || self.rule_touched(Policy::Ask, &action.reach).is_some()
    }

    /// Judges a call of one of lev's own tools, whose policy is not `deny`.
    pub fn judge_action(&self, tool: &str, action: &Action) -> Verdict {
        let whole_tool = Grant::Tool(tool.to_owned());
        let kind = self.toolbox.resolve(tool);
        let mut needed = Vec::new();
        if self.rule_allowing_reach(kind.class(), &action.reach).is_none() {
            needed = self.grants_needed_for(tool, &action.counterparts);
        }
        let mut call = Proposal {
            only_reads: kind.suits_plan_mode(),
            counterparts: &action.counterparts,
            kinds: vec![whole_tool],
            redirects: false,
            outside: self.unallowed_outside(action).next(),
            reach: &action.reach,
            caution: action.caution.as_deref(),
            always_asks: self.always_asks(tool) || action.counterparts.iter().any(|other| self.always_asks(other)),
            is_unattended: self.permissions.mode == RunMode::Yolo,
            requires: Requirement::Grants(needed),
        };
        // A shell line is judged by the commands in it, and not as a whole tool.
        if let Some(line) = &action.shell {
            call.only_reads = !line.writes && line.commands.iter().all(|command| command.only_reads);
            call.kinds = line.kinds();
            call.redirects = line.writes;
            call.always_asks |= line.writes && self.always_asks(WRITE_FILE);
            call.requires = Requirement::Grants(self.grants_needed_by(line, action));
        }
        call.always_asks |= self.must_ask(action);
        if action.hook_ruling == Some(Policy::Allow) {
            call.requires = Requirement::Grants(Vec::new());
        }
        let Some(exemption) = &action.exemption else { return self.judge(&call) };

        call.kinds.push(exemption.clone());
        if self.permissions.is_granted(exemption) {
            call.caution = None;
            call.outside = None;
            call.requires = Requirement::Grants(Vec::new());
        }
        match self.judge(&call) {
            Verdict::Ask(_) if !call.always_asks => Verdict::Ask(vec![exemption.clone()]),
            verdict => verdict,
        }
    }

    /// Whoever lets an agent edit files means new files too, so a grant of either tool comes with the other.
    fn with_both_ways_to_write(&self, mut grants: Vec<Grant>) -> Vec<Grant> {
        let both = [EDIT_FILE, WRITE_FILE];
        if !both.iter().any(|tool| grants.contains(&Grant::Tool((*tool).to_owned()))) {
            return grants;
        }
        let asking = both.into_iter().filter(|tool| self.policy(tool) == Policy::Ask && !self.is_allowed(tool));
        grants.extend(asking.map(|tool| Grant::Tool(tool.to_owned())));
        grants.sort();
        grants.dedup();
        grants
    }

    /// Whether a command may run unasked if it is confined so that it changes nothing.
    pub fn may_inspect(&self, action: &Action) -> bool {
        let Some(line) = &action.shell else { return false };
        let is_declined = line.kinds().iter().any(|kind| self.permissions.is_refused(kind));
        let is_denied = self.rule_touched(Policy::Deny, &action.reach).is_some();
        let is_risky = action.caution.is_some() || !action.outside.is_empty();
        let must_ask = is_risky || self.always_asks(SHELL) || self.must_ask(action);
        line.only_inspects && line.can_be_confined && self.reads_unasked() && !is_declined && !is_denied && !must_ask
    }

    /// Whether a command may read the workdir unasked, as the file tools may.
    fn reads_unasked(&self) -> bool {
        let may_read = self.policy(READ_FILE) == Policy::Allow && self.policy(LIST_DIR) == Policy::Allow;
        may_read && !self.asks_before_reading() && self.rule_on_tool(Policy::Ask, READ_FILE).is_none()
    }

    /// Whether the policy, a rule or a grant lets every call of the tool through.
    pub(super) fn is_allowed(&self, tool: &str) -> bool {
        self.is_allowed_in_writing(tool) || self.permissions.is_granted(&Grant::Tool(tool.to_owned()))
    }

    /// Whether the policy or a rule does so.
    pub fn is_allowed_in_writing(&self, tool: &str) -> bool {
        self.policy(tool) == Policy::Allow || self.rule_on_tool(Policy::Allow, tool).is_some()
    }

    /// A tool that has counterparts is judged as those are, unless the user or the blueprint has named the tool itself.
    fn grants_needed_for(&self, tool: &str, counterparts: &[&str]) -> Vec<Grant> {
        let judged = if counterparts.is_empty() || self.is_named(tool) { &[tool] } else { counterparts };
        judged.iter().filter(|tool| !self.is_allowed(tool)).map(|tool| Grant::Tool((*tool).to_owned())).collect()
    }

    fn grants_needed_by(&self, line: &ShellLine, action: &Action) -> Vec<Grant> {
        let mut needed = Vec::new();
        if !self.is_allowed_in_writing(SHELL) && !self.is_line_allowed(line, &action.reach) {
            let uncovered = line.commands.iter().filter(|command| !self.is_covered(command));
            needed.extend(uncovered.map(|command| command.grant.clone()));
        }
        if line.writes && !self.is_allowed(WRITE_FILE) && !self.are_redirects_allowed(&action.reach) {
            needed.push(Grant::Redirects);
        }
        needed
    }

    /// Whether rules let every command of a line run: one for the very line, or some for its commands.
    pub fn is_line_allowed(&self, line: &ShellLine, reach: &Reach) -> bool {
        self.rule_allowing_line(reach).is_some() || self.are_parts_allowed(line) || self.are_all_allowed(&line.commands)
    }

    pub(super) fn are_parts_allowed(&self, line: &ShellLine) -> bool {
        self.are_all_allowed(&line.parts)
    }

    /// Whether a rule allows one of the commands, and the others need no grant either.
    fn are_all_allowed(&self, commands: &[ShellCommand]) -> bool {
        let has_rule = commands.iter().any(|command| self.rule_allowing_command(command).is_some());
        has_rule && commands.iter().all(|command| self.is_covered(command))
    }

    fn is_covered(&self, command: &ShellCommand) -> bool {
        self.is_safe(command) || self.rule_allowing_command(command).is_some()
    }

    /// Whether rules allow the very line, or an edit of every file that it is known to write.
    pub fn are_redirects_allowed(&self, reach: &Reach) -> bool {
        let are_allowed = reach.writes.iter().all(|path| self.rule_allowing_path(reach, path).is_some());
        self.rule_allowing_line(reach).is_some()
            || (are_allowed && !reach.writes.is_empty() && !reach.has_unknown_write)
    }

    /// Whether the command runs unasked: the user has listed it, or it only reads what the file tools may.
    pub(super) fn is_safe(&self, command: &ShellCommand) -> bool {
        if self.settings.safe_commands.iter().any(|entry| command.starts_with(entry)) {
            return true;
        }
        command.only_reads && self.reads_unasked()
    }
}

impl ShellLine {
    /// The kinds of call that the line belongs to: one for each command, and one for a redirect.
    pub fn kinds(&self) -> Vec<Grant> {
        let mut kinds: Vec<_> = self.commands.iter().map(|command| command.grant.clone()).collect();
        if self.writes {
            kinds.push(Grant::Redirects);
        }
        kinds
    }
}

impl ShellCommand {
    /// Whether its first words are those of `entry`, such as `cargo test`.
    pub(super) fn starts_with(&self, entry: &str) -> bool {
        let words: Vec<&str> = entry.split_whitespace().collect();
        !words.is_empty() && self.plain_words.get(..words.len()).is_some_and(|first| first == words)
    }
}
