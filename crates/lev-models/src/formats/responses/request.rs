//! Writes a Responses request.

use lev_core::{Exchange, ModelRequest, Part};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::ToolDefinition;
use crate::formats::history::{self, Turn};
use crate::formats::openai;
use crate::formats::{flatten, nest, rename};

/// OpenAI refuses a smaller limit.
const MIN_OUTPUT_TOKENS: u64 = 16;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    parameters: Map<String, Value>,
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
    /// A strict schema can have no optional argument.
    strict: bool,
}

/// What lev adds to a request, and then the blueprint's `own`.
pub(crate) fn parameters(
    request: &ModelRequest<'_>,
    cache_key: &str,
    mut own: Map<String, Value>,
) -> Map<String, Value> {
    let mut parameters = Map::new();
    parameters.insert("max_output_tokens".into(), request.max_output_tokens.max(MIN_OUTPUT_TOKENS).into());
    parameters.insert("prompt_cache_key".into(), openai::short_cache_key(cache_key).into());
    if !["gpt-3", "gpt-4"].iter().any(|plain| request.model.model.starts_with(plain)) {
        parameters.insert("include".into(), json!(["reasoning.encrypted_content"]));
        parameters.insert("summary".into(), "auto".into());
    }
    rename(&mut own, &["max_tokens", "max_completion_tokens"], "max_output_tokens");
    rename(&mut own, &["reasoning_effort"], "effort");
    // Only an organisation that OpenAI has verified gets summaries, and the others should not lose `effort` over it.
    let is_plain = |table: &Map<_, _>| table.keys().all(|name: &String| is_about_reasoning(name));
    if own.get("reasoning").and_then(Value::as_object).is_some_and(is_plain) {
        flatten(&mut own, "reasoning");
    } else if own.contains_key("reasoning") {
        parameters.shift_remove("summary");
        own.shift_remove("effort");
    }
    parameters.extend(own);
    parameters
}

fn is_about_reasoning(name: &str) -> bool {
    matches!(name, "effort" | "summary")
}

pub(crate) fn body(
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    parameters: Map<String, Value>,
) -> serde_json::Result<Vec<u8>> {
    let mut input = Vec::new();
    for turn in history::turns(request) {
        match turn {
            Turn::User { text, images } => {
                let text = (!text.trim().is_empty()).then(|| json!({ "type": "input_text", "text": text }));
                let image = |it| json!({ "type": "input_image", "image_url": history::data_url(it), "detail": "auto" });
                let content: Vec<_> = text.into_iter().chain(images.into_iter().map(image)).collect();
                input.push(json!({ "role": "user", "content": content }));
            }
            Turn::Model { exchange, own } => {
                input.extend(reply_items(exchange, own));
                input.extend(exchange.answered_calls().map(|(call, result)| {
                    let id = history::call_id(call, own);
                    json!({ "type": "function_call_output", "call_id": id, "output": result.text })
                }));
            }
        }
    }
    let mut parameters = nest(parameters, "reasoning", is_about_reasoning);
    parameters.entry("store").or_insert(false.into());
    let tools = tools.iter().map(|definition| Function { definition, strict: false }).collect();
    let (model, instructions) = (&request.model.model, &request.system);
    serde_json::to_vec(&Body { model, stream: true, parameters, tools, instructions, input })
}

fn reply_items(exchange: &Exchange, own: bool) -> Vec<Value> {
    let mut items = Vec::new();
    let mut parts = exchange.reply.parts.iter().peekable();
    while let Some(part) = parts.next() {
        match part {
            Part::Text(text) => match parts.peek() {
                Some(Part::Sealed(item)) if own && item["type"] == "message" => items.push(item.clone()),
                _ if text.trim().is_empty() => {}
                _ => {
                    let content = json!([{ "type": "output_text", "text": text }]);
                    items.push(json!({ "type": "message", "role": "assistant", "content": content }));
                }
            },
            Part::Sealed(item) if own && item["type"] == "reasoning" => items.push(item.clone()),
            Part::Sealed(_) | Part::Thinking { .. } => {}
            Part::Call(call) => {
                let kept = call.sealed.clone().filter(|item| own && item["type"] == "function_call");
                let mut item = kept.unwrap_or_else(|| json!({ "type": "function_call" }));
                item["call_id"] = history::call_id(call, own).into();
                item["name"] = history::tool_name(call).into();
                item["arguments"] = history::arguments(call).get().into();
                items.push(item);
            }
        }
    }
    // OpenAI refuses reasoning without the item that followed it, and an item's id without the reasoning before it.
    let is_reasoning = |item: &Value| item["type"] == "reasoning";
    while items.pop_if(|item| is_reasoning(item)).is_some() {}
    if !items.iter().any(is_reasoning) {
        items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| drop(item.shift_remove("id")));
    }
    items
}
