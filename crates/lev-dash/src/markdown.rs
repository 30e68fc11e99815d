//! Renders a model's Markdown as rows.

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use crate::text::{ACCENT, BOLD, Break, DIM, PLAIN, Row, Wrapper, fit};

/// Every row starts with it, so that no reply can pass for one of lev's own lines.
const MARGIN: &str = "  ";

pub fn render(source: &str, width: usize) -> Vec<Row> {
    let mut renderer = MarkdownRenderer { width, ..MarkdownRenderer::default() };
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(source, options).for_each(|event| renderer.apply(event));
    renderer.end_block();
    renderer.rows
}

#[derive(Default)]
struct MarkdownRenderer {
    width: usize,
    rows: Vec<Row>,
    block: Option<Wrapper>,
    /// For each open quote or item, what the next row starts with, and what later ones do.
    indents: Vec<(String, String)>,
    /// For each open list, its next number.
    lists: Vec<Option<u64>>,
    styles: Vec<Style>,
    /// For each open link, its address unless that is its text.
    links: Vec<Option<String>>,
    /// The text of the open block of code or HTML.
    code: Option<String>,
    table: Option<Vec<Vec<String>>>,
}

impl MarkdownRenderer {
    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or(PLAIN)
    }

    fn begin_style(&mut self, style: Style) {
        self.styles.push(self.style().patch(style));
    }

    fn write(&mut self, text: &str, style: Style, how: Break) {
        if let Some(held) = self.code.as_mut().or(self.table.as_mut().and_then(|rows| rows.last_mut()?.last_mut())) {
            return held.push_str(text);
        }
        let block = self.block.get_or_insert_with(|| {
            let (mut first, mut later) = (MARGIN.to_owned(), MARGIN.to_owned());
            // Deep nesting must leave room for the text.
            for (next, rest) in self.indents.iter_mut().take(self.width / 8) {
                first += &std::mem::replace(next, rest.clone());
                later += rest;
            }
            Wrapper::new(Span::styled(first, DIM), Span::styled(later, DIM), self.width)
        });
        block.push(text, style, how);
    }

    fn end_block(&mut self) {
        self.rows.extend(self.block.take().into_iter().flat_map(Wrapper::finish));
    }

    /// Blocks stand apart, except within a list.
    fn begin_block(&mut self) {
        self.end_block();
        if self.lists.is_empty() && self.rows.last().is_some_and(|row| !row.spans.is_empty()) {
            self.rows.push(Line::default());
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.begin(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.write(&text, self.style(), Break::AtWords);
            }
            Event::Code(text) => self.write(&text, self.style().patch(ACCENT), Break::AtWords),
            Event::SoftBreak | Event::HardBreak => self.write("\n", PLAIN, Break::AtWords),
            Event::TaskListMarker(is_done) => self.write(if is_done { "[x] " } else { "[ ] " }, DIM, Break::AtWords),
            Event::Rule => {
                self.begin_block();
                self.write(&"─".repeat(self.width / 2), DIM, Break::Anywhere);
            }
            _ => {}
        }
    }

    fn begin(&mut self, tag: Tag) {
        match tag {
            Tag::Paragraph => self.begin_block(),
            Tag::Heading { .. } => {
                self.begin_block();
                self.begin_style(BOLD.add_modifier(Modifier::UNDERLINED));
            }
            Tag::BlockQuote(_) => {
                self.begin_block();
                self.indents.push(("▎ ".into(), "▎ ".into()));
            }
            Tag::CodeBlock(_) | Tag::HtmlBlock => {
                self.begin_block();
                self.code = Some(String::new());
            }
            Tag::List(first) => {
                self.begin_block();
                self.lists.push(first);
            }
            Tag::Item => {
                self.end_block();
                let number = self.lists.last_mut().and_then(Option::as_mut);
                let mark =
                    number.map_or("• ".into(), |number| format!("{}. ", std::mem::replace(number, *number + 1)));
                let indent = " ".repeat(mark.chars().count());
                self.indents.push((mark, indent));
            }
            Tag::Table(_) => {
                self.begin_block();
                self.table = Some(Vec::new());
            }
            Tag::TableHead | Tag::TableRow => self.table.iter_mut().for_each(|rows| rows.push(Vec::new())),
            Tag::TableCell => {
                self.table.iter_mut().filter_map(|rows| rows.last_mut()).for_each(|row| row.push(String::new()));
            }
            Tag::Emphasis => self.begin_style(PLAIN.add_modifier(Modifier::ITALIC)),
            Tag::Strong => self.begin_style(BOLD),
            Tag::Strikethrough => self.begin_style(PLAIN.add_modifier(Modifier::CROSSED_OUT)),
            Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. } => self.links.push(None),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.links.push(Some(dest_url.into_string())),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph => self.end_block(),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_block();
            }
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => drop(self.styles.pop()),
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_block();
                self.indents.pop();
            }
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                let code = self.code.take().unwrap_or_default();
                self.indents.push(("  ".into(), "  ".into()));
                self.write(code.trim_end_matches('\n'), ACCENT, Break::Anywhere);
                self.indents.pop();
                self.end_block();
            }
            TagEnd::Link | TagEnd::Image => {
                if let Some(address) = self.links.pop().flatten() {
                    self.write(&format!(" ({address})"), DIM, Break::AtWords);
                }
            }
            TagEnd::Table => self.end_table(),
            _ => {}
        }
    }

    /// Columns line up if the table fits. If it does not, its rows wrap.
    fn end_table(&mut self) {
        let rows = self.table.take().unwrap_or_default();
        let width_of = |column| rows.iter().filter_map(|row| row.get(column)).map(|it| Span::raw(it).width()).max();
        let widths: Vec<usize> = (0_usize..).map_while(width_of).collect();
        let fits = widths.iter().map(|width| width + 3).sum::<usize>() <= self.width;
        for (number, row) in rows.iter().enumerate() {
            let cells =
                row.iter().zip(&widths).map(|(cell, width)| if fits { fit(cell, *width) } else { cell.clone() });
            self.write(&cells.collect::<Vec<_>>().join(" │ "), if number == 0 { BOLD } else { PLAIN }, Break::AtWords);
            self.end_block();
        }
    }
}
