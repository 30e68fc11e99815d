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

pub struct Canvas<W: Write> {
    backend: CrosstermBackend<W>,
    shown: Buffer,
    has_colour: bool,
}

fn is_cluster(cell: &Cell) -> bool {
    cell.symbol().chars().nth(1).is_some()
}

impl<W: Write> Canvas<W> {
    pub fn new(output: W, has_colour: bool) -> Self {
        Self { backend: CrosstermBackend::new(output), shown: Buffer::default(), has_colour }
    }

    /// The next frame is drawn whole.
    pub fn invalidate(&mut self) {
        self.shown = Buffer::default();
    }

    pub fn draw(&mut self, (width, height): (u16, u16), paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let mut next = Buffer::empty(Rect::new(0, 0, width, height));
        paint(&mut next);
        if !self.has_colour {
            next.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        if self.shown.area != next.area {
            self.backend.clear()?;
            self.shown = Buffer::empty(next.area);
        }
        let columns = usize::from(width.max(1));
        for (y, (old, new)) in (0..).zip(self.shown.content.chunks_mut(columns).zip(next.content.chunks(columns))) {
            if old != new && old.iter().chain(new).any(is_cluster) {
                self.backend.set_cursor_position((0, y))?;
                self.backend.clear_region(ClearType::CurrentLine)?;
                old.fill(Cell::EMPTY);
            }
        }
        // Each piece begins by placing the cursor.
        for piece in self.shown.diff(&next).split_inclusive(|(_, _, cell)| is_cluster(cell)) {
            self.backend.draw(piece.iter().copied())?;
        }
        self.shown = next;
        Backend::flush(&mut self.backend)
    }
}
