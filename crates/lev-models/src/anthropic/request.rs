//! Writes a Messages request, with cache marks.

use std::borrow::Cow;

use lev_core::{Exchange, ModelRequest, Part, ToolCall};
use lev_protocol::CallStatus;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::history::{self, Turn};
use crate::{ToolDefinition, catalog};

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
    system: [Marked<'a>; 1],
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

/// What lev adds to a request, and leaves out for a model that rejects it.
pub(crate) fn parameters(request: &ModelRequest<'_>) -> Map<String, Value> {
    let thinks = catalog::family(&request.model.model).adaptive_thinking;
    thinks.then(|| ("thinking".to_owned(), json!({ "type": "adaptive" }))).into_iter().collect()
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
        system: [Marked { block: Block::Text { text: (&request.system).into() }, cache_control: Some(CacheMark {}) }],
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
        Part::Sealed(block) => own.then(|| Block::RedactedThinking { data: &block["data"] }),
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
