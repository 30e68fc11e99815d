//! Claude Code's `stream-json`, which Cursor and Amp follow.

mod events;

use std::collections::{HashMap, HashSet};
use std::mem::take;

use lev_protocol::{CallStatus, Usage};
use serde_json::{Value, json};

use super::Dialect;
use super::calls::{call_status, describe_call};
use crate::json;
use crate::state::{MAX_OPEN, TurnState, bounded_id, subtract};
use crate::usage_limit::ReportedLimit;
use events::{
    ClaudeEvent, ControlRequest, CursorCall, CursorCallEvent, CursorResult, MessageBlock, MessageEvent, PartialMessage,
    RateLimitInfo, ResultEvent, SystemEvent,
};

/// It would try a refused key ten times, for minutes. The first tries may be renewing a token.
const MAX_SIGN_IN_RETRIES: u64 = 3;
/// The kinds of task that a turn waits for. A command in the background is not among them, since a server never ends.
const AWAITED_TASKS: &[&str] = &["local_agent", "local_workflow"];
const FINAL_TASK_STATES: &[&str] = &["completed", "failed", "stopped", "killed"];

/// The reader of Claude Code's stream. Its default is for an agent that only follows the format.
#[derive(Default)]
pub(super) struct Claude {
    /// Whether the agent has yet to report its permission mode.
    awaits_mode: bool,
    /// Whether it is Claude Code itself, which asks questions and reports changes of its mode.
    is_claude: bool,
    /// Whether the next whole block has already come in pieces.
    has_streamed: bool,
    /// The input of each call that waits for an answer, which an approval must repeat.
    asked: HashMap<String, Value>,
    /// The calls that the agent has denied, and whose results have yet to come.
    denied: HashSet<String>,
    /// The counts with which the model's present reply began.
    reply_usage: Usage,
    /// The part of the turn's usage that has been reported.
    reported: Usage,
    /// The sub-agents that are at work. A result does not end the turn while there are any: another follows.
    open_tasks: HashSet<String>,
    /// The plan's limit, while it is reached. The turn may still go on, on usage that is paid for.
    reached_limit: Option<ReportedLimit>,
}

impl Claude {
    pub fn open(prompt: &str, turn: &mut TurnState) -> Self {
        turn.send(&json!({ "type": "user", "message": { "role": "user", "content": prompt } }));
        Self { awaits_mode: true, is_claude: true, ..Self::default() }
    }

    fn read_system(&mut self, event: SystemEvent, turn: &mut TurnState) {
        if event.subtype == "init" && self.awaits_mode {
            self.awaits_mode = false;
            turn.check_mode(event.permission_mode.as_deref());
        } else if self.is_claude
            && let Some(mode) = &event.permission_mode
        {
            turn.check_new_mode(mode);
        }

        match event.subtype.as_str() {
            "init" => turn.set_session(event.session_id),
            "api_retry" => {
                let why = format!("{} ({})", event.error, event.error_status);
                if event.error_status == 401 && event.attempt >= MAX_SIGN_IN_RETRIES {
                    turn.halt(why);
                } else {
                    turn.notice(&format!("{why}; trying again"));
                }
            }
            "task_started" if AWAITED_TASKS.contains(&event.task_type.as_str()) => {
                self.open_tasks.insert(bounded_id(&event.task_id));
                turn.check_open_count(self.open_tasks.len());
            }
            "task_notification" => {
                self.open_tasks.remove(&bounded_id(&event.task_id));
            }
            "task_updated" if FINAL_TASK_STATES.contains(&event.patch.status.as_str()) => {
                self.open_tasks.remove(&bounded_id(&event.task_id));
            }
            "permission_denied" if self.denied.len() < MAX_OPEN => {
                self.denied.insert(bounded_id(&event.tool_use_id));
            }
            _ => {}
        }
    }

    fn read_partial(&mut self, partial: PartialMessage, turn: &mut TurnState) {
        if !is_own_reply(&partial.parent_tool_use_id, &partial.error) {
            return;
        }
        let event = partial.event;
        if event.kind == "message_start" {
            turn.end_reply();
            self.reply_usage = event.message.usage.usage();
        } else if event.kind == "message_delta" && event.delta.stop_reason == "tool_use" {
            // Budgets must see a long turn's tokens before it ends. Its last reply is counted with the result.
            let at_start = take(&mut self.reply_usage);
            let reply = at_start + subtract(event.usage.usage(), at_start);
            self.reported = self.reported + reply;
            turn.report_usage(reply, Some(0.0));
        } else if event.delta.text.is_some() || event.delta.thinking.is_some() {
            self.has_streamed = true;
            turn.add_thinking(&event.delta.thinking.unwrap_or_default());
            turn.add_text(&event.delta.text.unwrap_or_default());
        }
    }

    fn read_assistant(&mut self, event: &MessageEvent, turn: &mut TurnState) {
        let mut has_new_words = false;
        if is_own_reply(&event.parent_tool_use_id, &event.error) {
            has_new_words = !self.has_streamed;
            self.has_streamed = false;
        }
        for block in event.message.content.iter() {
            match block {
                MessageBlock::Text(block) if has_new_words => turn.add_text(&block.text),
                MessageBlock::Thinking(block) if has_new_words => turn.add_thinking(&block.thinking),
                MessageBlock::ToolUse(call) => turn.start_call(describe_call(&call.id, &call.name, &call.input)),
                MessageBlock::Text(_)
                | MessageBlock::Thinking(_)
                | MessageBlock::ToolResult(_)
                | MessageBlock::Unknown => {}
            }
        }
    }

