//! Keeps the end of what a program writes to standard error.

use std::io::{ErrorKind, PipeReader, Read};
use std::sync::mpsc;
use std::time::Duration;

/// Enough to tell why a program has failed.
pub(super) const KEPT_BYTES: usize = 2048;

/// How long the end of the stream is waited for. A process that has escaped could keep it open for ever.
const END_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads a program's standard error on a thread, so that the program never waits for a reader.
pub(super) struct ErrorTail(mpsc::Receiver<String>);

impl ErrorTail {
    pub fn follow(source: PipeReader, kept_bytes: usize) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(read_tail(source, kept_bytes)));
        Self(receiver)
    }

    pub fn finish(self) -> String {
        self.0.recv_timeout(END_TIMEOUT).unwrap_or_default()
    }
}

/// The last words of a stream. A word that is cut is left out, because the rest of a secret would not be masked.
pub(super) fn read_tail(mut source: impl Read, kept_bytes: usize) -> String {
    let mut tail = Vec::new();
    let mut piece = [0; 8192];
    loop {
        match source.read(&mut piece) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            Ok(count) => {
                tail.extend_from_slice(&piece[..count]);
                tail.drain(..tail.len().saturating_sub(kept_bytes));
            }
        }
    }
    if tail.len() == kept_bytes
        && let Some(first_space) = tail.iter().position(u8::is_ascii_whitespace)
    {
        tail.drain(..first_space);
    }
    String::from_utf8_lossy(&tail).trim().to_owned()
}
