//! Carries out the effects of a commit.
//!
//! Invariant: this is the only place where a model call, a tool call or an external agent starts, and it runs only
//! after the commit that records the start.

use std::sync::Arc;

use lev_config::ConfigFile;
use lev_core::{Effect, TrustAnswer};
use lev_protocol::{Error, Host};
use lev_store::Append;

use super::Driver;
use crate::execute::children::ChildCall;
use crate::execute::external::PreparedTurn;
use crate::execute::external::process::AgentProcess;
use crate::execute::rules;
use crate::runtime::trust;
use crate::services::bus::ReplyAttempt;
use crate::services::limiter::{Permit, Resource};
use crate::services::threads::blocking;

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
        if self.transaction.run.is_between_turns() {
            self.world.services.mcp.release(self.transaction.run.id());
        }
        self.permits.clear();
        self.follow_jobs().await;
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
            Effect::ResumeCall { call } => {
                let permit = Resource::of_call(run, call).map(|resource| self.world.limiter.acquire_at_once(resource));
                self.in_flight.tracker = self.world.budgets.tracker(&services.store, run.root()).await.ok();
                self.in_flight.call_tool(services, run, call, permit).await;
            }
            Effect::StartSetup => {
                let permit = take_permit(&mut self.permits, &Resource::of_commands(run));
                self.in_flight.start_setup(services, run, permit).await;
            }
            Effect::SaveHost(host) => {
                if let Err(error) = self.save_host(host.clone()).await {
                    tracing::warn!("cannot add {host} to the config: {error}");
                }
            }
            Effect::SaveGrants(grants) => {
                if let Err(error) = rules::save_grants(services, run, grants).await {
                    tracing::warn!("cannot save an approval of run {}: {error}", run.id());
                }
            }
            Effect::RunHooks => self.in_flight.run_hooks(services, run).await,
            Effect::RunCheck => Box::pin(self.run_check()).await,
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
            Effect::ResumeAgent => Box::pin(self.resume_external_agent()).await,
            Effect::AnswerAgent { ask, refusal } => {
                if let Some(agent) = &self.in_flight.agent {
                    agent.answer(ask, refusal);
                }
            }
        }
    }

    /// Starts the check that the journal shows as started, or goes on with an earlier daemon's.
    async fn run_check(&mut self) {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let resource = Resource::of_commands(run);
        let held = take_permit(&mut self.permits, &resource);
        let permit = held.unwrap_or_else(|| self.world.limiter.acquire_at_once(resource));
        // A limit may be set while the check runs, in which time the run needs nothing that would fetch a tracker.
        self.in_flight.tracker = self.world.budgets.tracker(&services.store, run.root()).await.ok();
        self.in_flight.run_check(services, run, Some(permit)).await;
    }

    fn start_external_agent(&mut self) {
        let permit = take_permit(&mut self.permits, &Resource::of_commands(&self.transaction.run));
        let prepared = self.in_flight.next_agent_turn.take().ok_or_else(|| "the turn was not prepared".to_owned());
        self.follow_external_agent(prepared, permit);
    }

    async fn resume_external_agent(&mut self) {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let Some(name) = run.external().job() else { return };
        let caller = self.in_flight.caller_context(&services.store, run).await.unwrap_or_default();
        let prepared = PreparedTurn::reserved(services, run, name, &caller.env).map_err(|error| {
            format!(
                "lev cannot go on with the turn ({error}), so the agent may have done all, part or none of the task"
            )
        });
        let permit = self.world.limiter.acquire_at_once(Resource::of_commands(run));
        self.in_flight.tracker = self.world.budgets.tracker(&services.store, run.root()).await.ok();
        self.follow_external_agent(prepared, Some(permit));
    }

    fn follow_external_agent(&mut self, prepared: Result<PreparedTurn, String>, permit: Option<Permit>) {
        let services = Arc::clone(&self.world.services);
        let tracker = self.in_flight.tracker.clone();
        self.in_flight.agent = Some(AgentProcess::start(services, &self.transaction.run, prepared, permit, tracker));
    }

    async fn save_host(&self, host: Host) -> Result<(), Error> {
        let home = self.world.services.home.clone();
        let config = self.world.services.config.clone();
        blocking(move || {
            let _lock = ConfigFile::lock(&home)?;
            let mut file = ConfigFile::read(&home)?;
            file.allow_host(&host.into())?;
            file.write()?;
            config.reload();
            Ok(())
        })
        .await?
    }

    async fn remember_trust_answer(&self, answer: TrustAnswer, by: String) {
        let run = &self.transaction.run;
        let send = |run, command| self.world.send_command(&run, command);
        if let Err(error) = trust::remember_answer(&self.world.services.store, answer, by, send).await {
            tracing::warn!("cannot remember the answer about {}: {error}", run.launch().blueprint_file());
        }
    }
}

fn take_permit(permits: &mut Vec<Permit>, resource: &Resource) -> Option<Permit> {
    let position = permits.iter().position(|permit| permit.is_for(resource))?;
    Some(permits.remove(position))
}
