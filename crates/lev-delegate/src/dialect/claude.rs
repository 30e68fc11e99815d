//! Claude Code's `stream-json`, which Cursor and Amp follow.

use std::collections::{HashMap, HashSet};

use lev_protocol::{CallStatus, Usage};
use serde_json::{Value, json};

use super::{Dialect, MAX_OPEN, Out, call_id, content, counts, describe, items, less, status, text, with_cache};

/// It would try a refused key ten times, for minutes. The first tries may be renewing a token.
const MAX_SIGN_IN_RETRIES: u64 = 3;
/// A command in the background is not among them, since a server never ends.
const AWAITED_TASKS: &[&str] = &["local_agent", "local_workflow"];
const FINAL_TASK_STATES: &[&str] = &["completed", "failed", "stopped", "killed"];

#[derive(Default)]
pub(super) struct Claude {
    owes_mode: bool,
    is_claude: bool,
    /// The next whole block has already come in pieces.
    has_streamed: bool,
    /// The input of each call that waits for an answer, which an approval must repeat.
    asked: HashMap<String, Value>,
    denied: HashSet<String>,
    /// The counts of the model's reply that is coming in.
    reply_usage: Value,
    /// The part of the turn's usage that has been reported.
    reported: Usage,
    /// The sub-agents that are at work. A result does not end the turn while there are any: another follows.
    open_tasks: HashSet<String>,
}

impl Claude {
    pub fn open(prompt: &str, out: &mut Out) -> Self {
        out.send(&json!({ "type": "user", "message": { "role": "user", "content": prompt } }));
        Self { owes_mode: true, is_claude: true, ..Self::default() }
    }

    fn system(&mut self, event: &Value, out: &mut Out) {
        let mode = event["permissionMode"].as_str();
        if event["subtype"] == "init" && std::mem::take(&mut self.owes_mode) {
            out.check_mode(mode);
        } else if let Some(mode) = mode.filter(|_| self.is_claude) {
            out.mode_changed(mode);
        }
        match text(&event["subtype"]) {
            "init" => out.session(&event["session_id"]),
            "api_retry" => {
                let why = format!("{} ({})", text(&event["error"]), event["error_status"]);
                if event["error_status"] == 401 && event["attempt"].as_u64() >= Some(MAX_SIGN_IN_RETRIES) {
                    out.halt(why);
                } else {
                    out.notice(&format!("{why}; trying again"));
                }
            }
            "task_started" if AWAITED_TASKS.contains(&text(&event["task_type"])) => {
                self.open_tasks.insert(call_id(&event["task_id"]));
                out.check_open(self.open_tasks.len());
            }
            "task_notification" => drop(self.open_tasks.remove(&call_id(&event["task_id"]))),
            "task_updated" if FINAL_TASK_STATES.contains(&text(&event["patch"]["status"])) => {
                self.open_tasks.remove(&call_id(&event["task_id"]));
            }
            "permission_denied" if self.denied.len() < MAX_OPEN => {
                self.denied.insert(call_id(&event["tool_use_id"]));
            }
            _ => {}
        }
    }

    fn stream(&mut self, event: &Value, out: &mut Out) {
        let delta = &event["delta"];
        match text(&event["type"]) {
            "message_start" => {
                out.flush();
                self.reply_usage = event["message"]["usage"].clone();
            }
            // Budgets must see a long turn's tokens before it ends. Its last reply is counted with the result.
            "message_delta" if delta["stop_reason"] == "tool_use" => {
                let (first, last) = (usage(&self.reply_usage.take()), usage(&event["usage"]));
                let reply = first + less(last, first);
                self.reported = self.reported + reply;
                out.used(reply, Some(0.0));
            }
            _ if delta["text"].is_string() || delta["thinking"].is_string() => {
                self.has_streamed = true;
                out.thinking(text(&delta["thinking"]));
                out.text(text(&delta["text"]));
            }
            _ => {}
        }
    }

    fn assistant(&mut self, event: &Value, out: &mut Out) {
        let is_new = is_own(event) && !std::mem::take(&mut self.has_streamed);
        for block in items(&event["message"]["content"]) {
            match text(&block["type"]) {
                "text" if is_new => out.text(text(&block["text"])),
                "thinking" if is_new => out.thinking(text(&block["thinking"])),
                "tool_use" => out.call(describe(&block["id"], text(&block["name"]), &block["input"])),
                _ => {}
            }
        }
    }

