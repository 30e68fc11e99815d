//! A thread's turns as A2A tasks. A task's id is `<thread>:<number of the turn's first message>`.

use ::a2a::{
    A2AError, Artifact, CancelTaskRequest, GetTaskRequest, ListTasksRequest, ListTasksResponse, Message, Part, Role,
    Task, TaskState, TaskStatus,
};
use chrono::DateTime;
use lev_protocol::text::excerpt;
use lev_protocol::{InteractionKind, MessageId};
use serde_json::json;

use crate::callers::Caller;
use crate::history::{ThreadMessage, ThreadTurn};
use crate::refusal::Code;
use crate::session::{StreamStop, ThreadSession};
use crate::thread_update::TurnEnd;
use crate::{Shared, threads};

pub const ERROR_ARTIFACT: &str = "error";

pub fn artifact(id: &str, text: &str) -> Artifact {
    let (artifact_id, parts) = (id.to_owned(), vec![Part::text(text)]);
    Artifact { artifact_id, name: None, description: None, parts, metadata: None, extensions: None }
}

/// One task of a thread.
pub struct ThreadTask {
    pub session: ThreadSession,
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
        Some(Self { session, first }).filter(|task| task.turn().is_some()).ok_or_else(missing)
    }

    /// The task that the session has reached.
    pub fn latest(session: ThreadSession) -> Self {
        Self { first: session.history.turns.last().map_or(MessageId(0), |turn| turn.message), session }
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
        let (context_id, task_id) = (Some(self.session.thread.id.clone()), Some(self.id()));
        Message { message_id: id, context_id, task_id, ..Message::new(role, parts) }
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
            Some(StreamStop::Asking(open)) => {
                let mut parts: Vec<_> = open.iter().map(|it| Part::text(&it.prompt)).collect();
                let approvals = open.iter().filter(|it| it.kind != InteractionKind::ClientTool);
                parts.extend(approvals.map(|it| {
                    Part::data(json!({"type": "approval_request", "approval": self.session.approval_of(it)}))
                }));
                (TaskState::InputRequired, parts)
            }
        };
        let updated_at_ms = self.turn().map_or(0, |turn| turn.updated_at_ms);
        let message = (!parts.is_empty()).then(|| self.message(format!("status-{updated_at_ms}"), Role::Agent, parts));
        TaskStatus { state, message, timestamp: DateTime::from_timestamp_millis(updated_at_ms) }
    }

    /// With no content, for the start of a stream that is about to bring it.
    pub fn to_empty_task(&self) -> Task {
        let (id, context_id) = (self.id(), self.session.thread.id.clone());
        Task { id, context_id, status: self.status(None), artifacts: None, history: None, metadata: None }
    }

    pub fn to_task(&self, history_length: Option<i32>) -> Task {
        let stop = self
            .turn()
            .and_then(|turn| turn.end.clone())
            .map(StreamStop::Ended)
            .or_else(|| self.session.stop_reason(true));
        let (mut artifacts, mut history) = (Vec::new(), Vec::new());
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
        let kept = history_length.map_or(usize::MAX, |length| usize::try_from(length).unwrap_or(0));
        history.drain(..history.len().saturating_sub(kept));
        Task {
            status: self.status(stop.as_ref()),
            artifacts: Some(artifacts).filter(|it| !it.is_empty()),
            history: Some(history).filter(|it| !it.is_empty()),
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
    let offset = request.page_token.as_deref().filter(|it| !it.is_empty()).map_or(Ok(0), str::parse::<u32>);
    let offset = offset.map_err(|_| A2AError::invalid_params("`pageToken` must be a `nextPageToken`"))? as usize;
    let (mut client, owner) = (app.client(caller), (!caller.is_operator()).then_some(caller.name.as_str()));
    let found = match request.context_id.as_deref().filter(|it| !it.is_empty()) {
        Some(id) => threads::find(&mut client, id).await?.into_iter().filter(|it| it.is_visible_to(caller)).collect(),
        None => threads::newest(&mut client, owner, threads::MAX_SCANNED).await?,
    };
    let mut tasks = Vec::new();
    for thread in found {
        let Some(mut task) = ThreadSession::open_if_exists(app, caller, thread).await?.map(ThreadTask::latest) else {
            continue;
        };
        for position in (0..task.session.history.turns.len()).rev() {
            task.first = task.session.history.turns[position].message;
            let mut task = task.to_task(request.history_length.or(Some(0)));
            task.artifacts.take_if(|_| request.include_artifacts != Some(true));
            tasks.push(task);
        }
    }
    let state = request.status.filter(|it| *it != TaskState::Unspecified);
    tasks.retain(|it| {
        state.as_ref().is_none_or(|state| it.status.state == *state)
            && it.status.timestamp >= request.status_timestamp_after
    });
    tasks.sort_by_key(|it| std::cmp::Reverse(it.status.timestamp));
    let (total, end) = (tasks.len(), offset + page_size as usize);
    Ok(ListTasksResponse {
        tasks: tasks.into_iter().take(end).skip(offset).collect(),
        next_page_token: if end < total { end.to_string() } else { String::new() },
        page_size,
        total_size: total as i32,
    })
}
