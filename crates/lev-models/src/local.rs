//! Asks a server which models it has and how large their windows are.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::catalog::Dialect;
use crate::{Endpoint, Models, http};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Long enough to choose a model for every stage of a blueprint, and too short for a person to start a server.
const PROBE_LIFETIME: Duration = Duration::from_secs(2);
/// Ollama's window on most machines, unless its server is told otherwise.
const OLLAMA_WINDOW_TOKENS: u64 = 4096;

/// What a server said, and until when that holds.
type Outcome = Arc<OnceCell<(Result<Value, String>, Instant)>>;

/// Recent questions to servers. Callers that ask the same at once share one request.
#[derive(Default)]
pub(crate) struct Probes(Mutex<HashMap<(Endpoint, String), Outcome>>);

impl Models {
    /// `route` is relative to the endpoint's base.
    async fn probe(&self, endpoint: &Endpoint, route: &str) -> Result<Value, String> {
        let outcome = {
            let mut probes = self.probes.0.lock().unwrap_or_else(PoisonError::into_inner);
            probes.retain(|_, it| it.get().map_or(Arc::strong_count(it) > 1, |(_, until)| Instant::now() < *until));
            Arc::clone(probes.entry((endpoint.clone(), route.to_owned())).or_default())
        };
        let ask = || async {
            let start = Instant::now();
            let answer = self.fetch(endpoint, route).await;
            // A slow outcome lasts longer, or it would lapse while the next slow server is being asked.
            (answer, Instant::now() + PROBE_LIFETIME + 2 * start.elapsed())
        };
        outcome.get_or_init(ask).await.0.clone()
    }

    async fn fetch(&self, endpoint: &Endpoint, route: &str) -> Result<Value, String> {
        let request = self.request(endpoint, reqwest::Method::GET, route)?.timeout(PROBE_TIMEOUT);
        let sent = request.send().await.and_then(reqwest::Response::error_for_status);
        let response = sent.map_err(|error| format!("{} does not answer: {}", endpoint.label(), http::cause(error)))?;
        serde_json::from_str(&http::bounded_text(response).await)
            .map_err(|_| format!("{} is not a model server", endpoint.label()))
    }

    pub(crate) async fn listed(&self, endpoint: &Endpoint) -> Result<Vec<String>, String> {
        let list = self.probe(endpoint, "models").await?;
        Ok(list["data"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["id"].as_str().map(str::to_owned))
            .collect())
    }

    pub(crate) async fn served_window(
        &self,
        endpoint: &Endpoint,
        model: &str,
        notices: &mut Vec<String>,
    ) -> Option<u64> {
        match endpoint.dialect {
            Dialect::LlamaServer => {
                let props = self.probe(endpoint, "../props").await.ok()?;
                if props["chat_template_caps"]["supports_tools"] == false {
                    let fix = "start it with --jinja and a template that has them";
                    notices.push(format!("the chat template of {} drops tools; {fix}", endpoint.label()));
                }
                props["default_generation_settings"]["n_ctx"].as_u64().filter(|tokens| *tokens > 0)
            }
            Dialect::Ollama => {
                let loaded = self.probe(endpoint, "../api/ps").await.unwrap_or_default();
                let named = |it: &&Value| {
                    it["name"].as_str().is_some_and(|name| {
                        name.strip_suffix(":latest").unwrap_or(name) == model.strip_suffix(":latest").unwrap_or(model)
                    })
                };
                let window = loaded["models"].as_array().into_iter().flatten().find(named);
                let window = window.and_then(|it| it["context_length"].as_u64()).filter(|tokens| *tokens > 0);
                if window.is_none() {
                    notices.push(format!(
                        "Ollama cuts long prompts in silence, so lev assumes a window of {OLLAMA_WINDOW_TOKENS} tokens; \
                         to raise it, set OLLAMA_CONTEXT_LENGTH for Ollama and max_context_tokens in config.toml"
                    ));
                }
                window.or(Some(OLLAMA_WINDOW_TOKENS))
            }
            Dialect::Anthropic | Dialect::Openai | Dialect::Openrouter | Dialect::Compatible => None,
        }
    }
}
