//! A session is one request's view of a thread: the history so far, and a subscription to what follows.
//!
//! Invariant: the subscription stands before anything is sent, so a stream misses nothing that its request causes.

mod actions;

use std::collections::VecDeque;
use std::sync::Arc;

use lev_client::{Client, Follower, Update};
use lev_listener::EventSink;
use lev_protocol::{
    Cursor, Error, ErrorCode, EventKind, Interaction, InteractionKind, MessageId, RequestId, Subscribe,
};

use crate::App;
use crate::callers::Caller;
use crate::history::History;
use crate::history_cache::CachedHistory;
use crate::refusal::{Code, Refusal};
use crate::thread_update::{ThreadUpdate, TurnEnd};
use crate::threads::{self, Thread, ThreadOptions};

/// A request that had to read more bytes of events than this caches the history for the next.
const MIN_CACHED_BYTES: usize = 32 << 10;

/// The event at which a stream starts.
pub enum StreamStart {
    Message(MessageId),
    Settled(RequestId),
    /// The next change of status.
    Status,
}

/// What a stream does when a run in the thread opens a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnRequest {
    /// It ends, and the client's answer opens a new stream.
    Stop,
    /// It stays open, and the client answers on another connection.
    Continue,
}

/// Why a stream has ended.
pub enum StreamStop {
    Ended(TurnEnd),
    /// These requests are open, oldest first. There is at least one.
    Asking(Vec<Interaction>),
}

/// A thread as one caller's request reads it and acts on it.
pub struct ThreadSession {
    pub app: Arc<App>,
    pub caller: Caller,
    pub thread: Thread,
    pub history: History,
    /// This request made the thread.
    is_new: bool,
    follower: Follower,
    /// How far `history` goes.
    cursor: Cursor,
    /// The size of the events up to `cursor`.
    bytes: usize,
    is_caught_up: bool,
    /// The event at which the stream starts, until it has been read. Updates before it are dropped.
    start: Option<StreamStart>,
    /// The updates that have been read and not yet taken.
    updates: VecDeque<ThreadUpdate>,
    /// Requests that this session has answered, though the history may not show it yet.
    answered: Vec<RequestId>,
}

impl StreamStart {
    /// Whether this is the event. `is_root` says that it belongs to the thread's root run.
    fn matches(&self, event: &EventKind, is_root: bool) -> bool {
        match (self, event) {
            (Self::Message(wanted), EventKind::MessageQueued { message, .. }) => is_root && wanted == message,
            (Self::Settled(wanted), EventKind::InteractionSettled { request_id, .. }) => wanted == request_id,
            (Self::Status, EventKind::StatusChanged { .. }) => is_root,
            _ => false,
        }
    }
}

fn is_client_call(event: &EventKind) -> bool {
    matches!(event, EventKind::InteractionOpened { request } if request.kind == InteractionKind::ClientTool)
}

fn deleted() -> Refusal {
    Refusal::new(Code::ThreadNotFound, "the thread was deleted; a message with its id starts a new one")
}

/// Converts an error about the thread's run. If the daemon cannot find that run, the thread was deleted.
fn unless_deleted(error: Error) -> Refusal {
    if error.code == ErrorCode::NotFound { deleted() } else { error.into() }
}

async fn follow(app: &App, caller: &Caller, thread: &Thread, since: &Cursor) -> Result<Follower, Refusal> {
    let request = Subscribe { since: Some(since.clone()), run: Some(thread.run_id()), tree: true };
    app.follow(caller, request).await.map_err(unless_deleted)
}

impl ThreadSession {
    /// Opens a thread that the caller may see.
    pub async fn find(app: &Arc<App>, caller: &Caller, id: &str) -> Result<Self, Refusal> {
        let thread = threads::visible(&mut app.client(caller), caller, id).await?;
        Self::open(app, caller, thread).await
    }

