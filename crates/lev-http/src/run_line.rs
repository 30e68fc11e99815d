//! Serves the run line, a protocol whose stream stays open while the client runs its own tools and steers.
//!
//! Invariant: a batch is checked as a whole before any of it is stored.

mod events;

use axum::http::HeaderValue;
use lev_protocol::{Answer, Cancel, RequestId, Settlement, Usage};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shared;
use crate::callers::Caller;
use crate::extract::{Body, Path};
use crate::history::History;
use crate::json::reply;
use crate::messages::{self, ClientMessage, Role, Tool, check_id, require_content};
use crate::refusal::{Code, Handled, Refusal, quoted};
use crate::session::ThreadSession;
use crate::threads::{self, ThreadOptions};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Run")] // This is its title in the OpenAPI document.
pub struct RunRequest {
    /// An id that is not in use starts a thread. Without one, the server chooses.
    thread_id: Option<String>,
    /// Only what is new: user and system messages.
    messages: Vec<ClientMessage>,
    tools: Option<Vec<Tool>>,
    /// The thread's first run fixes it.
    model: Option<String>,
    /// A folder inside the server's `--workdir`, for a new thread.
    workdir: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Batch {
    /// Tool results, and user or system messages that steer.
    messages: Vec<ClientMessage>,
}

/// The id of the last message, under which all of them are stored. A resend under the same id is stored once.
fn last_id<'a>(messages: impl Iterator<Item = &'a ClientMessage>) -> Result<Option<&'a str>, Refusal> {
    match messages.last().and_then(|it| it.id.as_deref()) {
        Some(id) => Ok(Some(check_id(id)?)),
        None => Ok(None),
    }
}

pub async fn run(app: Shared, caller: Caller, Body(run): Body<RunRequest>) -> Handled {
    if !run.messages.iter().all(ClientMessage::is_input) {
        return Err(Refusal::bad(
            "a run takes only user and system messages; results go to /v1/runs/{thread}/messages",
        ));
    }
    let id = last_id(run.messages.iter())?;
    let prompt = require_content(messages::join(&run.messages)?)?;
    let options = ThreadOptions { id: run.thread_id, workdir: run.workdir, model: run.model };
    let tools = messages::client_tools(run.tools)?;
    let stream = app.streams.reserve()?;
    let mut session = ThreadSession::find_or_create(&app, &caller, &options).await?;
    session.start_turn(id, prompt, tools).await?;
    let thread = HeaderValue::from_str(&session.thread.id);
    let mut response = stream.open(|sink| events::stream_turn(session, sink));
    if let Ok(thread) = thread {
        response.headers_mut().insert("x-thread-id", thread);
    }
    Ok(response)
}

pub async fn submit(app: Shared, caller: Caller, Path(thread): Path<String>, Body(batch): Body<Batch>) -> Handled {
    if batch.messages.is_empty() || batch.messages.iter().any(|it| !it.is_input() && it.role != Role::Tool) {
        return Err(Refusal::bad("`messages` must hold at least one message, each from `tool`, `user` or `system`"));
    }
    let inputs: Vec<_> = batch.messages.iter().filter(|it| it.is_input()).collect();
    let mut steering = None;
    if !inputs.is_empty() {
        steering = Some(require_content(messages::join(inputs.iter().copied())?)?);
    }
    let id = last_id(inputs.into_iter())?;
    let results = messages::results(&batch.messages)?;
    let mut session = ThreadSession::find(&app, &caller, &thread).await?;
    session.thread.require_owner(&caller)?;
    let awaited = awaited_results(&session.history, &results)?;
    let calls: Vec<_> = results.iter().map(|(call, _)| call).collect();
    let mut accepted = json!({"type": "INPUT_ACCEPTED", "threadId": thread, "toolCallIds": calls});
    // Steering goes first, so that the model call which the result sets off holds it.
    if let Some(prompt) = steering {
        let message = session.steer(id, prompt).await?;
        accepted["messageId"] = session.history.message_id(message).into();
    }
    for (request, answer) in awaited {
        match session.respond(&request, answer).await {
            // It was settled just now, and the journal says how.
            Err(refusal) if refusal.code == Code::ApprovalNotPending => {
                session.catch_up().await?;
                awaited_results(&session.history, &results)?;
            }
            outcome => outcome?,
        }
    }
    Ok(reply(accepted))
}

