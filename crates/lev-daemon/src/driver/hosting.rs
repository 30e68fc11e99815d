//! The driver's part in a run whose turns another agent takes.
//!
//! Invariant: the agent is started, and told of an answer, only after the commit that records it.

use lev_core::{Event, Heard, Hosted, Input, Readiness};
use lev_models::Piece;
use lev_protocol::{Budget, Error, Limit};

use super::Driver;
use super::needs::Supply;
use crate::gates::{Gate, Slot};
use crate::guests::takeover::{self, Custody};
use crate::guests::visit::Visit;
use crate::world::blocking;
use crate::{guests, secrets};

impl Driver {
    pub(super) async fn admit_guest(&mut self) -> Supply {
        let run = &self.draft.run;
        let budget = self.effects.purse.as_ref().map(|purse| purse.budget()).unwrap_or_default();
        if let Err(error) = run.check_prices(budget, run.model()) {
            return Supply::Given(Input::OverBudget(Limit::Cost, error.message));
        }
        if let Custody::Taken { is_news } = takeover::custody(&self.world, run.id()) {
            let text = "the conversation is taken over, so this turn waits until `lev takeover` exits";
            return if is_news { Supply::Given(Input::Heard(Heard::Notice(text.into()))) } else { Supply::Later(None) };
        }
        if !self.hold_slot(Gate::of_commands(run)) {
            return Supply::Later(None);
        }
        Supply::Given(Input::GuestReady(self.prepare_visit().await.map_err(|error| error.sentence())))
    }

    async fn prepare_visit(&mut self) -> Result<Readiness, Error> {
        let (world, run) = (&self.world, &self.draft.run);
        // A limit may be set during the turn, in which the run needs nothing that would fetch a purse.
        self.effects.purse = Some(world.purses.of(world, run.root()).await?);
        let surroundings = self.effects.env(world, run).await?;
        guests::delegation::make_worktree(run, &surroundings.env).await?;
        let (turn, ready) = guests::prepare(world, run, &surroundings.env).await?;
        self.effects.next_visit = Some(turn);
        Ok(ready)
    }

    pub(super) async fn hear(&mut self, mut heard: Heard) {
        if let Heard::Returned { result, .. } = &mut heard {
            let surroundings = self.effects.env(&self.world, &self.draft.run).await.unwrap_or_default();
            secrets::of(&self.world, &surroundings.env).mask(&mut result.text);
        }
        match heard {
            Heard::Text(ref text) => self.show(Piece::Text(text), &heard).await,
            Heard::Thinking(ref text) => self.show(Piece::Thinking(text), &heard).await,
            Heard::Asked { ask, mut call } => {
                let workspace = self.world.workspace(&self.draft.run);
                let examined = blocking(move || {
                    lev_tools::review_external_call(&workspace, &mut call);
                    call
                });
                match examined.await {
                    Ok(call) => self.take_reports(Input::Heard(Heard::Asked { ask, call })).await,
                    Err(error) => self.effects.visit.iter_mut().for_each(|visit| visit.halt(error.sentence())),
                }
            }
            Heard::Used { usage, cost_usd, .. } => {
                self.effects.purse.iter().for_each(|purse| purse.pay(usage, cost_usd));
                self.take_reports(Input::Heard(heard)).await;
            }
            // After a result the agent calls its model again, which is where any run pauses at a limit.
            Heard::Returned { .. } | Heard::Overtime => {
                if let Some((limit, why)) = self.limit_reached() {
                    self.draft.report(Input::OverBudget(limit, why));
                }
                self.take_reports(Input::Heard(heard)).await;
            }
            Heard::OutOfMoney(error) => {
                self.effects.visit = None;
                // Unless the run pauses, it would start the agent again and again.
                let pauses = self.limit_reached().is_some();
                let heard = if pauses { Heard::OutOfMoney(error) } else { Heard::Ended(Err(error)) };
                self.take_reports(Input::Heard(heard)).await;
            }
            Heard::Session(_)
            | Heard::Said { .. }
            | Heard::Called(_)
            | Heard::Plan(_)
            | Heard::Notice(_)
            | Heard::Ended(_)
            | Heard::Unverified => self.take_reports(Input::Heard(heard)).await,
        }
    }

    fn limit_reached(&self) -> Option<(Limit, String)> {
        self.effects.purse.as_ref()?.reached(Budget::default())
    }

    /// A piece of text is shown once the start of its reply is committed.
    async fn show(&mut self, piece: Piece<'_>, heard: &Heard) {
        if self.draft.run.guest_reply().is_none() {
            self.take_reports(Input::Heard(heard.clone())).await;
        }
        let run = &self.draft.run;
        run.guest_reply().into_iter().for_each(|message| self.world.bus.publish_piece(run.id(), (message, 1), piece));
    }

    pub(super) fn act_for_guest(&mut self, events: &[(i64, Event)], mut slot: Option<Slot>) {
        let effects = &mut self.effects;
        for (_, event) in events {
            if let Event::Hosted(Hosted::Started { .. }) = event {
                let begin = |turn| Visit::begin(&self.world, turn, slot.take(), effects.purse.clone());
                effects.visit = effects.next_visit.take().map(begin);
            } else if let (Event::Hosted(Hosted::Answered { ask, refusal }), Some(visit)) = (event, &effects.visit) {
                visit.answer(ask.clone(), refusal.clone());
            }
        }
        effects.visit.iter_mut().for_each(|visit| visit.keep_up(&self.draft.run));
    }
}
