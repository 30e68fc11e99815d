//! Writes a Messages request, with cache marks.

use std::borrow::Cow;
use std::collections::HashSet;

use lev_core::{Exchange, ModelRequest, Part, ToolCall};
use lev_protocol::CallStatus;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::ToolDefinition;
use crate::formats::history::{self, Turn};
use crate::providers::catalog;

/// Under this limit, thinking could use up the whole reply.
const MIN_THINKING_OUTPUT_TOKENS: u64 = 4096;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(flatten)]
    parameters: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<Marked<'a>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Vec<Marked<'a>>,
}

#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    block: Block<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheMark>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
struct CacheMark {}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text { text: Cow<'a, str> },
    Image { source: Source<'a> },
    Thinking { thinking: &'a str, signature: &'a str },
    RedactedThinking { data: &'a Value },
    ToolUse { id: String, name: &'a str, input: &'a RawValue },
    ToolResult { tool_use_id: String, content: &'a str, is_error: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}

/// Thinking and a temperature are refused together. What was written goes before what lev would add.
pub(crate) fn settle_thinking(
    request: &ModelRequest<'_>,
    parameters: &mut Map<String, Value>,
    rejected: &HashSet<String>,
) {
    let limit = parameters.get("max_tokens").and_then(Value::as_u64).unwrap_or(request.max_output_tokens);
    let may_add = catalog::family(&request.model.model).adaptive_thinking && !rejected.contains("thinking");
    if may_add && !parameters.contains_key("temperature") {
        parameters.entry("thinking").or_insert(json!({ "type": "adaptive" }));
    }
    let Some(thinking) = parameters.get("thinking").filter(|thinking| thinking["type"] != "disabled") else { return };
    let fits = thinking["budget_tokens"].as_u64().map_or(limit >= MIN_THINKING_OUTPUT_TOKENS, |budget| budget < limit);
    parameters.shift_remove(if fits { "temperature" } else { "thinking" });
}

/// The steady start has a mark of its own, so that its cache entry outlives a change to the rest.
fn system<'a>(request: &'a ModelRequest<'_>) -> Vec<Marked<'a>> {
    let halves = request.system.split_at_checked(request.steady_bytes);
    let (steady, rest) = halves.filter(|(steady, _)| !steady.trim().is_empty()).unwrap_or((&request.system, ""));
    let blocks = [steady, rest].into_iter().filter_map(|text| text_block(text.into()));
    blocks.map(|block| Marked { block, cache_control: Some(CacheMark {}) }).collect()
}

pub(crate) fn body(
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    parameters: &Map<String, Value>,
) -> serde_json::Result<Vec<u8>> {
    let mut messages = Vec::new();
    for turn in history::turns(request) {
        match turn {
            Turn::User { text, images } => {
                let sources = images.iter().map(|image| Source { media_type: &image.media_type, data: &image.data });
                add(&mut messages, "user", sources.map(|source| Block::Image { source }).chain(text_block(text)));
            }
            Turn::Model { exchange, own } => {
                add(&mut messages, "assistant", exchange.reply.parts.iter().filter_map(|part| reply_block(part, own)));
                add(&mut messages, "user", results(exchange));
            }
        }
    }
    // The newest mark writes the cache. The one before it finds the last call's entry, however many blocks lie between.
    let newest = messages.iter_mut().rev().filter(|message| message.role == "user").take(2);
    for block in newest.filter_map(|message| message.content.last_mut()) {
        block.cache_control = Some(CacheMark {});
    }
    let tools = tools.iter().map(|it| Tool { name: it.name, description: it.description, input_schema: it.parameters });
    serde_json::to_vec(&Body {
        model: &request.model.model,
        stream: true,
        max_tokens: (!parameters.contains_key("max_tokens")).then_some(request.max_output_tokens),
        parameters,
        tools: tools.collect(),
        system: system(request),
        messages,
    })
}

/// Blocks of one role in a row make one message, so results lead the message that follows their calls.
fn add<'a>(messages: &mut Vec<Message<'a>>, role: &'static str, blocks: impl Iterator<Item = Block<'a>>) {
    for block in blocks.map(|block| Marked { block, cache_control: None }) {
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.push(block),
            _ => messages.push(Message { role, content: vec![block] }),
        }
    }
}

/// Blank text is refused.
fn text_block(text: Cow<'_, str>) -> Option<Block<'_>> {
    (!text.trim().is_empty()).then_some(Block::Text { text })
}

fn reply_block(part: &Part, own: bool) -> Option<Block<'_>> {
    match part {
        Part::Text(text) => text_block(text.into()),
        Part::Thinking { text, signature } => {
            Some(Block::Thinking { thinking: text, signature: signature.as_ref().filter(|_| own)? })
        }
        Part::Sealed(block) => {
            (own && block["type"] == "redacted_thinking").then(|| Block::RedactedThinking { data: &block["data"] })
        }
        Part::Call(call) => {
            Some(Block::ToolUse { id: call_id(call), name: history::tool_name(call), input: history::arguments(call) })
        }
    }
}

fn results(exchange: &Exchange) -> impl Iterator<Item = Block<'_>> {
    exchange.answered_calls().map(|(call, result)| Block::ToolResult {
        tool_use_id: call_id(call),
        content: &result.text,
        is_error: result.status != CallStatus::Completed,
    })
}

/// Another provider may have written the id, with characters that this one refuses.
fn call_id(call: &ToolCall) -> String {
    call.wire_id.replace(|c| !history::is_portable(c), "_")
}
