//! Starts the daemon, connects and reconnects to it, follows runs, and folds their events into a [`transcript`].
//!
//! Invariant: a request is sent again only if doing so cannot act twice, and a follower resumes from its cursor.

mod connection;
pub mod files;
mod folder_watch;
mod follow;
pub mod hunks;
pub mod launch;
mod open_port;
pub mod service;
mod tool_provider;
pub mod totals;
pub mod transcript;
mod turn;
mod versions;
pub mod warnings;

use std::time::{Duration, Instant};

use lev_protocol::{Error, ErrorCode, Home, Interaction, List, Operation, Page, Request, Requests, RunSummary, Stop};
use serde::de::DeserializeOwned;

use connection::Connection;
pub use connection::not_running;
pub use folder_watch::FolderWatch;
pub use follow::{Follower, Update};
pub use open_port::OpenPort;
pub use tool_provider::ToolProvider;
pub use transcript::paused;
pub use turn::AwaitedTurn;

/// How long a service manager gets to bring back a daemon that died, before a client that may start one does so.
const CRASH_GRACE: Duration = Duration::from_secs(1);
/// How long a daemon that was stopped on purpose is waited for. No client undoes such a stop.
const RESTART_GRACE: Duration = Duration::from_secs(10);
const RECONNECT_EVERY: Duration = Duration::from_millis(25);
/// How often a home that cannot be watched, such as one that has been removed, is tried for a daemon.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const MAX_RESENDS: usize = 3;

/// Writes a count in short form, such as `950`, `12.3k` or `4.5M`.
pub fn short_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

/// What a project is called: the name of its root folder.
pub fn project_name(root: &std::path::Path) -> String {
    root.file_name().unwrap_or(root.as_os_str()).to_string_lossy().into_owned()
}

/// How to reach the daemon.
#[derive(Clone, Debug)]
pub struct Link {
    pub home: Home,
    /// The name that others are shown when this client answers a request.
    pub name: String,
    /// Whether this client starts a daemon when it finds none.
    pub may_start: bool,
}

impl Link {
    /// Any client starts a fleet's hub, since that sets nothing going.
    fn starts_server(&self) -> bool {
        self.may_start || self.home.fleet().is_some()
    }

    async fn connect(&self) -> Result<Connection, Error> {
        match Connection::open(self).await {
            Err(error) if error.code == ErrorCode::NoDaemon && self.starts_server() => {
                launch::start(&self.home, None).await?;
                Connection::open(self).await
            }
            outcome => outcome,
        }
    }

    /// Waits, for as long as it takes, until someone else has started a daemon. For a fleet it only waits a while.
    pub async fn await_daemon(&self) {
        if self.home.fleet().is_some() {
            return tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
        loop {
            // A daemon sets the mode of its socket once it listens, so one that comes later is noticed.
            let watch = FolderWatch::entries(self.home.path());
            if !Connection::open(self).await.is_err_and(|error| error.code == ErrorCode::NoDaemon) {
                return;
            }
            match watch {
                Ok(watch) => watch.changed().await,
                Err(_) => tokio::time::sleep(LOOK_AGAIN_AFTER).await,
            }
        }
    }

    /// Connects again after a connection broke. `was_stopped` says that the daemon announced its stop.
    async fn reconnect(&self, was_stopped: bool) -> Result<Connection, Error> {
        let may_restart = self.starts_server() && !was_stopped;
        let deadline = Instant::now() + if may_restart { CRASH_GRACE } else { RESTART_GRACE };
        loop {
            tokio::time::sleep(RECONNECT_EVERY).await;
            match Connection::open(self).await {
                Err(error) if error.code != ErrorCode::NoDaemon => return Err(error),
                Err(_) if Instant::now() < deadline => {}
                Err(_) if may_restart => return self.connect().await,
                Err(_) => {
                    let error = Error::new(ErrorCode::NoDaemon, "the daemon stopped and has not come back");
                    return Err(error.with_hint("`lev daemon start` starts it, and unfinished runs then go on"));
                }
                Ok(connection) => return Ok(connection),
            }
        }
    }
}

/// Makes requests, one at a time. It connects when it is first used.
pub struct Client {
    link: Link,
    connection: Option<Connection>,
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self { link, connection: None }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Makes one request and returns its reply. If the daemon dies on it, it is sent again where that is safe.
    pub async fn call<O: Operation>(&mut self, operation: O) -> Result<O::Reply, Error> {
        self.send(operation.into()).await
    }

