//! Renders a model's Markdown.
//!
//! Invariant: nothing in it acts or loads by itself. HTML stays text, an image is a link, and a link leads only to the
//! web or to mail.

use std::time::Instant;

use lev_protocol::text::inert;
use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::highlight::Highlighter;

const SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

/// Whether colours could make a difference.
pub fn has_code(markdown: &str) -> bool {
    markdown.contains("```") || markdown.contains("~~~")
}

/// Code is coloured until `colour_until`, if that is given.
pub fn render(markdown: &str, colour_until: Option<Instant>) -> Markup {
    let markdown = markdown.replace("\r\n", "\n");
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let mut filter = Filter { colour_until, code: None, link_ends: Vec::new() };
    let events = Parser::new_ext(&markdown, options).filter_map(|event| filter.pass(event));
    let mut page = String::new();
    pulldown_cmark::html::push_html(&mut page, events);
    // Done last, because an entity such as `&#x202e;` can name any character.
    PreEscaped(inert(&page).into_owned())
}

struct Filter {
    colour_until: Option<Instant>,
    /// The block of code that is being read.
    code: Option<(Highlighter, String)>,
    /// What closes each link that is open.
    link_ends: Vec<&'static str>,
}

impl Filter {
    fn pass<'a>(&mut self, event: Event<'a>) -> Option<Event<'a>> {
        Some(match event {
            Event::Start(Tag::CodeBlock(kind)) => return self.start_code(&kind),
            Event::Start(Tag::HtmlBlock) => return self.start_code(&CodeBlockKind::Indented),
            Event::End(TagEnd::CodeBlock | TagEnd::HtmlBlock) => {
                let (mut highlighter, code) = self.code.take()?;
                own(html! { pre tabindex="0" { code { (highlighter.block(&code)) } } }.into_string())
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => match &mut self.code {
                Some((_, code)) => {
                    code.push_str(&text);
                    return None;
                }
                None => Event::Text(text),
            },
            Event::Start(Tag::Link { link_type: LinkType::Email, dest_url, .. }) => {
                self.start_link(&format!("mailto:{dest_url}"), "")
            }
            Event::Start(Tag::Link { dest_url, .. }) => self.start_link(&dest_url, ""),
            Event::Start(Tag::Image { dest_url, .. }) => self.start_link(&dest_url, "Image: "),
            Event::End(TagEnd::Link | TagEnd::Image) => own(self.link_ends.pop()?.into()),
            // The page's own headings stay above the model's.
            Event::Start(Tag::Heading { level, .. }) => own(format!("<{}>", lowered(level))),
            Event::End(TagEnd::Heading(level)) => own(format!("</{}>", lowered(level))),
            // An alignment would be written as a style, which the content policy forbids.
            Event::Start(Tag::Table(_)) => own(r#"<table tabindex="0">"#.into()),
            Event::SoftBreak => Event::HardBreak,
            other => other,
        })
    }

    fn start_code<'a>(&mut self, kind: &CodeBlockKind<'_>) -> Option<Event<'a>> {
        let highlighter = match (kind, self.colour_until) {
            (CodeBlockKind::Fenced(info), Some(deadline)) => {
                Highlighter::for_language(info.split([' ', ',']).next().unwrap_or_default(), deadline)
            }
            _ => Highlighter::plain(),
        };
        self.code = Some((highlighter, String::new()));
        None
    }

    fn start_link<'a>(&mut self, address: &str, label: &str) -> Event<'a> {
        let can_lead = self.link_ends.is_empty() && SCHEMES.iter().any(|scheme| address.starts_with(scheme));
        let address = html! { (address) }.into_string();
        if can_lead {
            self.link_ends.push("</a>");
            own(format!(r#"<a href="{address}" title="{address}" target="_blank" rel="noreferrer">{label}"#))
        } else {
            self.link_ends.push("</span>");
            own(format!(r#"<span title="{address}">{label}"#))
        }
    }
}

fn own<'a>(html: String) -> Event<'a> {
    Event::InlineHtml(html.into())
}

fn lowered(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PIECES: [&str; 26] = [
        "<script>",
        "</script>",
        "<img src=x onerror=y>",
        "<!--",
        "-->",
        "![",
        "[",
        "](",
        ")",
        "]: ",
        "javascript:y",
        "data:x",
        "http://e.test/",
        "\"",
        "`",
        "```",
        "html",
        "\n",
        "\n\n",
        "|a|\n|:-|\n",
        "# ",
        "> ",
        "<",
        ">",
        " ",
        "&#x202e;",
    ];
    const TAGS: [&str; 22] = [
        "p",
        "br",
        "pre",
        "code",
        "span",
        "a",
        "h3",
        "h4",
        "h5",
        "h6",
        "blockquote",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "em",
        "strong",
        "ul",
        "li",
        "hr",
    ];

    #[test]
    fn an_image_is_a_link_and_code_is_coloured() {
        let later = Instant::now() + Duration::from_secs(600);
        let page =
            render("![a chart](https://e.test/c.png)\n\n```rust\nlet a = \"<b>\";\n```", Some(later)).into_string();
        assert!(page.contains(r#"rel="noreferrer">Image: a chart</a>"#), "{page}");
        assert!(page.contains(r#"<span class="keyword">let</span>"#), "{page}");
        assert!(page.contains(r#"<span class="string">&quot;&lt;b&gt;&quot;</span>"#), "{page}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn no_markdown_gives_a_tag_or_an_address_that_acts(
            pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..14),
        ) {
            let page = render(&pieces.concat(), None).into_string();
            prop_assert!(!page.contains('\u{202e}'), "{page}");
            for tag in page.split('<').skip(1) {
                let tag = tag.split('>').next().unwrap().trim_start_matches('/');
                prop_assert!(TAGS.contains(&tag.split(' ').next().unwrap()), "{page}");
                let parts: Vec<_> = tag.split('"').collect();
                for pair in parts.chunks_exact(2) {
                    let name = pair[0].rsplit(' ').next().unwrap();
                    prop_assert!(["href=", "title=", "target=", "rel=", "tabindex="].contains(&name), "{page}");
                    prop_assert!(name != "href=" || SCHEMES.iter().any(|scheme| pair[1].starts_with(scheme)), "{page}");
                }
            }
        }
    }
}
