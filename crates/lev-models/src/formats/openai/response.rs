//! Puts a Chat Completions reply together from its chunks.

use lev_core::{Part, Reply, Stop, ToolCall};
use lev_protocol::{CallId, Usage};
use serde_json::{Value, json};

use crate::rejection::Rejection;
use crate::stream::{BROKEN_OFF, Flow, Piece, Sink, count};

#[derive(Default)]
pub(crate) struct Assembly {
    text: String,
    thinking: String,
    /// OpenRouter's `reasoning_details`.
    details: Vec<Value>,
    /// Each with the index that the server gave it.
    calls: Vec<(Option<u64>, ToolCall)>,
    refused: bool,
    stop: Option<Stop>,
    usage: Usage,
}

fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

impl Assembly {
    pub fn take(&mut self, data: &str, sink: Sink<'_>) -> serde_json::Result<Flow> {
        if data.trim() == "[DONE]" {
            return Ok(Flow::End);
        }
        let chunk: Value = serde_json::from_str(data)?;
        // Gemini may wrap an error in an array.
        let chunk = chunk.get(0).unwrap_or(&chunk);
        let choice = &chunk["choices"][0];
        if let Some(error) = [&chunk["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Ok(Flow::Failed(Rejection::in_stream(error)));
        }
        let delta = &choice["delta"];
        if let Some(text) = filled(&delta["reasoning_content"]).or(filled(&delta["reasoning"])) {
            self.add_content(&text.into(), true, sink);
        }
        self.refused |= filled(&delta["refusal"]).is_some();
        self.add_content(&delta["content"], false, sink);
        self.add_content(&delta["refusal"], false, sink);
        delta["reasoning_details"].as_array().into_iter().flatten().for_each(|detail| self.add_detail(detail));
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|piece| self.add_to_call(piece));
        match filled(&choice["finish_reason"]) {
            Some("error") => return Ok(Flow::Failed(Rejection::in_stream(&json!("the model failed")))),
            Some("length") => self.stop = Some(Stop::MaxTokens),
            Some("content_filter") => self.stop = Some(Stop::Refusal),
            Some(_) => self.stop = self.stop.or(Some(if self.refused { Stop::Refusal } else { Stop::Finished })),
            None => {}
        }
        if let usage @ Value::Object(_) = &chunk["usage"] {
            // Gemini counts its reasoning, which is billed as output, only in the total.
            let beyond_prompt = count(&usage["total_tokens"]).saturating_sub(count(&usage["prompt_tokens"]));
            self.usage = Usage {
                prompt_tokens: count(&usage["prompt_tokens"]),
                completion_tokens: count(&usage["completion_tokens"]).max(beyond_prompt),
                cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"]),
                cache_write_tokens: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
            };
        }
        Ok(Flow::More)
    }

    /// Content is a string, or a list of typed pieces that may hold lists themselves.
    fn add_content(&mut self, content: &Value, is_thinking: bool, sink: Sink<'_>) {
        match content {
            Value::String(text) if text.is_empty() => {}
            Value::String(text) if is_thinking => {
                self.thinking.push_str(text);
                sink(Piece::Thinking(text));
            }
            Value::String(text) => {
                self.text.push_str(text);
                sink(Piece::Text(text));
            }
            Value::Array(pieces) => pieces.iter().for_each(|piece| self.add_content(piece, is_thinking, sink)),
            Value::Object(_) => {
                let is_thinking = is_thinking || content["type"] == "thinking" || content["type"] == "reasoning";
                self.refused |= filled(&content["refusal"]).is_some();
                for field in ["thinking", "summary", "text", "refusal"] {
                    self.add_content(&content[field], is_thinking, sink);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Some servers give parallel calls one index, or none, so a new id also starts a call.
    fn add_to_call(&mut self, piece: &Value) {
        let (index, id, function) = (piece["index"].as_u64(), filled(&piece["id"]), &piece["function"]);
        let name = filled(&function["name"]);
        let fits = |(at, call): &(Option<u64>, ToolCall)| {
            (index.is_none() || *at == index) && id.is_none_or(|id| call.wire_id.is_empty() || call.wire_id == id)
        };
        // With no ids at all, a name after whole arguments is the only sign of a second call.
        let is_over = |call: &ToolCall| name.is_some() && call.wire_id.is_empty() && call.arguments_value().is_object();
        let open = self.calls.iter().rposition(fits).filter(|position| !is_over(&self.calls[*position].1));
        let position = open.unwrap_or_else(|| {
            let (wire_id, tool, arguments) = Default::default();
            self.calls.push((index, ToolCall { id: CallId(0), wire_id, tool, arguments, sealed: None }));
            self.calls.len() - 1
        });
        let call = &mut self.calls[position].1;
        if let Some(id) = id {
            id.clone_into(&mut call.wire_id);
        }
        if let Some(name) = name {
            name.clone_into(&mut call.tool);
        }
        match &function["arguments"] {
            Value::Null => {}
            Value::String(text) => call.arguments.push_str(text),
            whole => call.arguments = whole.to_string(),
        }
        if !piece["extra_content"].is_null() {
            call.sealed = Some(piece["extra_content"].clone());
        }
    }

    /// Pieces of one text or summary are joined, because its signature covers the whole.
    fn add_detail(&mut self, detail: &Value) {
        let same = |last: &&mut Value| last["type"] == detail["type"] && last["index"] == detail["index"];
        let last = self.details.last_mut().filter(same).filter(|_| detail["data"].is_null());
        let (Some(Value::Object(last)), Value::Object(fields)) = (last, detail) else {
            return self.details.push(detail.clone());
        };
        for (name, value) in fields {
            match (last.get_mut(name), value) {
                (Some(Value::String(text)), Value::String(more)) if name == "text" || name == "summary" => {
                    text.push_str(more)
                }
                (Some(_), value) if value.is_null() || value == "" => {}
                _ => drop(last.insert(name.clone(), value.clone())),
            }
        }
    }

    pub fn finish(self) -> (Reply, Usage) {
        let thinking = (!self.thinking.is_empty()).then_some(Part::Thinking { text: self.thinking, signature: None });
        let text = (!self.text.is_empty()).then_some(Part::Text(self.text));
        let parts = thinking.into_iter().chain(self.details.into_iter().map(Part::Sealed)).chain(text);
        let parts = parts.chain(self.calls.into_iter().map(|(_, call)| Part::Call(call))).collect();
        (Reply { parts, stop: self.stop.unwrap_or(BROKEN_OFF) }, self.usage)
    }
}
