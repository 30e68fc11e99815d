//! The bus: everything that happens to any run.
//!
//! Invariant: an event with a cursor is committed, and a subscriber gets each one once, in order. An event without
//! one is a live preview of something that a committed event will state in full.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{
    Arrival, CallId, CallPreview, CallResult, ChangedPaths, Cursor, EndReason, Interaction, Landing, MessageId,
    PlanStep, Prompt, RequestId, RequestedCall, RunId, RunMode, RunStatus, Settlement, UndoOutcome, Usage, Waiting,
};

/// Something that happened to a run, as a subscriber gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorldEvent {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    pub run_id: RunId,
    pub at_ms: i64,
    #[serde(flatten)]
    pub kind: EventKind,
}

/// A piece of a reply. `offset` counts the bytes of this attempt's text, or thinking, that come before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delta {
    pub message: MessageId,
    pub attempt: u32,
    pub offset: usize,
    pub text: String,
}

/// One step of the conversation that a fork starts with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum InheritedEntry {
    Message {
        text: String,
    },
    Reply {
        text: String,
    },
    /// `arguments` is the start of their JSON.
    Call {
        tool: String,
        arguments: String,
    },
    /// What lev has told the model, such as a summary of earlier steps.
    Note {
        text: String,
    },
}

impl std::fmt::Display for InheritedEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Message { text } => write!(f, "inherited message: {text}"),
            Self::Reply { text } => write!(f, "inherited reply: {text}"),
            Self::Call { tool, arguments } => write!(f, "inherited call: {tool} {arguments}"),
            Self::Note { text } => write!(f, "inherited note: {text}"),
        }
    }
}

/// What a [`WorldEvent`] tells of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    Spawned {
        agent: String,
        workdir: PathBuf,
        parent: Option<RunId>,
        yolo: bool,
    },
    /// The run has started a child. `label` is a work item's id, or the start of the task.
    ChildSpawned {
        call: CallId,
        child: RunId,
        label: String,
    },
    StatusChanged {
        status: RunStatus,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        waiting_on: Option<Waiting>,
    },
    StageEntered {
        stage: String,
        index: usize,
    },
    /// The model's answer when it was asked which stage comes next.
    RouteAnswered {
        text: String,
    },
    /// The stage is over. `to` is entered once the edge's summaries are written.
    StageLeft {
        stage: String,
        to: String,
        /// As a blueprint writes it.
        condition: String,
    },
    /// Part of a region, or of the conversation, was replaced by this summary.
    Summarised {
        region: String,
        text: String,
    },
    ModelChosen {
        model: String,
        window_tokens: u64,
    },
    MessageQueued {
        message: MessageId,
        #[serde(flatten)]
        prompt: Prompt,
    },
    /// The message is in the conversation, so the next model call holds it.
    MessageDelivered {
        message: MessageId,
    },
    /// The model will never read the message, because a hook has rejected it or a command in it has failed.
    MessageRejected {
        message: MessageId,
        reason: String,
    },
    ReplyStarted {
        message: MessageId,
        attempt: u32,
    },
    TextDelta(Delta),
    ThinkingDelta(Delta),
    /// The attempt's deltas are void.
    ReplyAbandoned {
        message: MessageId,
        attempt: u32,
        reason: String,
        /// Present when the call will be tried again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_at_ms: Option<i64>,
    },
    ReplyCompleted {
        message: MessageId,
        attempt: u32,
        text: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        thinking: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        calls: Vec<RequestedCall>,
        /// The reply stops short, at the output limit or at a cancel.
        #[serde(default)]
        cut: bool,
    },
    TokensUsed {
        call: Usage,
        total: Usage,
        /// `provider/model`.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        model: String,
        /// The cost of this call, if its price is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cost_usd: Option<f64>,
    },
    ContextUsed {
        used_tokens: u64,
        window_tokens: u64,
    },
    /// The call's arguments are sound. It starts, or asks, or is denied next.
    ToolCallProposed {
        call: CallId,
        tool: String,
        #[serde(flatten)]
        preview: CallPreview,
    },
    ToolCallStarted {
        call: CallId,
        tool: String,
    },
    ToolCallOutput {
        call: CallId,
        offset: usize,
        text: String,
    },
    ToolCallFinished {
        call: CallId,
        tool: String,
        #[serde(flatten)]
        result: CallResult,
    },
    /// A command goes on in the background. `job` is the call that started it, or 0 for a worktree's set-up.
    JobStarted {
        job: CallId,
        command: String,
    },
    JobEnded {
        job: CallId,
        command: String,
        ending: String,
    },
    /// A restore point has found these changes of the run's. They come before the result of `call`, if one made them.
    FilesChanged {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call: Option<CallId>,
        #[serde(flatten)]
        paths: ChangedPaths,
    },
    /// What a fork has taken over of another run's conversation, oldest first.
    HistoryInherited {
        entries: Vec<InheritedEntry>,
    },
    /// All that the run has changed, in place of the earlier lists. It comes with an undo and with a landing.
    ChangesTotalled(ChangedPaths),
    /// The user has had files put back.
    Undone(UndoOutcome),
    /// The run's worktree has been merged.
    Landed(Landing),
    /// The run goes on on another machine of its fleet.
    Arrived(Arrival),
    /// The agent has stopped, and the command that says whether the goal is reached starts. Rounds count from 1.
    CheckStarted {
        round: u32,
        max_rounds: u32,
        command: String,
    },
    /// The command that says whether the goal is reached has run.
    CheckFinished {
        round: u32,
        command: String,
        exit_code: Option<i32>,
        passed: bool,
        /// It was ended before it could pass or fail, so its round does not count.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        interrupted: bool,
        /// How it has ended, in a few words.
        #[serde(default)]
        ending: String,
        /// What it has printed, with the middle cut out of a long text.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        output: String,
    },
    InteractionOpened {
        request: Box<Interaction>,
    },
    InteractionSettled {
        request_id: RequestId,
        call: CallId,
        settlement: Settlement,
    },
    ModeChanged {
        mode: RunMode,
    },
    /// The whole plan.
    PlanUpdated {
        steps: Vec<PlanStep>,
    },
    /// The run is gone from every list, and takes no more requests.
    Deleted,
    /// Something that the user should know and that changes nothing.
    Notice {
        text: String,
    },
    /// The turn is over. A message starts another.
    Completed {
        status: RunStatus,
        reason: EndReason,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// An event newer than this build.
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_from_a_newer_daemon_keeps_its_cursor() {
        let line = r#"{"seq":4,"cursor":"s:4","run_id":"r","at_ms":1,"type":"invented_later","x":[1]}"#;
        let event: WorldEvent = serde_json::from_str(line).unwrap();
        assert_eq!((event.kind, event.cursor.unwrap().seq), (EventKind::Unknown, 4));
    }
}
