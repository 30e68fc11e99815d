//! Puts Ollama's reply together from its lines.

use lev_core::{Part, Reply, Stop};
use lev_protocol::Usage;
use serde::Deserialize;
use serde_json::Value;

use crate::lenient;
use crate::stream::{BROKEN_OFF, Flow, ReplyDelta, Sink, tool_call};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    message: Message<'a>,
    done: bool,
    done_reason: &'a str,
    prompt_eval_count: u64,
    eval_count: u64,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    content: &'a str,
    thinking: &'a str,
    tool_calls: Vec<WholeCall<'a>>,
}

/// A tool call, which Ollama never sends in pieces.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WholeCall<'a> {
    id: &'a str,
    function: FunctionCall<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionCall<'a> {
    name: &'a str,
    arguments: Value,
}

/// What has come of a reply so far.
#[derive(Default)]
pub(crate) struct ReplyBuilder {
    text: String,
    thinking: String,
    calls: Vec<Part>,
    stop: Option<Stop>,
    usage: Usage,
}

impl ReplyBuilder {
    pub fn add_event(&mut self, line: &Value, sink: Sink<'_>) -> Flow {
        let line: Line = lenient::read(line);
        if !line.error.is_null() {
            return Flow::Failed(line.error);
        }

        self.add_message(line.message, sink);
        if !line.done {
            return Flow::More;
        }

        self.stop = Some(if line.done_reason == "length" { Stop::MaxTokens } else { Stop::Finished });
        self.usage.prompt_tokens = line.prompt_eval_count;
        self.usage.completion_tokens = line.eval_count;
        Flow::End
    }

    fn add_message(&mut self, message: Message<'_>, sink: Sink<'_>) {
        if !message.thinking.is_empty() {
            self.thinking.push_str(message.thinking);
            sink(ReplyDelta::Thinking(message.thinking));
        }
        if !message.content.is_empty() {
            self.text.push_str(message.content);
            sink(ReplyDelta::Text(message.content));
        }
        for WholeCall { id, function } in message.tool_calls {
            let arguments = if function.arguments.is_null() { String::new() } else { function.arguments.to_string() };
            self.calls.push(Part::Call(tool_call(id, function.name, arguments)));
        }
    }

    pub fn finish(self) -> (Reply, Usage) {
        let mut parts = Vec::new();
        if !self.thinking.is_empty() {
            parts.push(Part::Thinking { text: self.thinking, signature: None });
        }
        if !self.text.is_empty() {
            parts.push(Part::Text(self.text));
        }
        parts.extend(self.calls);
        (Reply { parts, stop: self.stop.unwrap_or(BROKEN_OFF) }, self.usage)
    }
}
