//! One request's hold on a thread: its past, and a subscription to its future.
//!
//! Invariant: the subscription stands before anything is sent, so a stream misses nothing that its request causes.

mod actions;

use std::collections::VecDeque;
use std::sync::Arc;

use lev_client::{Client, Follower, Update};
use lev_protocol::{
    Cursor, Error, ErrorCode, EventKind, Interaction, InteractionKind, MessageId, RequestId, Subscribe,
};

use crate::App;
use crate::callers::Caller;
use crate::history::History;
use crate::history_cache::CachedHistory;
use crate::refusal::{Code, Refusal};
use crate::sse::EventSink;
use crate::thread_update::{ThreadUpdate, TurnEnd};
use crate::threads::{self, Thread, ThreadOptions};

/// A request that had to read more than this leaves a bookmark for the next.
const MIN_CACHED_BYTES: usize = 32 << 10;

/// The event at which a stream starts.
pub enum StreamStart {
    Message(MessageId),
    Settled(RequestId),
    /// The next change of status.
    Status,
}

/// Why a stream that ends at a request has ended.
pub enum StreamStop {
    Ended(TurnEnd),
    /// Oldest first, and never empty.
    Asking(Vec<Interaction>),
}

pub struct ThreadSession {
    pub app: Arc<App>,
    pub caller: Caller,
    pub thread: Thread,
    pub history: History,
    /// This request made the thread.
    is_new: bool,
    follower: Follower,
    /// How far `history` goes, and the size of the events up to there.
    cursor: Cursor,
    bytes: usize,
    is_caught_up: bool,
    /// Updates before it are dropped.
    start: Option<StreamStart>,
    updates: VecDeque<ThreadUpdate>,
    /// Requests that this session has answered, though the history may not show it yet.
    answered: Vec<RequestId>,
}

fn deleted() -> Refusal {
    Refusal::new(Code::ThreadNotFound, "the thread was deleted; a message with its id starts a new one")
}

fn unless_deleted(error: Error) -> Refusal {
    if error.code == ErrorCode::NotFound { deleted() } else { error.into() }
}

async fn follow(app: &App, caller: &Caller, thread: &Thread, since: &Cursor) -> Result<Follower, Refusal> {
    let request = Subscribe { since: Some(since.clone()), run: Some(thread.run_id()), tree: true };
    app.follow(caller, request).await.map_err(unless_deleted)
}

impl ThreadSession {
    /// For a thread that the caller may see.
    pub async fn find(app: &Arc<App>, caller: &Caller, id: &str) -> Result<Self, Refusal> {
        Self::open(app, caller, threads::visible(&mut app.client(caller), caller, id).await?).await
    }

    /// For a thread of the caller's own.
    pub async fn find_or_create(app: &Arc<App>, caller: &Caller, options: &ThreadOptions) -> Result<Self, Refusal> {
        let (thread, is_new) = threads::find_or_create(app, caller, options).await?;
        Ok(Self { is_new, ..Self::open(app, caller, thread).await? })
    }

    /// For listings, which pass over a thread that has just been deleted. It checks no access.
    pub async fn open_if_exists(app: &Arc<App>, caller: &Caller, thread: Thread) -> Result<Option<Self>, Refusal> {
        match Self::open(app, caller, thread).await {
            Err(refusal) if refusal.code == Code::ThreadNotFound => Ok(None),
            session => session.map(Some),
        }
    }

