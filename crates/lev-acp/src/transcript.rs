//! Sends a run's events as session updates.
//!
//! Invariant: a call that was announced gets a final status before its turn's result.

use std::collections::{BTreeMap, HashMap};

use agent_client_protocol_schema::v1::{self as acp, ContentChunk, SessionUpdate};
use lev_client::{Addition, ReplyText};
use lev_protocol::{CallId, CallKind, CallPreview, CallResult, EventKind, RunId};
use serde_json::Value;

use crate::tool_calls;
use crate::wire::Peer;

/// JSON may spell a byte with six, and this many still fit one line.
const MAX_CHUNK_BYTES: usize = 10_000;

type Chunk = fn(ContentChunk) -> SessionUpdate;

pub(crate) struct Transcript {
    run: RunId,
    peer: Peer,
    text: ReplyText,
    thinking: ReplyText,
    /// Of the last reply's calls, until each is announced.
    arguments: HashMap<CallId, Value>,
    announced: BTreeMap<CallId, CallKind>,
}

impl Transcript {
    pub fn new(run: RunId, peer: Peer) -> Self {
        let (text, thinking, arguments, announced) = Default::default();
        Self { run, peer, text, thinking, arguments, announced }
    }

    async fn send(&self, update: SessionUpdate) {
        self.peer.notify("session/update", acp::SessionNotification::new(self.run.to_string(), update)).await;
    }

    async fn send_text(&self, chunk: Chunk, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(MAX_CHUNK_BYTES));
            self.send(chunk(ContentChunk::new(piece.into()))).await;
            text = rest;
        }
    }

    /// Something that lev itself has to say, as a paragraph of its own.
    pub async fn say(&self, text: &str) {
        self.send_text(SessionUpdate::AgentMessageChunk, &format!("\n\n{text}\n\n")).await;
    }

    pub async fn echo(&self, text: &str) {
        self.send_text(SessionUpdate::UserMessageChunk, text).await;
    }

    async fn add(&self, chunk: Chunk, addition: Addition) {
        match addition {
            Addition::More(text) => self.send_text(chunk, &text).await,
            Addition::Restart(text) => {
                self.send_text(chunk, &format!("\n\n[that was cut off, and starts again]\n\n{text}")).await
            }
        }
    }

    pub async fn show(&mut self, event: &EventKind) {
        match event {
            EventKind::TextDelta(delta) => {
                let addition = self.text.delta(delta);
                self.add(SessionUpdate::AgentMessageChunk, addition).await;
            }
            EventKind::ThinkingDelta(delta) => {
                let addition = self.thinking.delta(delta);
                self.add(SessionUpdate::AgentThoughtChunk, addition).await;
            }
            EventKind::ReplyCompleted { message, attempt, text, thinking, calls, .. } => {
                let additions =
                    (self.thinking.whole(*message, *attempt, thinking), self.text.whole(*message, *attempt, text));
                if !thinking.is_empty() {
                    self.add(SessionUpdate::AgentThoughtChunk, additions.0).await;
                }
                self.add(SessionUpdate::AgentMessageChunk, additions.1).await;
                self.arguments = calls.iter().map(|call| (call.call, call.arguments.clone())).collect();
            }
            // A question is put as text and ends the turn, so it must not leave a call open.
            EventKind::ToolCallProposed { tool, .. } | EventKind::ToolCallFinished { tool, .. }
                if tool.starts_with("ask_user_") => {}
            EventKind::ToolCallProposed { call, preview, .. } => self.announce(*call, preview).await,
            EventKind::ToolCallStarted { call, .. } => {
                self.send(SessionUpdate::ToolCallUpdate(tool_calls::started(*call))).await
            }
            EventKind::ToolCallFinished { call, tool, result } => {
                if !self.announced.contains_key(call) {
                    self.announce(*call, &CallPreview { title: tool.clone(), ..CallPreview::default() }).await;
                }
                self.finish(*call, result).await;
            }
            EventKind::ContextUsed { used_tokens, window_tokens } => {
                self.send(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(*used_tokens, *window_tokens))).await;
            }
            EventKind::Notice { text } => self.say(text).await,
            EventKind::Spawned { .. }
            | EventKind::StatusChanged { .. }
            | EventKind::StageEntered { .. }
            | EventKind::ModelChosen { .. }
            | EventKind::MessageQueued { .. }
            | EventKind::MessageDelivered { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::ReplyAbandoned { .. }
            | EventKind::TokensUsed { .. }
            | EventKind::ToolCallOutput { .. }
            | EventKind::InteractionOpened { .. }
            | EventKind::InteractionSettled { .. }
            | EventKind::Completed { .. }
            | EventKind::Unknown => {}
        }
    }

    async fn announce(&mut self, call: CallId, preview: &CallPreview) {
        self.announced.insert(call, preview.kind);
        let arguments = self.arguments.remove(&call);
        self.send(SessionUpdate::ToolCall(tool_calls::proposed(call, preview, arguments))).await;
    }

    async fn finish(&mut self, call: CallId, result: &CallResult) {
        let kind = self.announced.remove(&call).unwrap_or_default();
        self.send(SessionUpdate::ToolCallUpdate(tool_calls::finished(call, kind, result))).await;
    }

    /// For a turn that ends here without the daemon's word on its calls.
    pub async fn fail_open_calls(&mut self, why: &str) {
        while let Some((&call, _)) = self.announced.first_key_value() {
            self.finish(call, &CallResult::failed(why)).await;
        }
    }
}
