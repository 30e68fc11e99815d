//! Sends one request and follows its redirects, within limits of time and size.
//!
//! Invariant: every hop passes the guard, and headers and a body go to no other origin than the first.

use std::time::Duration;

use lev_protocol::text::excerpt;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Response, StatusCode, Url};

use super::address::{AddressGuard, BlockedHost};
use super::host_of;
use crate::http_client;

pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_URL_BYTES: usize = 8 << 10;
const MAX_REDIRECTS: usize = 10;
const MAX_FAILURE_BYTES: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Why a request gave no response.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RequestError {
    /// The guard does not allow the address.
    Refused(String),
    Failed(String),
}

impl From<String> for RequestError {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

impl From<BlockedHost> for RequestError {
    fn from(blocked: BlockedHost) -> Self {
        Self::Refused(blocked.to_string())
    }
}

pub(crate) fn parse_url(written: &str) -> Result<Url, String> {
    match Url::parse(written) {
        Ok(url) if url.as_str().len() > MAX_URL_BYTES => Err("the URL is over the limit of 8 KiB".into()),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(_) => Err(format!("`{}` is not a full http:// or https:// URL", excerpt(written, 200))),
    }
}

pub(crate) struct HttpRequest {
    url: Url,
    headers: HeaderMap,
    /// With one, the request is a POST.
    body: Option<String>,
    pub(super) timeout: Duration,
}

pub(crate) struct HttpResponse {
    /// Where the redirects ended.
    pub url: Url,
    pub status: StatusCode,
    /// The header's value in lower case, with its parameters.
    pub content_type: String,
    pub body: Vec<u8>,
    /// Whether there was more than `body`.
    pub is_cut: bool,
}

impl HttpResponse {
    /// Tells of a status that is no success. The URL is left out, because it may hold a key.
    pub fn failure(&self, text: &str) -> String {
        let start = &text[..text.floor_char_boundary(MAX_FAILURE_BYTES)];
        let host = self.url.host_str().unwrap_or_default();
        format!("{host} answered HTTP {}\n{start}", self.status).trim_end().into()
    }
}

impl HttpRequest {
    pub fn get(url: Url) -> Self {
        Self { url, headers: HeaderMap::new(), body: None, timeout: TIMEOUT }
    }

    pub fn post(url: Url, body: String) -> Self {
        Self { body: Some(body), ..Self::get(url) }
    }

    pub fn header(mut self, name: &str, value: &str) -> Result<Self, String> {
        let shown = excerpt(name, 80);
        let name = HeaderName::try_from(name).map_err(|_| format!("`{shown}` is not a valid name for a header"))?;
        if matches!(name.as_str(), "host" | "content-length" | "transfer-encoding") {
            return Err(format!("the header `{shown}` is set by lev; leave it out"));
        }
        // Examples for many APIs ask for gzip, and nothing here unpacks it.
        if name == ACCEPT_ENCODING {
            return Ok(self);
        }
        let mut value = HeaderValue::try_from(value).map_err(|_| format!("the value of `{shown}` is not valid"))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    pub async fn send(self, guard: &AddressGuard) -> Result<HttpResponse, RequestError> {
        let limit = self.timeout;
        match tokio::time::timeout(limit, self.follow_redirects(guard)).await {
            Ok(reply) => reply,
            Err(_) => Err(format!("the request timed out after {} s", limit.as_secs()).into()),
        }
    }

    async fn follow_redirects(mut self, guard: &AddressGuard) -> Result<HttpResponse, RequestError> {
        let first_host = host_of(&self.url);
        for _ in 0..=MAX_REDIRECTS {
            if host_of(&self.url) != first_host
                && let Some(rule) = guard.rule_against(&self.url)
            {
                let why = format!("it was redirected to {}, which falls under {}", self.url, rule.describe());
                return Err(RequestError::Refused(why));
            }
            let response = self.hop(guard).await?;
            let status = response.status().as_u16();
            match response.headers().get(LOCATION) {
                Some(location) if matches!(status, 301..=303 | 307 | 308) => self.redirect(status, location)?,
                Some(_) | None => return self.read(response).await,
            }
        }
        Err(format!("there were more than {MAX_REDIRECTS} redirects").into())
    }

    /// Points the request at `location`, and drops what may not go there.
    fn redirect(&mut self, status: u16, location: &HeaderValue) -> Result<(), String> {
        let unusable = |why: String| format!("cannot follow a redirect: {why}");
        let location = String::from_utf8_lossy(location.as_bytes());
        let next = self.url.join(&location).map_err(|error| unusable(error.to_string()))?;
        let next = parse_url(next.as_str()).map_err(unusable)?;

        // Only 307 and 308 repeat a post.
        if status <= 303 {
            self.body = None;
        }
        if next.origin() != self.url.origin() {
            if self.body.is_some() {
                return Err(format!("the post was redirected to another site, {next}; post there instead"));
            }
            self.headers.clear();
        }
        self.url = next;
        Ok(())
    }

    /// Sends the request once.
    async fn hop(&self, guard: &AddressGuard) -> Result<Response, RequestError> {
        let mut builder = http_client::builder(&self.url).dns_resolver(guard.admit(&self.url)?);
        if !guard.admits_proxy(&self.url).await? {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| self.describe_error(error))?;
        let request = match &self.body {
            Some(body) => client.post(self.url.clone()).body(body.clone()),
            None => client.get(self.url.clone()),
        };
        match request.headers(self.headers.clone()).send().await.map_err(|error| self.describe_error(error)) {
            Err(RequestError::Failed(why)) if guard.passes_proxy_by() => {
                Err(format!("{why}; it did not use the proxy, which the user can allow with `trust_proxy`").into())
            }
            outcome => outcome,
        }
    }

    async fn read(self, mut response: Response) -> Result<HttpResponse, RequestError> {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        let mut body = Vec::new();
        while body.len() <= MAX_BODY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.describe_error(error))?
        {
            body.extend_from_slice(&chunk);
        }
        let is_cut = body.len() > MAX_BODY_BYTES;
        body.truncate(MAX_BODY_BYTES);
        Ok(HttpResponse { url: self.url, status: response.status(), content_type, body, is_cut })
    }

    fn describe_error(&self, error: reqwest::Error) -> RequestError {
        let error = error.without_url();
        let cause = http_client::root_cause(&error).unwrap_or(&error);
        if cause.is::<BlockedHost>() {
            return RequestError::Refused(cause.to_string());
        }
        RequestError::Failed(format!("the request to {} failed: {cause}", self.url.host_str().unwrap_or_default()))
    }
}
