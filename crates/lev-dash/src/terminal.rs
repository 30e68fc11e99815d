//! Drives the real terminal: its modes, and the keys that are for the terminal itself.
//!
//! Invariant: however the dashboard ends, short of SIGKILL, the terminal is left as it was found.

use std::io::{IsTerminal, Stdout, stdin, stdout};
use std::time::Instant;

use lev_protocol::{Error, ErrorCode};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal::{self, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};

use crate::canvas::Canvas;
use crate::keyboard::{Keyboard, Modes};

/// Fails unless the input and the output are a full-screen terminal.
pub fn check() -> Result<(), Error> {
    if stdin().is_terminal() && stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb") {
        return Ok(());
    }
    let error = Error::new(ErrorCode::BadArgument, "`lev dash` needs a full-screen terminal for its input and output");
    Err(error.with_hint("`lev ps`, `lev respond` and `lev events` work without one"))
}

fn failed(error: std::io::Error) -> Error {
    Error::new(ErrorCode::Internal, format!("cannot use the terminal: {error}"))
        .with_hint("the runs go on; `lev ps` lists them")
}

fn take_over() -> std::io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, DisableLineWrap, EnableBracketedPaste, cursor::Hide)
}

fn restore() {
    let _ = execute!(stdout(), EnableLineWrap, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
}

/// The terminal while the dashboard has it. Dropping the screen gives it back.
pub struct Screen {
    canvas: Canvas<Stdout>,
    keyboard: Keyboard,
}

impl Screen {
    pub fn open() -> Result<Self, Error> {
        let canvas = Canvas::new(stdout(), std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));
        let keyboard = Keyboard::open(Modes { take_over, restore }).map_err(failed)?;
        Ok(Self { canvas, keyboard })
    }

    /// Waits for the next event, or returns `None` when the dashboard must end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(Event, Instant)> {
        self.keyboard.next().await
    }

    /// Deals with an event that is for the terminal and no view, and returns whether this was one.
    pub fn handle_own_event(&mut self, event: &Event) -> Result<bool, Error> {
        let key = event.as_key_press_event().filter(|key| key.modifiers == KeyModifiers::CONTROL);
        match key.map(|key| key.code) {
            Some(KeyCode::Char('z')) => self.keyboard.suspend().map_err(failed)?,
            Some(KeyCode::Char('l')) => {}
            // Even if the size is back to what it was, the terminal may have cut or moved rows.
            _ if event.is_resize() => {}
            _ => return Ok(false),
        }
        self.canvas.invalidate();
        Ok(true)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> Result<(), Error> {
        terminal::size().and_then(|size| self.canvas.draw(size, paint)).map_err(failed)
    }
}
