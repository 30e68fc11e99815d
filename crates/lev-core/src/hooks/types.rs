//! What passes between a run and the code that runs its hooks.

use lev_blueprint::tools::Policy;
use lev_protocol::{CallId, CallResult, MessageId};
use serde::{Deserialize, Serialize};

use crate::{InlineCommand, ToolCall};

/// A moment at which hooks run. The names are those in settings files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HookEvent {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    Stop,
    SubagentStop,
}

/// Why a session counts as starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionSource {
    Startup,
    /// The run goes on after a long rest.
    Resume,
    Compact,
    Fork,
}

/// What one round of hooks is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Session(SessionSource),
    /// The next shell line in the text that this message expands to. It runs as a hook does.
    InlineCommand(MessageId),
    Prompt(MessageId),
    BeforeCall(CallId),
    /// The call is about to be put to a person.
    Permission(CallId),
    AfterCall(CallId),
    /// The turn is about to end.
    Stop,
}

/// What the hooks of a [`Trigger`] are told.
#[derive(Clone, Debug)]
pub enum HookSubject<'a> {
    Session(SessionSource),
    InlineCommand(&'a InlineCommand),
    Prompt(&'a str),
    Call {
        event: HookEvent,
        call: &'a ToolCall,
        result: Option<&'a CallResult>,
    },
    /// `is_repeated` says that a hook has sent the model back before.
    Stop {
        event: HookEvent,
        is_repeated: bool,
        last_reply: String,
    },
}

/// What one hook has said.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookOutput {
    /// `Deny` blocks whatever the hook was about. The other two are only for a call.
    pub ruling: Option<Policy>,
    pub reason: String,
    /// A text for the model. For an inline command it is the output.
    pub context: String,
    /// A text for the user.
    pub notice: Option<String>,
    /// The arguments that the call is to have instead.
    pub arguments: Option<String>,
    /// Why the turn is to end now.
    pub halt: Option<String>,
    /// It was stopped or lost before it could say anything.
    pub was_interrupted: bool,
}

/// What a run keeps of one round of hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoundOutcome {
    /// The strictest of the hooks' rulings, with the reasons for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ruling: Option<Policy>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub context: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<String>,
}

/// The stored events that are about hooks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookRecord {
    /// Its hooks run before anything else happens.
    Due(Trigger),
    /// Each of these commands starts as a job, once this is committed.
    Started { trigger: Trigger, commands: Vec<String> },
    /// A new daemon takes up the round.
    Resumed,
    /// The round is over, or no hook has matched.
    Ended { trigger: Trigger, outcome: RoundOutcome },
    /// The model is given what hooks have said to it.
    Noted,
}
