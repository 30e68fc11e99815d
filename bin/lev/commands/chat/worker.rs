//! Runs the task that makes the chat's requests to the daemon, so that typing never waits for one.
//!
//! Invariant: actions are carried out in the order given, each on the run that is then the chat's.

use lev_client::Client;
use lev_protocol::{
    Answer, Budget, Cancel, Compact, Configure, Env, Error, ErrorCode, Get, Message, MessageId, Options, Prompt,
    RequestId, Respond, Resume, RunId, RunMode, RunStatus, RunSummary, SlashCommand, Spawn, Undo, UndoTarget, Undone,
};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::mentions;
use super::session::{self, Session};
use crate::commands::diff::Changes;

/// When the queue of actions is full, a further one is refused.
const QUEUED_ACTIONS: usize = 64;

/// Something that the user wants done.
#[derive(Clone)]
pub enum Action {
    /// `is_command` says that the text calls one of the user's commands.
    Send {
        text: String,
        is_command: bool,
    },
    Answer(RequestId, Answer),
    StopTurn,
    SetMode(RunMode),
    /// Goes from ask to plan to auto, and never to yolo.
    NextMode,
    SetModel(String),
    Compact,
    Resume(Budget),
    Diff,
    Undo(UndoTarget),
    ListCommands,
    NewChat,
    /// Says whether chats from now on work in the sandbox. A chat with no message yet is replaced by such a one.
    UseSandbox(bool),
    /// Deletes the run if it has had no message.
    Leave,
}

/// What came of an [`Action`].
pub enum Outcome {
    /// The run's events tell the rest.
    Done,
    Sent {
        message: MessageId,
        warnings: Vec<String>,
    },
    ModeSet(RunMode),
    ModelSet(Options),
    Changes(Changes),
    Undone(Undone),
    Commands(Vec<SlashCommand>),
    /// The chat has another run. `previous` is the one before, if that is kept.
    Started {
        session: Box<Session>,
        previous: Option<RunId>,
    },
    Left {
        is_kept: bool,
    },
    Failed(Action, Error),
}

