//! What a user can change about a run besides talking to it: its mode, model and inputs, and its history.
//!
//! Invariant: a change of mode only adds a note at the end of the prompt, so the provider's cache holds.

use std::collections::BTreeMap;

use lev_blueprint::tools::{self, ToolClass};
use lev_protocol::{CallResult, CallStatus, Error, ErrorCode, InteractionKind, RunMode, Settlement};

use crate::state::Progress;
use crate::{Event, ModelChoice, Opening, Run};

pub(crate) const SUMMARY_REQUEST: &str = "[System] Summarise this conversation so that you could go on from the \
    summary alone: what the user wants, what was decided, what was changed and checked, and what is left. Keep exact \
    names and paths. Call no tool.";
pub(crate) const PLAN_MODE_REFUSAL: &str = "plan mode is on, so nothing may be changed; describe what you would do";

pub(crate) fn plan_mode_note(on: bool) -> &'static str {
    if on {
        "[System] Plan mode is on. Read and search as you need, change nothing, and reply with a plan."
    } else {
        "[System] Plan mode is off. You may make changes again."
    }
}

impl Run {
    pub(crate) fn open_turn(&self, Opening { settings, model, tools }: Opening) -> Vec<Event> {
        let mut events = self.configure(None, Some(model));
        events.extend((tools != self.mcp_tools).then_some(Event::ToolsListed { tools }));
        events.push(Event::TurnStarted(Box::new(settings)));
        events
    }

    pub(crate) fn configure(&self, mode: Option<RunMode>, model: Option<ModelChoice>) -> Vec<Event> {
        let mut events: Vec<_> =
            model.filter(|model| self.model.as_ref() != Some(model)).map(Event::ModelChosen).into_iter().collect();
        let Some(mode) = mode.filter(|mode| *mode != self.mode) else { return events };
        events.push(Event::ModeChanged { mode });
        if mode != RunMode::Plan {
            return events;
        }
        // A call that was judged under the old mode must not start under this one.
        for pending in self.pending().iter().filter(|it| tools::class_of(&it.call.tool) != Some(ToolClass::Reads)) {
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
            } else if region.required && !self.regions.contains_key(name) {
                let own = region.required_message.as_ref().map(|message| message.replace("{region}", name));
                let error =
                    Error::new(ErrorCode::BadArgument, own.unwrap_or(format!("the agent needs the input `{key}`")));
                return Err(error.with_hint(format!("in an editor's prompt, put it after a line `---region:{key}---`")));
            }
        }
        Ok(events)
    }

    pub(crate) fn compact(&self, opening: Opening) -> Result<Vec<Event>, Error> {
        if !self.is_between_turns() {
            return Err(self.wrong_state("compact").with_hint("wait for the turn to end, or cancel it"));
        }
        if self.conversation.last_exchange().is_none() {
            return Err(Error::new(ErrorCode::WrongState, "there is nothing to compact yet"));
        }

        Ok([self.open_turn(opening), vec![Event::CompactionStarted]].concat())
    }
}
