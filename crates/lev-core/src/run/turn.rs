//! The state that starts afresh with each turn.

use lev_protocol::{Answer, Interaction, Settlement};
use serde::{Deserialize, Serialize};

use super::phase::Ending;
use crate::{Settings, TrustAnswer, TrustSubject};

/// The stretch of a run from a message to the end of the work that it causes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    settings: Settings,
    /// The run has had a turn before this one.
    is_follow_up: bool,
    /// The model has been given a message in this turn.
    has_message: bool,
    has_reply: bool,
    /// Set in a turn that only compacts the conversation. The run then ends as the turn before it did.
    ending_to_restore: Option<Ending>,
    /// How many messages were waiting when the turn began.
    unread_at_start: usize,
    trust_answer: Option<TrustAnswer>,
}

impl Turn {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn is_follow_up(&self) -> bool {
        self.is_follow_up
    }

    pub fn has_message(&self) -> bool {
        self.has_message
    }

    pub fn has_reply(&self) -> bool {
        self.has_reply
    }

    /// Whether the turn was started for nothing but a compaction.
    pub fn only_compacts(&self) -> bool {
        self.ending_to_restore.is_some()
    }

    pub fn trust_answer(&self) -> Option<&TrustAnswer> {
        self.trust_answer.as_ref()
    }

    pub(super) fn ending_to_restore(&self) -> Option<&Ending> {
        self.ending_to_restore.as_ref()
    }

    pub(super) fn unread_at_start(&self) -> usize {
        self.unread_at_start
    }

    pub(super) fn start(&mut self, settings: Settings, is_follow_up: bool, unread: usize) {
        *self = Self {
            settings,
            is_follow_up,
            ending_to_restore: self.ending_to_restore.take(),
            unread_at_start: unread,
            ..Self::default()
        };
    }

    pub(super) fn replace_settings(&mut self, settings: Settings) {
        self.settings = settings;
    }

    pub(super) fn mark_settings_stale(&mut self) {
        self.settings.is_stale = true;
    }

    /// The settings are then read again, because they depend on it.
    pub(super) fn forget_trust_answer(&mut self) {
        self.trust_answer = None;
        self.mark_settings_stale();
    }

    pub(super) fn note_message(&mut self) {
        self.has_message = true;
    }

    pub(super) fn note_reply(&mut self) {
        self.has_reply = true;
    }

    /// Makes the next turn one that only compacts, and that ends with `ending`.
    pub(super) fn restore_afterwards(&mut self, ending: Ending) {
        self.ending_to_restore = Some(ending);
    }

    pub(super) fn take_ending_to_restore(&mut self) -> Option<Ending> {
        self.ending_to_restore.take()
    }

    /// Keeps the user's word on the project. The settings are then read again, because they depend on it.
    pub(super) fn settle_trust(&mut self, request: &Interaction, settlement: &Settlement) {
        let Some(subject) = TrustSubject::of(request) else { return };
        let is_trusted = matches!(settlement, Settlement::Answered { answer: Answer::Approve { .. }, .. });
        self.trust_answer = Some(TrustAnswer { subject, is_trusted });
        self.settings.is_stale = true;
    }
}
