//! The conversation as every format needs it: the user and the model taking turns.

use std::borrow::Cow;

use lev_core::{Entry, Exchange, ModelRequest, ToolCall};
use lev_protocol::Image;
use serde_json::value::RawValue;

pub(crate) enum Turn<'a> {
    User {
        text: Cow<'a, str>,
        images: Vec<&'a Image>,
    },
    /// `own` says that the model now being called wrote it, so its reasoning may go back.
    Model {
        exchange: &'a Exchange,
        own: bool,
    },
}

/// Leaves out replies that say nothing and joins what the user said in a row. Strict servers refuse either.
pub(crate) fn turns<'a>(request: &'a ModelRequest<'_>) -> Vec<Turn<'a>> {
    let (mut turns, model) = (Vec::new(), request.model.name());
    for entry in &request.entries {
        let (said, shown) = match &**entry {
            Entry::User(prompt) => (&prompt.text, &prompt.images[..]),
            Entry::Note(text) => (text, &[][..]),
            Entry::Exchange(exchange) => {
                if !exchange.results.is_empty() || !exchange.reply.text().trim().is_empty() {
                    turns.push(Turn::Model { exchange, own: exchange.author == model });
                }
                continue;
            }
        };
        if let Some(Turn::User { text, images }) = turns.last_mut() {
            *text = format!("{text}\n\n{said}").into();
            images.extend(shown);
        } else {
            turns.push(Turn::User { text: said.into(), images: shown.iter().collect() });
        }
    }
    turns
}

/// The call's arguments, or `{}` if they are not an object. Some servers fail for good on broken JSON in the history.
pub(crate) fn arguments(call: &ToolCall) -> &RawValue {
    let written = serde_json::from_str::<&RawValue>(&call.arguments).ok().filter(|json| json.get().starts_with('{'));
    written.unwrap_or_else(|| serde_json::from_str("{}").expect("an empty object is JSON"))
}

/// A name that the provider takes, even if the model made up one that it does not.
pub(crate) fn tool_name(call: &ToolCall) -> &str {
    let portable = (1..64).contains(&call.tool.len()) && call.tool.chars().all(is_portable);
    if portable { &call.tool } else { "unknown_tool" }
}

/// Another model's id gives way to nine letters and digits, which is the only form that every server takes.
pub(crate) fn call_id(call: &ToolCall, own: bool) -> Cow<'_, str> {
    if own { call.wire_id.as_str().into() } else { format!("lv{:07}", call.id.0).into() }
}

pub(crate) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.data)
}

pub(crate) fn is_portable(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