    /// `subtype` says `success` even after a failure.
    fn result(&mut self, event: &Value, out: &mut Out) {
        out.flush();
        if event["usage"].is_object() {
            let cost = event["total_cost_usd"].as_f64().map(|total| out.cost_since(total));
            out.used(less(usage(&event["usage"]), std::mem::take(&mut self.reported)), cost);
        }
        out.is_out_of_money = event["subtype"] == "error_max_budget_usd";
        if event["is_error"] == true {
            let reasons = [&event["result"], &event["error"], &event["errors"][0], &event["subtype"]];
            let why = reasons.into_iter().map(text).find(|why| !why.is_empty()).unwrap_or("it gave no reason");
            out.finish(Err(why.to_owned()));
        } else if self.open_tasks.is_empty() {
            out.finish(Ok(()));
        }
    }

    fn control(&mut self, event: &Value, out: &mut Out) {
        let (id, request) = (&event["request_id"], &event["request"]);
        if request["subtype"] == "can_use_tool" {
            self.asked.insert(id.to_string(), request["input"].clone());
            let call = Some(&request["tool_use_id"]).filter(|call| call.is_string()).unwrap_or(id);
            out.ask(id, describe(call, text(&request["tool_name"]), &request["input"]));
        } else {
            let response = json!({ "subtype": "error", "request_id": id, "error": "lev does not take this request" });
            out.send(&json!({ "type": "control_response", "response": response }));
        }
    }
}

/// Whether the words are the agent's reply, and not a sub-agent's or an error that the result repeats.
fn is_own(event: &Value) -> bool {
    event["parent_tool_use_id"].is_null() && event["error"].is_null()
}

fn usage(usage: &Value) -> Usage {
    let names = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    with_cache(counts(usage, names))
}

/// Cursor's calls are events of their own, such as `{"readToolCall": {"args": …, "result": …}}`.
fn cursor_call(event: &Value, out: &mut Out) {
    let mut fields = event["tool_call"].as_object().into_iter().flatten();
    let Some((name, call)) = fields.find(|(_, call)| call.is_object()) else { return };
    out.call(describe(&event["call_id"], name.trim_end_matches("ToolCall"), &call["args"]));
    if event["subtype"] == "completed" {
        let result = &call["result"];
        out.result(&event["call_id"], status(result["success"].is_null()), &result.to_string(), &Value::Null);
    }
}

impl Dialect for Claude {
    fn read(&mut self, event: &Value, out: &mut Out) {
        let kind = text(&event["type"]);
        let acts = matches!(kind, "assistant" | "stream_event" | "control_request");
        if self.owes_mode && out.mode.is_some() && (acts || (kind == "result" && event["is_error"] != true)) {
            return out.check_mode(None);
        }
        match kind {
            "system" => self.system(event, out),
            "stream_event" if is_own(event) => self.stream(&event["event"], out),
            "assistant" => self.assistant(event, out),
            "user" => {
                for block in items(&event["message"]["content"]).iter().filter(|it| it["type"] == "tool_result") {
                    let is_denied = self.denied.remove(&call_id(&block["tool_use_id"]));
                    let status = if is_denied { CallStatus::Denied } else { status(block["is_error"] == true) };
                    out.result(&block["tool_use_id"], status, &content(&block["content"]), &Value::Null);
                }
            }
            "control_request" if self.is_claude => self.control(event, out),
            "tool_call" => cursor_call(event, out),
            "result" => self.result(event, out),
            _ => {}
        }
    }

    fn answer(&mut self, ask: &str, refusal: Option<&str>, out: &mut Out) {
        let (Some(input), Ok(id)) = (self.asked.remove(ask), serde_json::from_str::<Value>(ask)) else { return };
        let verdict = match refusal {
            Some(message) => json!({ "behavior": "deny", "message": message }),
            None => json!({ "behavior": "allow", "updatedInput": input }),
        };
        let response = json!({ "subtype": "success", "request_id": id, "response": verdict });
        out.send(&json!({ "type": "control_response", "response": response }));
    }
}
