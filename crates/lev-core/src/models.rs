//! Which model each call goes to.

pub(crate) mod call;
pub(crate) mod failures;

use lev_blueprint::ModelTable;
use lev_protocol::{Budget, EndReason, Error, ErrorCode};
use serde::{Deserialize, Serialize};

use crate::run::Phase;
use crate::{Event, Run};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    pub provider: String,
    pub model: String,
    pub window_tokens: u64,
    pub max_output_tokens: u64,
    /// `max_output_tokens` is only a cautious default, so a blueprint may ask for more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_output_limit_guessed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<lev_protocol::Price>,
}

impl ModelChoice {
    /// `provider/model`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.provider, self.model)
    }
}

/// The models that could be had when the run began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelPlan {
    /// For each stage, its model and then its failovers. Empty when one model does everything.
    pub stages: Vec<Vec<ModelChoice>>,
    /// Without it, the stage's model writes the summaries.
    pub summariser: Option<ModelChoice>,
    /// A model that the user picked after the spawn. Like `--model`, it holds for children too.
    pub picked: Option<String>,
}

impl ModelPlan {
    pub fn models(&self) -> impl Iterator<Item = &ModelChoice> {
        self.stages.iter().flatten().chain(&self.summariser)
    }
}

impl Run {
    /// A limit on cost cannot be kept with a model whose price is unknown.
    pub fn check_prices<'a>(
        &self,
        budget: Budget,
        models: impl IntoIterator<Item = &'a ModelChoice>,
    ) -> Result<(), Error> {
        let unpriced = models.into_iter().find(|model| model.price.is_none() && budget.max_cost_usd.is_some());
        let Some(name) = unpriced.map(ModelChoice::name) else { return Ok(()) };
        let hint = format!(
            "set input_price and output_price under [model_capabilities.\"{name}\"] for new runs, or use --max-tokens"
        );
        let hint = if self.via().is_some() { "that agent reports no cost; use --max-tokens".into() } else { hint };
        let message = format!("the price of {name} is not known, so a limit on cost cannot be kept");
        Err(Error::new(ErrorCode::BadArgument, message).with_hint(hint))
    }

    pub fn model(&self) -> Option<&ModelChoice> {
        self.model.as_ref()
    }

    /// The model with which the next turn begins. After a failure, the stage's list is tried from its start.
    pub fn next_turns_model(&self) -> Option<&ModelChoice> {
        let has_failed = matches!(&self.phase, Phase::Ended(ending) if ending.reason == EndReason::Failed);
        if has_failed { self.first_model(self.stage_index) } else { self.model() }
    }

    pub fn model_plan(&self) -> &ModelPlan {
        &self.plan
    }

    /// The model that the next call goes to.
    pub fn called_model(&self) -> Option<&ModelChoice> {
        if self.summary.is_some() { self.summariser() } else { self.model() }
    }

    /// The blueprint's settings for the next call. A summary takes none.
    pub fn called_table(&self) -> Option<&ModelTable> {
        self.summary.is_none().then(|| &self.stage().model)
    }

    pub(crate) fn summariser(&self) -> Option<&ModelChoice> {
        self.plan.summariser.as_ref().or(self.model())
    }

    /// The model with which a visit to this stage begins.
    pub(crate) fn first_model(&self, stage: usize) -> Option<&ModelChoice> {
        self.plan.stages.get(stage).and_then(|models| models.first()).or(self.model())
    }

    pub(crate) fn switch_to(&self, model: &ModelChoice) -> Option<Event> {
        (self.model() != Some(model)).then(|| Event::ModelChosen(model.clone()))
    }

    /// The model that takes over if the next call's fails. A summary has none.
    pub fn failover(&self) -> Option<&ModelChoice> {
        self.plan.stages.get(self.stage_index).filter(|_| self.summary.is_none())?.get(self.visit.failovers + 1)
    }

    /// Turns to the stage's next model, if it has one.
    pub(crate) fn fail_over(&self, why: &str) -> Option<[Event; 3]> {
        let next = self.failover()?;
        let text = format!("{} failed, so {} takes over: {why}", self.model()?.name(), next.name());
        Some([Event::Noticed { text }, Event::FailedOver, Event::ModelChosen(next.clone())])
    }

    pub(crate) fn window_tokens(&self) -> u64 {
        self.model().map_or(0, |model| model.window_tokens)
    }

    /// The window of which a region's budget is a share: the smallest among the stages that see it.
    pub(crate) fn window_of(&self, region: &str) -> u64 {
        let own = self.window_tokens();
        let windows = self.plan.stages.iter().filter_map(|models| Some(models.first()?.window_tokens));
        let smaller = windows.zip(self.blueprint.stages.values()).filter(|(window, _)| *window < own);
        let seeing = smaller.filter(|(_, stage)| self.blueprint.region(stage, region).is_some());
        seeing.map(|(window, _)| window).min().unwrap_or(own)
    }
}
