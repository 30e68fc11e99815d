//! Reads the lines that the user types, on a thread of its own.

use std::io::BufRead;

use tokio::sync::mpsc;

use super::request;

/// When it is full the terminal is not read.
const QUEUED_LINES: usize = 16;

pub struct TypedLine {
    pub text: String,
    /// It comes with a line that asks for an editor.
    pub pause: Option<ReadingPause>,
}

/// While this lives the terminal is not read, so that an editor can have it.
pub struct ReadingPause {
    _resumes_when_dropped: std::sync::mpsc::Sender<()>,
}

/// The lines of standard input.
pub struct Keyboard {
    lines: mpsc::Receiver<TypedLine>,
}

impl Keyboard {
    pub fn listen() -> Self {
        let (sender, lines) = mpsc::channel(QUEUED_LINES);
        std::thread::spawn(move || read_lines(&sender));
        Self { lines }
    }

    /// Returns `None` at the end of the input. Safe to cancel.
    pub async fn next_line(&mut self) -> Option<TypedLine> {
        self.lines.recv().await
    }

    /// A line that has been typed already.
    pub fn waiting_line(&mut self) -> Option<TypedLine> {
        self.lines.try_recv().ok()
    }
}

fn read_lines(lines: &mpsc::Sender<TypedLine>) {
    for bytes in std::io::stdin().lock().split(b'\n').map_while(Result::ok) {
        let mut line = TypedLine { text: String::from_utf8_lossy(&bytes).into_owned(), pause: None };
        let mut resumed = None;
        if request::asks_for_editor(&line.text) {
            let (sender, receiver) = std::sync::mpsc::channel();
            line.pause = Some(ReadingPause { _resumes_when_dropped: sender });
            resumed = Some(receiver);
        }
        if lines.blocking_send(line).is_err() {
            return;
        }
        if let Some(resumed) = resumed {
            let _ = resumed.recv();
        }
    }
}
