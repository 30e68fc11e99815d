//! The open run line: the stream stays open while the client runs its own tools and steers.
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
#[schemars(rename = "Run")]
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

/// A resend under the same id is stored once.
fn last_id<'a>(messages: impl Iterator<Item = &'a ClientMessage>) -> Result<Option<&'a str>, Refusal> {
    messages.last().and_then(|it| it.id.as_deref()).map(check_id).transpose()
}

pub async fn run(app: Shared, caller: Caller, Body(run): Body<RunRequest>) -> Handled {
    if !run.messages.iter().all(ClientMessage::is_input) {
        return Err(Refusal::bad(
            "a run takes only user and system messages; results go to /v1/runs/{thread}/messages",
        ));
    }
    let (id, prompt) = (last_id(run.messages.iter())?, require_content(messages::join(&run.messages)?)?);
    let options = ThreadOptions { id: run.thread_id, workdir: run.workdir, model: run.model };
    let (tools, stream) = (messages::client_tools(run.tools)?, app.streams.reserve()?);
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
    let inputs = || batch.messages.iter().filter(|it| it.is_input());
    let steering = inputs().next().map(|_| require_content(messages::join(inputs())?)).transpose()?;
    let (id, results) = (last_id(inputs())?, messages::results(&batch.messages)?);
    let mut session = ThreadSession::find(&app, &caller, &thread).await?;
    session.thread.require_owner(&caller)?;
    let awaited = awaited(&session.history, &results)?;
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
                self::awaited(&session.history, &results)?;
            }
            outcome => outcome?,
        }
    }
    Ok(reply(accepted))
}

/// The results that the run still waits for. One that repeats what was stored is passed over.
fn awaited(history: &History, results: &[(&str, Answer)]) -> Result<Vec<(RequestId, Answer)>, Refusal> {
    let (mut awaited, mut expired) = (Vec::new(), Vec::new());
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
    match (history.is_working, history.interrupted_at_ms) {
        (true, _) => "running",
        (false, Some(_)) => "interrupted",
        (false, None) => "idle",
    }
}

fn pending_calls(history: &History) -> Vec<Value> {
    let calls = history.open().filter(|it| it.is_client_tool()).map(|it| &it.interaction);
    calls
        .map(|it| {
            let (id, arguments) = (history.call_id(it.call), it.arguments.to_string());
            json!({"id": id, "name": it.tool, "arguments": arguments, "expires_at": it.expires_at_ms})
        })
        .collect()
}

fn pending_approvals(session: &ThreadSession) -> Vec<Value> {
    session.history.open().filter(|it| !it.is_client_tool()).map(|it| session.approval(it)).collect()
}

/// `input` leaves out the two cache counts, so the four add up to the total.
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
    let (usage, model_calls) =
        history.turns.iter().fold((Usage::default(), 0), |sum, turn| (sum.0 + turn.usage, sum.1 + turn.model_calls));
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
    let compacted = ThreadSession::find(&app, &caller, &thread).await?.compact().await?;
    Ok(reply(json!({"thread_id": thread, "compacted": compacted})))
}
