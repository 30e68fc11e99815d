//! Rewrites a parsed page into the few elements that the renderer handles well.
//!
//! Left to itself, it drops a table's caption and footer and any list entry in a wrapper, runs sections together, and
//! fills in every cell that a `rowspan` covers.
//!
//! Invariant: the text grows no faster than the parsed page does.

use std::ops::Deref;

use html2text::{Element, Handle};
use reqwest::Url;

use super::parse_url;

/// A node of a parsed page. The library does not export its name.
type Node = <Handle as Deref>::Target;

const MAX_DEPTH: usize = 512;
/// The most levels of lists, quotes and headings. Each puts a prefix on every line within it.
const MAX_INDENTS: usize = 12;
/// The most that absolute links may take in all, since each repeats the page's address.
const MAX_LINK_BYTES: usize = 8 << 20;

pub(super) struct Simplifier {
    /// What relative links start from.
    base: Option<Url>,
    /// The text between two cells of a row.
    separator: Handle,
    link_bytes: usize,
}

impl Simplifier {
    pub fn new(base: Option<Url>, separator: Handle) -> Self {
        Self { base, separator, link_bytes: 0 }
    }

    /// Rewrites the children of `node`, and all below them.
    pub fn simplify(&mut self, node: &Handle, depth: usize, indents: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        let mut children = Vec::new();
        let mut has_cell = false;
        for child in node.children.take() {
            let mut indents = indents;
            let mut stand_in = None;
            match name(&child) {
                "svg" | "iframe" => continue,
                "base" => {
                    if let Some(base) = self.resolved(&child) {
                        self.base = Some(base);
                    }
                }
                "a" => self.make_absolute(&child),
                "td" | "th" => {
                    if has_cell {
                        children.push(self.separator.clone());
                    }
                    has_cell = true;
                    stand_in = Some("span");
                }
                "table" => stand_in = Some("p"),
                "thead" | "tbody" | "tfoot" | "caption" | "tr" | "dl" | "dt" | "dd" | "address" | "article"
                | "aside" | "details" | "figcaption" | "figure" | "footer" | "form" | "header" | "hr" | "main"
                | "nav" | "option" | "section" | "summary" => stand_in = Some("div"),
                kind @ ("ol" | "ul" | "blockquote" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6") => {
                    indents += 1;
                    let is_wrapper = |entry: &Handle| !matches!(name(entry), "" | "li");
                    if indents > MAX_INDENTS {
                        stand_in = Some("div");
                    } else if kind == "ol" && child.children.borrow().iter().any(is_wrapper) {
                        stand_in = Some("ul");
                    }
                }
                _ => {}
            }
            self.simplify(&child, depth + 1, indents)?;
            children.push(match stand_in {
                Some(name) => renamed(child, name),
                None => child,
            });
        }
        node.children.replace(children);
        Ok(())
    }

    fn resolved(&self, node: &Handle) -> Option<Url> {
        let url = self.base.as_ref()?.join(&target(node)?).ok()?;
        parse_url(url.as_str()).ok()
    }

    /// Makes a link's target absolute. A link within the page, or to a script, becomes plain text.
    fn make_absolute(&mut self, link: &Handle) {
        let Element { attrs, .. } = &link.data else { return };
        let Some(written) = target(link) else { return };
        if written.starts_with('#') || written.starts_with("javascript:") {
            attrs.take();
        } else if self.link_bytes < MAX_LINK_BYTES
            && let Some(url) = self.resolved(link)
        {
            self.link_bytes += url.as_str().len();
            for attribute in attrs.borrow_mut().iter_mut().filter(|attribute| &attribute.name.local == "href") {
                attribute.value = url.as_str().into();
            }
        }
    }
}

/// An element's name. It is empty for any other node.
fn name(node: &Handle) -> &str {
    if let Element { name, .. } = &node.data { &name.local } else { "" }
}

fn target(node: &Handle) -> Option<String> {
    let Element { attrs, .. } = &node.data else { return None };
    attrs.borrow().iter().find(|attribute| &attribute.name.local == "href").map(|href| href.value.trim().to_owned())
}

fn renamed(node: Handle, local: &str) -> Handle {
    let Element { name, .. } = &node.data else { return node };
    let mut name = name.clone();
    name.local = local.into();
    let new = Node::new(Element {
        name,
        attrs: Default::default(),
        template_contents: Default::default(),
        mathml_annotation_xml_integration_point: false,
    });
    new.children.swap(&node.children);
    new
}
