//! One session: it follows its run and that run's descendants, and takes its prompts in order.
//!
//! Invariant: each request gets one reply, and a prompt's comes after the last update of its turn.

mod options;
mod questions;
mod requests;
mod turns;

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use lev_client::{Client, Follower, Provider, Turn, Update};
use lev_protocol::{
    Cursor, Error, EventKind, McpServer, MessageId, Options, Pause, RequestId, RunId, RunStatus, Subscribe, WorldEvent,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::editor_files;
use crate::host::{Host, HostKind};
use crate::prompt::Said;
use crate::transcript::Transcript;
use crate::wire::{self, Peer};
pub(crate) use options::Setting;
use requests::Open;

/// Well inside the 30 s for which a host may take silence as life.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Zed drops the list of commands until it has drawn a loaded thread, and does not say when that is. So the list is
/// sent again after each of these times.
const COMMANDS_REPEATED_AFTER: [Duration; 5] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(10),
    Duration::from_secs(30),
];

pub(crate) enum Command {
    Open {
        id: Value,
        opening: Opening,
        mcp_servers: Vec<McpServer>,
    },
    Prompt {
        id: Value,
        said: Said,
    },
    Set(Value, Setting),
    Cancel,
    /// Cancels the prompt with this id, if it is this session's.
    CancelRequest(Value),
    Close,
}

pub(crate) enum Opening {
    New {
        warnings: Vec<String>,
    },
    /// Gas City asks for a new session, and gets the run that it had before.
    Restart,
    Load,
    Resume,
}

/// The prompt whose turn is under way.
struct Active {
    id: Value,
    turn: Turn,
    cancelled: bool,
}

/// A prompt that has not been handed to the daemon.
struct Waiting {
    id: Value,
    said: Said,
    /// The question that the user had before them when it came, and so the only one that it can be an answer to.
    saw: Option<RequestId>,
}

pub(crate) struct Session {
    run: RunId,
    client: Client,
    host: Host,
    peer: Peer,
    transcript: Transcript,
    follower: Option<Follower>,
    cursor: Cursor,
    files: Option<Provider>,
    cancels: watch::Sender<bool>,
    mcp_servers: Vec<McpServer>,
    options: Options,
    status: RunStatus,
    waiting_on: Option<lev_protocol::Waiting>,
    active: Option<Active>,
    waiting: VecDeque<Waiting>,
    commands: mpsc::UnboundedReceiver<Command>,
    /// Commands that were read while a prompt was being handed over.
    put_off: VecDeque<Command>,
    /// Closing the session leaves its run working.
    is_detached: bool,
    /// The next prompt may be Gas City's start-up prompt, which answers no question.
    is_restarted: bool,
    /// The client was told that the run is at work, with no prompt whose reply would tell of its end.
    owes_ending: bool,
    /// When to send the list of commands again.
    commands_due: VecDeque<Instant>,
    /// Messages that the client sent itself, and so is not shown.
    own_messages: HashSet<MessageId>,
    /// The tree's open requests, oldest first.
    open: Vec<Open>,
    /// Each is shown once, at the start of a turn.
    warnings: Vec<(String, bool)>,
}

/// Never completes when there is nothing to wait for.
async fn maybe<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

