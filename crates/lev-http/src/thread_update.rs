//! Describes what happens in a thread, in terms that each protocol writes in its own way.

use lev_client::transcript::{Ending, Voice};
use lev_protocol::text::inert;
use lev_protocol::{EndReason, Interaction, MessageId};
use serde_json::Value;

/// One thing for a stream to tell its client. It has the ids by which the client knows messages and calls.
#[derive(Debug, PartialEq)]
pub enum ThreadUpdate {
    TurnStarted,
    Text {
        voice: Voice,
        id: String,
        text: String,
    },
    /// A retry says something else, so what went out under this id is void.
    TextVoided {
        voice: Voice,
        id: String,
    },
    /// The messages that were being written are whole.
    TextEnded,
    Call {
        id: String,
        parent: String,
        tool: String,
        arguments: Value,
        is_client_tool: bool,
    },
    Result {
        id: String,
        tool: String,
        text: String,
        is_error: bool,
    },
    RequestOpened(Box<Interaction>),
    MessageDelivered(MessageId),
    /// The turn has used more tokens.
    UsageChanged,
    TurnEnded(TurnEnd),
}

/// How a turn ended, as clients are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnEnd {
    Done,
    Cancelled,
    Failed { code: String, message: String },
}

impl From<Ending> for TurnEnd {
    fn from(ending: Ending) -> Self {
        let failed = |code: &str| {
            let message = inert(ending.error.as_deref().unwrap_or("the run failed")).into_owned();
            Self::Failed { code: code.to_owned(), message }
        };
        match ending.reason {
            EndReason::Done => Self::Done,
            EndReason::MaxIterations => {
                Self::Failed { code: "max_iterations".into(), message: format!("the run {}", EndReason::AT_STEP_LIMIT) }
            }
            EndReason::Cancelled => Self::Cancelled,
            EndReason::MaxTokens => failed("max_tokens"),
            EndReason::Refusal => failed("refusal"),
            EndReason::Failed => failed("run_failed"),
        }
    }
}
