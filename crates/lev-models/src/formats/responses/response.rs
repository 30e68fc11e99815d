//! Puts a Responses reply together from its finished items. Deltas are for showing.

use lev_core::{Part, Reply, Stop, ToolCall};
use lev_protocol::{CallId, Usage};
use serde_json::{Value, json};

use crate::rejection::Rejection;
use crate::stream::{BROKEN_OFF, Flow, Piece, Sink, count, list, string};

#[derive(Default)]
pub(crate) struct Assembly {
    items: Vec<Value>,
    /// The text of the message that is not done yet, which a reply that hit its limit may never finish.
    open_text: String,
    stop: Option<Stop>,
    usage: Usage,
}

impl Assembly {
    pub fn take(&mut self, data: &str, sink: Sink<'_>) -> serde_json::Result<Flow> {
        if data.trim() == "[DONE]" {
            return Ok(Flow::End);
        }
        let event: Value = serde_json::from_str(data)?;
        let (kind, response) = (string(&event["type"]), &event["response"]);
        if let Some(error) = [&event["error"], &response["error"]].into_iter().find(|error| !error.is_null()) {
            return Ok(Flow::Failed(Rejection::in_stream(error)));
        }
        match kind.strip_prefix("response.").unwrap_or(kind) {
            "output_text.delta" | "refusal.delta" => {
                self.open_text.push_str(string(&event["delta"]));
                sink(Piece::Text(string(&event["delta"])));
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => sink(Piece::Thinking(string(&event["delta"]))),
            "reasoning_summary_part.added" if count(&event["summary_index"]) > 0 => sink(Piece::Thinking("\n\n")),
            "output_item.done" => {
                if event["item"]["type"] == "message" {
                    self.open_text.clear();
                }
                self.items.push(event["item"].clone());
            }
            "completed" | "incomplete" => {
                self.close(response, kind.ends_with("incomplete") || response["status"] == "incomplete");
                return Ok(Flow::End);
            }
            "failed" => return Ok(Flow::Failed(Rejection::in_stream(&json!("the model failed")))),
            "error" => return Ok(Flow::Failed(Rejection::in_stream(&event))),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn close(&mut self, response: &Value, is_incomplete: bool) {
        // Some servers send their items only here.
        if self.items.is_empty() {
            self.items = list(&response["output"]).to_vec();
            if self.items.iter().any(|item| item["type"] == "message") {
                self.open_text.clear();
            }
        }
        let refused = self.items.iter().flat_map(|item| list(&item["content"])).any(|it| it["type"] == "refusal");
        self.stop = Some(if refused || response["incomplete_details"]["reason"] == "content_filter" {
            Stop::Refusal
        } else if is_incomplete {
            Stop::MaxTokens
        } else {
            Stop::Finished
        });
        let usage = &response["usage"];
        self.usage = Usage {
            prompt_tokens: count(&usage["input_tokens"]),
            completion_tokens: count(&usage["output_tokens"]),
            cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
            cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        };
    }

    pub fn finish(self) -> (Reply, Usage) {
        let open = (!self.open_text.is_empty()).then_some(Part::Text(self.open_text));
        let parts = self.items.into_iter().flat_map(parts_of).flatten().chain(open).collect();
        (Reply { parts, stop: self.stop.unwrap_or(BROKEN_OFF) }, self.usage)
    }
}

fn parts_of(mut item: Value) -> [Option<Part>; 2] {
    let texts = |parts: &Value, between| {
        let texts = list(parts).iter().filter_map(|it| it["text"].as_str().or(it["refusal"].as_str()));
        Some(texts.collect::<Vec<_>>().join(between)).filter(|text| !text.is_empty())
    };
    match string(&item["type"]) {
        "message" => [Some(Part::Text(texts(&item["content"], "").unwrap_or_default())), Some(Part::Sealed(item))],
        "reasoning" => {
            let whole = texts(&item["content"], "");
            // With only an id it refers to something that the provider was told not to store.
            let can_return = whole.is_some() || !string(&item["encrypted_content"]).is_empty();
            let text = whole.or_else(|| texts(&item["summary"], "\n\n"));
            [text.map(|text| Part::Thinking { text, signature: None }), can_return.then_some(Part::Sealed(item))]
        }
        "function_call" => {
            let [wire_id, tool, arguments] = ["call_id", "name", "arguments"].map(|name| match item[name].take() {
                Value::String(text) => text,
                Value::Null => String::new(),
                whole => whole.to_string(),
            });
            [Some(Part::Call(ToolCall { id: CallId(0), wire_id, tool, arguments, sealed: Some(item) })), None]
        }
        _ => [None, None],
    }
}
