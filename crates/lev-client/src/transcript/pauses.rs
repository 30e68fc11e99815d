//! Tells which pauses wait for a person, and words them.

use std::collections::HashSet;

use lev_protocol::{RunId, RunStatus, WaitReason, Waiting};

use super::milestones::time_of_next_try;

/// A pause that lev has made itself, as at a budget. Unlike one that the user asked for, it is news to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForcedPause {
    pub run: RunId,
    pub waiting: Waiting,
}

impl ForcedPause {
    /// The pause of a run with this status, if it is in one.
    pub fn of(run: &RunId, status: RunStatus, waiting_on: Option<&Waiting>) -> Option<Self> {
        if status != RunStatus::Paused {
            return None;
        }
        Some(Self { run: run.clone(), waiting: waiting_on?.clone() })
    }

    /// Keeps one pause for each decision. A budget is a whole tree's, so the first of its pauses stands for all.
    pub fn distinct(pauses: Vec<Self>, root_of: impl Fn(&RunId) -> RunId) -> Vec<Self> {
        let mut roots_at_budget = HashSet::new();
        let mut kept = Vec::new();
        for pause in pauses {
            if !pause.is_at_budget() || roots_at_budget.insert(root_of(&pause.run)) {
                kept.push(pause);
            }
        }
        kept
    }

    pub fn is_at_budget(&self) -> bool {
        self.waiting.reason == WaitReason::Budget
    }

    /// What has happened, as words that follow a name for the run.
    pub fn cause(&self) -> &'static str {
        match self.waiting.reason {
            WaitReason::Budget => "has reached its budget",
            WaitReason::NeedsSetup => "needs set-up",
            WaitReason::Provider => "has given up on its provider",
            WaitReason::Repetition => "keeps making the same call",
            WaitReason::Restored => "was restored from a backup",
            WaitReason::UsageLimit => "has to wait",
            WaitReason::Machine => "waits for a machine",
            WaitReason::ToolApproval
            | WaitReason::InteractionPoint
            | WaitReason::FanOutWorkers
            | WaitReason::Children
            | WaitReason::ClientTool
            | WaitReason::UserPrompt => "is paused",
        }
    }

    /// The cause with its details.
    pub fn explanation(&self) -> String {
        match (&self.waiting.detail, time_of_next_try(&self.waiting)) {
            (Some(detail), Some(time)) => format!("{}: {detail}, {time}", self.cause()),
            (Some(detail), None) => format!("{}: {detail}", self.cause()),
            (None, _) => self.cause().to_owned(),
        }
    }

    /// The command line that lets the run go on.
    pub fn respond_line(&self) -> String {
        let flag = match self.waiting.limit {
            Some(limit) => limit.flag(),
            None => "--resume",
        };
        format!("lev respond {} {flag}", self.run)
    }
}
