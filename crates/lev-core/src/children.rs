//! Errands: calls that start child runs or wait for them.
//!
//! Invariant: an assignment is used up by the event that records its child, and the two are committed together. So a
//! crash neither loses a child nor starts one twice. A child's rights are never wider than its parent's.

pub(crate) mod delegation;
pub(crate) mod fan_out;

use lev_blueprint::OnWorkerFailure;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, Interaction, RunId, RunMode, RunStatus, WaitReason};
use serde::{Deserialize, Serialize};

use crate::calls::own_tools::Spawn;
use crate::{Event, Launch, Need, Run, Step};

/// The most children of one run.
const MAX_CHILDREN: usize = 10_000;
/// Keeps each commit short.
const MAX_HIRED_AT_ONCE: usize = 100;

/// Whose blueprint a child runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recruit {
    /// A name, or a path.
    Agent(String),
    /// A part of an installed agent's name or description.
    Query(String),
    /// A stage of the parent's own.
    Stage(String),
    /// None: another agent takes its turns.
    Other(Box<crate::Delegation>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub label: String,
    pub task: String,
}

/// How a child's turn ended, with its result or its error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: RunStatus,
    pub text: String,
}

impl Outcome {
    pub(crate) fn is_success(&self) -> bool {
        self.status == RunStatus::Complete
    }

    pub fn describe(&self, child: &RunId) -> String {
        format!("agent {child}: {}\n\n{}", self.status, self.text).trim_end().to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// The call ends as soon as the child exists.
    Start,
    Result,
    FanOut {
        left_out: usize,
    },
    /// The stage's end waits for the children, and no call does.
    StageEnd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub(crate) call: CallId,
    pub(crate) purpose: Purpose,
    pub(crate) recruit: Option<Recruit>,
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) at_once: usize,
    /// Children that exist already.
    pub(crate) awaited: Vec<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub child: RunId,
    pub label: String,
    pub outcome: Option<Outcome>,
}

/// An errand under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Crew {
    pub errand: Errand,
    pub members: Vec<Member>,
    /// Says which member was the first to fail, and how.
    pub first_failure: Option<String>,
}

impl Crew {
    pub fn new(errand: Errand) -> Self {
        let member = |child: &RunId| Member { child: child.clone(), label: child.to_string(), outcome: None };
        Self { members: errand.awaited.iter().map(member).collect(), errand, first_failure: None }
    }

    pub fn take_on(&mut self, child: &RunId, label: &str) {
        self.members.push(Member { child: child.clone(), label: label.to_owned(), outcome: None });
    }

    pub fn hear(&mut self, child: &RunId, outcome: &Outcome) {
        if let Some(member) = self.members.iter_mut().rfind(|member| member.child == *child) {
            member.outcome = Some(outcome.clone());
            if !outcome.is_success() && self.first_failure.is_none() {
                let (label, why) = (&member.label, excerpt(&outcome.text, 300));
                self.first_failure = Some(format!("worker {label} ended with the status {}: {why}", outcome.status));
            }
        }
    }

    fn working(&self) -> impl Iterator<Item = &RunId> {
        self.members.iter().filter(|member| member.outcome.is_none()).map(|member| &member.child)
    }

    pub fn wait_reason(&self) -> Option<WaitReason> {
        let reason = match self.errand.purpose {
            Purpose::Start => return None,
            Purpose::FanOut { .. } => WaitReason::FanOutWorkers,
            Purpose::Result | Purpose::StageEnd => WaitReason::Children,
        };
        (!self.members.is_empty()).then_some(reason)
    }
}

impl Run {
    /// Whose children to start now, and with what.
    pub fn vacancies(&self) -> Option<(&Recruit, &[Assignment])> {
        let crew = self.crew.as_ref().filter(|crew| !self.gives_up(crew))?;
        let left = crew.errand.assignments.get(crew.members.len()..)?;
        let count = crew.errand.at_once.saturating_sub(crew.working().count()).min(left.len()).min(MAX_HIRED_AT_ONCE);
        Some((crew.errand.recruit.as_ref().filter(|_| count > 0)?, &left[..count]))
    }

    /// The children that the run is waiting for.
    pub fn awaited(&self) -> impl Iterator<Item = &RunId> {
        self.crew.iter().flat_map(Crew::working)
    }

    /// Whether the call is an errand, which the run itself sees through.
    pub fn is_errand(&self, call: CallId) -> bool {
        self.crew.as_ref().is_some_and(|crew| crew.errand.call == call)
    }

    /// Makes `launch` that of a child of this run, which keeps whatever narrower rights it has.
    pub fn confine(&self, launch: &mut Launch) {
        launch.ancestors = self.launch.ancestors.iter().chain([&self.id]).cloned().collect();
        launch.max_depth = self.launch.max_depth;
        launch.ceiling = self.policies();
        launch.refusals = self.refusals.iter().cloned().collect();
        launch.asks_before_reading = self.asks_before_reading();
        launch.always_ask.extend_from_slice(&self.launch.always_ask);
        launch.budget = self.budget;
        launch.sandbox |= self.is_confined();
        launch.network = launch.network.filter(|is_open| !is_open).or(self.launch.network);
        launch.no_seed_commands |= self.launch.no_seed_commands;
        // Another agent has names of its own for models.
        if launch.via.is_none() && self.via().is_none() {
            launch.model = launch.model.take().or(self.plan.picked.clone()).or(self.launch.model.clone());
        }
    }

    /// As [`Self::confine`], for a child that the run asked for itself, which gets the rights that it has.
    pub fn endow(&self, launch: &mut Launch) {
        (launch.yolo, launch.allow) = (self.mode == RunMode::Yolo, self.launch.allow.clone());
        self.confine(launch);
    }

