//! The wire formats, and what each makes of a request.

pub(crate) mod anthropic;
pub(crate) mod gemini;
mod history;
pub(crate) mod ollama;
pub(crate) mod openai;
pub(crate) mod responses;

use std::collections::HashSet;

use lev_core::ModelRequest;
use serde_json::{Map, Value, json};

use crate::CallOptions;
use crate::providers::catalog::Dialect;

/// What a blueprint's `parameters` cannot replace.
const RESERVED: &[&str] = &[
    "model",
    "messages",
    "system",
    "tools",
    "stream",
    "max_output_tokens",
    "input",
    "instructions",
    "contents",
    "systemInstruction",
    "system_instruction",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Messages,
    Chat,
    Responses,
    Gemini,
    Ollama,
}

impl Dialect {
    pub fn format(self) -> Format {
        match self {
            Self::Anthropic => Format::Messages,
            Self::Openai | Self::Openrouter | Self::LlamaServer | Self::Compatible => Format::Chat,
            Self::Responses => Format::Responses,
            Self::Gemini => Format::Gemini,
            Self::Ollama => Format::Ollama,
        }
    }
}

pub(crate) struct Written {
    /// Relative to the endpoint's base.
    pub route: String,
    pub body: Vec<u8>,
    /// The parameters in the body that it can do without.
    pub optional: Vec<String>,
    /// A reply of this many tokens was cut, whatever the server says. llama-server's Responses route calls it complete.
    pub cut_at_tokens: Option<u64>,
}

/// Leaves out the parameters that the model has `rejected`.
pub(crate) fn write(
    dialect: Dialect,
    request: &ModelRequest<'_>,
    options: &CallOptions<'_>,
    rejected: &HashSet<String>,
) -> serde_json::Result<Written> {
    let (format, tools) = (dialect.format(), options.tools);
    let own = options.parameters.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str()));
    let mut own: Map<_, _> = own.map(|(name, value)| (name.clone(), value.clone())).collect();
    if tools.is_empty() {
        own.shift_remove("tool_choice");
    }
    let mut parameters = match format {
        Format::Messages => own,
        Format::Chat => {
            openai::parameters(dialect, request, options.cache_key, rejected).into_iter().chain(own).collect()
        }
        Format::Responses => responses::parameters(request, options.cache_key, own),
        Format::Gemini => gemini::parameters(request, own),
        Format::Ollama => ollama::parameters(request, own),
    };
    parameters.extend(request.temperature.map(|temperature| ("temperature".to_owned(), temperature.into())));
    if !tools.is_empty() && !request.may_call_tools {
        let ban = match format {
            Format::Messages => Some(("tool_choice", json!({ "type": "none" }))),
            Format::Chat | Format::Responses => Some(("tool_choice", "none".into())),
            Format::Gemini => Some(("toolConfig", json!({ "functionCallingConfig": { "mode": "NONE" } }))),
            // It has no such setting, so it gets no tools.
            Format::Ollama => None,
        };
        parameters.extend(ban.map(|(name, value)| (name.to_owned(), value)));
    }
    parameters.retain(|name, _| !rejected.contains(name));
    if format == Format::Messages {
        anthropic::settle_thinking(request, &mut parameters, rejected);
    }
    let optional = parameters.keys().cloned().collect();
    let cut_at_tokens = parameters.get("max_output_tokens").and_then(Value::as_u64);
    let (route, body) = match format {
        Format::Messages => ("messages".into(), anthropic::body(request, tools, &parameters)),
        Format::Chat => ("chat/completions".into(), openai::body(dialect, request, tools, parameters)),
        Format::Responses => ("responses".into(), responses::body(request, tools, parameters)),
        Format::Gemini => (gemini::route(&request.model.model), gemini::body(request, tools, parameters)),
        Format::Ollama => ("../api/chat".into(), ollama::body(request, tools, parameters)),
    };
    Ok(Written { route, body: body?, optional, cut_at_tokens })
}

/// Puts the fields of the table `name` among the other parameters, so that a server can reject each on its own.
pub(crate) fn flatten(parameters: &mut Map<String, Value>, name: &str) {
    if let Some(Value::Object(fields)) = parameters.shift_remove(name) {
        parameters.extend(fields);
    }
}

/// Lets a blueprint that was written for Chat Completions keep its meaning in another format.
pub(crate) fn rename(parameters: &mut Map<String, Value>, names: &[&str], to: &str) {
    for name in names {
        if let Some(value) = parameters.shift_remove(*name) {
            parameters.insert(to.into(), value);
        }
    }
}

/// Moves the parameters that `belongs` picks into a table of this name, if there are any.
pub(crate) fn nest(parameters: Map<String, Value>, name: &str, belongs: impl Fn(&str) -> bool) -> Map<String, Value> {
    let (inner, mut outer): (Map<_, _>, Map<_, _>) = parameters.into_iter().partition(|(name, _)| belongs(name));
    if !inner.is_empty() {
        outer.insert(name.into(), inner.into());
    }
    outer
}
