//! Collects the rows that are finished, until the next frame prints them for good.

use lev_dash::text::{ATTENTION, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, Wrapper, clip, drawn, marked};
use lev_protocol::Error;
use lev_protocol::text::counted;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

/// The rows that wait to be printed. They are laid out for the width at which they were added.
pub struct Scrollback {
    pub width: usize,
    rows: Vec<Row>,
    ends_with_gap: bool,
    /// How many rows have ever been added.
    count: usize,
}

impl Scrollback {
    pub fn new(width: usize) -> Self {
        Self { width, rows: Vec::new(), ends_with_gap: false, count: 0 }
    }

    pub fn take(&mut self) -> Vec<Row> {
        std::mem::take(&mut self.rows)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn ends_with_gap(&self) -> bool {
        self.ends_with_gap
    }

    pub fn extend(&mut self, rows: impl IntoIterator<Item = Row>) {
        for row in rows {
            self.ends_with_gap = row.spans.is_empty();
            self.count += 1;
            self.rows.push(row);
        }
    }

    /// Adds an empty row, unless the last one is empty.
    pub fn gap(&mut self) {
        if !self.ends_with_gap {
            self.extend([Line::default()]);
        }
    }

    /// Adds prose after a mark of lev's.
    pub fn line(&mut self, mark: &'static str, text: &str, style: Style) {
        self.extend(marked(mark, text.trim_end(), style, self.width));
    }

    /// Adds prose after a gap and a mark.
    pub fn paragraph(&mut self, mark: &'static str, text: &str, style: Style) {
        self.gap();
        self.line(mark, text, style);
    }

    pub fn note(&mut self, text: &str) {
        self.paragraph("◆ ", text, DIM);
    }

    pub fn warn(&mut self, text: &str) {
        self.paragraph("! ", text, ATTENTION);
    }

    pub fn report(&mut self, error: &Error) {
        self.paragraph("! ", &error.sentence(), BAD);
    }

    /// Adds foreign text behind a bar, so that none of it can pass for lev's. A broken bar tells a row that goes on
    /// from a new line, which in a command is a new command.
    pub fn quote(&mut self, text: &str, style: Style, how: Break) {
        for line in text.strip_suffix('\n').unwrap_or(text).split('\n') {
            let mut wrapper = Wrapper::new(Span::styled("  │ ", DIM), Span::styled("  ┆ ", DIM), self.width);
            wrapper.push(line, style, how);
            self.extend(wrapper.finish());
        }
    }

    /// Adds the first `max_lines` of a diff, in colour, and says how many are left.
    pub fn diff(&mut self, diff: &str, max_lines: usize) {
        let mut lines = diff.split_terminator('\n');
        for line in lines.by_ref().take(max_lines) {
            let style = match line.chars().next() {
                Some('+') => GOOD,
                Some('-') => BAD,
                Some('@') => DIM,
                Some('=') => BOLD,
                _ => PLAIN,
            };
            self.quote(line, style, Break::Anywhere);
        }
        let left = lines.count();
        if left > 0 {
            self.line("  ", &format!("… {} more; /diff shows all", counted(left, "line")), DIM);
        }
    }
}

/// Text on one row after a mark of lev's, cut if it is too long.
pub fn one_row(mark: &str, text: &str, style: Style, width: usize) -> Row {
    let start: String = text.chars().take(4 * width).collect();
    clip(Line::from(Span::styled(format!("{mark}{}", drawn(&start.replace('\n', " "))), style)), width)
}

/// The end of a text that keeps growing, such as a command's output.
#[derive(Default)]
pub struct Tail(String);

impl Tail {
    const MAX_BYTES: usize = 4 << 10;

    pub fn push(&mut self, more: &str) {
        self.0.push_str(more);
        let start = self.0.ceil_char_boundary(self.0.len().saturating_sub(Self::MAX_BYTES));
        self.0.drain(..start);
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

/// A row for each of the last lines of a command's output. Of a line that redraws itself, the last state is shown.
pub fn last_lines(output: &str, count: usize, width: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    for line in output.trim_end().lines().rev().take(count) {
        let last_state = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        rows.push(one_row("    ", last_state, DIM, width));
    }
    rows.reverse();
    rows
}
