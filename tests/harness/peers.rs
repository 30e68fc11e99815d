//! The other ends of lev's interfaces: a script on the socket, and a terminal.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::pty::{self, OpenptFlags};
use serde_json::Value;

use super::{DEADLINE, Process};

pub struct Control(BufReader<UnixStream>);

impl Control {
    pub fn connect(home: &Path) -> Option<Self> {
        let stream = UnixStream::connect(home.join("control.sock").canonicalize().ok()?).ok()?;
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Some(Self(BufReader::new(stream)))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.get_mut().write_all(bytes);
    }

    pub fn stop_sending(&mut self) {
        self.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    }

    /// `None` when the daemon has gone.
    #[track_caller]
    pub fn frame(&mut self) -> Option<Value> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("waited in vain for the daemon"),
            _ => serde_json::from_str(&line).ok(),
        }
    }

    #[track_caller]
    pub fn ask(&mut self, request: &Value) -> Option<Value> {
        self.write(format!("{request}\n").as_bytes());
        self.frame()
    }

    #[track_caller]
    pub fn ok(&mut self, request: Value) -> Value {
        let reply = self.ask(&request).expect("the daemon went away");
        assert!(reply["error"].is_null(), "{reply}");
        reply["ok"].clone()
    }

    #[track_caller]
    pub fn error_code(&mut self, request: Value) -> Value {
        self.ask(&request).expect("the daemon went away")["error"]["code"].clone()
    }

    /// The events up to and including the next of this type.
    #[track_caller]
    pub fn events_through(&mut self, kind: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["type"] != kind) {
            events.extend(self.frame().expect("the daemon went away").get("event").cloned());
        }
        events
    }

    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        self.events_through(kind).pop().unwrap()
    }
}

/// A process and what it has printed.
pub struct Screen {
    pub process: Process,
    pub text: String,
    /// Where the last thing that was waited for ends.
    read_to: usize,
    bytes: Vec<u8>,
    output: Receiver<Vec<u8>>,
    keys: Option<File>,
}

impl Screen {
    pub fn piped(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = child.stdout.take().unwrap();
        Self::reading(Process(child), output, None)
    }

    pub fn terminal(mut command: Command) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let slave =
            rustix::fs::open(pty::ptsname(&master, Vec::new()).unwrap(), flags, rustix::fs::Mode::empty()).unwrap();
        let end = || slave.try_clone().unwrap();
        let child = command.env("NO_COLOR", "1").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let master = File::from(master);
        Self::reading(Process(child), master.try_clone().unwrap(), Some(master))
    }

    fn reading(process: Process, mut source: impl Read + Send + 'static, keys: Option<File>) -> Self {
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        Self { process, text: String::new(), read_to: 0, bytes: Vec::new(), output, keys }
    }

    /// Waits for `words`, after whatever was waited for before.
    #[track_caller]
    pub fn expect(&mut self, words: &str) {
        while !self.text[self.read_to..].contains(words) {
            let more = self.output.recv_timeout(DEADLINE).unwrap_or_else(|_| panic!("no `{words}` in:\n{}", self.text));
            self.bytes.extend(more);
            self.text = String::from_utf8_lossy(&self.bytes).replace("\r\n", "\n");
        }
        self.read_to += self.text[self.read_to..].find(words).unwrap() + words.len();
    }

    /// What a terminal shows after all that has been read, and not the lines that it has redrawn.
    pub fn picture(&self) -> String {
        let size = std::num::NonZero::new(200).unwrap();
        let mut terminal = vt100::Parser::new(size, size, 0);
        // The emulator lacks the control that goes down a line, and a bare line feed does the same.
        terminal.process(String::from_utf8_lossy(&self.bytes).replace("\x1bD", "\n").as_bytes());
        let screen = terminal.screen().contents();
        let (_, column) = terminal.screen().cursor_position();
        if column == 0 { screen + "\n" } else { screen }
    }

    pub fn echoes(&self) -> bool {
        let modes = rustix::termios::tcgetattr(self.keys.as_ref().unwrap()).unwrap().local_modes;
        modes.contains(rustix::termios::LocalModes::ECHO)
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// The id in the first line of `lev run`.
    pub fn run_id(&mut self) -> String {
        self.expect("spawned ");
        let start = self.read_to;
        self.expect("\n");
        self.text[start..self.read_to].trim().to_owned()
    }
}
