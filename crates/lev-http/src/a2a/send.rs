//! Takes A2A messages, and streams the tasks that they start or continue.

use ::a2a::{
    A2AError, JsonRpcId, Message, PartContent, Role, SendMessageRequest, StreamResponse, SubscribeToTaskRequest, Task,
    TaskArtifactUpdateEvent, TaskStatusUpdateEvent,
};
use axum::response::Response;
use lev_client::transcript::Voice;
use lev_protocol::{InteractionKind, Prompt};
use serde::Deserialize;
use serde_json::json;

use super::tasks::{ERROR_ARTIFACT, ThreadTask, artifact};
use super::{failure, success};
use crate::Shared;
use crate::approvals::{Decision, DecisionKind};
use crate::callers::Caller;
use crate::messages::{add_paragraph, check_id, image, require_content};
use crate::refusal::Refusal;
use crate::session::{StreamStop, ThreadSession};
use crate::sse::EventSink;
use crate::thread_update::{ThreadUpdate, TurnEnd};
use crate::threads::ThreadOptions;

#[derive(Deserialize)]
struct DecisionPart {
    approval_id: String,
    #[serde(flatten)]
    decision: Decision,
}

fn read(message: &Message) -> Result<(Prompt, Option<DecisionPart>), A2AError> {
    let (mut prompt, mut decision) = (Prompt::default(), None);
    for part in &message.parts {
        match (&part.content, part.media_type.as_deref()) {
            (PartContent::Text(text), _) => add_paragraph(&mut prompt.text, text),
            (PartContent::Data(data), _) if data.get("approval_id").is_some() => {
                if decision.replace(super::params(Some(data.clone()))?).is_some() {
                    return Err(A2AError::invalid_params("send one decision in each message"));
                }
            }
            (PartContent::Data(data), _) => add_paragraph(&mut prompt.text, &data.to_string()),
            (PartContent::Raw(_), Some(kind)) if kind.starts_with("image/") => {
                prompt.images.push(image(kind, json!(part)["raw"].as_str().unwrap_or_default())?);
            }
            (PartContent::Raw(_) | PartContent::Url(_), _) => return Err(A2AError::content_type_not_supported()),
        }
    }
    Ok((prompt, decision))
}

async fn accept(app: &Shared, caller: &Caller, request: SendMessageRequest) -> Result<ThreadTask, A2AError> {
    let SendMessageRequest { message, configuration, .. } = request;
    if configuration.is_some_and(|it| it.task_push_notification_config.is_some()) {
        return Err(A2AError::push_notification_not_supported());
    }
    if message.role == Role::Agent {
        return Err(A2AError::invalid_params("the message's `role` must be ROLE_USER"));
    }
    let (id, (prompt, decision)) = (check_id(&message.message_id)?, read(&message)?);
    let context = message.context_id.clone().filter(|it| !it.is_empty());
    let mut task = match (message.task_id.as_deref().filter(|it| !it.is_empty()), &context, &decision) {
        (Some(task), ..) => ThreadTask::find(app, caller, task).await?,
        (None, Some(context), Some(_)) => ThreadTask::latest(ThreadSession::find(app, caller, context).await?),
        (None, None, Some(_)) => return Err(A2AError::invalid_params("a decision needs the `taskId` that asked")),
        (None, _, None) => {
            let prompt = require_content(prompt)?;
            let workdir = message.metadata.as_ref().and_then(|it| Some(it.get("workdir")?.as_str()?.to_owned()));
            let mut session =
                ThreadSession::find_or_create(app, caller, &ThreadOptions { id: context, workdir, model: None })
                    .await?;
            session.start_turn(Some(id), prompt, Vec::new()).await?;
            return Ok(ThreadTask::latest(session));
        }
    };
    if context.is_some_and(|context| context != task.session.thread.id) {
        return Err(A2AError::invalid_params("the task is not in that context; leave `contextId` out"));
    }
    if let Some(DecisionPart { approval_id, mut decision }) = decision {
        decision.comment = decision.comment.or(Some(prompt.text));
        task.session.decide(&approval_id, decision).await?;
        // What follows a decision is the turn at work, whichever task was named.
        task = ThreadTask::latest(task.session);
    } else if task.is_over() {
        return Err(A2AError::unsupported_operation("the task is over; send its `contextId` alone to start another"));
    } else {
        answer_or_steer(&mut task.session, id, require_content(prompt)?).await?;
    }
    Ok(task)
}

