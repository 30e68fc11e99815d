//! Which rows of a transcript are on show. Only the entries around them are wrapped.

use super::TranscriptView;
use crate::text::{DIM, Row, marked};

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

    /// The place that is `rows` further down, or up, than the end of row `shown` of the entry at `index`.
    fn moved(&self, (mut index, shown): (usize, usize), rows: isize, width: usize) -> Option<(usize, usize)> {
        let count = |index| self.rows_of(index, width).len().cast_signed();
        let mut shown = shown.cast_signed().saturating_add(rows);
        while shown <= 0 && index > 0 {
            index -= 1;
            shown += count(index);
        }
        loop {
            let (rows, is_last) = (count(index), index + 1 == self.entries.len());
            if shown < rows || (shown == rows && !is_last) {
                return Some((index, shown.max(0).cast_unsigned()));
            } else if is_last {
                return None;
            }
            (index, shown) = (index + 1, shown - rows);
        }
    }

    /// The rows on show. While the user has scrolled up, new entries do not move them.
    pub fn page(&mut self, width: usize, height: usize) -> Vec<Row> {
        let Some(last) = self.entries.len().checked_sub(1) else { return Vec::new() };
        let mut place = self.anchor.map(|(number, shown)| (number.saturating_sub(self.dropped), shown));
        place = match std::mem::take(&mut self.pending_scroll) {
            0 => place,
            isize::MIN => Some((0, 0)),
            isize::MAX => None,
            rows => self.moved(place.unwrap_or_else(|| (last, self.rows_of(last, width).len())), rows, width),
        };
        let mut page = self.rows_before(place, width, height);
        if place.is_some() && page.len() < height {
            place = self.moved((0, 0), height.cast_signed(), width);
            page = self.rows_before(place, width, height);
        }
        self.anchor = place.map(|(index, shown)| (index + self.dropped, shown));
        page
    }

    fn rows_before(&self, place: Option<(usize, usize)>, width: usize, height: usize) -> Vec<Row> {
        let (last, shown) = place.unwrap_or((self.entries.len() - 1, usize::MAX));
        let upwards = |index| {
            let mut rows = self.rows_of(index, width);
            rows.truncate(if index == last { shown } else { usize::MAX });
            rows.into_iter().rev()
        };
        let mut page: Vec<_> = (0..=last).rev().flat_map(upwards).take(height).collect();
        page.reverse();
        page
    }
}
