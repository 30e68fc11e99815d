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

use super::tasks::{ERROR_ARTIFACT, Held, artifact};
use super::{failure, success};
use crate::Shared;
use crate::approvals::{Decision, Verdict};
use crate::callers::Caller;
use crate::messages::{add_paragraph, check_id, image, require_words};
use crate::refusal::Refusal;
use crate::session::{Session, Stop};
use crate::sse::Sink;
use crate::thread_update::{End, ThreadUpdate};
use crate::threads::Wishes;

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

async fn take(app: &Shared, caller: &Caller, request: SendMessageRequest) -> Result<Held, A2AError> {
    let SendMessageRequest { message, configuration, .. } = request;
    if configuration.is_some_and(|it| it.task_push_notification_config.is_some()) {
        return Err(A2AError::push_notification_not_supported());
    }
    if message.role == Role::Agent {
        return Err(A2AError::invalid_params("the message's `role` must be ROLE_USER"));
    }
    let (id, (prompt, decision)) = (check_id(&message.message_id)?, read(&message)?);
    let context = message.context_id.clone().filter(|it| !it.is_empty());
    let mut held = match (message.task_id.as_deref().filter(|it| !it.is_empty()), &context, &decision) {
        (Some(task), ..) => Held::find(app, caller, task).await?,
        (None, Some(context), Some(_)) => Held::latest(Session::find(app, caller, context).await?),
        (None, None, Some(_)) => return Err(A2AError::invalid_params("a decision needs the `taskId` that asked")),
        (None, _, None) => {
            let prompt = require_words(prompt)?;
            let workdir = message.metadata.as_ref().and_then(|it| Some(it.get("workdir")?.as_str()?.to_owned()));
            let mut session = Session::find_or_make(app, caller, &Wishes { id: context, workdir, model: None }).await?;
            session.start_turn(Some(id), prompt, Vec::new()).await?;
            return Ok(Held::latest(session));
        }
    };
    if context.is_some_and(|context| context != held.session.thread.id) {
        return Err(A2AError::invalid_params("the task is not in that context; leave `contextId` out"));
    }
    if let Some(DecisionPart { approval_id, mut decision }) = decision {
        decision.comment = decision.comment.or(Some(prompt.text));
        held.session.decide(&approval_id, decision).await?;
        // What follows a decision is the turn at work, whichever task was named.
        held = Held::latest(held.session);
    } else if held.is_over() {
        return Err(A2AError::unsupported_operation("the task is over; send its `contextId` alone to start another"));
    } else {
        add_words(&mut held.session, id, require_words(prompt)?).await?;
    }
    Ok(held)
}

/// They answer a question, or steer a task at work. They are never taken for an approval.
async fn add_words(session: &mut Session, id: &str, prompt: Prompt) -> Result<(), Refusal> {
    use InteractionKind::{EditText, FreeText, MultipleChoice};
    let open = session.history.open().next().map(|it| (it.asked.id.clone(), it.asked.kind));
    match open {
        None => session.steer(Some(id), prompt).await.map(drop),
        Some((request, FreeText | MultipleChoice | EditText)) if prompt.images.is_empty() => {
            session.decide(request.as_str(), Decision { decision: Verdict::Approve, comment: Some(prompt.text) }).await
        }
        Some(_) => Err(session.busy()),
    }
}

pub async fn blocking(app: &Shared, caller: &Caller, request: SendMessageRequest) -> Result<Task, A2AError> {
    let options = request.configuration.as_ref().map(|it| (it.history_length, it.return_immediately));
    let (history_length, returns_immediately) = options.unwrap_or_default();
    let mut held = take(app, caller, request).await?;
    if returns_immediately != Some(true) {
        let stop = held.session.wait_for_stop().await;
        lost(&held, &stop).map_or(Ok(()), Err)?;
    }
    Ok(held.task(history_length))
}

/// The stream broke, which says nothing about the task.
fn lost(held: &Held, stop: &Stop) -> Option<A2AError> {
    let Stop::Ended(End::Failed { code, message }) = stop else { return None };
    (!held.is_over() && held.session.history.held.is_none()).then(|| A2AError::internal(format!("{code}: {message}")))
}

pub async fn streaming(
    app: &Shared,
    caller: &Caller,
    id: JsonRpcId,
    request: SendMessageRequest,
) -> Result<Response, A2AError> {
    let stream = app.streams.reserve()?;
    let held = take(app, caller, request).await?;
    let first = held.bare();
    Ok(stream.open(|sink| tell(held, id, first, sink)))
}

pub async fn subscribe(
    app: &Shared,
    caller: &Caller,
    id: JsonRpcId,
    request: SubscribeToTaskRequest,
) -> Result<Response, A2AError> {
    let held = Held::find(app, caller, &request.id).await?;
    if held.is_over() {
        return Err(A2AError::unsupported_operation("the task is over; GetTask has its result"));
    }
    let first = held.task(None);
    Ok(app.streams.reserve()?.open(|sink| tell(held, id, first, sink)))
}

async fn tell(mut held: Held, id: JsonRpcId, first: Task, mut sink: Sink) {
    let (task_id, context_id) = (first.id.clone(), first.context_id.clone());
    let chunk = |name: &str, text: &str, append, last_chunk| {
        let (task_id, context_id, artifact) = (task_id.clone(), context_id.clone(), artifact(name, text));
        let (append, last_chunk) = (Some(append), Some(last_chunk));
        let update = TaskArtifactUpdateEvent { task_id, context_id, artifact, append, last_chunk, metadata: None };
        success(&id, StreamResponse::ArtifactUpdate(update))
    };
    sink.data(success(&id, StreamResponse::Task(first)));
    let mut open = None;
    let word = |_: &Session, sink: &mut Sink, update| match update {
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
    let stop = held.session.tell_turn(&mut sink, true, word).await;
    if let Some(error) = lost(&held, &stop) {
        return sink.data(failure(id, &error));
    }
    // Some clients show artifacts only.
    if let Stop::Ended(End::Failed { message, .. }) = &stop {
        sink.data(chunk(ERROR_ARTIFACT, message, false, true));
    }
    let update = TaskStatusUpdateEvent { task_id, context_id, status: held.status(Some(&stop)), metadata: None };
    sink.data(success(&id, StreamResponse::StatusUpdate(update)));
}
