//! Puts Ollama's reply together from its lines.

use lev_core::{Part, Reply, Stop, ToolCall};
use lev_protocol::{CallId, Usage};
use serde_json::Value;

use crate::rejection::Rejection;
use crate::stream::{BROKEN_OFF, Flow, Piece, Sink, count, list, string};

#[derive(Default)]
pub(crate) struct Assembly {
    text: String,
    thinking: String,
    calls: Vec<Part>,
    stop: Option<Stop>,
    usage: Usage,
}

impl Assembly {
    pub fn take(&mut self, data: &str, sink: Sink<'_>) -> serde_json::Result<Flow> {
        let line: Value = serde_json::from_str(data)?;
        if !line["error"].is_null() {
            return Ok(Flow::Failed(Rejection::in_stream(&line["error"])));
        }
        let message = &line["message"];
        let (thinking, text) = (string(&message["thinking"]), string(&message["content"]));
        if !thinking.is_empty() {
            self.thinking.push_str(thinking);
            sink(Piece::Thinking(thinking));
        }
        if !text.is_empty() {
            self.text.push_str(text);
            sink(Piece::Text(text));
        }
        for call in list(&message["tool_calls"]) {
            let (wire_id, tool) = (string(&call["id"]).into(), string(&call["function"]["name"]).into());
            let arguments = &call["function"]["arguments"];
            let arguments = if arguments.is_null() { String::new() } else { arguments.to_string() };
            self.calls.push(Part::Call(ToolCall { id: CallId(0), wire_id, tool, arguments, sealed: None }));
        }
        if line["done"] != true {
            return Ok(Flow::More);
        }
        self.stop = Some(if line["done_reason"] == "length" { Stop::MaxTokens } else { Stop::Finished });
        self.usage.prompt_tokens = count(&line["prompt_eval_count"]);
        self.usage.completion_tokens = count(&line["eval_count"]);
        Ok(Flow::End)
    }

    pub fn finish(self) -> (Reply, Usage) {
        let thinking = (!self.thinking.is_empty()).then_some(Part::Thinking { text: self.thinking, signature: None });
        let text = (!self.text.is_empty()).then_some(Part::Text(self.text));
        let parts = thinking.into_iter().chain(text).chain(self.calls).collect();
        (Reply { parts, stop: self.stop.unwrap_or(BROKEN_OFF) }, self.usage)
    }
}
