//! Finds the end of the turn that answers one message, among a run's events.

use lev_protocol::{EndReason, EventKind, MessageId};

/// The turn that a client waits for, known by the message that it answers.
#[derive(Clone, Copy, Debug)]
pub struct AwaitedTurn {
    message: MessageId,
    is_queued: bool,
    is_delivered: bool,
}

impl AwaitedTurn {
    pub fn of(message: MessageId) -> Self {
        Self { message, is_queued: false, is_delivered: false }
    }

    /// The turn that is going on now.
    pub fn under_way() -> Self {
        Self { message: MessageId(0), is_queued: true, is_delivered: true }
    }

    /// Waits instead for a later message that is already queued.
    #[must_use]
    pub fn extended_to(self, message: MessageId) -> Self {
        Self { message, is_delivered: false, ..self }
    }

    /// Whether the events have reached the turn's message.
    pub fn has_begun(&self) -> bool {
        self.is_queued
    }

    /// Takes the run's next event, and returns whether it ends the turn.
    ///
    /// A turn that fails with the message unread is followed by one that reads it, unless it was cancelled.
    pub fn ends_with(&mut self, event: &EventKind) -> bool {
        if matches!(event, EventKind::MessageQueued { message, .. } if *message == self.message) {
            self.is_queued = true;
        }
        if let EventKind::MessageDelivered { message } | EventKind::MessageRejected { message, .. } = event
            && *message == self.message
        {
            self.is_delivered = true;
        }
        let EventKind::Completed { reason, .. } = event else { return false };
        self.is_delivered || (self.is_queued && *reason == EndReason::Cancelled)
    }
}
