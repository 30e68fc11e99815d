//! Sends one request and follows its redirects, within limits of time and size.
//!
//! Invariant: every hop passes the guard, and headers and a body go to no other origin than the first.

use std::error::Error;
use std::time::Duration;

use lev_protocol::text::excerpt;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, Response, StatusCode, Url};

use super::address::{Guard, Refusal};

pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_URL_BYTES: usize = 8 << 10;
const MAX_REDIRECTS: usize = 10;
const MAX_FAILURE_BYTES: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// By the guard.
    Refused(String),
    Failed(String),
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

pub(crate) fn parse_url(written: &str) -> Result<Url, String> {
    match Url::parse(written) {
        Ok(url) if url.as_str().len() > MAX_URL_BYTES => Err("the URL is over the limit of 8 KiB".into()),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(_) => Err(format!("`{}` is not a full http:// or https:// URL", excerpt(written, 200))),
    }
}

pub(crate) struct Request {
    url: Url,
    headers: HeaderMap,
    /// With one, the request is a POST.
    body: Option<String>,
    pub(super) timeout: Duration,
}

pub(crate) struct Reply {
    /// Where the redirects ended.
    pub url: Url,
    pub status: StatusCode,
    /// In lower case, with its parameters.
    pub content_type: String,
    pub body: Vec<u8>,
    /// There was more than `body`.
    pub cut: bool,
}

impl Reply {
    /// Tells of a status that is no success. The URL is left out, because it may hold a key.
    pub fn failure(&self, text: &str) -> String {
        let start = &text[..text.floor_char_boundary(MAX_FAILURE_BYTES)];
        let host = self.url.host_str().unwrap_or_default();
        format!("{host} answered HTTP {}\n{start}", self.status).trim_end().into()
    }
}

impl Request {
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

    pub async fn send(self, guard: &Guard) -> Result<Reply, Fault> {
        let timeout = self.timeout;
        let late = |_| Err(format!("the request timed out after {} s", timeout.as_secs()).into());
        tokio::time::timeout(timeout, self.follow(guard)).await.unwrap_or_else(late)
    }

    async fn follow(mut self, guard: &Guard) -> Result<Reply, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.hop(guard).await?;
            let status = response.status().as_u16();
            let location = response.headers().get(LOCATION).filter(|_| matches!(status, 301..=303 | 307 | 308));
            let Some(location) = location else { return self.read(response).await };
            let location = String::from_utf8_lossy(location.as_bytes());
            let next = self.url.join(&location).map_err(|error| error.to_string());
            let next = next.and_then(|next| parse_url(next.as_str()));
            let next = next.map_err(|why| format!("cannot follow a redirect: {why}"))?;
            if status <= 303 {
                self.body = None;
            }
            if next.origin() != self.url.origin() {
                if self.body.is_some() {
                    return Err(format!("the post was redirected to another site, {next}; post there instead").into());
                }
                self.headers.clear();
            }
            self.url = next;
        }
        Err(format!("there were more than {MAX_REDIRECTS} redirects").into())
    }

    async fn hop(&self, guard: &Guard) -> Result<Response, Fault> {
        let resolver = guard.admit(&self.url).map_err(|refusal| Fault::Refused(refusal.to_string()))?;
        let mut builder = Client::builder()
            .user_agent(concat!("lev/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            // A proxy would look the name up itself, unchecked.
            .no_proxy()
            .dns_resolver(resolver);
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| self.fault(error))?;
        let request = match &self.body {
            Some(body) => client.post(self.url.clone()).body(body.clone()),
            None => client.get(self.url.clone()),
        };
        request.headers(self.headers.clone()).send().await.map_err(|error| self.fault(error))
    }

    async fn read(self, mut response: Response) -> Result<Reply, Fault> {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let (content_type, mut body) = (content_type.unwrap_or_default().to_ascii_lowercase(), Vec::new());
        while body.len() <= MAX_BODY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.fault(error))?
        {
            body.extend_from_slice(&chunk);
        }
        let cut = body.len() > MAX_BODY_BYTES;
        body.truncate(MAX_BODY_BYTES);
        Ok(Reply { url: self.url, status: response.status(), content_type, body, cut })
    }

    fn fault(&self, error: reqwest::Error) -> Fault {
        let error = error.without_url();
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            if let Some(refusal) = deeper.downcast_ref::<Refusal>() {
                return Fault::Refused(refusal.to_string());
            }
            cause = deeper;
        }
        Fault::Failed(format!("the request to {} failed: {cause}", self.url.host_str().unwrap_or_default()))
    }
}