/// The two ends of the task's queues. Dropping the worker ends its task.
pub struct Worker {
    actions: mpsc::Sender<Action>,
    outcomes: mpsc::Receiver<Outcome>,
    task: JoinHandle<()>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Worker {
    pub fn start(client: Client, template: Spawn, run: RunSummary) -> Self {
        let (actions, mut queued) = mpsc::channel::<Action>(QUEUED_ACTIONS);
        let (sender, outcomes) = mpsc::channel(QUEUED_ACTIONS);
        let mut requester = Requester { passive: super::passive_client(&client), client, template, run };
        let task = tokio::spawn(async move {
            while let Some(action) = queued.recv().await {
                let outcome = requester.carry_out(action.clone()).await;
                let _ = sender.send(outcome.unwrap_or_else(|error| Outcome::Failed(action, error))).await;
            }
        });
        Self { actions, outcomes, task }
    }

    pub fn queue(&self, action: Action) -> Result<(), Error> {
        let refused = |_| Error::new(ErrorCode::NoDaemon, "the daemon has not answered your earlier requests yet");
        self.actions.try_send(action).map_err(refused)
    }

    /// Waits for the next outcome. It is safe to cancel.
    pub async fn next(&mut self) -> Outcome {
        match self.outcomes.recv().await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}

/// The task behind a [`Worker`].
struct Requester {
    client: Client,
    /// It starts no daemon.
    passive: Client,
    /// What a new chat is spawned with.
    template: Spawn,
    run: RunSummary,
}

impl Requester {
    async fn carry_out(&mut self, action: Action) -> Result<Outcome, Error> {
        let run = self.run.run_id.to_string();
        match action {
            Action::Send { text, is_command } => self.send(text, is_command).await,
            Action::Answer(request, answer) => {
                self.client.call(Respond { key: None, request: request.to_string(), answer }).await?;
                Ok(Outcome::Done)
            }
            Action::StopTurn => {
                self.client.call(Cancel { run }).await?;
                Ok(Outcome::Done)
            }
            Action::SetMode(mode) => self.set_mode(mode).await,
            Action::NextMode => self.next_mode().await,
            Action::SetModel(model) => {
                let request = Configure { model: Some(model.clone()), ..session::configure(&self.run.run_id) };
                let options = self.client.call(request).await?;
                self.template.model = Some(model);
                Ok(Outcome::ModelSet(options))
            }
            Action::Compact => {
                self.client.call(Compact { run, env: Env::capture() }).await?;
                Ok(Outcome::Done)
            }
            Action::Resume(budget) => {
                self.client.call(Resume { run, env: Some(Env::capture()), budget, replace_env: false }).await?;
                Ok(Outcome::Done)
            }
            Action::Diff => Ok(Outcome::Changes(Changes::of(self.client.link().home.clone(), &self.run).await?)),
            Action::Undo(to) => {
                Ok(Outcome::Undone(self.client.call(Undo { run, to: Some(to), ..Undo::default() }).await?))
            }
            Action::ListCommands => {
                Ok(Outcome::Commands(session::list_commands(&mut self.passive, &self.run.workdir).await?))
            }
            Action::NewChat => self.new_chat().await,
            Action::UseSandbox(sandbox) => self.use_sandbox(sandbox).await,
            Action::Leave => {
                let is_discarded = session::discard_if_unused(&mut self.passive, &self.run.run_id).await?;
                Ok(Outcome::Left { is_kept: !is_discarded })
            }
        }
    }

    async fn send(&mut self, text: String, is_command: bool) -> Result<Outcome, Error> {
        // A command gets its arguments as they were typed, since a file's text would count as more of them.
        let (prompt, mut warnings) = if is_command {
            (Prompt { text, images: Vec::new() }, Vec::new())
        } else {
            self.with_mentioned_files(text).await?
        };
        let message = Message {
            run: self.run.run_id.to_string(),
            text: prompt.text,
            images: prompt.images,
            literal: !is_command,
            env: Env::capture(),
            ..Message::default()
        };
        let queued = self.client.call(message).await?;
        warnings.extend(queued.warnings);
        Ok(Outcome::Sent { message: queued.message, warnings })
    }

    async fn with_mentioned_files(&self, text: String) -> Result<(Prompt, Vec<String>), Error> {
        let workdir = self.run.workdir.clone();
        let attached = tokio::task::spawn_blocking(move || mentions::attach(&text, &workdir)).await;
        attached.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?
    }

    async fn set_mode(&mut self, mode: RunMode) -> Result<Outcome, Error> {
        let options = self.client.call(Configure { mode: Some(mode), ..session::configure(&self.run.run_id) }).await?;
        // A new chat must not bring back rights that the user has given up.
        if mode != RunMode::Yolo {
            self.template.yolo = false;
            self.template.mode = if mode == RunMode::Auto { None } else { Some(mode) };
        }
        Ok(Outcome::ModeSet(options.mode))
    }

    async fn next_mode(&mut self) -> Result<Outcome, Error> {
        match self.client.call(session::configure(&self.run.run_id)).await?.mode {
            RunMode::Ask => self.set_mode(RunMode::Plan).await,
            RunMode::Plan => match self.set_mode(RunMode::Auto).await {
                Err(error) if error.code == ErrorCode::NoSandbox => self.set_mode(RunMode::Ask).await,
                outcome => outcome,
            },
            RunMode::Auto | RunMode::Yolo => self.set_mode(RunMode::Ask).await,
        }
    }

    async fn new_chat(&mut self) -> Result<Outcome, Error> {
        let session = Session::start(&mut self.client, &self.template).await?;
        let previous = std::mem::replace(&mut self.run, session.run.clone()).run_id;
        // It fails for a run that was removed elsewhere, which is not kept either.
        let is_kept = session::discard_if_unused(&mut self.client, &previous).await == Ok(false);
        Ok(Outcome::Started { session: Box::new(session), previous: if is_kept { Some(previous) } else { None } })
    }

    async fn use_sandbox(&mut self, sandbox: bool) -> Result<Outcome, Error> {
        self.template.sandbox = Some(sandbox);
        self.template.mode.take_if(|mode| *mode != RunMode::Plan);
        let run = self.client.call(Get { run: self.run.run_id.to_string() }).await?.summary;
        if run.status == RunStatus::Starting && run.sandbox != sandbox {
            return self.new_chat().await;
        }
        Ok(Outcome::Done)
    }
}
