//! What a run has spent, and the budget that it is held to.

use lev_protocol::{Budget, Error, ErrorCode, Usage};
use serde::{Deserialize, Serialize};

use crate::{Event, ModelChoice, Run};

/// The run's own tokens and cost. The daemon adds them up over a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spending {
    usage: Usage,
    /// `None` once a call has had no price.
    cost_usd: Option<f64>,
    budget: Budget,
}

impl Default for Spending {
    fn default() -> Self {
        Self { usage: Usage::default(), cost_usd: Some(0.0), budget: Budget::default() }
    }
}

impl Spending {
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn cost_usd(&self) -> Option<f64> {
        self.cost_usd
    }

    pub(super) fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    pub(super) fn add_call(&mut self, total: Usage, call_cost_usd: Option<f64>) {
        self.usage = total;
        self.cost_usd = self.cost_usd.zip(call_cost_usd).map(|(before, more)| before + more);
    }
}

impl Event {
    /// The tokens and the cost of the model call that this event records, if it records one.
    pub fn spent(&self) -> Option<(Usage, Option<f64>)> {
        if let Self::TokensUsed { call, cost_usd, .. } = self { Some((*call, *cost_usd)) } else { None }
    }
}

impl Run {
    /// The budget of the whole tree, if the run is its root. A child has the one that held at its spawn.
    pub fn budget(&self) -> Budget {
        self.spending.budget
    }

    /// Refuses a limit on cost if the price of one of the models is unknown, because it could not be kept.
    pub fn check_prices<'a>(
        &self,
        budget: Budget,
        models: impl IntoIterator<Item = &'a ModelChoice>,
    ) -> Result<(), Error> {
        if budget.max_cost_usd.is_none() {
            return Ok(());
        }
        let Some(unpriced) = models.into_iter().find(|model| model.price.is_none()) else { return Ok(()) };
        let name = unpriced.name();
        let hint = if self.is_external() {
            "that agent reports no cost; use --max-tokens".to_owned()
        } else {
            format!(
                "set input_price and output_price under [model_capabilities.\"{name}\"] for new runs, or use --max-tokens"
            )
        };
        let message = format!("the price of {name} is not known, so a limit on cost cannot be kept");
        Err(Error::new(ErrorCode::BadArgument, message).with_hint(hint))
    }

    /// A limit that `changes` leaves unset stays as it is.
    pub(super) fn change_budget(&self, changes: Budget) -> Result<Vec<Event>, Error> {
        let budget = changes.over(self.budget());
        self.check_prices(budget, self.models.plan().models().chain(self.models.current()))?;
        if budget == self.budget() {
            return Ok(Vec::new());
        }
        Ok(vec![Event::BudgetSet(budget)])
    }
}
