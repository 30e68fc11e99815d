//! Carries out what the user asks of the daemon, in order, away from the loop that draws.

use std::path::PathBuf;
use std::time::Duration;

use lev_client::transcript::mode_name;
use lev_client::{Client, Link};
use lev_protocol::{
    Answer, Budget, Cancel, Changed, Configure, Diff, Env, Error, ErrorCode, Get, Land, LandOutcome, Message, Patch,
    Pause, RequestId, Respond, Resume, RunId, RunMode, Spawn, Undo, UndoTarget,
};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::feed::passive;
use crate::inbox::ItemId;
use crate::review::{MAX_DIFF_LINES, Preview, Subject};
use crate::runs::RunRow;

/// The length of the queue. When it is full, a command is refused.
const QUEUED_COMMANDS: usize = 256;
/// How long quitting waits for commands that are under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Something that the dashboard asks the daemon to do.
#[derive(Debug)]
pub enum DaemonCommand {
    Start(Box<Spawn>),
    Message(RunId, String),
    Pause(RunId),
    /// Lets a run go on, with new totals for the limits that the budget sets.
    Resume(RunId, Budget),
    SetMode(RunId, RunMode),
    SetModel(RunId, String),
    /// Asks which models the run can be given.
    ListModels(RunId),
    Cancel(RunId),
    Answer(RequestId, Answer),
    /// Asks about a run that is too old to have been listed, and has come to life.
    Describe(RunId),
    /// Asks which project the run's workdir belongs to.
    FindProject(RunId),
    /// Asks for something to review, which changes nothing.
    Preview(RunId, Subject),
    /// Carries out the undo whose preview had this stamp.
    Undo {
        run: RunId,
        last_turn_only: bool,
        stamp: String,
    },
    /// Carries out the landing whose preview had this stamp.
    Land {
        run: RunId,
        squash: bool,
        send_back: bool,
        stamp: String,
    },
}

/// What came of a command.
pub enum CommandOutcome {
    /// It succeeded, and this line tells the user so.
    Done(String),
    /// A run was started, with these warnings.
    Started(RunId, Vec<String>),
    /// The run's row, or `None` if the run has been deleted meanwhile.
    Described(Option<RunRow>),
    /// The root of a workdir's project.
    Project {
        workdir: PathBuf,
        root: PathBuf,
    },
    Previewed(RunId, Subject, Preview),
    /// It succeeded, with something that the user should not miss.
    Warning(String),
    /// The models that this run can be given.
    Models(RunId, Vec<String>),
    /// It failed. If it was an answer, this has the item of the inbox that still waits.
    Failed(Error, Option<ItemId>),
}

impl DaemonCommand {
    /// The item of the inbox that this answers.
    fn answered_item(&self) -> Option<ItemId> {
        match self {
            Self::Answer(request, _) => Some(ItemId::Request(request.clone())),
            Self::Resume(run, _) => Some(ItemId::Pause(run.clone())),
            Self::Start(_)
            | Self::Message(..)
            | Self::Pause(_)
            | Self::SetMode(..)
            | Self::SetModel(..)
            | Self::ListModels(_)
            | Self::Cancel(_)
            | Self::Describe(_)
            | Self::FindProject(_)
            | Self::Preview(..)
            | Self::Undo { .. }
            | Self::Land { .. } => None,
        }
    }
}

/// The handle of the task that carries out commands one at a time.
pub struct CommandQueue {
    queue: mpsc::Sender<DaemonCommand>,
    outcomes: mpsc::Receiver<CommandOutcome>,
    task: JoinHandle<()>,
}

impl CommandQueue {
    pub fn start(link: &Link, env: Env) -> Self {
        let (queue, commands) = mpsc::channel(QUEUED_COMMANDS);
        let (sender, outcomes) = mpsc::channel(QUEUED_COMMANDS);
        let task = tokio::spawn(execute_all(link.clone(), env, commands, sender));
        Self { queue, outcomes, task }
    }

