//! What comes before a stage's next model call, and what may send the model back when it has stopped.
//!
//! Invariant: lev sends the model back a bounded number of times. An objection that is given up is flagged and told.

use lev_blueprint::tools::{CONTEXT_APPEND, CONTEXT_WRITE};
use lev_blueprint::{CONVERSATION, Mode};
use lev_protocol::EndReason;
use serde::{Deserialize, Serialize};

use crate::stages::written_calls::has_written_call;
use crate::{Entry, Event, Need, Run, Step, Stop, Tick};

/// How often one objection sends the model back, unless the blueprint says otherwise.
pub(crate) const DEFAULT_TRIES: u32 = 3;
const NUDGE: &str = "You have not used a tool yet. If the work needs one, call it now; words alone change nothing.";

/// A reason to send the model back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objection {
    #[default]
    CutShort,
    NoCall,
    /// The reply is empty, or has a call written as text.
    Unusable,
    Regions,
    Output,
    FanOut,
    /// At a checkpoint. The stage gets its full number of model calls again.
    User,
    Gate,
}

impl Objection {
    pub(crate) fn raise(self, text: &str) -> Event {
        Event::Reminded { text: format!("[System] {}", text.trim()), objection: self }
    }
}

impl Run {
    fn max_iterations(&self) -> u32 {
        let (own, default) = (self.stage().max_iterations, self.turn.settings.default_max_iterations);
        // The format lifts the limit in a fan-out stage, where only the config's guards against a runaway.
        if self.stage().mode == Mode::FanOut { own.unwrap_or(0).max(default) } else { own.unwrap_or(default) }.max(1)
    }

    fn has_calls_left(&self) -> bool {
        self.visit.iterations < self.max_iterations()
    }

    /// Whoever starts a turn is heard in any stage.
    pub(crate) fn takes_messages(&self) -> bool {
        !self.inbox.is_empty() && (self.stage().accepts_messages() || !self.turn.has_reply)
    }

    pub(crate) fn before_reply(&self, not_before_ms: i64, tick: Tick) -> Step {
        if let Some(events) = self.summary.is_none().then(|| self.interruption()).flatten() {
            return Step::Emit(events);
        }
        Step::Need(if not_before_ms > tick.now_ms { Need::Time { at_ms: not_before_ms } } else { Need::ModelSlot })
    }

    /// What takes the place of the next model call.
    fn interruption(&self) -> Option<Vec<Event>> {
        if self.wants_compaction {
            return Some(vec![self.summarise_all(CONVERSATION, None).unwrap_or(Event::CompactionFinished)]);
        }
        if self.turn.interlude.is_some() {
            return Some(self.end(EndReason::Done, None));
        }
        if let Some(departure) = &self.departure {
            return Some(self.travel(departure));
        }
        match &self.visit.fanned_out {
            _ if self.visit.routing.is_some() => return None,
            Some(Err(error)) => return Some(self.fail_stage(EndReason::Failed, error.clone())),
            Some(Ok(())) if self.stage().mode == Mode::FanOut && self.visit.is_concluding => {
                return Some(vec![Event::StageConcluded]);
            }
            Some(Ok(())) | None => {}
        }
        self.leave_if_stuck().or_else(|| self.cap_stage()).or_else(|| self.break_repetition())
    }

    fn cap_stage(&self) -> Option<Vec<Event>> {
        if self.has_calls_left() {
            return None;
        }
        let (stage, limit) = (self.stage_name(), self.max_iterations());
        let text = match self.blueprint.stages.len() {
            1 => format!("stopped at the limit of {limit} model calls; a message continues the run"),
            _ => format!("stage `{stage}` has reached its limit of {limit} model calls"),
        };
        Some(vec![Event::Noticed { text }, Event::StageCapped])
    }

