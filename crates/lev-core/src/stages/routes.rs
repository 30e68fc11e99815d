//! Which edge a stage takes, and what happens on the way.
//!
//! Invariant: edges are tried in file order, so the same replies always take the same path.

use std::fmt::Write;

use lev_blueprint::tools::{EDIT_FILE, WRITE_FILE};
use lev_blueprint::{Condition, Edge, Gate, RegionKind, Transform};
use lev_protocol::EndReason;
use serde::{Deserialize, Serialize};

use crate::stages::end::{DEFAULT_TRIES, Objection};
use crate::{Event, Reply, Run};

/// When this many stages in a row have failed without one reply, no edge will help.
const MAX_FAILED_STAGES: usize = 3;

/// An edge that a run has decided to take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub stage: String,
    pub to: String,
    pub condition: Condition,
    /// Why the stage could not end in the normal way.
    pub report: Option<String>,
    /// The regions to summarise before `to` is entered.
    pub(crate) summarised: Vec<String>,
    pub(crate) compact_prompt: Option<String>,
}

/// Where `word` first stands in `line` with no letter, digit, `_` or `-` beside it.
fn find_word(line: &str, word: &str) -> Option<usize> {
    let is_apart = |neighbour: Option<char>| !neighbour.is_some_and(|c| c.is_alphanumeric() || c == '_' || c == '-');
    let mut places = line.match_indices(word).map(|(at, _)| at);
    places.find(|at| is_apart(line[..*at].chars().next_back()) && is_apart(line[at + word.len()..].chars().next()))
}

/// The choice that an answer names first: in its first line, else in a last line of at most three words.
fn named<'a>(answer: &str, choices: &[Option<&'a str>]) -> Option<Option<&'a str>> {
    let answer = answer.trim().to_lowercase();
    let last = answer.lines().next_back().filter(|line| line.split_whitespace().count() <= 3);
    answer.lines().next().into_iter().chain(last).find_map(|line| {
        let place = |choice: &Option<&str>| find_word(line, &choice.unwrap_or("done").to_lowercase());
        choices.iter().filter_map(|choice| Some((place(choice)?, *choice))).min_by_key(|it| it.0).map(|it| it.1)
    })
}

impl Run {
    fn can_enter(&self, stage: &str) -> bool {
        let Some((index, _, stage)) = self.blueprint.stages.get_full(stage) else { return false };
        stage.max_revisits.is_none_or(|revisits| self.totals[index].visits <= revisits)
    }

    fn live_edges(&self, condition: Condition) -> impl Iterator<Item = (&str, &Edge)> {
        self.stage().edges().filter(move |(to, edge)| edge.condition == condition && self.can_enter(to))
    }

    /// Takes the first live edge of this condition, whatever its gate.
    fn escape(&self, condition: Condition, report: &str) -> Option<Vec<Event>> {
        let (to, _) = self.live_edges(condition).next()?;
        Some(self.leave(to, condition, Some(report.to_owned())))
    }

    pub(crate) fn fail_stage(&self, reason: EndReason, error: String) -> Vec<Event> {
        let report = format!("stage `{}` failed: {error}", self.stage_name());
        let escape = || self.escape(Condition::Error, &report).or_else(|| self.escape(Condition::DeadEnd, &report));
        let may_escape = self.turn.failed_stages < MAX_FAILED_STAGES && self.hold != Some(crate::run::Hold::Cancelling);
        may_escape.then(escape).flatten().unwrap_or_else(|| self.end(reason, Some(error)))
    }

    pub(crate) fn leave_if_stuck(&self) -> Option<Vec<Event>> {
        let visit = &self.visit;
        self.live_edges(Condition::Stuck).find_map(|(to, edge)| {
            let (file, edits) = visit.edits.iter().max_by_key(|it| it.1).map_or(("", 0), |(file, n)| (file, *n));
            let measures = [
                (edge.stuck_after_iterations, visit.iterations, "model calls".to_owned()),
                (edge.stuck_after_minutes, (visit.worked_ms / 60_000) as u32, "minutes".to_owned()),
                (edge.stuck_after_same_file_edits, edits, format!("edits of {file}")),
                (edge.stuck_after_tool_calls, visit.tool_calls, "tool calls".to_owned()),
            ];
            let (_, count, unit) =
                measures.into_iter().find(|(limit, count, _)| limit.is_some_and(|it| *count >= it))?;
            let report = format!("stage `{}` is stuck: it has not finished after {count} {unit}", self.stage_name());
            Some(self.leave(to, Condition::Stuck, Some(report)))
        })
    }

