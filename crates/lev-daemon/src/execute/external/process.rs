//! Steers an external agent while it works on one turn.
//!
//! Invariant: it reports exactly one end, and dropping it stops the agent.

use std::sync::Arc;
use std::time::Duration;

use lev_core::{AgentAccess, AgentReport, Run};
use lev_delegate::{AgentTurn, TurnCommand};
use lev_process::Supervisors;
use lev_protocol::RunStatus;
use tokio::sync::mpsc;

use crate::services::budgets::{BudgetTracker, ClockGuard};
use crate::services::limiter::Permit;

/// Reports that may wait to be stored. Beyond this the agent's output is not read.
const MAX_REPORTS: usize = 16;

/// A handle on the process of an external agent, for the length of one turn.
pub(crate) struct AgentProcess {
    /// Holds at most an answer for each open question, a freeze or a thaw for each commit, and a halt.
    commands: mpsc::UnboundedSender<TurnCommand>,
    reports: mpsc::Receiver<AgentReport>,
    /// What the agent was allowed when it started.
    access: AgentAccess,
    is_confined: bool,
    is_halted: bool,
    is_frozen: bool,
    tracker: Option<Arc<BudgetTracker>>,
    /// Set while the agent works, and not while it waits for a person.
    clock: Option<ClockGuard>,
    permit: Option<Permit>,
}

impl AgentProcess {
    pub fn start(
        supervisors: Arc<Supervisors>,
        turn: AgentTurn,
        permit: Option<Permit>,
        tracker: Option<Arc<BudgetTracker>>,
    ) -> Self {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (report_sender, reports) = mpsc::channel(MAX_REPORTS);
        let process = Self {
            commands,
            reports,
            access: turn.options.access,
            is_confined: turn.command.confinement.is_some(),
            is_halted: false,
            is_frozen: false,
            tracker,
            clock: None,
            permit,
        };
        tokio::spawn(async move { turn.run(&supervisors, command_receiver, report_sender).await });
        process
    }

    /// Waits for the agent's next report, or for the run's time limit. It is safe to cancel.
    pub async fn next_report(&mut self) -> AgentReport {
        let report = match self.time_left() {
            Some(Duration::ZERO) => return AgentReport::Overtime,
            Some(left) => match tokio::time::timeout(left, self.reports.recv()).await {
                Ok(report) => report,
                Err(_) => return AgentReport::Overtime,
            },
            None => self.reports.recv().await,
        };
        report.unwrap_or_else(|| {
            AgentReport::Ended(Err("lev broke down during this turn; daemon.log has the details".into()))
        })
    }

    fn time_left(&self) -> Option<Duration> {
        if self.clock.is_none() || self.is_halted {
            return None;
        }
        self.tracker.as_ref()?.time_left()
    }

    /// Answers the agent's request for a permission. It is granted unless there is a `refusal`.
    pub fn answer(&self, ask: String, refusal: Option<String>) {
        let _ = self.commands.send(TurnCommand::Answer { ask, refusal });
    }

    pub fn halt(&mut self, why: String) {
        if !self.is_halted {
            self.is_halted = true;
            let _ = self.commands.send(TurnCommand::Halt(why));
        }
    }

    /// Brings the process in line with the run, after each commit. The agent cannot be told of a narrower mode or of a
    /// pause, so it is halted or frozen.
    pub fn follow(&mut self, run: &Run) {
        let is_narrower = run.agent_access() != self.access
            && (self.access == AgentAccess::Full || run.agent_access() == AgentAccess::Plan);
        if is_narrower || (run.is_confined() && !self.is_confined) {
            self.halt("it was stopped because the run's mode changed; another message continues it".into());
        }

        let status = run.status();
        let is_paused = status == RunStatus::Paused;
        if self.is_frozen != is_paused {
            self.is_frozen = is_paused;
            let _ = self.commands.send(TurnCommand::Freeze(is_paused));
        }

        if is_paused || status == RunStatus::WaitingInput {
            // A person may take hours, for which neither the budget nor other runs should pay.
            self.clock = None;
            self.permit = None;
        } else if self.clock.is_none() {
            self.clock = self.tracker.as_ref().map(BudgetTracker::start_clock);
        }
    }
}