    /// Opens a thread of the caller's own, which is created if it does not exist.
    pub async fn find_or_create(app: &Arc<App>, caller: &Caller, options: &ThreadOptions) -> Result<Self, Refusal> {
        let (thread, is_new) = threads::find_or_create(app, caller, options).await?;
        let mut session = Self::open(app, caller, thread).await?;
        session.is_new = is_new;
        Ok(session)
    }

    /// Opens a thread for a listing, which passes over one that has just been deleted. It checks no access.
    pub async fn open_if_exists(app: &Arc<App>, caller: &Caller, thread: Thread) -> Result<Option<Self>, Refusal> {
        match Self::open(app, caller, thread).await {
            Err(refusal) if refusal.code == Code::ThreadNotFound => Ok(None),
            session => session.map(Some),
        }
    }

    /// Opens a thread and reads its history. It checks no access.
    pub async fn open(app: &Arc<App>, caller: &Caller, thread: Thread) -> Result<Self, Refusal> {
        let run = &thread.run.run_id;
        if let Some(cached) = app.history_cache.get(run) {
            match Self::open_at(app, caller, thread.clone(), cached).await {
                // Events of other runs have been pruned since.
                Err(refusal) if refusal.code == Code::BadCursor => {}
                session => return session,
            }
        }
        Self::open_at(app, caller, thread.clone(), CachedHistory::at_start(run)).await
    }

    async fn open_at(app: &Arc<App>, caller: &Caller, thread: Thread, cached: CachedHistory) -> Result<Self, Refusal> {
        let CachedHistory { history, cursor, bytes } = cached;
        let mut session = Self {
            app: Arc::clone(app),
            caller: caller.clone(),
            follower: follow(app, caller, &thread, &cursor).await?,
            thread,
            history,
            cursor,
            bytes,
            is_new: false,
            is_caught_up: false,
            start: None,
            updates: VecDeque::new(),
            answered: Vec::new(),
        };
        while !session.is_caught_up {
            session.read_one().await?;
            session.updates.clear();
        }
        if session.bytes - bytes > MIN_CACHED_BYTES {
            let cached = CachedHistory {
                history: session.history.committed(),
                cursor: session.cursor.clone(),
                bytes: session.bytes,
            };
            app.history_cache.keep(&session.thread.run.run_id, cached);
        }
        Ok(session)
    }

    /// A connection for one request, so that a stream holds only its subscription.
    fn client(&self) -> Client {
        self.app.client(&self.caller)
    }

    /// Reads one event, and returns whether it hands a call to the client.
    async fn read_one(&mut self) -> Result<bool, Refusal> {
        let (event, json) = match self.follower.next().await.map_err(unless_deleted)? {
            Update::Event(event, json) => (event, json),
            Update::CaughtUp(cursor) => {
                self.cursor = cursor;
                self.is_caught_up = true;
                return Ok(false);
            }
        };
        if let Some(cursor) = &event.cursor {
            self.cursor = cursor.clone();
            self.bytes += json.get().len();
        }
        let is_root = event.run_id == self.thread.run.run_id;
        if is_root && event.kind == EventKind::Deleted {
            return Err(deleted());
        }
        if self.start.as_ref().is_some_and(|start| start.matches(&event.kind, is_root)) {
            self.start = None;
        }
        let is_handed_out = is_client_call(&event.kind);
        let mut updates = Vec::new();
        self.history.apply(*event, &mut updates);
        if self.start.is_none() {
            self.updates.extend(updates);
        }
        Ok(is_handed_out)
    }

    /// Reads one event, or all the client's calls that were handed out together.
    async fn read(&mut self) -> Result<(), Refusal> {
        let is_handed_out = self.read_one().await?;
        if is_handed_out && self.is_caught_up {
            self.catch_up().await?;
        }
        Ok(())
    }

    /// Reads all that is committed by now. Only a new subscription says where that ends.
    pub async fn catch_up(&mut self) -> Result<(), Refusal> {
        self.subscribe().await?;
        while !self.is_caught_up {
            self.read_one().await?;
        }
        Ok(())
    }

