//! Picks the rows of a transcript that are on show. Only the entries around them are wrapped.

use super::TranscriptView;
use crate::text::{DIM, Row, marked};

/// The place in a transcript at which a page ends.
#[derive(Clone, Copy)]
pub(super) struct PageEnd {
    /// The last entry on show.
    entry: usize,
    /// How many of that entry's rows are on show.
    rows: usize,
}

impl PageEnd {
    const START: Self = Self { entry: 0, rows: 0 };
}

impl TranscriptView {
    pub fn scroll(&mut self, rows: isize) {
        self.pending_scroll = self.pending_scroll.saturating_add(rows);
    }

    pub fn follows_the_end(&self) -> bool {
        self.anchor.is_none()
    }

    fn rows_of(&self, index: usize, width: usize) -> Vec<Row> {
        let mut rows = self.entries[index].rows(width);
        if index == 0 && self.dropped > 0 {
            rows.splice(..0, marked("… ", "`lev logs` has what came before", DIM, width));
        }
        rows
    }

    /// The place that is `distance` rows below `from`, or above it. It is `None` from the end of the transcript on.
    fn moved(&self, from: PageEnd, distance: isize, width: usize) -> Option<PageEnd> {
        let row_count = |entry| self.rows_of(entry, width).len().cast_signed();
        let mut entry = from.entry;
        let mut shown = from.rows.cast_signed().saturating_add(distance);
        while shown <= 0 && entry > 0 {
            entry -= 1;
            shown += row_count(entry);
        }
        loop {
            let rows = row_count(entry);
            let is_last = entry + 1 == self.entries.len();
            if shown < rows || (shown == rows && !is_last) {
                return Some(PageEnd { entry, rows: shown.max(0).cast_unsigned() });
            }
            if is_last {
                return None;
            }
            entry += 1;
            shown -= rows;
        }
    }

    /// The rows on show. While the user has scrolled up, new entries do not move them.
    pub fn page(&mut self, width: usize, height: usize) -> Vec<Row> {
        let Some(last) = self.entries.len().checked_sub(1) else { return Vec::new() };
        let anchor = self.anchor.map(|end| PageEnd { entry: end.entry.saturating_sub(self.dropped), ..end });
        let mut end = match std::mem::take(&mut self.pending_scroll) {
            0 => anchor,
            isize::MIN => Some(PageEnd::START),
            isize::MAX => None,
            distance => {
                let from = anchor.unwrap_or_else(|| PageEnd { entry: last, rows: self.rows_of(last, width).len() });
                self.moved(from, distance, width)
            }
        };
        let mut page = self.rows_before(end, width, height);
        // Scrolling up stops at the first full page.
        if end.is_some() && page.len() < height {
            end = self.moved(PageEnd::START, height.cast_signed(), width);
            page = self.rows_before(end, width, height);
        }
        self.anchor = end.map(|end| PageEnd { entry: end.entry + self.dropped, ..end });
        page
    }

    /// The last `height` rows before `end`, or before the end of the transcript.
    fn rows_before(&self, end: Option<PageEnd>, width: usize, height: usize) -> Vec<Row> {
        let end = end.unwrap_or(PageEnd { entry: self.entries.len() - 1, rows: usize::MAX });
        let mut page = Vec::new();
        for entry in (0..=end.entry).rev() {
            if page.len() >= height {
                break;
            }
            let mut rows = self.rows_of(entry, width);
            if entry == end.entry {
                rows.truncate(end.rows);
            }
            page.extend(rows.into_iter().rev());
        }
        page.truncate(height);
        page.reverse();
        page
    }
}
