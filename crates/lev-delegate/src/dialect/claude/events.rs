//! The parts of Claude Code's events that lev reads.

use lev_protocol::Usage;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::dialect::calls::ToolOutput;
use crate::dialect::usage::{TokenCount, with_cache};
use crate::json::{List, lenient_structs};

#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ClaudeEvent {
    System(SystemEvent),
    StreamEvent(PartialMessage),
    Assistant(MessageEvent),
    User(MessageEvent),
    ControlRequest(ControlRequest),
    /// Only Cursor sends this.
    ToolCall(CursorCallEvent),
    Result(ResultEvent),
    RateLimitEvent(RateLimitEvent),
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum MessageBlock {
    Text(ReplyText),
    Thinking(ReplyThinking),
    ToolUse(ToolUseBlock),
    ToolResult(ToolResultBlock),
    #[default]
    #[serde(other)]
    Unknown,
}

lenient_structs! {
    /// News of the session. Its `subtype` decides which of the other fields it has.
    pub(super) struct SystemEvent {
        subtype: String,
        #[serde(rename = "permissionMode")]
        permission_mode: Option<String>,
        session_id: Option<String>,
        error: String,
        /// An HTTP status, or null.
        error_status: Value,
        attempt: u64,
        task_id: String,
        task_type: String,
        patch: TaskPatch,
        tool_use_id: String,
    }

    pub(super) struct TaskPatch {
        status: String,
    }

    /// One event of the model's own stream, passed through.
    pub(super) struct PartialMessage {
        parent_tool_use_id: Value,
        error: Value,
        event: ApiEvent,
    }

    pub(super) struct ApiEvent {
        #[serde(rename = "type")]
        kind: String,
        message: ApiMessage,
        delta: ApiDelta,
        usage: ClaudeUsage,
    }

    pub(super) struct ApiDelta {
        text: Option<String>,
        thinking: Option<String>,
        stop_reason: String,
    }

    pub(super) struct MessageEvent {
        parent_tool_use_id: Value,
        error: Value,
        message: ApiMessage,
    }

    pub(super) struct ApiMessage {
        content: List<MessageBlock>,
        usage: ClaudeUsage,
    }

    pub(super) struct ReplyText {
        text: String,
    }

    pub(super) struct ReplyThinking {
        thinking: String,
    }

    pub(super) struct ToolUseBlock {
        id: String,
        name: String,
        input: Value,
    }

    pub(super) struct ToolResultBlock {
        tool_use_id: String,
        is_error: bool,
        content: ToolOutput,
    }

    pub(super) struct ControlRequest {
        request_id: Value,
        request: ControlRequestBody,
    }

    pub(super) struct ControlRequestBody {
        subtype: String,
        tool_use_id: Option<String>,
        tool_name: String,
        input: Value,
    }

    /// The end of the turn, or of a part of it. Its `subtype` says `success` even after a failure.
    pub(super) struct ResultEvent {
        subtype: String,
        is_error: bool,
        result: String,
        error: String,
        errors: List<String>,
        /// The kind of the provider's refusal, such as `usage_limit_reached`.
        api_error: String,
        api_error_status: u64,
        usage: Option<ClaudeUsage>,
        /// The total of the whole conversation.
        total_cost_usd: Option<f64>,
    }

    /// How a subscription stands with its limits. It also comes when all is well.
    pub(super) struct RateLimitEvent {
        rate_limit_info: RateLimitInfo,
    }

    pub(super) struct RateLimitInfo {
        status: String,
        /// In Unix seconds.
        #[serde(rename = "resetsAt")]
        resets_at: Option<i64>,
    }

    pub(super) struct ClaudeUsage {
        input_tokens: TokenCount,
        output_tokens: TokenCount,
        cache_read_input_tokens: TokenCount,
        cache_creation_input_tokens: TokenCount,
    }

    pub(super) struct CursorCallEvent {
        subtype: String,
        call_id: String,
        /// It holds the call under its tool's name, as in `{"readToolCall": {"args": …, "result": …}}`.
        tool_call: Map<String, Value>,
    }

    pub(super) struct CursorCall {
        args: Value,
        result: Value,
    }

    pub(super) struct CursorResult {
        success: Value,
    }
}

impl ClaudeUsage {
    pub fn usage(&self) -> Usage {
        with_cache(Usage {
            prompt_tokens: self.input_tokens.bounded(),
            completion_tokens: self.output_tokens.bounded(),
            cached_tokens: self.cache_read_input_tokens.bounded(),
            cache_write_tokens: self.cache_creation_input_tokens.bounded(),
            ..Usage::default()
        })
    }
}
