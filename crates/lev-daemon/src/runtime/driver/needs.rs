//! Gives a run what it needs in order to go on.
//!
//! Invariant: nothing here has an effect outside the run, except on what the journal already shows.

use std::time::Duration;

use lev_blueprint::Seed;
use lev_core::{Input, Need, Review, Run, Trigger};
use lev_protocol::{CallId, Env, Error, ErrorCode, JobName, Limit, RunId};

use super::{Driver, STORAGE_RETRY, unless_cancelled};
use crate::execute::in_flight::KeptPermit;
use crate::execute::{
    children, definitions, environment, hooks, jobs, mcp, rules, sandbox, seeds, tools, trust, turn_setup,
};
use crate::runtime::message::Command;
use crate::services::Services;
use crate::services::backoff::Advice;
use crate::services::clock::now_ms;
use crate::services::limiter::Resource;
use crate::spawn;
use crate::spawn::children::NewChildren;

/// A run that another's failure holds back for longer than this says so.
const NOTABLE_WAIT_MS: i64 = 3000;

/// What has come of a need.
#[expect(clippy::large_enum_variant, reason = "it is only ever returned, and nearly always given")]
pub(super) enum Supply {
    /// The input that meets it.
    Given(Input),
    /// The run has changed, and has to be asked again.
    Changed,
    /// The run waits for a message, such as a permit or the end of a child.
    AwaitMessage,
    /// The run waits until this time.
    AwaitTime { at_ms: i64 },
    /// A message is waiting that may change the need.
    PutOff,
}

impl Driver {
    /// Gives the run all that it needs and that can be had at once. For the rest it queues the run, or sets a timer.
    pub(super) async fn meet_needs(&mut self) {
        let mut wake_at_ms = None;
        self.has_yielded = false;
        self.report_ended_jobs().await;
        if self.transaction.run.consults_rules() {
            Box::pin(self.follow_rules()).await;
        }
        while let Some(need) = self.transaction.advance() {
            // A command that came during a slow step, a pause above all, is handled before anything starts.
            let must_yield = !self.mailbox.is_empty() && self.permits.is_empty();
            let supply = if must_yield { Ok(Supply::PutOff) } else { self.supply(need).await };
            match supply {
                Ok(Supply::Given(input)) => self.transaction.report(input),
                Ok(Supply::Changed) => {}
                Ok(Supply::AwaitMessage) => break,
                Ok(Supply::AwaitTime { at_ms }) => {
                    wake_at_ms = Some(at_ms);
                    break;
                }
                Ok(Supply::PutOff) => {
                    self.has_yielded = true;
                    break;
                }
                Err(error) => {
                    tracing::error!("run {} cannot go on for now: {error}", self.transaction.run.id());
                    wake_at_ms = Some(now_ms() + STORAGE_RETRY.as_millis() as i64);
                    break;
                }
            }
        }
        self.world.services.timers.set(self.transaction.run.id(), wake_at_ms);
    }

