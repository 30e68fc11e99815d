//! Renders a model's Markdown as rows.

use std::collections::BTreeSet;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use crate::text::{ACCENT, BOLD, Break, DIM, PLAIN, Row, Wrapper, cells, fit, marked};

/// What every row starts with, so that no reply can pass for one of lev's own lines.
const MARGIN: &str = "  ";

/// A table whose columns would be narrower is not lined up.
const MIN_COLUMN_CELLS: usize = 8;
const MAX_DEFINITIONS_OF_A_NAME: usize = 8;
const COLUMN_MARK: &str = " │ ";

const EXTENSIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);

pub fn render(source: &str, width: usize) -> Vec<Row> {
    let mut renderer = MarkdownRenderer { width, ..MarkdownRenderer::default() };
    for event in Parser::new_ext(&with_definitions_as_text(source), EXTENSIONS) {
        renderer.apply(event);
    }
    renderer.end_block();
    renderer.rows
}

/// Escapes each line such as `[1]: https://…`, which would show nowhere. A link to it may have been printed long since.
fn with_definitions_as_text(source: &str) -> String {
    let mut text = source.to_owned();
    // The parser tells only the first definition of each name.
    for _ in 0..MAX_DEFINITIONS_OF_A_NAME {
        let parser = Parser::new_ext(&text, EXTENSIONS);
        let starts: BTreeSet<usize> = parser.reference_definitions().iter().map(|(_, it)| it.span.start).collect();
        if starts.is_empty() {
            break;
        }
        let escaped = |(at, c)| if starts.contains(&at) { format!("\\{c}") } else { String::from(c) };
        text = text.char_indices().map(escaped).collect();
    }
    text
}

/// The block at the end of a text that is still being written. More text changes no block before it.
#[derive(Default)]
pub struct OpenBlock {
    /// Where its first line starts, in bytes.
    pub start: usize,
    /// A new row of a table can change the layout of all its rows.
    pub is_table: bool,
}

/// Finds the last outermost block. A line that is not finished does not count, because its meaning can still change.
pub fn open_block(source: &str) -> OpenBlock {
    let line_start = |at: usize| source[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let whole_lines = &source[..line_start(source.len())];
    let mut block = OpenBlock::default();
    let mut depth = 0;
    for (event, range) in Parser::new_ext(whole_lines, EXTENSIONS).into_offset_iter() {
        if depth == 0 {
            block = OpenBlock { start: line_start(range.start), is_table: false };
        }
        match event {
            Event::Start(tag) => {
                block.is_table |= matches!(tag, Tag::Table(_));
                depth += 1;
            }
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    block
}

/// What an open quote, list item or block of code puts before each of its rows.
struct Indent {
    /// What the next row starts with, such as an item's bullet.
    next: String,
    /// What the rows after that start with.
    later: String,
}

impl Indent {
    fn uniform(text: &str) -> Self {
        Self { next: text.to_owned(), later: text.to_owned() }
    }
}

/// Turns the parser's events into rows. It keeps a stack for each kind of element that can nest.
#[derive(Default)]
struct MarkdownRenderer {
    width: usize,
    rows: Vec<Row>,
    block: Option<Wrapper>,
    indents: Vec<Indent>,
    /// For each open list, its next number.
    lists: Vec<Option<u64>>,
    styles: Vec<Style>,
    /// For each open link, its address unless that is its text.
    links: Vec<Option<String>>,
    /// The text of the open block of code or HTML.
    code: Option<String>,
    /// The cells of the open table, row by row.
    table: Option<Vec<Vec<String>>>,
}

impl MarkdownRenderer {
    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or(PLAIN)
    }

    fn begin_style(&mut self, style: Style) {
        self.styles.push(self.style().patch(style));
    }

    /// Adds text to the open block of code or table cell, which is laid out at its end, or else to the open block.
    fn write(&mut self, text: &str, style: Style, how: Break) {
        if let Some(code) = &mut self.code {
            code.push_str(text);
            return;
        }
        if let Some(row) = self.table_row()
            && let Some(cell) = row.last_mut()
        {
            cell.push_str(text);
            return;
        }
        let mut block = self.block.take().unwrap_or_else(|| self.new_block());
        block.push(text, style, how);
        self.block = Some(block);
    }

    fn table_row(&mut self) -> Option<&mut Vec<String>> {
        self.table.as_mut()?.last_mut()
    }

    fn new_block(&mut self) -> Wrapper {
        let mut first = MARGIN.to_owned();
        let mut later = MARGIN.to_owned();
        // Deep nesting must leave room for the text.
        for indent in self.indents.iter_mut().take(self.width / 8) {
            first += &indent.next;
            later += &indent.later;
            indent.next = indent.later.clone();
        }
        Wrapper::new(Span::styled(first, DIM), Span::styled(later, DIM), self.width)
    }

    fn end_block(&mut self) {
        if let Some(block) = self.block.take() {
            self.rows.extend(block.finish());
        }
    }

    /// Ends the open block, and leaves an empty row after it except within a list.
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
                self.indents.push(Indent::uniform("▎ "));
            }
            Tag::CodeBlock(_) | Tag::HtmlBlock => {
                self.begin_block();
                self.code = Some(String::new());
            }
            Tag::List(first) => {
                self.begin_block();
                self.lists.push(first);
            }
            Tag::Item => self.begin_item(),
            Tag::Table(_) => {
                self.begin_block();
                self.table = Some(Vec::new());
            }
            Tag::TableHead | Tag::TableRow => {
                if let Some(rows) = &mut self.table {
                    rows.push(Vec::new());
                }
            }
            Tag::TableCell => {
                if let Some(row) = self.table_row() {
                    row.push(String::new());
                }
            }
            Tag::Emphasis => self.begin_style(PLAIN.add_modifier(Modifier::ITALIC)),
            Tag::Strong => self.begin_style(BOLD),
            Tag::Strikethrough => self.begin_style(PLAIN.add_modifier(Modifier::CROSSED_OUT)),
            Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. } => self.links.push(None),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.links.push(Some(dest_url.into_string())),
            _ => {}
        }
    }

    fn begin_item(&mut self) {
        self.end_block();
        let mut mark = "• ".to_owned();
        if let Some(Some(number)) = self.lists.last_mut() {
            mark = format!("{number}. ");
            *number += 1;
        }
        let later = " ".repeat(mark.chars().count());
        self.indents.push(Indent { next: mark, later });
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph => self.end_block(),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_block();
            }
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {
                self.styles.pop();
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_block();
                self.indents.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
            }
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                let code = self.code.take().unwrap_or_default();
                self.indents.push(Indent::uniform("  "));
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

    /// Lays out the table. Its columns line up, and its cells wrap, unless there are too many for the width.
    fn end_table(&mut self) {
        let rows = self.table.take().unwrap_or_default();
        let widths = column_widths(&rows);
        let indent: usize = self.indents.iter().map(|indent| cells(&indent.later)).sum();
        let room = self.width.saturating_sub(indent + widths.len() * cells(COLUMN_MARK));
        let widths = narrowed(widths, room);
        for (number, row) in rows.iter().enumerate() {
            let lines = widths.as_ref().map_or_else(|| vec![row.join(COLUMN_MARK)], |widths| lined_up(row, widths));
            for line in lines {
                self.write(&line, if number == 0 { BOLD } else { PLAIN }, Break::AtWords);
                self.end_block();
            }
        }
    }
}

