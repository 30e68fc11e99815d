//! Sorts a provider's errors by what can be done about them.

use lev_core::{Failure, FailureKind};
use lev_protocol::text::excerpt;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::stream::{list, string};

const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "context_length_exceeded",
    "input token count",
    "maximum context length",
    "exceed_context_size_error",
    "exceeds the context window",
    "exceed context limit",
    "request_too_large",
    "exceeds the context length",
    "exceeds the available context size",
];
const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit balance",
    "billing_error",
    "insufficient credit",
    "credits are depleted",
    "billing_hard_limit_reached",
];
/// llama-server says this with a 500, and OpenRouter with a 404.
const NO_IMAGES: &[&str] = &["image input"];
/// Errors inside a stream that would come again.
const FINAL_IN_STREAM: &[&str] = &[
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "invalid_prompt",
    "invalid_image",
];
/// Errors inside a stream that pass, whatever type they come under.
const PASSING_IN_STREAM: &[&str] = &["server_is_overloaded", "rate_limit_exceeded", "slow_down"];
const STALE_REASONING: &[&str] = &[
    "signature",
    "blocks in the latest assistant message",
    "invalid_encrypted_content",
    "was provided without its required",
    "item with id 'rs_",
];

/// An error reply, or an error event inside a stream.
pub(crate) struct Rejection {
    /// Absent for an event that carries no status.
    pub status: Option<u16>,
    pub body: String,
    pub retry_after_ms: Option<u64>,
    pub should_retry: Option<bool>,
}

impl Rejection {
    pub fn of_response(status: u16, headers: &HeaderMap, body: String) -> Self {
        let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
        let number = |name| header(name)?.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
        let until_date = || {
            let date = chrono::DateTime::parse_from_rfc2822(header("retry-after")?).ok()?;
            Some((date.timestamp_millis() - chrono::Utc::now().timestamp_millis()).max(0) as f64)
        };
        let wait_ms = number("retry-after-ms").or_else(|| Some(number("retry-after")? * 1000.0)).or_else(until_date);
        let wait_ms = wait_ms.or_else(|| retry_delay_ms(&error_in(&body)));
        let should_retry = header("x-should-retry").and_then(|value| value.parse().ok());
        Self { status: Some(status), body, retry_after_ms: wait_ms.map(|ms| ms as u64), should_retry }
    }

    pub fn in_stream(error: &Value) -> Self {
        let status = error["code"].as_u64().filter(|code| (400..600).contains(code)).map(|code| code as u16);
        Self {
            status,
            body: error.to_string(),
            retry_after_ms: retry_delay_ms(error).map(|ms| ms as u64),
            should_retry: None,
        }
    }

    /// The provider's own words, wherever it puts them.
    pub fn message(&self) -> String {
        let error = error_in(&self.body);
        let said = error["message"].as_str().or(error.as_str()).unwrap_or(&self.body);
        excerpt(&said.split_whitespace().collect::<Vec<_>>().join(" "), 400)
    }

    fn says(&self, phrases: &[&str]) -> bool {
        let body = self.body.to_lowercase();
        phrases.iter().any(|phrase| body.contains(phrase))
    }

    /// The first of `optional` that a refusal of the request names.
    pub fn blamed<'a>(&self, optional: &'a [String]) -> Option<&'a String> {
        let refused = matches!(self.status, Some(400 | 422)) && !self.says(OVERFLOW) && !self.blames_signature();
        // Where the error has a field for it, a word in the message proves nothing. LiteLLM fills it with `None`.
        let error = error_in(&self.body);
        let named = error["param"].as_str().filter(|name| !["", "None"].contains(name)).unwrap_or(&self.body);
        // Google names `topK` as `top_k`.
        let plain = |name: &str| name.replace('_', "").to_lowercase();
        let words: Vec<_> = named.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').map(plain).collect();
        optional.iter().find(|name| refused && words.contains(&plain(name)))
    }

    pub fn blames_key(&self) -> bool {
        matches!(self.status, Some(401 | 403)) || self.says(&["api_key_invalid"])
    }

    fn blames_signature(&self) -> bool {
        matches!(self.status, None | Some(400 | 404)) && self.says(STALE_REASONING)
    }

    /// Gemini asks for a retry in seconds even when the quota that ran out is the day's.
    fn blames_daily_quota(&self) -> bool {
        let error = error_in(&self.body);
        let mut violations = list(&error["details"]).iter().flat_map(|detail| list(&detail["violations"]));
        violations.any(|violation| string(&violation["quotaId"]).contains("PerDay"))
    }

    pub fn failure(&self, server: &str) -> Failure {
        let passing = match self.status {
            Some(status) => {
                matches!(status, 408 | 409 | 429 | 500..) || (status == 402 && self.retry_after_ms.is_some())
            }
            None => self.says(PASSING_IN_STREAM) || !(self.says(FINAL_IN_STREAM) || self.blames_signature()),
        };
        let kind = if self.status == Some(413) || (self.status != Some(429) && self.says(OVERFLOW)) {
            FailureKind::Overflow
        } else if self.retry_after_ms.is_none() && self.status == Some(402)
            || self.status != Some(402) && self.says(NO_CREDIT)
            || self.blames_daily_quota()
        {
            FailureKind::NeedsSetup
        } else if self.says(NO_IMAGES) {
            FailureKind::Rejected
        } else if self.should_retry.unwrap_or(passing) {
            FailureKind::Transient { retry_after_ms: self.retry_after_ms }
        } else if self.blames_signature() {
            FailureKind::StaleReasoning
        } else if matches!(self.status, None | Some(400 | 415 | 422)) && !self.blames_key() {
            FailureKind::Rejected
        } else {
            FailureKind::Fatal
        };
        let what = self.status.map_or("broke off its reply".into(), |status| format!("answered {status}"));
        let advice = if self.blames_key() { "; check the API key" } else { "" };
        Failure::new(kind, format!("{server} {what}: {}{advice}", self.message()))
    }
}