    async fn supply(&mut self, need: Need) -> Result<Supply, Error> {
        self.fetch_tracker().await?;
        // The children may need the permit that this run has kept.
        if matches!(need, Need::ChildSpawn | Need::ChildOutcomes { .. }) {
            self.in_flight.kept_permit = None;
        }
        let would_spend = matches!(need, Need::ModelSlot | Need::ChildSpawn | Need::AgentStart);
        if would_spend && let Some((limit, why)) = self.in_flight.limit_reached() {
            return Ok(Supply::Given(Input::OverBudget(limit, why)));
        }

        // The rarer needs are boxed, because every driver would carry their state.
        Ok(match need {
            Need::Time { at_ms } => Supply::AwaitTime { at_ms },
            // Seeds and servers act, so the answer that lets them is stored first.
            Need::TurnSetup if !self.transaction.is_committed() => self.after_the_commit(),
            Need::TurnSetup => Box::pin(self.set_up_turn_again()).await,
            Need::Sandbox => Box::pin(self.describe_sandbox()).await?,
            Need::Environment => Box::pin(self.describe_environment()).await?,
            Need::WorktreeSetup => Box::pin(self.admit_setup()).await?,
            // They are stopped because the turn ends, so what ends it is stored first.
            Need::JobsEnd if !self.transaction.is_committed() => self.after_the_commit(),
            // A set-up command that is still starting reports by itself.
            Need::JobsEnd if !self.in_flight.is_idle() => Supply::AwaitMessage,
            Need::JobsEnd => {
                Box::pin(self.end_jobs()).await;
                Supply::Changed
            }
            Need::ModelSlot => {
                Box::pin(self.follow_mcp_servers()).await;
                // A message that came meanwhile may change the need.
                if self.mailbox.is_empty() || !self.permits.is_empty() {
                    self.admit_model_call()
                } else {
                    Supply::PutOff
                }
            }
            Need::AgentStart => Box::pin(self.admit_external_agent()).await,
            Need::Hooks(trigger) => Box::pin(self.choose_hooks(trigger)).await?,
            Need::Check if !Box::pin(self.prepare_restore_points()).await => Supply::PutOff,
            Need::Check => self.admit_check()?,
            Need::Admission(call) => self.admit_tool_call(call).await?,
            Need::Review(call) => match self.review(call).await {
                Some(review) => Supply::Given(Input::Reviewed { call, review }),
                None => Supply::PutOff,
            },
            Need::ChildSpawn => Box::pin(self.spawn_children()).await,
            Need::ChildOutcomes { cancel } => Box::pin(self.collect_outcomes(cancel)).await?,
        })
    }

    /// Comes back to the need once the transaction is committed.
    fn after_the_commit(&self) -> Supply {
        self.world.wake(self.transaction.run.id());
        Supply::AwaitMessage
    }

    /// Fetches the tree's budget tracker. A run that is alone and has no budget needs none, which spares most runs a
    /// read of the journal.
    async fn fetch_tracker(&mut self) -> Result<(), Error> {
        let run = &self.transaction.run;
        if self.in_flight.tracker.is_none() && (run.is_in_a_tree() || !run.budget().is_empty()) {
            let tracker = self.world.budgets.tracker(&self.world.services.store, run.root()).await?;
            // A call that began before there was a budget has been counted nowhere yet.
            self.transaction.count_uncommitted_usage(&tracker);
            self.in_flight.tracker = Some(tracker);
        }
        Ok(())
    }

    /// Reads the config again, lists the servers' tools, and runs the seeds that have waited for trust.
    async fn set_up_turn_again(&mut self) -> Supply {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let mut warnings = Vec::new();
        let mut seeds = None;
        let set_up = async {
            let caller = self.in_flight.caller_context(&services.store, run).await?;
            let setup = turn_setup::with_fresh_tools(services, run, &caller, &mut warnings).await?;
            if run.has_deferred_seeds() && trust::is_granted(setup.settings.trust.as_ref()) {
                seeds = Some(seeds::load(services, run, None, &caller.env, Seed::acts, &mut warnings).await?);
            }
            Ok::<_, Error>(setup)
        };
        let Some(setup) = unless_cancelled(&self.cancel_pending, set_up).await else { return Supply::PutOff };
        Supply::Given(Input::SetupRenewed { setup: setup.map_err(|error| error.sentence()), seeds, warnings })
    }

