//! Words the course of a run tree in single lines: the root's changes of stage, and its descendants' starts and ends.

use std::collections::HashMap;

use chrono::{DateTime, Local};
use lev_protocol::text::excerpt;
use lev_protocol::{EndReason, EventKind, RunId, RunStatus, Waiting};

const MAX_LABEL_CHARS: usize = 60;
const MAX_STAGE_CHARS: usize = 64;
const MAX_REASON_CHARS: usize = 300;

/// One line on the course of a run tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// The root changes its stage, or a descendant starts or completes.
    Step(String),
    /// A descendant has failed, was cancelled or cannot go on.
    Setback(String),
}

/// Says that a run is paused, why, and what lets it go on.
pub fn paused(run: &RunId, waiting: Option<&Waiting>) -> String {
    let why = match waiting.and_then(|waiting| waiting.detail.as_ref()) {
        Some(detail) => format!(": {detail}"),
        None => String::new(),
    };
    if let Some(time) = waiting.and_then(time_of_next_try) {
        return format!("paused{why}, {time}; `lev resume {run}` tries at once");
    }
    let flag = match waiting.and_then(|waiting| waiting.limit) {
        Some(limit) => format!(" {}", limit.flag()),
        None => String::new(),
    };
    format!("paused{why}; `lev resume {run}{flag}` lets it go on")
}

/// When a run goes on by itself, in local time, such as `at 02:45 on Jan 4`.
pub(super) fn time_of_next_try(waiting: &Waiting) -> Option<String> {
    let time = DateTime::from_timestamp_millis(waiting.until_ms?)?.with_timezone(&Local);
    Some(time.format("at %H:%M on %b %-d").to_string())
}

/// What must be remembered to word the next milestone.
#[derive(Clone, Default)]
pub(super) struct Milestones {
    child_labels: HashMap<RunId, String>,
    stage: Option<String>,
    /// The condition of the edge that the root is taking.
    edge_condition: Option<String>,
}

impl Milestones {
    pub fn has_children(&self) -> bool {
        !self.child_labels.is_empty()
    }

    /// The name holds the last part of the child's id, which is enough for any command.
    pub fn child_name(&self, child: &RunId) -> String {
        match self.child_labels.get(child) {
            Some(label) if !label.is_empty() => format!("child {} ({label})", child.tail()),
            Some(_) | None => format!("child {}", child.tail()),
        }
    }

    pub fn of_root(&mut self, event: &EventKind) -> Option<Milestone> {
        if let EventKind::ChildSpawned { child, label, .. } = event {
            self.introduce(child, label)
        } else if let EventKind::StageLeft { condition, .. } = event {
            self.edge_condition = Some(condition.clone());
            None
        } else if let EventKind::StageEntered { stage, .. } = event {
            self.enter_stage(stage)
        } else {
            None
        }
    }

    pub fn of_child(&mut self, child: &RunId, event: &EventKind) -> Option<Milestone> {
        if let EventKind::ChildSpawned { child: grandchild, label, .. } = event {
            self.introduce(grandchild, label)
        } else if let EventKind::MessageQueued { prompt, .. } = event {
            // A child that an agent's own command started is not announced by its parent.
            self.introduce(child, &prompt.text)
        } else if let EventKind::Completed { status, reason, error } = event {
            Some(self.child_ended(child, *status, *reason, error.as_deref()))
        } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = event
            && let Some(Waiting { detail: Some(why), limit: None, .. }) = waiting_on
        {
            let name = self.child_name(child);
            let why = excerpt(why, MAX_REASON_CHARS);
            Some(Milestone::Setback(format!("{name} is paused: {why}; `lev resume {child}` lets it go on")))
        } else {
            None
        }
    }

    fn introduce(&mut self, child: &RunId, label: &str) -> Option<Milestone> {
        if self.child_labels.contains_key(child) {
            return None;
        }
        self.child_labels.insert(child.clone(), excerpt(label, MAX_LABEL_CHARS));
        Some(Milestone::Step(format!("{} started", self.child_name(child))))
    }

    fn child_ended(&self, child: &RunId, status: RunStatus, reason: EndReason, error: Option<&str>) -> Milestone {
        let name = self.child_name(child);
        if let Some(error) = error {
            Milestone::Setback(format!("{name} failed: {}", excerpt(error, MAX_REASON_CHARS)))
        } else if reason == EndReason::MaxIterations {
            Milestone::Setback(format!("{name} {}", EndReason::AT_STEP_LIMIT))
        } else if status == RunStatus::Complete {
            Milestone::Step(format!("{name} is complete"))
        } else {
            Milestone::Setback(format!("{name} ended: {status}"))
        }
    }

    /// The first stage is no change, so an agent with only one never speaks of stages.
    fn enter_stage(&mut self, stage: &str) -> Option<Milestone> {
        let from = self.stage.replace(stage.to_owned())?;
        let why = match self.edge_condition.take().as_deref() {
            None if from == stage => return None,
            None | Some("always" | "llm_choice") => String::new(),
            Some(condition) => format!(" ({condition})"),
        };
        let from = excerpt(&from, MAX_STAGE_CHARS);
        let to = excerpt(stage, MAX_STAGE_CHARS);
        Some(Milestone::Step(format!("stage: {from} → {to}{why}")))
    }
}