    fn read_tool_results(&mut self, event: &MessageEvent, turn: &mut TurnState) {
        for block in event.message.content.iter() {
            let MessageBlock::ToolResult(result) = block else { continue };
            let was_denied = self.denied.remove(&bounded_id(&result.tool_use_id));
            let status = if was_denied { CallStatus::Denied } else { call_status(result.is_error) };
            turn.end_call(&result.tool_use_id, status, &result.content.text(), None);
        }
    }

    fn read_result(&mut self, event: &ResultEvent, turn: &mut TurnState) {
        turn.end_reply();
        if let Some(total) = &event.usage {
            let cost = event.total_cost_usd.map(|total| turn.cost_since(total));
            turn.report_usage(subtract(total.usage(), take(&mut self.reported)), cost);
        }
        turn.is_out_of_money = event.subtype == "error_max_budget_usd";
        if event.is_error {
            turn.usage_limit = self.usage_limit_behind(event);
            let first_error = event.errors.first().map_or("", String::as_str);
            let reasons = [&event.result, &event.error, first_error, &event.subtype];
            let why = reasons.into_iter().find(|why| !why.is_empty()).unwrap_or("it gave no reason");
            turn.finish(Err(why.to_owned()));
        } else if self.open_tasks.is_empty() {
            turn.finish(Ok(()));
        }
    }

    fn read_rate_limit(&mut self, info: &RateLimitInfo) {
        let resets_at_ms = info.resets_at.map(|secs| secs.saturating_mul(1000));
        self.reached_limit = if info.status == "rejected" { Some(ReportedLimit { resets_at_ms }) } else { None };
    }

    /// The usage limit at which the turn has failed, if that is why.
    fn usage_limit_behind(&self, failure: &ResultEvent) -> Option<ReportedLimit> {
        if failure.api_error == "usage_limit_reached" {
            return Some(self.reached_limit.unwrap_or_default());
        }
        if failure.api_error_status == 429 {
            return self.reached_limit;
        }
        None
    }

    fn read_control_request(&mut self, event: ControlRequest, turn: &mut TurnState) {
        let ControlRequest { request_id: id, request, .. } = event;
        if request.subtype != "can_use_tool" {
            let response = json!({ "subtype": "error", "request_id": id, "error": "lev does not take this request" });
            turn.send(&json!({ "type": "control_response", "response": response }));
            return;
        }
        let call_id = request.tool_use_id.as_deref().or(id.as_str()).unwrap_or_default();
        turn.ask(&id, describe_call(call_id, &request.tool_name, &request.input));
        self.asked.insert(id.to_string(), request.input);
    }
}

/// Whether an event holds the agent's own reply, and not a sub-agent's or an error that the result repeats.
fn is_own_reply(parent_tool_use_id: &Value, error: &Value) -> bool {
    parent_tool_use_id.is_null() && error.is_null()
}

/// Whether the event shows the agent at work, which it may not be before it has reported its mode.
fn shows_work(event: &ClaudeEvent) -> bool {
    match event {
        ClaudeEvent::Assistant(_) | ClaudeEvent::StreamEvent(_) | ClaudeEvent::ControlRequest(_) => true,
        ClaudeEvent::Result(result) => !result.is_error,
        ClaudeEvent::System(_)
        | ClaudeEvent::User(_)
        | ClaudeEvent::ToolCall(_)
        | ClaudeEvent::RateLimitEvent(_)
        | ClaudeEvent::Unknown => false,
    }
}

fn read_cursor_call(event: &CursorCallEvent, turn: &mut TurnState) {
    let Some((name, call)) = event.tool_call.iter().find(|(_, call)| call.is_object()) else { return };
    let call: CursorCall = json::read(call);
    turn.start_call(describe_call(&event.call_id, name.trim_end_matches("ToolCall"), &call.args));
    if event.subtype == "completed" {
        let has_failed = json::read::<CursorResult>(&call.result).success.is_null();
        turn.end_call(&event.call_id, call_status(has_failed), &call.result.to_string(), None);
    }
}

impl Dialect for Claude {
    fn read(&mut self, event: &Value, turn: &mut TurnState) {
        let event: ClaudeEvent = json::read(event);
        if self.awaits_mode && turn.mode.is_some() && shows_work(&event) {
            return turn.check_mode(None);
        }
        match event {
            ClaudeEvent::System(event) => self.read_system(event, turn),
            ClaudeEvent::StreamEvent(event) => self.read_partial(event, turn),
            ClaudeEvent::Assistant(event) => self.read_assistant(&event, turn),
            ClaudeEvent::User(event) => self.read_tool_results(&event, turn),
            ClaudeEvent::ControlRequest(event) if self.is_claude => self.read_control_request(event, turn),
            ClaudeEvent::ToolCall(event) => read_cursor_call(&event, turn),
            ClaudeEvent::Result(event) => self.read_result(&event, turn),
            ClaudeEvent::RateLimitEvent(event) => self.read_rate_limit(&event.rate_limit_info),
            ClaudeEvent::ControlRequest(_) | ClaudeEvent::Unknown => {}
        }
    }

    fn answer(&mut self, ask: &str, refusal: Option<&str>, turn: &mut TurnState) {
        let Some(input) = self.asked.remove(ask) else { return };
        let Ok(id) = serde_json::from_str::<Value>(ask) else { return };
        let verdict = match refusal {
            Some(message) => json!({ "behavior": "deny", "message": message }),
            None => json!({ "behavior": "allow", "updatedInput": input }),
        };
        let response = json!({ "subtype": "success", "request_id": id, "response": verdict });
        turn.send(&json!({ "type": "control_response", "response": response }));
    }
}