    async fn describe_sandbox(&mut self) -> Result<Supply, Error> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let caller = self.in_flight.caller_context(&services.store, run).await?;
        Ok(Supply::Given(Input::SandboxDescribed(sandbox::describe(services, run, &caller.env).await?)))
    }

    async fn describe_environment(&mut self) -> Result<Supply, Error> {
        let run = &self.transaction.run;
        let caller = self.in_flight.caller_context(&self.world.services.store, run).await.unwrap_or_default();
        Ok(match unless_cancelled(&self.cancel_pending, environment::describe(run, &caller.env)).await {
            Some(environment) => Supply::Given(Input::EnvironmentDescribed(environment?)),
            None => Supply::PutOff,
        })
    }

    /// Tells the run if its rules have changed. While they cannot be read, it keeps those that it has.
    async fn follow_rules(&mut self) {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let caller = self.in_flight.caller_context(&services.store, run).await.unwrap_or_default();
        match rules::ruleset(services, run, &caller.env).await {
            Ok(ruleset) => {
                for warning in rules::untold(run, &run.ruleset().warnings, &ruleset.warnings) {
                    self.transaction.report(Input::Notice(warning));
                }
                self.transaction.report(Input::RulesRead(ruleset));
            }
            Err(error) => tracing::warn!("cannot read the rules of run {}: {error}", run.id()),
        }
    }

    async fn choose_hooks(&mut self, trigger: Trigger) -> Result<Supply, Error> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let caller = self.in_flight.caller_context(&services.store, run).await?;
        Ok(Supply::Given(hooks::choose(services, run, &caller.env, trigger).await?))
    }

    /// Works out what a tool call would do. `None` if a cancel came first.
    async fn review(&mut self, call: CallId) -> Option<Review> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let caller = self.in_flight.caller_context(&services.store, run).await.unwrap_or_default();
        let review = Box::pin(review_call(services, run, &caller.env, call));
        unless_cancelled(&self.cancel_pending, review).await
    }

    async fn admit_tool_call(&mut self, call: CallId) -> Result<Supply, Error> {
        // The file may have changed while a person looked at its diff.
        if let Some(approved) = self.transaction.run.clearance(call).and_then(|clearance| clearance.stamp) {
            match self.review(call).await {
                None => return Ok(Supply::PutOff),
                Some(Review::Action(action)) if action.stamp.as_ref() == Some(&approved) => {}
                Some(review) => return Ok(Supply::Given(Input::Reviewed { call, review })),
            }
        }
        if self.transaction.run.may_be_denied_since(call) {
            match self.review(call).await {
                None => return Ok(Supply::PutOff),
                Some(Review::Action(action)) if self.transaction.run.is_denied_by_rule(&action) => {
                    return Ok(Supply::Given(Input::Reviewed { call, review: Review::Action(action) }));
                }
                Some(_) => {}
            }
        }
        if self.transaction.run.will_need_whole_folder(call) && !Box::pin(self.prepare_restore_points()).await {
            return Ok(Supply::PutOff);
        }
        if let Some(resource) = Resource::of_call(&self.transaction.run, call)
            && !self.hold_permit(resource)
        {
            return Ok(Supply::AwaitMessage);
        }
        let run = &self.transaction.run;
        if run.runs_as_job(call) {
            jobs::reserve(&self.world.services, run.id(), JobName::Call(call), None)?;
        }
        Ok(Supply::Given(Input::CallAdmitted { call }))
    }

    /// Lets the goal's check start once there is room. It costs only time, so no other limit of the budget holds it
    /// back.
    fn admit_check(&mut self) -> Result<Supply, Error> {
        let time_left = self.in_flight.tracker.as_ref().and_then(|tracker| tracker.time_left());
        if time_left == Some(Duration::ZERO)
            && let Some((limit, why)) = self.in_flight.limit_reached()
        {
            return Ok(Supply::Given(Input::OverBudget(limit, why)));
        }
        if !self.hold_permit(Resource::of_commands(&self.transaction.run)) {
            return Ok(Supply::AwaitMessage);
        }
        let run = &self.transaction.run;
        jobs::reserve(&self.world.services, run.id(), run.next_check_job(), None)?;
        Ok(Supply::Given(Input::CheckAdmitted))
    }

    /// Holds the run's servers for its turn, and tells the run if their tools have changed. A cancel cuts it short.
    async fn follow_mcp_servers(&mut self) {
        let services = &self.world.services;
        let run = &self.transaction.run;
        // The model call that follows reports an environment that cannot be read.
        let Ok(caller) = self.in_flight.caller_context(&services.store, run).await else { return };
        let mut warnings = Vec::new();
        let changed = unless_cancelled(&self.cancel_pending, mcp::changed_tools(services, run, &caller, &mut warnings));
        if let Some(listing) = changed.await.flatten() {
            self.transaction.report(Input::McpChanged(listing));
            for warning in warnings {
                self.transaction.report(Input::Notice(warning));
            }
        }
    }

    fn admit_model_call(&mut self) -> Supply {
        let run = &self.transaction.run;
        // A limit on cost may have been set after this run began.
        if let Err(error) = run.check_prices(self.in_flight.budget(), run.called_model()) {
            return Supply::Given(Input::OverBudget(Limit::Cost, error.message));
        }
        let advice = match run.called_model() {
            Some(model) => self.world.services.backoff.advise(model, run.failover()),
            None => Advice::Call,
        };
        match advice {
            Advice::Wait { until_ms, why } => self.wait_for_provider(until_ms, &why),
            Advice::FailOver { why } => Supply::Given(Input::ModelDown(why)),
            Advice::Call => {
                if !self.hold_permit(Resource::of_model(run)) {
                    return Supply::AwaitMessage;
                }
                Supply::Given(Input::ModelSlotGranted { tool_bytes: definitions::size_in_bytes(&self.transaction.run) })
            }
        }
    }

    fn wait_for_provider(&mut self, until_ms: i64, why: &str) -> Supply {
        let now = now_ms();
        let is_new_wait = self.world.services.timers.due_at_ms(self.transaction.run.id()) != Some(until_ms);
        if is_new_wait && until_ms - now > NOTABLE_WAIT_MS {
            let text = format!("waiting {} s, with the provider's other runs: {why}", (until_ms - now) / 1000);
            self.transaction.report(Input::Notice(text));
        }
        Supply::AwaitTime { at_ms: until_ms }
    }

    /// Returns whether the driver now holds a permit for the resource. If not, the run is queued for one.
    pub(super) fn hold_permit(&mut self, resource: Resource) -> bool {
        // A kept permit for anything else is given up here.
        if let Some(KeptPermit { permit, .. }) = self.in_flight.kept_permit.take()
            && permit.is_for(&resource)
        {
            self.permits.push(permit);
        }
        if self.permits.iter().any(|permit| permit.is_for(&resource)) {
            return true;
        }
        let Some(permit) = self.world.limiter.acquire(resource, self.transaction.run.id()) else { return false };
        self.permits.push(permit);
        true
    }

    /// Builds the children that the run asks for. They are stored in the same commit as its record of them.
    async fn spawn_children(&mut self) -> Supply {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let budget = self.in_flight.budget();
        let build = async {
            let caller = self.in_flight.caller_context(&services.store, run).await?;
            spawn::children::build(services, run, budget, caller).await
        };
        match unless_cancelled(&self.cancel_pending, build).await {
            None => Supply::PutOff,
            Some(Ok(NewChildren { first_events, warnings })) => {
                let ids = first_events.iter().map(|child| child.summary.run_id.clone()).collect();
                self.transaction.new_children.extend(first_events);
                Supply::Given(Input::ChildrenSpawned(Ok(ids), warnings))
            }
            Some(Err(error)) => Supply::Given(Input::ChildrenSpawned(Err(error.sentence()), Vec::new())),
        }
    }

    /// Tells the run which of the children that it waits for have ended. With `cancel_rest`, it ends them all first.
    async fn collect_outcomes(&mut self, cancel_rest: bool) -> Result<Supply, Error> {
        if cancel_rest && !self.transaction.is_committed() {
            // Their end follows from a sibling's failure, so that is stored first.
            return Ok(self.after_the_commit());
        }
        let is_stored = |id: &&RunId| self.transaction.new_children.iter().all(|child| child.summary.run_id != **id);
        let awaited: Vec<_> = self.transaction.run.children().awaited().filter(is_stored).cloned().collect();
        if cancel_rest {
            for child in &awaited {
                if let Err(error) = self.world.execute_on_tree(child, Command::Cancel).await
                    && error.code != ErrorCode::NotFound
                {
                    return Err(error);
                }
            }
        }

        let services = &self.world.services;
        let outcomes = children::outcomes(&services.store, &services.runs, awaited).await?;
        if !outcomes.is_empty() {
            for outcome in outcomes {
                self.transaction.report(outcome);
            }
            return Ok(Supply::Changed);
        }
        Ok(match self.in_flight.limit_reached() {
            // Its children will pause, and whoever watches the root must see why it waits.
            Some((limit, why)) => Supply::Given(Input::OverBudget(limit, why)),
            None => Supply::AwaitMessage,
        })
    }
}

/// A call of `delegate` is reviewed by building the child that it would start.
async fn review_call(services: &Services, run: &Run, env: &Env, call: CallId) -> Review {
    match run.delegation(call) {
        Some(wanted) => spawn::delegation::review(services, run, env, call, wanted).await,
        None => tools::review(services, run, env, call).await,
    }
}
