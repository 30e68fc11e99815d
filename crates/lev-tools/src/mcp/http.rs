//! Reaches a server over streamable HTTP.
//!
//! Invariant: no request is posted twice, and the definition's headers go to no other address than its URL.

use std::sync::Arc;

use lev_protocol::text::excerpt;
use lev_protocol::{MAX_FRAME_BYTES, McpServer};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Url};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;

use super::fault::cause;
use crate::http_client;

/// How often a broken event stream is resumed. That is a GET, and repeats no call.
const MAX_RESUMES: usize = 2;
/// The most requests in flight; more have to wait. It is high so that slow calls do not hold up those of other runs.
const MAX_OPEN_POSTS: usize = 256;

pub(super) fn transport(server: &McpServer) -> Result<StreamableHttpClientTransport<Client>, String> {
    let url = match Url::parse(server.url.as_deref().unwrap_or_default()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        Ok(_) | Err(_) => return Err("its `url` is not valid; write it in full, from http:// or https://".into()),
    };
    let header = |(name, value): (&String, &String)| {
        let name = HeaderName::try_from(name).map_err(|_| "the name of one of its `headers` is not valid")?;
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| format!("the value of its header `{}` is not valid", excerpt(name.as_str(), 80)))?;
        value.set_sensitive(true);
        Ok::<_, String>((name, value))
    };

    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(server.headers.iter().map(header).collect::<Result<_, _>>()?)
        .reinit_on_expired_session(false)
        .max_concurrent_requests(MAX_OPEN_POSTS)
        .max_sse_event_size(MAX_FRAME_BYTES)
        .max_json_response_size(MAX_FRAME_BYTES);
    let mut resumes = ExponentialBackoff::default();
    resumes.max_times = Some(MAX_RESUMES);
    config.retry_config = Arc::new(resumes);
    Ok(StreamableHttpClientTransport::with_client(client(&url)?, config))
}

fn client(url: &Url) -> Result<Client, String> {
    // A kept connection that the server has just closed would leave a call's outcome unknown.
    let mut builder = http_client::builder(url).pool_max_idle_per_host(0);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified()) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| cause(&error))
}
