//! The driver's part in a run whose turns an external agent takes: preparing a turn, and taking the agent's reports.

use std::sync::Arc;

use lev_core::{AgentReport, AgentStart, Input};
use lev_models::ReplyDelta;
use lev_protocol::{Error, Limit, RunId};

use super::Driver;
use super::needs::Supply;
use crate::execute::{external, secrets};
use crate::services::bus::ReplyAttempt;
use crate::services::limiter::Resource;
use crate::services::takeovers::TakeoverState;
use crate::services::threads::blocking;
use crate::spawn::delegation;

impl Driver {
    /// Prepares the agent's turn, once the budget, a takeover and the limiter allow it.
    pub(super) async fn admit_external_agent(&mut self) -> Supply {
        let run = &self.transaction.run;
        if let Err(error) = run.check_prices(self.in_flight.budget(), run.models().current()) {
            return Supply::Given(Input::OverBudget(Limit::Cost, error.message));
        }

        let world = Arc::clone(&self.world);
        // A message and not a timer, because this driver is about to clear the run's timer.
        let wake = move |run: &RunId| {
            world.wake(run);
        };
        match self.world.takeovers.watch(run.id(), wake) {
            TakeoverState::Free => {}
            TakeoverState::NewlyTaken => {
                let text = "the conversation is taken over, so this turn waits until `lev takeover` exits";
                return Supply::Given(Input::Notice(text.into()));
            }
            TakeoverState::StillTaken => return Supply::AwaitMessage,
        }

        if !self.hold_permit(Resource::of_commands(run)) {
            return Supply::AwaitMessage;
        }
        // A delegate's worktree is only made with its first turn.
        if self.transaction.run.covered_folder().exists() && !self.prepare_restore_points().await {
            return Supply::PutOff;
        }
        let start = self.prepare_agent_turn().await;
        Supply::Given(Input::AgentPrepared(start.map_err(|error| error.sentence())))
    }

    async fn prepare_agent_turn(&mut self) -> Result<AgentStart, Error> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        // A limit may be set during the turn, in which the run needs nothing that would fetch a tracker.
        self.in_flight.tracker = Some(self.world.budgets.tracker(&services.store, run.root()).await?);

        let caller = self.in_flight.caller_context(&services.store, run).await?;
        delegation::create_worktree(run, &caller.env).await?;
        let (prepared, start) = external::prepare_turn(services, run, &caller.env).await?;
        prepared.reserve(services, run.external().next_job())?;
        self.in_flight.next_agent_turn = Some(prepared);
        Ok(start)
    }

    /// Does the daemon's part for one report of the agent, and then gives it to the run.
    pub(super) async fn handle_agent_report(&mut self, mut report: AgentReport) {
        match &mut report {
            AgentReport::Text(_) | AgentReport::Thinking(_) => return self.show_delta(report).await,
            AgentReport::Asked { call, .. } => {
                let workspace = self.world.services.workspaces.of(&self.transaction.run);
                let mut reviewed = call.clone();
                let review = blocking(move || {
                    lev_tools::review_external_call(&workspace, &mut reviewed);
                    reviewed
                });
                match review.await {
                    Ok(reviewed) => *call = reviewed,
                    Err(error) => {
                        if let Some(agent) = &mut self.in_flight.agent {
                            agent.halt(error.sentence());
                        }
                        return;
                    }
                }
            }
            AgentReport::Used { usage, cost_usd, .. } => {
                if let Some(tracker) = &self.in_flight.tracker {
                    tracker.add_usage(*usage, *cost_usd);
                }
            }
            AgentReport::Returned { result, .. } => {
                let services = &self.world.services;
                let caller = self.in_flight.caller_context(&services.store, &self.transaction.run).await;
                secrets::of(&services.config, &caller.unwrap_or_default().env).mask(&mut result.text);
                self.report_cell_notes().await;
                // After a result the agent calls its model again, which is where any run pauses at a limit.
                self.pause_if_over_budget();
            }
            AgentReport::Overtime => self.pause_if_over_budget(),
            AgentReport::OutOfMoney(error) => {
                self.in_flight.agent = None;
                // Unless the run pauses, it would start the agent again and again.
                if self.in_flight.limit_reached().is_none() {
                    report = AgentReport::Ended(Err(std::mem::take(error)));
                }
            }
            AgentReport::Ended(_) | AgentReport::AtUsageLimit(_) => self.report_cell_notes().await,
            AgentReport::Session(_)
            | AgentReport::Said { .. }
            | AgentReport::Called(_)
            | AgentReport::Plan(_)
            | AgentReport::Notice(_)
            | AgentReport::Unverified => {}
        }
        self.report_and_step(Input::AgentReported(report)).await;
    }

    fn pause_if_over_budget(&mut self) {
        if let Some((limit, why)) = self.in_flight.limit_reached() {
            self.transaction.report(Input::OverBudget(limit, why));
        }
    }

    /// Publishes a piece of the agent's text or thinking, once the start of its reply is committed.
    async fn show_delta(&mut self, report: AgentReport) {
        if self.transaction.run.external().reply().is_none() {
            self.report_and_step(Input::AgentReported(report.clone())).await;
        }
        let run = &self.transaction.run;
        let Some(message) = run.external().reply() else { return };
        let attempt = ReplyAttempt { message, attempt: 1 };
        if let AgentReport::Text(text) = &report {
            self.world.services.bus.publish_delta(run.id(), attempt, ReplyDelta::Text(text));
        } else if let AgentReport::Thinking(text) = &report {
            self.world.services.bus.publish_delta(run.id(), attempt, ReplyDelta::Thinking(text));
        }
    }
}
