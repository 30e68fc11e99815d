//! Writes a request for Ollama's `/api/chat`.

use lev_core::ModelRequest;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::DEFAULT_WINDOW_TOKENS;
use crate::ToolDefinition;
use crate::formats::history::{self, Turn};
use crate::formats::openai::Function;
use crate::formats::{flatten, nest, rename};

/// The parameters that do not belong in `options`.
const OUTER: &[&str] = &["think", "format", "keep_alive"];

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    /// Whether to drop messages from a prompt that is too long.
    truncate: bool,
    /// Whether to drop the start of the prompt when the reply reaches the end of the window.
    shift: bool,
    #[serde(flatten)]
    parameters: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<'a>>,
    messages: Vec<Value>,
}

/// What lev adds to a request, and then the blueprint's `own`.
pub(crate) fn parameters(request: &ModelRequest<'_>, mut own: Map<String, Value>) -> Map<String, Value> {
    let mut parameters = Map::new();
    parameters.insert("num_predict".into(), request.max_output_tokens.into());
    // The default may be only lev's guess, and must not shrink a window that the server was set up to give.
    if request.model.window_tokens != DEFAULT_WINDOW_TOKENS {
        parameters.insert("num_ctx".into(), request.model.window_tokens.into());
    }
    flatten(&mut own, "options");
    rename(&mut own, &["max_tokens", "max_completion_tokens"], "num_predict");
    if let Some(effort) = own.shift_remove("reasoning_effort") {
        parameters.insert("think".into(), if effort == "none" { false.into() } else { effort });
    }
    parameters.extend(own);
    parameters
}

pub(crate) fn body(
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    parameters: Map<String, Value>,
) -> serde_json::Result<Vec<u8>> {
    let mut messages = vec![json!({ "role": "system", "content": request.system })];
    for turn in history::turns(request) {
        match turn {
            Turn::User { text, images } => {
                let images: Vec<_> = images.iter().map(|image| &image.data).collect();
                messages.push(json!({ "role": "user", "content": text, "images": images }));
            }
            Turn::Model { exchange, own } => {
                let (mut calls, mut results) = (Vec::new(), Vec::new());
                for (call, result) in exchange.answered_calls() {
                    let (id, name) = (history::call_id(call, own), history::tool_name(call));
                    let arguments = serde_json::from_str(history::arguments(call).get()).unwrap_or_else(|_| json!({}));
                    calls.push(json!({ "id": id, "function": { "name": name, "arguments": arguments } }));
                    results
                        .push(json!({ "role": "tool", "tool_call_id": id, "tool_name": name, "content": result.text }));
                }
                let (text, thinking) =
                    (exchange.reply.text(), if own { exchange.reply.thinking() } else { String::new() });
                messages
                    .push(json!({ "role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls }));
                messages.extend(results);
            }
        }
    }
    serde_json::to_vec(&Body {
        model: &request.model.model,
        stream: true,
        truncate: false,
        shift: false,
        parameters: nest(parameters, "options", |name| !OUTER.contains(&name)),
        tools: tools.iter().filter(|_| request.may_call_tools).map(|function| Function { function }).collect(),
        messages,
    })
}
