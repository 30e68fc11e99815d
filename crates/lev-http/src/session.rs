//! One request's hold on a thread: its past, a subscription to its future, and what can be done to it.
//!
//! Invariant: the subscription stands before anything is sent, so a stream misses nothing that its request causes.

use std::collections::VecDeque;
use std::sync::Arc;

use lev_client::{Client, Follower, Update};
use lev_protocol::{
    Answer, Cancel, Changed, ClientTool, Cursor, Delete, Error, ErrorCode, EventKind, Get, Interaction, Message,
    MessageId, Prompt, RequestId, Respond, RunStatus, Subscribe,
};
use tokio::sync::OwnedSemaphorePermit;

use crate::App;
use crate::callers::Caller;
use crate::history::{Beat, End, History};
use crate::refusal::{Code, Refusal};
use crate::threads::{self, Thread, Wishes};

/// The event at which a stream starts.
pub enum Start {
    Message(MessageId),
    Settled(RequestId),
}

/// Why a stream that ends at a request has ended.
pub enum Stop {
    Ended(End),
    /// Oldest first, and never empty.
    Asking(Vec<Interaction>),
}

pub struct Session {
    pub app: Arc<App>,
    pub caller: Caller,
    pub thread: Thread,
    pub history: History,
    pub client: Client,
    /// This request made the thread.
    is_new: bool,
    follower: Follower,
    is_caught_up: bool,
    /// Beats before it are dropped.
    start: Option<Start>,
    beats: VecDeque<Beat>,
    /// Requests that this session has answered, though the history may not show it yet.
    answered: Vec<RequestId>,
    _permit: OwnedSemaphorePermit,
}

async fn follow(client: &Client, thread: &Thread) -> Result<Follower, Error> {
    let request = Subscribe { since: Some(Cursor::default()), run: Some(thread.run_id()), tree: true };
    Follower::start(client.link(), request).await
}

impl Session {
    /// For a thread that the caller may see.
    pub async fn find(app: &Arc<App>, caller: &Caller, id: &str) -> Result<Self, Refusal> {
        Self::open(app, caller, threads::visible(&mut app.client(caller), caller, id).await?).await
    }

    /// For a thread of the caller's own.
    pub async fn find_or_make(app: &Arc<App>, caller: &Caller, wishes: &Wishes) -> Result<Self, Refusal> {
        let permit = app.admit_subscription()?;
        let (thread, is_new) = threads::find_or_make(app, caller, wishes).await?;
        Ok(Self { is_new, ..Self::with_permit(app, caller, thread, permit).await? })
    }

    /// It checks no access.
    pub async fn open(app: &Arc<App>, caller: &Caller, thread: Thread) -> Result<Self, Refusal> {
        Self::with_permit(app, caller, thread, app.admit_subscription()?).await
    }

    async fn with_permit(
        app: &Arc<App>,
        caller: &Caller,
        thread: Thread,
        permit: OwnedSemaphorePermit,
    ) -> Result<Self, Refusal> {
        let client = app.client(caller);
        let mut session = Self {
            app: Arc::clone(app),
            caller: caller.clone(),
            history: History::new(thread.run.run_id.clone()),
            follower: follow(&client, &thread).await?,
            thread,
            client,
            is_new: false,
            is_caught_up: false,
            start: None,
            beats: VecDeque::new(),
            answered: Vec::new(),
            _permit: permit,
        };
        while !session.is_caught_up {
            session.read().await?;
            session.beats.clear();
        }
        Ok(session)
    }

    async fn read(&mut self) -> Result<(), Refusal> {
        let Update::Event(event, _) = self.follower.next().await? else {
            self.is_caught_up = true;
            return Ok(());
        };
        let is_root = event.run_id == self.thread.run.run_id;
        self.start.take_if(|start| match (start, &event.kind) {
            (Start::Message(wanted), EventKind::MessageQueued { message, .. }) => is_root && wanted == message,
            (Start::Settled(wanted), EventKind::InteractionSettled { request_id, .. }) => wanted == request_id,
            _ => false,
        });
        if is_root && event.kind == EventKind::Deleted {
            return Err(Refusal::new(Code::ThreadNotFound, "the thread was deleted"));
        }
        let mut beats = Vec::new();
        self.history.apply(*event, &mut beats);
        if self.start.is_none() {
            self.beats.extend(beats);
        }
        Ok(())
    }

    /// Reads up to `start`. If it is in the past, the stream tells again what has happened since.
    pub async fn start_at(&mut self, start: Start) -> Result<(), Refusal> {
        let is_past = match &start {
            Start::Message(message) => *message <= self.history.last_message,
            Start::Settled(id) => self.history.request(id.as_str()).is_some_and(|it| it.settled.is_some()),
        };
        if is_past {
            self.follower = follow(&self.client, &self.thread).await?;
            (self.history, self.is_caught_up) = (History::new(self.thread.run.run_id.clone()), false);
        }
        self.beats.clear();
        self.start = Some(start);
        while self.start.is_some() {
            self.read().await?;
        }
        Ok(())
    }

