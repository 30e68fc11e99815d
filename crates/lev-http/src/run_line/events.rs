//! Words a thread as the run line's events.

use lev_protocol::InteractionKind;
use serde_json::{Value, json};

use super::{pending_approvals, pending_calls, status, tokens};
use crate::history::{Beat, End, Voice};
use crate::session::{Session, Stop};
use crate::sse::Sink;

struct Writer {
    session: Session,
    sink: Sink,
    /// The text message that has started and not ended.
    open: Option<String>,
}

/// Until the turn is over, with any that a late steering message adds to it.
pub async fn tell_turn(session: Session, sink: Sink) {
    let mut out = Writer { session, sink, open: None };
    loop {
        match out.session.beat_of_turn(false).await {
            Ok(beat) => out.write(beat).await,
            Err(Stop::Ended(end)) => return out.write(Beat::Ended(end)).await,
            Err(Stop::Asking(_)) => unreachable!("this stream does not stop to ask"),
        }
    }
}

/// The state so far, and then every turn until the client leaves.
pub async fn tell_thread(session: Session, sink: Sink) {
    let history = &session.history;
    let snapshot = json!({
        "type": "MESSAGES_SNAPSHOT", "threadId": session.thread.id, "status": status(history),
        "lastRunInterruptedAt": history.interrupted_at_ms, "messages": history.transcript(),
        "pendingToolCalls": pending_calls(history), "pendingApprovals": pending_approvals(&session),
    });
    sink.data(snapshot).await;
    let mut out = Writer { session, sink, open: None };
    loop {
        match out.session.beat().await {
            Ok(beat) => out.write(beat).await,
            Err(refusal) => return out.write(Beat::Ended(refusal.into())).await,
        }
    }
}

impl Writer {
    async fn close(&mut self) {
        if let Some(id) = self.open.take() {
            self.sink.data(json!({"type": "TEXT_MESSAGE_END", "messageId": id})).await;
        }
    }

    fn about_run(&self, kind: &str) -> Value {
        json!({"type": kind, "threadId": self.session.thread.id, "runId": self.session.thread.run_id()})
    }

    fn usage(&self) -> Value {
        let history = &self.session.history;
        let (usage, model_calls) = history.turns.last().map(|turn| (turn.usage, turn.model_calls)).unwrap_or_default();
        json!({
            "type": "RUN_USAGE", "usage": tokens(usage, model_calls),
            "contextTokens": history.context_tokens, "contextWindow": history.window_tokens,
        })
    }

    async fn write(&mut self, beat: Beat) {
        let event = match beat {
            Beat::Began => self.about_run("RUN_STARTED"),
            Beat::Say { voice: Voice::Thinking, text, .. } => json!({"type": "THINKING_CONTENT", "delta": text}),
            Beat::Say { voice: Voice::Text, id, text } => {
                if self.open.as_ref() != Some(&id) {
                    self.close().await;
                    self.sink.data(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})).await;
                    self.open = Some(id.clone());
                }
                json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text})
            }
            Beat::Void { voice: Voice::Thinking, .. } => return,
            Beat::Void { voice: Voice::Text, id } => json!({"type": "TEXT_MESSAGE_VOID", "messageId": id}),
            Beat::Said => return self.close().await,
            Beat::Call { id, tool, arguments, is_clients: true, .. } => {
                json!({"type": "CUSTOM_TOOL_CALL", "toolCallId": id, "toolName": tool, "arguments": arguments.to_string()})
            }
            Beat::Call { id, tool, arguments, .. } => {
                self.sink.data(json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolName": tool})).await;
                self.sink
                    .data(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}))
                    .await;
                json!({"type": "TOOL_CALL_END", "toolCallId": id})
            }
            Beat::Result { id, tool, text, is_error } => {
                json!({"type": "TOOL_CALL_RESULT", "toolCallId": id, "toolName": tool, "result": text, "isError": is_error})
            }
            Beat::Asked(request) if request.kind == InteractionKind::ClientTool => return,
            Beat::Asked(request) => {
                json!({"type": "APPROVAL_REQUIRED", "approval": self.session.approval_of(&request)})
            }
            Beat::Delivered(message) => {
                json!({"type": "QUEUED_MESSAGE_DELIVERED", "messageId": self.session.history.message_id(message)})
            }
            Beat::Used => self.usage(),
            Beat::Ended(end) => {
                self.close().await;
                match end {
                    End::Failed { code, message } => json!({"type": "RUN_ERROR", "code": code, "message": message}),
                    End::Done | End::Cancelled => {
                        let mut finished = self.about_run("RUN_FINISHED");
                        finished["outcome"] = json!({"type": if end == End::Done { "success" } else { "cancelled" }});
                        finished
                    }
                }
            }
        };
        self.sink.data(event).await;
    }
}
