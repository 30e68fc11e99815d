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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChunkKind {
    User,
    Agent,
    Thought,
}

pub(crate) struct UpdateSender {
    run: RunId,
    peer: Peer,
    /// Gas City starts a line with each chunk and at each newline, so it gets whole lines without the last line end.
    whole_lines: bool,
    /// Early Gas City reads text only from `params.content`.
    copies_text: bool,
    unfinished_line: Option<(ChunkKind, String)>,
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

    /// `line` stands for the update in a host that reads only text.
    pub async fn update_with_line(&mut self, update: SessionUpdate, line: Option<&str>) {
        self.flush().await;
        self.send(update, line).await;
    }

    /// For an update that is no part of the transcript. It leaves a line that is being written unbroken.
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
        if let Some(text) = text.filter(|_| self.copies_text) {
            params["content"] = json!([{ "type": "text", "text": text }]);
        }
        self.peer.notify("session/update", params).await;
    }

    pub async fn text(&mut self, kind: ChunkKind, text: &str) {
        if !self.whole_lines || text.is_empty() {
            return self.chunks(kind, text).await;
        }
        if self.unfinished_line.as_ref().is_some_and(|(speaking, _)| *speaking != kind) {
            self.flush().await;
        }
        let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |last| last + 1));
        for (part, is_whole) in [(lines, true), (rest, false)].into_iter().filter(|(part, _)| !part.is_empty()) {
            self.unfinished_line.get_or_insert((kind, String::new())).1.push_str(part);
            if is_whole {
                self.flush().await;
            }
        }
    }

    /// Something that lev itself has to say, as a paragraph of its own.
    pub async fn say(&mut self, text: &str) {
        self.flush().await;
        let gap = if self.whole_lines { "" } else { "\n\n" };
        self.chunks(ChunkKind::Agent, &format!("{gap}{text}\n{gap}")).await;
    }

    pub async fn say_error(&mut self, message: &str) {
        self.say(&format!("Error: {}", sentence(message))).await;
    }

    pub async fn flush(&mut self) {
        if let Some((kind, line)) = self.unfinished_line.take() {
            self.chunks(kind, &line).await;
        }
    }

    async fn chunks(&mut self, kind: ChunkKind, text: &str) {
        // Gas City prints its lines to a terminal.
        let text =
            if self.whole_lines { Cow::Owned(inert(&text.replace("\r\n", "\n")).into_owned()) } else { text.into() };
        let mut text = &*text;
        let max_bytes = if self.copies_text { MAX_CHUNK_BYTES / 2 } else { MAX_CHUNK_BYTES };
        while !text.is_empty() {
            let fits = text.floor_char_boundary(max_bytes);
            let line_end = text[..fits].rfind('\n').filter(|_| fits < text.len());
            let (piece, rest) = text.split_at(line_end.map_or(fits, |last| last + 1));
            let piece = match piece.strip_suffix('\n') {
                // Gas City drops an empty chunk.
                Some("") if self.whole_lines => " ",
                Some(lines) if self.whole_lines => lines,
                Some(_) | None => piece,
            };
            let chunk = ContentChunk::new(piece.into());
            let update = match kind {
                ChunkKind::User => SessionUpdate::UserMessageChunk(chunk),
                ChunkKind::Agent => SessionUpdate::AgentMessageChunk(chunk),
                ChunkKind::Thought => SessionUpdate::AgentThoughtChunk(chunk),
            };
            self.send(update, Some(piece).filter(|_| kind == ChunkKind::Agent)).await;
            text = rest;
        }
    }
}
