//! Words a turn as AG-UI events.
//!
//! Invariant: content follows its start event, no message is open when the run ends, and no field is null.

use lev_client::transcript::Voice;
use lev_protocol::{Interaction, InteractionKind};
use serde_json::{Value, json};

use super::Taken;
use crate::history::result_id;
use crate::json::{timestamp, without_nulls};
use crate::session::{Session, Stop};
use crate::sse::Sink;
use crate::thread_update::{End, ThreadUpdate};

struct Writer {
    /// The messages that have started and not ended.
    open: Vec<(Voice, String)>,
    known_results: Vec<String>,
}

fn custom(name: &str, value: Value) -> Value {
    json!({"type": "CUSTOM", "name": name, "value": value})
}

impl Writer {
    fn say(&mut self, sink: &mut Sink, voice: Voice, id: String, text: String) {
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

    fn close(&mut self, sink: &mut Sink) {
        for (voice, id) in std::mem::take(&mut self.open) {
            let kinds: &[_] = match voice {
                Voice::Text => &["TEXT_MESSAGE_END"],
                Voice::Thinking => &["REASONING_MESSAGE_END", "REASONING_END"],
            };
            kinds.iter().for_each(|kind| sink.data(json!({"type": kind, "messageId": id})));
        }
    }

    fn word(&mut self, sink: &mut Sink, update: ThreadUpdate) {
        match update {
            ThreadUpdate::Text { voice, id, text } => self.say(sink, voice, id, text),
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

pub async fn tell(mut session: Session, run_id: String, taken: Taken, mut sink: Sink) {
    let thread_id = session.thread.id.clone();
    sink.data(json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id}));
    if let Some(messages) = taken.snapshot {
        sink.data(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}));
    }
    taken.unused.into_iter().for_each(|(name, value)| sink.data(custom(name, value)));
    let mut writer = Writer { open: Vec::new(), known_results: taken.known_results };
    let stop = session.tell_turn(&mut sink, true, |_, sink, update| writer.word(sink, update)).await;
    writer.close(&mut sink);
    let outcome = match stop {
        Stop::Ended(End::Done) => json!({"type": "success"}),
        Stop::Ended(End::Cancelled) => json!({"type": "cancelled"}),
        Stop::Ended(End::Failed { code, message }) => {
            return sink.data(json!({"type": "RUN_ERROR", "code": code, "message": message}));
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
    sink.data(json!({"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id, "outcome": outcome}));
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
