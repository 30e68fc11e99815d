//! Carries out what the user asks of the daemon, in order, away from the loop that draws.

use std::time::Duration;

use lev_client::{Client, Link};
use lev_protocol::{
    Answer, Cancel, Changed, Env, Error, ErrorCode, Get, Message, Pause, RequestId, Respond, Resume, RunId, Spawn,
};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::feed::passive;
use crate::runs::RunRow;

/// When it is full, an errand is refused.
const QUEUED_COMMANDS: usize = 256;
/// How long quitting waits for errands that are under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub enum DaemonCommand {
    Start(Box<Spawn>),
    Message(RunId, String),
    Pause(RunId),
    Resume(RunId),
    Cancel(RunId),
    Answer(RequestId, Answer),
    /// Asks about a run that is too old to have been listed, and has come to life.
    Describe(RunId),
}

pub enum CommandOutcome {
    Done(String),
    Started(RunId, Vec<String>),
    /// Nothing, if the run has been deleted meanwhile.
    Described(Option<RunRow>),
    /// With the request that was to be answered.
    Failed(Error, Option<RequestId>),
}

impl DaemonCommand {
    fn request(&self) -> Option<RequestId> {
        if let Self::Answer(request, _) = self { Some(request.clone()) } else { None }
    }
}

pub struct CommandQueue {
    queue: mpsc::Sender<DaemonCommand>,
    outcomes: mpsc::Receiver<CommandOutcome>,
    task: JoinHandle<()>,
}

impl CommandQueue {
    pub fn start(link: &Link, env: Env) -> Self {
        let (queue, mut commands) = mpsc::channel::<DaemonCommand>(QUEUED_COMMANDS);
        let (sender, outcomes) = mpsc::channel(QUEUED_COMMANDS);
        let (mut starting, mut client) = (Client::new(link.clone()), Client::new(passive(link)));
        let task = tokio::spawn(async move {
            while let Some(command) = commands.recv().await {
                let client = if matches!(command, DaemonCommand::Start(_)) { &mut starting } else { &mut client };
                let request = command.request();
                let outcome = execute(client, command, &env).await;
                let _ = sender.send(outcome.unwrap_or_else(|error| CommandOutcome::Failed(error, request))).await;
            }
        });
        Self { queue, outcomes, task }
    }

    pub fn send(&self, command: DaemonCommand) -> Result<(), Box<CommandOutcome>> {
        self.queue.try_send(command).map_err(|refused| {
            let error = Error::new(ErrorCode::Internal, "the daemon has not answered the earlier requests");
            Box::new(CommandOutcome::Failed(error.with_hint("wait, then try again"), refused.into_inner().request()))
        })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> CommandOutcome {
        self.outcomes.recv().await.expect("the task lives as long as its queue")
    }

    /// An answer that was given just before quitting still counts.
    pub async fn finish(self) {
        let Self { queue, outcomes, mut task } = self;
        drop((queue, outcomes));
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, &mut task).await;
        task.abort();
    }
}

async fn execute(client: &mut Client, command: DaemonCommand, env: &Env) -> Result<CommandOutcome, Error> {
    let confirm = |verb: &str, Changed { run_id, status, changed }| {
        CommandOutcome::Done(if changed {
            format!("{verb} {run_id}")
        } else {
            format!("{run_id} had already ended: {status}")
        })
    };
    Ok(match command {
        DaemonCommand::Start(spawn) => {
            let mut spawned = client.call(*spawn).await?;
            let none = || Error::new(ErrorCode::Internal, "the daemon started no run").with_hint("see daemon.log");
            CommandOutcome::Started(spawned.run_ids.pop().ok_or_else(none)?, spawned.warnings)
        }
        DaemonCommand::Message(run, text) => {
            let message = Message { run: run.to_string(), text, env: env.clone(), ..Message::default() };
            let warnings = client.call(message).await?.warnings;
            CommandOutcome::Done([vec![format!("message sent to {run}")], warnings].concat().join("; "))
        }
        DaemonCommand::Pause(run) => confirm("paused", client.call(Pause { run: run.to_string() }).await?),
        DaemonCommand::Cancel(run) => confirm("cancelled", client.call(Cancel { run: run.to_string() }).await?),
        DaemonCommand::Resume(run) => {
            let resume = Resume { run: run.to_string(), env: Some(env.clone()), ..Resume::default() };
            confirm("resumed", client.call(resume).await?)
        }
        DaemonCommand::Answer(request, answer) => {
            let verb = match answer {
                Answer::Approve { .. } => "approved",
                Answer::Deny { .. } => "denied",
                Answer::Choice { .. } | Answer::Text { .. } | Answer::Result { .. } => "answered",
            };
            let answered = client.call(Respond { key: None, request: request.to_string(), answer }).await?;
            CommandOutcome::Done(format!("{verb} the request of {}", answered.run_id))
        }
        DaemonCommand::Describe(run) => match client.call(Get { run: run.to_string() }).await {
            Err(error) if error.code == ErrorCode::NotFound => CommandOutcome::Described(None),
            described => CommandOutcome::Described(Some(described?.summary.into())),
        },
    })
}
