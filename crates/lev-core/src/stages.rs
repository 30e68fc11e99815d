//! A run's way through the stages of its blueprint: when a stage is over, and which one comes next.

pub(crate) mod checkpoints;
pub(crate) mod objections;
pub(crate) mod output;
mod repetition;
mod routes;
mod steps;
pub(crate) mod transition;
mod written_calls;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lev_blueprint::{Blueprint, Condition, Stage};
use lev_protocol::{CallResult, CallStatus, EndReason, RunFlags, StageTotals, Usage};
use serde::{Deserialize, Serialize};

use crate::{Reply, ToolCall};
use checkpoints::Checkpoints;
use objections::Objection;
use repetition::Repetition;
use transition::Transition;

/// How many of the latest visits the path keeps.
const MAX_PATH_STEPS: usize = 1000;

/// Where a run is in its blueprint, and what it has done in each stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stages {
    index: usize,
    visit: Visit,
    /// The edge that is being taken.
    transition: Option<Transition>,
    /// There is one for each stage of the blueprint.
    totals: Vec<StageTotals>,
    /// The stages in the order in which they were entered.
    path: VecDeque<usize>,
    /// How often the model has chosen a route.
    routes_answered: u32,
    /// How many stages have failed since the last reply.
    failed_in_a_row: usize,
    /// The flags that say where a stage went on without what it should have had.
    flags: RunFlags,
}

/// One stay in a stage. It starts afresh when a stage is entered, and for the most part with each turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Visit {
    /// The last turn ran to the blueprint's end here, so the stage has done its duties.
    follows_success: bool,
    /// The time in which a model call or a tool call was in flight.
    worked_ms: i64,
    iterations: u32,
    tool_calls: u32,
    /// How often the file tools changed each file.
    edits: BTreeMap<String, u32>,
    /// The tools with a call that completed or was denied.
    used_tools: BTreeSet<String>,
    updated_regions: BTreeSet<String>,
    has_submitted: bool,
    /// How often each objection has sent the model back.
    objections: BTreeMap<Objection, u32>,
    waived: BTreeSet<Objection>,
    /// The visit has had its last model call.
    is_capped: bool,
    /// The stage's last text, as the user may have edited it.
    document: String,
    checkpoints: Checkpoints,
    /// Set while the next model call asks for the route.
    routing: Option<Routing>,
    /// How often that has been asked with no answer.
    route_asks: u32,
    /// The model's answer.
    route: Option<Route>,
    fan_out: FanOutState,
    /// How many items `fan_out` has taken.
    fan_out_items: usize,
    /// The workers have reported, and nothing has been said to the model since.
    is_concluding: bool,
    repetition: Repetition,
}

/// How the model is asked for the route.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Routing {
    /// Its answer must be short.
    Brief,
    /// Its answer may be as long as any reply.
    Roomy,
}

/// Where the model has chosen to go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Route {
    Stage(String),
    Finish,
}

/// How `fan_out` has gone in a visit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum FanOutState {
    #[default]
    NotRun,
    Done,
    /// It fails the stage, with this error.
    Failed(String),
}

impl Stages {
    pub fn new(blueprint: &Blueprint) -> Self {
        Self { totals: vec![StageTotals::default(); blueprint.stages.len()], ..Self::default() }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn totals(&self, index: usize) -> StageTotals {
        self.totals[index]
    }

    pub fn path(&self) -> impl Iterator<Item = usize> {
        self.path.iter().copied()
    }

    pub fn routes_answered(&self) -> u32 {
        self.routes_answered
    }

    pub fn flags(&self) -> &RunFlags {
        &self.flags
    }

    /// How many model calls the visit has had.
    pub fn iterations(&self) -> u32 {
        self.visit.iterations
    }

    pub fn used_tools(&self) -> &BTreeSet<String> {
        &self.visit.used_tools
    }

    pub fn updated_regions(&self) -> &BTreeSet<String> {
        &self.visit.updated_regions
    }

    pub fn has_submitted(&self) -> bool {
        self.visit.has_submitted
    }

    pub fn routing(&self) -> Option<Routing> {
        self.visit.routing
    }

    pub fn fan_out_items(&self) -> usize {
        self.visit.fan_out_items
    }

    /// The error with which `fan_out` fails the stage.
    pub fn fan_out_error(&self) -> Option<&str> {
        if let FanOutState::Failed(error) = &self.visit.fan_out { Some(error) } else { None }
    }
}

/// How events change the stages.
impl Stages {
    pub fn enter(&mut self, index: usize) {
        self.index = index;
        self.visit = Visit::default();
        self.transition = None;
        self.totals[index].visits += 1;
        if self.path.len() == MAX_PATH_STEPS {
            self.path.pop_front();
        }
        self.path.push_back(index);
    }

    pub fn leave(&mut self, transition: Transition) {
        if transition.condition != Condition::Always {
            self.failed_in_a_row += 1;
        }
        self.visit.routing = None;
        self.transition = Some(transition);
    }

    /// Takes over what the source of a fork had done.
    pub fn inherit(&mut self, routes_answered: u32, used_tools: BTreeSet<String>, updated_regions: BTreeSet<String>) {
        self.routes_answered = routes_answered;
        self.visit.used_tools = used_tools;
        self.visit.updated_regions = updated_regions;
    }

