//! The `delegate` tool: a child run whose turns another agent takes.
//!
//! Invariant: a later turn is a keyed message and then a wait, so after a crash it is neither lost nor sent twice.

use lev_blueprint::tools::DELEGATE;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, CallStatus};
use serde::{Deserialize, Serialize};

use crate::calls::own_tools::Deed;
use crate::children::Purpose;
use crate::{Assignment, Contact, Errand, Event, Recruit, Run, ToolCall};

/// The tool's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delegation {
    pub agent: String,
    pub prompt: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub folder: Option<String>,
    pub worktree: Option<bool>,
    pub conversation: Option<String>,
    pub timeout_secs: Option<u32>,
}

impl Run {
    /// The agents that `delegate` offers in this turn.
    pub fn delegates(&self) -> &[String] {
        &self.turn.settings.delegates
    }

    /// The arguments, if this is a sound call of `delegate`.
    pub fn delegation(&self, call: CallId) -> Option<Delegation> {
        let call = &self.pending_call(call)?.call;
        (call.tool == DELEGATE && self.class_of(DELEGATE).is_some()).then(|| call.parse().ok())?
    }

    pub(crate) fn delegate(&self, call: CallId, wanted: Delegation) -> Result<Deed, String> {
        if !self.delegates().contains(&wanted.agent) {
            let (agent, installed) = (excerpt(&wanted.agent, 80), self.delegates().join(", "));
            return Err(format!("`{agent}` is not an installed agent; you have: {installed}"));
        }
        if wanted.prompt.trim().is_empty() {
            return Err("`prompt` is empty".into());
        }
        if wanted.timeout_secs == Some(0) {
            return Err("`timeout_secs` must be above 0".into());
        }
        if let Some(handle) = &wanted.conversation {
            return Ok(Deed::Contact(self.child(handle)?, Contact::Tell { message: wanted.prompt, region: None }));
        }
        self.may_hire(1)?;
        Ok(Deed::Errand(Errand {
            call,
            purpose: Purpose::Result,
            assignments: vec![Assignment { label: excerpt(&wanted.prompt, 40), task: wanted.prompt.clone() }],
            recruit: Some(Recruit::Other(Box::new(Delegation { prompt: String::new(), ..wanted }))),
            at_once: 1,
            awaited: Vec::new(),
        }))
    }

    /// Once a conversation has its next prompt, the call goes on to wait for the reply.
    pub(crate) fn await_delegate(&self, call: &ToolCall, sent: &CallResult) -> Option<Vec<Event>> {
        let is_cancelled = self.hold == Some(crate::run::Hold::Cancelling);
        let handle = self.delegation(call.id)?.conversation.filter(|_| sent.status == CallStatus::Completed)?;
        Some(vec![match is_cancelled {
            true => Event::finished(call, CallResult::new(CallStatus::Cancelled, "the user cancelled the turn")),
            false => Event::ErrandBegun(Box::new(self.wait_for(call.id, &handle).ok()?)),
        }])
    }
}
