//! What the tools that a run carries out on itself and its children have in common. The tools themselves are in
//! `context/tools.rs` and under `children/`.

use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallResult, RunId};
use serde_json::Value;

use super::schedule::titled;
use crate::{Action, ChildRequest, ChildTask, Event, Reach, Review, Run, ToolCall, ToolKind};

/// What a call of an internal tool would do, as the run stands now.
pub(crate) enum ToolEffect {
    /// It is done with these events, and the model is told `text`.
    Done { events: Vec<Event>, text: String },
    /// It starts children or waits for them.
    ChildTask(ChildTask),
    /// It asks something of a child, which takes the daemon.
    ChildRequest(RunId, ChildRequest),
}

impl ToolEffect {
    /// The effect of a call that only looks.
    pub fn answer(text: String) -> Self {
        Self::Done { events: Vec::new(), text }
    }

    /// The effect of a call that changes the run by one event.
    pub fn change(event: Event, text: String) -> Self {
        Self::Done { events: vec![event], text }
    }
}

/// An id that the model may have written as a string or as a number.
pub(crate) fn id_text(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), str::to_owned)
}

impl Run {
    /// The review of a call that has this effect. Its title is `verb`, and then the region or agent that it is about.
    pub(super) fn review_internal(&self, call: &ToolCall, verb: &str, effect: Result<ToolEffect, String>) -> Review {
        let arguments = call.arguments_value();
        let subject = ["region", "blueprint", "agent_id"].iter().find_map(|name| arguments[name].as_str());
        let mut title = format!("{verb} {}", excerpt(subject.unwrap_or_default(), 80));
        let mut reach = Reach::default();
        if let Ok(ToolEffect::ChildTask(task)) = &effect {
            reach.agent = task.agent().map(str::to_lowercase);
        }
        match effect {
            Err(why) => return Review::Invalid(why),
            Ok(ToolEffect::ChildTask(task)) if task.is_fan_out() => title += &counted(task.assignment_count(), "item"),
            Ok(ToolEffect::ChildTask(task)) => {
                if let Some(assignment) = task.first_assignment() {
                    title += &format!(": {}", excerpt(&assignment.task, 200));
                }
            }
            Ok(ToolEffect::Done { .. } | ToolEffect::ChildRequest(..)) => {}
        }
        Review::Action(Action { preview: titled(title.trim_end()), reach, ..Action::default() })
    }

    /// What a call would do, or what is wrong with it. `None` for a tool that the core does not read itself.
    pub(crate) fn internal_effect(&self, call: &ToolCall) -> Option<Result<ToolEffect, String>> {
        match self.resolve(&call.tool) {
            ToolKind::Context(tool) => Some(self.use_context_tool(tool, call)),
            ToolKind::Child(tool) => Some(self.use_child_tool(tool, call)),
            ToolKind::Delegate => Some(self.delegate(call)),
            ToolKind::Client(_)
            | ToolKind::Script(_)
            | ToolKind::Mcp(_)
            | ToolKind::Local(_)
            | ToolKind::Job(_)
            | ToolKind::Web
            | ToolKind::SubmitOutput
            | ToolKind::Skill
            | ToolKind::RegionFile(_)
            | ToolKind::Unknown => None,
        }
    }

    /// The events of a call that may start, or `None` if the daemon has to carry it out.
    pub(super) fn perform_internally(&self, call: &ToolCall) -> Option<Vec<Event>> {
        match self.internal_effect(call)? {
            Ok(ToolEffect::Done { mut events, text }) => {
                events.push(Event::finished(call, CallResult::completed(text)));
                Some(events)
            }
            Ok(ToolEffect::ChildTask(task)) => Some(vec![Event::started(call), Event::ChildTaskBegun(Box::new(task))]),
            Ok(ToolEffect::ChildRequest(..)) => None,
            Err(why) => Some(vec![Event::finished(call, CallResult::failed(why))]),
        }
    }
}
