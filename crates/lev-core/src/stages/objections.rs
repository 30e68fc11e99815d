//! What may send the model back to work when it has stopped.
//!
//! Invariant: lev sends the model back a bounded number of times. An objection that is given up is flagged and told.

use lev_blueprint::Mode;
use lev_blueprint::tools::{CONTEXT_APPEND, CONTEXT_WRITE};
use lev_protocol::EndReason;
use serde::{Deserialize, Serialize};

use super::FanOutState;
use super::written_calls::has_written_call;
use crate::{Entry, Event, Run, Stop};

/// How often one objection sends the model back, unless the blueprint says otherwise.
pub(super) const DEFAULT_TRIES: u32 = 3;
const NUDGE: &str = "You have not used a tool yet. If the work needs one, call it now; words alone change nothing.";
const CUT_SHORT: &str = "Your reply was cut at the output limit, and no tool call in it was run. Go on from where it \
                         stopped, in smaller pieces.";
const EMPTY_REPLY: &str = "Your reply was empty. Go on with the work, or if it is done, say what you did.";
const WRITTEN_CALL: &str = "Your reply has a tool call written as text, so nothing ran. Make the call through the tool \
                            interface. If it was only an example, put it between single backticks.";

/// A reason to send the model back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objection {
    /// The reply was cut at the output limit.
    #[default]
    CutShort,
    /// The model has used no tool in a stage that has some.
    NoCall,
    /// The reply is empty, or has a call written as text.
    Unusable,
    /// A required region is empty.
    Regions,
    /// The stage needs an output, and none was submitted.
    Output,
    /// A fan-out stage has started no workers.
    FanOut,
    /// A person wants changes at a checkpoint. The stage gets its full number of model calls again.
    User,
    /// The gate of the chosen edge is not met.
    Gate,
    /// A command that the model has meant to wait for is still running. Each is objected to once.
    Command,
    /// Children have ended whose reports no later stage will read.
    Children,
    /// One of the user's hooks does not let the turn end.
    Hook,
    /// The goal's check has failed. The stage gets its full number of model calls again.
    Goal,
}

impl Objection {
    /// The event that sends the model back with `text`.
    pub(crate) fn raise(self, text: &str) -> Event {
        Event::Reminded { text: format!("[System] {}", text.trim()), objection: self }
    }
}

impl Run {
    fn times_raised(&self, objection: Objection) -> u32 {
        self.stages().visit.objections.get(&objection).copied().unwrap_or(0)
    }

    /// Sends the model back with `text`. After `tries` times, the stage moves on although `lacking` is true.
    pub(super) fn object(&self, objection: Objection, tries: u32, text: &str, lacking: &str) -> Option<Vec<Event>> {
        if self.stages().visit.waived.contains(&objection) {
            return None;
        }
        if self.times_raised(objection) < tries && self.has_calls_left() {
            return Some(vec![objection.raise(text)]);
        }
        let regions = if objection == Objection::Regions { self.empty_required_regions() } else { Vec::new() };
        let text = format!("stage `{}` ends although {lacking}", self.stage_name());
        Some(vec![Event::Noticed { text }, Event::Waived { objection, regions }])
    }

    pub(super) fn continue_cut_reply(&self) -> Vec<Event> {
        if self.times_raised(Objection::CutShort) < DEFAULT_TRIES {
            return vec![Objection::CutShort.raise(CUT_SHORT)];
        }
        let error = "reply after reply was cut at the output limit; raise max_output_tokens for this model";
        self.fail_stage(EndReason::MaxTokens, error.into())
    }

    /// A reply that says nothing, or whose call never ran, is no sign that the work is done.
    pub(super) fn reject_unusable(&self) -> Option<Vec<Event>> {
        let mut newest_first = self.context().conversation().entries().rev();
        let reply = &newest_first.next()?.exchange()?.reply;
        if reply.calls().next().is_some() || self.stages().visit.has_submitted {
            return None;
        }
        let text = reply.text();
        let previous = newest_first.find_map(Entry::exchange).map(|exchange| &exchange.reply);
        let ends_a_cut_reply = previous.is_some_and(|cut| cut.stop == Stop::MaxTokens && !cut.text().trim().is_empty());

        if text.trim().is_empty() && !ends_a_cut_reply {
            return Some(self.ask_again(EMPTY_REPLY, "its reply was empty"));
        }
        if has_written_call(&text, &self.offered_tools()) {
            let fault = "it wrote a tool call as text; check that the server reads this model's calls";
            return Some(self.ask_again(WRITTEN_CALL, fault));
        }
        None
    }

