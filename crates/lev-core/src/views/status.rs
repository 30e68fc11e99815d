//! A run seen from outside: its status, its summary, and what its parent is told.

use lev_protocol::text::title_of;
use lev_protocol::{
    Budget, EndReason, Interaction, InteractionKind, RunFlags, RunMode, RunStatus, RunSummary, WaitReason, Waiting,
};
use serde::{Deserialize, Serialize};

use crate::run::phase::{Hold, Phase};
use crate::{ModelChoice, Outcome, Run};

/// A run's status, together with what it waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub status: RunStatus,
    pub waiting_on: Option<Waiting>,
}

impl Status {
    pub const STARTING: Self = Self { status: RunStatus::Starting, waiting_on: None };

    fn waiting_for(reason: WaitReason) -> Self {
        Self { status: RunStatus::WaitingInput, waiting_on: Some(reason.into()) }
    }
}

fn wait_reason_of(request: &Interaction) -> WaitReason {
    if request.is_checkpoint() {
        return WaitReason::InteractionPoint;
    }
    match request.kind {
        InteractionKind::ToolApproval => WaitReason::ToolApproval,
        InteractionKind::ClientTool => WaitReason::ClientTool,
        InteractionKind::FreeText
        | InteractionKind::MultipleChoice
        | InteractionKind::Confirm
        | InteractionKind::EditText => WaitReason::UserPrompt,
    }
}

impl Run {
    pub fn status(&self) -> RunStatus {
        self.full_status().status
    }

    /// What the run waits for, if it can say.
    pub fn waiting_on(&self) -> Option<Waiting> {
        self.full_status().waiting_on
    }

    pub(crate) fn full_status(&self) -> Status {
        if self.has_moved() && !self.is_between_turns() {
            let waiting =
                Waiting { detail: Some("it is moving to another machine".into()), ..WaitReason::Machine.into() };
            return Status { status: RunStatus::Running, waiting_on: Some(waiting) };
        }
        if let Some(Hold::Paused(waiting)) = self.hold() {
            return Status { status: RunStatus::Paused, waiting_on: waiting.clone() };
        }
        if let Some(request) = self.open_request() {
            return Status::waiting_for(wait_reason_of(request));
        }
        if let Some(reason) = self.children().wait_reason() {
            return Status::waiting_for(reason);
        }
        if let Some(outage) = self.models().outage() {
            let waiting = Waiting { detail: Some(outage.why.clone()), ..WaitReason::Provider.into() };
            return Status { status: RunStatus::Running, waiting_on: Some(waiting) };
        }
        let status = match self.phase() {
            Phase::Idle { .. } => RunStatus::Starting,
            Phase::Ready { .. } | Phase::Calling { .. } | Phase::Tools(_) | Phase::Replied(_) => RunStatus::Running,
            Phase::Checkpoint(_) => RunStatus::WaitingInput,
            Phase::Ended(ending) => ending.reason.status(),
        };
        Status { status, waiting_on: None }
    }

    /// The error with which the last turn ended.
    fn error(&self) -> Option<&str> {
        self.ending()?.error.as_deref()
    }

    fn has_stopped_at_step_limit(&self) -> bool {
        self.ending().is_some_and(|ending| ending.reason == EndReason::MaxIterations)
    }

    /// What the run's parent is told of it.
    pub fn outcome(&self) -> Outcome {
        let status = self.status();
        if self.is_external() {
            return Outcome { status, text: self.describe_agent_turn(self.error()) };
        }
        let mut text = match self.error() {
            Some(error) => error.to_owned(),
            None if self.is_between_turns() => self.outputs().latest().unwrap_or_default(),
            None => String::new(),
        };
        if self.has_stopped_at_step_limit() {
            text = format!("[it {}]\n\n{text}", EndReason::AT_STEP_LIMIT);
        }
        Outcome { status, text }
    }

    /// The run as `lev ps` and its `meta.json` show it.
    pub fn summary(&self) -> RunSummary {
        let Status { status, waiting_on } = self.full_status();
        let launch = self.launch();
        let model = self.models().current();
        let is_priced = model.is_some_and(|model| model.price.is_some());
        let final_output = self.outputs().described();
        RunSummary {
            run_id: self.id().clone(),
            agent_name: launch.agent.clone(),
            agent_path: launch.blueprint_file().to_owned(),
            model: model.map(ModelChoice::name),
            workdir: launch.workdir.clone(),
            project: launch.project.clone(),
            status,
            error: self.error().map(str::to_owned),
            current_stage: self.stage_name().to_owned(),
            stage_index: self.stage_index(),
            num_stages: self.blueprint().stages.len(),
            iteration: self.context().replies(),
            tool_calls: self.calls().count(),
            usage: self.spending().usage(),
            cost_usd: if is_priced { self.spending().cost_usd() } else { None },
            started_at: self.started_at_ms() / 1000,
            updated_at: self.updated_at_ms() / 1000,
            last_progress_at: self.updated_at_ms() / 1000,
            title: self.inbox().task().map(title_of),
            parent_run_id: launch.ancestors.last().cloned(),
            depth: launch.ancestors.len(),
            yolo: self.mode() == RunMode::Yolo,
            tags: launch.tags.clone(),
            sandbox: self.is_confined(),
            budget: if launch.ancestors.is_empty() { self.budget() } else { Budget::default() },
            goal: self.goal_summary().map(Box::new),
            worktree: launch.worktree.clone(),
            landed: self.files().landing().cloned().map(Box::new),
            waiting_on,
            jobs: self.jobs().summaries(),
            machine: None,
            pushed: None,
            flags: RunFlags {
                modified_files: self.calls().modified_files().iter().cloned().collect(),
                empty_output: status == RunStatus::Complete && final_output.is_none(),
                stopped_at_step_limit: self.has_stopped_at_step_limit(),
                produced_output: self.outputs().is_submitted(),
                unverified: self.external().is_unverified(),
                ..self.stages().flags().clone()
            },
            final_output,
        }
    }
}
