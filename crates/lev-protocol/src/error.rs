//! The one error that crosses the socket and reaches the terminal.

use serde::{Deserialize, Serialize};

/// The kind of an error. Clients match on this, never on the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The line is not a JSON object, or has an unknown operation or field.
    BadFrame,
    TooLarge,
    UnsupportedVersion,
    /// The request is well formed, but a value in it cannot be used.
    BadArgument,
    NotFound,
    Ambiguous,
    WrongState,
    AlreadyAnswered,
    /// The run is at a limit that the request did not raise.
    OverBudget,
    /// The confinement that was asked for cannot be had.
    NoSandbox,
    /// An idempotency key came back with a different request.
    KeyReused,
    /// The caller is a command of some run, and asked for more than that run may do.
    Forbidden,
    /// The result of a client-side call came too late, and was not used.
    LeaseExpired,
    BadBlueprint,
    BadConfig,
    BadCursor,
    NoProvider,
    Storage,
    /// Raised by clients: the daemon is not running, or the connection to it broke.
    NoDaemon,
    /// The fleet's machine that has the run does not answer.
    Unreachable,
    /// The request cannot work across the machines of a fleet.
    NotInFleet,
    /// Also stands for codes newer than this build.
    #[serde(other)]
    Internal,
}

/// An error with a stable code, and words for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    /// What failed, and on which value.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The message and the hint, for places that hold one string.
    pub fn sentence(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {hint}", self.message),
            None => self.message.clone(),
        }
    }
}
