//! Words a thread as the run line's events.

use lev_client::transcript::Voice;
use lev_protocol::InteractionKind;
use serde_json::{Value, json};

use super::{pending_approvals, pending_calls, status, tokens};
use crate::session::{Session, Stop};
use crate::sse::Sink;
use crate::thread_update::{End, ThreadUpdate};

/// Until the turn is over, with any that a late steering message adds to it.
pub async fn tell_turn(mut session: Session, mut sink: Sink) {
    let mut writer = Writer::default();
    match session.tell_turn(&mut sink, false, |session, sink, update| writer.word(session, sink, update)).await {
        Stop::Ended(end) => writer.word(&session, &mut sink, ThreadUpdate::TurnEnded(end)),
        Stop::Asking(_) => unreachable!("this stream does not stop to ask"),
    }
}

/// The state so far, and then every turn until the client leaves.
pub async fn tell_thread(mut session: Session, mut sink: Sink) {
    let history = &session.history;
    sink.data(json!({
        "type": "MESSAGES_SNAPSHOT", "threadId": session.thread.id, "status": status(history),
        "lastRunInterruptedAt": history.interrupted_at_ms, "messages": history.transcript(),
        "pendingToolCalls": pending_calls(history), "pendingApprovals": pending_approvals(&session),
    }));
    let mut writer = Writer::default();
    loop {
        sink.flush().await;
        match session.next_updates().await {
            Ok(updates) => updates.into_iter().for_each(|update| writer.word(&session, &mut sink, update)),
            Err(refusal) => return writer.word(&session, &mut sink, ThreadUpdate::TurnEnded(refusal.into())),
        }
    }
}

fn about_run(session: &Session, kind: &str) -> Value {
    json!({"type": kind, "threadId": session.thread.id, "runId": session.thread.run_id()})
}

fn usage(session: &Session) -> Value {
    let history = &session.history;
    let (usage, model_calls) = history.turns.last().map(|turn| (turn.usage, turn.model_calls)).unwrap_or_default();
    json!({
        "type": "RUN_USAGE", "usage": tokens(usage, model_calls),
        "contextTokens": history.context_tokens, "contextWindow": history.window_tokens,
    })
}

fn ending(session: &Session, end: End) -> Value {
    let outcome = match end {
        End::Done => "success",
        End::Cancelled => "cancelled",
        End::Failed { code, message } => return json!({"type": "RUN_ERROR", "code": code, "message": message}),
    };
    let mut finished = about_run(session, "RUN_FINISHED");
    finished["outcome"] = json!({"type": outcome});
    finished
}

#[derive(Default)]
struct Writer {
    /// The text message that has started and not ended.
    open: Option<String>,
}

impl Writer {
    fn close(&mut self, sink: &mut Sink) {
        if let Some(id) = self.open.take() {
            sink.data(json!({"type": "TEXT_MESSAGE_END", "messageId": id}));
        }
    }

    fn word(&mut self, session: &Session, sink: &mut Sink, update: ThreadUpdate) {
        let event = match update {
            ThreadUpdate::TurnStarted => about_run(session, "RUN_STARTED"),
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
            ThreadUpdate::TextEnded => return self.close(sink),
            ThreadUpdate::Call { id, tool, arguments, is_clients: true, .. } => json!({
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
