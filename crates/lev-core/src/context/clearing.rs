//! Clears old, bulky results out of the conversation. That costs no model call and keeps every step, so it comes before
//! a summary.
//!
//! Invariant: only a result that the model has read is cleared, and never what a person or another agent said.

use lev_blueprint::tools::ToolClass;
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallId, CallResult, CallStatus};

use super::Context;
use super::messages::bytes_of_result;
use crate::{Event, Run, ToolKind};

/// A smaller result is not worth clearing.
const BULKY_BYTES: usize = 1000;
/// About the most that is left of a cleared result.
const STUB_BYTES: usize = 200;
/// Providers refuse a request with more images than this, or take only smaller ones.
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_DATA_BYTES: usize = 16 << 20;

/// Leaves the first line, which says how the call ended.
fn clear(result: &mut CallResult) {
    result.text = format!("{}\n[the rest of this old result was cleared to make room]", excerpt(&result.text, 120));
    result.images.clear();
}

fn image_data_bytes(result: &CallResult) -> usize {
    result.images.iter().map(|image| image.data.len()).sum()
}

impl Context {
    pub fn clear_results(&mut self, calls: &[CallId]) {
        for (call, result) in self.conversation.results_mut() {
            if calls.binary_search(&call.id).is_ok() {
                clear(result);
            }
        }
        self.renew_prompt();
    }
}

impl Run {
    /// The results that may be cleared, oldest first.
    fn clearable_results(&self) -> impl Iterator<Item = (CallId, &CallResult)> {
        let exchanges = self.context().conversation.droppable().filter_map(|(_, entry)| entry.exchange());
        exchanges.flat_map(|exchange| exchange.answered_calls()).filter_map(|(call, result)| {
            let kind = self.resolve(&call.tool);
            let was_said = matches!(kind.class(), Some(ToolClass::Question | ToolClass::Subagent))
                || matches!(kind, ToolKind::Skill);
            if was_said || result.status == CallStatus::Denied { None } else { Some((call.id, result)) }
        })
    }

    /// Clears results until the conversation fills half of its limit. If they cannot free a quarter of it, the cache
    /// would soon be lost again, so nothing is cleared.
    pub(super) fn clear_old_results(&self, used_bytes: usize, limit_bytes: usize) -> Option<Vec<Event>> {
        let mut left_bytes = used_bytes;
        let mut calls = Vec::new();
        for (call, result) in self.clearable_results() {
            if left_bytes <= limit_bytes / 2 {
                break;
            }
            if bytes_of_result(result) >= BULKY_BYTES {
                left_bytes -= bytes_of_result(result) - STUB_BYTES;
                calls.push(call);
            }
        }
        if left_bytes > limit_bytes / 4 * 3 {
            return None;
        }
        cleared(calls)
    }

    /// Clears the oldest results with images, until those that are left take half of what a request may hold.
    pub(super) fn clear_old_images(&self) -> Option<Vec<Event>> {
        let conversation = &self.context().conversation;
        let mut count = conversation.images().count();
        let mut data_bytes = conversation.image_data_bytes()?;
        if count <= MAX_IMAGES && data_bytes <= MAX_IMAGE_DATA_BYTES {
            return None;
        }
        let mut calls = Vec::new();
        for (call, result) in self.clearable_results().filter(|(_, result)| !result.images.is_empty()) {
            if count <= MAX_IMAGES / 2 && data_bytes <= MAX_IMAGE_DATA_BYTES / 2 {
                break;
            }
            count -= result.images.len();
            data_bytes -= image_data_bytes(result);
            calls.push(call);
        }
        cleared(calls)
    }
}

fn cleared(calls: Vec<CallId>) -> Option<Vec<Event>> {
    if calls.is_empty() {
        return None;
    }
    let text = format!("cleared {} to fit the context", counted(calls.len(), "old result"));
    Some(vec![Event::Noticed { text }, Event::ResultsCleared { calls }])
}