    /// As [`Self::call`], for a request whose kind is not known.
    pub async fn send<Reply: DeserializeOwned>(&mut self, mut request: Request) -> Result<Reply, Error> {
        let may_resend = make_resendable(&mut request);
        let mut connection = self.take_connection().await?;
        for _ in 0..MAX_RESENDS {
            match connection.request(&request).await {
                // A hub that says so itself is there, and has already waited for its database.
                Err(error) if connection.has_refused && self.link.home.fleet().is_some() => {
                    self.connection = Some(connection);
                    return Err(error);
                }
                Err(error) if error.code == ErrorCode::NoDaemon && may_resend => {
                    connection = self.link.reconnect(connection.was_stopped).await.map_err(|lost| Error {
                        message: format!("{}; the request may or may not have been carried out", lost.message),
                        ..lost
                    })?;
                }
                outcome => {
                    self.connection = Some(connection);
                    return outcome;
                }
            }
        }
        Err(Error::new(ErrorCode::NoDaemon, "the daemon keeps dying on this request").with_hint("see daemon.log"))
    }

    /// The connection of the last request if it still stands, else a new one.
    async fn take_connection(&mut self) -> Result<Connection, Error> {
        if let Some(mut connection) = self.connection.take()
            && connection.is_alive().await
        {
            return Ok(connection);
        }
        self.link.connect().await
    }

    /// Stops the daemon and waits until it is gone.
    pub async fn stop_daemon(mut self, stop: Stop) -> Result<(), Error> {
        // Its release no longer matters, so there is no warning about it.
        let (connection, _) = Connection::greet(&self.link).await?;
        self.connection = Some(connection);
        match self.call(stop).await {
            // This is how an upgrade meets a daemon that has no jobs to keep.
            Err(error) if error.code == ErrorCode::BadFrame => self.call(Stop::default()).await?,
            outcome => outcome?,
        };
        launch::wait_for_exit(&self.link.home).await
    }

    pub async fn runs(&mut self, filter: List) -> Result<Vec<RunSummary>, Error> {
        self.all_pages(|page, _| List { page, ..filter.clone() }, Some).await
    }

    pub async fn open_requests(&mut self) -> Result<Vec<Interaction>, Error> {
        self.all_pages(|page, _| Requests { page }, Some).await
    }

    /// Reads a list page by page.
    ///
    /// `ask` gets the page to ask for, and how many items there are so far. Only what `keep` returns stays in memory.
    pub async fn all_pages<T, Kept, O: Operation<Reply = Page<T>>>(
        &mut self,
        ask: impl Fn(Option<i64>, usize) -> O,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, Error> {
        let mut kept = Vec::new();
        let mut page = None;
        loop {
            let listed = self.call(ask(page, kept.len())).await?;
            kept.extend(listed.items.into_iter().filter_map(&keep));
            page = listed.next_page;
            if page.is_none() {
                return Ok(kept);
            }
        }
    }
}

/// Returns whether the request can be sent twice with no harm. One that would act twice gets a key to that end.
pub fn make_resendable(request: &mut Request) -> bool {
    let key = match request {
        Request::Spawn(spawn) => &mut spawn.key,
        Request::Message(message) => &mut message.key,
        Request::Respond(respond) => &mut respond.key,
        Request::Undo(undo) => &mut undo.key,
        Request::AddSchedule(add) => &mut add.key,
        Request::RunSchedule(run) => &mut run.key,
        Request::AddRule(_)
        | Request::Diff(_)
        | Request::Land(_)
        | Request::PauseSchedule(_)
        | Request::Schedules(_)
        | Request::Search(_)
        | Request::Worktrees(_)
        | Request::Cancel(_)
        | Request::Commands(_)
        | Request::Configure(_)
        | Request::Delete(_)
        | Request::Erase(_)
        | Request::Get(_)
        | Request::Inspect(_)
        | Request::Ledger(_)
        | Request::List(_)
        | Request::MoveIn(_)
        | Request::MoveOut(_)
        | Request::Prune(_)
        | Request::ReadFile(_)
        | Request::Requests(_)
        | Request::RequireUser(_)
        | Request::Revoke(_)
        | Request::Rules(_)
        | Request::SuggestRules(_)
        | Request::Summaries(_)
        | Request::Takeover(_)
        | Request::TestRule(_)
        | Request::Trust(_)
        | Request::Trusted(_) => return true,
        Request::Compact(_)
        | Request::Fulfil(_)
        | Request::Hello(_)
        | Request::Open(_)
        | Request::Pause(_)
        | Request::Provide(_)
        | Request::RemoveSchedule(_)
        | Request::Resume(_)
        | Request::RevokeRule(_)
        | Request::Status(_)
        | Request::Stop(_)
        | Request::Subscribe(_) => return false,
    };
    key.get_or_insert_with(|| uuid::Uuid::new_v4().simple().to_string());
    true
}
