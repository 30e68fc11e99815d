//! A pseudo-terminal of 80 by 24 cells with a scrollback, whose screen a test can wait on.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use rustix::termios::{self, LocalModes};

use crate::dash::window;
use crate::harness::{DEADLINE, Process};

const COLUMNS: u16 = 80;
const ROWS: u16 = 24;
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";

pub struct Terminal {
    pub process: Process,
    /// All that the program has written, as far as it has been read.
    pub written: Vec<u8>,
    master: File,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
}

impl Terminal {
    pub fn new(command: Command) -> Self {
        let (master, slave) = window::open(COLUMNS, ROWS);
        let process = window::start(command, slave);
        let mut source = master.try_clone().unwrap();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        let parser = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 5000);
        Self { process, written: Vec::new(), master, output, parser }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn paste(&mut self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    fn take_in(&mut self, bytes: &[u8]) {
        self.parser.process(bytes);
        self.written.extend(bytes);
    }

    fn is_between_frames(&self) -> bool {
        let written = String::from_utf8_lossy(&self.written);
        written.rfind(BEGIN_FRAME) <= written.rfind(END_FRAME)
    }

    /// The scrollback and the screen, without the blanks at the ends of the rows.
    fn text(&mut self) -> String {
        let screen = self.parser.screen_mut();
        screen.set_scrollback(usize::MAX);
        let mut rows = Vec::new();
        for offset in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(offset);
            rows.extend(screen.rows(0, COLUMNS).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, COLUMNS));
        rows.iter().map(|row| format!("{}\n", row.trim_end())).collect()
    }

    /// Waits until a whole frame leaves the text in this state, and returns the text.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let text = self.text();
            if self.is_between_frames() && holds(&text) {
                return text;
            }
            let more = self.output.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            self.take_in(&more.unwrap_or_else(|_| panic!("waited in vain for `{what}` in:\n{text}")));
        }
    }

    #[track_caller]
    pub fn expect(&mut self, words: &str) -> String {
        self.wait_until(words, |text| text.contains(words))
    }

    /// Waits until this many turns have ended well.
    #[track_caller]
    pub fn expect_turns(&mut self, count: usize) -> String {
        self.wait_until("the end of a turn", |text| text.matches("■ done").count() == count)
    }

    /// The first cell of these words on the screen.
    #[track_caller]
    pub fn cell_of(&self, words: &str) -> &vt100::Cell {
        let screen = self.parser.screen();
        for (row, line) in (0..).zip(screen.rows(0, COLUMNS)) {
            if let Some((before, _)) = line.split_once(words) {
                return screen.cell(row, before.chars().count() as u16).unwrap();
            }
        }
        panic!("no `{words}` on:\n{}", screen.contents());
    }

    /// Waits for the program to exit with this code, checks that it gave the terminal back, and returns the text.
    #[track_caller]
    pub fn ends(mut self, code: i32) -> String {
        let exit_code = self.process.exit_code();
        while let Ok(bytes) = self.output.recv_timeout(DEADLINE) {
            self.take_in(&bytes);
        }
        let text = self.text();
        assert_eq!(exit_code, Some(code), "{text}");
        let modes = termios::tcgetattr(&self.master).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG), "{modes:?}");
        let screen = self.parser.screen();
        assert!(!screen.hide_cursor() && !screen.bracketed_paste(), "the terminal's modes were not restored");
        text
    }
}
