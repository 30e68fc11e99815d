//! The updates that a [`Transcript`](super::Transcript) yields.

use std::sync::Arc;

use lev_protocol::text::excerpt;
use lev_protocol::{
    CallId, CallResult, CallStatus, EndReason, Interaction, MessageId, PlanStep, Prompt, RunId, RunMode, RunStatus,
    Settlement, Usage, Waiting,
};
use serde_json::Value;

use super::{CallUpdate, Milestone, TextPiece, ToolCall};

const SUBMIT_OUTPUT: &str = "submit_output";

/// One thing for a front end to render. It is about the root, unless it says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum TranscriptUpdate {
    MessageQueued {
        message: MessageId,
        prompt: Prompt,
    },
    /// The message is in the conversation, so the next model call holds it.
    MessageDelivered(MessageId),
    /// The model will never get the message. A [`Self::Notice`] with the reason follows.
    MessageRejected(MessageId),
    Text(TextPiece),
    /// An attempt at a reply has failed. What a retry repeats of it is not given out again.
    ReplyAbandoned {
        message: MessageId,
        reason: String,
        will_retry: bool,
    },
    /// A reply is committed. All of its text and thinking has been given out as [`Self::Text`] by now.
    ReplyCompleted(CompletedReply),
    Call(CallUpdate),
    /// A call of a descendant has moved on.
    ChildCall(CallUpdate),
    /// Any run in the tree asks a person, or a client, for an answer.
    RequestOpened(Arc<Interaction>),
    RequestSettled {
        request: Arc<Interaction>,
        settlement: Settlement,
    },
    OutputSubmitted(Submission),
    Milestone(Milestone),
    Summarised(Summary),
    /// A step from stage to stage in detail. A [`Self::Milestone`] tells the same in one line.
    Stage(StageUpdate),
    /// The root has started a child. A [`Self::Milestone`] tells the same in one line.
    ChildSpawned {
        child: RunId,
        label: String,
    },
    StatusChanged {
        status: RunStatus,
        waiting_on: Option<Waiting>,
    },
    ModelChosen {
        model: String,
        window_tokens: u64,
    },
    ModeChanged(RunMode),
    /// The whole plan, which replaces the one before.
    PlanUpdated(Vec<PlanStep>),
    /// Something that the user should know and that changes nothing.
    Notice(String),
    Usage(UsageUpdate),
    TurnEnded(Ending),
}

impl From<CallUpdate> for TranscriptUpdate {
    fn from(update: CallUpdate) -> Self {
        match update.key().child {
            None => Self::Call(update),
            Some(_) => Self::ChildCall(update),
        }
    }
}

/// A reply of the model as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct CompletedReply {
    pub message: MessageId,
    pub text: String,
    pub thinking: String,
    pub calls: Vec<Arc<ToolCall>>,
    /// The reply stops short, at the output limit or at a cancel.
    pub is_cut: bool,
}

/// The output that the root has handed in with `submit_output`, once it is accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct Submission {
    pub call: CallId,
    pub text: String,
    /// The content was not a string, so `text` is its JSON.
    pub is_json: bool,
}

impl Submission {
    pub(super) fn of(call: &ToolCall, result: &CallResult) -> Option<Self> {
        if call.tool != SUBMIT_OUTPUT || result.status != CallStatus::Completed {
            return None;
        }
        let content = &call.arguments()?["content"];
        let text = match content {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Some(Self { call: call.key.call, text, is_json: !content.is_string() })
    }
}

/// The text that has replaced part of a region, or of the conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub region: String,
    pub text: String,
    /// The turn does nothing else, because someone asked for this summary.
    pub is_the_turn: bool,
}

impl Summary {
    /// The region and the start of the summary, on one line.
    pub fn line(&self) -> String {
        format!("summarised {}: {}", excerpt(&self.region, 64), excerpt(&self.text, 80))
    }
}

/// One step on the way from a stage to the next.
#[derive(Clone, Debug, PartialEq)]
pub enum StageUpdate {
    Entered {
        stage: String,
    },
    /// The model's answer when it was asked which stage comes next.
    RouteAnswered {
        text: String,
    },
    Left {
        to: String,
        condition: String,
    },
}

/// A new count of tokens.
#[derive(Clone, Debug, PartialEq)]
pub enum UsageUpdate {
    /// The root has made a model call. `total` is over all its turns.
    Tokens { call: Usage, total: Usage, cost_usd: Option<f64> },
    /// A descendant has made a model call.
    ChildTokens { call: Usage },
    /// How full the root's context window is.
    Context { used_tokens: u64, window_tokens: u64 },
}

/// How a turn ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub status: RunStatus,
    pub reason: EndReason,
    pub error: Option<String>,
}

impl Ending {
    /// Whether the step limit ended the turn. The status is then `complete`, though the work may be unfinished.
    pub fn is_at_step_limit(&self) -> bool {
        self.reason == EndReason::MaxIterations
    }
}