impl Session {
    pub fn new(run: RunId, client: Client, host: Host, peer: Peer, commands: mpsc::UnboundedReceiver<Command>) -> Self {
        Self {
            transcript: Transcript::new(&run, &peer, &host),
            run,
            client,
            host,
            peer,
            follower: None,
            cursor: Cursor::default(),
            files: None,
            cancels: watch::Sender::new(false),
            mcp_servers: Vec::new(),
            options: Options::default(),
            status: RunStatus::Starting,
            waiting_on: None,
            active: None,
            waiting: VecDeque::new(),
            commands,
            put_off: VecDeque::new(),
            is_detached: false,
            is_restarted: false,
            owes_ending: false,
            commands_due: VecDeque::new(),
            own_messages: HashSet::new(),
            open: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub async fn serve(mut self) {
        loop {
            let beats = self.host.is_gas_city() && self.is_working();
            let heartbeat_at = self.transcript.speech.last_sent + HEARTBEAT;
            let output_at = self.transcript.output_due.as_ref().map(|(at, _)| *at);
            let commands_at = self.commands_due.front().copied();
            let (put_off, commands) = (self.put_off.pop_front(), &mut self.commands);
            let command = async { if put_off.is_some() { put_off } else { commands.recv().await } };
            tokio::select! {
                biased;
                command = command => match command {
                    Some(Command::Open { id, opening, mcp_servers }) => {
                        self.mcp_servers = mcp_servers;
                        self.open(id, opening).await;
                    }
                    Some(Command::Prompt { id, said }) => self.take_prompt(id, said).await,
                    Some(Command::Set(id, setting)) => self.set(id, setting).await,
                    Some(Command::Cancel) => self.cancel().await,
                    Some(Command::CancelRequest(id)) => self.cancel_request(&id).await,
                    Some(Command::Close) => return self.close().await,
                    None => return self.leave().await,
                },
                (request, reply) = requests::next_reply(&mut self.open) => self.take_reply(&request, reply).await,
                () = maybe(output_at.map(sleep_until)) => self.transcript.send_due_output().await,
                () = maybe(commands_at.map(sleep_until)) => {
                    self.commands_due.pop_front();
                    self.announce_commands().await;
                }
                () = sleep_until(heartbeat_at), if beats => self.transcript.speech.heartbeat().await,
                update = maybe(self.follower.as_mut().map(Follower::next)) => self.take_update(update).await,
            }
            self.begin_waiting_prompts().await;
        }
    }

    fn is_working(&self) -> bool {
        self.active.is_some() || !(self.status.is_finished() || self.status == RunStatus::Starting)
    }

    /// Makes sure of the subscription and of the offer of the editor's files, which a stopped daemon ends.
    async fn connect(&mut self) -> Result<(), Error> {
        if self.follower.is_none() {
            let request = Subscribe { since: Some(self.cursor.clone()), run: Some(self.run.to_string()), tree: true };
            self.follower = Some(Follower::start(&self.host.link, request).await?);
        }
        if !self.host.file_tools.is_empty() && !self.files.as_mut().is_some_and(Provider::is_standing) {
            self.files = Some(editor_files::offer(&self.host, &self.peer, &self.run, &self.cancels).await?);
        }
        Ok(())
    }

    async fn open(&mut self, id: Value, opening: Opening) {
        let mut result = json!({});
        let is_load = matches!(opening, Opening::Load);
        match opening {
            Opening::New { warnings } => {
                self.warnings = warnings.into_iter().map(|warning| (warning, false)).collect();
                result["sessionId"] = json!(self.run);
            }
            Opening::Restart => {
                self.is_restarted = true;
                result["sessionId"] = json!(self.run);
            }
            Opening::Load | Opening::Resume => {}
        }
        if let Err(error) = self.replay(is_load).await {
            self.follower = None;
            return self.peer.reply(id, Err::<(), _>(wire::from_lev(&error))).await;
        }
        result["modes"] = json!(self.modes());
        result["configOptions"] = json!(self.config_options());
        self.peer.reply(id, Ok(result)).await;
        // An editor drops updates that come before the result.
        self.announce_commands().await;
        if is_load && self.host.kind == HostKind::Zed {
            self.commands_due = COMMANDS_REPEATED_AFTER.iter().map(|wait| Instant::now() + *wait).collect();
        }
        if is_load && self.active.is_none() {
            self.say_if_unfinished().await;
        }
        if self.is_restarted {
            self.transcript.speech.say(&format!("[going on with run {}]", self.run)).await;
        }
        self.transcript.show_open_calls().await;
        self.ask().await;
    }

    async fn announce_commands(&mut self) {
        let commands = acp::AvailableCommandsUpdate::new(crate::prompt::commands());
        self.transcript.speech.update_aside(SessionUpdate::AvailableCommandsUpdate(commands)).await;
    }

    /// A client shows a session as busy only during its own prompt, so a loaded run would look finished.
    async fn say_if_unfinished(&mut self) {
        let text = match self.status {
            RunStatus::Running => {
                format!(
                    "This run is still at work. A message steers it, and `lev cancel {}` stops it.",
                    self.run.tail()
                )
            }
            RunStatus::Paused => format!("This run is {}.", lev_client::paused(&self.run, self.waiting_on.as_ref())),
            // The request that it waits for is about to be shown.
            RunStatus::WaitingInput if !self.open.is_empty() => return,
            RunStatus::WaitingInput => "This run is still at work, and waits for others.".into(),
            RunStatus::Starting | RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => return,
        };
        self.owes_ending = true;
        self.transcript.speech.say(&text).await;
    }

    /// Reads the run's past, and shows it or not. Requests in it are not asked again.
    async fn replay(&mut self, shown: bool) -> Result<(), Error> {
        self.withdraw().await;
        (self.follower, self.cursor, self.open) = (None, Cursor::default(), Vec::new());
        self.transcript = Transcript::new(&self.run, &self.peer, &self.host);
        self.own_messages.clear();
        self.connect().await?;
        self.transcript.speech.is_muted = !shown;
        let mut ending = None;
        while let Some(follower) = &mut self.follower
            && let Update::Event(event, _) = follower.next().await?
        {
            self.recall(&event).await;
            self.observe(&event).await;
            if event.run_id == self.run && matches!(event.kind, EventKind::Completed { .. }) {
                ending = Some(event.kind);
            }
        }
        self.transcript.speech.is_muted = false;
        // The session was already open, and its prompt's turn may have ended meanwhile.
        match (&mut self.active, ending.filter(|_| self.status.is_finished())) {
            (Some(_), Some(EventKind::Completed { reason, error, .. })) => {
                self.end(turns::stop_reason(reason, error)).await
            }
            (Some(active), _) => active.turn = Turn::under_way(),
            (None, _) => {}
        }
        self.configure(None, None).await
    }

    /// Shows what the past holds in another form than the present: questions, their answers and failures.
    async fn recall(&mut self, event: &WorldEvent) {
        if let EventKind::InteractionSettled { request_id, settlement, .. } = &event.kind {
            self.recall_question(request_id, settlement).await;
        } else if let EventKind::Completed { error: Some(error), .. } = &event.kind
            && event.run_id == self.run
        {
            self.transcript.speech.say_error(error).await;
        }
    }

    /// Shows an event and keeps track of it, whether it is past or live.
    async fn observe(&mut self, event: &WorldEvent) {
        if let Some(cursor) = &event.cursor {
            self.cursor = cursor.clone();
        }
        let is_root = event.run_id == self.run;
        if let EventKind::MessageQueued { message, prompt } = &event.kind
            && is_root
            && !self.own_messages.remove(message)
        {
            self.transcript.show_message(prompt).await;
        } else if let EventKind::InteractionOpened { request } = &event.kind {
            // The client that declared a tool answers its calls.
            let is_for_a_person = request.kind != lev_protocol::InteractionKind::ClientTool;
            self.open.extend(is_for_a_person.then(|| Open::new((**request).clone())));
        } else if let EventKind::InteractionSettled { request_id, .. } = &event.kind {
            self.forget(request_id).await;
        } else if let (EventKind::StatusChanged { status, waiting_on }, true) = (&event.kind, is_root) {
            self.status = *status;
            self.waiting_on.clone_from(waiting_on);
        }
        self.transcript.show(event).await;
    }

    async fn take_update(&mut self, update: Result<Update, Error>) {
        let event = match update {
            Ok(Update::Event(event, _)) => event,
            Ok(Update::CaughtUp(_)) => return,
            Err(error) => {
                self.follower = None;
                self.withdraw().await;
                return self.fail(error.sentence()).await;
            }
        };
        self.observe(&event).await;
        if let EventKind::InteractionOpened { .. } | EventKind::InteractionSettled { .. } = event.kind {
            self.ask().await;
        }
        if event.run_id == self.run {
            self.follow_options(&event.kind).await;
            self.follow_turn(event.kind).await;
        }
    }

    /// The host has gone. Gas City means "stop" by that; an editor may only have been closed.
    async fn leave(&mut self) {
        self.hand_over_waiting_prompts().await;
        if self.host.is_gas_city() && self.is_working() && !self.is_detached {
            let _ = self.client.call(Pause { run: self.run.to_string() }).await;
        }
    }
}
