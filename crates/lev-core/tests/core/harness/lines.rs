//! Writes a stored event as one line, such as `call_finished call=1: [denied] the user declined this call`.
//!
//! A line has the event's stored name, its fields as `name=value`, and after a colon its text. A field that is null,
//! false or empty is left out, and one that is true is only named.

use serde_json::{Map, Value, json};

/// Events that record a fact and decide nothing. Only the full form has them.
const BOOKKEEPING: &[&str] = &[
    "message_queued",
    "reply_received",
    "tokens_used",
    "context_measured",
    "call_proposed",
    "status_changed",
    "sandbox_described",
    "briefed",
    "prompt_renewed",
];

/// The fields that may be an event's text. The first that it has is.
const TEXT_FIELDS: &[&str] = &["text", "prompt", "error", "problem", "report", "refusal", "note"];

/// The line with every field.
pub(super) fn full_line(event: &Value) -> String {
    let (kind, fields) = split(event);
    line(&kind, fields)
}

/// The line without ids, sizes and what only repeats the input. `None` for bookkeeping.
pub(super) fn brief_line(event: &Value) -> Option<String> {
    let (kind, mut fields) = split(event);
    if BOOKKEEPING.contains(&kind.as_str()) {
        return None;
    }
    let left_out: &[&str] = match kind.as_str() {
        "reply_started" => &["message", "estimate_tokens", "tool_bytes"],
        "reply_abandoned" => &["message", "attempt", "reason"],
        "request_opened" => &["id", "run_id", "stage", "tool", "arguments", "preview"],
        "request_settled" => &["request"],
        "hosted asked" => &["about"],
        "check started" => &["max_rounds", "command"],
        "hook started" => &["commands"],
        "hook ended" => &["trigger", "outcome"],
        "rules_changed" => &["rules", "grants"],
        "turn_rules_added" => &["rules"],
        "model_chosen" => &["provider", "window_tokens", "max_output_tokens", "price"],
        "models_planned" => &["stages"],
        "turn_started" | "settings_renewed" => {
            &["default_max_iterations", "model_attempts", "interaction_timeout_secs"]
        }
        _ => &[],
    };
    fields.retain(|name, _| !left_out.contains(&name.as_str()));

    if kind == "reply_started" && fields["attempt"] == 1 {
        fields.clear();
    }
    if kind == "call_finished" {
        // The text starts with a marker for the status.
        fields = object(json!({"call": fields["call"], "text": fields["result"]["text"]}));
    }
    if kind == "check finished" {
        fields = object(json!({"round": fields["round"], "verdict": fields["result"]["verdict"]}));
    }
    if kind == "request_settled" {
        fields = object(json!({"call": fields["call"], "how": fields["settlement"]["how"]}));
    }
    Some(line(&kind, fields))
}

fn object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        other => Map::from_iter([("value".to_owned(), other)]),
    }
}

/// An event's name and its fields. An event about another agent, a hook or a check is named by both its levels.
fn split(event: &Value) -> (String, Map<String, Value>) {
    if let Value::String(kind) = event {
        return (kind.clone(), Map::new());
    }
    let (kind, content) = event.as_object().unwrap().iter().next().unwrap();
    if kind == "hosted" || kind == "hook" || kind == "check" {
        let (inner_kind, fields) = split(content);
        return (format!("{kind} {inner_kind}"), fields);
    }
    (kind.clone(), object(content.clone()))
}

pub(super) fn line(kind: &str, mut fields: Map<String, Value>) -> String {
    let text_field = TEXT_FIELDS.iter().find(|name| fields.get(**name).is_some_and(Value::is_string));
    let text = text_field.and_then(|name| fields.shift_remove(*name));

    let mut words = vec![kind.to_owned()];
    words.extend(pairs(&fields));
    match text {
        Some(Value::String(text)) => format!("{}: {text}", words.join(" ")),
        _ => words.join(" "),
    }
}

fn pairs(fields: &Map<String, Value>) -> Vec<String> {
    let mut pairs = Vec::new();
    for (name, value) in fields {
        match value {
            Value::Null | Value::Bool(false) => {}
            Value::Bool(true) => pairs.push(name.clone()),
            _ if is_empty(value) => {}
            _ => pairs.push(format!("{name}={}", compact(value))),
        }
    }
    pairs
}

fn is_empty(value: &Value) -> bool {
    *value == json!("") || *value == json!([]) || *value == json!({})
}

fn compact(value: &Value) -> String {
    match value {
        Value::String(text) if text.contains(char::is_whitespace) => format!("'{text}'"),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(compact).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => format!("{{{}}}", pairs(fields).join(" ")),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}
