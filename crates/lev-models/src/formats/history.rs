//! The conversation as every format needs it: the user and the model taking turns.

use std::borrow::Cow;

use lev_core::{Entry, Exchange, ModelRequest, ToolCall};
use lev_protocol::Image;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// What one side of the conversation said.
pub(crate) enum HistoryEntry<'a> {
    User {
        text: Cow<'a, str>,
        images: Vec<&'a Image>,
    },
    Model {
        exchange: &'a Exchange,
        /// Whether the model that is now being called wrote it, so that its reasoning may go back.
        is_own: bool,
    },
}

/// The conversation, without replies that say nothing and with what the user said in a row joined. Strict servers
/// refuse it otherwise.
pub(crate) fn entries<'a>(request: &'a ModelRequest<'_>) -> Vec<HistoryEntry<'a>> {
    let model = request.model.name();
    let mut entries = Vec::new();
    for entry in &request.entries {
        match &**entry {
            Entry::User(prompt) => add_from_user(&mut entries, &prompt.text, &prompt.images),
            Entry::Note(text) => add_from_user(&mut entries, text, &[]),
            Entry::Exchange(exchange) => {
                let says_nothing = exchange.results.is_empty() && exchange.reply.text().trim().is_empty();
                if !says_nothing {
                    entries.push(HistoryEntry::Model { exchange, is_own: exchange.author == model });
                }
            }
        }
    }
    entries
}

fn add_from_user<'a>(entries: &mut Vec<HistoryEntry<'a>>, new_text: &'a str, new_images: &'a [Image]) {
    if let Some(HistoryEntry::User { text, images }) = entries.last_mut() {
        *text = format!("{text}\n\n{new_text}").into();
        images.extend(new_images);
    } else {
        entries.push(HistoryEntry::User { text: new_text.into(), images: new_images.iter().collect() });
    }
}

/// The call's arguments, or `{}` if they are not an object. Some servers fail for good on broken JSON in the history.
pub(crate) fn arguments(call: &ToolCall) -> &RawValue {
    match serde_json::from_str::<&RawValue>(&call.arguments) {
        Ok(json) if json.get().starts_with('{') => json,
        _ => serde_json::from_str("{}").expect("an empty object is JSON"),
    }
}

/// The same as [`arguments`], for a format that takes them as an object and not as text.
pub(crate) fn parsed_arguments(call: &ToolCall) -> Value {
    serde_json::from_str(arguments(call).get()).unwrap_or_else(|_| json!({}))
}

/// A name that the provider takes, even if the model made up one that it does not.
pub(crate) fn tool_name(call: &ToolCall) -> &str {
    let is_accepted = (1..64).contains(&call.tool.len()) && call.tool.chars().all(is_portable);
    if is_accepted { &call.tool } else { "unknown_tool" }
}

/// The call's id on the wire. Another model's gives way to nine letters and digits, which every server takes.
pub(crate) fn call_id(call: &ToolCall, is_own: bool) -> Cow<'_, str> {
    if is_own { call.wire_id.as_str().into() } else { format!("lv{:07}", call.id.0).into() }
}

/// The `type` of something that is kept as its provider sent it, or `""` if it has none.
pub(crate) fn type_of(sealed: &Value) -> &str {
    sealed["type"].as_str().unwrap_or_default()
}

pub(crate) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.data)
}

/// Whether every provider takes this character in a name or an id.
pub(crate) fn is_portable(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