    pub(crate) fn after_reply(&self, stop: Stop, tick: Tick) -> Step {
        if self.crew.is_some() {
            return self.next_for_crew();
        }
        // What a person has passed at a checkpoint is not changed behind their back.
        if self.takes_messages() && self.has_calls_left() && !self.visit.checkpoints.have_begun() {
            return Step::Emit(self.deliveries());
        }
        Step::Emit(match stop {
            Stop::MaxTokens if self.times(Objection::CutShort) < DEFAULT_TRIES => vec![Objection::CutShort.raise(
                "Your reply was cut at the output limit, and no tool call in it was run. Go on from where it stopped, \
                 in smaller pieces.",
            )],
            Stop::MaxTokens => {
                let error = "reply after reply was cut at the output limit; raise max_output_tokens for this model";
                self.fail_stage(EndReason::MaxTokens, error.into())
            }
            Stop::Refusal => self.fail_stage(EndReason::Refusal, "the model refused to go on".into()),
            Stop::Finished | Stop::Unfinished | Stop::Cancelled => (self.reject_unusable())
                .or_else(|| self.nudge())
                .or_else(|| self.demand_regions())
                .or_else(|| self.demand_output())
                .or_else(|| self.demand_fan_out())
                .or_else(|| self.await_children())
                .or_else(|| self.next_checkpoint(tick))
                .unwrap_or_else(|| self.route()),
        })
    }

    /// A reply that says nothing, or whose call never ran, is no sign that the work is done.
    fn reject_unusable(&self) -> Option<Vec<Event>> {
        let mut newest_first = self.conversation.entries().rev();
        let reply = &newest_first.next()?.exchange()?.reply;
        if reply.calls().next().is_some() || self.visit.has_submitted {
            return None;
        }
        let text = reply.text();
        let previous = newest_first.find_map(Entry::exchange).map(|exchange| &exchange.reply);
        let ends_a_cut_reply = previous.is_some_and(|it| it.stop == Stop::MaxTokens && !it.text().trim().is_empty());
        let (plea, fault) = if text.trim().is_empty() && !ends_a_cut_reply {
            ("Your reply was empty. Go on with the work, or if it is done, say what you did.", "its reply was empty")
        } else if has_written_call(&text, &self.offered_tools().collect::<Vec<_>>()) {
            let plea = "Your reply has a tool call written as text, so nothing ran. Make the call through the tool \
                        interface. If it was only an example, put it between single backticks.";
            (plea, "it wrote a tool call as text; check that the server reads this model's calls")
        } else {
            return None;
        };
        if self.times(Objection::Unusable) < DEFAULT_TRIES {
            return Some(vec![Objection::Unusable.raise(plea)]);
        }
        Some(
            self.fail_stage(EndReason::Failed, format!("the model was asked again {DEFAULT_TRIES} times, and {fault}")),
        )
    }

    fn times(&self, objection: Objection) -> u32 {
        self.visit.objections.get(&objection).copied().unwrap_or(0)
    }

    /// Sends the model back with `text`, or after `tries` times moves on without what is `lacking`.
    pub(crate) fn object(&self, objection: Objection, tries: u32, text: &str, lacking: &str) -> Option<Vec<Event>> {
        if self.visit.waived.contains(&objection) {
            return None;
        }
        if self.times(objection) < tries && self.has_calls_left() {
            return Some(vec![objection.raise(text)]);
        }
        let regions = if objection == Objection::Regions { self.empty_required_regions() } else { Vec::new() };
        let text = format!("stage `{}` ends although {lacking}", self.stage_name());
        Some(vec![Event::Noticed { text }, Event::Waived { objection, regions }])
    }

