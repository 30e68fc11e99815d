//! The events of `pi --mode json`. It retries by itself, so the last message decides the outcome.

use serde_json::Value;

use super::{Dialect, Out, content, counts, describe, status, text, with_cache};

#[derive(Default)]
pub(super) struct Pi {
    error: Option<String>,
}

impl Dialect for Pi {
    fn read(&mut self, event: &Value, out: &mut Out) {
        let (update, message, call) = (&event["assistantMessageEvent"], &event["message"], &event["toolCallId"]);
        match text(&event["type"]) {
            "session" => out.session(&event["id"]),
            "message_update" if update["type"] == "text_delta" => out.text(text(&update["delta"])),
            "message_update" if update["type"] == "thinking_delta" => out.thinking(text(&update["delta"])),
            "message_end" if message["role"] == "assistant" => {
                out.flush();
                let usage = with_cache(counts(&message["usage"], ["input", "output", "cacheRead", "cacheWrite"]));
                out.used(usage, message["usage"]["cost"]["total"].as_f64());
                let stop = text(&message["stopReason"]);
                self.error = matches!(stop, "error" | "aborted")
                    .then(|| message["errorMessage"].as_str().unwrap_or(stop).to_owned());
            }
            "tool_execution_start" => out.call(describe(call, text(&event["toolName"]), &event["args"])),
            "tool_execution_end" => {
                let (result, ending) = (&event["result"], status(event["isError"] == true));
                out.result(call, ending, &content(&result["content"]), &result["structuredContent"]["exit_code"]);
            }
            "agent_settled" if event["aborted"] == true => out.finish(Err("it broke off the turn".into())),
            "agent_settled" => out.finish(self.error.take().map_or(Ok(()), Err)),
            _ => {}
        }
    }
}
