//! Writes a turn as AG-UI events.
//!
//! Invariant: content follows its start event, no message is open when the run ends, and no field is null.

use lev_client::transcript::Voice;
use lev_listener::EventSink;
use lev_protocol::{Interaction, InteractionKind};
use serde_json::{Value, json};

use super::AcceptedInput;
use crate::history::result_id;
use crate::json::{timestamp, without_nulls};
use crate::session::{OnRequest, StreamStop, ThreadSession};
use crate::thread_update::{ThreadUpdate, TurnEnd};

/// Writes a thread's updates as AG-UI events, with a start and an end around each message.
struct AguiWriter {
    /// The messages that have started and not ended.
    open: Vec<(Voice, String)>,
    /// The calls whose results the client sent, and is not sent back.
    known_results: Vec<String>,
}

fn custom(name: &str, value: Value) -> Value {
    json!({"type": "CUSTOM", "name": name, "value": value})
}

impl AguiWriter {
    fn write_text(&mut self, sink: &mut EventSink, voice: Voice, id: String, text: String) {
        if !self.open.iter().any(|(_, open)| *open == id) {
            if voice == Voice::Thinking {
                sink.data(json!({"type": "REASONING_START", "messageId": id}));
                sink.data(json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}));
            } else {
                sink.data(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}));
            }
            self.open.push((voice, id.clone()));
        }
        let kind = if voice == Voice::Thinking { "REASONING_MESSAGE_CONTENT" } else { "TEXT_MESSAGE_CONTENT" };
        sink.data(json!({"type": kind, "messageId": id, "delta": text}));
    }

    fn close(&mut self, sink: &mut EventSink) {
        for (voice, id) in std::mem::take(&mut self.open) {
            match voice {
                Voice::Text => sink.data(json!({"type": "TEXT_MESSAGE_END", "messageId": id})),
                Voice::Thinking => {
                    sink.data(json!({"type": "REASONING_MESSAGE_END", "messageId": id}));
                    sink.data(json!({"type": "REASONING_END", "messageId": id}));
                }
            }
        }
    }

    fn write_update(&mut self, sink: &mut EventSink, update: ThreadUpdate) {
        match update {
            ThreadUpdate::Text { voice, id, text } => self.write_text(sink, voice, id, text),
            ThreadUpdate::TextEnded => self.close(sink),
            ThreadUpdate::TextVoided { id, .. } => sink.data(custom("lev.message_void", json!({"messageId": id}))),
            ThreadUpdate::Call { id, parent, tool, arguments, .. } => {
                sink.data(json!({
                    "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool, "parentMessageId": parent,
                }));
                sink.data(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}));
                sink.data(json!({"type": "TOOL_CALL_END", "toolCallId": id}));
            }
            ThreadUpdate::Result { id, .. } if self.known_results.contains(&id) => {}
            ThreadUpdate::Result { id, text, .. } => sink.data(json!({
                "type": "TOOL_CALL_RESULT", "messageId": result_id(&id), "toolCallId": id, "content": text,
            })),
            ThreadUpdate::TurnStarted
            | ThreadUpdate::RequestOpened(_)
            | ThreadUpdate::MessageDelivered(_)
            | ThreadUpdate::UsageChanged
            | ThreadUpdate::TurnEnded(_) => {}
        }
    }
}

pub async fn stream_turn(mut session: ThreadSession, run_id: String, accepted: AcceptedInput, mut sink: EventSink) {
    let thread_id = session.thread.id.clone();
    sink.data(json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id}));
    if let Some(messages) = accepted.snapshot {
        sink.data(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}));
    }
    for (name, value) in accepted.unused {
        sink.data(custom(name, value));
    }
    let mut writer = AguiWriter { open: Vec::new(), known_results: accepted.known_results };
    let stop =
        session.stream_turn(&mut sink, OnRequest::Stop, |_, sink, update| writer.write_update(sink, update)).await;
    writer.close(&mut sink);
    let outcome = match stop {
        StreamStop::Ended(TurnEnd::Done) => json!({"type": "success"}),
        StreamStop::Ended(TurnEnd::Cancelled) => json!({"type": "cancelled"}),
        StreamStop::Ended(TurnEnd::Failed { code, message }) => {
            sink.data(json!({"type": "RUN_ERROR", "code": code, "message": message}));
            return;
        }
        StreamStop::Asking(open) => waiting_outcome(&session, &open),
    };
    sink.data(json!({"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id, "outcome": outcome}));
}

/// The outcome of a run that stops at open requests. Those for a person come before calls of the client's tools.
fn waiting_outcome(session: &ThreadSession, open: &[Interaction]) -> Value {
    let (calls, questions): (Vec<_>, Vec<_>) = open.iter().partition(|it| it.kind == InteractionKind::ClientTool);
    if questions.is_empty() {
        let ids: Vec<_> = calls.iter().map(|it| session.history.call_id(it.call)).collect();
        json!({"type": "success", "pendingToolCallIds": ids})
    } else {
        let interrupts: Vec<_> = questions.iter().map(|it| interrupt(session, it)).collect();
        json!({"type": "interrupt", "interrupts": interrupts})
    }
}

fn interrupt(session: &ThreadSession, request: &Interaction) -> Value {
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
