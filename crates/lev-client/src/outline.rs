//! Picks out of a run tree's events what a front end tells besides the root's own text and calls.
//!
//! Invariant: it depends on the events alone, so a replay reads as the live run did.

use std::collections::HashMap;

use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallStatus, EndReason, EventKind, RunId, RunStatus, Waiting, WorldEvent};

const SUBMIT_OUTPUT: &str = "submit_output";
const MAX_LABEL_CHARS: usize = 60;

#[derive(Debug, PartialEq, Eq)]
pub enum Milestone {
    /// One line on the run's course: a change of stage, or a child that starts or completes.
    Step(String),
    /// One line on a child that has failed, was cancelled or cannot go on.
    Setback(String),
    /// `is_the_turn` says that the turn does nothing else, because someone asked for this summary.
    Summary { region: String, text: String, is_the_turn: bool },
    /// What the root has handed in.
    Output(String),
}

pub struct Outline {
    root: RunId,
    labels: HashMap<RunId, String>,
    stage: Option<String>,
    /// Of the edge that is being taken.
    condition: Option<String>,
    is_between_turns: bool,
    /// The contents of the last reply's submissions, which may yet be refused.
    submissions: HashMap<CallId, String>,
    last_reply: String,
}

impl Outline {
    pub fn new(root: RunId) -> Self {
        let (labels, submissions, last_reply) = Default::default();
        Self { root, labels, stage: None, condition: None, is_between_turns: false, submissions, last_reply }
    }

    pub fn has_children(&self) -> bool {
        !self.labels.is_empty()
    }

    /// Whether `text` is what the root said last.
    pub fn has_just_said(&self, text: &str) -> bool {
        self.last_reply == text
    }

    /// What a descendant is called, on one line. The last part of its id is enough for any command.
    pub fn child_name(&self, run: &RunId) -> Option<String> {
        (*run != self.root).then(|| match self.labels.get(run).filter(|label| !label.is_empty()) {
            Some(label) => format!("child {} ({label})", run.tail()),
            None => format!("child {}", run.tail()),
        })
    }

    pub fn take(&mut self, event: &WorldEvent) -> Option<Milestone> {
        if let EventKind::ChildSpawned { child, label, .. } = &event.kind {
            self.introduce(child, label)
        } else if event.run_id == self.root {
            self.take_from_root(&event.kind)
        } else {
            self.take_from_child(&event.run_id, &event.kind)
        }
    }

    fn introduce(&mut self, child: &RunId, label: &str) -> Option<Milestone> {
        if self.labels.contains_key(child) {
            return None;
        }
        self.labels.insert(child.clone(), excerpt(label, MAX_LABEL_CHARS));
        Some(Milestone::Step(format!("{} started", self.child_name(child)?)))
    }

    fn take_from_child(&mut self, child: &RunId, event: &EventKind) -> Option<Milestone> {
        // A child that an agent's own command started is not announced by its parent.
        if let EventKind::MessageQueued { prompt, .. } = event {
            self.introduce(child, &prompt.text)
        } else if let EventKind::Completed { status, reason, error } = event {
            let name = self.child_name(child)?;
            Some(match error {
                Some(error) => Milestone::Setback(format!("{name} failed: {}", excerpt(error, 300))),
                None if *reason == EndReason::MaxIterations => {
                    Milestone::Setback(format!("{name} {}", EndReason::AT_STEP_LIMIT))
                }
                None if *status == RunStatus::Complete => Milestone::Step(format!("{name} is complete")),
                None => Milestone::Setback(format!("{name} ended: {status}")),
            })
        } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = event
            && let Some(Waiting { detail: Some(why), limit: None, .. }) = waiting_on
        {
            let (name, why) = (self.child_name(child)?, excerpt(why, 300));
            Some(Milestone::Setback(format!("{name} is paused: {why}; `lev resume {child}` lets it go on")))
        } else {
            None
        }
    }