    /// Queues a command. If the queue is full, it returns the command's failure at once.
    pub fn send(&self, command: DaemonCommand) -> Result<(), Box<CommandOutcome>> {
        self.queue.try_send(command).map_err(|refused| {
            let error = Error::new(ErrorCode::Internal, "the daemon has not answered the earlier requests");
            let item = refused.into_inner().answered_item();
            Box::new(CommandOutcome::Failed(error.with_hint("wait, then try again"), item))
        })
    }

    /// Waits for the next outcome. It is safe to cancel.
    pub async fn next(&mut self) -> CommandOutcome {
        self.outcomes.recv().await.expect("the task lives as long as its queue")
    }

    /// Waits briefly for the queued commands, so that an answer that was given just before quitting still counts.
    pub async fn finish(self) {
        let Self { queue, outcomes, mut task } = self;
        drop(queue);
        drop(outcomes);
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, &mut task).await;
        task.abort();
    }
}

async fn execute_all(
    link: Link,
    env: Env,
    mut commands: mpsc::Receiver<DaemonCommand>,
    outcomes: mpsc::Sender<CommandOutcome>,
) {
    // Only a new run may start a daemon that has been stopped.
    let mut passive_client = Client::new(passive(&link));
    let mut starting_client = Client::new(link);
    while let Some(command) = commands.recv().await {
        let client =
            if matches!(command, DaemonCommand::Start(_)) { &mut starting_client } else { &mut passive_client };
        let item = command.answered_item();
        let outcome = match execute(client, command, &env).await {
            Ok(outcome) => outcome,
            Err(error) => CommandOutcome::Failed(error, item),
        };
        let _ = outcomes.send(outcome).await;
    }
}

async fn execute(client: &mut Client, command: DaemonCommand, env: &Env) -> Result<CommandOutcome, Error> {
    match command {
        DaemonCommand::Start(spawn) => {
            let mut spawned = client.call(*spawn).await?;
            let Some(run) = spawned.run_ids.pop() else {
                return Err(Error::new(ErrorCode::Internal, "the daemon started no run").with_hint("see daemon.log"));
            };
            Ok(CommandOutcome::Started(run, spawned.warnings))
        }
        DaemonCommand::Message(run, text) => {
            let message = Message { run: run.to_string(), text, env: env.clone(), ..Message::default() };
            let queued = client.call(message).await?;
            Ok(CommandOutcome::Done(with_warnings(format!("message sent to {run}"), &queued.warnings)))
        }
        DaemonCommand::Pause(run) => Ok(confirmation("paused", client.call(Pause { run: run.to_string() }).await?)),
        DaemonCommand::Cancel(run) => {
            Ok(confirmation("cancelled", client.call(Cancel { run: run.to_string() }).await?))
        }
        DaemonCommand::Resume(run, budget) => {
            let resume = Resume { run: run.to_string(), env: Some(env.clone()), budget, ..Resume::default() };
            Ok(confirmation("resumed", client.call(resume).await?))
        }
        DaemonCommand::SetMode(run, mode) => {
            let options = client.call(Configure { mode: Some(mode), ..configure(&run, env) }).await?;
            Ok(CommandOutcome::Done(format!("the mode of {run} is {}", mode_name(options.mode))))
        }
        DaemonCommand::SetModel(run, model) => {
            let options = client.call(Configure { model: Some(model.clone()), ..configure(&run, env) }).await?;
            Ok(CommandOutcome::Done(format!("the model of {run} is {}", options.model.unwrap_or(model))))
        }
        DaemonCommand::ListModels(run) => {
            let options = client.call(configure(&run, env)).await?;
            Ok(CommandOutcome::Models(run, options.models))
        }
        DaemonCommand::Answer(request, answer) => {
            let verb = match answer {
                Answer::Approve { .. } => "approved",
                Answer::Deny { .. } => "denied",
                Answer::Choice { .. } | Answer::Text { .. } | Answer::Result { .. } => "answered",
            };
            let answered = client.call(Respond { key: None, request: request.to_string(), answer }).await?;
            Ok(CommandOutcome::Done(format!("{verb} the request of {}", answered.run_id)))
        }
        DaemonCommand::Describe(run) => match client.call(Get { run: run.to_string() }).await {
            Ok(meta) => Ok(CommandOutcome::Described(Some(meta.summary.into()))),
            Err(error) if error.code == ErrorCode::NotFound => Ok(CommandOutcome::Described(None)),
            Err(error) => Err(error),
        },
        DaemonCommand::FindProject(run) => match client.call(Get { run: run.to_string() }).await {
            Ok(meta) => {
                let root = meta.summary.project_root().to_owned();
                Ok(CommandOutcome::Project { workdir: meta.summary.workdir, root })
            }
            Err(error) if error.code == ErrorCode::NotFound => Ok(CommandOutcome::Described(None)),
            Err(error) => Err(error),
        },
        DaemonCommand::Preview(run, subject) => {
            let preview = preview(client, &run, subject, env).await;
            let preview = preview.unwrap_or_else(|error| Preview::Refused(error.sentence()));
            Ok(CommandOutcome::Previewed(run, subject, preview))
        }
        DaemonCommand::Undo { run, last_turn_only, stamp } => {
            let undone = client.call(Undo { stamp: Some(stamp), ..undo(&run, last_turn_only) }).await?;
            Ok(CommandOutcome::Done(undone.outcome.to_string()))
        }
        DaemonCommand::Land { run, squash, send_back, stamp } => {
            let landed = client.call(Land { send_back, stamp: Some(stamp), ..land(&run, squash, env) }).await?;
            let line = with_warnings(landed.describe(), &landed.warnings);
            Ok(match &landed.kept_because {
                Some(why) if landed.commit.is_some() => {
                    CommandOutcome::Warning(format!("{line}; the worktree stays, because {why}"))
                }
                _ if landed.outcome == LandOutcome::Conflict => CommandOutcome::Warning(line),
                _ => CommandOutcome::Done(line),
            })
        }
    }
}

