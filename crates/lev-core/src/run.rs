//! The state of a run, and the parts that it is made of.
//!
//! Invariant: the fields are private to this folder, and only [`Run::apply`] changes a run that is stored. Every other
//! folder decides from a shared reference.

mod advance;
mod apply;
mod effects;
mod ending;
pub(crate) mod event;
pub(crate) mod expansion;
pub(crate) mod fork;
mod inbox;
pub(crate) mod input;
pub(crate) mod launch;
pub(crate) mod moves;
pub(crate) mod phase;
mod setup;
mod snapshot;
mod spending;
mod turn;

use std::sync::Arc;

use lev_blueprint::{Blueprint, Stage};
use lev_protocol::{Arrival, CallId, EndReason, RunId};
use serde::{Deserialize, Serialize};

pub use effects::Effect;
use inbox::Inbox;
use phase::{Ending, Hold, PendingCall, Phase};
use spending::Spending;
use turn::Turn;

use crate::calls::Calls;
use crate::context::Context;
use crate::goal::Checks;
use crate::hooks::Hooks;
use crate::jobs::Jobs;
use crate::permissions::Permissions;
use crate::stages::Stages;
use crate::views::status::Status;
use crate::{Children, ExternalAgent, Files, Launch, Models, Outputs, Settings, Via};

/// One agent at work on one conversation: the state that its events add up to.
///
/// A run is a state machine. [`Run::handle`] and [`Run::advance`] decide which events come next, [`Run::apply`] folds
/// an event into the state, and [`Run::effects`] says what to do once events are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    id: RunId,
    #[serde(skip)]
    blueprint: Arc<Blueprint>,
    launch: Launch,
    phase: Phase,
    hold: Option<Hold>,
    turn: Turn,
    inbox: Inbox,
    permissions: Permissions,
    context: Context,
    stages: Stages,
    models: Models,
    calls: Calls,
    files: Files,
    jobs: Jobs,
    hooks: Hooks,
    checks: Checks,
    children: Children,
    #[serde(skip)]
    external: ExternalAgent,
    spending: Spending,
    outputs: Outputs,
    /// The status that subscribers were last told.
    announced: Status,
    is_deleted: bool,
    has_moved: bool,
    arrival: Option<Arrival>,
    started_at_ms: i64,
    updated_at_ms: i64,
}

impl Run {
    /// A run before its first event, which is [`crate::Event::Spawned`].
    pub fn new(id: RunId, blueprint: Arc<Blueprint>) -> Self {
        Self {
            id,
            stages: Stages::new(&blueprint),
            blueprint,
            launch: Launch::default(),
            phase: Phase::Idle { inherited_end: None },
            hold: None,
            turn: Turn::default(),
            inbox: Inbox::default(),
            permissions: Permissions::default(),
            context: Context::default(),
            models: Models::default(),
            calls: Calls::default(),
            files: Files::default(),
            jobs: Jobs::default(),
            hooks: Hooks::default(),
            checks: Checks::default(),
            children: Children::default(),
            external: ExternalAgent::default(),
            spending: Spending::default(),
            outputs: Outputs::default(),
            announced: Status::STARTING,
            is_deleted: false,
            has_moved: false,
            arrival: None,
            started_at_ms: 0,
            updated_at_ms: 0,
        }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    /// The settings of the turn that is under way, or else of the last one.
    pub fn settings(&self) -> &Settings {
        self.turn.settings()
    }

    pub fn models(&self) -> &Models {
        &self.models
    }

    pub fn children(&self) -> &Children {
        &self.children
    }

    /// What is known of the agent that takes the turns. It is empty unless [`Self::is_external`].
    pub fn external(&self) -> &ExternalAgent {
        &self.external
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    pub(crate) fn phase(&self) -> &Phase {
        &self.phase
    }

    pub(crate) fn hold(&self) -> Option<&Hold> {
        self.hold.as_ref()
    }

    pub(crate) fn turn(&self) -> &Turn {
        &self.turn
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub(crate) fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn stages(&self) -> &Stages {
        &self.stages
    }

    pub(crate) fn calls(&self) -> &Calls {
        &self.calls
    }

    pub(crate) fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub(crate) fn hooks(&self) -> &Hooks {
        &self.hooks
    }

    pub(crate) fn checks(&self) -> &Checks {
        &self.checks
    }

    pub(crate) fn spending(&self) -> &Spending {
        &self.spending
    }

    pub fn started_at_ms(&self) -> i64 {
        self.started_at_ms
    }

    pub fn updated_at_ms(&self) -> i64 {
        self.updated_at_ms
    }

    /// The stage that the run is in.
    pub fn stage(&self) -> &Stage {
        self.blueprint.stage(self.stages.index()).1
    }

    pub fn stage_index(&self) -> usize {
        self.stages.index()
    }

    pub(crate) fn stage_name(&self) -> &str {
        self.blueprint.stage(self.stages.index()).0
    }

    /// The run at the top of this run's tree.
    pub fn root(&self) -> &RunId {
        self.launch.ancestors.first().unwrap_or(&self.id)
    }

    /// The agent that takes the turns, if it is not lev's own.
    pub fn via(&self) -> Option<&Via> {
        self.launch.via.as_deref()
    }

    /// Whether another agent, such as Claude Code, takes the turns.
    pub fn is_external(&self) -> bool {
        self.launch.via.is_some()
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted
    }

    pub fn is_between_turns(&self) -> bool {
        matches!(self.phase, Phase::Idle { .. } | Phase::Ended(_))
    }

    pub(crate) fn is_cancelling(&self) -> bool {
        self.hold == Some(Hold::Cancelling)
    }

    /// How the last turn ended, unless another has begun.
    pub(crate) fn ending(&self) -> Option<&Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending) } else { None }
    }

    /// Why the turn before the next one ended. In a new fork, that is the last turn of its source.
    pub(crate) fn last_end(&self) -> Option<EndReason> {
        if let Phase::Idle { inherited_end } = self.phase {
            return inherited_end;
        }
        self.ending().map(|ending| ending.reason)
    }

    /// A call of the last reply that has no result yet.
    pub(crate) fn pending_call(&self, call: CallId) -> Option<&PendingCall> {
        self.phase.pending().iter().find(|pending| pending.call.id == call)
    }
}
