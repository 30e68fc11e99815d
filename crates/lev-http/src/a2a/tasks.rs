//! Presents a thread's turns as A2A tasks. A task's id is `<thread>:<number of the turn's first message>`.

use ::a2a::{
    A2AError, Artifact, CancelTaskRequest, GetTaskRequest, ListTasksRequest, ListTasksResponse, Message, Part, Role,
    Task, TaskState, TaskStatus,
};
use chrono::DateTime;
use lev_protocol::text::excerpt;
use lev_protocol::{Interaction, InteractionKind, MessageId};
use serde_json::json;

use super::non_empty;
use crate::callers::Caller;
use crate::history::{ThreadMessage, ThreadTurn};
use crate::refusal::Code;
use crate::session::{OnRequest, StreamStop, ThreadSession};
use crate::thread_update::TurnEnd;
use crate::threads::Thread;
use crate::{Shared, threads};

/// The id of the artifact that says why a task failed.
pub const ERROR_ARTIFACT: &str = "error";

pub fn artifact(id: &str, text: &str) -> Artifact {
    let parts = vec![Part::text(text)];
    Artifact { artifact_id: id.to_owned(), name: None, description: None, parts, metadata: None, extensions: None }
}

/// One task of a thread.
pub struct ThreadTask {
    pub session: ThreadSession,
    /// The message that started the task's turn.
    pub first: MessageId,
}

impl ThreadTask {
    pub async fn find(app: &Shared, caller: &Caller, id: &str) -> Result<Self, A2AError> {
        let missing = || A2AError::task_not_found(&excerpt(id, 140));
        let (thread, number) = id.rsplit_once(':').ok_or_else(missing)?;
        let first = MessageId(number.parse().map_err(|_| missing())?);
        let session = match ThreadSession::find(app, caller, thread).await {
            Err(refusal) if refusal.code == Code::ThreadNotFound => return Err(missing()),
            session => session?,
        };
        let task = Self { session, first };
        if task.turn().is_none() {
            return Err(missing());
        }
        Ok(task)
    }

    /// The task that the session has reached.
    pub fn latest(session: ThreadSession) -> Self {
        let first = session.history.turns.last().map_or(MessageId(0), |turn| turn.message);
        Self { session, first }
    }

    pub fn id(&self) -> String {
        format!("{}:{}", self.session.thread.id, self.first)
    }

    fn turn(&self) -> Option<&ThreadTurn> {
        self.session.history.turns.iter().rfind(|turn| turn.message == self.first)
    }

    pub fn is_over(&self) -> bool {
        self.turn().is_none_or(|turn| turn.end.is_some())
    }

    fn message(&self, id: String, role: Role, parts: Vec<Part>) -> Message {
        Message {
            message_id: id,
            context_id: Some(self.session.thread.id.clone()),
            task_id: Some(self.id()),
            ..Message::new(role, parts)
        }
    }

    /// The prompt of each open request, followed by the approval of each one that is for a person.
    fn request_parts(&self, open: &[Interaction]) -> Vec<Part> {
        let mut parts: Vec<_> = open.iter().map(|request| Part::text(&request.prompt)).collect();
        for request in open {
            if request.kind != InteractionKind::ClientTool {
                let approval = self.session.approval_of(request);
                parts.push(Part::data(json!({"type": "approval_request", "approval": approval})));
            }
        }
        parts
    }

    pub fn status(&self, stop: Option<&StreamStop>) -> TaskStatus {
        let (state, parts) = match stop {
            None => (TaskState::Working, Vec::new()),
            Some(StreamStop::Ended(TurnEnd::Done)) => (TaskState::Completed, Vec::new()),
            Some(StreamStop::Ended(TurnEnd::Cancelled)) => (TaskState::Canceled, Vec::new()),
            // A paused run can be resumed, and a failed task never changes again.
            Some(StreamStop::Ended(TurnEnd::Failed { message, .. })) if !self.is_over() => {
                (TaskState::InputRequired, vec![Part::text(message)])
            }
            Some(StreamStop::Ended(TurnEnd::Failed { message, .. })) => (TaskState::Failed, vec![Part::text(message)]),
            Some(StreamStop::Asking(open)) => (TaskState::InputRequired, self.request_parts(open)),
        };
        let updated_at_ms = self.turn().map_or(0, |turn| turn.updated_at_ms);
        let message = if parts.is_empty() {
            None
        } else {
            Some(self.message(format!("status-{updated_at_ms}"), Role::Agent, parts))
        };
        TaskStatus { state, message, timestamp: DateTime::from_timestamp_millis(updated_at_ms) }
    }

    /// The task without its content, for the start of a stream that is about to bring it.
    pub fn to_empty_task(&self) -> Task {
        Task {
            id: self.id(),
            context_id: self.session.thread.id.clone(),
            status: self.status(None),
            artifacts: None,
            history: None,
            metadata: None,
        }
    }

