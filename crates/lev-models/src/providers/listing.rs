//! Reads a server's list of models.

use serde::Deserialize;

use crate::lenient::{self, optional};
use crate::providers::catalog::Dialect;
use crate::providers::probes::ProbeError;
use crate::{Endpoint, Models};

/// Words in the names of models that do not chat.
const OTHER_KINDS: &[&str] =
    &["embed", "whisper", "tts", "dall-e", "moderation", "transcribe", "realtime", "gpt-image", "sora-"];

/// A model that a server says it has.
pub(crate) struct ListedModel {
    pub id: String,
    pub window_tokens: Option<u64>,
}

impl ListedModel {
    pub fn may_chat(&self) -> bool {
        !OTHER_KINDS.iter().any(|kind| self.id.contains(kind))
    }
}

/// An entry of any provider's list. Each provider fills only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ListEntry<'a> {
    #[serde(deserialize_with = "optional")]
    id: Option<&'a str>,
    /// Gemini's id, which starts with `models/`.
    #[serde(deserialize_with = "optional")]
    name: Option<&'a str>,
    /// Anthropic's window.
    max_input_tokens: u64,
    /// Gemini's window.
    #[serde(rename = "inputTokenLimit")]
    input_token_limit: u64,
    /// OpenRouter's window.
    context_length: u64,
    #[serde(rename = "supportedGenerationMethods", deserialize_with = "optional")]
    methods: Option<Vec<&'a str>>,
}

impl ListEntry<'_> {
    /// The model that the entry names, unless it has no name or generates no content.
    fn model(&self, dialect: Dialect) -> Option<ListedModel> {
        if self.methods.as_ref().is_some_and(|methods| !methods.contains(&"generateContent")) {
            return None;
        }
        let (id, window_tokens) = match dialect {
            Dialect::Anthropic => (self.id?, self.max_input_tokens),
            Dialect::Gemini => {
                let name = self.name?;
                (name.strip_prefix("models/").unwrap_or(name), self.input_token_limit)
            }
            Dialect::Openrouter => (self.id?, self.context_length),
            Dialect::Responses | Dialect::Openai | Dialect::Ollama | Dialect::LlamaServer | Dialect::Compatible => {
                (self.id?, 0)
            }
        };
        Some(ListedModel { id: id.to_owned(), window_tokens: stated_window(window_tokens) })
    }
}

/// The window in a server's answer, where 0 means that it states none.
pub(crate) fn stated_window(tokens: u64) -> Option<u64> {
    if tokens == 0 { None } else { Some(tokens) }
}

impl Models {
    pub(crate) async fn list_models(&self, endpoint: &Endpoint) -> Result<Vec<ListedModel>, ProbeError> {
        let (route, list_key) = match endpoint.dialect {
            Dialect::Anthropic => ("models?limit=1000", "data"),
            Dialect::Gemini => ("models?pageSize=1000", "models"),
            Dialect::Openrouter
            | Dialect::Responses
            | Dialect::Openai
            | Dialect::Ollama
            | Dialect::LlamaServer
            | Dialect::Compatible => ("models", "data"),
        };
        let answer = self.probe(endpoint, route).await?;

        let entries: Vec<ListEntry> = match answer.get(list_key) {
            // Ollama sends null for an empty list.
            Some(list) => lenient::read(list),
            // Together sends the bare list.
            None if answer.is_array() => lenient::read(&answer),
            None => return Err(ProbeError::not_a_model_server(endpoint)),
        };
        Ok(entries.iter().filter_map(|entry| entry.model(endpoint.dialect)).collect())
    }

    pub(crate) async fn list_model_ids(&self, endpoint: &Endpoint) -> Result<Vec<String>, String> {
        let models = self.list_models(endpoint).await.map_err(|error| error.message)?;
        Ok(models.into_iter().map(|model| model.id).collect())
    }
}