    /// What the stage has achieved still counts in a new turn, and its limits start again.
    pub fn start_turn(&mut self, last_end: Option<EndReason>, only_compacts: bool) {
        let before = std::mem::take(&mut self.visit);
        self.visit.follows_success = last_end == Some(EndReason::Done);
        self.visit.used_tools = before.used_tools;
        self.visit.updated_regions = before.updated_regions;
        self.visit.has_submitted = before.has_submitted;
        if before.fan_out == FanOutState::Done {
            self.visit.fan_out = FanOutState::Done;
        }
        self.failed_in_a_row = 0;
        if !only_compacts {
            self.flags.max_iterations_hit = false;
        }
    }

    pub fn end_turn(&mut self) {
        self.visit.routing = None;
    }

    /// The model has something new to answer, so what it chose or concluded before no longer stands.
    pub fn reopen(&mut self) {
        self.visit.route = None;
        self.visit.is_concluding = false;
    }

    pub fn count_work(&mut self, ms: i64) {
        self.visit.worked_ms += ms;
    }

    /// Counts a reply of the run's own model. `continues` says that the reply before it was cut short.
    pub fn add_reply(&mut self, reply: &Reply, continues: bool) {
        let text = reply.text();
        if continues {
            self.visit.document.push_str(&text);
        } else if !text.trim().is_empty() {
            self.visit.document = text;
        }

        let calls = reply.calls().count() as u32;
        self.visit.iterations += 1;
        self.visit.tool_calls += calls;
        self.failed_in_a_row = 0;
        if calls > 0 {
            self.visit.objections.remove(&Objection::CutShort);
            self.visit.objections.remove(&Objection::Unusable);
        }
    }

    /// Counts a reply of any agent in the stage's totals.
    pub fn add_to_totals(&mut self, reply: &Reply) {
        let totals = &mut self.totals[self.index];
        totals.iterations += 1;
        totals.tool_calls += reply.calls().count() as u32;
    }

    pub fn add_usage(&mut self, usage: Usage) {
        let totals = &mut self.totals[self.index];
        totals.usage = totals.usage + usage;
    }

    pub fn add_result(&mut self, call: &ToolCall, result: &CallResult, only_reads: bool) {
        self.visit.repetition.add(call, result, only_reads);
        if matches!(result.status, CallStatus::Completed | CallStatus::Denied) {
            self.visit.used_tools.insert(call.tool.clone());
        }
    }

    pub fn count_edit(&mut self, file: &str) {
        *self.visit.edits.entry(file.to_owned()).or_default() += 1;
    }

    pub fn forget_repetition(&mut self) {
        self.visit.repetition = Repetition::default();
    }

    pub fn note_repetition_told(&mut self) {
        self.visit.repetition.note_told();
    }

    /// A region has new content, which no checkpoint has to look at again.
    pub fn note_update(&mut self, region: &str) {
        self.visit.updated_regions.insert(region.to_owned());
    }

    /// A region has new content. If that is a checkpoint's document, the checkpoint has to be passed again.
    pub fn note_write(&mut self, stage: &Stage, region: &str) {
        self.note_update(region);
        self.visit.checkpoints = self.visit.checkpoints.after_a_write(stage, region);
    }

    pub fn move_checkpoints(&mut self, checkpoints: Checkpoints) {
        self.visit.checkpoints = checkpoints;
    }

    pub fn edit_document(&mut self, text: &str) {
        self.visit.document = text.to_owned();
    }

    pub fn note_submission(&mut self) {
        self.visit.has_submitted = true;
    }

    pub fn cap(&mut self) {
        self.visit.is_capped = true;
        self.flags.max_iterations_hit = true;
    }

    pub fn count_objection(&mut self, objection: Objection) {
        *self.visit.objections.entry(objection).or_default() += 1;
        if matches!(objection, Objection::User | Objection::Goal) {
            self.visit.iterations = 0;
            self.visit.is_capped = false;
        }
    }

    /// `empty_regions` are the required ones that the stage leaves empty.
    pub fn waive(&mut self, objection: Objection, empty_regions: &[String]) {
        self.visit.waived.insert(objection);
        match objection {
            Objection::Gate => self.flags.gates_forced += 1,
            Objection::FanOut => self.flags.splits_degraded += 1,
            Objection::Output => self.flags.output_forced = true,
            Objection::Command
            | Objection::CutShort
            | Objection::NoCall
            | Objection::Unusable
            | Objection::Regions
            | Objection::Children
            | Objection::Hook
            | Objection::Goal
            | Objection::User => {}
        }
        let abandoned = &mut self.flags.required_regions_abandoned;
        abandoned.retain(|region| !empty_regions.contains(region));
        abandoned.extend_from_slice(empty_regions);
    }

    pub fn begin_routing(&mut self, is_roomy: bool) {
        self.visit.route_asks += 1;
        self.visit.routing = Some(if is_roomy { Routing::Roomy } else { Routing::Brief });
    }

    /// With no stage, the model has chosen to finish.
    pub fn answer_route(&mut self, stage: Option<String>) {
        self.visit.routing = None;
        self.visit.route_asks = 0;
        self.visit.route = Some(stage.map_or(Route::Finish, Route::Stage));
        self.routes_answered += 1;
    }

    pub fn count_fan_out_items(&mut self, count: usize) {
        self.visit.fan_out_items += count;
    }

    pub fn end_fan_out(&mut self, error: Option<String>) {
        self.visit.fan_out = error.map_or(FanOutState::Done, FanOutState::Failed);
        self.visit.is_concluding = true;
    }
}
