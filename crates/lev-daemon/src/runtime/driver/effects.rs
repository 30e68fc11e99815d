//! Starts and stops what a commit calls for.
//!
//! Invariant: this is the only place where a model call, a tool call or an external agent starts, and it runs only after
//! the commit that records the start.

use std::sync::Arc;

use lev_core::{Event, Hosted};
use lev_protocol::{Interaction, Settlement};
use lev_store::Append;

use super::Driver;
use crate::execute::external::process::AgentProcess;
use crate::runtime::trust;
use crate::services::bus::ReplyAttempt;
use crate::services::limiter::{Permit, Resource};

impl Driver {
    /// `commit` holds the run's own events, and then the first events of its new children.
    pub(super) async fn act(&mut self, commit: &[Append]) {
        let Some((own, children)) = commit.split_first() else { return };
        for child in children {
            self.world.services.timers.set(&child.summary.run_id, child.wake_at_ms);
        }
        for (_, event) in &own.events {
            self.act_on(event).await;
        }
        for (_, event) in &own.events {
            self.act_for_external_agent(event);
        }
        if let Some(agent) = &mut self.in_flight.agent {
            agent.follow(&self.transaction.run);
        }
        self.permits.clear();
    }

    /// Does what one committed event calls for. Most call for nothing.
    async fn act_on(&mut self, event: &Event) {
        let run = &self.transaction.run;
        let world = &self.world;
        if let Event::ReplyStarted { message, attempt, .. } = event
            && run.via().is_none()
        {
            let permit = take_permit(&mut self.permits, &Resource::of_model(run));
            let attempt = ReplyAttempt { message: *message, attempt: *attempt };
            self.in_flight.call_model(&world.services, run, attempt, permit).await;
        } else if let Event::CallStarted { call, .. } = event {
            let permit = Resource::of_call(run, *call).and_then(|resource| take_permit(&mut self.permits, &resource));
            self.in_flight.call_tool(&world.services, &world.child_control, run, *call, permit).await;
        } else if let Event::RequestSettled { settlement: Settlement::Answered { by, .. }, call, .. } = event {
            let is_about_trust = *call == Interaction::NO_CALL && run.needs_opening();
            if is_about_trust {
                self.remember_trust_answer(by).await;
            }
        } else if let Event::CancelRequested = event {
            self.in_flight.stop();
        } else if let Event::TurnEnded { .. } | Event::Paused { limit: Some(_), .. } = event {
            self.wake_parent();
        }
    }

    /// Does what one committed event calls for in a run of an external agent.
    fn act_for_external_agent(&mut self, event: &Event) {
        if let Event::Hosted(Hosted::Started { .. }) = event {
            self.start_external_agent();
        } else if let Event::Hosted(Hosted::Answered { ask, refusal }) = event
            && let Some(agent) = &self.in_flight.agent
        {
            agent.answer(ask.clone(), refusal.clone());
        }
    }

    fn start_external_agent(&mut self) {
        let permit = take_permit(&mut self.permits, &Resource::of_commands(&self.transaction.run));
        let supervisors = Arc::clone(&self.world.services.supervisors);
        let tracker = self.in_flight.tracker.clone();
        let turn = self.in_flight.next_agent_turn.take();
        self.in_flight.agent = turn.map(|turn| AgentProcess::start(supervisors, turn, permit, tracker));
    }

    async fn remember_trust_answer(&self, by: &str) {
        let run = &self.transaction.run;
        if let Err(error) = trust::remember_answer(&self.world, run, by).await {
            tracing::warn!("cannot remember the answer about {}: {error}", run.launch().origin);
        }
    }

    fn wake_parent(&self) {
        if let Some(parent) = self.transaction.run.launch().ancestors.last() {
            self.world.wake(parent);
        }
    }
}

fn take_permit(permits: &mut Vec<Permit>, resource: &Resource) -> Option<Permit> {
    let position = permits.iter().position(|permit| permit.is_for(resource))?;
    Some(permits.remove(position))
}