/// The results that the run still waits for. One that repeats what was stored is passed over.
fn awaited_results(history: &History, results: &[(&str, Answer)]) -> Result<Vec<(RequestId, Answer)>, Refusal> {
    let mut awaited = Vec::new();
    let mut expired = Vec::new();
    for (call, answer) in results {
        let request = history.client_call(call).ok_or_else(|| {
            let why = format!("{} is not a call of your tools; GET /v1/sessions/{{thread}} lists them", quoted(call));
            Refusal::new(Code::UnknownToolCall, why)
        })?;
        match &request.settled {
            None => awaited.push((request.interaction.id.clone(), answer.clone())),
            Some(Settlement::Expired | Settlement::Cancelled) => expired.push(call),
            Some(Settlement::Answered { answer: given, .. }) if given == answer => {}
            Some(how) => {
                return Err(Refusal::new(Code::ToolCallAnswered, format!("{} was already {how}", quoted(call))));
            }
        }
    }
    if expired.is_empty() {
        return Ok(awaited);
    }
    let why = "the run no longer waits for these calls; send the rest of the batch again without them";
    Err(Refusal::new(Code::ToolCallExpired, why).with("details", json!({"expiredIds": expired})))
}

fn status(history: &History) -> &'static str {
    if history.is_working {
        "running"
    } else if history.interrupted_at_ms.is_some() {
        "interrupted"
    } else {
        "idle"
    }
}

fn pending_calls(history: &History) -> Vec<Value> {
    let mut calls = Vec::new();
    for request in history.open_requests().filter(|it| it.is_client_tool()) {
        let call = &request.interaction;
        calls.push(json!({
            "id": history.call_id(call.call), "name": call.tool,
            "arguments": call.arguments.to_string(), "expires_at": call.expires_at_ms,
        }));
    }
    calls
}

fn pending_approvals(session: &ThreadSession) -> Vec<Value> {
    session.history.open_requests().filter(|it| !it.is_client_tool()).map(|it| session.approval(it)).collect()
}

/// Token counts as the run line reports them. `input` leaves out the two cache counts, so the four add up to the total.
fn tokens(usage: Usage, model_calls: u32) -> Value {
    json!({
        "input": usage.prompt_tokens.saturating_sub(usage.cached_tokens + usage.cache_write_tokens),
        "output": usage.completion_tokens, "cacheRead": usage.cached_tokens, "cacheWrite": usage.cache_write_tokens,
        "totalTokens": usage.prompt_tokens + usage.completion_tokens, "turns": model_calls,
    })
}

pub async fn session(app: Shared, caller: Caller, Path(thread): Path<String>) -> Handled {
    let session = ThreadSession::find(&app, &caller, &thread).await?;
    let history = &session.history;
    let mut usage = Usage::default();
    let mut model_calls = 0;
    for turn in &history.turns {
        usage = usage + turn.usage;
        model_calls += turn.model_calls;
    }
    Ok(reply(json!({
        "thread_id": thread, "run_id": session.thread.run_id(), "status": status(history),
        "model": session.thread.run.model, "last_run_interrupted_at": history.interrupted_at_ms,
        "pending_tool_calls": pending_calls(history), "pending_approvals": pending_approvals(&session),
        "usage": {
            "tokenUsage": tokens(usage, model_calls),
            "contextTokens": history.context_tokens, "contextWindow": history.window_tokens,
        },
    })))
}

pub async fn events(app: Shared, caller: Caller, Path(thread): Path<String>) -> Handled {
    let session = ThreadSession::find(&app, &caller, &thread).await?;
    Ok(app.streams.reserve()?.open(|sink| events::stream_thread(session, sink)))
}

pub async fn stop(app: Shared, caller: Caller, Path(thread): Path<String>) -> Handled {
    let mut client = app.client(&caller);
    let run = threads::visible(&mut client, &caller, &thread).await?.run_id();
    let stopped = client.call(Cancel { run }).await?.changed;
    Ok(reply(json!({"thread_id": thread, "stopped": stopped})))
}

pub async fn compact(app: Shared, caller: Caller, Path(thread): Path<String>) -> Handled {
    let mut session = ThreadSession::find(&app, &caller, &thread).await?;
    let compacted = session.compact().await?;
    Ok(reply(json!({"thread_id": thread, "compacted": compacted})))
}
