//! Words a thread as the run line's events.

use lev_client::transcript::Voice;
use lev_protocol::InteractionKind;
use serde_json::{Value, json};

use super::{pending_approvals, pending_calls, status, tokens};
use crate::beats::{Beat, End};
use crate::session::{Session, Stop};
use crate::sse::Sink;

/// Until the turn is over, with any that a late steering message adds to it.
pub async fn tell_turn(mut session: Session, mut sink: Sink) {
    let mut writer = Writer::default();
    match session.tell_turn(&mut sink, false, |session, sink, beat| writer.word(session, sink, beat)).await {
        Stop::Ended(end) => writer.word(&session, &mut sink, Beat::Ended(end)),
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
        match session.beats().await {
            Ok(beats) => beats.into_iter().for_each(|beat| writer.word(&session, &mut sink, beat)),
            Err(refusal) => return writer.word(&session, &mut sink, Beat::Ended(refusal.into())),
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

    fn word(&mut self, session: &Session, sink: &mut Sink, beat: Beat) {
        let event = match beat {
            Beat::Began => about_run(session, "RUN_STARTED"),
            Beat::Say { voice: Voice::Thinking, text, .. } => json!({"type": "THINKING_CONTENT", "delta": text}),
            Beat::Say { voice: Voice::Text, id, text } => {
                if self.open.as_ref() != Some(&id) {
                    self.close(sink);
                    sink.data(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}));
                    self.open = Some(id.clone());
                }
                json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text})
            }
            Beat::Void { voice: Voice::Thinking, .. } => return,
            Beat::Void { voice: Voice::Text, id } => json!({"type": "TEXT_MESSAGE_VOID", "messageId": id}),
            Beat::Said => return self.close(sink),
            Beat::Call { id, tool, arguments, is_clients: true, .. } => json!({
                "type": "CUSTOM_TOOL_CALL", "toolCallId": id, "toolName": tool, "arguments": arguments.to_string(),
            }),
            Beat::Call { id, tool, arguments, .. } => {
                sink.data(json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolName": tool}));
                sink.data(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}));
                json!({"type": "TOOL_CALL_END", "toolCallId": id})
            }
            Beat::Result { id, tool, text, is_error } => json!({
                "type": "TOOL_CALL_RESULT", "toolCallId": id, "toolName": tool, "result": text, "isError": is_error,
            }),
            Beat::Asked(request) if request.kind == InteractionKind::ClientTool => return,
            Beat::Asked(request) => json!({"type": "APPROVAL_REQUIRED", "approval": session.approval_of(&request)}),
            Beat::Delivered(message) => {
                json!({"type": "QUEUED_MESSAGE_DELIVERED", "messageId": session.history.message_id(message)})
            }
            Beat::Used => usage(session),
            Beat::Ended(end) => {
                self.close(sink);
                ending(session, end)
            }
        };
        sink.data(event);
    }
}
