//! Gemini CLI's `stream-json`.

use serde_json::Value;

use super::{Dialect, Out, counts, describe, status, text};

pub(super) struct Gemini;

impl Dialect for Gemini {
    fn read(&mut self, event: &Value, out: &mut Out) {
        let error = text(&event["error"]["message"]);
        match text(&event["type"]) {
            "init" => out.session(&event["session_id"]),
            "message" if event["role"] == "assistant" => out.text(text(&event["content"])),
            "tool_use" => out.call(describe(&event["tool_id"], text(&event["tool_name"]), &event["parameters"])),
            "tool_result" => {
                let output = event["output"].as_str().unwrap_or(error);
                out.result(&event["tool_id"], status(event["status"] != "success"), output, &Value::Null);
            }
            "error" => out.notice(text(&event["message"])),
            "result" => {
                out.flush();
                out.used(counts(&event["stats"], ["input_tokens", "output_tokens", "cached", "cache_write"]), None);
                out.finish(if event["status"] == "success" { Ok(()) } else { Err(error.to_owned()) });
            }
            _ => {}
        }
    }
}