    /// The next events of a stage that has nothing left to do but move on.
    pub(crate) fn route(&self) -> Vec<Event> {
        let (name, stage) = self.blueprint.stage(self.stage_index);
        let report = format!("stage `{name}` reached its limit of model calls before it had finished");
        if let Some(events) = self.visit.is_capped.then(|| self.escape(Condition::MaxIterations, &report)).flatten() {
            return events;
        }
        // The stage after a worker's in the file is its parent's.
        let next = self.blueprint.falls_through_to(self.stage_index).filter(|_| self.launch.worker_stage.is_none());
        if let Some(to) = stage.merges_into().or(next) {
            if !self.can_enter(to) {
                return self.at_dead_end();
            }
            let edge = self.live_edges(Condition::Always).find(|(target, _)| *target == to);
            let held = edge.and_then(|(_, edge)| self.hold_at(edge.gate.as_ref()?, to));
            return held.unwrap_or_else(|| self.leave(to, Condition::Always, None));
        }
        if !stage.edges().any(|(_, edge)| edge.condition == Condition::Always) {
            return self.finish();
        }
        let live: Vec<_> = self.live_edges(Condition::Always).collect();
        let chosen = match (&live[..], &self.visit.route) {
            ([], _) => return self.at_dead_end(),
            ([only], _) if !stage.allows_complete() => Some(only),
            (_, None) => return vec![Event::RoutingBegun { roomy: false }],
            (_, Some(to)) => live.iter().find(|(live, _)| Some(*live) == to.as_deref()),
        };
        let Some((to, edge)) = chosen else { return self.finish() };
        let held = edge.gate.as_ref().and_then(|gate| self.hold_at(gate, to));
        held.unwrap_or_else(|| self.leave(to, Condition::Always, None))
    }

    fn at_dead_end(&self) -> Vec<Event> {
        let report =
            format!("every stage after `{}` has been entered as often as `max_revisits` allows", self.stage_name());
        (self.escape(Condition::DeadEnd, &report))
            .or_else(|| self.stage().allows_complete().then(|| self.finish()))
            .or_else(|| self.escape(Condition::Error, &report))
            .unwrap_or_else(|| self.end(EndReason::Failed, Some(report)))
    }

    pub(crate) fn route_question(&self) -> Option<String> {
        self.visit.routing?;
        let opening = self.stage().transition_prompt.as_deref().unwrap_or("This stage is over. Which one comes next?");
        let mut question = format!("[System] {}\n", opening.trim());
        for (to, edge) in self.live_edges(Condition::Always) {
            let described = || self.blueprint.stages.get(to).map_or("", |stage| stage.description.trim());
            let _ = write!(question, "\n- {to}: {}", if edge.hint.is_empty() { described() } else { edge.hint.trim() });
        }
        let done = if self.stage().allows_complete() { ", or with DONE if the whole task is finished" } else { "" };
        Some(format!("{question}\n\nReply with the stage's name alone{done}."))
    }

    pub(crate) fn take_route(&self, reply: &Reply) -> Vec<Event> {
        let text = reply.text();
        // Reasoning weighs every choice, so only what follows it counts.
        let answer = text.rsplit("</think>").next().unwrap_or_default();
        if answer.trim().is_empty() {
            // A model that thinks first can spend a short limit before it says a word.
            if self.visit.route_asks <= DEFAULT_TRIES {
                return vec![Event::RoutingBegun { roomy: true }];
            }
            return self.fail_stage(EndReason::Failed, "the model gave no answer on which stage comes next".into());
        }
        let may_finish = self.stage().allows_complete();
        let targets = self.live_edges(Condition::Always).map(|(to, _)| Some(to));
        let choices: Vec<_> = targets.chain(may_finish.then_some(None)).collect();
        let chosen = named(answer, &choices);
        let to = chosen.unwrap_or(choices.first().copied().flatten().filter(|_| !may_finish));
        let outcome = to.map_or("the run finishes".to_owned(), |to| format!("the first edge, to `{to}`, is taken"));
        let notice =
            chosen.is_none().then(|| Event::Noticed { text: format!("the model named no stage, so {outcome}") });
        notice.into_iter().chain([Event::RouteAnswered { text, to: to.map(str::to_owned) }]).collect()
    }

    fn unmet(&self, gate: &Gate) -> Vec<String> {
        let modifying = [WRITE_FILE, EDIT_FILE].into_iter().chain(gate.tools.iter().map(String::as_str));
        let has_modified = modifying.into_iter().any(|tool| self.visit.used_tools.contains(tool))
            || gate.region.as_ref().is_some_and(|region| self.is_filled(region));
        let unmodified = (gate.require_modifications && !has_modified).then(|| "no file has been changed".to_owned());
        let stale = gate.require_region_updated.iter().filter(|region| !self.visit.updated_regions.contains(*region));
        let short = gate.require_region_entries.iter().filter(|it| self.regions.items(&it.region).len() < it.at_least);
        let empty = gate.require_regions.iter().filter(|region| !self.is_filled(region));
        let open = gate.require_no_open_items.iter().filter(|it| self.regions.items(it).iter().any(|item| !item.done));
        (unmodified.into_iter())
            .chain(stale.map(|region| format!("the region `{region}` has not been updated in this stage")))
            .chain(short.map(|it| format!("the region `{}` has fewer than {} entries", it.region, it.at_least)))
            .chain(empty.map(|region| format!("the region `{region}` is empty")))
            .chain(open.map(|region| format!("the checklist `{region}` has open items")))
            .collect()
    }

