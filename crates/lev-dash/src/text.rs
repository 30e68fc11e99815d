//! Turns text into rows of a given width.
//!
//! Invariant: all foreign text passes through here, and comes out inert. Wrapping drops nothing but the blank at a
//! break between words.

use std::borrow::Cow;

use lev_protocol::text::inert;
use ratatui::buffer::CellWidth;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

pub type Row = Line<'static>;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = PLAIN.add_modifier(Modifier::DIM);
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const SELECTED: Style = PLAIN.add_modifier(Modifier::REVERSED);
pub const GOOD: Style = PLAIN.fg(Color::Green);
pub const BAD: Style = PLAIN.fg(Color::Red);
pub const ACCENT: Style = PLAIN.fg(Color::Cyan);
pub const ATTENTION: Style = BOLD.fg(Color::Yellow);

#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    /// For prose.
    AtWords,
    /// For commands and code, where every blank counts and nothing may hide.
    Anywhere,
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}' | '\u{2029}' | '\u{2060}'..='\u{2064}')
        || matches!(c, '\u{feff}' | '\u{e0000}'..='\u{e01ef}')
}

/// Gives each piece that takes cells of its own, with how many. `line` has no line break.
fn cells(line: &str, how: Break, mut put: impl FnMut(&str, usize)) {
    let span = Span::raw(if line.contains('\t') { Cow::Owned(inert(line).replace('\t', "    ")) } else { inert(line) });
    if span.content.is_ascii() {
        return (0..span.content.len()).for_each(|at| put(&span.content[at..=at], 1));
    }
    for grapheme in span.styled_graphemes(PLAIN).map(|it| it.symbol) {
        match usize::from(grapheme.cell_width()) {
            width @ 1..=2 if how == Break::AtWords || !grapheme.contains(is_invisible) => put(grapheme, width),
            width @ 3..=4 if !grapheme.contains(is_invisible) => put(grapheme, width),
            _ => grapheme.escape_default().for_each(|c| put(c.encode_utf8(&mut [0; 4]), 1)),
        }
    }
}

/// One line of exactly `width` cells: padded, or cut with `…`.
pub fn fit(text: &str, width: usize) -> String {
    let (mut fitted, mut used, mut short) = (String::new(), 0, (0, 0));
    cells(&text.replace('\n', " "), Break::AtWords, |piece, cells| {
        used += cells;
        if used <= width {
            fitted.push_str(piece);
        }
        if used < width {
            short = (fitted.len(), used);
        }
    });
    if used > width && width > 0 {
        fitted.replace_range(short.0.., "…");
        used = short.1 + 1;
    }
    fitted + &" ".repeat(width.saturating_sub(used))
}

/// Fills rows from left to right.
pub struct Wrapper {
    rows: Vec<Row>,
    width: usize,
    /// What every row but the first begins with.
    margin: Span<'static>,
    row: Vec<Span<'static>>,
    used: usize,
    is_row_empty: bool,
}

impl Wrapper {
    /// `first` and `margin` are lev's own.
    pub fn new(first: Span<'static>, margin: Span<'static>, width: usize) -> Self {
        Self { rows: Vec::new(), width, margin, used: first.width(), row: vec![first], is_row_empty: true }
    }

    fn end_row(&mut self) {
        self.rows.push(Line::from(std::mem::replace(&mut self.row, vec![self.margin.clone()])));
        (self.used, self.is_row_empty) = (self.margin.width(), true);
    }

    fn put(&mut self, piece: &str, cells: usize, style: Style) {
        if self.used + cells > self.width && !self.is_row_empty {
            self.end_row();
        }
        match self.row.last_mut().filter(|last| last.style == style) {
            Some(last) => last.content.to_mut().push_str(piece),
            None => self.row.push(Span::styled(piece.to_owned(), style)),
        }
        (self.used, self.is_row_empty) = (self.used + cells, false);
    }

    /// The row that is being filled.
    pub fn row_number(&self) -> usize {
        self.rows.len()
    }

    pub fn push(&mut self, text: &str, style: Style, how: Break) {
        for (number, line) in text.split('\n').enumerate() {
            if number > 0 {
                self.end_row();
            }
            match how {
                Break::Anywhere => cells(line, how, |piece, cells| self.put(piece, cells, style)),
                Break::AtWords => line.split_inclusive(' ').for_each(|word| self.push_word(word, style)),
            }
        }
    }

    fn push_word(&mut self, word: &str, style: Style) {
        let (letters, mut width) = (word.trim_end_matches(' '), 0);
        cells(letters, Break::AtWords, |_, cells| width += cells);
        if width > 0
            && self.used + width > self.width
            && self.margin.width() + width <= self.width
            && !self.is_row_empty
        {
            self.end_row();
        }
        cells(letters, Break::AtWords, |piece, cells| self.put(piece, cells, style));
        if letters.len() < word.len() && self.used < self.width {
            self.put(" ", 1, style);
        }
    }

    pub fn finish(mut self) -> Vec<Row> {
        self.end_row();
        self.rows
    }
}

/// Prose after a mark of lev's, with later rows indented as far.
pub fn marked(mark: &'static str, text: &str, style: Style, width: usize) -> Vec<Row> {
    let mark = Span::styled(mark, style);
    let indent = Span::raw(" ".repeat(mark.width()));
    let mut wrapper = Wrapper::new(mark, indent, width);
    wrapper.push(text, style, Break::AtWords);
    wrapper.finish()
}

/// `950`, `12.3k`, `4.5M`.
pub fn amount(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}
