//! Turns a tool's result into the text that the model gets.
//!
//! Invariant: a part that is not text leaves a note, and none of its data.

use lev_protocol::CallStatus;
use lev_protocol::text::excerpt;
use serde_json::Value;

use crate::capture::Capture;

/// It reads plain JSON, so that a kind of part that rmcp does not know costs only that part.
pub(super) fn render(result: &Value, capture: &mut Capture) -> CallStatus {
    if result["resultType"].as_str().is_some_and(|kind| kind != "complete") || !result.is_object() {
        capture.line("the server answered with something other than a result");
        return CallStatus::OutcomeUnknown;
    }
    let mut has_text = false;
    for part in result["content"].as_array().into_iter().flatten() {
        let text = part["text"].as_str().or(part["resource"]["text"].as_str());
        has_text |= text.is_some();
        match text {
            Some(text) => capture.line(text),
            None => capture.line(&note(part)),
        }
    }
    if !has_text && !result["structuredContent"].is_null() {
        capture.line(&result["structuredContent"].to_string());
    }
    if capture.total_bytes() == 0 {
        capture.line("[no content]");
    }
    if result["isError"] == true { CallStatus::Failed } else { CallStatus::Completed }
}

fn note(part: &Value) -> String {
    let field = |name: &str| part[name].as_str().or(part["resource"][name].as_str());
    let facts: Vec<_> =
        ["type", "mimeType", "uri"].into_iter().filter_map(field).map(|fact| excerpt(fact, 500)).collect();
    format!("[not shown: {}]", facts.join(", "))
}
