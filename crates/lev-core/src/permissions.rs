//! Whether a call runs, asks or is denied.
//!
//! `policy` finds the policy of a tool, `matching` the rule about a call, and `judge` decides on it. The calls of lev's
//! own agents, of other agents, of scripts and of seeds all pass through those.
//!
//! Invariant: nothing lifts `deny`, and lev's own tools reach outside the workdir or the sandbox only on an approval of
//! that very call or line, or by a rule that names the path.

pub(crate) mod explain;
pub(crate) mod hosts;
pub(crate) mod judge;
pub(crate) mod matching;
pub(crate) mod policy;
pub(crate) mod rights;
pub(crate) mod rules;
pub(crate) mod sandbox;
pub(crate) mod trust;

use std::collections::BTreeSet;
use std::sync::Arc;

use lev_protocol::{
    Answer, CallId, Grant, Interaction, InteractionKind, Policy, RequestId, RunMode, Scope, Settlement,
};
use serde::{Deserialize, Serialize};

use crate::run::phase::Progress;
use crate::{Action, Launch, Rule, Ruleset, Run, SandboxInfo};
use hosts::Hosts;

pub(crate) const PLAN_MODE_REFUSAL: &str = "plan mode is on, so nothing may be changed; describe what you would do";

/// What the user has decided in the course of a run: its mode, and the answers that outlast one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Permissions {
    mode: RunMode,
    /// What is approved until the run leaves its stage.
    stage_grants: BTreeSet<Grant>,
    /// What is approved for the rest of the run.
    run_grants: BTreeSet<Grant>,
    /// What is declined for the rest of the run.
    refusals: BTreeSet<Grant>,
    ruleset: Arc<Ruleset>,
    /// What the commands and skills of this turn allow or deny.
    turn_rules: Vec<Rule>,
    hosts: Hosts,
    /// The sandbox that the run last had.
    sandbox: Option<SandboxInfo>,
    /// That was found in this turn.
    is_sandbox_current: bool,
}

impl Default for Permissions {
    fn default() -> Self {
        Self::at_launch(&Launch::default())
    }
}

impl Permissions {
    pub fn at_launch(launch: &Launch) -> Self {
        Self {
            mode: if launch.yolo { RunMode::Yolo } else { RunMode::Ask },
            stage_grants: BTreeSet::new(),
            run_grants: launch.granted_hosts.iter().cloned().map(Grant::Host).collect(),
            refusals: launch.refusals.iter().cloned().collect(),
            ruleset: Arc::default(),
            turn_rules: Vec::new(),
            hosts: Hosts::default(),
            sandbox: None,
            is_sandbox_current: false,
        }
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub fn hosts_mut(&mut self) -> &mut Hosts {
        &mut self.hosts
    }

    pub fn is_about_host(&self, request: &RequestId) -> bool {
        self.hosts.request().is_some_and(|open| open.id == *request)
    }

    pub fn settle_host(&mut self, settlement: &Settlement) {
        if let Some(request) = self.hosts.settle(settlement) {
            self.remember(&request, settlement);
        }
    }

    pub fn set_sandbox(&mut self, info: SandboxInfo) {
        self.sandbox = Some(info);
        self.is_sandbox_current = true;
    }

    pub fn set_ruleset(&mut self, ruleset: &Arc<Ruleset>) {
        self.ruleset = Arc::clone(ruleset);
    }

    pub fn add_turn_rules(&mut self, rules: &[Rule]) {
        self.turn_rules.extend_from_slice(rules);
    }

    /// They go with the rules and not with the run's own grants, so that revoking them holds here too.
    pub fn add_saved_grants(&mut self, grants: &[Grant]) {
        Arc::make_mut(&mut self.ruleset).grants.extend_from_slice(grants);
    }

    pub fn end_turn(&mut self) {
        self.turn_rules.clear();
        self.hosts.end_turn();
        self.forget_sandbox();
    }

    /// Has the sandbox described again before the next call.
    pub fn forget_sandbox(&mut self) {
        self.is_sandbox_current = false;
    }

    /// What is declined, in the form in which a child or a fork inherits it.
    pub fn refusals(&self) -> Vec<Grant> {
        self.refusals.iter().cloned().collect()
    }

    fn is_granted(&self, grant: &Grant) -> bool {
        self.run_grants.contains(grant) || self.stage_grants.contains(grant) || self.ruleset.grants.contains(grant)
    }

    fn is_refused(&self, grant: &Grant) -> bool {
        self.refusals.contains(grant)
    }

    pub fn set_mode(&mut self, mode: RunMode) {
        self.mode = mode;
    }

    pub fn enter_stage(&mut self) {
        self.stage_grants.clear();
    }

    /// Keeps an answer that the user gave for more than this one call.
    pub fn remember(&mut self, request: &Interaction, settlement: &Settlement) {
        let Settlement::Answered { answer, .. } = settlement else { return };
        let grants = request.grants.iter().cloned();
        let is_approval = request.kind == InteractionKind::ToolApproval;
        match answer {
            Answer::Approve { scope: Scope::Stage } if is_approval => self.stage_grants.extend(grants),
            Answer::Approve { scope: Scope::Run } if is_approval => self.run_grants.extend(grants),
            Answer::Approve { scope: Scope::Always } if request.host().is_some() => self.run_grants.extend(grants),
            Answer::Deny { scope: Scope::Stage | Scope::Run, .. } => self.refusals.extend(grants),
            Answer::Approve { .. }
            | Answer::Deny { .. }
            | Answer::Choice { .. }
            | Answer::Text { .. }
            | Answer::Result { .. } => {}
        }
    }
}

impl Run {
    pub fn mode(&self) -> RunMode {
        self.permissions().mode
    }

    pub fn ruleset(&self) -> &Arc<Ruleset> {
        &self.permissions().ruleset
    }

    /// Whether the run's next steps may depend on its rules, which must then be read again first.
    pub fn consults_rules(&self) -> bool {
        if self.is_between_turns() || self.is_cancelling() {
            return false;
        }
        if self.is_external() {
            return !self.external().is_running() || self.external().has_question();
        }
        let may_start = |progress: &Progress| matches!(progress, Progress::Unreviewed | Progress::Cleared);
        self.phase().pending().iter().any(|pending| may_start(&pending.progress)) || !self.turn().has_reply()
    }

    /// Whether a call has waited for its approval, so that a rule which denies it may have come since.
    pub fn may_be_denied_since(&self, call: CallId) -> bool {
        self.ruleset().has_denial() && self.pending_call(call).is_some_and(|pending| pending.was_approved)
    }

    /// Whether a rule denies a call that a review has found to do this.
    pub fn is_denied_by_rule(&self, action: &Action) -> bool {
        self.rules().rule_touched(Policy::Deny, &action.reach).is_some()
    }

    /// Whether a rule is about this call, be it only about a part of it.
    pub fn falls_under(&self, rule: &Rule, tool: &str, action: &Action) -> bool {
        self.rules().is_named_by(rule, tool) || rule.is_touched_by(&action.reach)
    }

    /// Whether the run's commands run in the sandbox.
    pub fn is_confined(&self) -> bool {
        self.launch().sandbox || self.mode() == RunMode::Auto
    }
}
