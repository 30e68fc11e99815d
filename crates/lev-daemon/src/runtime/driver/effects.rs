//! Carries out the effects of a commit.
//!
//! Invariant: this is the only place where a model call, a tool call or an external agent starts, and it runs only
//! after the commit that records the start.

use std::sync::Arc;

use lev_core::{Effect, TrustAnswer};
use lev_store::Append;

use super::Driver;
use crate::execute::children::ChildCall;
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
        let events = own.events.iter().map(|(_, event)| event);
        for effect in self.transaction.run.effects(events) {
            self.carry_out(effect).await;
        }
        if let Some(agent) = &mut self.in_flight.agent {
            agent.follow(&self.transaction.run);
        }
        self.permits.clear();
    }

    async fn carry_out(&mut self, effect: Effect) {
        let run = &self.transaction.run;
        let services = &self.world.services;
        match effect {
            Effect::CallModel { message, attempt } => {
                let permit = take_permit(&mut self.permits, &Resource::of_model(run));
                self.in_flight.call_model(services, run, ReplyAttempt { message, attempt }, permit).await;
            }
            Effect::CallTool { call } => {
                let resource = Resource::of_call(run, call);
                let permit = resource.and_then(|resource| take_permit(&mut self.permits, &resource));
                self.in_flight.call_tool(services, run, call, permit).await;
            }
            Effect::ContactChild { call, child, request } => {
                let control = Arc::clone(&self.world.child_control);
                let key = format!("{}:{call}", run.id());
                self.in_flight.contact_child(services, run, call, ChildCall { child, request, key, control }).await;
            }
            Effect::StopWork => self.in_flight.stop(),
            Effect::WakeParent(parent) => {
                self.world.wake(&parent);
            }
            Effect::RememberTrust { answer, by } => self.remember_trust_answer(answer, by).await,
            Effect::StartAgent => self.start_external_agent(),
            Effect::AnswerAgent { ask, refusal } => {
                if let Some(agent) = &self.in_flight.agent {
                    agent.answer(ask, refusal);
                }
            }
        }
    }

    fn start_external_agent(&mut self) {
        let permit = take_permit(&mut self.permits, &Resource::of_commands(&self.transaction.run));
        let supervisors = Arc::clone(&self.world.services.supervisors);
        let tracker = self.in_flight.tracker.clone();
        let turn = self.in_flight.next_agent_turn.take();
        self.in_flight.agent = turn.map(|turn| AgentProcess::start(supervisors, turn, permit, tracker));
    }

    async fn remember_trust_answer(&self, answer: TrustAnswer, by: String) {
        let run = &self.transaction.run;
        if let Err(error) = trust::remember_answer(&self.world, run, answer, by).await {
            tracing::warn!("cannot remember the answer about {}: {error}", run.launch().origin);
        }
    }
}

fn take_permit(permits: &mut Vec<Permit>, resource: &Resource) -> Option<Permit> {
    let position = permits.iter().position(|permit| permit.is_for(resource))?;
    Some(permits.remove(position))
}