async fn preview(client: &mut Client, run: &RunId, subject: Subject, env: &Env) -> Result<Preview, Error> {
    Ok(match subject {
        Subject::Diff => Preview::Diff(start_of_diff(client, run).await?),
        Subject::Undo { last_turn_only } => {
            Preview::Undo(client.call(Undo { dry_run: true, ..undo(run, last_turn_only) }).await?)
        }
        Subject::Land { squash } => {
            Preview::Land(Box::new(client.call(Land { dry_run: true, ..land(run, squash, env) }).await?))
        }
    })
}

/// As many pages of a run's diff as the dashboard shows.
async fn start_of_diff(client: &mut Client, run: &RunId) -> Result<Patch, Error> {
    let request = Diff { run: run.to_string(), ..Diff::default() };
    let mut patch = client.call(request.clone()).await?;
    let lines = |patch: &Patch| patch.files.iter().map(|file| file.patch.lines().count()).sum::<usize>();
    while patch.next_page.is_some() && lines(&patch) < MAX_DIFF_LINES {
        let more = client.call(Diff { page: patch.next_page, ..request.clone() }).await?;
        patch.files.extend(more.files);
        patch.next_page = more.next_page;
    }
    Ok(patch)
}

fn undo(run: &RunId, last_turn_only: bool) -> Undo {
    Undo { run: run.to_string(), to: last_turn_only.then_some(UndoTarget::LastTurn), ..Undo::default() }
}

fn land(run: &RunId, squash: bool, env: &Env) -> Land {
    Land { run: run.to_string(), squash, env: env.clone(), ..Land::default() }
}

/// A request for a run's options that changes none of them.
fn configure(run: &RunId, env: &Env) -> Configure {
    Configure { run: run.to_string(), mode: None, model: None, env: env.clone() }
}

fn confirmation(verb: &str, Changed { run_id, status, changed }: Changed) -> CommandOutcome {
    if changed {
        CommandOutcome::Done(format!("{verb} {run_id}"))
    } else {
        CommandOutcome::Done(format!("{run_id} had already ended: {status}"))
    }
}

/// Adds the daemon's warnings to a line for the user.
pub fn with_warnings(mut line: String, warnings: &[String]) -> String {
    for warning in warnings {
        line += "; ";
        line += warning;
    }
    line
}
