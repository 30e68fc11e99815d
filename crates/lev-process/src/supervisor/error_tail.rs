//! Keeps the end of what a program writes to standard error.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

/// Enough to tell why a program has failed.
pub(super) const KEPT_BYTES: usize = 2048;

/// Reads a program's standard error on a thread, so that the program never waits for a reader.
pub(super) struct ErrorTail {
    socket: UnixStream,
    reader: JoinHandle<String>,
}

impl ErrorTail {
    pub fn follow(socket: UnixStream, kept_bytes: usize) -> io::Result<Self> {
        let source = socket.try_clone()?;
        Ok(Self { socket, reader: std::thread::spawn(move || read_tail(source, kept_bytes)) })
    }

    pub fn finish(self) -> String {
        // What was written can still be read, and a process that escaped cannot keep the reader waiting.
        let _ = self.socket.shutdown(Shutdown::Read);
        self.reader.join().unwrap_or_default()
    }
}

/// The last words of a stream. A word that is cut is left out, because the rest of a secret would not be masked.
pub(super) fn read_tail(mut source: UnixStream, kept_bytes: usize) -> String {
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
