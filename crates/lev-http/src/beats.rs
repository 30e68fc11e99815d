//! What happens in a thread, in terms that each protocol words in its own way.

use lev_protocol::{Interaction, MessageId};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Voice {
    Text,
    Thinking,
}

#[derive(Debug, PartialEq)]
pub enum Beat {
    Began,
    Say {
        voice: Voice,
        id: String,
        text: String,
    },
    /// A retry says something else, so what went out under this id is void.
    Void {
        voice: Voice,
        id: String,
    },
    /// The messages that were being written are whole.
    Said,
    Call {
        id: String,
        parent: String,
        tool: String,
        arguments: Value,
        is_clients: bool,
    },
    Result {
        id: String,
        tool: String,
        text: String,
        is_error: bool,
    },
    Asked(Box<Interaction>),
    Delivered(MessageId),
    /// The turn has used more tokens.
    Used,
    Ended(End),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Done,
    Cancelled,
    Failed { code: String, message: String },
}
