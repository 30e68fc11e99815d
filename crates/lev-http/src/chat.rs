//! Serves the chat protocol: a message or a decision goes in, and the turn comes back until it ends or asks.

use std::time::Instant;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use lev_client::transcript::Voice;
use lev_listener::EventSink;
use lev_protocol::{Delete, InteractionKind, Prompt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shared;
use crate::approvals::{Decision, approval_not_found};
use crate::callers::Caller;
use crate::extract::{Body, Path, Query};
use crate::json::{reply, timestamp, without_nulls};
use crate::messages::{ThreadMetadata, require_content};
use crate::refusal::Handled;
use crate::session::{OnRequest, StreamStop, ThreadSession};
use crate::thread_update::{ThreadUpdate, TurnEnd};
use crate::threads::{self, Thread, ThreadOptions};

#[derive(Deserialize, JsonSchema)]
pub struct Chat {
    message: String,
    /// An id that is not in use starts a thread. Without one, the server chooses.
    thread_id: Option<String>,
    metadata: Option<ThreadMetadata>,
}

pub async fn chat(app: Shared, caller: Caller, Body(chat): Body<Chat>) -> Handled {
    let prompt = require_content(Prompt { text: chat.message, images: Vec::new() })?;
    let options = ThreadOptions { id: chat.thread_id, workdir: chat.metadata.and_then(|it| it.workdir), model: None };
    let stream = app.streams.reserve()?;
    let mut session = ThreadSession::find_or_create(&app, &caller, &options).await?;
    // A child may be asking although the root's turn is over.
    if session.history.open_requests().next().is_some() {
        return Err(session.busy());
    }
    session.start_turn(None, prompt, Vec::new()).await?;
    Ok(stream.open(|sink| stream_turn(session, sink)))
}

pub async fn decide(
    app: Shared,
    caller: Caller,
    Path((thread, id)): Path<(String, String)>,
    Body(decision): Body<Decision>,
) -> Handled {
    let thread = threads::find(&mut app.client(&caller), &thread).await?.ok_or_else(|| approval_not_found(&id))?;
    let stream = app.streams.reserve()?;
    let mut session = ThreadSession::open(&app, &caller, thread).await?;
    session.decide(&id, decision).await?;
    Ok(stream.open(|sink| stream_turn(session, sink)))
}

fn write_update(sink: &mut EventSink, update: ThreadUpdate) {
    let (name, data) = match update {
        ThreadUpdate::Text { voice: Voice::Text, id, text } => {
            ("message.delta", json!({"text": text, "message_id": id}))
        }
        ThreadUpdate::TextVoided { voice: Voice::Text, id } => ("message.void", json!({"message_id": id})),
        ThreadUpdate::Call { id, tool, arguments, .. } => {
            ("tool.call", json!({"id": id, "name": tool, "args": arguments}))
        }
        ThreadUpdate::Result { id, tool, text, is_error } => {
            ("tool.result", json!({"id": id, "name": tool, "result": text, "is_error": is_error}))
        }
        ThreadUpdate::Text { voice: Voice::Thinking, .. } | ThreadUpdate::TextVoided { voice: Voice::Thinking, .. } => {
            return;
        }
        ThreadUpdate::TurnStarted
        | ThreadUpdate::TextEnded
        | ThreadUpdate::RequestOpened(_)
        | ThreadUpdate::MessageDelivered(_)
        | ThreadUpdate::UsageChanged
        | ThreadUpdate::TurnEnded(_) => return,
    };
    sink.named(name, data);
}

async fn stream_turn(mut session: ThreadSession, mut sink: EventSink) {
    let began = Instant::now();
    let thread_id = session.thread.id.clone();
    let run_id = session.thread.run_id();
    // An approver who may not read the thread learns only how the turn goes on.
    let may_read = session.thread.is_visible_to(&session.caller);
    sink.named("message.start", json!({"thread_id": thread_id, "run_id": run_id}));
    let stop = session
        .stream_turn(&mut sink, OnRequest::Stop, |_, sink, update| {
            if may_read {
                write_update(sink, update);
            }
        })
        .await;
    let error = |code: &str, message: &str| {
        let message = if may_read { message } else { "the run did not finish" };
        json!({"code": code, "message": message, "run_id": run_id})
    };
    let (status, approval) = match stop {
        StreamStop::Ended(TurnEnd::Done) => ("ok", Value::Null),
        // Clients take any `message.end` for a success.
        StreamStop::Ended(TurnEnd::Cancelled) => {
            sink.named("error", error("cancelled", "the run was cancelled"));
            return;
        }
        StreamStop::Ended(TurnEnd::Failed { code, message }) => {
            sink.named("error", error(&code, &message));
            return;
        }
        StreamStop::Asking(open) => match open.iter().find(|it| it.kind != InteractionKind::ClientTool) {
            Some(request) => ("awaiting_approval", session.approval_of(request)),
            None => ("awaiting_client_tool", Value::Null),
        },
    };
    let usage = session.history.turns.last().map(|turn| turn.usage).unwrap_or_default();
    let end = json!({
        "thread_id": thread_id, "run_id": run_id, "status": status, "approval": approval,
        "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens},
        "latency_ms": began.elapsed().as_millis() as u64,
    });
    sink.named("message.end", without_nulls(end));
}

#[derive(Deserialize, JsonSchema)]
pub struct ThreadsQuery {
    /// 100 by default.
    limit: Option<u16>,
    offset: Option<u32>,
}

pub async fn list(app: Shared, caller: Caller, Query(query): Query<ThreadsQuery>) -> Handled {
    let offset = query.offset.unwrap_or(0) as usize;
    let limit = usize::from(query.limit.unwrap_or(100));
    let threads = threads::newest(&mut app.client(&caller), caller.owner_filter(), offset + limit).await?;
    let page: Vec<_> = threads.iter().skip(offset).map(thread_json).collect();
    Ok(reply(json!({"threads": page})))
}

fn thread_json(thread: &Thread) -> Value {
    let Thread { id, owner, run } = thread;
    json!({
        "thread_id": id, "owner": owner, "run_id": run.run_id, "status": run.status, "title": run.title,
        "created_at": timestamp(run.started_at * 1000), "updated_at": timestamp(run.updated_at * 1000),
    })
}

pub async fn messages(app: Shared, caller: Caller, Path(id): Path<String>) -> Handled {
    let session = ThreadSession::find(&app, &caller, &id).await?;
    Ok(reply(json!({"thread_id": id, "messages": session.history.messages_json()})))
}

pub async fn delete(app: Shared, caller: Caller, Path(id): Path<String>) -> Handled {
    let mut client = app.client(&caller);
    let thread = threads::visible(&mut client, &caller, &id).await?;
    client.call(Delete { run: thread.run_id() }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
