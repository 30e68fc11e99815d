//! What can be sent to a run's driver, and what it answers.

use std::sync::Arc;

use lev_core::{HostVerdict, Message, Run};
use lev_protocol::{
    Answer, Budget, Changed, Env, Error, Host, Land, Landed, MessageId, RequestId, RunId, RunMode, RunStatus, Undo,
    Undone,
};
use lev_store::CallerContext;
use tokio::sync::oneshot;

use crate::services::limiter::Permit;

/// An entry in a driver's mailbox.
pub(super) enum DriverMessage {
    /// A command, and where its outcome goes.
    Command(Command, oneshot::Sender<Result<Receipt, Error>>),
    /// An undo. No turn starts while the driver carries it out.
    Undo(Undo, oneshot::Sender<Result<Undone, Error>>),
    /// A landing. No turn starts while the driver carries it out.
    Land(Box<Land>, oneshot::Sender<Result<Landed, Error>>),
    /// A permit for which the run has queued.
    Permit(Permit),
    /// Has the run look again at what it waits for. The sender is dropped once the run has done what it can.
    Wake(oneshot::Sender<()>),
    /// A connection from the run's sandbox to a host that no list allows, and where the verdict goes.
    HostWanted(Host, oneshot::Sender<HostVerdict>),
}

impl DriverMessage {
    /// Answers a command with an error, and drops any other message.
    pub fn refuse(self, error: &Error) {
        match self {
            Self::Command(_, done) => {
                let _ = done.send(Err(error.clone()));
            }
            Self::Undo(_, done) => {
                let _ = done.send(Err(error.clone()));
            }
            Self::Land(_, done) => {
                let _ = done.send(Err(error.clone()));
            }
            Self::Permit(_) | Self::Wake(_) | Self::HostWanted(..) => {}
        }
    }
}

/// What a client or a parent asks of a run.
#[derive(Clone)]
pub(crate) enum Command {
    Message(Message, Arc<CallerContext>),
    Compact {
        env: Env,
    },
    Configure {
        mode: Option<RunMode>,
        model: Option<String>,
        env: Env,
    },
    /// Deletes the run, unless it has changed after the second `as_of`.
    Delete {
        as_of: i64,
    },
    Answer {
        key: Option<String>,
        request: RequestId,
        answer: Answer,
        by: String,
    },
    Cancel,
    Pause,
    /// Has the run leave this daemon.
    Move,
    /// Lets the run go on. `env` replaces its own if `replace_env` is set, or if that ends the reason for the pause.
    Resume {
        env: Option<Env>,
        replace_env: bool,
    },
    SetBudget(Budget),
}

/// A driver's word that a command has been carried out and committed.
pub(crate) struct Receipt {
    pub status: RunStatus,
    pub changed: bool,
    /// For a message, its id.
    pub message: MessageId,
    pub warnings: Vec<String>,
}

impl Receipt {
    pub fn of(run: &Run, changed: bool) -> Self {
        let status = run.status();
        Self { status, changed, message: run.next_message(), warnings: Vec::new() }
    }

    pub fn into_changed(self, run_id: RunId) -> Changed {
        Changed { run_id, status: self.status, changed: self.changed }
    }
}
