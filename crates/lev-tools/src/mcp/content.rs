//! Turns a tool's result into the text that the model gets.
//!
//! Invariant: a part that is not text leaves a note, and none of its data.

use lev_protocol::CallStatus;
use lev_protocol::text::excerpt;
use serde::Deserialize;
use serde_json::Value;

use crate::capture::Capture;
use crate::json::{object_or_default, or_default};

/// A tool's result. rmcp's own type would refuse all of it for one kind of part that it does not know.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct McpResult {
    #[serde(deserialize_with = "or_default")]
    result_type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    content: Vec<Value>,
    structured_content: Value,
    #[serde(deserialize_with = "or_default")]
    is_error: bool,
}

/// One part of a result, or the resource that is embedded in it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultPart {
    #[serde(rename = "type", deserialize_with = "or_default")]
    kind: Option<String>,
    #[serde(deserialize_with = "or_default")]
    text: Option<String>,
    #[serde(deserialize_with = "or_default")]
    mime_type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    uri: Option<String>,
    resource: Value,
}

/// Writes the result to `capture`, and says how the call ended.
pub(super) fn render(answer: &Value, capture: &mut Capture) -> CallStatus {
    let result: McpResult = object_or_default(answer);
    if !answer.is_object() || result.result_type.is_some_and(|kind| kind != "complete") {
        capture.line("the server answered with something other than a result");
        return CallStatus::OutcomeUnknown;
    }

    let mut has_text = false;
    for part in &result.content {
        let part: ResultPart = object_or_default(part);
        let resource: ResultPart = object_or_default(&part.resource);
        if let Some(text) = part.text.as_ref().or(resource.text.as_ref()) {
            has_text = true;
            capture.line(text);
        } else {
            capture.line(&note(part, resource));
        }
    }
    if !has_text && !result.structured_content.is_null() {
        capture.line(&result.structured_content.to_string());
    }
    if capture.total_bytes() == 0 {
        capture.line("[no content]");
    }
    if result.is_error { CallStatus::Failed } else { CallStatus::Completed }
}

/// What stands in the place of a part that is not text.
fn note(part: ResultPart, resource: ResultPart) -> String {
    let facts = [part.kind.or(resource.kind), part.mime_type.or(resource.mime_type), part.uri.or(resource.uri)];
    let facts: Vec<_> = facts.iter().flatten().map(|fact| excerpt(fact, 500)).collect();
    format!("[not shown: {}]", facts.join(", "))
}