    fn take_from_root(&mut self, event: &EventKind) -> Option<Milestone> {
        if let EventKind::StageLeft { condition, .. } = event {
            self.condition = Some(condition.clone());
        } else if let EventKind::StageEntered { stage, .. } = event {
            return self.enter(stage);
        } else if let EventKind::MessageDelivered { .. } | EventKind::Completed { .. } = event {
            self.is_between_turns = matches!(event, EventKind::Completed { .. });
        } else if let EventKind::Summarised { region, text } = event {
            let is_the_turn = self.is_between_turns;
            return Some(Milestone::Summary { region: region.clone(), text: text.clone(), is_the_turn });
        } else if let EventKind::ReplyCompleted { calls, text, .. } = event {
            self.last_reply.clone_from(text);
            let submitted = calls.iter().filter(|call| call.tool == SUBMIT_OUTPUT);
            let text = |content: &serde_json::Value| content.as_str().map_or_else(|| content.to_string(), Into::into);
            self.submissions = submitted.map(|call| (call.call, text(&call.arguments["content"]))).collect();
        } else if let EventKind::ToolCallFinished { call, result, .. } = event {
            let content = self.submissions.remove(call)?;
            return (result.status == CallStatus::Completed).then_some(Milestone::Output(content));
        }
        None
    }

    /// The first stage is no change, so an agent with only one never speaks of stages.
    fn enter(&mut self, stage: &str) -> Option<Milestone> {
        let (from, condition) = (self.stage.replace(stage.to_owned())?, self.condition.take());
        let why = match condition.as_deref() {
            None if from == stage => return None,
            None | Some("always" | "llm_choice") => String::new(),
            Some(condition) => format!(" ({condition})"),
        };
        Some(Milestone::Step(format!("stage: {} → {}{why}", excerpt(&from, 64), excerpt(stage, 64))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn milestones(events: &[(&str, Value)]) -> Vec<Milestone> {
        let mut outline = Outline::new(RunId("root".into()));
        let take = |(run, event): &(&str, Value)| {
            let kind = serde_json::from_value(event.clone()).unwrap();
            outline.take(&WorldEvent { seq: None, cursor: None, run_id: RunId((*run).into()), at_ms: 0, kind })
        };
        events.iter().filter_map(take).collect()
    }

    #[test]
    fn only_the_roots_changes_of_stage_are_told() {
        let entered = |stage| json!({"type": "stage_entered", "stage": stage, "index": 0});
        let left = json!({"type": "stage_left", "stage": "a", "to": "b", "condition": "stuck"});
        let events = [("root", entered("a")), ("w-1-c", entered("x")), ("root", left), ("root", entered("b"))];
        assert_eq!(milestones(&events), [Milestone::Step("stage: a → b (stuck)".into())]);
    }

    #[test]
    fn a_child_is_introduced_once_whichever_side_speaks_first() {
        let spawned = ("root", json!({"type": "child_spawned", "call": 1, "child": "w-1-c", "label": "item"}));
        let tasked = ("w-1-c", json!({"type": "message_queued", "message": 1, "text": "item"}));
        for events in [[spawned.clone(), tasked.clone()], [tasked, spawned]] {
            assert_eq!(milestones(&events), [Milestone::Step("child c (item) started".into())]);
        }
    }

    #[test]
    fn a_refused_submission_is_no_output() {
        let call = |call, content| json!({"call": call, "tool": SUBMIT_OUTPUT, "arguments": {"content": content}});
        let calls = [call(1, "bad"), call(2, "good")];
        let reply = json!({"type": "reply_completed", "message": 2, "attempt": 1, "text": "", "calls": calls});
        let tool = SUBMIT_OUTPUT;
        let end =
            |call, how| json!({"type": "tool_call_finished", "call": call, "tool": tool, "status": how, "text": ""});
        let events = [("root", reply), ("root", end(1, "failed")), ("root", end(2, "completed"))];
        assert_eq!(milestones(&events), [Milestone::Output("good".into())]);
    }
}
