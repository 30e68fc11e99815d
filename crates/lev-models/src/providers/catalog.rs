//! The providers and model families in `models.toml`.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

/// A kind of server: its wire format, together with its quirks and the routes on which it tells about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Dialect {
    Anthropic,
    /// OpenAI's Responses.
    Responses,
    /// OpenAI's Chat Completions.
    Openai,
    Gemini,
    Openrouter,
    Ollama,
    LlamaServer,
    /// Any other Chat Completions server.
    Compatible,
}

impl Dialect {
    /// Whether the server runs its models itself, and has only those that it lists.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Ollama | Self::LlamaServer)
    }
}

/// A provider's entry in `models.toml`.
#[derive(Debug, Deserialize)]
pub(crate) struct CatalogEntry {
    pub dialect: Dialect,
    pub base_url: String,
    /// The environment variable that holds the key. A local server has none.
    pub key_variable: Option<String>,
    pub url_variable: String,
    pub default_model: Option<String>,
    /// How the names of its models start.
    #[serde(default)]
    serves: Vec<String>,
}

impl CatalogEntry {
    pub fn serves_model(&self, name: &str) -> bool {
        self.serves.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// The defaults for the models whose names start with one prefix.
#[derive(Debug, Deserialize)]
pub(crate) struct Family {
    prefix: String,
    pub window_tokens: u64,
    /// The longest prompt. It is set where the listed windows include room that only the reply may use.
    pub max_prompt_tokens: Option<u64>,
    pub max_output_tokens: u64,
    #[serde(default)]
    pub adaptive_thinking: bool,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Catalog {
    pub providers: IndexMap<String, CatalogEntry>,
    families: Vec<Family>,
}

impl Catalog {
    pub fn key_variables(&self) -> impl Iterator<Item = &str> {
        self.providers.values().filter_map(|provider| provider.key_variable.as_deref())
    }

    /// The provider whose own models have names like this one.
    pub fn maker_of(&self, model: &str) -> Option<&str> {
        let (name, _) = self.providers.iter().find(|(_, provider)| provider.serves_model(model))?;
        Some(name)
    }
}

pub(crate) static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| toml::from_str(include_str!("../../models.toml")).expect("models.toml is valid"));

pub(crate) fn family(model: &str) -> &'static Family {
    let name = model.rsplit('/').next().unwrap_or(model);
    CATALOG.families.iter().find(|family| name.starts_with(&family.prefix)).expect("the last family takes every name")
}

/// The variables that pay for a model or open lev itself. Tools do not get them.
pub fn secret_variables() -> impl Iterator<Item = &'static str> {
    CATALOG.key_variables().chain(["ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "LEV_API_TOKEN", "LEVIATH_API_TOKEN"])
}
