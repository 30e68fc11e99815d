//! Renders a reply while it is being written, for a terminal that cannot take printed rows back.
//!
//! Invariant: each row is printed once, and together they are the rows that the whole reply would be rendered as.

use lev_dash::markdown;
use lev_dash::text::Row;
use ratatui::text::Line;

use super::scrollback::Scrollback;

/// How many rows of an unfinished block stay in the live area, where they can still change.
const LIVE_ROWS: usize = 6;

/// The part of a reply that has not been printed in full.
#[derive(Default)]
pub struct StreamedReply {
    /// The Markdown, from the start of the first block that is not finished.
    source: String,
    /// How many rows of `source` have been printed.
    printed_rows: usize,
    /// The width that those were laid out for, which the rest of their block keeps.
    width: usize,
    has_printed: bool,
}

impl StreamedReply {
    pub fn push(&mut self, text: &str) {
        self.source.push_str(text);
    }

    pub fn has_printed(&self) -> bool {
        self.has_printed
    }

    /// Prints the rows that can no longer change, and returns the last of the others.
    pub fn advance(&mut self, scrollback: &mut Scrollback) -> Vec<Row> {
        let open = markdown::open_block(&self.source);
        let finished: String = self.source.drain(..open.start).collect();
        let mut rows = self.render(&finished, scrollback);
        if !rows.is_empty() {
            rows.push(Line::default());
            self.print_up_to(&rows, rows.len(), scrollback);
            self.printed_rows -= rows.len();
        }

        let mut rows = self.render(&self.source.clone(), scrollback);
        let live_start = rows.len().saturating_sub(LIVE_ROWS);
        if !open.is_table {
            self.print_up_to(&rows, live_start, scrollback);
        }
        rows.split_off(live_start.max(self.printed_rows).min(rows.len()))
    }

    /// Prints all that is left.
    pub fn finish(mut self, scrollback: &mut Scrollback) {
        let source = std::mem::take(&mut self.source);
        let rows = self.render(&source, scrollback);
        self.print_up_to(&rows, rows.len(), scrollback);
    }

    fn render(&mut self, source: &str, scrollback: &Scrollback) -> Vec<Row> {
        if self.printed_rows == 0 {
            self.width = scrollback.width;
        }
        markdown::render(&source.replace("\r\n", "\n"), self.width)
    }

    fn print_up_to(&mut self, rows: &[Row], end: usize, scrollback: &mut Scrollback) {
        if end <= self.printed_rows {
            return;
        }
        if !self.has_printed {
            scrollback.gap();
            self.has_printed = true;
        }
        scrollback.extend(rows[self.printed_rows..end].iter().cloned());
        self.printed_rows = end;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BLOCKS: [&str; 9] = [
        "See [it][1].\n\n[1]: https://a.example",
        "# A heading",
        "Some **bold** words, `code` and 漢字 in a paragraph that is long enough to wrap over many rows. It goes on \
         and on, until it has more rows than the live area holds, and then it goes on for a little longer still.",
        "- one\n- two\n  - inner\n\n- three\n- four\n- five\n- six\n- seven\n- eight",
        "```rust\nfn a() {}\n\n# no heading\n1\n2\n3\n4\n5\n6\n7\n```",
        "| a | b |\n|---|---|\n| 1 | 2 |\n| 1 | 2 |\n| 1 | 2 |\n| 1 | 2 |\n| 1 | 2 |\n| 1 | 2 |\n| 1 | 2 |\n\
         | wide | 2 |",
        "> quoted\n> twice",
        "---",
        "Short.",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn a_streamed_reply_is_printed_as_the_whole_one_would_be(
            blocks in prop::collection::vec(prop::sample::select(&BLOCKS[..]), 1..5),
            piece_chars in 1..40usize,
        ) {
            let source = blocks.join("\n\n");
            let mut scrollback = Scrollback::new(30);
            let mut reply = StreamedReply::default();
            for piece in source.chars().collect::<Vec<_>>().chunks(piece_chars) {
                reply.push(&String::from_iter(piece));
                prop_assert!(reply.advance(&mut scrollback).len() <= LIVE_ROWS);
            }
            reply.finish(&mut scrollback);
            prop_assert_eq!(&scrollback.take()[1..], markdown::render(&source, 30));
        }
    }
}