    pub(crate) fn may_hire(&self, count: usize) -> Result<(), String> {
        if self.launch.ancestors.len() >= self.launch.max_depth {
            let limit = self.launch.max_depth;
            return Err(format!("a child would pass the depth limit of {limit}; do the work yourself"));
        }
        if self.children.len() + count > MAX_CHILDREN {
            return Err(format!("a run has a limit of {MAX_CHILDREN} children"));
        }
        Ok(())
    }

    pub(crate) fn child(&self, id: &str) -> Result<RunId, String> {
        let found = self.children.iter().find(|child| [child.as_str(), child.tail()].contains(&id.trim()));
        found.cloned().ok_or_else(|| {
            let recent: Vec<_> = self.children.iter().rev().take(20).map(RunId::as_str).collect();
            let known = if recent.is_empty() { "none".to_owned() } else { recent.join(", ") };
            format!("`{}` is not an agent that you started; you have: {known}", excerpt(id, 80))
        })
    }

    pub(crate) fn spawn_agent(&self, call: CallId, spawn: Spawn) -> Result<Errand, String> {
        self.may_hire(1)?;
        if spawn.task.trim().is_empty() {
            return Err("`task` is empty".into());
        }
        let context = spawn.seed_context.filter(|it| !it.trim().is_empty()).map(|it| format!("\n\nContext:\n{it}"));
        let task = format!("{}{}", spawn.task, context.unwrap_or_default());
        Ok(Errand {
            call,
            purpose: if spawn.wait == Some(true) { Purpose::Result } else { Purpose::Start },
            recruit: Some(Recruit::Agent(spawn.blueprint)),
            assignments: vec![Assignment { label: excerpt(&spawn.task, 40), task }],
            at_once: 1,
            awaited: Vec::new(),
        })
    }

    pub(crate) fn wait_for(&self, call: CallId, id: &str) -> Result<Errand, String> {
        Ok(waiting(call, Purpose::Result, vec![self.child(id)?]))
    }

    /// For `requires_children`.
    pub(crate) fn await_children(&self) -> Option<Vec<Event>> {
        let errand = || Box::new(waiting(Interaction::NO_CALL, Purpose::StageEnd, self.unreported.clone()));
        (self.stage().requires_children && !self.unreported.is_empty()).then(|| vec![Event::ErrandBegun(errand())])
    }

    pub(crate) fn gives_up(&self, crew: &Crew) -> bool {
        self.stage().on_worker_failure == OnWorkerFailure::FailAll
            && matches!(crew.errand.purpose, Purpose::FanOut { .. })
            && crew.first_failure.is_some()
    }

    pub(crate) fn next_for_crew(&self) -> Step {
        let Some(crew) = &self.crew else { return Step::Wait };
        if self.vacancies().is_some() {
            return Step::Need(Need::Hiring);
        }
        if crew.errand.purpose != Purpose::Start && crew.working().next().is_some() {
            return Step::Need(Need::News { dismiss: self.gives_up(crew) });
        }
        let reports = crew.members.iter().map(|member| match &member.outcome {
            Some(outcome) => outcome.describe(&member.child),
            None => format!("started agent {}", member.child),
        });
        let mut text = reports.collect::<Vec<_>>().join("\n\n");
        crate::context::window::cut(&mut text, self.room_bytes() / 3);
        Step::Emit(match crew.errand.purpose {
            Purpose::FanOut { left_out } => self.report_fan_out(crew, left_out, None),
            Purpose::StageEnd => {
                let text = format!("[System] The agents that you started have ended.\n\n{text}");
                vec![Event::Noted { text }, Event::ErrandEnded { error: None }]
            }
            Purpose::Result if crew.first_failure.is_some() => self.end_errand(crew, CallResult::failed(text), None),
            Purpose::Start | Purpose::Result => self.end_errand(crew, CallResult::completed(text), None),
        })
    }

    pub(crate) fn end_errand(&self, crew: &Crew, result: CallResult, error: Option<String>) -> Vec<Event> {
        let finished = self.pending_call(crew.errand.call).map(|pending| Event::finished(&pending.call, result));
        finished.into_iter().chain([Event::ErrandEnded { error }]).collect()
    }

    pub(crate) fn take_hires(&self, hired: Result<Vec<RunId>, String>, warnings: Vec<String>) -> Vec<Event> {
        let (Some(crew), Some((_, assignments))) = (&self.crew, self.vacancies()) else { return Vec::new() };
        let spawned = |(child, assignment): (RunId, &Assignment)| Event::ChildSpawned {
            call: crew.errand.call,
            child,
            label: assignment.label.clone(),
        };
        match (hired, crew.errand.purpose) {
            (Ok(children), _) => {
                let notices =
                    warnings.into_iter().filter(|_| crew.members.is_empty()).map(|text| Event::Noticed { text });
                notices.chain(children.into_iter().zip(assignments).map(spawned)).collect()
            }
            (Err(why), Purpose::FanOut { left_out }) => self.report_fan_out(crew, left_out, Some(why)),
            (Err(why), _) => self.end_errand(crew, CallResult::failed(format!("cannot start the agent: {why}")), None),
        }
    }

    pub(crate) fn take_news(&self, child: RunId, outcome: Outcome) -> Vec<Event> {
        let is_awaited = self.awaited().any(|awaited| *awaited == child);
        is_awaited.then_some(Event::ChildEnded { child, outcome }).into_iter().collect()
    }
}

fn waiting(call: CallId, purpose: Purpose, awaited: Vec<RunId>) -> Errand {
    Errand { call, purpose, recruit: None, assignments: Vec::new(), at_once: 0, awaited }
}
