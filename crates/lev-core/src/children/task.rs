//! A child task from its start to its report: children are spawned, waited for, and told of to the model.

use lev_blueprint::OnWorkerFailure;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, Interaction, RunId, RunStatus, WaitReason};
use serde::{Deserialize, Serialize};

use crate::context::size::cut;
use crate::stages::objections::Objection;
use crate::{Delegation, Event, Need, Run, Step};

/// How many children are spawned in one commit, which keeps each commit short.
const MAX_SPAWNED_AT_ONCE: usize = 100;

/// Which agent a new child is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildSource {
    /// The blueprint with this name or path.
    Agent(String),
    /// The installed agent that has this text in its name or description.
    Query(String),
    /// This stage of the parent's own blueprint.
    Stage(String),
    /// Another agent, such as Claude Code.
    #[serde(rename = "other")]
    External(Box<Delegation>),
}

/// The work of one child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// A few words by which front ends and reports name the child.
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
    pub(super) fn is_success(&self) -> bool {
        self.status == RunStatus::Complete
    }

    /// What the parent's model is told.
    pub fn describe(&self, child: &RunId) -> String {
        format!("agent {child}: {}\n\n{}", self.status, self.text).trim_end().to_owned()
    }
}

/// What a child task waits for, and how it is reported.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Purpose {
    /// The call ends as soon as the child exists.
    Start,
    /// The call ends with the child's result.
    Result,
    /// The call ends with a report on all the workers. `left_out` items were over the stage's limit.
    FanOut { left_out: usize },
    /// The stage's end waits for the children, and no call does.
    StageEnd,
}

/// The work of one call that starts child runs or waits for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildTask {
    pub(super) call: CallId,
    pub(super) purpose: Purpose,
    #[serde(rename = "recruit")]
    pub(super) source: Option<ChildSource>,
    /// There is one for each child to be spawned.
    pub(super) assignments: Vec<Assignment>,
    /// How many of those may work at once.
    pub(super) at_once: usize,
    /// Children that exist already.
    pub(super) awaited: Vec<RunId>,
}

impl ChildTask {
    /// The task of spawning one child.
    pub(super) fn single(call: CallId, purpose: Purpose, source: ChildSource, assignment: Assignment) -> Self {
        Self { call, purpose, source: Some(source), assignments: vec![assignment], at_once: 1, awaited: Vec::new() }
    }

    /// The task of waiting for children that exist.
    pub(super) fn waiting(call: CallId, purpose: Purpose, awaited: Vec<RunId>) -> Self {
        Self { call, purpose, source: None, assignments: Vec::new(), at_once: 0, awaited }
    }

    pub(crate) fn is_fan_out(&self) -> bool {
        matches!(self.purpose, Purpose::FanOut { .. })
    }

    pub(crate) fn assignment_count(&self) -> usize {
        self.assignments.len()
    }

    /// The agent that it starts, if it names one.
    pub(crate) fn agent(&self) -> Option<&str> {
        if let Some(ChildSource::Agent(name)) = &self.source { Some(name) } else { None }
    }

    pub(crate) fn first_assignment(&self) -> Option<&Assignment> {
        self.assignments.first()
    }
}

/// A child in a group, with its outcome once its turn has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    pub child: RunId,
    pub label: String,
    pub outcome: Option<Outcome>,
}

/// A child task that is under way, with the children that it has so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ChildGroup {
    pub task: ChildTask,
    pub members: Vec<Member>,
    /// Says which member was the first to fail, and how.
    pub first_failure: Option<String>,
}

impl ChildGroup {
    pub fn new(task: ChildTask) -> Self {
        let member = |child: &RunId| Member { child: child.clone(), label: child.to_string(), outcome: None };
        Self { members: task.awaited.iter().map(member).collect(), task, first_failure: None }
    }

    pub fn add(&mut self, child: &RunId, label: &str) {
        self.members.push(Member { child: child.clone(), label: label.to_owned(), outcome: None });
    }

    pub fn record_outcome(&mut self, child: &RunId, outcome: &Outcome) {
        let Some(member) = self.members.iter_mut().rfind(|member| member.child == *child) else { return };
        member.outcome = Some(outcome.clone());
        if !outcome.is_success() && self.first_failure.is_none() {
            let why = excerpt(&outcome.text, 300);
            let failure = format!("worker {} ended with the status {}: {why}", member.label, outcome.status);
            self.first_failure = Some(failure);
        }
    }

    pub fn working(&self) -> impl Iterator<Item = &RunId> {
        self.members.iter().filter(|member| member.outcome.is_none()).map(|member| &member.child)
    }

    pub fn wait_reason(&self) -> Option<WaitReason> {
        if self.members.is_empty() {
            return None;
        }
        match self.task.purpose {
            Purpose::Start => None,
            Purpose::FanOut { .. } => Some(WaitReason::FanOutWorkers),
            Purpose::Result | Purpose::StageEnd => Some(WaitReason::Children),
        }
    }
}

impl Run {
    /// The children to spawn now: which agent they are, and the work of each.
    pub fn children_to_spawn(&self) -> Option<(&ChildSource, &[Assignment])> {
        let group = self.children().group.as_ref()?;
        if self.gives_up(group) {
            return None;
        }
        let unassigned = group.task.assignments.get(group.members.len()..)?;
        let free_places = group.task.at_once.saturating_sub(group.working().count());
        let count = free_places.min(unassigned.len()).min(MAX_SPAWNED_AT_ONCE);
        if count == 0 {
            return None;
        }
        Some((group.task.source.as_ref()?, &unassigned[..count]))
    }

