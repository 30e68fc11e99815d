//! Sends a session's updates in the form that its host can read.

use std::borrow::Cow;

use agent_client_protocol_schema::v1::{self as acp, ContentChunk, SessionUpdate};
use lev_protocol::RunId;
use lev_protocol::text::inert;
use serde_json::json;
use tokio::time::Instant;

use crate::host::Host;
use crate::wire::Peer;
use crate::wording::sentence;

/// JSON may spell a byte with six, and this many still fit one line.
const MAX_CHUNK_BYTES: usize = 10_000;

/// Whose text a chunk holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChunkKind {
    User,
    Agent,
    Thought,
}

/// Text that is held back until its line ends.
struct UnfinishedLine {
    kind: ChunkKind,
    text: String,
}

/// Sends the `session/update` notifications of one session.
pub(crate) struct UpdateSender {
    run: RunId,
    peer: Peer,
    /// Gas City starts a line with each chunk and at each newline, so it gets whole lines without the last line end.
    whole_lines: bool,
    /// Early Gas City reads text only from `params.content`.
    copies_text: bool,
    unfinished_line: Option<UnfinishedLine>,
    /// Nothing is sent, as while a resumed session reads its past.
    pub is_muted: bool,
    pub last_sent: Instant,
}

impl UpdateSender {
    pub fn new(run: RunId, peer: Peer, host: &Host) -> Self {
        let whole_lines = host.is_gas_city();
        let copies_text = host.is_early;
        Self { run, peer, whole_lines, copies_text, unfinished_line: None, is_muted: false, last_sent: Instant::now() }
    }

    pub async fn update(&mut self, update: SessionUpdate) {
        self.update_with_line(update, None).await;
    }

    /// Sends an update, for which `line` stands in a host that reads only text.
    pub async fn update_with_line(&mut self, update: SessionUpdate, line: Option<&str>) {
        self.flush().await;
        self.send(update, line).await;
    }

    /// Sends an update that is no part of the transcript. It leaves a line that is being written unbroken.
    pub async fn update_aside(&mut self, update: SessionUpdate) {
        self.send(update, None).await;
    }

    /// Shows that the agent is alive.
    pub async fn heartbeat(&mut self) {
        let now = crate::listing::timestamp(chrono::Utc::now().timestamp());
        self.update_aside(SessionUpdate::SessionInfoUpdate(acp::SessionInfoUpdate::new().updated_at(now))).await;
    }

    async fn send(&mut self, update: SessionUpdate, text: Option<&str>) {
        self.last_sent = Instant::now();
        if self.is_muted {
            return;
        }
        let mut params = json!(acp::SessionNotification::new(self.run.to_string(), update));
        if self.copies_text
            && let Some(text) = text
        {
            params["content"] = json!([{ "type": "text", "text": text }]);
        }
        self.peer.notify("session/update", params).await;
    }

    /// Sends text that continues what was sent before.
    pub async fn text(&mut self, kind: ChunkKind, text: &str) {
        if text.is_empty() {
            return;
        }
        if !self.whole_lines {
            self.send_chunks(kind, text).await;
            return;
        }
        if self.unfinished_line.as_ref().is_some_and(|line| line.kind != kind) {
            self.flush().await;
        }
        let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |last| last + 1));
        if !lines.is_empty() {
            self.hold_back(kind, lines);
            self.flush().await;
        }
        if !rest.is_empty() {
            self.hold_back(kind, rest);
        }
    }

    fn hold_back(&mut self, kind: ChunkKind, text: &str) {
        let line = self.unfinished_line.get_or_insert(UnfinishedLine { kind, text: String::new() });
        line.text.push_str(text);
    }

    /// Sends something that lev itself has to say, as a paragraph of its own.
    pub async fn say(&mut self, text: &str) {
        self.flush().await;
        let gap = if self.whole_lines { "" } else { "\n\n" };
        self.send_chunks(ChunkKind::Agent, &format!("{gap}{text}\n{gap}")).await;
    }

    pub async fn say_error(&mut self, message: &str) {
        self.say(&format!("Error: {}", sentence(message))).await;
    }

    /// Sends the text that has been held back.
    pub async fn flush(&mut self) {
        if let Some(line) = self.unfinished_line.take() {
            self.send_chunks(line.kind, &line.text).await;
        }
    }

    async fn send_chunks(&mut self, kind: ChunkKind, text: &str) {
        // Gas City prints its lines to a terminal.
        let text =
            if self.whole_lines { Cow::Owned(inert(&text.replace("\r\n", "\n")).into_owned()) } else { text.into() };
        let mut text = &*text;
        let max_bytes = if self.copies_text { MAX_CHUNK_BYTES / 2 } else { MAX_CHUNK_BYTES };
        while !text.is_empty() {
            let (piece, rest) = text.split_at(chunk_end(text, max_bytes));
            let piece = match piece.strip_suffix('\n') {
                // Gas City drops an empty chunk.
                Some("") if self.whole_lines => " ",
                Some(lines) if self.whole_lines => lines,
                Some(_) | None => piece,
            };
            let chunk = ContentChunk::new(piece.into());
            match kind {
                ChunkKind::User => self.send(SessionUpdate::UserMessageChunk(chunk), None).await,
                ChunkKind::Agent => self.send(SessionUpdate::AgentMessageChunk(chunk), Some(piece)).await,
                ChunkKind::Thought => self.send(SessionUpdate::AgentThoughtChunk(chunk), None).await,
            }
            text = rest;
        }
    }
}

/// Where the first chunk of `text` ends. Text that is too long is cut after a line, if one ends within the limit.
fn chunk_end(text: &str, max_bytes: usize) -> usize {
    if text.len() <= max_bytes {
        return text.len();
    }
    let limit = text.floor_char_boundary(max_bytes);
    text[..limit].rfind('\n').map_or(limit, |last| last + 1)
}