    fn nudge(&self) -> Option<Vec<Event>> {
        let (stage, own, general) = (self.stage(), &self.stage().nudge, &self.blueprint.agent.nudge);
        // An objection that says what is missing serves better.
        let is_idle = self.visit.tool_calls == 0 && !self.owes_output() && stage.mode != Mode::FanOut;
        let is_fitting = !self.turn.is_follow_up && stage.interaction_points.is_empty() && self.has_calls_left();
        let is_wanted = own.enabled.or(general.enabled).unwrap_or(true)
            && self.times(Objection::NoCall) < own.max.or(general.max).unwrap_or(DEFAULT_TRIES);
        let text = own.text.as_deref().or(general.text.as_deref()).unwrap_or(NUDGE);
        let is_due = is_idle && is_fitting && is_wanted && !stage.available_tools.is_empty();
        (is_due && self.visit.route.is_none() && self.offered_tools().next().is_some())
            .then(|| vec![Objection::NoCall.raise(text)])
    }

    fn empty_required_regions(&self) -> Vec<String> {
        let is_callers = |name: &str| {
            let declared = self.blueprint.context.regions.get(name);
            declared.is_some_and(|region| region.takes_task(name) || region.input(name).is_some())
        };
        let required = self.blueprint.layout(self.stage()).filter(|(name, it)| it.required && !is_callers(name));
        required.filter(|(name, _)| !self.is_filled(name)).map(|(name, _)| name.to_owned()).collect()
    }

    fn demand_regions(&self) -> Option<Vec<Event>> {
        let stage = self.stage();
        let can_write = stage.offers(CONTEXT_WRITE) || stage.offers(CONTEXT_APPEND);
        let empty = (can_write && !self.turn.follows_success).then(|| self.empty_required_regions());
        let empty = empty.filter(|empty| !empty.is_empty())?;
        let plea = |name: &String| {
            let own = self.blueprint.region(stage, name).and_then(|region| region.plea(name));
            own.unwrap_or_else(|| {
                format!("The region `{name}` is required and still empty. Fill it before you finish.")
            })
        };
        let text = empty.iter().map(plea).collect::<Vec<_>>().join("\n");
        let lacking = format!("required regions are empty: {}", empty.join(", "));
        self.object(Objection::Regions, stage.max_revisits.unwrap_or(DEFAULT_TRIES), &text, &lacking)
    }

    pub(crate) fn requires_output(&self) -> bool {
        self.stage().require_output || self.caller_wants_output()
    }

    fn owes_output(&self) -> bool {
        self.requires_output() && !self.visit.has_submitted
    }

    fn demand_output(&self) -> Option<Vec<Event>> {
        let text = "This task needs an output. Call submit_output with your final answer.";
        self.owes_output().then(|| self.object(Objection::Output, DEFAULT_TRIES, text, "it submitted no output"))?
    }

    fn demand_fan_out(&self) -> Option<Vec<Event>> {
        let stage = self.stage();
        let is_owed = stage.mode == Mode::FanOut && self.visit.fanned_out.is_none() && !self.turn.follows_success;
        let text = "This stage splits the work. Call fan_out with one item for each piece.";
        let tries = stage.max_attempts.unwrap_or(DEFAULT_TRIES);
        is_owed.then(|| self.object(Objection::FanOut, tries, text, "it started no workers"))?
    }

    /// Ends the turn at the blueprint's end.
    pub(crate) fn finish(&self) -> Vec<Event> {
        // A worker shares a blueprint whose other stages are its parent's business.
        let counted = match self.launch.worker_stage {
            Some(_) => self.totals.iter().map(|totals| totals.visits > 0).collect(),
            None => self.blueprint.reachable(self.blueprint.entry_stage(), false),
        };
        let mut stages = self.blueprint.stages.iter().zip(counted);
        let demanding =
            stages.find(|((_, stage), counts)| *counts && stage.require_output).map(|((name, _), _)| &**name);
        match demanding.or(self.caller_wants_output().then(|| self.stage_name())) {
            Some(stage) if !self.outputs.is_submitted() => self
                .end(EndReason::Failed, Some(format!("stage `{stage}` needs an output, and the model submitted none"))),
            _ => self.end(if self.visit.is_capped { EndReason::MaxIterations } else { EndReason::Done }, None),
        }
    }
}