    async fn subscribe(&mut self) -> Result<(), Refusal> {
        self.follower = follow(&self.app, &self.caller, &self.thread, &self.cursor).await?;
        self.is_caught_up = false;
        Ok(())
    }

    /// Reads up to `start`. If it is in the past, the stream tells again what has happened since.
    pub async fn start_at(&mut self, start: StreamStart) -> Result<(), Refusal> {
        let is_past = match &start {
            StreamStart::Message(message) => *message <= self.history.last_message,
            StreamStart::Settled(id) => self.history.request(id.as_str()).is_some_and(|it| it.settled.is_some()),
            StreamStart::Status => false,
        };
        if is_past {
            self.history = History::new(self.thread.run.run_id.clone());
            self.cursor = Cursor::default();
            self.bytes = 0;
            self.subscribe().await?;
        }
        self.updates.clear();
        self.start = Some(start);
        while self.start.is_some() {
            self.read_one().await?;
        }
        Ok(())
    }

    /// Waits for the next updates, of this turn or a later one.
    pub async fn next_updates(&mut self) -> Result<VecDeque<ThreadUpdate>, Refusal> {
        while self.updates.is_empty() {
            self.read().await?;
        }
        Ok(std::mem::take(&mut self.updates))
    }

    /// Has `write_update` put each update into the sink, until the turn ends or `on_request` stops the stream.
    pub async fn stream_turn(
        &mut self,
        sink: &mut EventSink,
        on_request: OnRequest,
        mut write_update: impl FnMut(&Self, &mut EventSink, ThreadUpdate),
    ) -> StreamStop {
        loop {
            if let Some(stop) = self.drain(on_request, |session, update| write_update(session, sink, update)) {
                return stop;
            }
            sink.flush().await;
            if let Err(refusal) = self.read().await {
                return StreamStop::Ended(refusal.into());
            }
        }
    }

    /// Reads and drops updates until the turn ends or asks.
    pub async fn wait_for_stop(&mut self) -> StreamStop {
        loop {
            if let Some(stop) = self.drain(OnRequest::Stop, |_, _| {}) {
                return stop;
            }
            if let Err(refusal) = self.read().await {
                return StreamStop::Ended(refusal.into());
            }
        }
    }

    /// Gives `take` the updates that have been read, and returns why the stream stops, if it does.
    fn drain(&mut self, on_request: OnRequest, mut take: impl FnMut(&Self, ThreadUpdate)) -> Option<StreamStop> {
        while let Some(update) = self.updates.pop_front() {
            match update {
                ThreadUpdate::TurnEnded(end) => return Some(StreamStop::Ended(end)),
                update => take(self, update),
            }
        }
        if !self.is_caught_up {
            return None;
        }
        self.stop_reason(on_request)
    }

    /// Says why nothing more will happen by itself, or returns `None` while the thread is at work.
    pub fn stop_reason(&self, on_request: OnRequest) -> Option<StreamStop> {
        if on_request == OnRequest::Stop {
            let unanswered = self.unanswered_requests();
            if !unanswered.is_empty() {
                return Some(StreamStop::Asking(unanswered));
            }
        }
        if let Some(why) = &self.history.pause_reason {
            return Some(StreamStop::Ended(TurnEnd::Failed { code: "run_paused".into(), message: why.clone() }));
        }
        if self.history.is_working {
            return None;
        }
        let last_end = self.history.turns.last().and_then(|turn| turn.end.clone());
        Some(StreamStop::Ended(last_end.unwrap_or(TurnEnd::Done)))
    }

    fn unanswered_requests(&self) -> Vec<Interaction> {
        let open = self.history.open_requests().map(|request| &request.interaction);
        open.filter(|request| !self.answered.contains(&request.id)).cloned().collect()
    }
}

impl From<Refusal> for TurnEnd {
    fn from(refusal: Refusal) -> Self {
        Self::Failed { code: refusal.code.name(), message: refusal.detail }
    }
}
