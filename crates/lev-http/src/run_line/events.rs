//! Writes a thread as the run line's events.

use lev_client::transcript::Voice;
use lev_listener::EventSink;
use lev_protocol::{InteractionKind, Usage};
use serde_json::{Value, json};

use super::{pending_approvals, pending_calls, status, tokens};
use crate::session::{OnRequest, StreamStop, ThreadSession};
use crate::thread_update::{ThreadUpdate, TurnEnd};

/// Streams a turn until it is over, with whatever a late steering message adds to it.
pub async fn stream_turn(mut session: ThreadSession, mut sink: EventSink) {
    let mut writer = RunLineWriter::default();
    let write_update =
        |session: &ThreadSession, sink: &mut EventSink, update| writer.write_update(session, sink, update);
    match session.stream_turn(&mut sink, OnRequest::Continue, write_update).await {
        StreamStop::Ended(end) => writer.write_update(&session, &mut sink, ThreadUpdate::TurnEnded(end)),
        StreamStop::Asking(_) => unreachable!("this stream does not stop to ask"),
    }
}

/// Streams the state so far, and then every turn until the client leaves.
pub async fn stream_thread(mut session: ThreadSession, mut sink: EventSink) {
    let history = &session.history;
    sink.data(json!({
        "type": "MESSAGES_SNAPSHOT", "threadId": session.thread.id, "status": status(history),
        "lastRunInterruptedAt": history.interrupted_at_ms, "messages": history.messages_json(),
        "pendingToolCalls": pending_calls(history), "pendingApprovals": pending_approvals(&session),
    }));
    let mut writer = RunLineWriter::default();
    loop {
        sink.flush().await;
        match session.next_updates().await {
            Ok(updates) => {
                for update in updates {
                    writer.write_update(&session, &mut sink, update);
                }
            }
            Err(refusal) => {
                writer.write_update(&session, &mut sink, ThreadUpdate::TurnEnded(refusal.into()));
                return;
            }
        }
    }
}

fn run_event(session: &ThreadSession, kind: &str) -> Value {
    json!({"type": kind, "threadId": session.thread.id, "runId": session.thread.run_id()})
}

fn usage(session: &ThreadSession) -> Value {
    let history = &session.history;
    let usage = match history.turns.last() {
        Some(turn) => tokens(turn.usage, turn.model_calls),
        None => tokens(Usage::default(), 0),
    };
    json!({
        "type": "RUN_USAGE", "usage": usage,
        "contextTokens": history.context_tokens, "contextWindow": history.window_tokens,
    })
}

fn ending(session: &ThreadSession, end: TurnEnd) -> Value {
    let outcome = match end {
        TurnEnd::Done => "success",
        TurnEnd::Cancelled => "cancelled",
        TurnEnd::Failed { code, message } => return json!({"type": "RUN_ERROR", "code": code, "message": message}),
    };
    let mut finished = run_event(session, "RUN_FINISHED");
    finished["outcome"] = json!({"type": outcome});
    finished
}

/// Writes a thread's updates as the run line's events, with a start and an end around each text message.
#[derive(Default)]
struct RunLineWriter {
    /// The text message that has started and not ended.
    open: Option<String>,
}

impl RunLineWriter {
    fn close(&mut self, sink: &mut EventSink) {
        if let Some(id) = self.open.take() {
            sink.data(json!({"type": "TEXT_MESSAGE_END", "messageId": id}));
        }
    }

    fn write_update(&mut self, session: &ThreadSession, sink: &mut EventSink, update: ThreadUpdate) {
        let event = match update {
            ThreadUpdate::TurnStarted => run_event(session, "RUN_STARTED"),
            ThreadUpdate::Text { voice: Voice::Thinking, text, .. } => {
                json!({"type": "THINKING_CONTENT", "delta": text})
            }
            ThreadUpdate::Text { voice: Voice::Text, id, text } => {
                if self.open.as_ref() != Some(&id) {
                    self.close(sink);
                    sink.data(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}));
                    self.open = Some(id.clone());
                }
                json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text})
            }
            ThreadUpdate::TextVoided { voice: Voice::Thinking, .. } => return,
            ThreadUpdate::TextVoided { voice: Voice::Text, id } => {
                json!({"type": "TEXT_MESSAGE_VOID", "messageId": id})
            }
            ThreadUpdate::TextEnded => {
                self.close(sink);
                return;
            }
            ThreadUpdate::Call { id, tool, arguments, is_client_tool: true, .. } => json!({
                "type": "CUSTOM_TOOL_CALL", "toolCallId": id, "toolName": tool, "arguments": arguments.to_string(),
            }),
            ThreadUpdate::Call { id, tool, arguments, .. } => {
                sink.data(json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolName": tool}));
                sink.data(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}));
                json!({"type": "TOOL_CALL_END", "toolCallId": id})
            }
            ThreadUpdate::Result { id, tool, text, is_error } => json!({
                "type": "TOOL_CALL_RESULT", "toolCallId": id, "toolName": tool, "result": text, "isError": is_error,
            }),
            ThreadUpdate::RequestOpened(request) if request.kind == InteractionKind::ClientTool => return,
            ThreadUpdate::RequestOpened(request) => {
                json!({"type": "APPROVAL_REQUIRED", "approval": session.approval_of(&request)})
            }
            ThreadUpdate::MessageDelivered(message) => {
                json!({"type": "QUEUED_MESSAGE_DELIVERED", "messageId": session.history.message_id(message)})
            }
            ThreadUpdate::UsageChanged => usage(session),
            ThreadUpdate::TurnEnded(end) => {
                self.close(sink);
                ending(session, end)
            }
        };
        sink.data(event);
    }
}
