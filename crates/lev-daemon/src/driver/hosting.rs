//! The driver's part in a run whose turns another agent takes.
//!
//! Invariant: the agent is started, and told of an answer, only after the commit that records it.

use lev_core::{Event, Heard, Hosted, Input};
use lev_models::Piece;
use lev_protocol::Limit;

use super::Driver;
use super::needs::Supply;
use crate::gates::{Gate, Slot};
use crate::guests;
use crate::guests::takeover::{self, Custody};
use crate::guests::visit::Visit;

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
        // As with a command, a child's parent may hold the last slot while it waits for the child.
        if run.launch().ancestors.is_empty() && !self.hold_slot(Gate::Commands) {
            return Supply::Later(None);
        }
        let run = &self.draft.run;
        let prepared = match self.effects.env(&self.world, run).await {
            Ok(surroundings) => guests::prepare(&self.world, run, &surroundings.env).await,
            Err(error) => Err(error),
        };
        let ready = prepared.map(|(turn, ready)| {
            self.effects.next_visit = Some(turn);
            ready
        });
        Supply::Given(Input::GuestReady(ready.map_err(|error| error.sentence())))
    }

    /// A piece of text is shown once the start of its reply is committed.
    pub(super) async fn hear(&mut self, heard: Heard) {
        if let (Some(visit), Some(purse)) = (&mut self.effects.visit, &self.effects.purse) {
            visit.charge(&heard, purse);
        }
        let piece = match &heard {
            Heard::Text(text) => Piece::Text(text),
            Heard::Thinking(text) => Piece::Thinking(text),
            _ => return self.take_reports(Input::Heard(heard)).await,
        };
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
                let begin = |turn| Visit::begin(&self.world, turn, slot.take(), effects.purse.as_ref());
                effects.visit = effects.next_visit.take().map(begin);
            } else if let (Event::Hosted(Hosted::Answered { ask, refusal }), Some(visit)) = (event, &effects.visit) {
                visit.answer(ask.clone(), refusal.clone());
            }
        }
        effects.visit.iter_mut().for_each(|visit| visit.keep_up(&self.draft.run, effects.purse.as_ref()));
    }
}