/// They answer a question, or steer a task at work. They are never taken for an approval.
async fn answer_or_steer(session: &mut ThreadSession, id: &str, prompt: Prompt) -> Result<(), Refusal> {
    use InteractionKind::{EditText, FreeText, MultipleChoice};
    let open = session.history.open().next().map(|it| (it.interaction.id.clone(), it.interaction.kind));
    match open {
        None => session.steer(Some(id), prompt).await.map(drop),
        Some((request, FreeText | MultipleChoice | EditText)) if prompt.images.is_empty() => {
            session
                .decide(request.as_str(), Decision { decision: DecisionKind::Approve, comment: Some(prompt.text) })
                .await
        }
        Some(_) => Err(session.busy()),
    }
}

pub async fn blocking(app: &Shared, caller: &Caller, request: SendMessageRequest) -> Result<Task, A2AError> {
    let options = request.configuration.as_ref().map(|it| (it.history_length, it.return_immediately));
    let (history_length, returns_immediately) = options.unwrap_or_default();
    let mut task = accept(app, caller, request).await?;
    if returns_immediately != Some(true) {
        let stop = task.session.wait_for_stop().await;
        stream_error(&task, &stop).map_or(Ok(()), Err)?;
    }
    Ok(task.to_task(history_length))
}

/// The stream broke, which says nothing about the task.
fn stream_error(task: &ThreadTask, stop: &StreamStop) -> Option<A2AError> {
    let StreamStop::Ended(TurnEnd::Failed { code, message }) = stop else { return None };
    (!task.is_over() && task.session.history.pause_reason.is_none())
        .then(|| A2AError::internal(format!("{code}: {message}")))
}

pub async fn streaming(
    app: &Shared,
    caller: &Caller,
    id: JsonRpcId,
    request: SendMessageRequest,
) -> Result<Response, A2AError> {
    let stream = app.streams.reserve()?;
    let task = accept(app, caller, request).await?;
    let first = task.to_empty_task();
    Ok(stream.open(|sink| stream_turn(task, id, first, sink)))
}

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
    Ok(app.streams.reserve()?.open(|sink| stream_turn(task, id, first, sink)))
}

async fn stream_turn(mut task: ThreadTask, id: JsonRpcId, first: Task, mut sink: EventSink) {
    let (task_id, context_id) = (first.id.clone(), first.context_id.clone());
    let chunk = |name: &str, text: &str, append, last_chunk| {
        let (task_id, context_id, artifact) = (task_id.clone(), context_id.clone(), artifact(name, text));
        let (append, last_chunk) = (Some(append), Some(last_chunk));
        let update = TaskArtifactUpdateEvent { task_id, context_id, artifact, append, last_chunk, metadata: None };
        success(&id, StreamResponse::ArtifactUpdate(update))
    };
    sink.data(success(&id, StreamResponse::Task(first)));
    let mut open = None;
    let write_update = |_: &ThreadSession, sink: &mut EventSink, update| match update {
        ThreadUpdate::Text { voice: Voice::Text, id, text } => {
            sink.data(chunk(&id, &text, open.as_ref() == Some(&id), false));
            open = Some(id);
        }
        ThreadUpdate::TextVoided { voice: Voice::Text, id } => {
            open = None;
            sink.data(chunk(&id, "", false, true));
        }
        ThreadUpdate::TextEnded => open.take().into_iter().for_each(|id| sink.data(chunk(&id, "", true, true))),
        ThreadUpdate::Text { voice: Voice::Thinking, .. } | ThreadUpdate::TextVoided { voice: Voice::Thinking, .. } => {
        }
        ThreadUpdate::Call { .. } | ThreadUpdate::Result { .. } => {}
        ThreadUpdate::TurnStarted
        | ThreadUpdate::RequestOpened(_)
        | ThreadUpdate::MessageDelivered(_)
        | ThreadUpdate::UsageChanged
        | ThreadUpdate::TurnEnded(_) => {}
    };
    let stop = task.session.stream_turn(&mut sink, true, write_update).await;
    if let Some(error) = stream_error(&task, &stop) {
        return sink.data(failure(id, &error));
    }
    // Some clients show artifacts only.
    if let StreamStop::Ended(TurnEnd::Failed { message, .. }) = &stop {
        sink.data(chunk(ERROR_ARTIFACT, message, false, true));
    }
    let update = TaskStatusUpdateEvent { task_id, context_id, status: task.status(Some(&stop)), metadata: None };
    sink.data(success(&id, StreamResponse::StatusUpdate(update)));
}
