//! Writes a Chat Completions request.

use std::borrow::Cow;
use std::collections::HashSet;

use lev_core::{Exchange, ModelRequest, Part};
use lev_protocol::Image;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::ToolDefinition;
use crate::catalog::Dialect;
use crate::history::{self, Turn};

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    parameters: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<'a>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<'a> {
    function: &'a ToolDefinition<'a>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: Option<String>,
        #[serde(skip_serializing_if = "String::is_empty")]
        reasoning_content: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        reasoning_details: Vec<&'a Value>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

/// What lev adds to a request, and leaves out for a server that rejects it.
pub(crate) fn parameters(
    dialect: Dialect,
    request: &ModelRequest<'_>,
    cache_key: &str,
    rejected: &HashSet<String>,
) -> Map<String, Value> {
    let mut parameters = Map::new();
    parameters.insert("stream_options".into(), json!({ "include_usage": true }));
    let mut names = ["max_tokens", "max_completion_tokens"];
    if dialect == Dialect::Openai {
        names.reverse();
        // OpenAI takes at most 64 characters, and a run's id ends in what makes it unique.
        parameters.insert("prompt_cache_key".into(), cache_key[cache_key.len().saturating_sub(64)..].into());
    }
    if dialect == Dialect::Openrouter && request.model.model.starts_with("anthropic/") {
        parameters.insert("cache_control".into(), json!({ "type": "ephemeral" }));
    }
    if let Some(limit) = names.into_iter().find(|name| !rejected.contains(*name)) {
        parameters.insert(limit.into(), request.max_output_tokens.into());
    }
    parameters
}

pub(crate) fn body(
    dialect: Dialect,
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    parameters: &Map<String, Value>,
) -> serde_json::Result<Vec<u8>> {
    let mut messages = vec![Message::System { content: &request.system }];
    for turn in history::turns(request) {
        match turn {
            Turn::User { text, images } => messages.push(Message::User { content: content(text, &images) }),
            Turn::Model { exchange, own } => {
                messages.push(assistant(exchange, own && dialect != Dialect::Openai));
                let results = exchange.answered_calls();
                messages
                    .extend(results.map(|(call, it)| Message::Tool { tool_call_id: &call.wire_id, content: &it.text }));
            }
        }
    }
    let tools = tools.iter().map(|function| Function { function }).collect();
    serde_json::to_vec(&Body { model: &request.model.model, stream: true, parameters, tools, messages })
}

fn content<'a>(text: Cow<'a, str>, images: &[&Image]) -> Content<'a> {
    if images.is_empty() {
        return Content::Text(text);
    }
    let url = |image: &&Image| format!("data:{};base64,{}", image.media_type, image.data);
    let images = images.iter().map(|image| json!({ "type": "image_url", "image_url": { "url": url(image) } }));
    let text = (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }));
    Content::Parts(text.into_iter().chain(images).collect())
}

fn assistant(exchange: &Exchange, with_reasoning: bool) -> Message<'_> {
    let reply = &exchange.reply;
    let sealed = reply.parts.iter().filter_map(|part| if let Part::Sealed(it) = part { Some(it) } else { None });
    let reasoning_details: Vec<_> = sealed.filter(|_| with_reasoning).collect();
    let calls = exchange.answered_calls().map(|(call, _)| Call {
        id: &call.wire_id,
        function: Invocation { name: history::tool_name(call), arguments: history::arguments(call).get() },
        extra_content: call.sealed.as_ref().filter(|_| with_reasoning),
    });
    Message::Assistant {
        content: Some(reply.text()).filter(|text| !text.is_empty()),
        // DeepSeek refuses a history in which a call has lost the reasoning that led to it.
        reasoning_content: if with_reasoning && reasoning_details.is_empty() {
            reply.thinking()
        } else {
            String::new()
        },
        reasoning_details,
        tool_calls: calls.collect(),
    }
}
