//! Brings the terminal's cells up to date with a frame.
//!
//! Terminals disagree on the width of a flag, a joined emoji or an Indic syllable. ratatui's own `Terminal` trusts its
//! figure, and so leaves pieces of old text among the new.
//!
//! Invariant: such a cluster moves no other cell, and leaves nothing behind.

use std::io::{self, Write};

use ratatui::backend::{Backend, ClearType, CrosstermBackend};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::Color;

/// The terminal's cells as they were last drawn, so that a frame writes only what has changed.
pub struct Canvas<W: Write> {
    backend: CrosstermBackend<W>,
    shown: Buffer,
    has_colour: bool,
}

/// Whether the cell holds several characters, on whose width terminals may disagree.
fn is_cluster(cell: &Cell) -> bool {
    cell.symbol().chars().nth(1).is_some()
}

impl<W: Write> Canvas<W> {
    pub fn new(output: W, has_colour: bool) -> Self {
        Self { backend: CrosstermBackend::new(output), shown: Buffer::default(), has_colour }
    }

    /// Has the next frame drawn whole.
    pub fn invalidate(&mut self) {
        self.shown = Buffer::default();
    }

    pub fn draw(&mut self, (width, height): (u16, u16), paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let mut next = Buffer::empty(Rect::new(0, 0, width, height));
        paint(&mut next);
        if !self.has_colour {
            for cell in &mut next.content {
                cell.fg = Color::Reset;
            }
        }
        if self.shown.area != next.area {
            self.backend.clear()?;
            self.shown = Buffer::empty(next.area);
        }
        self.erase_changed_rows_with_clusters(&next)?;
        // Each piece begins by placing the cursor.
        for piece in self.shown.diff(&next).split_inclusive(|(_, _, cell)| is_cluster(cell)) {
            self.backend.draw(piece.iter().copied())?;
        }
        self.shown = next;
        Backend::flush(&mut self.backend)
    }

    fn erase_changed_rows_with_clusters(&mut self, next: &Buffer) -> io::Result<()> {
        let columns = usize::from(next.area.width.max(1));
        let rows = self.shown.content.chunks_mut(columns).zip(next.content.chunks(columns));
        for (y, (old, new)) in (0..).zip(rows) {
            if old != new && old.iter().chain(new).any(is_cluster) {
                self.backend.set_cursor_position((0, y))?;
                self.backend.clear_region(ClearType::CurrentLine)?;
                old.fill(Cell::EMPTY);
            }
        }
        Ok(())
    }
}
