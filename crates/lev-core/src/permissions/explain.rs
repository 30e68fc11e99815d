//! Says what would become of a call, and which rule, grant or policy decides that.

use lev_blueprint::tools::{Policy, SHELL};
use lev_protocol::{Grant, RunMode};

use super::judge::Verdict;
use super::policy::Rules;
use crate::{Action, Rule, Run, ShellCommand};

/// The verdict on a call that is only tried.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub policy: Policy,
    /// The rules that decide it. A line that is allowed may have one for each of its commands.
    pub rules: Vec<Rule>,
    /// One sentence for each thing that counts.
    pub reasons: Vec<String>,
    /// The grants with which a call that asks would run.
    pub missing: Vec<Grant>,
}

impl Explanation {
    fn new(policy: Policy) -> Self {
        Self { policy, rules: Vec::new(), reasons: Vec::new(), missing: Vec::new() }
    }

    fn add_rule(&mut self, rule: &Rule, subject: &str) {
        let verb = match rule.policy {
            Policy::Allow => "allows",
            Policy::Ask => "asks about",
            Policy::Deny => "denies",
        };
        self.reasons.push(format!("{} {verb} {subject}", rule.describe()));
        if !self.rules.contains(rule) {
            self.rules.push(rule.clone());
        }
    }
}

impl Run {
    /// What would become of a call of one of lev's own tools now.
    pub fn explain(&self, tool: &str, action: &Action) -> Explanation {
        let rules = self.rules();
        let denying = rules.rule_on_tool(Policy::Deny, tool).or(rules.rule_touched(Policy::Deny, &action.reach));
        if let Some(rule) = denying.or(rules.asking_rule(&[tool], &action.reach)) {
            let mut explanation = Explanation::new(rule.policy.max(rules.policy(tool)));
            explanation.add_rule(rule, "it");
            return explanation;
        }
        if let Some(why) = rules.denial_of_tool(tool) {
            return Explanation { reasons: vec![format!("{why}, by its policy")], ..Explanation::new(Policy::Deny) };
        }

        let (verdict, is_read_only) = self.verdict_on(tool, action);
        let mut explanation = match verdict {
            Verdict::Deny(why) => return Explanation { reasons: vec![why], ..Explanation::new(Policy::Deny) },
            Verdict::Ask(missing) => Explanation { missing, ..Explanation::new(Policy::Ask) },
            Verdict::Run => Explanation::new(Policy::Allow),
        };
        if is_read_only {
            explanation.reasons.push("it only reads the working folder, and is confined to that".into());
            return explanation;
        }
        explanation.reasons.extend(action.caution.clone());
        for path in rules.unallowed_outside(action) {
            explanation.reasons.push(format!("{} is outside the working folder", path.display()));
        }
        rules.explain_parts(tool, action, &mut explanation);
        explanation
    }
}

impl Rules<'_> {
    fn explain_parts(&self, tool: &str, action: &Action, explanation: &mut Explanation) {
        let class = self.toolbox.resolve(tool).class();
        let whole = self.rule_on_tool(Policy::Allow, tool).or(self.rule_allowing_line(&action.reach));
        if let Some(rule) = whole.or(self.rule_allowing_reach(class, &action.reach)) {
            return explanation.add_rule(rule, "it");
        }
        if self.policy(tool) == Policy::Allow {
            let reason = match self.permissions.mode {
                RunMode::Auto if self.inheritable_policy(tool) == Policy::Ask => "it runs in the sandbox".to_owned(),
                RunMode::Ask | RunMode::Auto | RunMode::Plan | RunMode::Yolo => format!("{tool} has the policy allow"),
            };
            return explanation.reasons.push(reason);
        }
        let Some(line) = &action.shell else {
            let reason = if self.is_allowed(tool) { "is always approved in this project" } else { "has no rule" };
            return explanation.reasons.push(format!("{tool} {reason}"));
        };
        let commands = if self.are_parts_allowed(line) { &line.parts } else { &line.commands };
        for command in commands {
            self.explain_command(command, explanation);
        }
        if explanation.missing.contains(&Grant::Redirects) {
            explanation.reasons.push("it redirects into a file, which counts as an edit".into());
        }
    }

    fn explain_command(&self, command: &ShellCommand, explanation: &mut Explanation) {
        let subject = if command.text.is_empty() { "the whole line".to_owned() } else { format!("`{}`", command.text) };
        if let Some(rule) = self.rule_allowing_command(command) {
            return explanation.add_rule(rule, &subject);
        }
        let reason = if self.permissions.is_granted(&command.grant) {
            format!("you have approved {} always in this project", command.grant)
        } else if self.is_safe(command) {
            format!("{subject} is a safe command")
        } else if command.text.is_empty() {
            format!(
                "lev cannot tell all that this line runs, so only a rule for the very line or for {SHELL} covers it"
            )
        } else if command.names_credential {
            format!("{subject} names a credential, so only a rule without `*` covers it")
        } else {
            format!("no rule covers {subject}")
        };
        explanation.reasons.push(reason);
    }
}
