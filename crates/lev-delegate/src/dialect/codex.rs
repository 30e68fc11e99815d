//! The events of `codex exec --json`. Its errors may be mere warnings, and only `turn.failed` ends a turn.

use lev_core::Heard;
use lev_protocol::{CallKind, CallStatus, PlanStep, StepStatus};
use serde_json::{Value, json};

use super::{Dialect, Out, content, counts, describe, items, status, text};

pub(super) struct Codex;

impl Dialect for Codex {
    fn read(&mut self, event: &Value, out: &mut Out) {
        match text(&event["type"]) {
            "thread.started" => out.session(&event["thread_id"]),
            "item.started" | "item.updated" => item(&event["item"], false, out),
            "item.completed" => item(&event["item"], true, out),
            "error" => out.notice(text(&event["message"])),
            "turn.completed" => {
                let names = ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"];
                let usage = out.usage_since(counts(&event["usage"], names));
                out.used(usage, None);
                out.finish(Ok(()));
            }
            "turn.failed" => out.finish(Err(text(&event["error"]["message"]).to_owned())),
            _ => {}
        }
    }
}

fn item(item: &Value, is_done: bool, out: &mut Out) {
    let id = &item["id"];
    let (call, output) = match text(&item["type"]) {
        "agent_message" if is_done => {
            out.text(text(&item["text"]));
            return out.flush();
        }
        "reasoning" if is_done => return out.thinking(text(&item["text"])),
        "error" if is_done => return out.notice(text(&item["message"])),
        "todo_list" => {
            let step = |step: &Value| PlanStep {
                content: text(&step["text"]).to_owned(),
                status: if step["completed"] == true { StepStatus::Completed } else { StepStatus::Pending },
            };
            return out.heard.push(Heard::Plan(items(&item["items"]).iter().take(100).map(step).collect()));
        }
        "command_execution" => {
            (describe(id, "shell", &json!({ "command": item["command"] })), content(&item["aggregated_output"]))
        }
        "file_change" => {
            let mut call = describe(id, "apply_patch", &json!({ "changes": item["changes"] }));
            let paths: Vec<_> = items(&item["changes"]).iter().map(|change| text(&change["path"])).collect();
            (call.preview.kind, call.preview.title) = (CallKind::Edit, format!("Change {}", paths.join(", ")));
            (call, String::new())
        }
        "mcp_tool_call" => {
            let tool = format!("{}__{}", text(&item["server"]), text(&item["tool"]));
            let output = content(&item["result"]["content"]) + text(&item["error"]["message"]);
            (describe(id, &tool, &item["arguments"]), output)
        }
        "web_search" => (describe(id, "web_search", &json!({ "query": item["query"] })), String::new()),
        _ => return,
    };
    out.call(call);
    if is_done {
        let ending = if item["status"] == "declined" { CallStatus::Denied } else { status(item["status"] == "failed") };
        out.result(id, ending, &output, &item["exit_code"]);
    }
}
