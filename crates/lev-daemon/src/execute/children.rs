//! Reads how a run's children have ended, and carries out the tools that check on, message or cancel a child.
//!
//! Invariant: a parent may wait for its child's driver, and never the other way round. A child only wakes its parent
//! when it ends, and the parent reads the rest from the journal, as it also does after a restart.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use lev_core::{ChildRequest, Input, Message, Outcome};
use lev_protocol::{CallResult, Changed, Error, Prompt, RunId, RunStatus};
use lev_store::{CallerContext, Journal, Store};

use crate::services::runs::StoredRuns;

/// What a parent's tool can do to a child.
pub(crate) enum ChildCommand {
    /// Cancels the child and all runs below it.
    Cancel,
    Message(Box<Message>, Arc<CallerContext>),
}

/// Has a child's driver carry out a command. The runtime provides it.
pub(crate) type ChildControl =
    Arc<dyn Fn(RunId, ChildCommand) -> BoxFuture<'static, Result<Changed, Error>> + Send + Sync>;

/// A tool call that is aimed at one child.
pub(crate) struct ChildCall {
    pub child: RunId,
    pub request: ChildRequest,
    /// Makes a message safe to send again.
    pub key: String,
    pub control: ChildControl,
}

impl ChildCall {
    /// A message that starts a turn of the child gives it `caller`.
    pub async fn run(self, runs: &StoredRuns, caller: Arc<CallerContext>) -> CallResult {
        match self.try_run(runs, caller).await {
            Ok(text) => CallResult::completed(text),
            Err(error) => CallResult::failed(error.message),
        }
    }

    async fn try_run(self, runs: &StoredRuns, caller: Arc<CallerContext>) -> Result<String, Error> {
        let Self { child, request, key, control } = self;
        match request {
            ChildRequest::Check => Ok(outcome(runs, &child).await?.describe(&child)),
            ChildRequest::Kill => {
                let Changed { changed, status, .. } = control(child.clone(), ChildCommand::Cancel).await?;
                if changed {
                    Ok(format!("agent {child} is cancelled"))
                } else {
                    Ok(format!("agent {child} had already ended: {status}"))
                }
            }
            ChildRequest::Message { message, region } => {
                let message = Box::new(message_to_child(message, region, key));
                control(child.clone(), ChildCommand::Message(message, caller)).await?;
                Ok(format!("sent to agent {child}"))
            }
        }
    }
}

/// Text for a region goes into that region, and the conversation only points to it.
fn message_to_child(text: String, region: Option<String>, key: String) -> Message {
    let mut message = Message { key: Some(key), ..Message::default() };
    match region {
        Some(region) => {
            let pointer = format!("I have added something to your region `{region}`.");
            message.prompt = Prompt { text: pointer, images: Vec::new() };
            message.deposit = Some((region, text));
        }
        None => message.prompt = Prompt { text, images: Vec::new() },
    }
    message
}

/// An input for the parent about each of these children that has ended.
pub(crate) async fn outcomes(store: &Store, runs: &StoredRuns, awaited: Vec<RunId>) -> Result<Vec<Input>, Error> {
    let find_ended = move |journal: &Journal| {
        let mut ended = Vec::new();
        for child in awaited {
            if journal.summary(&child)?.is_none_or(|summary| summary.status.is_finished()) {
                ended.push(child);
            }
        }
        Ok(ended)
    };
    let mut reports = Vec::new();
    for child in store.read(find_ended).await? {
        let outcome = outcome(runs, &child).await?;
        // A message may have started it again meanwhile.
        if outcome.status.is_finished() {
            reports.push(Input::ChildEnded { child, outcome });
        }
    }
    Ok(reports)
}

async fn outcome(runs: &StoredRuns, child: &RunId) -> Result<Outcome, Error> {
    let run = runs.load(child).await?;
    if run.is_deleted() {
        return Ok(Outcome { status: RunStatus::Cancelled, text: "it was deleted".into() });
    }
    Ok(run.outcome())
}
