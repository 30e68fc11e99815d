//! What a user can change about a run besides talking to it: its mode, model and inputs, and its history.
//!
//! Invariant: a change of mode only adds a note at the end of the prompt, so the provider's cache holds.

use std::collections::BTreeMap;

use lev_protocol::{CallResult, CallStatus, Error, ErrorCode, InteractionKind, RunMode, Settlement, WaitReason};

use crate::run::Progress;
use crate::{Event, ModelChoice, ModelPlan, Opening, Run};

pub(crate) const PLAN_MODE_REFUSAL: &str = "plan mode is on, so nothing may be changed; describe what you would do";

pub(crate) fn plan_mode_note(on: bool) -> &'static str {
    if on {
        "[System] Plan mode is on. Read and search as you need, change nothing, and reply with a plan."
    } else {
        "[System] Plan mode is off. You may make changes again."
    }
}

impl Run {
    fn use_models(&self, plan: ModelPlan, model: &ModelChoice) -> Vec<Event> {
        let planned = (plan != self.plan).then(|| Event::ModelsPlanned(Box::new(plan)));
        planned.into_iter().chain(self.switch_to(model)).collect()
    }

    pub(crate) fn open_turn(&self, Opening { settings, model, plan, tools }: Opening) -> Result<Vec<Event>, Error> {
        self.check_prices(self.budget, plan.models().chain([&model]))?;
        let mut events = self.use_models(plan, &model);
        events.extend((tools != self.mcp_tools).then_some(Event::ToolsListed { tools }));
        events.push(Event::TurnStarted(Box::new(settings)));
        Ok(events)
    }

    /// Whether the turn must be opened again before it goes on.
    pub fn needs_opening(&self) -> bool {
        self.turn.settings.is_stale || (self.owes_seeds && !self.is_distrusted())
    }

    /// For a turn that a waiting message has started, or whose project the user has just answered for.
    pub(crate) fn reopen_turn(
        &self,
        opening: Result<Opening, String>,
        seeds: Option<Vec<(String, String)>>,
        warnings: Vec<String>,
    ) -> Vec<Event> {
        let priced = opening.and_then(|opening| {
            let models = opening.plan.models().chain([&opening.model]);
            self.check_prices(self.budget, models).map_err(|error| error.sentence())?;
            Ok(opening)
        });
        let Opening { mut settings, model, plan, tools } = match priced {
            Ok(opening) => opening,
            Err(why) => return vec![Event::paused(WaitReason::NeedsSetup, why)],
        };
        settings.client_tools.clone_from(&self.turn.settings.client_tools);
        settings.lease_ms = self.turn.settings.lease_ms;

        let mut events: Vec<_> = warnings.into_iter().map(|text| Event::Noticed { text }).collect();
        events.extend(self.use_models(plan, &model));
        events.extend((tools != self.mcp_tools).then_some(Event::ToolsListed { tools }));
        events.push(Event::SettingsRenewed(Box::new(settings)));
        if let Some(seeds) = seeds {
            events.extend(seeds.into_iter().map(|(region, text)| Event::RegionSeeded { region, text }));
            events.push(Event::SeedsPaid);
        }
        events
    }

    /// A model that the user picks does everything from then on.
    pub(crate) fn configure(&self, mode: Option<RunMode>, model: Option<ModelChoice>) -> Vec<Event> {
        let only = |model: ModelChoice| {
            self.use_models(ModelPlan { picked: Some(model.name()), ..ModelPlan::default() }, &model)
        };
        let mut events = model.map(only).unwrap_or_default();
        let Some(mode) = mode.filter(|mode| *mode != self.mode) else { return events };
        events.push(Event::ModeChanged { mode });
        if mode != RunMode::Plan {
            return events;
        }
        // A call that was judged under the old mode must not start under this one.
        for pending in self.pending().iter().filter(|it| !self.suits_plan_mode(&it.call.tool)) {
            match &pending.progress {
                Progress::Asking(request) if request.kind == InteractionKind::ToolApproval => {
                    events.push(Event::settled(request, Settlement::Cancelled, None));
                }
                Progress::Cleared => {}
                Progress::Asking(_) | Progress::Unreviewed | Progress::Started => continue,
            }
            events.push(Event::finished(&pending.call, CallResult::new(CallStatus::Denied, PLAN_MODE_REFUSAL)));
        }
        events
    }

    /// Fills the regions that take an input. One that is required must be filled by now.
    pub(crate) fn take_inputs(&self, inputs: &BTreeMap<String, String>) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        for (name, region) in &self.blueprint.context.regions {
            let Some(key) = region.input(name) else { continue };
            if let Some(text) = inputs.get(key).map(|text| text.trim()).filter(|text| !text.is_empty()) {
                events.push(Event::RegionSeeded { region: name.clone(), text: text.to_owned() });
            } else if region.required && self.task.is_none() && !self.is_filled(name) {
                let plea = region.plea(name).map(|plea| format!(": {plea}")).unwrap_or_default();
                let error = Error::new(ErrorCode::BadArgument, format!("the agent needs the input `{key}`{plea}"));
                return Err(error.with_hint(format!(
                    "give `--{key} TEXT` or `--{key} @FILE`; in an editor's prompt, put it after a line `---region:{key}---`"
                )));
            }
        }
        Ok(events)
    }

    pub(crate) fn compact(&self, opening: Option<Opening>) -> Result<Vec<Event>, Error> {
        if !self.is_between_turns() {
            return Ok(vec![Event::CompactionRequested { alone: false }]);
        }
        if self.conversation.last_exchange().is_none() {
            return Err(Error::new(ErrorCode::WrongState, "there is nothing to compact yet"));
        }
        let opening = opening.ok_or_else(|| self.wrong_state("compact"))?;
        Ok([vec![Event::CompactionRequested { alone: true }], self.open_turn(opening)?].concat())
    }
}