    /// The next beat, of this turn or a later one.
    pub async fn beat(&mut self) -> Result<Beat, Refusal> {
        loop {
            match self.beats.pop_front() {
                Some(beat) => return Ok(beat),
                None => self.read().await?,
            }
        }
    }

    /// The next beat of this turn. With `stops_to_ask`, an open request stops the stream too.
    pub async fn beat_of_turn(&mut self, stops_to_ask: bool) -> Result<Beat, Stop> {
        loop {
            match self.beats.pop_front() {
                Some(Beat::Ended(end)) => return Err(Stop::Ended(end)),
                Some(beat) => return Ok(beat),
                None => {}
            }
            if let Some(stop) = self.standstill(stops_to_ask).filter(|_| self.is_caught_up) {
                return Err(stop);
            }
            self.read().await.map_err(|refusal| Stop::Ended(refusal.into()))?;
        }
    }

    /// Why nothing more will happen by itself, if so.
    pub fn standstill(&self, stops_to_ask: bool) -> Option<Stop> {
        let open = self.history.open().filter(|it| stops_to_ask && !self.answered.contains(&it.asked.id));
        let open: Vec<_> = open.map(|it| it.asked.clone()).collect();
        if !open.is_empty() {
            Some(Stop::Asking(open))
        } else if let Some(why) = &self.history.held {
            Some(Stop::Ended(End::Failed { code: "run_paused".into(), message: why.clone() }))
        } else if self.history.is_working {
            None
        } else {
            Some(Stop::Ended(self.history.turns.last().and_then(|turn| turn.end.clone()).unwrap_or(End::Done)))
        }
    }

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
        match self.client.call(message).await {
            Ok(queued) => self.start_at(Start::Message(queued.message)).await.map(|()| queued.message),
            Err(error) if error.code == ErrorCode::WrongState => Err(self.busy()),
            Err(error) => {
                self.undo().await;
                Err(error.into())
            }
        }
    }

    /// Adds to the turn that is under way. With none, nothing is stored.
    pub async fn steer(&mut self, id: Option<&str>, prompt: Prompt) -> Result<MessageId, Refusal> {
        self.thread.require_owner(&self.caller)?;
        self.thread.check_rights(&self.app)?;
        match self.client.call(Message { if_working: Some(true), ..self.message(id, prompt) }).await {
            Err(error) if error.code == ErrorCode::WrongState => Err(Refusal::new(
                Code::NoActiveRun,
                "no turn is under way, so nothing was stored; send it as a new run",
            )),
            outcome => Ok(outcome?.message),
        }
    }

    /// Whether a message was stored under the client's id. The daemon judges the key before it refuses a blank text.
    pub async fn has_message(&mut self, id: &str) -> Result<bool, Refusal> {
        match self.client.call(self.message(Some(id), Prompt::default())).await {
            Err(error) if error.code == ErrorCode::KeyReused => Ok(true),
            Err(error) if error.code != ErrorCode::BadArgument => Err(error.into()),
            _ => Ok(false),
        }
    }

    fn message(&self, id: Option<&str>, Prompt { text, images }: Prompt) -> Message {
        let key = id.map(|id| format!("http:{id}"));
        Message { key, run: self.thread.run_id(), text, images, env: self.app.env.clone(), ..Message::default() }
    }

    /// A refused request leaves no empty thread behind.
    pub async fn undo(&mut self) {
        let run = self.thread.run_id();
        if self.is_new
            && self.client.call(Get { run: run.clone() }).await.is_ok_and(|it| it.summary.status == RunStatus::Starting)
        {
            let _ = self.client.call(Delete { run }).await;
        }
    }

    /// Why the thread takes no new turn.
    pub fn busy(&self) -> Refusal {
        let approvals: Vec<_> = self.history.open().filter(|it| !it.is_clients()).map(|it| self.approval(it)).collect();
        if !approvals.is_empty() {
            let why = "the thread waits for a decision; approve or reject it first";
            return Refusal::new(Code::ApprovalPending, why).with("approvals", approvals.into());
        }
        let state = self.history.held.as_deref().unwrap_or("a turn is under way");
        let id = &self.thread.id;
        Refusal::new(Code::ThreadBusy, format!("{state}; wait for its end, or POST /v1/sessions/{id}/stop"))
    }

    /// It checks no access.
    pub async fn respond(&mut self, request: &RequestId, answer: Answer) -> Result<(), Refusal> {
        self.client.call(Respond { key: None, request: request.to_string(), answer }).await?;
        self.answered.push(request.clone());
        Ok(())
    }

    pub async fn cancel(&mut self) -> Result<Changed, Refusal> {
        Ok(self.client.call(Cancel { run: self.thread.run_id() }).await?)
    }
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Failed { code: refusal.code.name(), message: refusal.detail }
    }
}
