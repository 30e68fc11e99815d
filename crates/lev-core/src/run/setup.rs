//! What a turn is set up with, and what a user can change on the way: the mode, the model and the regions' inputs.

use std::collections::BTreeMap;

use lev_protocol::{CallResult, CallStatus, Error, ErrorCode, InteractionKind, RunMode, Settlement, WaitReason};

use super::phase::Progress;
use crate::permissions::PLAN_MODE_REFUSAL;
use crate::{Event, ModelChoice, ModelPlan, Run, Settings, TurnSetup};

impl Run {
    pub(super) fn start_turn(&self, setup: TurnSetup) -> Result<Vec<Event>, Error> {
        self.check_prices(self.budget(), setup.models())?;
        let mut events = self.models.switch_plan(setup.plan, &setup.model);
        events.extend(self.relist(setup.mcp));
        events.extend(self.renew_guidance(setup.guidance));
        events.push(Event::TurnStarted(Box::new(setup.settings)));
        Ok(events)
    }

    /// The run of another agent as it would be at the start of a turn. It shows how the agent would be started, and is
    /// never stored.
    #[must_use]
    pub fn preview_turn(mut self, prompt: &str, settings: Settings) -> Self {
        self.external.set_prompt(prompt.to_owned());
        self.turn.replace_settings(settings);
        self
    }

    /// The run as it would be after a handover to `agent`. Like [`Self::preview_turn`], it is never stored.
    #[must_use]
    pub fn preview_handover(mut self, agent: &str) -> Self {
        self.apply_handover(agent);
        self
    }

    /// Whether the turn must be set up again before it goes on.
    pub(crate) fn needs_setup(&self) -> bool {
        self.settings().is_stale || (self.has_deferred_seeds() && !self.is_distrusted())
    }

    /// Sets up a turn that a waiting message has started, or whose project the user has just answered for.
    pub(super) fn renew_setup(
        &self,
        setup: Result<TurnSetup, String>,
        seeds: Option<Vec<(String, String)>>,
        warnings: Vec<String>,
    ) -> Vec<Event> {
        let mut setup = match setup {
            Ok(setup) => setup,
            Err(why) => return vec![Event::paused(WaitReason::NeedsSetup, why)],
        };
        if let Err(error) = self.check_prices(self.budget(), setup.models()) {
            return vec![Event::paused(WaitReason::NeedsSetup, error.sentence())];
        }
        setup.settings.client_tools.clone_from(&self.settings().client_tools);
        setup.settings.lease_ms = self.settings().lease_ms;

        let mut events: Vec<_> = warnings.into_iter().map(|text| Event::Noticed { text }).collect();
        events.extend(self.models.switch_plan(setup.plan, &setup.model));
        events.extend(self.relist(setup.mcp));
        events.extend(self.renew_guidance(setup.guidance));
        events.push(Event::SettingsRenewed(Box::new(setup.settings)));
        if let Some(seeds) = seeds {
            events.extend(seeds.into_iter().map(|(region, text)| Event::RegionSeeded { region, text }));
            events.push(Event::DeferredSeedsLoaded);
        }
        events
    }

    /// Changes the mode, the model or both. A model that the user picks does everything from then on.
    pub(super) fn configure(&self, mode: Option<RunMode>, model: Option<ModelChoice>) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        if let Some(model) = model {
            self.check_prices(self.budget(), [&model])?;
            let plan = ModelPlan { picked: Some(model.name()), ..ModelPlan::default() };
            events.extend(self.models.switch_plan(plan, &model));
        }
        if let Some(mode) = mode
            && mode != self.mode()
        {
            events.push(Event::ModeChanged { mode });
            if mode == RunMode::Plan {
                events.extend(self.deny_for_plan_mode());
            }
        }
        Ok(events)
    }

    /// A call that was judged under the old mode must not start in plan mode.
    fn deny_for_plan_mode(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for pending in self.phase.pending() {
            if pending.read_only || self.resolve(&pending.call.tool).suits_plan_mode() {
                continue;
            }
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

    /// Fills the regions that take an input. One that is required must be filled by the first message.
    pub(super) fn seed_from_inputs(&self, inputs: &BTreeMap<String, String>) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        for (name, region) in &self.blueprint.context.regions {
            let Some(key) = region.input(name) else { continue };
            let text = inputs.get(key).map_or("", |text| text.trim());
            if !text.is_empty() {
                events.push(Event::RegionSeeded { region: name.clone(), text: text.to_owned() });
            } else if region.required && self.inbox.task().is_none() && !self.context.is_filled(name) {
                let explanation =
                    region.required_message_for(name).map(|explanation| format!(": {explanation}")).unwrap_or_default();
                let error =
                    Error::new(ErrorCode::BadArgument, format!("the agent needs the input `{key}`{explanation}"));
                return Err(error.with_hint(format!(
                    "give `--{key} TEXT` or `--{key} @FILE`; in an editor's prompt, put it after a line `---region:{key}---`"
                )));
            }
        }
        Ok(events)
    }

    /// Asks for the conversation to be summarised. Between turns, that takes a turn of its own.
    pub(super) fn compact(&self, setup: Option<TurnSetup>) -> Result<Vec<Event>, Error> {
        if !self.is_between_turns() {
            return Ok(vec![Event::CompactionRequested { alone: false }]);
        }
        if self.context.conversation().last_exchange().is_none() {
            return Err(Error::new(ErrorCode::WrongState, "there is nothing to compact yet"));
        }
        let setup = setup.ok_or_else(|| self.wrong_state("compact"))?;
        let mut events = vec![Event::CompactionRequested { alone: true }];
        events.extend(self.start_turn(setup)?);
        Ok(events)
    }
}