    /// The task as it stands, with at most the last `history_length` of its messages.
    pub fn to_task(&self, history_length: Option<i32>) -> Task {
        let stop = match self.turn().and_then(|turn| turn.end.clone()) {
            Some(end) => Some(StreamStop::Ended(end)),
            None => self.session.stop_reason(OnRequest::Stop),
        };
        let mut artifacts = Vec::new();
        let mut history = Vec::new();
        for entry in self.turn().iter().flat_map(|turn| &turn.entries) {
            match entry {
                ThreadMessage::User { id, text } => {
                    history.push(self.message(id.clone(), Role::User, vec![Part::text(text)]))
                }
                ThreadMessage::Assistant { id, text, .. } if !text.is_empty() => {
                    artifacts.push(artifact(id, text));
                    history.push(self.message(id.clone(), Role::Agent, vec![Part::text(text)]));
                }
                ThreadMessage::Assistant { .. } | ThreadMessage::Tool { .. } => {}
            }
        }
        if let Some(StreamStop::Ended(TurnEnd::Failed { message, .. })) = &stop {
            artifacts.push(artifact(ERROR_ARTIFACT, message));
        }
        if let Some(length) = history_length {
            let kept = usize::try_from(length).unwrap_or(0);
            history.drain(..history.len().saturating_sub(kept));
        }
        Task {
            status: self.status(stop.as_ref()),
            artifacts: if artifacts.is_empty() { None } else { Some(artifacts) },
            history: if history.is_empty() { None } else { Some(history) },
            ..self.to_empty_task()
        }
    }
}

pub async fn get(app: &Shared, caller: &Caller, request: GetTaskRequest) -> Result<Task, A2AError> {
    Ok(ThreadTask::find(app, caller, &request.id).await?.to_task(request.history_length))
}

pub async fn cancel(app: &Shared, caller: &Caller, request: CancelTaskRequest) -> Result<Task, A2AError> {
    let mut task = ThreadTask::find(app, caller, &request.id).await?;
    if task.is_over() || !task.session.cancel().await?.changed {
        return Err(A2AError::task_not_cancelable(&request.id));
    }
    while !task.is_over() {
        task.session.next_updates().await?;
    }
    Ok(task.to_task(None))
}

pub async fn list(app: &Shared, caller: &Caller, request: ListTasksRequest) -> Result<ListTasksResponse, A2AError> {
    let page_size = request.page_size.unwrap_or(50);
    if !(1..=100).contains(&page_size) {
        return Err(A2AError::invalid_params("`pageSize` must be 1 to 100"));
    }
    let offset = page_offset(request.page_token.as_deref())?;
    let mut tasks = Vec::new();
    for thread in threads_to_list(app, caller, request.context_id.as_deref()).await? {
        if let Some(session) = ThreadSession::open_if_exists(app, caller, thread).await? {
            tasks.extend(tasks_of(session, &request));
        }
    }
    if let Some(state) = request.status
        && state != TaskState::Unspecified
    {
        tasks.retain(|task| task.status.state == state);
    }
    tasks.retain(|task| task.status.timestamp >= request.status_timestamp_after);
    tasks.sort_by_key(|task| std::cmp::Reverse(task.status.timestamp));
    let total = tasks.len();
    let end = offset + page_size as usize;
    Ok(ListTasksResponse {
        tasks: tasks.into_iter().take(end).skip(offset).collect(),
        next_page_token: if end < total { end.to_string() } else { String::new() },
        page_size,
        total_size: total as i32,
    })
}

/// Reads a page token, which is the number of tasks on the earlier pages.
fn page_offset(token: Option<&str>) -> Result<usize, A2AError> {
    let Some(token) = non_empty(token) else { return Ok(0) };
    let offset: u32 = token.parse().map_err(|_| A2AError::invalid_params("`pageToken` must be a `nextPageToken`"))?;
    Ok(offset as usize)
}

/// The thread of the given context, or else the newest threads that the caller may see.
async fn threads_to_list(app: &Shared, caller: &Caller, context_id: Option<&str>) -> Result<Vec<Thread>, A2AError> {
    let mut client = app.client(caller);
    let Some(id) = non_empty(context_id) else {
        return Ok(threads::newest(&mut client, caller.owner_filter(), threads::MAX_SCANNED).await?);
    };
    match threads::find(&mut client, id).await? {
        Some(thread) if thread.is_visible_to(caller) => Ok(vec![thread]),
        _ => Ok(Vec::new()),
    }
}

/// Every task of a thread, newest first, with as much content as the request asks for.
fn tasks_of(session: ThreadSession, request: &ListTasksRequest) -> Vec<Task> {
    let history_length = request.history_length.unwrap_or(0);
    let first_messages: Vec<_> = session.history.turns.iter().rev().map(|turn| turn.message).collect();
    let mut current = ThreadTask::latest(session);
    let mut tasks = Vec::new();
    for first in first_messages {
        current.first = first;
        let mut task = current.to_task(Some(history_length));
        if request.include_artifacts != Some(true) {
            task.artifacts = None;
        }
        tasks.push(task);
    }
    tasks
}
