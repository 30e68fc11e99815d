//! Puts a Messages reply together from its events.

use std::collections::BTreeMap;

use lev_core::{Part, Reply, Stop, ToolCall};
use lev_protocol::{CallId, Usage};
use serde_json::{Value, json};

use crate::rejection::Rejection;
use crate::stream::{BROKEN_OFF, Flow, Piece, Sink, string};

#[derive(Default)]
pub(crate) struct Assembly {
    blocks: BTreeMap<u64, Part>,
    stop: Option<Stop>,
    /// Unlike other providers' count, this leaves out what was read from or written to the cache.
    uncached_tokens: u64,
    usage: Usage,
}

impl Assembly {
    pub fn take(&mut self, data: &str, sink: Sink<'_>) -> serde_json::Result<Flow> {
        let event: Value = serde_json::from_str(data)?;
        let index = event["index"].as_u64().unwrap_or(0);
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => {
                self.blocks.extend(empty_part(&event["content_block"]).map(|part| (index, part)));
                self.extend(index, &event["content_block"], sink);
            }
            "content_block_delta" => self.extend(index, &event["delta"], sink),
            "message_delta" => {
                self.count(&event["usage"]);
                self.stop = match string(&event["delta"]["stop_reason"]) {
                    "" => self.stop,
                    "max_tokens" => Some(Stop::MaxTokens),
                    "refusal" => Some(Stop::Refusal),
                    "pause_turn" => Some(Stop::Unfinished),
                    "model_context_window_exceeded" => {
                        return Ok(Flow::Failed(Rejection::in_stream(&json!("the reply exceeds the context window"))));
                    }
                    _ => Some(Stop::Finished),
                };
            }
            "message_stop" => return Ok(Flow::End),
            "error" => return Ok(Flow::Failed(Rejection::in_stream(&event["error"]))),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn extend(&mut self, index: u64, delta: &Value, sink: Sink<'_>) {
        match self.blocks.get_mut(&index) {
            Some(Part::Text(text)) => {
                text.push_str(string(&delta["text"]));
                sink(Piece::Text(string(&delta["text"])));
            }
            Some(Part::Thinking { text, signature }) => {
                text.push_str(string(&delta["thinking"]));
                sink(Piece::Thinking(string(&delta["thinking"])));
                if !string(&delta["signature"]).is_empty() {
                    signature.get_or_insert_default().push_str(string(&delta["signature"]));
                }
            }
            Some(Part::Call(call)) => call.arguments.push_str(string(&delta["partial_json"])),
            Some(Part::Sealed(_)) | None => {}
        }
    }

    /// Each report states totals so far, and may leave some out.
    fn count(&mut self, usage: &Value) {
        let totals = [
            ("input_tokens", &mut self.uncached_tokens),
            ("output_tokens", &mut self.usage.completion_tokens),
            ("cache_read_input_tokens", &mut self.usage.cached_tokens),
            ("cache_creation_input_tokens", &mut self.usage.cache_write_tokens),
        ];
        for (name, total) in totals {
            *total = usage[name].as_u64().unwrap_or(*total);
        }
    }

    pub fn finish(self) -> (Reply, Usage) {
        let cached = self.usage.cached_tokens.saturating_add(self.usage.cache_write_tokens);
        let usage = Usage { prompt_tokens: self.uncached_tokens.saturating_add(cached), ..self.usage };
        (Reply { parts: self.blocks.into_values().collect(), stop: self.stop.unwrap_or(BROKEN_OFF) }, usage)
    }
}

fn empty_part(block: &Value) -> Option<Part> {
    Some(match string(&block["type"]) {
        "text" => Part::Text(String::new()),
        "thinking" => Part::Thinking { text: String::new(), signature: None },
        "redacted_thinking" => Part::Sealed(block.clone()),
        "tool_use" => Part::Call(ToolCall {
            id: CallId(0),
            wire_id: string(&block["id"]).into(),
            tool: string(&block["name"]).into(),
            arguments: String::new(),
            sealed: None,
        }),
        _ => return None,
    })
}
