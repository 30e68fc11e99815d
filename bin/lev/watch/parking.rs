//! Keeps track of what a run tree needs a person for, and reports it to a script.

use lev_client::paused;
use lev_client::transcript::{ForcedPause, question_of};
use lev_protocol::{EventKind, Interaction, InteractionKind, Limit, RequestId, RunId, RunStatus, WorldEvent};
use serde::Serialize;
use serde_json::{Value, json};

use crate::terminal;

/// The exit status of a command that leaves its run parked.
pub const PARKED: u8 = 4;

/// One reason why a run cannot go on without a person.
#[derive(Clone)]
pub enum Parked {
    Request(Box<Interaction>),
    Forced(ForcedPause),
    /// Someone has paused the run.
    Paused(RunId),
}

/// A [`Parked`] as JSON has it.
#[derive(Serialize)]
pub struct ParkedRow<'a> {
    run_id: &'a RunId,
    /// A request's kind, a pause's wait reason, or `paused`.
    reason: Value,
    detail: Option<&'a str>,
    request_id: Option<&'a RequestId>,
    limit: Option<Limit>,
    /// How to answer, for a person.
    hint: String,
}

impl Parked {
    pub fn row(&self) -> ParkedRow<'_> {
        match self {
            Self::Request(request) => ParkedRow {
                run_id: &request.run_id,
                reason: json!(request.kind),
                detail: Some(&request.prompt),
                request_id: Some(&request.id),
                limit: None,
                hint: terminal::command(&request.respond_line()),
            },
            Self::Forced(pause) => ParkedRow {
                run_id: &pause.run,
                reason: json!(pause.waiting.reason),
                detail: pause.waiting.detail.as_deref(),
                request_id: None,
                limit: pause.waiting.limit,
                hint: terminal::command(&pause.respond_line()),
            },
            Self::Paused(run) => ParkedRow {
                run_id: run,
                reason: json!("paused"),
                detail: None,
                request_id: None,
                limit: None,
                hint: format!("{} resume {run}", terminal::lev()),
            },
        }
    }

    /// Says on standard error what the run waits for, and which command answers that.
    pub fn report(&self) {
        terminal::aside_as_it_is(&match self {
            Self::Request(request) => {
                let wanted = if request.kind == InteractionKind::ToolApproval { "an approval" } else { "an answer" };
                let question = question_of(request).replace('\n', "\n  ");
                let command = terminal::command(&request.respond_line());
                format!("parked: {} waits for {wanted}: {question}\n  {command}", request.run_id)
            }
            Self::Forced(pause) => {
                let command = terminal::command(&pause.respond_line());
                format!("parked: {} {}\n  {command}", pause.run, pause.explanation())
            }
            Self::Paused(run) => terminal::for_fleet(&format!("parked: {run} is {}", paused(run, None))),
        });
    }
}

/// What one run tree needs a person for, after its events so far.
#[derive(Default)]
pub struct Parking {
    /// The oldest comes first.
    reasons: Vec<Parked>,
}

impl Parking {
    pub fn apply(&mut self, event: &WorldEvent) {
        let run = &event.run_id;
        if let EventKind::InteractionOpened { request } = &event.kind {
            // The client that declared a tool answers its calls.
            if request.kind != InteractionKind::ClientTool {
                self.reasons.push(Parked::Request(request.clone()));
            }
        } else if let EventKind::InteractionSettled { request_id, .. } = &event.kind {
            self.reasons.retain(|parked| !matches!(parked, Parked::Request(request) if request.id == *request_id));
        } else if let EventKind::StatusChanged { status, waiting_on } = &event.kind {
            self.forget_pause(run);
            if let Some(pause) = ForcedPause::of(run, *status, waiting_on.as_ref()) {
                self.reasons.push(Parked::Forced(pause));
            } else if *status == RunStatus::Paused {
                self.reasons.push(Parked::Paused(run.clone()));
            }
        }
    }

    fn forget_pause(&mut self, run: &RunId) {
        self.reasons.retain(|parked| match parked {
            Parked::Request(_) => true,
            Parked::Forced(pause) => pause.run != *run,
            Parked::Paused(paused) => paused != run,
        });
    }

    pub fn is_parked(&self) -> bool {
        !self.reasons.is_empty()
    }

    /// One reason for each decision that a person has to make in the tree below `root`.
    pub fn reasons(&self, root: &RunId) -> Vec<Parked> {
        let mut reasons = Vec::new();
        let mut pauses = Vec::new();
        for parked in &self.reasons {
            match parked {
                Parked::Forced(pause) => pauses.push(pause.clone()),
                Parked::Request(_) | Parked::Paused(_) => reasons.push(parked.clone()),
            }
        }
        reasons.extend(ForcedPause::distinct(pauses, |_| root.clone()).into_iter().map(Parked::Forced));
        reasons
    }
}
