//! Where the result of a tool call goes: to the conversation, or to a region.

use lev_blueprint::CONVERSATION;
use lev_blueprint::tools::ToolClass;
use lev_protocol::{CallId, CallResult, CallStatus};

use crate::context::RESULT_HEADING_BYTES;
use crate::run::phase::Progress;
use crate::{Event, RegionFileTool, Run, Sighting, ToolCall, ToolKind};

impl Run {
    pub(crate) fn take_result(&self, call: CallId, result: CallResult, sightings: Vec<Sighting>) -> Vec<Event> {
        let Some(pending) = self.pending_call(call) else { return Vec::new() };
        if pending.progress != Progress::Started {
            return Vec::new();
        }
        let call = &pending.call;

        let mut events = Vec::new();
        if !sightings.is_empty() {
            events.push(Event::FilesSeen { sightings });
        }
        if let ToolKind::RegionFile(RegionFileTool::Attach) = self.resolve(&call.tool) {
            events.extend(self.take_attachment(call, result));
        } else if let Some(waiting) = self.await_delegate(call, &result) {
            events.push(waiting);
        } else {
            let region = self.routed_region(call, &result);
            events.push(Event::finished(call, result));
            if let Some(region) = region {
                events.push(Event::ResultRouted { call: call.id, region, key: None });
            }
        }
        events
    }

    /// The region that `tool_routing` sends a result to. One that a full region would refuse stays in the conversation.
    fn routed_region(&self, call: &ToolCall, result: &CallResult) -> Option<String> {
        let region = self.stage().tool_routing.as_ref()?.region_of(&call.tool);
        let has_run = matches!(result.status, CallStatus::Completed | CallStatus::Failed);
        let is_about_a_child = self.resolve(&call.tool).class() == Some(ToolClass::Subagent);
        if !has_run || is_about_a_child || region == CONVERSATION {
            return None;
        }
        let view = self.view(region)?;
        if view.keeps_all() && self.check_room(view, result.text.len() + RESULT_HEADING_BYTES, 0).is_err() {
            return None;
        }
        Some(region.to_owned())
    }
}
