//! Steers an external agent while it works on one turn.
//!
//! Invariant: it reports exactly one end, and dropping it stops the agent.

use std::sync::Arc;
use std::time::Duration;

use lev_core::{AgentAccess, AgentProgress, AgentReport, Run};
use lev_delegate::{PlacedReport, TurnCommand};
use lev_process::Job;
use lev_protocol::{JobName, RunStatus};
use tokio::sync::mpsc;

use super::PreparedTurn;
use crate::services::Services;
use crate::services::budgets::{BudgetTracker, ClockGuard};
use crate::services::limiter::Permit;

/// Reports that may wait to be stored. Beyond this the agent's output is not read.
const MAX_REPORTS: usize = 16;

/// A handle on the process of an external agent, for the length of one turn.
pub(crate) struct AgentProcess {
    /// Holds at most an answer for each open question, a freeze or a thaw for each commit, and a halt.
    commands: mpsc::UnboundedSender<TurnCommand>,
    reports: mpsc::Receiver<PlacedReport>,
    /// What the agent was allowed when it started.
    access: AgentAccess,
    is_confined: bool,
    is_halted: bool,
    /// It is unknown at first, because an earlier daemon may have frozen the agent.
    is_frozen: Option<bool>,
    tracker: Option<Arc<BudgetTracker>>,
    /// Set while the agent works, and not while it waits for a person.
    clock: Option<ClockGuard>,
    permit: Option<Permit>,
}

impl AgentProcess {
    /// Starts the job that is reserved for the run's agent, or goes on with it if it has started.
    pub fn start(
        services: Arc<Services>,
        run: &Run,
        prepared: Result<PreparedTurn, String>,
        permit: Option<Permit>,
        tracker: Option<Arc<BudgetTracker>>,
    ) -> Self {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (report_sender, reports) = mpsc::channel(MAX_REPORTS);
        let turn = prepared.as_ref().ok().map(|prepared| &prepared.turn);
        let process = Self {
            commands,
            reports,
            access: turn.map_or(run.agent_access(), |turn| turn.options.access),
            is_confined: turn.is_none_or(|turn| turn.command.confinement.is_some()),
            is_halted: false,
            is_frozen: None,
            tracker,
            clock: None,
            permit,
        };
        let name = run.external().job().unwrap_or(run.external().next_job());
        let progress = run.external().progress().clone();
        tokio::spawn(async move {
            let taken = take_turn(&services, name, prepared, progress, command_receiver, report_sender.clone());
            if let Err(why) = taken.await {
                let _ = report_sender.send(unplaced(AgentReport::Ended(Err(why)))).await;
            }
        });
        process
    }

    /// Waits for the agent's next report, or for the run's time limit. It is safe to cancel.
    pub async fn next_report(&mut self) -> PlacedReport {
        let report = match self.time_left() {
            Some(Duration::ZERO) => return unplaced(AgentReport::Overtime),
            Some(left) => match tokio::time::timeout(left, self.reports.recv()).await {
                Ok(report) => report,
                Err(_) => return unplaced(AgentReport::Overtime),
            },
            None => self.reports.recv().await,
        };
        report.unwrap_or_else(|| {
            unplaced(AgentReport::Ended(Err("lev broke down during this turn; daemon.log has the details".into())))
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

        let is_paused = run.status() == RunStatus::Paused;
        if self.is_frozen.replace(is_paused) != Some(is_paused) {
            let _ = self.commands.send(TurnCommand::Freeze(is_paused));
        }

        // A request about a host holds up one connection, and the agent may work on for as long as it is open.
        if is_paused || run.external().waits_for_person() {
            // A person may take hours, for which neither the budget nor other runs should pay.
            self.clock = None;
            self.permit = None;
        } else if self.clock.is_none() {
            self.clock = self.tracker.as_ref().map(BudgetTracker::start_clock);
        }
    }
}

fn unplaced(report: AgentReport) -> PlacedReport {
    PlacedReport { report, position: None }
}

/// An error says why the agent has not started. It has then reported nothing.
async fn take_turn(
    services: &Services,
    name: JobName,
    prepared: Result<PreparedTurn, String>,
    progress: AgentProgress,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
    reports: mpsc::Sender<PlacedReport>,
) -> Result<(), String> {
    let prepared = prepared?;
    let job = job_of(services, name, &prepared).await?;
    prepared.turn.run(job, progress, commands, reports).await;
    Ok(())
}

async fn job_of(services: &Services, name: JobName, prepared: &PreparedTurn) -> Result<Job, String> {
    let PreparedTurn { turn, cell } = prepared;
    let cannot_start = |why: String| format!("cannot start {}: {why}", turn.adapter.name);
    let mut entered = None;
    if let Some(order) = cell {
        entered = Some(services.cells.enter(order.clone()).await);
    }
    if let Some(job) = services.supervisors.job(&turn.run, name) {
        return Ok(job);
    }

    let mut command = turn.command.clone();
    if let Some(entered) = entered {
        command.confinement = Some(Box::new(entered.map_err(cannot_start)?));
    }
    services.supervisors.start_job(&turn.run, name, command).await.map_err(|error| cannot_start(error.to_string()))
}
