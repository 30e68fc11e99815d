//! The `delegate` tool: a child run whose turns another agent takes.
//!
//! Invariant: a later turn is a keyed message and then a wait, so after a crash it is neither lost nor sent twice.

use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, CallStatus};
use serde::{Deserialize, Serialize};

use super::task::Purpose;
use crate::calls::internal::ToolEffect;
use crate::{Assignment, ChildRequest, ChildSource, ChildTask, Event, Run, ToolCall, ToolKind};

/// The arguments of a call of `delegate`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delegation {
    pub agent: String,
    pub prompt: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub folder: Option<String>,
    pub worktree: Option<bool>,
    /// An earlier child, whose conversation the prompt continues.
    pub conversation: Option<String>,
    pub timeout_secs: Option<u32>,
}

impl Run {
    /// The arguments of a call with no result yet, if it is a sound call of `delegate`.
    pub fn delegation(&self, call: CallId) -> Option<Delegation> {
        let ToolKind::Delegate = self.resolve_call(call) else { return None };
        self.pending_call(call)?.call.parse().ok()
    }

    /// What the call would do, or what to tell the model about its arguments.
    pub(crate) fn delegate(&self, call: &ToolCall) -> Result<ToolEffect, String> {
        let mut delegation: Delegation = call.parse()?;
        let installed = &self.settings().delegates;
        if !installed.contains(&delegation.agent) {
            let agent = excerpt(&delegation.agent, 80);
            return Err(format!("`{agent}` is not an installed agent; you have: {}", installed.join(", ")));
        }
        if delegation.prompt.trim().is_empty() {
            return Err("`prompt` is empty".into());
        }
        if delegation.timeout_secs == Some(0) {
            return Err("`timeout_secs` must be above 0".into());
        }

        // The prompt is stored once, as the message or the assignment.
        let prompt = std::mem::take(&mut delegation.prompt);
        if let Some(conversation) = &delegation.conversation {
            let child = self.children().find(conversation)?;
            return Ok(ToolEffect::ChildRequest(child, ChildRequest::Message { message: prompt, region: None }));
        }
        self.check_child_limits(1)?;
        let assignment = Assignment { label: excerpt(&prompt, 40), task: prompt };
        let source = ChildSource::External(Box::new(delegation));
        Ok(ToolEffect::ChildTask(ChildTask::single(call.id, Purpose::Result, source, assignment)))
    }

    /// Once a conversation has been sent its next prompt, the call goes on to wait for the reply.
    pub(crate) fn await_delegate(&self, call: &ToolCall, sent: &CallResult) -> Option<Event> {
        if sent.status != CallStatus::Completed {
            return None;
        }
        let conversation = self.delegation(call.id)?.conversation?;
        if self.is_cancelling() {
            return Some(Event::finished(call, CallResult::new(CallStatus::Cancelled, "the user cancelled the turn")));
        }
        let child = self.children().find(&conversation).ok()?;
        Some(Event::ChildTaskBegun(Box::new(ChildTask::waiting(call.id, Purpose::Result, vec![child]))))
    }
}