/// The error object of a body, which may be wrapped in an array.
fn error_in(body: &str) -> Value {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let body = parsed.get(0).unwrap_or(&parsed);
    body.get("error").unwrap_or(body).clone()
}

/// Gemini's `retryDelay`, such as "36.4s".
fn retry_delay_ms(error: &Value) -> Option<f64> {
    let delay = list(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str())?;
    let seconds: f64 = delay.strip_suffix('s')?.parse().ok()?;
    (seconds.is_finite() && seconds >= 0.0).then_some((seconds * 1000.0).round())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(status: u16, headers: &[(&'static str, &str)], body: &str) -> FailureKind {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Rejection::of_response(status, &headers, body.into()).failure("p").kind
    }

    #[test]
    fn each_kind_of_refusal_gets_its_own_treatment() {
        let wait = |ms| FailureKind::Transient { retry_after_ms: ms };
        assert_eq!(kind(529, &[], ""), wait(None));
        assert_eq!(kind(429, &[("retry-after", "2"), ("retry-after-ms", "150")], ""), wait(Some(150)));
        assert_eq!(kind(503, &[("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT")], ""), wait(Some(0)));
        assert_eq!(kind(402, &[("retry-after", "1")], "insufficient credits"), wait(Some(1000)));
        assert_eq!(kind(400, &[("x-should-retry", "true")], ""), wait(None));
        assert_eq!(kind(500, &[("x-should-retry", "false")], ""), FailureKind::Fatal);
        assert_eq!(kind(401, &[], ""), FailureKind::Fatal);
        assert_eq!(kind(402, &[], ""), FailureKind::NeedsSetup);
        assert_eq!(kind(429, &[], r#"{"error":{"code":"insufficient_quota"}}"#), FailureKind::NeedsSetup);
        assert_eq!(kind(400, &[], "Prompt is too long: 9 > 8"), FailureKind::Overflow);
        assert_eq!(kind(400, &[], "Invalid `signature` in `thinking` block"), FailureKind::StaleReasoning);
    }

    #[test]
    fn geminis_refusals_are_read_from_their_details() {
        let quota = |id| {
            let details = format!(r#"[{{"violations":[{{"quotaId":"{id}"}}]}},{{"retryDelay":"36.4s"}}]"#);
            kind(429, &[], &format!(r#"[{{"error":{{"message":"input token count","details":{details}}}}}]"#))
        };
        assert_eq!(quota("RequestsPerMinute"), FailureKind::Transient { retry_after_ms: Some(36_400) });
        assert_eq!(quota("RequestsPerDayPerProject"), FailureKind::NeedsSetup);
        assert_eq!(kind(400, &[], "The input token count (9) exceeds the maximum"), FailureKind::Overflow);
        assert_eq!(kind(400, &[], "Corrupted thought signature."), FailureKind::StaleReasoning);
    }

    #[test]
    fn only_the_parameter_that_is_named_is_blamed() {
        let optional = ["include", "summary", "effort", "topK"].map(String::from);
        let blamed =
            |body: &str| Rejection::of_response(400, &HeaderMap::new(), body.into()).blamed(&optional).cloned();
        assert_eq!(
            blamed(r#"{"error":{"message":"to include it, verify","param":"reasoning.summary"}}"#).unwrap(),
            "summary"
        );
        assert_eq!(blamed(r#"{"error":{"message":"input must include a message","param":"input"}}"#), None);
        assert_eq!(blamed(r#"{"error":{"message":"no effort here","param":"None"}}"#).unwrap(), "effort");
        assert_eq!(blamed("Invalid value at 'generation_config.top_k'").unwrap(), "topK");
    }

    #[test]
    fn an_error_of_any_shape_gives_a_message() {
        let message = |body: &str| Rejection::of_response(400, &HeaderMap::new(), body.into()).message();
        assert_eq!(message(r#"{"error":{"message":"no","code":"x","param":7,"details":{"a":1}}}"#), "no");
        assert_eq!(message(r#"{"message":"no","details":[null,{"violations":7,"retryDelay":7}]}"#), "no");
        assert_eq!(message(r#"{"error":"no"}"#), "no");
        for body in [r#"{"error":{"message":["no"]}}"#, r#"{"error":null,"message":"no"}"#, "<html>", "[]"] {
            assert_eq!(message(body), body);
        }
    }

    #[test]
    fn the_message_is_found_inside_an_array() {
        let rejection = Rejection::of_response(400, &HeaderMap::new(), r#"[{"error":{"message":"no\nway"}}]"#.into());
        assert_eq!(rejection.failure("p").message, "p answered 400: no way");
    }
}
