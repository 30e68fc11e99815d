//! One session: it follows its run and that run's descendants, and takes its prompts in order.
//!
//! Invariant: each request gets one reply, and a prompt's comes after the last update of its turn.

mod options;
mod questions;
mod requests;
mod turns;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use lev_client::transcript::{Transcript, TranscriptUpdate, paused};
use lev_client::{AwaitedTurn, Client, Follower, ToolProvider, Update};
use lev_protocol::{
    Commands, Cursor, Env, Error, Get, InteractionKind, McpServer, MessageId, Options, Pause, RequestId, RunId,
    RunStatus, SlashCommand, Subscribe, WorldEvent,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::editor_files;
use crate::host::{Host, HostKind};
use crate::prompt::UserInput;
use crate::renderer::Renderer;
use crate::wire::{self, Peer};
pub(crate) use options::Setting;
use requests::OpenRequest;

/// The longest silence of a working session. A host may take an agent for dead after 30 s of it.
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

/// What the bridge asks of a session. An `id` is that of the client's request, to which the session replies.
pub(crate) enum SessionCommand {
    Open {
        id: Value,
        kind: OpenKind,
        mcp_servers: Vec<McpServer>,
    },
    Prompt {
        id: Value,
        input: UserInput,
    },
    Set(Value, Setting),
    Cancel,
    /// Cancels the prompt with this id, if it is this session's.
    CancelRequest(Value),
    Close,
}

/// The way in which a session is opened.
pub(crate) enum OpenKind {
    New {
        warnings: Vec<String>,
    },
    /// Gas City asks for a new session, and gets the run that it had before.
    Restart,
    /// The client is shown the run's past.
    Load,
    /// The client has the run's past already.
    Resume,
}

/// The prompt whose turn is under way.
struct ActivePrompt {
    id: Value,
    turn: AwaitedTurn,
    is_cancelled: bool,
}

/// A prompt that has not been handed to the daemon.
struct WaitingPrompt {
    id: Value,
    input: UserInput,
    /// The question that the user had before them when it came, and so the only one that it can be an answer to.
    question_in_view: Option<RequestId>,
}

/// The task that serves one session. It ends when the session is closed or the host leaves.
pub(crate) struct Session {
    run: RunId,
    client: Client,
    host: Host,
    peer: Peer,
    transcript: Transcript,
    renderer: Renderer,
    follower: Option<Follower>,
    /// How far `transcript` goes.
    cursor: Cursor,
    /// The offer of the editor's buffers to the run's file tools.
    files: Option<ToolProvider>,
    /// It is true while the run is being cancelled, which aborts the calls that wait for the editor.
    cancels: watch::Sender<bool>,
    mcp_servers: Vec<McpServer>,
    options: Options,
    active: Option<ActivePrompt>,
    waiting: VecDeque<WaitingPrompt>,
    commands: mpsc::UnboundedReceiver<SessionCommand>,
    /// Commands that were read while a prompt was being handed over.
    deferred: VecDeque<SessionCommand>,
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
    requests: Vec<OpenRequest>,
    /// The daemon's warnings so far. Each is shown once, at the start of a turn.
    warnings: Vec<String>,
    shown_warnings: usize,
}

/// Waits for `future`, or for ever if there is none.
async fn maybe<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// The next command, or `None` once the host has left. Safe to cancel.
async fn next_command(
    deferred: &mut VecDeque<SessionCommand>,
    commands: &mut mpsc::UnboundedReceiver<SessionCommand>,
) -> Option<SessionCommand> {
    match deferred.pop_front() {
        Some(command) => Some(command),
        None => commands.recv().await,
    }
}

impl Session {
    pub fn new(
        run: RunId,
        client: Client,
        host: Host,
        peer: Peer,
        commands: mpsc::UnboundedReceiver<SessionCommand>,
    ) -> Self {
        Self {
            transcript: Transcript::new(run.clone()),
            renderer: Renderer::new(&run, &peer, &host),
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
            active: None,
            waiting: VecDeque::new(),
            commands,
            deferred: VecDeque::new(),
            is_detached: false,
            is_restarted: false,
            owes_ending: false,
            commands_due: VecDeque::new(),
            own_messages: HashSet::new(),
            requests: Vec::new(),
            warnings: Vec::new(),
            shown_warnings: 0,
        }
    }

    pub async fn serve(mut self) {
        loop {
            let needs_heartbeat = self.host.is_gas_city() && self.is_working();
            let heartbeat_at = self.renderer.sender.last_sent + HEARTBEAT;
            let output_at = self.renderer.output_due_at();
            let commands_at = self.commands_due.front().copied();
            let command = next_command(&mut self.deferred, &mut self.commands);
            tokio::select! {
                biased;
                command = command => match command {
                    Some(SessionCommand::Open { id, kind, mcp_servers }) => {
                        self.mcp_servers = mcp_servers;
                        self.open(id, kind).await;
                    }
                    Some(SessionCommand::Prompt { id, input }) => self.take_prompt(id, input).await,
                    Some(SessionCommand::Set(id, setting)) => self.set(id, setting).await,
                    Some(SessionCommand::Cancel) => self.cancel().await,
                    Some(SessionCommand::CancelRequest(id)) => self.cancel_request(&id).await,
                    Some(SessionCommand::Close) => return self.close().await,
                    None => return self.leave().await,
                },
                (request, reply) = requests::next_reply(&mut self.requests) => self.take_reply(&request, reply).await,
                () = maybe(output_at.map(sleep_until)) => self.renderer.send_due_output().await,
                () = maybe(commands_at.map(sleep_until)) => {
                    self.commands_due.pop_front();
                    self.announce_commands().await;
                }
                () = sleep_until(heartbeat_at), if needs_heartbeat => self.renderer.sender.heartbeat().await,
                update = maybe(self.follower.as_mut().map(Follower::next)) => self.take_update(update).await,
            }
            self.begin_waiting_prompts().await;
        }
    }

    fn is_working(&self) -> bool {
        let status = self.transcript.status();
        self.active.is_some() || !(status.is_finished() || status == RunStatus::Starting)
    }

    /// Makes sure of the subscription and of the offer of the editor's files, which a stopped daemon ends.
    async fn connect(&mut self) -> Result<(), Error> {
        if self.follower.is_none() {
            let request = Subscribe { since: Some(self.cursor.clone()), run: Some(self.run.to_string()), tree: true };
            self.follower = Some(Follower::start(&self.host.link, request).await?);
        }
        if !self.host.file_tools.is_empty() && !self.files.as_mut().is_some_and(ToolProvider::is_standing) {
            self.files = Some(editor_files::offer(&self.host, &self.peer, &self.run, &self.cancels).await?);
        }
        Ok(())
    }

    async fn open(&mut self, id: Value, kind: OpenKind) {
        let mut result = json!({});
        let is_load = matches!(kind, OpenKind::Load);
        match kind {
            OpenKind::New { warnings } => {
                self.warnings = warnings;
                self.shown_warnings = 0;
                result["sessionId"] = json!(self.run);
            }
            OpenKind::Restart => {
                self.is_restarted = true;
                result["sessionId"] = json!(self.run);
            }
            OpenKind::Load | OpenKind::Resume => {}
        }

        if let Err(error) = self.replay(is_load).await {
            self.follower = None;
            return self.peer.reply_error(id, wire::from_lev(&error)).await;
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
            self.renderer.sender.say(&format!("[going on with run {}]", self.run)).await;
        }
        self.renderer.show_open_calls().await;
        self.ask().await;
    }

    async fn announce_commands(&mut self) {
        // Gas City shows none, and takes no long line.
        let of_user =
            if self.host.is_gas_city() { Vec::new() } else { self.users_commands().await.unwrap_or_default() };
        let commands = acp::AvailableCommandsUpdate::new(crate::prompt::commands(of_user));
        self.renderer.sender.update_aside(SessionUpdate::AvailableCommandsUpdate(commands)).await;
    }

    async fn users_commands(&mut self) -> Result<Vec<SlashCommand>, Error> {
        let workdir = self.client.call(Get { run: self.run.to_string() }).await?.summary.workdir;
        self.client.call(Commands { workdir, env: Env::capture() }).await
    }

    /// Says that a loaded run is unfinished. A client shows a session as busy only during its own prompt.
    async fn say_if_unfinished(&mut self) {
        let text = match self.transcript.status() {
            RunStatus::Running => {
                format!(
                    "This run is still at work. A message steers it, and `lev cancel {}` stops it.",
                    self.run.tail()
                )
            }
            RunStatus::Paused => format!("This run is {}.", paused(&self.run, self.transcript.waiting_on())),
            // The request that it waits for is about to be shown.
            RunStatus::WaitingInput if !self.requests.is_empty() => return,
            RunStatus::WaitingInput => "This run is still at work, and waits for others.".into(),
            RunStatus::Starting | RunStatus::Complete | RunStatus::Error | RunStatus::Cancelled => return,
        };
        self.owes_ending = true;
        self.renderer.sender.say(&text).await;
    }

    /// Reads the run's past, and shows it or not. Requests in it are not asked again.
    async fn replay(&mut self, is_shown: bool) -> Result<(), Error> {
        self.withdraw().await;
        self.follower = None;
        self.cursor = Cursor::default();
        self.transcript = Transcript::new(self.run.clone());
        self.renderer = Renderer::new(&self.run, &self.peer, &self.host);
        self.requests.clear();
        self.own_messages.clear();
        self.connect().await?;

        self.renderer.sender.is_muted = !is_shown;
        while let Some(follower) = &mut self.follower
            && let Update::Event(event, _) = follower.next().await?
        {
            for update in self.apply(*event) {
                self.show_as_past(&update).await;
                self.show(&update).await;
            }
        }
        self.renderer.sender.is_muted = false;

        // The session may have been open already, and its prompt's turn may have ended meanwhile.
        if let Some(active) = &mut self.active {
            match self.transcript.last_ending() {
                Some(ending) if self.transcript.status().is_finished() => self.end(turns::stop_reason(ending)).await,
                Some(_) | None => active.turn = AwaitedTurn::under_way(),
            }
        }
        self.configure(None, None).await
    }

    fn apply(&mut self, event: WorldEvent) -> Vec<TranscriptUpdate> {
        if let Some(cursor) = &event.cursor {
            self.cursor = cursor.clone();
        }
        self.transcript.apply(event)
    }

    /// Shows what the past holds in another form than the present: questions, their answers and failures.
    async fn show_as_past(&mut self, update: &TranscriptUpdate) {
        if let TranscriptUpdate::RequestSettled { request, settlement } = update {
            self.recall_question(&request.id, settlement).await;
        } else if let TranscriptUpdate::TurnEnded(ending) = update
            && let Some(error) = &ending.error
        {
            self.renderer.sender.say_error(error).await;
        }
    }

    /// Shows an update, whether it is past or live, and keeps the list of requests to put to the client.
    async fn show(&mut self, update: &TranscriptUpdate) {
        if let TranscriptUpdate::MessageQueued { message, prompt } = update {
            let is_own = self.own_messages.remove(message);
            if !is_own {
                self.renderer.show_message(prompt).await;
            }
        } else if let TranscriptUpdate::RequestOpened(request) = update {
            // The client that declared a tool answers its calls.
            if request.kind != InteractionKind::ClientTool {
                self.requests.push(OpenRequest::new(Arc::clone(request)));
            }
        } else if let TranscriptUpdate::RequestSettled { request, .. } = update {
            self.forget(&request.id).await;
        }
        self.renderer.render(&self.transcript, update).await;
    }

    async fn take_update(&mut self, update: Result<Update, Error>) {
        match update {
            Ok(Update::Event(event, _)) => self.take_live_event(*event).await,
            Ok(Update::CaughtUp(_)) => {}
            Err(error) => {
                self.follower = None;
                self.withdraw().await;
                self.fail(error.sentence()).await;
            }
        }
    }

    async fn take_live_event(&mut self, event: WorldEvent) {
        let ends_turn = match &mut self.active {
            Some(active) => event.run_id == self.run && active.turn.ends_with(&event.kind),
            None => false,
        };
        for update in self.apply(event) {
            self.show(&update).await;
            if matches!(update, TranscriptUpdate::RequestOpened(_) | TranscriptUpdate::RequestSettled { .. }) {
                self.ask().await;
            }
            self.follow_options(&update).await;
            self.follow_turn(&update, ends_turn).await;
        }
    }

    /// Parts from the run after the host has gone.
    ///
    /// Gas City means "stop" by that, but an editor may only have been closed.
    async fn leave(&mut self) {
        self.hand_over_waiting_prompts().await;
        if self.host.is_gas_city() && self.is_working() && !self.is_detached {
            let _ = self.client.call(Pause { run: self.run.to_string() }).await;
        }
    }
}
