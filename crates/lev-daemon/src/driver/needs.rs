//! Gives a run what it needs in order to go on.
//!
//! Invariant: nothing here has an effect outside the run, except on what the journal already shows.

use lev_blueprint::Seed;
use lev_core::{Event, Input, Need, Review};
use lev_protocol::{Budget, CallId, Error, ErrorCode, Limit, RunId};

use super::{Driver, Mail, Order, STORAGE_RETRY, unless_cancelled};
use crate::backoff::Advice;
use crate::gates::Gate;
use crate::world::now_ms;
use crate::{family, mcp, opening, seeds, tools, trust};

/// A run that another's failure holds back for longer than this says so.
const NOTABLE_WAIT_MS: i64 = 3000;

/// What has come of a need.
#[expect(clippy::large_enum_variant, reason = "it is only ever returned, and nearly always given")]
pub(super) enum Supply {
    Given(Input),
    /// The run has changed, and has to be asked again.
    Changed,
    /// Mail will come, or an alarm at this time.
    Later(Option<i64>),
    /// Mail is waiting that may change the need.
    PutOff,
}

impl Driver {
    /// Gives the run all that it needs and that can be had at once. For the rest it gets in line, or sets an alarm.
    pub(super) async fn meet_needs(&mut self) {
        let mut alarm = None;
        self.has_yielded = false;
        while let Some(need) = self.draft.proceed() {
            // An order that came during a slow step, a pause above all, is heard before anything starts.
            let is_put_off = !self.incoming.is_empty() && self.slots.is_empty();
            match if is_put_off { Ok(Supply::PutOff) } else { self.supply(need).await } {
                Ok(Supply::Given(input)) => self.draft.report(input),
                Ok(Supply::Changed) => {}
                Ok(Supply::Later(at_ms)) => {
                    alarm = at_ms;
                    break;
                }
                Ok(Supply::PutOff) => {
                    self.has_yielded = true;
                    break;
                }
                Err(error) => {
                    tracing::error!("run {} cannot go on for now: {error}", self.draft.run.id());
                    alarm = Some(now_ms() + STORAGE_RETRY.as_millis() as i64);
                    break;
                }
            }
        }
        self.world.alarms.set(self.draft.run.id(), alarm);
    }

    async fn supply(&mut self, need: Need) -> Result<Supply, Error> {
        self.take_purse().await?;
        self.effects.kept_slot.take_if(|_| matches!(need, Need::Hiring | Need::News { .. }));
        let run = &self.draft.run;
        let spent = || self.effects.purse.as_ref()?.reached(Budget::default());
        if let Some((limit, why)) = matches!(need, Need::ModelSlot | Need::Hiring | Need::Guest).then(spent).flatten() {
            return Ok(Supply::Given(Input::OverBudget(limit, why)));
        }
        Ok(match need {
            Need::Time { at_ms } => Supply::Later(Some(at_ms)),
            // Seeds and servers act, so the word that lets them is stored first.
            Need::Opening if !self.draft.is_committed() => self.after_the_commit(),
            Need::Opening => Box::pin(self.reopen()).await,
            Need::ModelSlot => self.admit_model_call(),
            Need::Guest => Box::pin(self.admit_guest()).await,
            Need::Admission(call) => self.admit_call(call).await,
            Need::Review(call) => match self.review(call).await {
                Some(review) => Supply::Given(Input::Reviewed { call, review }),
                None => Supply::PutOff,
            },
            Need::Hiring => {
                let budget = self.effects.purse.as_ref().map(|purse| purse.budget()).unwrap_or_default();
                let hiring =
                    async { family::hire(&self.world, run, budget, self.effects.env(&self.world, run).await?).await };
                let Some(births) = unless_cancelled(&self.cancel_waits, Box::pin(hiring)).await else {
                    return Ok(Supply::PutOff);
                };
                Supply::Given(match births {
                    Ok((births, warnings)) => {
                        let children = births.iter().map(|birth| birth.summary.run_id.clone()).collect();
                        self.draft.births.extend(births);
                        Input::Hired(Ok(children), warnings)
                    }
                    Err(error) => Input::Hired(Err(error.sentence()), Vec::new()),
                })
            }
            Need::News { dismiss } => Box::pin(self.hear_news(dismiss)).await?,
        })
    }

    fn after_the_commit(&self) -> Supply {
        self.world.post(self.draft.run.id(), Mail::wake());
        Supply::Later(None)
    }

    /// Reads the config again, lists the servers' tools, and runs the seeds that have waited for trust.
    async fn reopen(&mut self) -> Supply {
        let (world, run) = (&self.world, &self.draft.run);
        let mut warnings = Vec::new();
        let mut seeds = None;
        let opening = async {
            let surroundings = self.effects.env(world, run).await?;
            let env = &surroundings.env;
            let mut opening = opening::for_turn(world, run, env, &mut warnings).await?;
            opening.tools = mcp::list(world, run, &surroundings, &opening.settings, &mut warnings).await;
            if run.owes_seeds() && trust::is_granted(opening.settings.trust.as_ref()) {
                seeds = Some(seeds::gather(world, run, None, env, Seed::acts, &mut warnings).await?);
            }
            Ok::<_, Error>(opening)
        };
        let Some(opening) = unless_cancelled(&self.cancel_waits, opening).await else { return Supply::PutOff };
        Supply::Given(Input::Reopened { opening: opening.map_err(|error| error.sentence()), seeds, warnings })
    }