    /// It checks no access.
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
            let (history, cursor) = (session.history.committed(), session.cursor.clone());
            app.history_cache.keep(&session.thread.run.run_id, CachedHistory { history, cursor, bytes: session.bytes });
        }
        Ok(session)
    }

    /// A connection for one request, so that a stream holds only its subscription.
    fn client(&self) -> Client {
        self.app.client(&self.caller)
    }

    /// Returns whether the event hands a call to the client.
    async fn read_one(&mut self) -> Result<bool, Refusal> {
        let (event, json) = match self.follower.next().await.map_err(unless_deleted)? {
            Update::Event(event, json) => (event, json),
            Update::CaughtUp(cursor) => {
                (self.cursor, self.is_caught_up) = (cursor, true);
                return Ok(false);
            }
        };
        if let Some(cursor) = &event.cursor {
            (self.cursor, self.bytes) = (cursor.clone(), self.bytes + json.get().len());
        }
        let is_root = event.run_id == self.thread.run.run_id;
        if is_root && event.kind == EventKind::Deleted {
            return Err(deleted());
        }
        self.start.take_if(|start| match (start, &event.kind) {
            (StreamStart::Message(wanted), EventKind::MessageQueued { message, .. }) => is_root && wanted == message,
            (StreamStart::Settled(wanted), EventKind::InteractionSettled { request_id, .. }) => wanted == request_id,
            (StreamStart::Status, EventKind::StatusChanged { .. }) => is_root,
            _ => false,
        });
        let is_handed_out = matches!(&event.kind, EventKind::InteractionOpened { request } if request.kind == InteractionKind::ClientTool);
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
        if is_handed_out && self.is_caught_up { self.catch_up().await } else { Ok(()) }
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
            CachedHistory { history: self.history, cursor: self.cursor, bytes: self.bytes } =
                CachedHistory::at_start(&self.thread.run.run_id);
            self.subscribe().await?;
        }
        self.updates.clear();
        self.start = Some(start);
        while self.start.is_some() {
            self.read_one().await?;
        }
        Ok(())
    }

    /// The next updates, of this turn or a later one.
    pub async fn next_updates(&mut self) -> Result<VecDeque<ThreadUpdate>, Refusal> {
        while self.updates.is_empty() {
            self.read().await?;
        }
        Ok(std::mem::take(&mut self.updates))
    }

    /// Has `word` put each update into the sink until the turn ends, or with `stops_to_ask` until a request is open.
    pub async fn stream_turn(
        &mut self,
        sink: &mut EventSink,
        stops_to_ask: bool,
        mut write_update: impl FnMut(&Self, &mut EventSink, ThreadUpdate),
    ) -> StreamStop {
        loop {
            if let Some(stop) = self.drain(stops_to_ask, |session, update| write_update(session, sink, update)) {
                return stop;
            }
            sink.flush().await;
            if let Err(refusal) = self.read().await {
                return StreamStop::Ended(refusal.into());
            }
        }
    }

    /// Until the turn ends or asks.
    pub async fn wait_for_stop(&mut self) -> StreamStop {
        loop {
            if let Some(stop) = self.drain(true, |_, _| {}) {
                return stop;
            }
            if let Err(refusal) = self.read().await {
                return StreamStop::Ended(refusal.into());
            }
        }
    }

    fn drain(&mut self, stops_to_ask: bool, mut take: impl FnMut(&Self, ThreadUpdate)) -> Option<StreamStop> {
        while let Some(update) = self.updates.pop_front() {
            match update {
                ThreadUpdate::TurnEnded(end) => return Some(StreamStop::Ended(end)),
                update => take(self, update),
            }
        }
        self.is_caught_up.then(|| self.stop_reason(stops_to_ask))?
    }

    /// Why nothing more will happen by itself, if so.
    pub fn stop_reason(&self, stops_to_ask: bool) -> Option<StreamStop> {
        let open = self.history.open().filter(|it| stops_to_ask && !self.answered.contains(&it.interaction.id));
        let open: Vec<_> = open.map(|it| it.interaction.clone()).collect();
        if !open.is_empty() {
            Some(StreamStop::Asking(open))
        } else if let Some(why) = &self.history.pause_reason {
            Some(StreamStop::Ended(TurnEnd::Failed { code: "run_paused".into(), message: why.clone() }))
        } else if self.history.is_working {
            None
        } else {
            Some(StreamStop::Ended(
                self.history.turns.last().and_then(|turn| turn.end.clone()).unwrap_or(TurnEnd::Done),
            ))
        }
    }
}

impl From<Refusal> for TurnEnd {
    fn from(refusal: Refusal) -> Self {
        Self::Failed { code: refusal.code.name(), message: refusal.detail }
    }
}
