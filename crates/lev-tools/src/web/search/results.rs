//! Turns a search service's answer into a numbered list.

use lev_protocol::text::excerpt;
use serde::Deserialize;
use serde_json::Value;

use super::{MAX_COUNT, one_line};
use crate::json::{each_or_default, or_default};
use crate::web::{Links, html_to_text};

const MAX_SNIPPET_CHARS: usize = 1000;
const NO_LIST: &str = "the answer is no list of results; the user should check `[web_search]`";

#[derive(Deserialize)]
struct SearxngAnswer {
    #[serde(deserialize_with = "each_or_default")]
    results: Vec<SearxngResult>,
    /// Each is an engine's name and its failure.
    #[serde(default, deserialize_with = "or_default")]
    unresponsive_engines: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SearxngResult {
    #[serde(deserialize_with = "or_default")]
    title: String,
    #[serde(deserialize_with = "or_default")]
    url: String,
    #[serde(rename = "publishedDate", deserialize_with = "or_default")]
    date: String,
    #[serde(deserialize_with = "or_default")]
    content: String,
}

#[derive(Deserialize)]
struct BraveAnswer {
    #[serde(rename = "type", default, deserialize_with = "or_default")]
    kind: String,
    web: Option<BraveResults>,
}

#[derive(Deserialize)]
struct BraveResults {
    #[serde(deserialize_with = "each_or_default")]
    results: Vec<BraveResult>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BraveResult {
    #[serde(deserialize_with = "or_default")]
    title: String,
    #[serde(deserialize_with = "or_default")]
    url: String,
    #[serde(deserialize_with = "or_default")]
    age: String,
    #[serde(deserialize_with = "or_default")]
    description: String,
}

/// One result of either service, as plain text.
struct SearchHit {
    title: String,
    url: String,
    date: String,
    snippet: String,
}

/// Lists the first `count` results in an answer of SearXNG.
pub(super) fn list_searxng(body: &[u8], count: usize) -> Result<String, String> {
    let answer: SearxngAnswer = serde_json::from_slice(body).map_err(|_| NO_LIST)?;
    // SearXNG reports success even when it was turned away, and the model would conclude that nothing exists.
    if answer.results.is_empty() && !answer.unresponsive_engines.is_empty() {
        let failed: Vec<_> = answer.unresponsive_engines.iter().take(MAX_COUNT).map(describe_engine).collect();
        return Err(format!("nothing was found, but these engines did not answer: {}", failed.join(", ")));
    }
    let hit = |result: SearxngResult| SearchHit {
        title: result.title,
        url: result.url,
        date: result.date,
        snippet: result.content,
    };
    Ok(list(answer.results.into_iter().take(count).map(hit)))
}

fn describe_engine(entry: &Value) -> String {
    let part = |at: usize| excerpt(entry[at].as_str().unwrap_or_default(), 80);
    format!("{} ({})", part(0), part(1))
}

/// Lists the first `count` results in an answer of Brave.
pub(super) fn list_brave(body: &[u8], count: usize) -> Result<String, String> {
    let answer: BraveAnswer = serde_json::from_slice(body).map_err(|_| NO_LIST)?;
    let results = match answer.web {
        Some(web) => web.results,
        // Brave leaves `web` out when it finds nothing.
        None if answer.kind == "search" => Vec::new(),
        None => return Err(NO_LIST.into()),
    };
    let hit = |result: BraveResult| SearchHit {
        title: without_markup(result.title),
        url: result.url,
        date: without_markup(result.age),
        snippet: without_markup(result.description),
    };
    Ok(list(results.into_iter().take(count).map(hit)))
}

/// Brave marks matches with `strong` and writes entities. Any other `<` is text, as in `Vec<T>`.
fn without_markup(text: String) -> String {
    let html = text.replace("<strong>", "").replace("</strong>", "").replace('<', "&lt;");
    html_to_text(&html, Links::Dropped).unwrap_or(text)
}

fn list(hits: impl Iterator<Item = SearchHit>) -> String {
    let short = |text: &str| excerpt(&one_line(text), MAX_SNIPPET_CHARS);
    let mut entries = Vec::new();
    for (index, hit) in hits.enumerate() {
        let heading = format!("{}. {}", index + 1, short(&hit.title));
        let mut lines = vec![heading, one_line(&hit.url), short(&hit.date), short(&hit.snippet)];
        lines.retain(|line| !line.is_empty());
        entries.push(lines.join("\n"));
    }
    if entries.is_empty() { "[no results]".into() } else { entries.join("\n\n") }
}
