//! What clients send: messages and tools in the shapes that AG-UI and the run line share.

use lev_protocol::{Answer, ClientTool, Image, Prompt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::refusal::{Refusal, quoted};

/// Leaves room for a prefix in the daemon's key.
const MAX_ID_BYTES: usize = 200;

/// Other fields are the client's own business, and are passed over.
#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// A folder inside the server's `--workdir`, for a new thread.
    pub workdir: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Activity,
    Reasoning,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Said {
    pub id: Option<String>,
    pub role: Role,
    /// A string, or a list of text and image parts.
    #[serde(default)]
    pub content: Value,
    pub tool_call_id: Option<String>,
    /// Marks a tool's result as a failure, on the run line.
    pub is_error: Option<bool>,
    /// Why a tool failed, in AG-UI.
    pub error: Option<String>,
    pub images: Option<Vec<Value>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Tool {
    name: String,
    description: Option<String>,
    /// A JSON Schema.
    #[serde(default)]
    parameters: Value,
}

pub fn client_tools(tools: Option<Vec<Tool>>) -> Vec<ClientTool> {
    let declare = |it: Tool| ClientTool {
        name: it.name,
        description: it.description.unwrap_or_default(),
        parameters: it.parameters,
    };
    tools.into_iter().flatten().map(declare).collect()
}

pub fn require_words(prompt: Prompt) -> Result<Prompt, Refusal> {
    if prompt.is_blank() { Err(Refusal::bad("the message is empty; say what to do")) } else { Ok(prompt) }
}

pub fn check_id(id: &str) -> Result<&str, Refusal> {
    let why = || format!("the message id {} is not 1 to {MAX_ID_BYTES} bytes long", quoted(id));
    if (1..=MAX_ID_BYTES).contains(&id.len()) { Ok(id) } else { Err(Refusal::bad(why())) }
}

pub fn add_paragraph(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(more);
}

/// Takes `{mimeType, data}`, or AG-UI's `{source: {type: "data", mimeType, value}}`. No URL is fetched.
fn image(part: &Value) -> Result<Image, Refusal> {
    let (holder, field) = if part["source"]["type"] == "data" { (&part["source"], "value") } else { (part, "data") };
    match (holder["mimeType"].as_str(), holder[field].as_str()) {
        (Some(kind), Some(data)) if kind.starts_with("image/") => {
            Ok(Image { media_type: kind.into(), data: data.into() })
        }
        _ => Err(Refusal::bad("a message can hold only text, and images as base64 with a `mimeType`")),
    }
}

impl Said {
    pub fn is_input(&self) -> bool {
        matches!(self.role, Role::System | Role::Developer | Role::User)
    }

    pub fn prompt(&self) -> Result<Prompt, Refusal> {
        let images = self.images.iter().flatten().map(image).collect::<Result<_, _>>()?;
        let mut prompt = Prompt { text: String::new(), images };
        match &self.content {
            Value::Null => {}
            Value::String(text) => prompt.text.clone_from(text),
            Value::Array(parts) => {
                for part in parts {
                    match part["text"].as_str() {
                        Some(text) => add_paragraph(&mut prompt.text, text),
                        None => prompt.images.push(image(part)?),
                    }
                }
            }
            _ => return Err(Refusal::bad("a message's `content` must be a string or a list of parts")),
        }
        Ok(prompt)
    }

    /// The call that a tool message answers, and its result.
    pub fn result(&self) -> Result<(&str, Answer), Refusal> {
        let call = self.tool_call_id.as_deref().ok_or_else(|| Refusal::bad("a tool message needs a `toolCallId`"))?;
        let Prompt { mut text, images } = self.prompt()?;
        add_paragraph(&mut text, self.error.as_deref().unwrap_or_default());
        if !images.is_empty() {
            add_paragraph(&mut text, &format!("[{} left out]", lev_protocol::text::counted(images.len(), "image")));
        }
        Ok((call, Answer::Result { text, is_error: self.is_error == Some(true) || self.error.is_some() }))
    }
}

/// Several messages as one, so that one model call sees them all. The blueprint alone writes the system prompt, so a
/// client's is passed on as the user's words.
pub fn join<'a>(messages: impl IntoIterator<Item = &'a Said>) -> Result<Prompt, Refusal> {
    let mut joined = Prompt::default();
    for message in messages {
        let Prompt { text, images } = message.prompt()?;
        let text = match message.role {
            _ if text.trim().is_empty() => String::new(),
            Role::User => text,
            Role::System | Role::Developer => format!("<instructions>\n{text}\n</instructions>"),
            Role::Assistant => format!("<your_earlier_reply>\n{text}\n</your_earlier_reply>"),
            Role::Tool => format!("<earlier_tool_result>\n{text}\n</earlier_tool_result>"),
            Role::Activity | Role::Reasoning => String::new(),
        };
        add_paragraph(&mut joined.text, &text);
        joined.images.extend(images);
    }
    Ok(joined)
}
