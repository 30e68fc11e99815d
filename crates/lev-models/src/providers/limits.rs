//! Asks a server about its limits: the window that it gives a model, and what it drops from a request in silence.

use serde::Deserialize;

use crate::formats::ollama::{DEFAULT_PORT, DEFAULT_WINDOW_TOKENS};
use crate::lenient::{self, optional};
use crate::providers::catalog::Dialect;
use crate::providers::listing::stated_window;
use crate::{Endpoint, Models};

/// The first version of Ollama, as major and minor, that is known to refuse a prompt that it is told not to shorten.
const STRICT_OLLAMA: [u64; 2] = [0, 13];

/// Something that is wrong with a server that works, and what to do about it.
pub(crate) struct ServerWarning {
    pub problem: String,
    pub fix: &'static str,
}

/// llama-server's `/props`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LlamaProps {
    chat_template_caps: TemplateCapabilities,
    default_generation_settings: GenerationSettings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateCapabilities {
    #[serde(deserialize_with = "optional")]
    supports_tools: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GenerationSettings {
    n_ctx: u64,
}

/// Ollama's `/api/version`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OllamaVersion {
    version: String,
}

/// Ollama's `/api/ps`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadedModels {
    models: Vec<LoadedModel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadedModel {
    name: String,
    context_length: u64,
}

impl Models {
    /// Finds a way in which the server drops part of a request in silence.
    pub(crate) async fn server_warning(&self, endpoint: &Endpoint) -> Option<ServerWarning> {
        let server = endpoint.label();
        match endpoint.dialect {
            Dialect::LlamaServer => {
                let props = self.llama_props(endpoint).await?;
                if props.chat_template_caps.supports_tools != Some(false) {
                    return None;
                }
                Some(ServerWarning {
                    problem: format!("the chat template of {server} drops tools"),
                    fix: "start it with --jinja and a template that has them",
                })
            }
            Dialect::Ollama => {
                let answer = self.probe(endpoint, "../api/version").await.ok()?;
                let OllamaVersion { version } = lenient::read(&answer);
                if major_and_minor(&version)? >= STRICT_OLLAMA {
                    return None;
                }
                Some(ServerWarning {
                    problem: format!("{server} is version {version}, which may cut long prompts in silence"),
                    fix: "update Ollama to 0.13 or later",
                })
            }
            Dialect::Anthropic | Dialect::Responses | Dialect::Openai | Dialect::Compatible => {
                if endpoint.base_url.port() != Some(DEFAULT_PORT) {
                    return None;
                }
                Some(ServerWarning {
                    problem: format!("{server} looks like Ollama, which cuts long prompts in silence on this route"),
                    fix: "use the provider `ollama`, or kind = \"ollama\"",
                })
            }
            Dialect::Gemini | Dialect::Openrouter => None,
        }
    }

    /// The window that the server gives the model. Where lev has to guess it, `notices` gets a line that says so.
    pub(crate) async fn served_window(
        &self,
        endpoint: &Endpoint,
        model: &str,
        notices: &mut Vec<String>,
    ) -> Option<u64> {
        match endpoint.dialect {
            Dialect::LlamaServer => {
                let props = self.llama_props(endpoint).await?;
                stated_window(props.default_generation_settings.n_ctx)
            }
            Dialect::Ollama => {
                if let Some(tokens) = self.loaded_window(endpoint, model).await {
                    return Some(tokens);
                }
                notices.push(format!(
                    "Ollama has not loaded {model}, so lev assumes a window of {DEFAULT_WINDOW_TOKENS} tokens; \
                     to raise it, set max_context_tokens under [model_capabilities] in config.toml"
                ));
                Some(DEFAULT_WINDOW_TOKENS)
            }
            Dialect::Anthropic | Dialect::Gemini | Dialect::Openrouter => {
                let models = self.list_models(endpoint).await.ok()?;
                models.iter().find(|listed| listed.id == model)?.window_tokens
            }
            Dialect::Responses | Dialect::Openai | Dialect::Compatible => None,
        }
    }

    async fn llama_props(&self, endpoint: &Endpoint) -> Option<LlamaProps> {
        let answer = self.probe(endpoint, "../props").await.ok()?;
        Some(lenient::read(&answer))
    }

    /// The window with which Ollama has loaded the model, if it has.
    async fn loaded_window(&self, endpoint: &Endpoint, model: &str) -> Option<u64> {
        let answer = self.probe(endpoint, "../api/ps").await.ok()?;
        let LoadedModels { models } = lenient::read(&answer);
        let name = model.trim_end_matches(":latest");
        let loaded = models.iter().find(|loaded| loaded.name.trim_end_matches(":latest") == name)?;
        stated_window(loaded.context_length)
    }
}

fn major_and_minor(version: &str) -> Option<[u64; 2]> {
    let mut numbers = version.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some([major, minor])
}
