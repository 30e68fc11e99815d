//! Turns text into rows of a given width.
//!
//! Invariant: all foreign text passes through here, and comes out inert. Wrapping drops nothing but the blank at a
//! break between words.

use std::borrow::Cow;

use lev_protocol::text::inert;
use ratatui::buffer::CellWidth;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

/// One row of the screen, in styled pieces.
pub type Row = Line<'static>;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = PLAIN.add_modifier(Modifier::DIM);
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const SELECTED: Style = PLAIN.add_modifier(Modifier::REVERSED);
pub const GOOD: Style = PLAIN.fg(Color::Green);
pub const BAD: Style = PLAIN.fg(Color::Red);
pub const ACCENT: Style = PLAIN.fg(Color::Cyan);
pub const ATTENTION: Style = BOLD.fg(Color::Yellow);

/// Where a row may end.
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

/// Calls `put` with each piece of `line` that takes cells of its own, and with how many. `line` has no line break.
fn for_each_piece(line: &str, how: Break, mut put: impl FnMut(&str, usize)) {
    let text = if line.contains('\t') { Cow::Owned(inert(line).replace('\t', "    ")) } else { inert(line) };
    if text.is_ascii() {
        for at in 0..text.len() {
            put(&text[at..=at], 1);
        }
        return;
    }
    let span = Span::raw(text);
    for grapheme in span.styled_graphemes(PLAIN).map(|it| it.symbol) {
        let width = usize::from(grapheme.cell_width());
        let is_shown_as_is = match width {
            1..=2 => how == Break::AtWords || !grapheme.contains(is_invisible),
            3..=4 => !grapheme.contains(is_invisible),
            _ => false,
        };
        if is_shown_as_is {
            put(grapheme, width);
        } else {
            for c in grapheme.escape_default() {
                put(c.encode_utf8(&mut [0; 4]), 1);
            }
        }
    }
}

/// A line as it is drawn: inert, and with its tabs as blanks.
pub fn drawn(line: &str) -> String {
    let mut drawn = String::new();
    for_each_piece(line, Break::AtWords, |piece, _| drawn.push_str(piece));
    drawn
}

/// How many cells a line takes when it is drawn.
pub fn cells(line: &str) -> usize {
    let mut total = 0;
    for_each_piece(line, Break::AtWords, |_, cells| total += cells);
    total
}

/// Cuts a row with `…` if it is wider than `width`.
pub fn clip(mut row: Row, width: usize) -> Row {
    let mut room = width;
    for (index, span) in row.spans.iter_mut().enumerate() {
        let needed = cells(&span.content);
        if needed > room {
            span.content = fit(&span.content, room).into();
            row.spans.truncate(index + 1);
            break;
        }
        room -= needed;
    }
    row
}

/// One line of exactly `width` cells: padded, or cut with `…`.
pub fn fit(text: &str, width: usize) -> String {
    let mut fitted = String::new();
    let mut used = 0;
    // These measure the longest start of the text that leaves a cell for the `…`.
    let mut prefix_bytes = 0;
    let mut prefix_cells = 0;
    for_each_piece(&text.replace('\n', " "), Break::AtWords, |piece, cells| {
        used += cells;
        if used <= width {
            fitted.push_str(piece);
        }
        if used < width {
            prefix_bytes = fitted.len();
            prefix_cells = used;
        }
    });
    if used > width && width > 0 {
        fitted.replace_range(prefix_bytes.., "…");
        used = prefix_cells + 1;
    }
    fitted + &" ".repeat(width.saturating_sub(used))
}

/// Wraps styled text into rows of one width, filling each from left to right.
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
    /// Starts with `first` before the first row and `margin` before the others. Both must be lev's own text.
    pub fn new(first: Span<'static>, margin: Span<'static>, width: usize) -> Self {
        Self { rows: Vec::new(), width, margin, used: first.width(), row: vec![first], is_row_empty: true }
    }

    fn end_row(&mut self) {
        let spans = std::mem::replace(&mut self.row, vec![self.margin.clone()]);
        self.rows.push(Line::from(spans));
        self.used = self.margin.width();
        self.is_row_empty = true;
    }

    fn put(&mut self, piece: &str, cells: usize, style: Style) {
        if self.used + cells > self.width && !self.is_row_empty {
            self.end_row();
        }
        match self.row.last_mut() {
            Some(last) if last.style == style => last.content.to_mut().push_str(piece),
            _ => self.row.push(Span::styled(piece.to_owned(), style)),
        }
        self.used += cells;
        self.is_row_empty = false;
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
                Break::Anywhere => for_each_piece(line, how, |piece, cells| self.put(piece, cells, style)),
                Break::AtWords => {
                    for word in line.split_inclusive(' ') {
                        self.push_word(word, style);
                    }
                }
            }
        }
    }

    fn push_word(&mut self, word: &str, style: Style) {
        let letters = word.trim_end_matches(' ');
        let width = cells(letters);
        let overflows_this_row = width > 0 && self.used + width > self.width;
        let fits_on_a_new_row = self.margin.width() + width <= self.width;
        if overflows_this_row && fits_on_a_new_row && !self.is_row_empty {
            self.end_row();
        }
        for_each_piece(letters, Break::AtWords, |piece, cells| self.put(piece, cells, style));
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
