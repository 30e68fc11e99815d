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
    LmStudio,
    /// Any other Chat Completions server.
    Compatible,
}

impl Dialect {
    /// Whether the server runs its models itself, and has only those that it lists.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Ollama | Self::LlamaServer | Self::LmStudio)
    }
}

/// The header that carries a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum KeyHeader {
    /// `Authorization: Bearer`.
    Bearer,
    ApiKey,
    XApiKey,
    XGoogApiKey,
}

/// A provider's entry in `models.toml`. Of several variables, the first that is set counts.
#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CatalogEntry {
    pub dialect: Dialect,
    /// The usual address. There is none where each customer has their own.
    pub base_url: Option<String>,
    /// The path for an address that the user gives without one, if the format's usual path is wrong.
    pub base_path: Option<String>,
    /// What stands for `{region}` in the usual address.
    pub region: Option<Region>,
    /// If it is set, a server outside this host and its subdomains gets Chat Completions.
    pub own_host: Option<String>,
    pub url_variables: Vec<String>,
    /// The environment variables that hold the key. A local server has none.
    #[serde(default)]
    pub key_variables: Vec<String>,
    /// The key's header, if it is not the usual one of the format.
    pub key_header: Option<KeyHeader>,
    /// A variable with a bearer token, which serves where there is no key.
    pub bearer_variable: Option<String>,
    /// A variable with more headers, as lines of `Name: value`.
    pub headers_variable: Option<String>,
    pub default_model: Option<String>,
    /// How the names of its models start.
    #[serde(default)]
    serves: Vec<String>,
    /// The provider whose rows in `prices.toml` hold for this one too.
    pub priced_as: Option<String>,
    /// lev does not look for this local server unless the user names it or gives its address.
    #[serde(default)]
    pub only_if_named: bool,
    #[serde(default)]
    pub lacks_model_list: bool,
    /// It rejects `reasoning_content` in the history.
    #[serde(default)]
    pub refuses_reasoning: bool,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Region {
    pub variables: Vec<String>,
    pub default: String,
}

impl CatalogEntry {
    pub fn serves_model(&self, name: &str) -> bool {
        self.serves.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The variable for the key that messages name.
    pub fn key_variable(&self) -> Option<&str> {
        self.key_variables.first().map(String::as_str)
    }
}

/// How a model's thinking is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Thinking {
    /// By a level of effort, if it thinks at all.
    #[default]
    Level,
    /// By a level of effort, and it cannot be turned off.
    Always,
    /// By a level of effort, within which Claude decides for itself.
    Adaptive,
    /// By a number of tokens.
    Budget,
    Never,
}

/// What holds for the models whose names start in the same way.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Family {
    prefixes: Vec<String>,
    pub window_tokens: u64,
    /// The longest prompt. It is set where the listed windows include room that only the reply may use.
    pub max_prompt_tokens: Option<u64>,
    pub max_output_tokens: u64,
    pub thinking: Thinking,
    pub refuses_temperature: bool,
    /// It was trained to change files with `apply_patch`.
    pub prefers_patches: bool,
    pub is_text_only: bool,
    /// It is known not to insist that the user and the model speak in turn.
    pub takes_any_order: bool,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Catalog {
    pub providers: IndexMap<String, CatalogEntry>,
    families: Vec<Family>,
}

impl Catalog {
    /// The provider whose own models have names like this one.
    pub fn maker_of(&self, model: &str) -> Option<&str> {
        let (name, _) = self.providers.iter().find(|(_, provider)| provider.serves_model(model))?;
        Some(name)
    }
}

pub(crate) static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| toml::from_str(include_str!("../../models.toml")).expect("models.toml is valid"));

pub(crate) fn family(model: &str) -> &'static Family {
    let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
    // Bedrock's names are like `us.anthropic.claude-sonnet-5`.
    let name = name.rsplit("anthropic.").next().unwrap_or(&name);
    // So that a prefix which ends in `$` is a whole name.
    let name = format!("{name}$");
    let has_name = |family: &&Family| family.prefixes.iter().any(|prefix| name.starts_with(prefix));
    CATALOG.families.iter().find(has_name).expect("the last family takes every name")
}

/// The variables that pay for a model or open lev itself. Tools do not get them.
pub fn secret_variables() -> impl Iterator<Item = &'static str> {
    provider_secret_variables().chain(["LEV_API_TOKEN", "LEVIATH_API_TOKEN"])
}

/// The variables that pay for a model.
pub fn provider_secret_variables() -> impl Iterator<Item = &'static str> {
    let of_provider = |entry: &'static CatalogEntry| {
        entry.key_variables.iter().chain(&entry.bearer_variable).chain(&entry.headers_variable)
    };
    CATALOG.providers.values().flat_map(of_provider).map(String::as_str)
}

/// The variables that say where a provider is.
pub fn address_variables() -> impl Iterator<Item = &'static str> {
    CATALOG.providers.values().flat_map(|entry| &entry.url_variables).map(String::as_str)
}
