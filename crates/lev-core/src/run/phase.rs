//! Where a run stands in its turn.

use std::path::PathBuf;

use lev_protocol::{CallId, EndReason, Interaction, MessageId, Waiting};
use serde::{Deserialize, Serialize};

use crate::hooks::CallHooks;
use crate::{Stop, ToolCall};

/// The step of a turn that a run is at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// The run has had no turn yet. A fork knows why the last turn of its source ended.
    Idle { inherited_end: Option<EndReason> },
    /// The next thing to do is a model call.
    Ready { retry: Option<Retry> },
    /// A model call is in flight.
    Calling { message: MessageId, attempt: u32 },
    /// These calls of the last reply have no result yet. They are in the reply's order.
    Tools(Vec<PendingCall>),
    /// The model has stopped, so the stage is at its end unless something sends the model back.
    Replied(Stop),
    /// The run waits at a request that belongs to no call.
    Checkpoint(Box<Interaction>),
    /// The turn is over.
    Ended(Ending),
}

impl Phase {
    pub const READY: Self = Self::Ready { retry: None };

    /// The calls that have no result yet.
    pub fn pending(&self) -> &[PendingCall] {
        if let Self::Tools(pending) = self { pending } else { &[] }
    }

    pub(super) fn pending_mut(&mut self, call: CallId) -> Option<&mut PendingCall> {
        let Self::Tools(pending) = self else { return None };
        pending.iter_mut().find(|pending| pending.call.id == call)
    }

    pub(super) fn set_progress(&mut self, call: CallId, progress: Progress) {
        if let Some(pending) = self.pending_mut(call) {
            pending.progress = progress;
        }
    }

    /// Takes out a call that has its result. After the last one, the model is called again.
    pub(super) fn remove_pending(&mut self, call: CallId) -> Option<PendingCall> {
        let Self::Tools(pending) = self else { return None };
        let position = pending.iter().position(|pending| pending.call.id == call)?;
        let done = pending.remove(position);
        if pending.is_empty() {
            *self = Self::READY;
        }
        Some(done)
    }
}

/// How a turn ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub reason: EndReason,
    pub error: Option<String>,
}

/// The next attempt of a model call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retry {
    pub message: MessageId,
    pub attempt: u32,
    pub at_ms: i64,
}

/// A tool call that has no result yet, with what its review found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingCall {
    pub call: ToolCall,
    pub progress: Progress,
    pub paths: Vec<PathBuf>,
    /// Stands for the diff that a person was shown.
    pub stamp: Option<String>,
    /// It was judged as a call in the sandbox.
    pub confined: bool,
    /// It runs where it can change nothing.
    pub read_only: bool,
    /// It is a shell line that by its text only reads.
    pub only_inspects: bool,
    pub was_approved: bool,
    pub hooks: CallHooks,
}

impl PendingCall {
    pub(super) fn unreviewed(call: &ToolCall) -> Self {
        Self {
            call: call.clone(),
            progress: Progress::Unreviewed,
            paths: Vec::new(),
            stamp: None,
            confined: false,
            read_only: false,
            only_inspects: false,
            was_approved: false,
            hooks: CallHooks::default(),
        }
    }

    /// The request that the call waits at.
    pub fn request(&self) -> Option<&Interaction> {
        if let Progress::Asking(request) = &self.progress { Some(request) } else { None }
    }
}

/// How far a tool call has come. The variants are in the order in which it passes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Unreviewed,
    /// It waits for a person or a client.
    Asking(Box<Interaction>),
    /// It may start.
    Cleared,
    Started,
}

/// What keeps a run from starting anything, whatever its phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Hold {
    /// It carries the reason, unless a person paused the run.
    Paused(Option<Waiting>),
    /// The turn ends as soon as the calls in flight have stopped.
    Cancelling,
}