    /// Sends the model back with `text`, or in the end fails the stage with `fault`.
    fn ask_again(&self, text: &str, fault: &str) -> Vec<Event> {
        if self.times_raised(Objection::Unusable) < DEFAULT_TRIES {
            return vec![Objection::Unusable.raise(text)];
        }
        self.fail_stage(EndReason::Failed, format!("the model was asked again {DEFAULT_TRIES} times, and {fault}"))
    }

    pub(super) fn remind_of_command(&self) -> Option<Vec<Event>> {
        let text = self.reminder_of_command()?;
        if self.has_calls_left() { Some(vec![Objection::Command.raise(&text)]) } else { None }
    }

    /// Sends back a model that has only talked, in the first turn of a stage that has tools.
    pub(super) fn nudge(&self) -> Option<Vec<Event>> {
        let stage = self.stage();
        let visit = &self.stages().visit;
        if visit.tool_calls > 0 || visit.route.is_some() || self.turn().is_follow_up() || !self.has_calls_left() {
            return None;
        }
        // A checkpoint, or an objection that says what is missing, serves better.
        if self.lacks_output() || stage.mode == Mode::FanOut || !stage.interaction_points.is_empty() {
            return None;
        }
        if stage.available_tools.is_empty() || self.offered_tools().is_empty() {
            return None;
        }

        let general = &self.blueprint().agent.nudge;
        let is_enabled = stage.nudge.enabled.or(general.enabled).unwrap_or(true);
        let tries = stage.nudge.max.or(general.max).unwrap_or(DEFAULT_TRIES);
        if !is_enabled || self.times_raised(Objection::NoCall) >= tries {
            return None;
        }
        let text = stage.nudge.text.as_deref().or(general.text.as_deref()).unwrap_or(NUDGE);
        Some(vec![Objection::NoCall.raise(text)])
    }

    /// The required regions that are empty, apart from those which the caller is to fill.
    fn empty_required_regions(&self) -> Vec<String> {
        let mut empty = Vec::new();
        for (name, region) in self.blueprint().layout(self.stage()) {
            let declared = self.blueprint().context.regions.get(name);
            let is_callers = declared.is_some_and(|region| region.takes_task(name) || region.input(name).is_some());
            if region.required && !is_callers && !self.context().is_filled(name) {
                empty.push(name.to_owned());
            }
        }
        empty
    }

    pub(super) fn demand_regions(&self) -> Option<Vec<Event>> {
        let stage = self.stage();
        let can_write = stage.offers(CONTEXT_WRITE) || stage.offers(CONTEXT_APPEND);
        if !can_write || self.stages().visit.follows_success {
            return None;
        }
        let empty = self.empty_required_regions();
        if empty.is_empty() {
            return None;
        }

        let mut pleas = Vec::new();
        for name in &empty {
            match self.blueprint().region(stage, name).and_then(|region| region.required_message_for(name)) {
                Some(explanation) => pleas.push(explanation),
                None => {
                    pleas.push(format!("The region `{name}` is required and still empty. Fill it before you finish."))
                }
            }
        }
        let lacking = format!("required regions are empty: {}", empty.join(", "));
        self.object(Objection::Regions, stage.max_revisits.unwrap_or(DEFAULT_TRIES), &pleas.join("\n"), &lacking)
    }

    fn lacks_output(&self) -> bool {
        self.requires_output() && !self.stages().visit.has_submitted
    }

    pub(super) fn demand_output(&self) -> Option<Vec<Event>> {
        if !self.lacks_output() {
            return None;
        }
        let text = "This task needs an output. Call submit_output with your final answer.";
        self.object(Objection::Output, DEFAULT_TRIES, text, "it submitted no output")
    }

    pub(super) fn demand_fan_out(&self) -> Option<Vec<Event>> {
        let stage = self.stage();
        let visit = &self.stages().visit;
        if stage.mode != Mode::FanOut || visit.fan_out != FanOutState::NotRun || visit.follows_success {
            return None;
        }
        let text = "This stage splits the work. Call fan_out with one item for each piece.";
        self.object(Objection::FanOut, stage.max_attempts.unwrap_or(DEFAULT_TRIES), text, "it started no workers")
    }
}
