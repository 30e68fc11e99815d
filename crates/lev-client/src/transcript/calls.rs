//! Gathers what several events say about one tool call, from the reply that makes it to its result.
//!
//! Invariant: a call is dispatched at most once, and is forgotten when it finishes.

use std::collections::HashMap;
use std::sync::Arc;

use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallKind, CallPreview, CallResult, CallStatus, MessageId, RequestId, RequestedCall, RunId};
use serde_json::Value;

/// Names a call within a run tree. Each run counts its own calls, so a descendant's are told apart by its id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallKey {
    /// It is absent for a call of the root.
    pub child: Option<RunId>,
    pub call: CallId,
    /// It stands in for the call, for a request that has none.
    pub request: Option<RequestId>,
}

/// All that is known of a tool call so far.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub key: CallKey,
    pub tool: String,
    /// It is absent for a call that no reply of the root lists, such as a descendant's or another agent's.
    pub origin: Option<CallOrigin>,
    /// What the call is about to do. One that is refused at once, as for bad arguments, never gets a preview.
    pub preview: Option<CallPreview>,
    /// Some of its output has been given out while it ran. In a replay none has.
    pub has_streamed_output: bool,
    /// Where that output ends.
    streamed_bytes: usize,
    is_dispatched: bool,
}

/// The reply in which the model made a call, and the arguments as it wrote them.
#[derive(Clone, Debug, PartialEq)]
pub struct CallOrigin {
    pub message: MessageId,
    /// The last [`TextPiece::revision`](super::TextPiece::revision) of that reply's text.
    pub revision: u32,
    pub arguments: Value,
}

impl ToolCall {
    fn new(key: CallKey, tool: String) -> Self {
        Self {
            key,
            tool,
            origin: None,
            preview: None,
            has_streamed_output: false,
            streamed_bytes: 0,
            is_dispatched: false,
        }
    }

    pub fn arguments(&self) -> Option<&Value> {
        self.origin.as_ref().map(|origin| &origin.arguments)
    }

    pub fn title(&self) -> Option<&str> {
        self.preview.as_ref().map(|preview| preview.title.as_str())
    }

    pub fn is_command(&self) -> bool {
        self.preview.as_ref().is_some_and(|preview| preview.kind == CallKind::Execute)
    }

    /// One line with the tool and what went wrong, unless `result` is a success.
    pub fn failure_line(&self, result: &CallResult) -> Option<String> {
        if result.status == CallStatus::Completed {
            return None;
        }
        let first_line = CommandText::split(&result.text).ending;
        Some(format!("{}: {}", excerpt(&self.tool, 64), excerpt(first_line, 300)))
    }
}

/// The two parts of the text in which a command's result is stored and sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandText<'a> {
    /// The line that says how the command ended, such as `exit status 1`.
    pub ending: &'a str,
    pub output: &'a str,
}

impl<'a> CommandText<'a> {
    /// The ending comes without the marker, such as `[error]`, that tells the model the call's status.
    pub fn of(result: &'a CallResult) -> Self {
        Self::split(result.unmarked())
    }

    fn split(text: &'a str) -> Self {
        match text.split_once('\n') {
            Some((ending, output)) => Self { ending, output },
            None => Self { ending: text, output: "" },
        }
    }
}

/// A step in the life of a tool call. Any of them may be left out but the last.
#[derive(Clone, Debug, PartialEq)]
pub enum CallUpdate {
    /// The call has a preview. It may be proposed again with another.
    Proposed(Arc<ToolCall>),
    /// The daemon acts on the call. This comes once, just before the call first asks, starts or finishes.
    Dispatched {
        call: Arc<ToolCall>,
        /// The client that declared the tool is to carry the call out.
        is_for_client: bool,
    },
    Started(Arc<ToolCall>),
    /// A command has written more. Pieces may be missed, and the result has the output as the model sees it.
    Output {
        key: CallKey,
        text: String,
    },
    Finished {
        call: Arc<ToolCall>,
        result: CallResult,
    },
}

impl CallUpdate {
    pub fn key(&self) -> &CallKey {
        match self {
            Self::Proposed(call)
            | Self::Dispatched { call, .. }
            | Self::Started(call)
            | Self::Finished { call, .. } => &call.key,
            Self::Output { key, .. } => key,
        }
    }
}

/// The calls of a run tree that have not finished.
#[derive(Clone, Default)]
pub(super) struct OpenCalls {
    /// Updates share them, so that large arguments and diffs are not copied at each step.
    calls: HashMap<CallKey, Arc<ToolCall>>,
    /// The root's calls that have started, the oldest first.
    running: Vec<CallKey>,
}

impl OpenCalls {
    pub fn longest_running(&self) -> Option<&ToolCall> {
        self.calls.get(self.running.first()?).map(Arc::as_ref)
    }

    /// Opens the calls of one of the root's replies.
    pub fn request(&mut self, message: MessageId, revision: u32, requested: Vec<RequestedCall>) -> Vec<Arc<ToolCall>> {
        let mut opened = Vec::new();
        for RequestedCall { call, tool, arguments } in requested {
            let call = self.get_or_open(CallKey { child: None, call, request: None }, tool);
            Arc::make_mut(call).origin = Some(CallOrigin { message, revision, arguments });
            opened.push(Arc::clone(call));
        }
        opened
    }

    pub fn propose(&mut self, key: CallKey, tool: String, preview: CallPreview) -> CallUpdate {
        let call = self.get_or_open(key, tool);
        Arc::make_mut(call).preview = Some(preview);
        CallUpdate::Proposed(Arc::clone(call))
    }

    /// Returns the call, if it is open and has not been dispatched before.
    pub fn dispatch(&mut self, key: &CallKey) -> Option<Arc<ToolCall>> {
        let call = self.calls.get_mut(key)?;
        if call.is_dispatched {
            return None;
        }
        Arc::make_mut(call).is_dispatched = true;
        Some(Arc::clone(call))
    }

    pub fn start(&mut self, key: CallKey, tool: String) -> CallUpdate {
        if key.child.is_none() {
            self.running.push(key.clone());
        }
        CallUpdate::Started(Arc::clone(self.get_or_open(key, tool)))
    }

    /// Gives out what is new of a piece of output. After a restart, the daemon sends it all again from its start.
    pub fn add_output(&mut self, key: CallKey, offset: usize, text: &str) -> Option<CallUpdate> {
        let mut new_text = text;
        if let Some(call) = self.calls.get_mut(&key) {
            let known_bytes = call.streamed_bytes.saturating_sub(offset);
            if known_bytes > 0 && known_bytes >= text.len() {
                return None;
            }
            new_text = &text[text.ceil_char_boundary(known_bytes)..];
            let call = Arc::make_mut(call);
            call.has_streamed_output = true;
            call.streamed_bytes = offset + text.len();
        }
        Some(CallUpdate::Output { key, text: new_text.to_owned() })
    }

    pub fn finish(&mut self, key: CallKey, tool: String) -> Arc<ToolCall> {
        self.running.retain(|running| *running != key);
        self.calls.remove(&key).unwrap_or_else(|| Arc::new(ToolCall::new(key, tool)))
    }

    /// Any event may be the first to speak of a call.
    fn get_or_open(&mut self, key: CallKey, tool: String) -> &mut Arc<ToolCall> {
        self.calls.entry(key).or_insert_with_key(|key| Arc::new(ToolCall::new(key.clone(), tool)))
    }
}
