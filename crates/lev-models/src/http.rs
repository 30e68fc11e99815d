//! Makes one streamed call over HTTP.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use lev_core::{Failure, FailureKind, ModelRequest, Reply, Stop};
use lev_protocol::Usage;
use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout, timeout_at};

use crate::formats::{self, Format};
use crate::providers::catalog::Dialect;
use crate::rejection::Rejection;
use crate::stream::{Decoder, Piece, interrupted};
use crate::{Endpoint, ToolDefinition};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the end of the body may lag the last event. Reading it lets the connection be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// Keeps a deadline within what the clock can hold.
const MAX_PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);
/// The most that is read of a reply that is not a stream.
const MAX_BODY_BYTES: usize = 4 << 20;

/// The parameters that each model has rejected, by server and model.
type Rejected = Arc<Mutex<HashMap<String, HashSet<String>>>>;

#[derive(Default)]
pub struct Models {
    /// By whether they need TLS and whether they stay on this machine. Each is built at its first use, because
    /// loading certificates takes longer than a whole turn with a local model.
    clients: [[OnceLock<Result<Client, String>>; 2]; 2],
    rejected: Rejected,
    pub(crate) probes: crate::providers::probes::ProbeCache,
}

/// A server at Ollama's address that rejects this is some other program, and gets Chat Completions.
const OLLAMA_ROUTE: &str = "/api/chat";

pub struct CallOptions<'a> {
    pub tools: &'a [ToolDefinition<'a>],
    /// The blueprint's.
    pub parameters: &'a Map<String, Value>,
    /// Groups the calls that share a prefix.
    pub cache_key: &'a str,
    /// The longest silence that is waited out. Keep-alives do not break it.
    pub patience: Duration,
}

/// A request that is ready to send, and borrows nothing from its run.
pub struct Call {
    request: RequestBuilder,
    endpoint: Endpoint,
    patience: Duration,
    /// The parameters in this request that it can do without.
    optional: Vec<String>,
    cut_at_tokens: Option<u64>,
    rejected: Rejected,
    model: String,
}

impl Models {
    pub(crate) fn request(&self, endpoint: &Endpoint, method: Method, route: &str) -> Result<RequestBuilder, String> {
        let url = endpoint.url(route);
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
        let secure = url.scheme() == "https";
        let client = self.clients[usize::from(secure)][usize::from(local)].get_or_init(|| client(secure, local));
        let mut request = client.as_ref().map_err(String::clone)?.request(method, url);
        let format = endpoint.dialect.format();
        if format == Format::Messages && !endpoint.headers.keys().any(|it| it.eq_ignore_ascii_case("anthropic-version"))
        {
            request = request.header("anthropic-version", "2023-06-01");
        }
        request = match (&endpoint.key, format) {
            (Some(key), Format::Messages) => request.header("x-api-key", key),
            (Some(key), Format::Gemini) => request.header("x-goog-api-key", key),
            (Some(key), Format::Chat | Format::Responses | Format::Ollama) => request.bearer_auth(key),
            (None, _) => request,
        };
        Ok(endpoint.headers.iter().fold(request, |request, (name, value)| request.header(name, value)))
    }

    pub fn prepare(
        &self,
        mut endpoint: Endpoint,
        request: &ModelRequest<'_>,
        options: &CallOptions<'_>,
    ) -> Result<Call, Failure> {
        let model = format!("{} {}", endpoint.label(), request.model.model);
        let rejected =
            self.rejected.lock().unwrap_or_else(PoisonError::into_inner).get(&model).cloned().unwrap_or_default();
        if rejected.contains(OLLAMA_ROUTE) {
            endpoint.dialect = Dialect::Compatible;
        }
        let fatal = |why: String| Failure::new(FailureKind::Fatal, format!("cannot call {}: {why}", endpoint.label()));
        let written =
            formats::write(endpoint.dialect, request, options, &rejected).map_err(|it| fatal(it.to_string()))?;
        let post = self.request(&endpoint, Method::POST, &written.route).map_err(fatal)?;
        let accept =
            if endpoint.dialect.format() == Format::Ollama { "application/x-ndjson" } else { "text/event-stream" };
        Ok(Call {
            request: post.header("content-type", "application/json").header("accept", accept).body(written.body),
            endpoint,
            patience: options.patience,
            optional: written.optional,
            cut_at_tokens: written.cut_at_tokens,
            rejected: Arc::clone(&self.rejected),
            model,
        })
    }
}

