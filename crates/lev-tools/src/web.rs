//! `web_fetch` and `web_search`.
//!
//! Invariant: an address that the model chose is reached only if it is public, or the config allows the local network.
//! A proxy looks names up by itself, so it is used only where that check is off, or the config trusts it.

mod address;
mod content;
mod http;
mod markup;
mod search;
#[cfg(test)]
mod tests;

use std::fmt;

use lev_blueprint::tools::{WEB_FETCH, WEB_SEARCH};
use lev_core::{Action, Reach, Review, ToolCall};
use lev_protocol::{CallKind, CallResult, CallStatus};
use reqwest::Url;
use serde::Deserialize;

use crate::PreparedCall;
use crate::capture::Capture;
use crate::review::action;
pub(crate) use address::AddressGuard;
pub use address::is_public;
pub(crate) use content::{Links, html_to_text};
pub(crate) use http::{HttpRequest, MAX_BODY_BYTES, RequestError, parse_url};

/// Where Brave's own service is.
pub const BRAVE_URL: &str = "https://api.search.brave.com";

/// The config's settings for the web tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WebConfig {
    pub allow_local_network: bool,
    /// The user relies on their proxy to keep names that lev cannot check away from the local network.
    pub trusts_proxy: bool,
    pub search: Option<SearchEndpoint>,
}

/// The service that `web_search` asks. A `url` is the service's root, or its search address in full.
#[derive(Clone, PartialEq, Eq)]
pub enum SearchEndpoint {
    SearXNG { url: String },
    Brave { url: String, api_key: String },
}

/// Leaves out the key, and the URL too, which may hold a password.
impl fmt::Debug for SearchEndpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::SearXNG { .. } => "SearXNG",
            Self::Brave { .. } => "Brave",
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fetch {
    url: String,
}

/// A call of a web tool, with its arguments read.
pub(crate) enum WebCall {
    Fetch(Fetch),
    Search(search::SearchQuery),
}

impl WebCall {
    pub fn parse(call: &ToolCall) -> Result<Self, String> {
        match call.tool.as_str() {
            WEB_FETCH => Ok(Self::Fetch(call.parse()?)),
            WEB_SEARCH => Ok(Self::Search(call.parse::<search::SearchQuery>()?.checked()?)),
            other => call.fields().and(Err(lev_blueprint::tools::describe_unknown(other))),
        }
    }
}

/// Says what the call would do. The title holds the whole URL or query, because that is what leaves the machine.
pub fn review(call: &ToolCall) -> Review {
    describe(call).map_or_else(Review::Invalid, Review::Action)
}

/// The action of a request to this address.
pub(crate) fn action_on(kind: CallKind, verb: &str, url: &Url) -> Action {
    let reach = Reach { host: Some(host_of(url)), ..Reach::default() };
    Action { reach, ..action(kind, format!("{verb} {url}")) }
}

/// The host's name as rules have it.
pub(crate) fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.').to_owned()
}

fn describe(call: &ToolCall) -> Result<Action, String> {
    Ok(match WebCall::parse(call)? {
        WebCall::Fetch(fetch) => action_on(CallKind::Read, "Fetch", &parse_url(&fetch.url)?),
        WebCall::Search(query) => action(CallKind::Search, format!("Search the web for {}", query.query)),
    })
}

/// Fails if the tool cannot work with this config, so that no one is asked to approve its call.
pub fn check_setup(tool: &str, config: &WebConfig) -> Result<(), String> {
    if tool == WEB_SEARCH && config.search.is_none() { Err(search::UNCONFIGURED.into()) } else { Ok(()) }
}

/// Runs the call until it ends or `stop` completes.
pub async fn run(prepared: &PreparedCall, config: &WebConfig, stop: impl Future<Output = ()>) -> CallResult {
    let answer = async {
        match WebCall::parse(&prepared.clearance.call)? {
            WebCall::Fetch(Fetch { url }) => {
                fetch(&url, &AddressGuard::of(config).under(&prepared.workspace.ruleset)).await
            }
            WebCall::Search(query) => search::run(config.search.as_ref(), &query).await,
        }
    };
    let answer = tokio::select! {
        biased;
        () = stop => return CallResult::new(CallStatus::Cancelled, "the user cancelled the turn"),
        answer = answer => answer,
    };
    let (status, text) = match answer {
        Ok(text) => (CallStatus::Completed, text),
        Err(RequestError::Refused(why)) => (CallStatus::Denied, why),
        Err(RequestError::Failed(why)) => (CallStatus::Failed, why),
    };
    Capture::result(prepared, status, text).await
}

async fn fetch(url: &str, guard: &AddressGuard) -> Result<String, RequestError> {
    let url = parse_url(url)?;
    let reply = HttpRequest::get(url.clone()).send(guard).await?;
    let describe = move || {
        let mut text = content::readable(&reply)?;
        if !reply.status.is_success() {
            return Err(reply.failure(&text));
        }
        if reply.url != url {
            text.insert_str(0, &format!("[redirected to {}]\n", reply.url));
        }
        if reply.is_cut {
            text += "\n[the download stopped at the limit of 8 MiB]";
        }
        Ok(text)
    };
    Ok(crate::blocking(describe).await.ok_or_else(|| "the tool broke down".to_owned())??)
}
