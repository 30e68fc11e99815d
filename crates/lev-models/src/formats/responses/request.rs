//! Writes a Responses request.

use lev_core::{Exchange, ModelRequest, Part, ToolCall};
use lev_protocol::Image;
use serde::Serialize;
use serde_json::{Value, json};

use crate::ToolDefinition;
use crate::formats::history::{self, HistoryEntry, type_of};
use crate::formats::openai;
use crate::formats::parameters::{Parameters, flatten, nest, rename};

/// The smallest limit on a reply that OpenAI takes.
const MIN_OUTPUT_TOKENS: u64 = 16;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    parameters: Parameters,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<'a>>,
    instructions: &'a str,
    input: Vec<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<'a> {
    #[serde(flatten)]
    definition: &'a ToolDefinition<'a>,
    /// Always false, because a strict schema can have no optional argument.
    strict: bool,
}

/// The parameters that lev adds to a request, and then the `blueprint`'s.
pub(crate) fn parameters(request: &ModelRequest<'_>, cache_key: &str, mut blueprint: Parameters) -> Parameters {
    let mut parameters = Parameters::new();
    parameters.insert("max_output_tokens".into(), request.max_output_tokens.max(MIN_OUTPUT_TOKENS).into());
    parameters.insert("prompt_cache_key".into(), openai::short_cache_key(cache_key).into());
    let model = &request.model.model;
    let may_reason = !model.starts_with("gpt-3") && !model.starts_with("gpt-4");
    if may_reason {
        parameters.insert("include".into(), json!(["reasoning.encrypted_content"]));
        parameters.insert("summary".into(), "auto".into());
    }

    rename(&mut blueprint, &["max_tokens", "max_completion_tokens"], "max_output_tokens");
    rename(&mut blueprint, &["reasoning_effort"], "effort");
    match blueprint.get("reasoning") {
        // OpenAI gives summaries only to verified organisations, and the others should not lose `effort` over that.
        Some(Value::Object(table)) if table.keys().all(|name| is_about_reasoning(name)) => {
            flatten(&mut blueprint, "reasoning");
        }
        // A setting that lev does not know is sent as it was written.
        Some(_) => {
            parameters.shift_remove("summary");
            blueprint.shift_remove("effort");
        }
        None => {}
    }
    parameters.extend(blueprint);
    parameters
}

fn is_about_reasoning(name: &str) -> bool {
    matches!(name, "effort" | "summary")
}

pub(crate) fn body(
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    parameters: Parameters,
) -> serde_json::Result<Vec<u8>> {
    let mut input = Vec::new();
    for entry in history::entries(request) {
        match entry {
            HistoryEntry::User { text, images } => input.push(user_item(&text, &images)),
            HistoryEntry::Model { exchange, is_own } => {
                input.extend(reply_items(exchange, is_own));
                for (call, result) in exchange.answered_calls() {
                    let id = history::call_id(call, is_own);
                    input.push(json!({ "type": "function_call_output", "call_id": id, "output": result.text }));
                }
            }
        }
    }

    let mut parameters = nest(parameters, "reasoning", is_about_reasoning);
    parameters.entry("store").or_insert(false.into());
    serde_json::to_vec(&Body {
        model: &request.model.model,
        stream: true,
        parameters,
        tools: tools.iter().map(|definition| Function { definition, strict: false }).collect(),
        instructions: &request.system,
        input,
    })
}

fn user_item(text: &str, images: &[&Image]) -> Value {
    let mut content = Vec::new();
    if !text.trim().is_empty() {
        content.push(json!({ "type": "input_text", "text": text }));
    }
    for image in images {
        content.push(json!({ "type": "input_image", "image_url": history::data_url(image), "detail": "auto" }));
    }
    json!({ "role": "user", "content": content })
}

fn reply_items(exchange: &Exchange, is_own: bool) -> Vec<Value> {
    let mut items = Vec::new();
    let mut parts = exchange.reply.parts.iter().peekable();
    while let Some(part) = parts.next() {
        match part {
            Part::Text(text) => {
                if let Some(Part::Sealed(item)) = parts.peek()
                    && is_own
                    && type_of(item) == "message"
                {
                    items.push(item.clone());
                } else if !text.trim().is_empty() {
                    let content = json!([{ "type": "output_text", "text": text }]);
                    items.push(json!({ "type": "message", "role": "assistant", "content": content }));
                }
            }
            Part::Sealed(item) if is_own && is_reasoning(item) => items.push(item.clone()),
            Part::Sealed(_) | Part::Thinking { .. } => {}
            Part::Call(call) => items.push(call_item(call, is_own)),
        }
    }

    // OpenAI refuses reasoning without the item that followed it.
    while items.last().is_some_and(is_reasoning) {
        items.pop();
    }
    // It also refuses an item's id without the reasoning before it.
    if !items.iter().any(is_reasoning) {
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.shift_remove("id");
        }
    }
    items
}

fn is_reasoning(item: &Value) -> bool {
    type_of(item) == "reasoning"
}

fn call_item(call: &ToolCall, is_own: bool) -> Value {
    let mut item = match &call.sealed {
        Some(item) if is_own && type_of(item) == "function_call" => item.clone(),
        _ => json!({ "type": "function_call" }),
    };
    item["call_id"] = history::call_id(call, is_own).into();
    item["name"] = history::tool_name(call).into();
    item["arguments"] = history::arguments(call).get().into();
    item
}
