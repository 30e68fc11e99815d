//! Carries out what a request can do to its thread: start a turn, steer, answer, cancel and compact.

use lev_protocol::{
    Answer, Cancel, Changed, ClientTool, Compact, Delete, Error, ErrorCode, Get, Message, MessageId, Prompt, RequestId,
    Respond, RunStatus,
};

use super::{StreamStart, ThreadSession, unless_deleted};
use crate::refusal::{Code, Refusal};

impl ThreadSession {
    /// Starts a turn, and the stream with it. `id` is the client's for the message: a resend tells the turn again.
    pub async fn start_turn(
        &mut self,
        id: Option<&str>,
        prompt: Prompt,
        tools: Vec<ClientTool>,
    ) -> Result<MessageId, Refusal> {
        self.thread.check_rights(&self.app)?;
        let lease_ms = Some(self.app.config.lease_ms());
        let message = Message { client_tools: tools, lease_ms, if_working: Some(false), ..self.message(id, prompt) };
        match self.client().call(message).await {
            Ok(queued) => {
                self.start_at(StreamStart::Message(queued.message)).await?;
                Ok(queued.message)
            }
            Err(error) if error.code == ErrorCode::WrongState => Err(self.busy()),
            Err(error) => {
                let refusal = self.start_refusal(error).await;
                self.delete_if_unused().await;
                Err(refusal)
            }
        }
    }

    /// Tells the request's faults from the server's, when a turn could not start.
    async fn start_refusal(&self, error: Error) -> Refusal {
        match error.code {
            ErrorCode::NoProvider if self.is_new && self.thread.has_own_model() => Refusal::bad(error.sentence()),
            ErrorCode::NotFound => match self.client().call(Get { run: self.thread.run_id() }).await {
                Ok(_) => Refusal::new(Code::NotConfigured, error.sentence()),
                Err(gone) => unless_deleted(gone),
            },
            _ => error.into(),
        }
    }

    /// Adds to the turn that is under way. With none, nothing is stored.
    pub async fn steer(&mut self, id: Option<&str>, prompt: Prompt) -> Result<MessageId, Refusal> {
        self.thread.require_owner(&self.caller)?;
        self.thread.check_rights(&self.app)?;
        let message = Message { if_working: Some(true), ..self.message(id, prompt) };
        match self.client().call(message).await {
            Ok(queued) => Ok(queued.message),
            Err(error) if error.code == ErrorCode::WrongState => Err(Refusal::new(
                Code::NoActiveRun,
                "no turn is under way, so nothing was stored; send it as a new run",
            )),
            Err(error) => Err(unless_deleted(error)),
        }
    }

    /// Whether a message was stored under the client's id.
    ///
    /// It sends a blank message under that id. The daemon judges the key before it refuses a blank text.
    pub async fn has_message(&mut self, id: &str) -> Result<bool, Refusal> {
        match self.client().call(self.message(Some(id), Prompt::default())).await {
            Err(error) if error.code == ErrorCode::KeyReused => Ok(true),
            Err(error) if error.code != ErrorCode::BadArgument => Err(unless_deleted(error)),
            _ => Ok(false),
        }
    }

    fn message(&self, id: Option<&str>, Prompt { text, images }: Prompt) -> Message {
        let key = id.map(|id| format!("http:{id}"));
        Message {
            key,
            run: self.thread.run_id(),
            text,
            literal: true,
            images,
            env: self.app.env.clone(),
            ..Message::default()
        }
    }

    /// Deletes the thread if this request made it and no turn has started, so that a refusal leaves nothing behind.
    pub async fn delete_if_unused(&mut self) {
        if !self.is_new {
            return;
        }
        let run = self.thread.run_id();
        let Ok(meta) = self.client().call(Get { run: run.clone() }).await else { return };
        if meta.summary.status == RunStatus::Starting {
            let _ = self.client().call(Delete { run }).await;
        }
    }

    /// The refusal that says why the thread takes no new turn.
    pub fn busy(&self) -> Refusal {
        let approvals: Vec<_> =
            self.history.open_requests().filter(|it| !it.is_client_tool()).map(|it| self.approval(it)).collect();
        if !approvals.is_empty() {
            let why = "the thread waits for a decision; approve or reject it first";
            return Refusal::new(Code::ApprovalPending, why).with("approvals", approvals.into());
        }
        let state = self.history.pause_reason.as_deref().unwrap_or("a turn is under way");
        let id = &self.thread.id;
        Refusal::new(Code::ThreadBusy, format!("{state}; wait for its end, or POST /v1/sessions/{id}/stop"))
    }

    /// Answers a request. It checks no access.
    pub async fn respond(&mut self, request: &RequestId, answer: Answer) -> Result<(), Refusal> {
        let respond = Respond { key: None, request: request.to_string(), answer };
        self.client().call(respond).await.map_err(unless_deleted)?;
        self.answered.push(request.clone());
        Ok(())
    }

    pub async fn cancel(&mut self) -> Result<Changed, Refusal> {
        self.client().call(Cancel { run: self.thread.run_id() }).await.map_err(unless_deleted)
    }

    /// Asks for a summary of the conversation, and returns whether one was written. A turn that is under way writes it
    /// before its next model call, which this does not wait for.
    pub async fn compact(&mut self) -> Result<bool, Refusal> {
        self.thread.require_owner(&self.caller)?;
        let was_working = self.history.is_working;
        let summaries_before = self.history.summaries;
        let compact = Compact { run: self.thread.run_id(), env: self.app.env.clone() };
        self.client().call(compact).await.map_err(unless_deleted)?;
        if !was_working {
            self.start_at(StreamStart::Status).await?;
            self.wait_for_stop().await;
        }
        Ok(self.history.summaries > summaries_before)
    }
}