/// Narrows the widest columns until all fit in `room`, if they can.
fn narrowed(widths: Vec<usize>, room: usize) -> Option<Vec<usize>> {
    let fits = |most: &usize| widths.iter().map(|width| *width.min(most)).sum::<usize>() <= room;
    let most = (MIN_COLUMN_CELLS..=room.max(MIN_COLUMN_CELLS)).rev().find(fits)?;
    Some(widths.iter().map(|width| most.min(*width)).collect())
}

/// The lines of one row of a table.
fn lined_up(row: &[String], widths: &[usize]) -> Vec<String> {
    let wrap = |(cell, width): (&String, &usize)| marked("", cell, PLAIN, *width);
    let wrapped: Vec<Vec<Row>> = row.iter().zip(widths).map(wrap).collect();
    let mut lines = Vec::new();
    for number in 0..wrapped.iter().map(Vec::len).max().unwrap_or(0) {
        let piece = |(cell, width): (&Vec<Row>, &usize)| {
            fit(cell.get(number).map(Row::to_string).unwrap_or_default().trim_end(), *width)
        };
        lines.push(wrapped.iter().zip(widths).map(piece).collect::<Vec<_>>().join(COLUMN_MARK));
    }
    lines
}

/// The width of the widest cell in each column.
fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; columns];
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            widths[column] = widths[column].max(Span::raw(cell).width());
        }
    }
    widths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(source: &str, width: usize) -> Vec<String> {
        render(source, width).iter().map(|row| row.to_string().trim_end().to_owned()).collect()
    }

    #[test]
    fn a_wide_table_wraps_inside_its_cells() {
        let rows = rendered("| a | b |\n|---|---|\n| one two three four five | 2 |", 22);
        assert_eq!(rows, ["  a               │ b", "  one two three   │ 2", "  four five       │"]);
    }

    #[test]
    fn the_address_of_a_reference_is_shown() {
        assert_eq!(
            rendered("See [it][1].\n\n[1]: https://a.example", 40),
            ["  See [it][1].", "", "  [1]: https://a.example"]
        );
    }
}
