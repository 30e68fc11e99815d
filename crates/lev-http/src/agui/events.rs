//! Words a turn as AG-UI events.
//!
//! Invariant: content follows its start event, no message is open when the run ends, and no field is null.

use lev_protocol::{Interaction, InteractionKind};
use serde_json::{Value, json};

use super::Taken;
use crate::approvals::{timestamp, without_nulls};
use crate::history::{Beat, End, Voice, result_id};
use crate::session::{Session, Stop};
use crate::sse::Sink;

struct Writer {
    sink: Sink,
    /// The messages that have started and not ended.
    open: Vec<(Voice, String)>,
}

impl Writer {
    async fn say(&mut self, voice: Voice, id: String, text: String) {
        if !self.open.iter().any(|(_, open)| *open == id) {
            if voice == Voice::Thinking {
                self.sink.data(json!({"type": "REASONING_START", "messageId": id})).await;
                self.sink.data(json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"})).await;
            } else {
                self.sink.data(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})).await;
            }
            self.open.push((voice, id.clone()));
        }
        let kind = if voice == Voice::Thinking { "REASONING_MESSAGE_CONTENT" } else { "TEXT_MESSAGE_CONTENT" };
        self.sink.data(json!({"type": kind, "messageId": id, "delta": text})).await;
    }

    async fn close(&mut self) {
        for (voice, id) in std::mem::take(&mut self.open) {
            let kinds: &[_] = match voice {
                Voice::Text => &["TEXT_MESSAGE_END"],
                Voice::Thinking => &["REASONING_MESSAGE_END", "REASONING_END"],
            };
            for kind in kinds {
                self.sink.data(json!({"type": kind, "messageId": id})).await;
            }
        }
    }

    async fn custom(&self, name: &str, value: Value) {
        self.sink.data(json!({"type": "CUSTOM", "name": name, "value": value})).await;
    }
}

pub async fn tell(mut session: Session, run_id: String, taken: Taken, sink: Sink) {
    let (mut out, thread_id) = (Writer { sink, open: Vec::new() }, session.thread.id.clone());
    out.sink.data(json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id})).await;
    if let Some(messages) = taken.snapshot {
        out.sink.data(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages})).await;
    }
    for overtaken in taken.overtaken {
        out.custom("lev.already_settled", overtaken).await;
    }
    let stop = loop {
        match session.beat_of_turn(true).await {
            Err(stop) => break stop,
            Ok(Beat::Say { voice, id, text }) => out.say(voice, id, text).await,
            Ok(Beat::Said) => out.close().await,
            Ok(Beat::Void { id, .. }) => out.custom("lev.message_void", json!({"messageId": id})).await,
            Ok(Beat::Call { id, parent, tool, arguments, .. }) => {
                let start = json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool, "parentMessageId": parent});
                out.sink.data(start).await;
                out.sink
                    .data(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}))
                    .await;
                out.sink.data(json!({"type": "TOOL_CALL_END", "toolCallId": id})).await;
            }
            Ok(Beat::Result { id, text, .. }) if !taken.known_results.contains(&id) => {
                let message = result_id(&id);
                out.sink
                    .data(json!({"type": "TOOL_CALL_RESULT", "messageId": message, "toolCallId": id, "content": text}))
                    .await;
            }
            Ok(_) => {}
        }
    };
    out.close().await;
    let outcome = match stop {
        Stop::Ended(End::Done) => json!({"type": "success"}),
        Stop::Ended(End::Cancelled) => json!({"type": "cancelled"}),
        Stop::Ended(End::Failed { code, message }) => {
            return out.sink.data(json!({"type": "RUN_ERROR", "code": code, "message": message})).await;
        }
        Stop::Asking(open) => {
            let (calls, questions): (Vec<_>, Vec<_>) =
                open.iter().partition(|it| it.kind == InteractionKind::ClientTool);
            if questions.is_empty() {
                let ids: Vec<_> = calls.iter().map(|it| session.history.call_id(it.call)).collect();
                json!({"type": "success", "pendingToolCallIds": ids})
            } else {
                let interrupts: Vec<_> = questions.iter().map(|it| interrupt(&session, it)).collect();
                json!({"type": "interrupt", "interrupts": interrupts})
            }
        }
    };
    out.sink.data(json!({"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id, "outcome": outcome})).await;
}

fn interrupt(session: &Session, request: &Interaction) -> Value {
    let call = session.history.call_of(request);
    let reason = match request.kind {
        InteractionKind::ToolApproval if call.is_some() => "tool_call",
        InteractionKind::ToolApproval | InteractionKind::Confirm | InteractionKind::ClientTool => "confirmation",
        InteractionKind::FreeText | InteractionKind::MultipleChoice | InteractionKind::EditText => "input_required",
    };
    without_nulls(json!({
        "id": request.id, "reason": reason, "toolCallId": call, "message": request.prompt,
        "expiresAt": request.expires_at_ms.map(timestamp),
        "responseSchema": {
            "type": "object", "required": ["approved"],
            "properties": {"approved": {"type": "boolean"}, "comment": {"type": "string"}},
        },
        "metadata": {"approval": session.approval_of(request)},
    }))
}
