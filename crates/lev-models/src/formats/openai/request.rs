//! Writes a Chat Completions request.

use std::borrow::Cow;
use std::collections::HashSet;

use lev_core::{Exchange, ModelRequest, Part};
use lev_protocol::Image;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::ToolDefinition;
use crate::formats::gemini;
use crate::formats::history::{self, Turn};
use crate::providers::catalog::Dialect;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    parameters: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<'a>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(crate) struct Function<'a> {
    pub function: &'a ToolDefinition<'a>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        reasoning_details: Vec<&'a Value>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: Content<'a>,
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
    id: Cow<'a, str>,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Cow<'a, Value>>,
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
        parameters.insert("prompt_cache_key".into(), short_cache_key(cache_key).into());
    }
    if dialect == Dialect::Openrouter && request.model.model.starts_with("anthropic/") {
        parameters.insert("cache_control".into(), json!({ "type": "ephemeral" }));
    }
    if let Some(limit) = names.into_iter().find(|name| !rejected.contains(*name)) {
        parameters.insert(limit.into(), request.max_output_tokens.into());
    }
    parameters
}

/// OpenAI takes at most 64 characters, and a run's id ends in what makes it unique.
pub(crate) fn short_cache_key(key: &str) -> &str {
    &key[key.ceil_char_boundary(key.len().saturating_sub(64))..]
}

pub(crate) fn body(
    dialect: Dialect,
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    mut parameters: Map<String, Value>,
) -> serde_json::Result<Vec<u8>> {
    let model = &request.model.model;
    let mut messages = vec![Message::System { content: Content::Text(request.system.as_str().into()) }];
    for turn in history::turns(request) {
        match turn {
            Turn::User { text, images } => messages.push(Message::User { content: content(text, &images) }),
            Turn::Model { exchange, own } => {
                messages.push(assistant(exchange, own, dialect, model));
                messages.extend(exchange.answered_calls().map(|(call, result)| Message::Tool {
                    tool_call_id: history::call_id(call, own),
                    content: Content::Text(result.text.as_str().into()),
                }));
            }
        }
    }
    if dialect == Dialect::Openrouter
        && let Some(mark) = parameters.shift_remove("cache_control")
    {
        mark_for_cache(&mut messages, &mark);
    }
    let tools = tools.iter().map(|function| Function { function }).collect();
    serde_json::to_vec(&Body { model, stream: true, parameters, tools, messages })
}

/// Marks the system prompt, the end of this call's prompt and the end of the last call's.
fn mark_for_cache(messages: &mut [Message<'_>], mark: &Value) {
    let last_reply = messages.iter().rposition(|message| matches!(message, Message::Assistant { .. }));
    for index in [0, last_reply.unwrap_or(0).saturating_sub(1), messages.len() - 1] {
        let (Message::System { content } | Message::User { content } | Message::Tool { content, .. }) =
            &mut messages[index]
        else {
            continue;
        };
        if let Content::Text(text) = content
            && !text.trim().is_empty()
        {
            *content = Content::Parts(vec![json!({ "type": "text", "text": text })]);
        }
        if let Content::Parts(parts) = content
            && let Some(part) = parts.iter_mut().rfind(|part| part["type"] == "text")
        {
            part["cache_control"] = mark.clone();
        }
    }
}

fn content<'a>(text: Cow<'a, str>, images: &[&Image]) -> Content<'a> {
    if images.is_empty() {
        return Content::Text(text);
    }
    let images = images.iter().map(|it| json!({ "type": "image_url", "image_url": { "url": history::data_url(it) } }));
    let text = (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }));
    Content::Parts(text.into_iter().chain(images).collect())
}

/// What the same model sealed while it was called in another format stays behind.
fn assistant<'a>(exchange: &'a Exchange, own: bool, dialect: Dialect, model: &str) -> Message<'a> {
    let (reply, with_reasoning) = (&exchange.reply, own && dialect != Dialect::Openai);
    let sealed = reply.parts.iter().filter_map(|part| if let Part::Sealed(it) = part { Some(it) } else { None });
    let is_detail = |it: &&Value| it["type"].as_str().is_some_and(|kind| kind.starts_with("reasoning."));
    let reasoning_details: Vec<_> = sealed.filter(|it| with_reasoning && is_detail(it)).collect();
    let calls = exchange.answered_calls().map(|(call, _)| Call {
        id: history::call_id(call, own),
        function: Invocation { name: history::tool_name(call), arguments: history::arguments(call).get() },
        extra_content: call.sealed.as_ref().filter(|it| own && it.get("type").is_none()).map(Cow::Borrowed),
    });
    let mut tool_calls: Vec<_> = calls.collect();
    if let Some(first) =
        tool_calls.first_mut().filter(|_| dialect != Dialect::Openrouter && gemini::needs_signatures(model))
    {
        first
            .extra_content
            .get_or_insert(Cow::Owned(json!({ "google": { "thought_signature": gemini::NO_SIGNATURE } })));
    }
    let thinking = || Some(reply.thinking()).filter(|text| !text.is_empty() && reasoning_details.is_empty());
    // DeepSeek refuses a call without the field, even one that another model made.
    let reasoning_content = if model.starts_with("deepseek-") && !tool_calls.is_empty() {
        Some(own.then(thinking).flatten().unwrap_or_default())
    } else {
        (with_reasoning && !crate::stream::think_tags::were_used(reply)).then(thinking).flatten()
    };
    let content = Some(reply.text()).filter(|text| !text.is_empty());
    Message::Assistant { content, reasoning_content, reasoning_details, tool_calls }
}
