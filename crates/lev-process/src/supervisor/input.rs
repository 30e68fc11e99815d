//! A job's standard input, from the supervisor's side.
//!
//! Invariant: each text is written once, although a new daemon sends again all that the last one may have sent.

use std::collections::{HashSet, VecDeque};

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

/// A program that leaves more than this unread is ended.
const MAX_UNREAD_BYTES: usize = 256 << 20;

pub(super) struct ProgramInput {
    /// It is absent once either side has closed it, and for a program that takes no input.
    pipe: Option<pipe::Sender>,
    seen_keys: HashSet<String>,
    unsent: VecDeque<u8>,
    is_closing: bool,
}

impl ProgramInput {
    pub fn new(pipe: Option<pipe::Sender>) -> Self {
        Self { pipe, seen_keys: HashSet::new(), unsent: VecDeque::new(), is_closing: false }
    }

    pub fn queue(&mut self, key: String, text: &str) {
        let is_new = self.seen_keys.insert(key);
        if is_new && !self.is_closing {
            self.unsent.extend(text.as_bytes());
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.unsent.len() > MAX_UNREAD_BYTES
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn close(&mut self) {
        self.is_closing = true;
        self.close_if_done();
    }

    /// Writes as much as the pipe takes. It is safe to cancel.
    pub async fn send_some(&mut self) {
        let (next_bytes, _) = self.unsent.as_slices();
        if let Some(pipe) = &mut self.pipe
            && let Ok(count) = pipe.write(next_bytes).await
        {
            self.unsent.drain(..count);
        } else {
            // The program has closed its input, and what it prints tells why.
            self.unsent.clear();
        }
        self.close_if_done();
    }

    fn close_if_done(&mut self) {
        if self.is_closing && self.unsent.is_empty() {
            self.pipe = None;
        }
    }
}
