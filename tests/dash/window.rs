//! A pseudo-terminal with a size, and as much of a terminal as it takes to read a full-screen program.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::harness::{DEADLINE, Process};

pub struct Window {
    pub process: Process,
    master: File,
    output: Receiver<Vec<u8>>,
    bytes: Vec<u8>,
}

/// The terminal's two ends.
pub fn open(columns: u16, rows: u16) -> (File, File) {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(pty::ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
    let master = File::from(master);
    set_size(&master, columns, rows);
    (master, slave.into())
}

fn set_size(master: &File, columns: u16, rows: u16) {
    termios::tcsetwinsize(master, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

pub fn start(mut command: Command, slave: File) -> Process {
    let end = || slave.try_clone().unwrap();
    Process(command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap())
}

impl Window {
    pub fn new(command: Command) -> Self {
        let (master, slave) = open(80, 24);
        let process = start(command, slave);
        let mut source = master.try_clone().unwrap();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        Self { process, master, output, bytes: Vec::new() }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        set_size(&self.master, columns, rows);
        self.process.signal(Signal::WINCH);
    }

    /// Waits until the screen has these words on it.
    #[track_caller]
    pub fn expect(&mut self, words: &str) {
        let deadline = Instant::now() + DEADLINE;
        loop {
            self.bytes.extend(self.output.try_iter().flatten());
            let screen = self.screen();
            if screen.contains(words) {
                return;
            }
            let more = self.output.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            self.bytes.extend(more.unwrap_or_else(|_| panic!("no `{words}` on:\n{screen}")));
        }
    }

    /// Waits for the program to end well, checks that it gave the terminal back, and returns all that it wrote.
    #[track_caller]
    pub fn ends_restored(mut self) -> String {
        assert_eq!(self.process.exit_code(), Some(0));
        while !self.bytes.ends_with(b"\x1b[?2004l\x1b[?1049l\x1b[?25h") {
            self.bytes.extend(self.output.recv_timeout(DEADLINE).expect("the screen was not given back"));
        }
        let modes = termios::tcgetattr(&self.master).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG), "{modes:?}");
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// It knows only how to move the cursor and to clear, and takes every character for one cell.
    fn screen(&self) -> String {
        let mut rows = Vec::<Vec<char>>::new();
        let mut row = 0;
        let mut column = 0;
        let written = String::from_utf8_lossy(&self.bytes);
        let mut chars = written.chars();
        while let Some(c) = chars.next() {
            if c != '\x1b' {
                rows.resize(rows.len().max(row + 1), Vec::new());
                let cells = &mut rows[row];
                cells.resize(cells.len().max(column + 1), ' ');
                cells[column] = c;
                column += 1;
                continue;
            }
            let Some(end) = chars.as_str().find(|c: char| c.is_ascii_alphabetic()) else { break };
            let (sequence, rest) = chars.as_str().split_at(end + 1);
            if let Some((y, x)) = sequence.strip_suffix('H').and_then(|place| place[1..].split_once(';')) {
                row = y.parse::<usize>().unwrap() - 1;
                column = x.parse::<usize>().unwrap() - 1;
            } else if sequence.ends_with('J') {
                rows.clear();
            } else if sequence.ends_with('K')
                && let Some(row) = rows.get_mut(row)
            {
                row.clear();
            }
            chars = rest.chars();
        }
        rows.iter().map(|cells| cells.iter().collect::<String>().trim_end().to_owned() + "\n").collect()
    }
}
