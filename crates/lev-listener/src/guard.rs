//! The checks on a request that do not depend on who sends it.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};

/// Why a request is turned away before its handler acts. Each says what to do about it.
#[derive(Debug)]
pub enum Rejection {
    BrokenBody(String),
    SlowBody(String),
    TooLarge(String),
    TooManyStreams(String),
}

/// The names that a server answers to, besides `localhost`.
///
/// Any IP address passes too, because only a name can be pointed at the server by someone else's DNS.
pub struct AllowedHosts(pub Vec<String>);

impl AllowedHosts {
    /// The request's `Host` header. It is the error if the server does not answer to it.
    pub fn check<'a>(&self, headers: &'a HeaderMap) -> Result<&'a str, &'a str> {
        let given = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let is_allowed = given.parse::<Authority>().is_ok_and(|authority| self.contains(authority.host()));
        if is_allowed && !given.contains('@') { Ok(given) } else { Err(given) }
    }

    fn contains(&self, host: &str) -> bool {
        if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            return true;
        }
        let mut names = self.0.iter().map(String::as_str).chain(["localhost"]);
        names.any(|name| name.eq_ignore_ascii_case(host))
    }
}

/// Keeps a response out of caches, unless it says otherwise itself, and has browsers take its type as stated.
pub fn forbid_caching_and_sniffing(headers: &mut HeaderMap) {
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
