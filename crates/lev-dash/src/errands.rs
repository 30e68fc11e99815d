//! Carries out what the user asks of the daemon, in order, away from the loop that draws.

use std::time::Duration;

use lev_client::{Client, Link};
use lev_protocol::{
    Answer, Cancel, Changed, Env, Error, ErrorCode, Get, Message, Pause, RequestId, Respond, Resume, RunId, Spawn,
};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::feed::passive;
use crate::runs::Row;

/// When it is full, an errand is refused.
const QUEUED_ERRANDS: usize = 256;
/// How long quitting waits for errands that are under way.
const PARTING_TIME: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub enum Errand {
    Start(Box<Spawn>),
    Message(RunId, String),
    Pause(RunId),
    Resume(RunId),
    Cancel(RunId),
    Answer(RequestId, Answer),
    /// Asks about a run that is too old to have been listed, and has come to life.
    Describe(RunId),
}

pub enum Report {
    Done(String),
    Started(RunId, Vec<String>),
    /// Nothing, if the run has been deleted meanwhile.
    Described(Option<Row>),
    /// With the request that was to be answered.
    Failed(Error, Option<RequestId>),
}

impl Errand {
    fn request(&self) -> Option<RequestId> {
        if let Self::Answer(request, _) = self { Some(request.clone()) } else { None }
    }
}

pub struct Errands {
    queue: mpsc::Sender<Errand>,
    reports: mpsc::Receiver<Report>,
    task: JoinHandle<()>,
}

impl Errands {
    pub fn start(link: &Link, env: Env) -> Self {
        let (queue, mut errands) = mpsc::channel::<Errand>(QUEUED_ERRANDS);
        let (sender, reports) = mpsc::channel(QUEUED_ERRANDS);
        let (mut starting, mut client) = (Client::new(link.clone()), Client::new(passive(link)));
        let task = tokio::spawn(async move {
            while let Some(errand) = errands.recv().await {
                let client = if matches!(errand, Errand::Start(_)) { &mut starting } else { &mut client };
                let request = errand.request();
                let report = carry_out(client, errand, &env).await;
                let _ = sender.send(report.unwrap_or_else(|error| Report::Failed(error, request))).await;
            }
        });
        Self { queue, reports, task }
    }

    pub fn send(&self, errand: Errand) -> Result<(), Box<Report>> {
        self.queue.try_send(errand).map_err(|refused| {
            let error = Error::new(ErrorCode::Internal, "the daemon has not answered the earlier requests");
            Box::new(Report::Failed(error.with_hint("wait, then try again"), refused.into_inner().request()))
        })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Report {
        self.reports.recv().await.expect("the task lives as long as its queue")
    }

    /// An answer that was given just before quitting still counts.
    pub async fn finish(self) {
        let Self { queue, reports, mut task } = self;
        drop((queue, reports));
        let _ = tokio::time::timeout(PARTING_TIME, &mut task).await;
        task.abort();
    }
}

async fn carry_out(client: &mut Client, errand: Errand, env: &Env) -> Result<Report, Error> {
    let confirm = |verb: &str, Changed { run_id, status, changed }| {
        Report::Done(if changed { format!("{verb} {run_id}") } else { format!("{run_id} had already ended: {status}") })
    };
    Ok(match errand {
        Errand::Start(spawn) => {
            let mut spawned = client.call(*spawn).await?;
            let none = || Error::new(ErrorCode::Internal, "the daemon started no run").with_hint("see daemon.log");
            Report::Started(spawned.run_ids.pop().ok_or_else(none)?, spawned.warnings)
        }
        Errand::Message(run, text) => {
            let message = Message { run: run.to_string(), text, env: env.clone(), ..Message::default() };
            let warnings = client.call(message).await?.warnings;
            Report::Done([vec![format!("message sent to {run}")], warnings].concat().join("; "))
        }
        Errand::Pause(run) => confirm("paused", client.call(Pause { run: run.to_string() }).await?),
        Errand::Cancel(run) => confirm("cancelled", client.call(Cancel { run: run.to_string() }).await?),
        Errand::Resume(run) => {
            let resume = Resume { run: run.to_string(), env: Some(env.clone()), ..Resume::default() };
            confirm("resumed", client.call(resume).await?)
        }
        Errand::Answer(request, answer) => {
            let verb = match answer {
                Answer::Approve { .. } => "approved",
                Answer::Deny { .. } => "denied",
                Answer::Choice { .. } | Answer::Text { .. } | Answer::Result { .. } => "answered",
            };
            let answered = client.call(Respond { key: None, request: request.to_string(), answer }).await?;
            Report::Done(format!("{verb} the request of {}", answered.run_id))
        }
        Errand::Describe(run) => match client.call(Get { run: run.to_string() }).await {
            Err(error) if error.code == ErrorCode::NotFound => Report::Described(None),
            described => Report::Described(Some(described?.summary.into())),
        },
    })
}
