//! Asks a SearXNG or Brave endpoint.
//!
//! Invariant: no result or error holds the key.

use lev_protocol::text::excerpt;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;

use super::{Fault, Guard, Links, Request, SearchEndpoint, html_to_text, parse_url};

const DEFAULT_COUNT: usize = 8;
const MAX_COUNT: usize = 20;
const MAX_QUERY_BYTES: usize = 2000;
const MAX_SNIPPET_CHARS: usize = 1000;
const MAX_BRAVE_QUERY_CHARS: usize = 400;
const MAX_BRAVE_QUERY_WORDS: usize = 50;
const UNCONFIGURED: &str = "no search service is set up; the user can set `searxng_url` or `brave_api_key` under \
    `[web_search]` in config.toml, or BRAVE_API_KEY in the environment";
const NO_LIST: &str = "the answer is no list of results; the user should check `[web_search]`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Query {
    pub query: String,
    count: Option<usize>,
    freshness: Option<Freshness>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Freshness {
    #[serde(alias = "pd")]
    Day,
    #[serde(alias = "pw")]
    Week,
    #[serde(alias = "pm")]
    Month,
    #[serde(alias = "py")]
    Year,
}

impl Freshness {
    /// What SearXNG and Brave call it.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Day => ("day", "pd"),
            Self::Week => ("week", "pw"),
            Self::Month => ("month", "pm"),
            Self::Year => ("year", "py"),
        }
    }
}

impl Query {
    pub(super) fn checked(self) -> Result<Self, String> {
        let query = one_line(&self.query);
        if query.is_empty() || query.len() > MAX_QUERY_BYTES {
            return Err(format!("`query` must hold 1 to {MAX_QUERY_BYTES} bytes"));
        }
        Ok(Self { query, ..self })
    }

    fn count(&self) -> usize {
        self.count.unwrap_or(DEFAULT_COUNT).clamp(1, MAX_COUNT)
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `base`, with as many segments of `path` as it does not yet end in. `key` is where the config holds it.
fn address(base: &str, key: &str, path: &str, query: &Query) -> Result<Url, String> {
    let mut url =
        parse_url(base).map_err(|_| format!("`{key}` in `[web_search]` is not a full http:// or https:// URL"))?;
    let root = url.path().trim_end_matches('/').to_owned();
    let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    let present = ends.filter(|end| root.ends_with(&path[..*end])).max().unwrap_or(0);
    url.set_path(&format!("{root}{}", &path[present..]));
    url.query_pairs_mut().append_pair("q", &query.query);
    Ok(url)
}

fn request(endpoint: &SearchEndpoint, query: &Query) -> Result<Request, String> {
    let freshness = query.freshness.map(Freshness::names);
    let request = match endpoint {
        SearchEndpoint::SearXNG { url } => {
            let mut url = address(url, "searxng_url", "/search", query)?;
            let range = freshness.map(|names| ("time_range", names.0));
            url.query_pairs_mut().append_pair("format", "json").extend_pairs(range);
            Request::get(url)
        }
        SearchEndpoint::Brave { url, api_key } => {
            // Brave's own reason would not reach the model, because the body of a failure is left out.
            let (chars, words) = (query.query.chars().count(), query.query.split(' ').count());
            if chars > MAX_BRAVE_QUERY_CHARS || words > MAX_BRAVE_QUERY_WORDS {
                return Err(format!(
                    "`query` is over Brave's limit of {MAX_BRAVE_QUERY_CHARS} characters or {MAX_BRAVE_QUERY_WORDS} \
                     words; shorten it"
                ));
            }
            let mut url = address(url, "brave_url", "/res/v1/web/search", query)?;
            let range = freshness.map(|names| ("freshness", names.1));
            url.query_pairs_mut().append_pair("count", &query.count().to_string()).extend_pairs(range);
            // `cache-control` is documented as optional, but requests without it have been answered with 422.
            Request::get(url).header("x-subscription-token", api_key.trim())?.header("cache-control", "no-cache")?
        }
    };
    request.header("accept", "application/json")
}

pub(super) async fn run(endpoint: Option<&SearchEndpoint>, query: &Query) -> Result<String, Fault> {
    let endpoint = endpoint.ok_or_else(|| UNCONFIGURED.to_owned())?;
    // The user chose this address, so it may be local.
    let reply = request(endpoint, query)?.send(&Guard::open()).await?;
    let is_brave = matches!(endpoint, SearchEndpoint::Brave { .. });
    if !reply.status.is_success() {
        // The body is left out, because it may repeat the key.
        let hint = match reply.status.as_u16() {
            401 | 403 | 422 if is_brave => "the user should check `brave_api_key` in `[web_search]`, or BRAVE_API_KEY",
            403 => "the user should check that `json` is among the `search.formats` of this SearXNG",
            _ => "",
        };
        return Err(reply.failure(hint).into());
    }
    let count = query.count();
    let listed = crate::blocking(move || list(&reply.body, is_brave, count)).await;
    Ok(listed.ok_or_else(|| "the tool broke down".to_owned())??)
}

fn list(body: &[u8], is_brave: bool, count: usize) -> Result<String, String> {
    let answer: Value = serde_json::from_slice(body).map_err(|_| NO_LIST)?;
    let (results, snippet, date) = match is_brave {
        // Brave leaves `web` out when it finds nothing.
        true if answer["type"] == "search" && answer["web"].is_null() => (&[][..], "", ""),
        true => (&answer["web"]["results"].as_array().ok_or(NO_LIST)?[..], "description", "age"),
        false => (&answer["results"].as_array().ok_or(NO_LIST)?[..], "content", "publishedDate"),
    };
    // SearXNG reports success even when it was turned away, and the model would conclude that nothing exists.
    if let Some(failed) = answer["unresponsive_engines"].as_array().filter(|it| results.is_empty() && !it.is_empty()) {
        let part = |entry: &Value, at: usize| excerpt(entry[at].as_str().unwrap_or_default(), 80);
        let failed: Vec<_> =
            failed.iter().take(MAX_COUNT).map(|it| format!("{} ({})", part(it, 0), part(it, 1))).collect();
        return Err(format!("nothing was found, but these engines did not answer: {}", failed.join(", ")));
    }
    let field = |result: &Value, key: &str| {
        let text = result[key].as_str().unwrap_or_default();
        let plain = is_brave.then(|| without_markup(text)).flatten();
        excerpt(&one_line(plain.as_deref().unwrap_or(text)), MAX_SNIPPET_CHARS)
    };
    let describe = |(index, result): (usize, &Value)| {
        let url = one_line(result["url"].as_str().unwrap_or_default());
        let title = format!("{}. {}", index + 1, field(result, "title"));
        let lines = [title, url, field(result, date), field(result, snippet)];
        lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    };
    let entries: Vec<_> = results.iter().take(count).enumerate().map(describe).collect();
    Ok(if entries.is_empty() { "[no results]".into() } else { entries.join("\n\n") })
}

/// Brave marks matches with `strong` and writes entities. Any other `<` is text, as in `Vec<T>`.
fn without_markup(text: &str) -> Option<String> {
    html_to_text(&text.replace("<strong>", "").replace("</strong>", "").replace('<', "&lt;"), Links::Dropped).ok()
}
