//! Child runs: how they are started, waited for and steered.
//!
//! Invariant: an assignment is used up by the event that records its child, and the two are committed together. So a
//! crash neither loses a child nor starts one twice.

pub(crate) mod delegation;
mod fan_out;
mod launch;
pub(crate) mod task;
pub(crate) mod tools;

use lev_protocol::text::excerpt;
use lev_protocol::{CallId, RunId, WaitReason};
use serde::{Deserialize, Serialize};

use crate::{ChildTask, Outcome};
use task::ChildGroup;

/// How many of its children a model is reminded of when it names one that it does not have.
const LISTED_CHILDREN: usize = 20;

/// The runs that a run has started, and the task that it is waiting on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Children {
    all: Vec<RunId>,
    /// The children whose end the model has not been told.
    unreported: Vec<RunId>,
    /// The task that is under way. There is at most one, because its call holds up the calls after it.
    group: Option<ChildGroup>,
}

impl Children {
    /// Every child, in the order in which they were started.
    pub fn all(&self) -> &[RunId] {
        &self.all
    }

    /// The children that the run is waiting for.
    pub fn awaited(&self) -> impl Iterator<Item = &RunId> {
        self.group.iter().flat_map(ChildGroup::working)
    }

    /// Whether the task under way belongs to this call. The run sees such a call through by itself.
    pub(crate) fn is_task_of(&self, call: CallId) -> bool {
        self.group.as_ref().is_some_and(|group| group.task.call == call)
    }

    pub(crate) fn wait_reason(&self) -> Option<WaitReason> {
        self.group.as_ref()?.wait_reason()
    }

    /// The child that the model means by `id`, which is a whole id or its last part.
    fn find(&self, id: &str) -> Result<RunId, String> {
        if let Some(child) = self.all.iter().find(|child| [child.as_str(), child.tail()].contains(&id.trim())) {
            return Ok(child.clone());
        }
        let recent: Vec<_> = self.all.iter().rev().take(LISTED_CHILDREN).map(RunId::as_str).collect();
        let known = if recent.is_empty() { "none".to_owned() } else { recent.join(", ") };
        Err(format!("`{}` is not an agent that you started; you have: {known}", excerpt(id, 80)))
    }

    pub(crate) fn begin_task(&mut self, task: ChildTask) {
        self.group = Some(ChildGroup::new(task));
    }

    /// Returns the task that was under way.
    pub(crate) fn end_task(&mut self) -> Option<ChildTask> {
        self.group.take().map(|group| group.task)
    }

    pub(crate) fn add(&mut self, child: &RunId, label: &str) {
        self.all.push(child.clone());
        self.unreported.push(child.clone());
        if let Some(group) = &mut self.group {
            group.add(child, label);
        }
    }

    pub(crate) fn record_outcome(&mut self, child: &RunId, outcome: &Outcome) {
        self.unreported.retain(|unreported| unreported != child);
        if let Some(group) = &mut self.group {
            group.record_outcome(child, outcome);
        }
    }

    /// A child has been sent a message, so it has another end to report.
    pub(crate) fn expect_outcome_of(&mut self, child: RunId) {
        if !self.unreported.contains(&child) {
            self.unreported.push(child);
        }
    }
}