    /// Makes the end of a stage with `requires_children` wait for those that the model has not heard from.
    pub(crate) fn await_children(&self) -> Option<Vec<Event>> {
        let unreported = &self.children().unreported;
        if !self.stage().requires_children || unreported.is_empty() {
            return None;
        }
        let task = ChildTask::waiting(Interaction::NO_CALL, Purpose::StageEnd, unreported.clone());
        Some(vec![Event::ChildTaskBegun(Box::new(task))])
    }

    /// Whether a worker has failed in a stage where that fails them all.
    pub(super) fn gives_up(&self, group: &ChildGroup) -> bool {
        self.stage().on_worker_failure == OnWorkerFailure::FailAll
            && group.task.is_fan_out()
            && group.first_failure.is_some()
    }

    /// The next step of the child task, if one is under way.
    pub(crate) fn next_child_step(&self) -> Option<Step> {
        let group = self.children().group.as_ref()?;
        if self.children_to_spawn().is_some() {
            return Some(Step::Need(Need::ChildSpawn));
        }
        if group.task.purpose != Purpose::Start && group.working().next().is_some() {
            if self.makes_way_for_message(group) {
                return Some(Step::Emit(self.break_off_wait(group)));
            }
            return Some(Step::Need(Need::ChildOutcomes { cancel: self.gives_up(group) }));
        }
        Some(Step::Emit(self.report_group(group)))
    }

    /// Whether the model is to read a message before these children have ended. It is if the stage's end would wait for
    /// them again, so that their reports are not lost.
    fn makes_way_for_message(&self, group: &ChildGroup) -> bool {
        let is_own_agent = !group.task.is_fan_out() && !matches!(group.task.source, Some(ChildSource::External(_)));
        is_own_agent && self.stage().requires_children && self.would_read_message()
    }

    /// Ends the wait. The children that have ended by now are reported, since nothing waits for them again.
    fn break_off_wait(&self, group: &ChildGroup) -> Vec<Event> {
        let text = format!("The user has sent a message, so the wait for agents is over.\n\n{}", self.describe(group));
        if group.task.purpose != Purpose::StageEnd {
            return self.end_task(group, CallResult::completed(text), None);
        }
        vec![Event::Noted { text: format!("[System] {text}") }, Event::ChildTaskEnded { error: None }]
    }

    fn report_group(&self, group: &ChildGroup) -> Vec<Event> {
        match group.task.purpose {
            Purpose::FanOut { left_out } => self.report_fan_out(group, left_out, None),
            Purpose::StageEnd => vec![self.tell_of_children(group), Event::ChildTaskEnded { error: None }],
            Purpose::Result if group.first_failure.is_some() => {
                self.end_task(group, CallResult::failed(self.describe(group)), None)
            }
            Purpose::Start | Purpose::Result => self.end_task(group, CallResult::completed(self.describe(group)), None),
        }
    }

    /// The next stage reads the reports. If there is none, the model is sent back for them, or they would be lost.
    fn tell_of_children(&self, group: &ChildGroup) -> Event {
        let text = format!("The agents that you started have ended.\n\n{}", self.describe(group));
        let falls_through = self.blueprint().falls_through_to(self.stage_index()).is_some();
        let has_next = falls_through || self.stage().merges_into().is_some() || self.stage().edges().next().is_some();
        if has_next || !self.has_calls_left() {
            return Event::Noted { text: format!("[System] {text}") };
        }
        Objection::Children.raise(&text)
    }

    fn describe(&self, group: &ChildGroup) -> String {
        let reports = group.members.iter().map(|member| match &member.outcome {
            Some(outcome) => outcome.describe(&member.child),
            None if group.task.purpose == Purpose::Start => format!("started agent {}", member.child),
            None => format!("agent {} is still at work", member.child),
        });
        let mut text = reports.collect::<Vec<_>>().join("\n\n");
        cut(&mut text, self.room_bytes() / 3);
        text
    }

    /// Gives the task's call its result. `stage_error` is set if the task fails the stage.
    pub(super) fn end_task(&self, group: &ChildGroup, result: CallResult, stage_error: Option<String>) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(pending) = self.pending_call(group.task.call) {
            events.push(Event::finished(&pending.call, result));
        }
        events.push(Event::ChildTaskEnded { error: stage_error });
        events
    }

    pub(crate) fn take_spawned(&self, children: Result<Vec<RunId>, String>, warnings: Vec<String>) -> Vec<Event> {
        let Some(group) = &self.children().group else { return Vec::new() };
        let Some((_, assignments)) = self.children_to_spawn() else { return Vec::new() };
        let children = match children {
            Ok(children) => children,
            Err(why) => return self.report_failed_spawn(group, why),
        };

        let mut events = Vec::new();
        // Later children are the same agent, so the user is warned only with the first.
        if group.members.is_empty() {
            events.extend(warnings.into_iter().map(|text| Event::Noticed { text }));
        }
        for (child, assignment) in children.into_iter().zip(assignments) {
            events.push(Event::ChildSpawned { call: group.task.call, child, label: assignment.label.clone() });
        }
        events
    }

    fn report_failed_spawn(&self, group: &ChildGroup, why: String) -> Vec<Event> {
        if let Purpose::FanOut { left_out } = group.task.purpose {
            return self.report_fan_out(group, left_out, Some(why));
        }
        self.end_task(group, CallResult::failed(format!("cannot start the agent: {why}")), None)
    }

    pub(crate) fn take_outcome(&self, child: RunId, outcome: Outcome) -> Vec<Event> {
        if !self.children().awaited().any(|awaited| *awaited == child) {
            return Vec::new();
        }
        vec![Event::ChildEnded { child, outcome }]
    }
}