    /// `None` if a cancel came first.
    async fn review(&mut self, call: CallId) -> Option<Review> {
        let run = &self.draft.run;
        let surroundings = self.effects.env(&self.world, run).await.unwrap_or_default();
        let review = Box::pin(tools::review(&self.world, run, &surroundings.env, call));
        unless_cancelled(&self.cancel_waits, review).await
    }

    async fn admit_call(&mut self, call: CallId) -> Supply {
        // The file may have changed while a person looked at its diff.
        if let Some(approved) = self.draft.run.clearance(call).and_then(|clearance| clearance.stamp) {
            match self.review(call).await {
                None => return Supply::PutOff,
                Some(Review::Action(action)) if action.stamp.as_ref() == Some(&approved) => {}
                Some(review) => return Supply::Given(Input::Reviewed { call, review }),
            }
        }
        match Gate::of_call(&self.draft.run, call).is_none_or(|gate| self.hold_slot(gate)) {
            true => Supply::Given(Input::CallAdmitted { call }),
            false => Supply::Later(None),
        }
    }

    /// A run that is alone and has no budget needs none, which spares most runs a read of the journal.
    async fn take_purse(&mut self) -> Result<(), Error> {
        let run = &self.draft.run;
        if self.effects.purse.is_none() && (run.has_kin() || !run.budget().is_empty()) {
            let purse = self.world.purses.of(&self.world, run.root()).await?;
            // A call that began before there was a budget has been counted nowhere yet.
            self.draft.uncommitted_usage().for_each(|(usage, cost_usd)| purse.pay(usage, cost_usd));
            self.effects.purse = Some(purse);
        }
        Ok(())
    }

    fn admit_model_call(&mut self) -> Supply {
        let run = &self.draft.run;
        let budget = self.effects.purse.as_ref().map(|purse| purse.budget()).unwrap_or_default();
        // A limit on cost may have been set after this run began.
        if let Err(error) = run.check_prices(budget, run.called_model()) {
            return Supply::Given(Input::OverBudget(Limit::Cost, error.message));
        }
        match run.called_model().map_or(Advice::Call, |model| self.world.backoff.advise(model, run.failover())) {
            Advice::Wait { until_ms, why } => {
                let (now, is_new) = (now_ms(), self.world.alarms.of(run.id()) != Some(until_ms));
                if is_new && until_ms - now > NOTABLE_WAIT_MS {
                    let text = format!("waiting {} s, with the provider's other runs: {why}", (until_ms - now) / 1000);
                    self.draft.record(vec![Event::Noticed { text }], now);
                }
                Supply::Later(Some(until_ms))
            }
            Advice::FailOver { why } => Supply::Given(Input::ModelDown(why)),
            Advice::Call if self.hold_slot(Gate::of_model(run)) => {
                Supply::Given(Input::ModelSlotGranted { tool_bytes: tools::definition_bytes(&self.draft.run) })
            }
            Advice::Call => Supply::Later(None),
        }
    }

    pub(super) fn hold_slot(&mut self, gate: Gate) -> bool {
        self.slots.extend(self.effects.kept_slot.take().map(|(slot, _)| slot).filter(|slot| *slot.gate() == gate));
        self.slots.iter().any(|slot| *slot.gate() == gate)
            || self.world.gates.enter(gate, self.draft.run.id()).map(|slot| self.slots.push(slot)).is_some()
    }

    async fn hear_news(&mut self, dismiss: bool) -> Result<Supply, Error> {
        if dismiss && !self.draft.is_committed() {
            // The others' end follows from the failure, so that is stored first.
            return Ok(self.after_the_commit());
        }
        let is_stored = |child: &&RunId| self.draft.births.iter().all(|birth| birth.summary.run_id != **child);
        let awaited: Vec<_> = self.draft.run.awaited().filter(is_stored).cloned().collect();
        for child in awaited.iter().filter(|_| dismiss) {
            match family::order_tree(&self.world, child, Order::Cancel).await {
                Err(error) if error.code != ErrorCode::NotFound => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        let reports = family::news(&self.world, awaited).await?;
        let spent = self.effects.purse.as_ref().and_then(|purse| purse.reached(Budget::default()));
        Ok(match spent {
            _ if !reports.is_empty() => {
                reports.into_iter().for_each(|report| self.draft.report(report));
                Supply::Changed
            }
            // Its children will pause, and whoever watches the root must see why it waits.
            Some((limit, why)) => Supply::Given(Input::OverBudget(limit, why)),
            None => Supply::Later(None),
        })
    }
}
