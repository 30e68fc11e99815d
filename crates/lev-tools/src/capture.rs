//! Collects a result of any size in bounded memory.
//!
//! Invariant: when anything is left out, the text says how much and where the rest is. Neither holds a secret.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use lev_protocol::{CallResult, CallStatus};

use crate::PreparedCall;
use crate::secrets::{Masker, Secrets};

/// The most of one result that is kept in the run's folder.
const MAX_KEPT_BYTES: usize = 4 << 20;

pub struct Capture {
    masker: Masker,
    max_bytes: usize,
    /// Everything, until there is too much. Then the head, and after it at least half of `max_bytes` of the tail.
    bytes: Vec<u8>,
    total_bytes: usize,
    path: PathBuf,
    file: Option<std::io::Result<File>>,
}

impl Capture {
    /// A result over `max_bytes` is kept whole at `path`.
    pub fn new(max_bytes: usize, path: PathBuf, secrets: Secrets) -> Self {
        Self { masker: Masker::new(secrets), max_bytes, bytes: Vec::new(), total_bytes: 0, path, file: None }
    }

    pub fn of(prepared: &PreparedCall) -> Self {
        Self::new(
            prepared.max_result_bytes,
            prepared.workspace.result_file(prepared.clearance.call.id),
            prepared.secrets.clone(),
        )
    }

    /// The call's result, for a text that is already whole.
    pub(crate) async fn result(prepared: &PreparedCall, status: CallStatus, text: String) -> CallResult {
        let mut capture = Self::of(prepared);
        let cut = crate::blocking(move || {
            capture.push(text.as_bytes());
            CallResult::new(status, capture.finish())
        });
        cut.await.unwrap_or_else(|| CallResult::new(CallStatus::OutcomeUnknown, "the tool broke down"))
    }

    pub(crate) fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// How much more it takes before anything is cut.
    pub(crate) fn room(&self) -> usize {
        self.max_bytes.saturating_sub(self.total_bytes)
    }

    pub(crate) fn line(&mut self, text: &str) {
        if self.bytes.last().is_some_and(|last| *last != b'\n') {
            self.push(b"\n");
        }
        self.push(text.as_bytes());
    }

    /// Adds a piece that parts no secret.
    pub(crate) fn push(&mut self, more: &[u8]) {
        self.stream(more);
        self.end_stream();
    }

    /// Adds a piece of a stream, and returns what may be shown of it by now.
    pub(crate) fn stream(&mut self, more: &[u8]) -> Vec<u8> {
        let masked = self.masker.push(more);
        self.keep(&masked);
        masked
    }

    /// Returns what had been held back of a stream.
    pub(crate) fn end_stream(&mut self) -> Vec<u8> {
        let rest = self.masker.flush();
        self.keep(&rest);
        rest
    }

    fn keep(&mut self, more: &[u8]) {
        if self.file.is_none() && self.total_bytes + more.len() > self.max_bytes {
            let folder = self.path.parent().map_or(Ok(()), std::fs::create_dir_all);
            let file = folder.and_then(|()| File::create(&self.path));
            self.file = Some(file.and_then(|mut file| file.write_all(&self.bytes).map(|()| file)));
        }
        if let Some(Ok(file)) = &mut self.file {
            let room = MAX_KEPT_BYTES.saturating_sub(self.total_bytes);
            if let Err(error) = file.write_all(&more[..more.len().min(room)]) {
                self.file = Some(Err(error));
            }
        }
        self.total_bytes += more.len();
        self.bytes.extend_from_slice(more);
        if self.bytes.len() > 2 * self.max_bytes {
            let half = self.max_bytes / 2;
            self.bytes.drain(half..self.bytes.len() - half);
        }
    }

    pub(crate) fn finish(self) -> String {
        let Some(file) = self.file else { return String::from_utf8_lossy(&self.bytes).into_owned() };
        let half = self.max_bytes / 2;
        let rest = match file {
            Ok(_) if self.total_bytes > MAX_KEPT_BYTES => format!("the first 4 MiB are in {}", self.path.display()),
            Ok(_) => format!("all of it is in {}", self.path.display()),
            Err(error) => format!("they could not be kept: {error}"),
        };
        let (head, tail) = (&self.bytes[..half], &self.bytes[self.bytes.len() - half..]);
        format!(
            "{}\n[{} bytes were cut here, from line {}; {rest}]\n{}",
            String::from_utf8_lossy(head).trim_end_matches('\u{fffd}'),
            self.total_bytes - 2 * half,
            head.split(|byte| *byte == b'\n').count(),
            String::from_utf8_lossy(tail).trim_start_matches('\u{fffd}'),
        )
    }
}
