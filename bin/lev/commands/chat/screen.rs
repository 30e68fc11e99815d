//! Drives the real terminal: its modes, its keys, its signals, and the live area at the end of its scrollback.
//!
//! Between frames the terminal's cursor is hidden, and rests at the start of the live area. Terminals differ in how
//! they wrap rows again at a new width, but they keep the cursor with its row. So to erase from the cursor on removes
//! the whole live area, and nothing else.
//!
//! Invariant: however the chat ends, short of SIGKILL, the terminal is left as it was found.

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::time::Instant;

use lev_dash::keyboard::{Keyboard, Modes};
use lev_dash::text::{PLAIN, Row, clip};
use lev_protocol::text::inert;
use lev_protocol::{Error, ErrorCode};
use ratatui::backend::IntoCrossterm;
use ratatui::crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers,
    KeyboardEnhancementFlags, PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
};
use ratatui::crossterm::style::{ContentStyle, Print};
use ratatui::crossterm::terminal::{self, Clear, ClearType};
use ratatui::crossterm::{cursor, execute};

/// Erases from the cursor's row on. It steps to the right first, because an erasure from the top left corner makes tmux
/// and others save the screen in the scrollback.
const ERASE_LIVE_AREA: &str = "\r\x1b[K\x1b[C\x1b[J\r";
/// A terminal that knows these shows all that stands between them at once.
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// The terminal's size in cells.
#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// What comes from the terminal. A key or a paste has the time at which it was read, which may be long before now.
pub enum Input {
    Key(KeyEvent, Instant),
    Paste(String, Instant),
    Redraw,
    /// What was printed is off the screen, because that was cleared or the chat was suspended.
    Wiped,
    /// The terminal has closed, or a signal says to end.
    End,
}

/// Whether a person is at a terminal that can move its cursor.
pub fn is_available() -> bool {
    crate::terminal::is_interactive() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn is_control(key: KeyEvent, letter: char) -> bool {
    key.code == KeyCode::Char(letter) && key.modifiers == KeyModifiers::CONTROL
}

fn failed(error: std::io::Error) -> Error {
    Error::new(ErrorCode::Internal, format!("cannot use the terminal: {error}"))
        .with_hint("the chat is kept; `lev -c` returns to it")
}

fn take_over() -> std::io::Result<()> {
    terminal::enable_raw_mode()?;
    // A terminal that takes this flag tells Shift-Enter from Enter.
    let distinct_keys = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(stdout(), EnableBracketedPaste, distinct_keys, cursor::Hide)
}

fn restore() {
    let _ =
        execute!(stdout(), Print(ERASE_LIVE_AREA), PopKeyboardEnhancementFlags, DisableBracketedPaste, cursor::Show);
    let _ = terminal::disable_raw_mode();
}

/// The terminal while the chat has it. Dropping the screen gives it back.
pub struct Screen {
    keyboard: Keyboard,
    has_colour: bool,
    /// The live area as it is on the screen, if that is known.
    shown: Option<Vec<Row>>,
}

impl Screen {
    pub fn open() -> Result<Self, Error> {
        let keyboard = Keyboard::open(Modes { take_over, restore }).map_err(failed)?;
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Ok(Self { keyboard, has_colour, shown: None })
    }

    /// The present size. A terminal that reports none is taken for 80 by 24.
    pub fn size(&self) -> Size {
        match rustix::termios::tcgetwinsize(stdout()) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
                Size { columns: size.ws_col.into(), rows: size.ws_row.into() }
            }
            _ => Size { columns: 80, rows: 24 },
        }
    }

    pub fn has_input(&self) -> bool {
        self.keyboard.has_input()
    }

    /// Waits for the next input. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Input, Error> {
        match self.keyboard.next().await {
            Some((event, at)) => self.interpret(event, at).map_err(failed),
            None => Ok(Input::End),
        }
    }

    /// Deals with the events that are for the terminal itself, and passes the others on.
    fn interpret(&mut self, event: Event, at: Instant) -> std::io::Result<Input> {
        match event {
            Event::Key(key) if is_control(key, 'z') => {
                self.keyboard.suspend()?;
                self.shown = None;
                return Ok(Input::Wiped);
            }
            Event::Key(key) if is_control(key, 'l') => {
                execute!(stdout(), Print(ERASE_LIVE_AREA), Clear(ClearType::All), cursor::MoveTo(0, 0))?;
                self.shown = None;
                return Ok(Input::Wiped);
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => return Ok(Input::Key(key, at)),
            Event::Paste(text) => return Ok(Input::Paste(text, at)),
            _ => {}
        }
        self.shown = None;
        Ok(Input::Redraw)
    }

    /// Prints the `finished` rows for good, and replaces the live area below them. One too tall loses its top.
    pub fn draw(&mut self, finished: &[Row], live: Vec<Row>) -> Result<(), Error> {
        let size = self.size();
        let surplus = live.len().saturating_sub(size.rows);
        let live: Vec<_> = live.into_iter().skip(surplus).map(|row| clip(row, size.columns)).collect();
        if finished.is_empty() && self.shown.as_ref() == Some(&live) {
            return Ok(());
        }

        let mut frame = format!("{BEGIN_FRAME}{ERASE_LIVE_AREA}");
        for row in finished {
            frame += &self.paint(row);
            frame += "\r\n";
        }
        // A row that wrapped, as after a resize that has not been noticed yet, would upset the count of rows.
        frame += WRAP_OFF;
        frame += &live.iter().map(|row| self.paint(row)).collect::<Vec<_>>().join("\r\n");
        if live.len() > 1 {
            let _ = write!(frame, "\x1b[{}A", live.len() - 1);
        }
        let _ = write!(frame, "\r{WRAP_ON}{END_FRAME}");

        self.shown = Some(live);
        let mut output = stdout().lock();
        output.write_all(frame.as_bytes()).map_err(failed)?;
        output.flush().map_err(failed)
    }

    /// A row with the sequences for its styles. Its text is inert, wherever it came from.
    fn paint(&self, row: &Row) -> String {
        let mut painted = String::new();
        for span in &row.spans {
            let text = inert(&span.content).replace(['\n', '\t'], " ");
            let mut style = row.style.patch(span.style);
            if !self.has_colour {
                style.fg = None;
            }
            if style == PLAIN {
                painted += &text;
            } else {
                let style: ContentStyle = style.into_crossterm();
                let _ = write!(painted, "{}", style.apply(text));
            }
        }
        painted
    }
}
