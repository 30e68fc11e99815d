//! Turns a body into text that a model can read.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use html2text::render::{TextDecorator, TrivialDecorator};
use lev_protocol::text::{counted, excerpt};
use reqwest::Url;

use super::http::HttpResponse;
use super::markup::Simplifier;
use crate::stack::{self, Growth};

/// Wide enough that a paragraph stays one line.
const WIDTH: usize = 10_000;
const SNIFFED_BYTES: usize = 1024;
/// How much is parsed between two looks at the limits.
const STEP_BYTES: usize = 128;
const PARSE_TIMEOUT: Duration = Duration::from_secs(10);

impl HttpResponse {
    fn media_type(&self) -> &str {
        self.content_type.split(';').next().unwrap_or_default().trim()
    }

    fn start(&self) -> String {
        String::from_utf8_lossy(&self.body[..self.body.len().min(SNIFFED_BYTES)]).to_ascii_lowercase()
    }

    fn is_html(&self) -> bool {
        match self.media_type() {
            "" => ["<!doctype html", "<html"].iter().any(|tag| self.start().trim_start().starts_with(tag)),
            media_type => matches!(media_type, "text/html" | "application/xhtml+xml"),
        }
    }

    /// The body decoded, or if it is not text, what it is.
    pub fn text(&self) -> Result<String, String> {
        let media_type = self.media_type();
        let in_page = || {
            let start = self.start();
            let declaration = start.strip_prefix("<?xml").and_then(|rest| rest.split("?>").next());
            let in_xml = declaration.and_then(|declaration| labelled(declaration, "encoding="));
            // Text in which the label can be read is not UTF-16, whatever the label says.
            in_xml.or_else(|| labelled(&start, "charset=").filter(|_| self.is_html())).map(Encoding::output_encoding)
        };
        let marked = Encoding::for_bom(&self.body).map(|(encoding, _)| encoding);
        let declared = marked.or_else(|| labelled(&self.content_type, "charset=")).or_else(in_page);
        // A body that was cut may end in the middle of a character.
        let is_utf8 =
            std::str::from_utf8(&self.body).err().is_none_or(|error| self.is_cut && error.error_len().is_none());
        let textual = media_type.starts_with("text/") || media_type.ends_with("json") || media_type.ends_with("xml");
        let text = declared.unwrap_or(if is_utf8 { UTF_8 } else { WINDOWS_1252 }).decode(&self.body).0;
        if text.contains('\0') || text.starts_with("%PDF-") || !(textual || is_utf8) {
            let kind = if media_type.is_empty() { "of no stated type".into() } else { excerpt(media_type, 100) };
            return Err(format!("binary content, {kind}, {}", counted(self.body.len(), "byte")));
        }
        Ok(text.into_owned())
    }
}

fn labelled(text: &str, key: &str) -> Option<&'static Encoding> {
    let label = text.split_once(key)?.1.trim_start_matches(['"', '\'']);
    Encoding::for_label(label.split(['"', '\'', ';', ' ', '>', '/']).next()?.as_bytes())
}

pub(super) fn readable(reply: &HttpResponse) -> Result<String, String> {
    let text = match reply.text() {
        Ok(html) if reply.is_html() => html_to_text(&html, Links::Listed(&reply.url))?,
        Ok(text) => text,
        Err(kind) => format!("[{kind}; it is not shown]"),
    };
    Ok(if text.trim().is_empty() { "[there is no text]".into() } else { text })
}

#[derive(Clone, Copy)]
pub(crate) enum Links<'a> {
    /// As notes at the end, made absolute from the page's address. Headings and lists are marked as in Markdown.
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
    let input = Metered { rest: html.as_bytes(), deadline: Instant::now() + PARSE_TIMEOUT, growth: Growth::from_now() };
    let dom = config.parse_html(input).map_err(|_| "it takes too much time or memory to parse")?;
    // The library offers no other way to make a text node. The path leads through `html`, `body` and `p`.
    let spare = config.parse_html(&b"<p> | "[..]).map_err(|error| error.to_string())?;
    let separator = [0, 1, 0, 0].iter().fold(spare.document.clone(), |node, at| node.children.borrow()[*at].clone());
    Simplifier::new(base.cloned(), separator).simplify(&dom.document, 0, 0)?;
    let text = config.dom_to_render_tree(&dom).and_then(|tree| config.render_to_string(tree, WIDTH));
    text.map_err(|error| error.to_string())
}

/// Input that gives out at a limit. Parsing takes quadratic time on some pages, and quadratic memory on those that
/// leave many formatting elements open, since each paragraph gets a copy of them all.
struct Metered<'a> {
    rest: &'a [u8],
    deadline: Instant,
    growth: Growth,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.growth.check().map_err(io::Error::other)?;
        (&mut self.rest).take(STEP_BYTES as u64).read(buffer)
    }
}
