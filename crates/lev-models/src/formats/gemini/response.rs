//! Puts a Gemini reply together from its chunks.

use lev_core::{Part, Reply, Stop, ToolCall};
use lev_protocol::{CallId, Usage};
use serde_json::{Map, Value, json};

use super::SIGNED_CALLS;
use crate::rejection::Rejection;
use crate::stream::{BROKEN_OFF, Flow, Piece, Sink, count, list, string};

const REFUSALS: &[&str] = &["SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"];

#[derive(Default)]
pub(crate) struct Assembly {
    parts: Vec<Part>,
    has_signed_call: bool,
    stop: Option<Stop>,
    /// Each report states totals so far, and may leave some out.
    counts: Map<String, Value>,
}

impl Assembly {
    /// There is no last event: the usage may follow the stop reason.
    pub fn take(&mut self, data: &str, sink: Sink<'_>) -> serde_json::Result<Flow> {
        if data.trim() == "[DONE]" {
            return Ok(Flow::End);
        }
        let chunk: Value = serde_json::from_str(data)?;
        let chunk = chunk.get(0).unwrap_or(&chunk);
        if !chunk["error"].is_null() {
            return Ok(Flow::Failed(Rejection::in_stream(&chunk["error"])));
        }
        let candidate = &chunk["candidates"][0];
        list(&candidate["content"]["parts"]).iter().for_each(|part| self.add(part, sink));
        let counts = chunk["usageMetadata"].as_object().cloned().unwrap_or_default();
        self.counts.extend(counts.into_iter().filter(|(_, count)| count.is_u64()));
        self.stop = match string(&candidate["finishReason"]) {
            _ if chunk["promptFeedback"]["blockReason"].is_string() => Some(Stop::Refusal),
            "" | "FINISH_REASON_UNSPECIFIED" => self.stop,
            "STOP" => Some(Stop::Finished),
            "MAX_TOKENS" => Some(Stop::MaxTokens),
            reason if REFUSALS.contains(&reason.trim_start_matches("IMAGE_")) => Some(Stop::Refusal),
            // Such as MALFORMED_FUNCTION_CALL, which another try often mends.
            reason => {
                return Ok(Flow::Failed(Rejection::in_stream(&json!(format!("the model stopped with {reason}")))));
            }
        };
        Ok(Flow::More)
    }

    fn add(&mut self, part: &Value, sink: Sink<'_>) {
        let signature = part["thoughtSignature"].as_str().filter(|signature| !signature.is_empty());
        if let Some(call) = part.get("functionCall").filter(|call| call.is_object()) {
            let id = call["id"].as_str().filter(|id| !id.is_empty());
            let signed = signature.map(|it| ("google".to_owned(), json!({ "thought_signature": it })));
            let sealed: Map<_, _> = signed.into_iter().chain(id.map(|id| ("id".to_owned(), id.into()))).collect();
            self.has_signed_call |= signature.is_some();
            return self.parts.push(Part::Call(ToolCall {
                id: CallId(0),
                wire_id: id.unwrap_or_default().into(),
                tool: string(&call["name"]).into(),
                arguments: if call["args"].is_null() { String::new() } else { call["args"].to_string() },
                sealed: (!sealed.is_empty()).then(|| sealed.into()),
            }));
        }
        let (more, is_thought) = (string(&part["text"]), part["thought"] == true);
        if !more.is_empty() {
            sink(if is_thought { Piece::Thinking(more) } else { Piece::Text(more) });
            match (self.parts.last_mut().filter(|_| signature.is_none()), is_thought) {
                (Some(Part::Thinking { text, .. }), true) | (Some(Part::Text(text)), false) => text.push_str(more),
                (_, true) => self.parts.push(Part::Thinking { text: more.into(), signature: None }),
                (_, false) => self.parts.push(Part::Text(more.into())),
            }
        }
        if signature.is_some() {
            let mut whole = part.clone();
            // A part with a signature and nothing else is refused on its way back.
            if part.get("inlineData").is_none() {
                whole["text"] = more.into();
            }
            self.parts.push(Part::Sealed(whole));
        }
    }

    pub fn finish(mut self) -> (Reply, Usage) {
        self.parts.extend(self.has_signed_call.then(|| Part::Sealed(json!({ SIGNED_CALLS: true }))));
        let total = |name| self.counts.get(name).map_or(0, count);
        let usage = Usage {
            prompt_tokens: total("promptTokenCount"),
            completion_tokens: total("candidatesTokenCount").saturating_add(total("thoughtsTokenCount")),
            cached_tokens: total("cachedContentTokenCount"),
            cache_write_tokens: 0,
        };
        (Reply { parts: self.parts, stop: self.stop.unwrap_or(BROKEN_OFF) }, usage)
    }
}
