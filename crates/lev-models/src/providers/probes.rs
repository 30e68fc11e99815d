//! Asks a server about itself and its models, which costs no tokens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::providers::catalog::Dialect;
use crate::rejection::Rejection;
use crate::stream::list;
use crate::{Endpoint, Models, http};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Long enough to choose a model for every stage of a blueprint, and too short for a person to start a server.
const PROBE_LIFETIME: Duration = Duration::from_secs(2);
/// How the names of models go that do not chat.
const OTHER_KINDS: &[&str] =
    &["embed", "whisper", "tts", "dall-e", "moderation", "transcribe", "realtime", "gpt-image", "sora-"];

type Answer = Result<Arc<Value>, Unanswered>;

/// What a server said, and until when that holds.
type Outcome = Arc<OnceCell<(Answer, Instant)>>;

#[derive(Clone)]
pub(crate) struct Unanswered {
    pub fault: Fault,
    pub why: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Silent,
    Key,
    /// Something answers there, but not this question.
    NoRoute,
    Refused,
}

pub(crate) struct Listed {
    pub model: String,
    pub window_tokens: Option<u64>,
}

impl Listed {
    pub fn may_chat(&self) -> bool {
        !OTHER_KINDS.iter().any(|kind| self.model.contains(kind))
    }
}

/// Recent questions to servers. Callers that ask the same at once share one request.
#[derive(Default)]
pub(crate) struct Probes(Mutex<HashMap<(Endpoint, String), Outcome>>);

impl Models {
    /// `route` is relative to the endpoint's base.
    pub(crate) async fn probe(&self, endpoint: &Endpoint, route: &str) -> Answer {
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

    async fn fetch(&self, endpoint: &Endpoint, route: &str) -> Answer {
        let unanswered = |fault, what: String| Unanswered { fault, why: format!("{} {what}", endpoint.label()) };
        let silent = |cause| unanswered(Fault::Silent, format!("does not answer: {cause}"));
        let request = self.request(endpoint, reqwest::Method::GET, route).map_err(silent)?;
        let response = request.timeout(PROBE_TIMEOUT).send().await.map_err(|error| {
            if error.is_builder() {
                return unanswered(Fault::Key, "has a key or a header that is not valid text".into());
            }
            silent(http::cause(error))
        })?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = http::bounded_text(response).await;
        if status.is_success() {
            return serde_json::from_str(&body).map(Arc::new).map_err(|_| no_model_server(endpoint));
        }
        let rejection = Rejection::of_response(status.as_u16(), &headers, endpoint.redact(&body));
        let fault = match status.as_u16() {
            _ if rejection.blames_key() => Fault::Key,
            300..400 | 404 | 405 | 501 => Fault::NoRoute,
            _ => Fault::Refused,
        };
        // A page about a missing route says nothing of use, and may quote a path that holds a credential.
        let said = if fault == Fault::NoRoute { "it lists no models".into() } else { rejection.message() };
        Err(unanswered(fault, format!("answered {}: {said}", status.as_u16())))
    }

    pub(crate) async fn listing(&self, endpoint: &Endpoint) -> Result<Vec<Listed>, Unanswered> {
        // The route, and the keys of the list, of a model's name and of its window.
        let (route, all, name, window) = match endpoint.dialect {
            Dialect::Anthropic => ("models?limit=1000", "data", "id", Some("max_input_tokens")),
            Dialect::Gemini => ("models?pageSize=1000", "models", "name", Some("inputTokenLimit")),
            Dialect::Openrouter => ("models", "data", "id", Some("context_length")),
            Dialect::Responses | Dialect::Openai | Dialect::Ollama | Dialect::LlamaServer | Dialect::Compatible => {
                ("models", "data", "id", None)
            }
        };
        let answer = self.probe(endpoint, route).await?;
        // Together sends the bare list. Ollama sends null for an empty one.
        let all = answer.get(all).or(answer.is_array().then_some(&answer)).ok_or_else(|| no_model_server(endpoint))?;
        let generates = |it: &&Value| {
            it["supportedGenerationMethods"].as_array().is_none_or(|all| all.iter().any(|it| it == "generateContent"))
        };
        let listed = list(all).iter().filter(generates).filter_map(|it| {
            let name = it[name].as_str()?;
            let bare = name.strip_prefix("models/").filter(|_| endpoint.dialect == Dialect::Gemini);
            let window_tokens = window.and_then(|key| it[key].as_u64()).filter(|tokens| *tokens > 0);
            Some(Listed { model: bare.unwrap_or(name).to_owned(), window_tokens })
        });
        Ok(listed.collect())
    }

    pub(crate) async fn listed(&self, endpoint: &Endpoint) -> Result<Vec<String>, String> {
        let listed = self.listing(endpoint).await.map_err(|unanswered| unanswered.why)?;
        Ok(listed.into_iter().map(|it| it.model).collect())
    }
}

fn no_model_server(endpoint: &Endpoint) -> Unanswered {
    Unanswered { fault: Fault::NoRoute, why: format!("{} is not a model server", endpoint.label()) }
}
