//! A run seen from outside.

use std::sync::Arc;

use lev_protocol::{
    Budget, EndReason, InteractionKind, RunFlags, RunMode, RunStatus, RunSummary, WaitReason, Waiting, text::title_of,
};

use crate::run::{Hold, Phase};
use crate::{ModelChoice, Outcome, Outputs, Run};

impl Run {
    pub fn status(&self) -> (RunStatus, Option<Waiting>) {
        if let Some(Hold::Paused(waiting)) = &self.hold {
            return (RunStatus::Paused, waiting.clone());
        }
        if let Some(request) = self.open_request() {
            let reason = match request.kind {
                _ if request.is_checkpoint() => WaitReason::InteractionPoint,
                InteractionKind::ToolApproval => WaitReason::ToolApproval,
                InteractionKind::ClientTool => WaitReason::ClientTool,
                _ => WaitReason::UserPrompt,
            };
            return (RunStatus::WaitingInput, Some(reason.into()));
        }
        if let Some(reason) = self.crew.as_ref().and_then(crate::children::Crew::wait_reason) {
            return (RunStatus::WaitingInput, Some(reason.into()));
        }
        if let Some(outage) = &self.turn.outage {
            let waiting = Waiting { reason: WaitReason::Provider, detail: Some(outage.why.clone()), limit: None };
            return (RunStatus::Running, Some(waiting));
        }
        let status = match &self.phase {
            Phase::Idle => RunStatus::Starting,
            Phase::Ready { .. } | Phase::Calling { .. } | Phase::Tools(_) | Phase::Replied(_) => RunStatus::Running,
            Phase::Checkpoint(_) => RunStatus::WaitingInput,
            Phase::Ended(ending) => ending.reason.status(),
        };
        (status, None)
    }

    /// The first message.
    pub fn task(&self) -> Arc<str> {
        self.task.clone().unwrap_or_default()
    }

    /// What its parent is told.
    pub fn outcome(&self) -> Outcome {
        let error = if let Phase::Ended(ending) = &self.phase { ending.error.clone() } else { None };
        if self.via().is_some() {
            return Outcome { status: self.status().0, text: self.guest_report(error) };
        }
        let result = self.outputs.latest().filter(|_| self.is_between_turns());
        let mut text = error.or(result).unwrap_or_default();
        if self.has_stopped_at_step_limit() {
            text = format!("[it {}]\n\n{text}", EndReason::AT_STEP_LIMIT);
        }
        Outcome { status: self.status().0, text }
    }

    fn has_stopped_at_step_limit(&self) -> bool {
        matches!(&self.phase, Phase::Ended(ending) if ending.reason == EndReason::MaxIterations)
    }

    pub fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    pub fn summary(&self) -> RunSummary {
        let (status, waiting_on) = self.status();
        let error = if let Phase::Ended(ending) = &self.phase { ending.error.clone() } else { None };
        let final_output = self.outputs.described();
        RunSummary {
            run_id: self.id.clone(),
            agent_name: self.launch.agent.clone(),
            agent_path: self.launch.origin.clone(),
            model: self.model.as_ref().map(ModelChoice::name),
            workdir: self.launch.workdir.clone(),
            status,
            error,
            current_stage: self.stage_name().to_owned(),
            stage_index: self.stage_index,
            num_stages: self.blueprint.stages.len(),
            iteration: self.replies,
            tool_calls: self.calls,
            usage: self.usage,
            cost_usd: self.cost_usd.filter(|_| self.model().is_some_and(|model| model.price.is_some())),
            started_at: self.started_at_ms / 1000,
            updated_at: self.updated_at_ms / 1000,
            last_progress_at: self.updated_at_ms / 1000,
            title: self.task.as_deref().map(title_of),
            parent_run_id: self.launch.ancestors.last().cloned(),
            depth: self.launch.ancestors.len(),
            yolo: self.mode == RunMode::Yolo,
            tags: self.launch.tags.clone(),
            sandbox: self.is_confined(),
            budget: if self.launch.ancestors.is_empty() { self.budget } else { Budget::default() },
            worktree: self.launch.worktree.clone(),
            waiting_on,
            flags: RunFlags {
                modified_files: self.modified_files.iter().cloned().collect(),
                empty_output: status == RunStatus::Complete && final_output.is_none(),
                stopped_at_step_limit: self.has_stopped_at_step_limit(),
                produced_output: self.outputs.is_submitted(),
                ..self.flags.clone()
            },
            final_output,
        }
    }
}
