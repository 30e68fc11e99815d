//! Takes A2A messages, and streams the tasks that they start or continue.

use ::a2a::{
    A2AError, JsonRpcId, Message, PartContent, Role, SendMessageRequest, StreamResponse, SubscribeToTaskRequest, Task,
    TaskArtifactUpdateEvent, TaskStatus, TaskStatusUpdateEvent,
};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use lev_client::transcript::Voice;
use lev_listener::EventSink;
use lev_protocol::Prompt;
use serde::Deserialize;
use serde_json::Value;

use super::tasks::{ERROR_ARTIFACT, ThreadTask, artifact};
use super::{failure, non_empty, success};
use crate::Shared;
use crate::approvals::{Decision, DecisionKind, takes_text};
use crate::callers::Caller;
use crate::messages::{add_paragraph, check_id, image, require_content};
use crate::refusal::Refusal;
use crate::session::{OnRequest, StreamStop, ThreadSession};
use crate::thread_update::{ThreadUpdate, TurnEnd};
use crate::threads::ThreadOptions;

/// A data part of a message that decides an approval.
#[derive(Deserialize)]
struct DecisionPart {
    approval_id: String,
    #[serde(flatten)]
    decision: Decision,
}

/// Splits a message into the prompt for the agent and the decision, if it holds one.
fn read_parts(message: &Message) -> Result<(Prompt, Option<DecisionPart>), A2AError> {
    let mut prompt = Prompt::default();
    let mut decision = None;
    for part in &message.parts {
        match (&part.content, part.media_type.as_deref()) {
            (PartContent::Text(text), _) => add_paragraph(&mut prompt.text, text),
            (PartContent::Data(data), _) if data.get("approval_id").is_some() => {
                let given: DecisionPart = super::params(Some(data.clone()))?;
                if decision.is_some() {
                    return Err(A2AError::invalid_params("send one decision in each message"));
                }
                decision = Some(given);
            }
            (PartContent::Data(data), _) => add_paragraph(&mut prompt.text, &data.to_string()),
            (PartContent::Raw(bytes), Some(kind)) if kind.starts_with("image/") => {
                prompt.images.push(image(kind, &BASE64_STANDARD.encode(bytes))?);
            }
            (PartContent::Raw(_) | PartContent::Url(_), _) => return Err(A2AError::content_type_not_supported()),
        }
    }
    Ok((prompt, decision))
}

/// Passes a message on to its thread, and returns the task that it starts or continues.
async fn accept(app: &Shared, caller: &Caller, request: SendMessageRequest) -> Result<ThreadTask, A2AError> {
    let SendMessageRequest { message, configuration, .. } = request;
    if configuration.is_some_and(|it| it.task_push_notification_config.is_some()) {
        return Err(A2AError::push_notification_not_supported());
    }
    if message.role == Role::Agent {
        return Err(A2AError::invalid_params("the message's `role` must be ROLE_USER"));
    }
    let id = check_id(&message.message_id)?;
    let (prompt, decision) = read_parts(&message)?;
    let context_id = non_empty(message.context_id.as_deref());
    let mut task = if let Some(task_id) = non_empty(message.task_id.as_deref()) {
        ThreadTask::find(app, caller, task_id).await?
    } else if decision.is_none() {
        return start_task(app, caller, &message, prompt).await;
    } else if let Some(context_id) = context_id {
        ThreadTask::latest(ThreadSession::find(app, caller, context_id).await?)
    } else {
        return Err(A2AError::invalid_params("a decision needs the `taskId` that asked"));
    };
    if context_id.is_some_and(|context_id| context_id != task.session.thread.id) {
        return Err(A2AError::invalid_params("the task is not in that context; leave `contextId` out"));
    }
    if let Some(DecisionPart { approval_id, mut decision }) = decision {
        if decision.comment.is_none() {
            decision.comment = Some(prompt.text);
        }
        task.session.decide(&approval_id, decision).await?;
        // What follows a decision is the turn at work, whichever task was named.
        return Ok(ThreadTask::latest(task.session));
    }
    if task.is_over() {
        return Err(A2AError::unsupported_operation("the task is over; send its `contextId` alone to start another"));
    }
    answer_or_steer(&mut task.session, id, require_content(prompt)?).await?;
    Ok(task)
}

/// Starts a turn in the message's context, which is created if it does not exist.
async fn start_task(app: &Shared, caller: &Caller, message: &Message, prompt: Prompt) -> Result<ThreadTask, A2AError> {
    let prompt = require_content(prompt)?;
    let id = non_empty(message.context_id.as_deref()).map(str::to_owned);
    let workdir = message.metadata.as_ref().and_then(|metadata| metadata.get("workdir"));
    let workdir = workdir.and_then(Value::as_str).map(str::to_owned);
    let options = ThreadOptions { id, workdir, model: None };
    let mut session = ThreadSession::find_or_create(app, caller, &options).await?;
    session.start_turn(Some(&message.message_id), prompt, Vec::new()).await?;
    Ok(ThreadTask::latest(session))
}

/// Uses a prompt to answer the open question, or else to steer the task. A prompt is never taken for an approval.
async fn answer_or_steer(session: &mut ThreadSession, id: &str, prompt: Prompt) -> Result<(), Refusal> {
    let Some(open) = session.history.open_requests().next() else {
        session.steer(Some(id), prompt).await?;
        return Ok(());
    };
    if !takes_text(open.interaction.kind) || !prompt.images.is_empty() {
        return Err(session.busy());
    }
    let request = open.interaction.id.clone();
    let answer = Decision { decision: DecisionKind::Approve, comment: Some(prompt.text) };
    session.decide(request.as_str(), answer).await
}