    fn hold_at(&self, gate: &Gate, to: &str) -> Option<Vec<Event>> {
        let unmet = Some(self.unmet(gate).join(", and ")).filter(|unmet| !unmet.is_empty())?;
        let text = gate.message.clone().unwrap_or_else(|| format!("You cannot go on to `{to}` yet: {unmet}."));
        self.object(Objection::Gate, gate.max_attempts.unwrap_or(DEFAULT_TRIES), &text, &unmet)
    }

    /// The regions that an edge empties, and those that it summarises.
    fn transformed<'a>(&'a self, edge: &'a Edge) -> (Vec<&'a str>, Vec<&'a str>) {
        use RegionKind::{Clearable, Compacting, SlidingWindow, Temporary};
        let config = &edge.transform_config;
        let layout = self.blueprint.layout(self.stage());
        let passing = layout.filter(|(_, it)| matches!(it.kind, SlidingWindow | Temporary | Clearable | Compacting));
        let listed = |names: &'a [String]| names.iter().filter(|it| !config.carry.contains(it)).map(String::as_str);
        let (mut cleared, mut summarised): (Vec<_>, Vec<_>) = match edge.transform {
            Transform::Direct => Default::default(),
            Transform::Clear => (passing.map(|(name, _)| name).collect(), Vec::new()),
            Transform::Compact => (Vec::new(), passing.map(|(name, _)| name).collect()),
            Transform::Custom => (listed(&config.clear).collect(), listed(&config.compact).collect()),
        };
        cleared.retain(|name| self.is_filled(name) && !summarised.contains(name));
        summarised.retain(|name| self.any_view(name).is_some_and(|view| view.region.summarizable != Some(false)));
        (cleared, summarised)
    }

    fn leave(&self, to: &str, condition: Condition, report: Option<String>) -> Vec<Event> {
        let edge = self.stage().edges().find(|(target, edge)| *target == to && edge.condition == condition);
        let (cleared, summarised) = edge.map(|(_, edge)| self.transformed(edge)).unwrap_or_default();
        let notice = report.clone().map(|text| Event::Noticed { text });
        let departure = Departure {
            stage: self.stage_name().to_owned(),
            to: to.to_owned(),
            condition,
            report,
            summarised: summarised.into_iter().map(str::to_owned).collect(),
            compact_prompt: edge.and_then(|(_, edge)| edge.transform_config.compact_prompt.clone()),
        };
        let cleared = cleared.into_iter().map(|region| Event::RegionCleared { region: region.to_owned() });
        notice.into_iter().chain([Event::StageLeft(Box::new(departure))]).chain(cleared).collect()
    }

    /// The edge's next summary, or else the arrival.
    pub(crate) fn travel(&self, departure: &Departure) -> Vec<Event> {
        let mut regions = departure.summarised.iter().filter(|_| self.can_summarise());
        if let Some(summary) = regions.find_map(|region| self.summarise_all(region, Some(departure))) {
            return vec![summary];
        }
        let Departure { stage: from, to, condition, report, .. } = departure;
        let (index, _, stage) = self.blueprint.stages.get_full(to).expect("an edge is taken only to a stage");
        let mut events = vec![Event::StageEntered { stage: to.clone(), index }];
        events.extend(self.first_model(index).and_then(|model| self.switch_to(model)));
        events.extend(stage.context.reset.iter().map(|region| Event::RegionCleared { region: region.clone() }));
        let mut text =
            format!("[System] Stage `{from}` is over. You are now in stage `{to}`; follow its instructions.");
        let region = if *condition == Condition::Stuck { "stuck_report" } else { "error_report" };
        match report {
            Some(report) if self.blueprint.region(stage, region).is_some() => {
                events.push(Event::RegionSeeded { region: region.to_owned(), text: report.clone() });
                let _ = write!(text, " The region `{region}` says why.");
            }
            Some(report) => text.extend([" The reason: ", report]),
            None => {}
        }
        events.push(Event::Noted { text });
        events
    }
}

#[cfg(test)]
mod tests {
    use super::named;

    #[test]
    fn an_answer_is_read_by_whole_words_from_its_first_or_a_short_last_line() {
        let read = |answer| named(answer, &[Some("plan"), Some("plan_review"), Some("Fix"), None]);
        assert_eq!(read("**PLAN_REVIEW**."), Some(Some("plan_review")));
        assert_eq!(read("fix, then plan"), Some(Some("Fix")));
        assert_eq!(read("Hard to say.\nplan it is not\n\nSo: done\n"), Some(None));
        assert_eq!(read("Hard to say.\nI would rather not plan"), None);
        assert_eq!(read("planning a prefix"), None);
    }
}
