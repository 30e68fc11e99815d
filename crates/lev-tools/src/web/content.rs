//! Turns a body into text that a model can read.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8};
use html2text::render::{TextDecorator, TrivialDecorator};
use lev_protocol::text::{counted, excerpt};
use reqwest::Url;

use super::http::HttpResponse;
use super::markup::Simplifier;
use crate::memory::MemoryLimit;
use crate::stack;

/// The width of the text. It is so wide that a paragraph stays one line.
const WIDTH: usize = 10_000;
/// How much of a body with no stated type is looked at, to tell whether it is HTML.
const SNIFFED_BYTES: usize = 1024;
/// How much is parsed between two looks at the limits.
const STEP_BYTES: usize = 128;
const PARSE_TIMEOUT: Duration = Duration::from_secs(10);

impl HttpResponse {
    fn media_type(&self) -> &str {
        self.content_type.split(';').next().unwrap_or_default().trim()
    }

    fn is_html(&self) -> bool {
        if !self.media_type().is_empty() {
            return matches!(self.media_type(), "text/html" | "application/xhtml+xml");
        }
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(SNIFFED_BYTES)]).to_ascii_lowercase();
        ["<!doctype html", "<html"].iter().any(|tag| start.trim_start().starts_with(tag))
    }

    /// The encoding that the `Content-Type` header names.
    fn charset(&self) -> Option<&'static Encoding> {
        let header = self.content_type.to_ascii_lowercase();
        let value = header.split([';', ',']).find_map(|parameter| parameter.trim().strip_prefix("charset="))?;
        Encoding::for_label(value.trim_matches(['"', '\'']).as_bytes())
    }

    /// The body as text, or if it is binary, a description of it.
    pub fn text(&self) -> Result<String, String> {
        // A byte-order mark overrides the encoding, and bytes that do not decode become U+FFFD.
        let (text, _encoding, _had_errors) = self.charset().unwrap_or(UTF_8).decode(&self.body);
        if self.is_binary(&text) {
            let media_type = self.media_type();
            let kind = if media_type.is_empty() { "of no stated type".into() } else { excerpt(media_type, 100) };
            return Err(format!("binary content, {kind}, {}", counted(self.body.len(), "byte")));
        }
        Ok(text.into_owned())
    }

    fn is_binary(&self, text: &str) -> bool {
        if text.contains('\0') || text.starts_with("%PDF-") {
            return true;
        }
        let media_type = self.media_type();
        if media_type.starts_with("text/") || media_type.ends_with("json") || media_type.ends_with("xml") {
            return false;
        }
        // Servers give text many other types, so such a body counts as text if it is UTF-8.
        match str::from_utf8(&self.body) {
            Ok(_) => false,
            Err(error) => {
                let was_cut_in_character = self.is_cut && error.error_len().is_none();
                !was_cut_in_character
            }
        }
    }
}

/// The body as the model is shown it.
pub(super) fn readable(reply: &HttpResponse) -> Result<String, String> {
    let text = match reply.text() {
        Ok(html) if reply.is_html() => html_to_text(&html, Links::Listed(&reply.url))?,
        Ok(text) => text,
        Err(kind) => format!("[{kind}; it is not shown]"),
    };
    Ok(if text.trim().is_empty() { "[there is no text]".into() } else { text })
}

/// What becomes of a page's links.
#[derive(Clone, Copy)]
pub(crate) enum Links<'a> {
    /// They are notes at the end, made absolute from the page's address. Headings and lists are marked as in Markdown.
    Listed(&'a Url),
    Dropped,
}

pub(crate) fn html_to_text(html: &str, links: Links) -> Result<String, String> {
    let text = stack::with_room(|| match links {
        Links::Listed(base) => render(html2text::config::plain().no_link_wrapping(), html, Some(base)),
        Links::Dropped => render(html2text::config::with_decorator(TrivialDecorator::new()), html, None),
    });
    text.map(|text| text.trim().to_owned()).map_err(|why| format!("cannot read the HTML: {why}"))
}

fn render<D: TextDecorator>(
    config: html2text::config::Config<D>,
    html: &str,
    base: Option<&Url>,
) -> Result<String, String> {
    let config = config.allow_width_overflow();
    let input = LimitedInput {
        rest: html.as_bytes(),
        deadline: Instant::now() + PARSE_TIMEOUT,
        memory: MemoryLimit::from_now(),
    };
    let dom = config.parse_html(input).map_err(|_| "it takes too much time or memory to parse")?;
    // The library offers no other way to make a text node. The path leads through `html`, `body` and `p`.
    let spare = config.parse_html(&b"<p> | "[..]).map_err(|error| error.to_string())?;
    let separator = [0, 1, 0, 0].iter().fold(spare.document.clone(), |node, at| node.children.borrow()[*at].clone());
    Simplifier::new(base.cloned(), separator).simplify(&dom.document, 0, 0)?;
    let text = config.dom_to_render_tree(&dom).and_then(|tree| config.render_to_string(tree, WIDTH));
    text.map_err(|error| error.to_string())
}

/// Input that fails at a limit of time or memory. Parsing takes quadratic time on some pages,
/// and quadratic memory on those that leave many formatting elements open, since each paragraph gets a copy of
/// them all.
struct LimitedInput<'a> {
    rest: &'a [u8],
    deadline: Instant,
    memory: MemoryLimit,
}

impl Read for LimitedInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.memory.check().map_err(io::Error::other)?;
        (&mut self.rest).take(STEP_BYTES as u64).read(buffer)
    }
}
