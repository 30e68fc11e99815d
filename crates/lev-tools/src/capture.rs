//! Collects a result of any size in bounded memory.
//!
//! Invariant: when anything is left out, the text says how much and where the rest is. Neither holds a secret.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use lev_process::OutputPiece;
use lev_protocol::{CallResult, CallStatus};

use crate::PreparedCall;
use crate::secrets::{Masker, Secrets};
use lev_protocol::terminal_text::TerminalText;

/// The most of one result that is kept in the run's folder.
const MAX_KEPT_BYTES: usize = 4 << 20;

/// The text of one result as it is being made. It masks secrets, and cuts the middle out of a text that is too long.
pub struct Capture {
    masker: Masker,
    /// For a command's output. It is masked again afterwards, since a colour code may have split a secret.
    terminal: Option<(TerminalText, Masker)>,
    max_bytes: usize,
    /// It holds everything until there is too much, and from then on the head and at least
    /// half of `max_bytes` of the tail.
    bytes: Vec<u8>,
    total_bytes: usize,
    path: PathBuf,
    overflow: Overflow,
}

/// The state of the file that keeps the whole of a long result.
enum Overflow {
    /// The result fits so far.
    NotNeeded,
    Open(File),
    Failed(io::Error),
}

impl Capture {
    /// A result over `max_bytes` is kept whole at `path`.
    pub fn new(max_bytes: usize, path: PathBuf, secrets: Secrets) -> Self {
        Self {
            masker: Masker::new(secrets),
            terminal: None,
            max_bytes,
            bytes: Vec::new(),
            total_bytes: 0,
            path,
            overflow: Overflow::NotNeeded,
        }
    }

    /// The capture for the result of this call.
    pub fn of(prepared: &PreparedCall) -> Self {
        Self::new(
            prepared.max_result_bytes,
            prepared.workspace.result_file(prepared.clearance.call.id),
            prepared.secrets.clone(),
        )
    }

    /// The capture for the output of this call's command. A model gets it as a terminal would leave it, and a script or
    /// a seed as it is.
    pub(crate) fn of_command(prepared: &PreparedCall, terminal: TerminalText) -> Self {
        let mut capture = Self::of(prepared);
        if prepared.job.is_some() {
            capture.terminal = Some((terminal, Masker::new(prepared.secrets.clone())));
        }
        capture
    }

    /// The capture for the output of a command that is no call's, as a terminal would leave it.
    pub(crate) fn of_terminal(max_bytes: usize, path: PathBuf, secrets: Secrets) -> Self {
        let terminal = Some((TerminalText::default(), Masker::new(secrets.clone())));
        Self { terminal, ..Self::new(max_bytes, path, secrets) }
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

    /// Adds a text that starts on a new line.
    pub(crate) fn line(&mut self, text: &str) {
        if self.bytes.last().is_some_and(|last| *last != b'\n') {
            self.push(b"\n");
        }
        self.push(text.as_bytes());
    }

    /// Adds a piece that does not end in the middle of a secret.
    pub(crate) fn push(&mut self, more: &[u8]) {
        self.stream(more);
        self.end_stream();
    }

    /// Adds a piece of a stream, and returns what may be shown of it by now.
    pub(crate) fn stream(&mut self, more: &[u8]) -> Vec<u8> {
        let masked = self.masker.push(more);
        self.take(&masked);
        masked
    }

    /// The same for a piece of a job's output, of which a stretch may be gone.
    pub(crate) fn stream_piece(&mut self, piece: &OutputPiece) -> Vec<u8> {
        match piece {
            OutputPiece::Bytes(bytes) => self.stream(bytes),
            // Such a stretch lies in the middle of a result that is cut anyway.
            OutputPiece::Dropped(count) if self.total_bytes >= MAX_KEPT_BYTES => {
                self.total_bytes += *count as usize;
                Vec::new()
            }
            OutputPiece::Dropped(count) => self.stream(format!("\n[{count} bytes were not kept]\n").as_bytes()),
        }
    }

    /// How much of a stream is not in the result yet, because it may be the start of a secret.
    pub(crate) fn held_back_bytes(&self) -> u64 {
        self.masker.held_back_bytes() as u64
    }

    /// Returns what had been held back of a stream.
    pub(crate) fn end_stream(&mut self) -> Vec<u8> {
        let rest = self.masker.flush();
        self.take(&rest);
        rest
    }

    fn take(&mut self, masked: &[u8]) {
        match &mut self.terminal {
            Some((terminal, masker)) => {
                let settled = masker.push(&terminal.push(masked));
                self.keep(&settled);
            }
            None => self.keep(masked),
        }
    }

    fn keep(&mut self, more: &[u8]) {
        if matches!(self.overflow, Overflow::NotNeeded) && self.total_bytes + more.len() > self.max_bytes {
            self.overflow = self.create_file().map_or_else(Overflow::Failed, Overflow::Open);
        }
        if let Overflow::Open(file) = &mut self.overflow {
            let room = MAX_KEPT_BYTES.saturating_sub(self.total_bytes);
            if let Err(error) = file.write_all(&more[..more.len().min(room)]) {
                self.overflow = Overflow::Failed(error);
            }
        }

        self.total_bytes += more.len();
        self.bytes.extend_from_slice(more);
        if self.bytes.len() > 2 * self.max_bytes {
            let half = self.max_bytes / 2;
            self.bytes.drain(half..self.bytes.len() - half);
        }
    }

    /// Creates the overflow file, with all that has been kept so far.
    fn create_file(&self) -> io::Result<File> {
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        let mut file = File::create(&self.path)?;
        file.write_all(&self.bytes)?;
        Ok(file)
    }

    pub(crate) fn finish(mut self) -> String {
        if let Some((terminal, mut masker)) = self.terminal.take() {
            self.keep(&masker.push(&terminal.finish()));
            self.keep(&masker.flush());
        }
        let path = self.path.display();
        let rest = match &self.overflow {
            Overflow::NotNeeded => return String::from_utf8_lossy(&self.bytes).into_owned(),
            Overflow::Open(_) if self.total_bytes > MAX_KEPT_BYTES => format!("the first 4 MiB are in {path}"),
            Overflow::Open(_) => format!("all of it is in {path}"),
            Overflow::Failed(error) => format!("they could not be kept: {error}"),
        };
        let half = self.max_bytes / 2;
        let head = &self.bytes[..half];
        let tail = &self.bytes[self.bytes.len() - half..];
        format!(
            "{}\n[{} bytes were cut here, from line {}; {rest}]\n{}",
            String::from_utf8_lossy(head).trim_end_matches('\u{fffd}'),
            self.total_bytes - 2 * half,
            head.split(|byte| *byte == b'\n').count(),
            String::from_utf8_lossy(tail).trim_start_matches('\u{fffd}'),
        )
    }
}
