//! Writes a Gemini request.

use lev_core::{Exchange, ModelRequest, Part, ToolCall};
use lev_protocol::CallStatus;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{NO_SIGNATURE, SIGNED_CALLS, needs_signatures};
use crate::ToolDefinition;
use crate::formats::history::{self, Turn};
use crate::formats::{flatten, nest, rename};

/// The parameters that do not belong in `generationConfig`.
const OUTER: &[&str] = &["toolConfig", "safetySettings", "cachedContent", "serviceTier", "labels"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    #[serde(flatten)]
    parameters: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[Tools<'a>; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system_instruction: Option<Value>,
    contents: Vec<Content>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tools<'a> {
    function_declarations: Vec<Declaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters_json_schema: &'a RawValue,
}

#[derive(Serialize)]
struct Content {
    role: &'static str,
    parts: Vec<Value>,
}

/// The model's name is escaped, so that a blueprint cannot steer the key to another route with it.
pub(crate) fn route(model: &str) -> String {
    let escape = |byte: u8| match char::from(byte) {
        c if history::is_portable(c) || c == '.' => c.to_string(),
        _ => format!("%{byte:02X}"),
    };
    let name: String = model.strip_prefix("models/").unwrap_or(model).bytes().map(escape).collect();
    format!("models/{name}:streamGenerateContent?alt=sse")
}

/// What lev adds to a request, and then the blueprint's `own`.
pub(crate) fn parameters(request: &ModelRequest<'_>, mut own: Map<String, Value>) -> Map<String, Value> {
    let mut parameters = Map::new();
    parameters.insert("maxOutputTokens".into(), request.max_output_tokens.into());
    let model = &request.model.model;
    if needs_signatures(model) || model.contains("gemini-2.5") {
        parameters.insert("thinkingConfig".into(), json!({ "includeThoughts": true }));
    }
    flatten(&mut own, "generationConfig");
    flatten(&mut own, "generation_config");
    rename(&mut own, &["max_tokens", "max_completion_tokens"], "maxOutputTokens");
    rename(&mut own, &["stop"], "stopSequences");
    if let Some(level) = own.shift_remove("reasoning_effort") {
        parameters.insert("thinkingConfig".into(), json!({ "includeThoughts": true, "thinkingLevel": level }));
    }
    // Google takes either spelling, but not both at once.
    parameters.extend(own.into_iter().map(|(name, value)| (camel_case(&name), value)));
    parameters
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| {
        let (initial, rest) = word.split_at_checked(1).unwrap_or(("", word));
        name + &initial.to_uppercase() + rest
    })
}

pub(crate) fn body(
    request: &ModelRequest<'_>,
    tools: &[ToolDefinition<'_>],
    parameters: Map<String, Value>,
) -> serde_json::Result<Vec<u8>> {
    let mut contents = Vec::<Content>::new();
    let mut add = |role, parts: Vec<Value>| match contents.last_mut() {
        // A call must come in the turn right after the user's.
        Some(last) if last.role == "model" && role == "model" => last.parts.extend(parts),
        _ if parts.is_empty() => {}
        _ => contents.push(Content { role, parts }),
    };
    for turn in history::turns(request) {
        match turn {
            Turn::User { text, images } => {
                let images =
                    images.iter().map(|it| json!({ "inlineData": { "mimeType": it.media_type, "data": it.data } }));
                add("user", images.chain(text_part(&text)).collect());
            }
            Turn::Model { exchange, own } => {
                add("model", reply_parts(exchange, own, needs_signatures(&request.model.model)));
                let results = exchange.answered_calls().map(|(call, result)| {
                    let key = if result.status == CallStatus::Completed { "output" } else { "error" };
                    json!({ "functionResponse": about(call, own, "response", json!({ key: result.text })) })
                });
                add("user", results.collect());
            }
        }
    }
    let declarations = tools.iter().map(|it| Declaration {
        name: it.name,
        description: it.description,
        parameters_json_schema: it.parameters,
    });
    serde_json::to_vec(&Body {
        parameters: nest(parameters, "generationConfig", |name| !OUTER.contains(&name)),
        tools: (!tools.is_empty()).then(|| [Tools { function_declarations: declarations.collect() }]),
        system_instruction: text_part(&request.system).map(|part| json!({ "parts": [part] })),
        contents,
    })
}

fn text_part(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({ "text": text }))
}

/// A call or its result, with an id only if Gemini gave it one.
fn about(call: &ToolCall, own: bool, key: &str, value: Value) -> Value {
    let mut fields = json!({ "name": history::tool_name(call), key: value });
    if let Some(id) = call.sealed.as_ref().filter(|_| own).and_then(|sealed| sealed.get("id")) {
        fields["id"] = id.clone();
    }
    fields
}

fn reply_parts(exchange: &Exchange, own: bool, needs_signature: bool) -> Vec<Value> {
    let all = &exchange.reply.parts;
    let is_vouched = own && all.iter().any(|part| matches!(part, Part::Sealed(it) if it[SIGNED_CALLS] == true));
    let is_signed = |part: &Value| own && part["thoughtSignature"].is_string();
    let mut stand_in = needs_signature.then_some(NO_SIGNATURE);
    let mut parts = Vec::new();
    for (index, part) in all.iter().enumerate() {
        match part {
            Part::Text(text) => match all.get(index + 1) {
                Some(Part::Sealed(whole)) if is_signed(whole) && whole["text"] == **text => {}
                _ => parts.extend(text_part(text)),
            },
            Part::Sealed(whole) if is_signed(whole) => parts.push(whole.clone()),
            Part::Sealed(_) | Part::Thinking { .. } => {}
            Part::Call(call) => {
                let arguments = serde_json::from_str(history::arguments(call).get()).unwrap_or_else(|_| json!({}));
                let mut part = json!({ "functionCall": about(call, own, "args", arguments) });
                let sealed = call.sealed.as_ref().filter(|_| is_vouched);
                let signature = sealed.and_then(|it| it["google"]["thought_signature"].as_str());
                if let Some(signature) = signature.or(stand_in.take()) {
                    part["thoughtSignature"] = signature.into();
                }
                parts.push(part);
            }
        }
    }
    parts
}