/// HTTP/1.1 only: servers cap one HTTP/2 connection near 100 streams. No redirects: they would carry the key along.
fn client(secure: bool, local: bool) -> Result<Client, String> {
    let mut builder = Client::builder()
        .user_agent(concat!("lev/", env!("CARGO_PKG_VERSION")))
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(Duration::from_secs(30))
        .pool_max_idle_per_host(64);
    if !secure {
        builder = builder.tls_certs_only([]);
    }
    if local {
        builder = builder.no_proxy();
    }
    builder.build().map_err(cause)
}

impl Call {
    pub async fn stream(self, mut sink: impl FnMut(Piece<'_>) + Send) -> Result<(Reply, Usage), Failure> {
        let (endpoint, cut_at_tokens) = (self.endpoint.clone(), self.cut_at_tokens);
        let outcome = self.exchange(&mut sink).await;
        let (mut reply, usage) = outcome.map_err(|it| Failure { message: endpoint.redact(&it.message), ..it })?;
        if reply.stop == Stop::Finished && cut_at_tokens.is_some_and(|limit| usage.completion_tokens >= limit) {
            reply.stop = Stop::MaxTokens;
        }
        Ok((reply, usage))
    }

    async fn exchange(self, sink: crate::stream::Sink<'_>) -> Result<(Reply, Usage), Failure> {
        let server = self.endpoint.label();
        let silent = || {
            let seconds = self.patience.as_secs();
            interrupted(format!("{server} sent nothing for {seconds} s; request_timeout_secs sets this limit"))
        };
        let mut response =
            timeout(self.patience, self.request.send()).await.map_err(|_| silent())?.map_err(|error| {
                if error.is_builder() {
                    return Failure::new(
                        FailureKind::Fatal,
                        format!("the key or a header of {server} is not valid text"),
                    );
                }
                let kind = match error.is_connect() {
                    true => FailureKind::Unreachable,
                    false => FailureKind::Transient { retry_after_ms: None },
                };
                Failure::new(kind, format!("cannot reach {server}: {}", cause(error)))
            })?;
        let (status, headers) = (response.status(), response.headers());
        let kind = headers.get("content-type").and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if !status.is_success() || kind.starts_with("application/json") || kind.starts_with("text/html") {
            let headers = headers.clone();
            let body = timeout(self.patience, bounded_text(response)).await.map_err(|_| silent())?;
            // Ollama itself answers 404 for a model that it lacks, and names the model.
            let lacks_route = self.endpoint.dialect == Dialect::Ollama
                && matches!(status.as_u16(), 404 | 405)
                && !body.contains("model");
            let rejection = Rejection::of_response(status.as_u16(), &headers, self.endpoint.redact(&body));
            let route = lacks_route.then(|| OLLAMA_ROUTE.to_owned());
            let Some(parameter) = route.as_ref().or(rejection.blamed(&self.optional)) else {
                let shown = if status.is_success() { format!("{server}, which should stream,") } else { server };
                return Err(rejection.failure(&shown));
            };
            let mut rejected = self.rejected.lock().unwrap_or_else(PoisonError::into_inner);
            rejected.entry(self.model).or_default().insert(parameter.clone());
            return Err(Failure::new(FailureKind::ParameterDropped, format!("{server} does not take `{parameter}`")));
        }
        let mut decoder = Decoder::new(self.endpoint.dialect.format(), server.clone());
        let mut last_progress = Instant::now();
        loop {
            let patience = if decoder.ended { DRAIN_TIMEOUT } else { self.patience.min(MAX_PATIENCE) };
            match timeout_at(last_progress + patience, response.chunk()).await {
                Ok(Ok(Some(chunk))) if !decoder.ended => {
                    let progress = decoder.progress;
                    if let Err(failure) = decoder.feed(&chunk, sink) {
                        return Err(decoder.abandon(failure));
                    }
                    if decoder.progress > progress || decoder.ended {
                        last_progress = Instant::now();
                    } else if last_progress.elapsed() > patience {
                        return decoder.finish_or(silent);
                    }
                }
                Ok(Err(error)) => {
                    return decoder.finish_or(|| interrupted(format!("{server} broke off: {}", cause(error))));
                }
                Err(_) => return decoder.finish_or(silent),
                Ok(Ok(_)) => return decoder.finish(),
            }
        }
    }
}

pub(crate) async fn bounded_text(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

/// The innermost reason, and never the URL, which may hold a password.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
        .last()
        .map_or_else(String::new, ToString::to_string)
}