/// Handles `SendMessage`, which waits until the task ends or asks, unless the client says otherwise.
pub async fn blocking(app: &Shared, caller: &Caller, request: SendMessageRequest) -> Result<Task, A2AError> {
    let configuration = request.configuration.as_ref();
    let history_length = configuration.and_then(|it| it.history_length);
    let returns_immediately = configuration.is_some_and(|it| it.return_immediately == Some(true));
    let mut task = accept(app, caller, request).await?;
    if !returns_immediately {
        let stop = task.session.wait_for_stop().await;
        if let Some(error) = stream_error(&task, &stop) {
            return Err(error);
        }
    }
    Ok(task.to_task(history_length))
}

/// Returns an error if it was the stream that failed, which says nothing about the task.
fn stream_error(task: &ThreadTask, stop: &StreamStop) -> Option<A2AError> {
    let StreamStop::Ended(TurnEnd::Failed { code, message }) = stop else { return None };
    if task.is_over() || task.session.history.pause_reason.is_some() {
        return None;
    }
    Some(A2AError::internal(format!("{code}: {message}")))
}

/// Handles `SendStreamingMessage`.
pub async fn streaming(
    app: &Shared,
    caller: &Caller,
    id: JsonRpcId,
    request: SendMessageRequest,
) -> Result<Response, A2AError> {
    let stream = app.streams.reserve().map_err(Refusal::from)?;
    let task = accept(app, caller, request).await?;
    let first = task.to_empty_task();
    Ok(stream.open(|sink| stream_turn(task, id, first, sink)))
}

/// Handles `SubscribeToTask`.
pub async fn subscribe(
    app: &Shared,
    caller: &Caller,
    id: JsonRpcId,
    request: SubscribeToTaskRequest,
) -> Result<Response, A2AError> {
    let task = ThreadTask::find(app, caller, &request.id).await?;
    if task.is_over() {
        return Err(A2AError::unsupported_operation("the task is over; GetTask has its result"));
    }
    let first = task.to_task(None);
    Ok(app.streams.reserve().map_err(Refusal::from)?.open(|sink| stream_turn(task, id, first, sink)))
}

async fn stream_turn(mut task: ThreadTask, id: JsonRpcId, first: Task, mut sink: EventSink) {
    let mut writer =
        TaskWriter { request_id: id, task_id: first.id.clone(), context_id: first.context_id.clone(), open: None };
    sink.data(success(&writer.request_id, StreamResponse::Task(first)));
    let write_update = |_: &ThreadSession, sink: &mut EventSink, update| writer.write_update(sink, update);
    let stop = task.session.stream_turn(&mut sink, OnRequest::Stop, write_update).await;
    if let Some(error) = stream_error(&task, &stop) {
        sink.data(failure(writer.request_id, &error));
        return;
    }
    // Some clients show artifacts only.
    if let StreamStop::Ended(TurnEnd::Failed { message, .. }) = &stop {
        writer.write_chunk(&mut sink, ERROR_ARTIFACT, message, Chunk::Whole);
    }
    writer.write_status(&mut sink, task.status(Some(&stop)));
}

/// Which part of an artifact an update holds.
#[derive(Clone, Copy)]
enum Chunk {
    First,
    Middle,
    Last,
    /// All of it, in place of whatever was sent under its id.
    Whole,
}

/// Writes a turn's updates as the events of one task. Each of the agent's messages is an artifact.
struct TaskWriter {
    request_id: JsonRpcId,
    task_id: String,
    context_id: String,
    /// The artifact that has started and not ended.
    open: Option<String>,
}

impl TaskWriter {
    fn write_update(&mut self, sink: &mut EventSink, update: ThreadUpdate) {
        match update {
            ThreadUpdate::Text { voice: Voice::Text, id, text } => {
                let chunk = if self.open.as_ref() == Some(&id) { Chunk::Middle } else { Chunk::First };
                self.write_chunk(sink, &id, &text, chunk);
                self.open = Some(id);
            }
            ThreadUpdate::TextVoided { voice: Voice::Text, id } => {
                self.open = None;
                self.write_chunk(sink, &id, "", Chunk::Whole);
            }
            ThreadUpdate::TextEnded => {
                if let Some(id) = self.open.take() {
                    self.write_chunk(sink, &id, "", Chunk::Last);
                }
            }
            ThreadUpdate::Text { voice: Voice::Thinking, .. }
            | ThreadUpdate::TextVoided { voice: Voice::Thinking, .. }
            | ThreadUpdate::Call { .. }
            | ThreadUpdate::Result { .. }
            | ThreadUpdate::TurnStarted
            | ThreadUpdate::RequestOpened(_)
            | ThreadUpdate::MessageDelivered(_)
            | ThreadUpdate::UsageChanged
            | ThreadUpdate::TurnEnded(_) => {}
        }
    }

    fn write_chunk(&self, sink: &mut EventSink, artifact_id: &str, text: &str, chunk: Chunk) {
        let update = TaskArtifactUpdateEvent {
            task_id: self.task_id.clone(),
            context_id: self.context_id.clone(),
            artifact: artifact(artifact_id, text),
            append: Some(matches!(chunk, Chunk::Middle | Chunk::Last)),
            last_chunk: Some(matches!(chunk, Chunk::Last | Chunk::Whole)),
            metadata: None,
        };
        sink.data(success(&self.request_id, StreamResponse::ArtifactUpdate(update)));
    }

    fn write_status(self, sink: &mut EventSink, status: TaskStatus) {
        let update =
            TaskStatusUpdateEvent { task_id: self.task_id, context_id: self.context_id, status, metadata: None };
        sink.data(success(&self.request_id, StreamResponse::StatusUpdate(update)));
    }
}
