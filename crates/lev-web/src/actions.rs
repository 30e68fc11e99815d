//! What the forms do.
//!
//! Invariant: a form that makes something new carries a `key`, which the script repeats until it has had an answer. So
//! sending it again after a lost connection does nothing twice.

pub mod answer;
pub mod review;
pub mod schedules;
pub mod start;
pub mod steer;

use axum::response::{IntoResponse, Response};
use lev_client::totals::read_total;
use lev_protocol::text::inert;
use lev_protocol::{Budget, Error, Limit};
use maud::Markup;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::html::words::sentence;

/// What the script does once a form has been taken.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub notice: Option<String>,
    pub go_to: Option<String>,
    /// The HTML of a question that must be answered first.
    pub dialog: Option<String>,
    /// The device's key, when it has just signed in.
    pub key: Option<String>,
}

impl Outcome {
    pub fn notice(text: &str) -> Self {
        Self::default().with_notices([text])
    }

    pub fn go_to(address: String) -> Self {
        Self { go_to: Some(address), ..Self::default() }
    }

    pub fn dialog(content: Markup) -> Self {
        Self { dialog: Some(content.into_string()), ..Self::default() }
    }

    pub fn with_notices(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let sentences: Vec<_> = texts.into_iter().map(|text| sentence(&inert(text.as_ref()))).collect();
        Self { notice: filled(sentences.join(" ")), ..self }
    }
}

impl IntoResponse for Outcome {
    fn into_response(self) -> Response {
        ([("content-type", "application/json")], json!(self).to_string()).into_response()
    }
}

/// The fields for a budget's limits.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LimitFields {
    max_cost: String,
    max_tokens: String,
    max_time: String,
}

impl LimitFields {
    fn budget(&self) -> Result<Budget, Error> {
        let fields = [(Limit::Cost, &self.max_cost), (Limit::Tokens, &self.max_tokens), (Limit::Time, &self.max_time)];
        let mut budget = Budget::default();
        for (limit, text) in fields.into_iter().filter(|(_, text)| !text.trim().is_empty()) {
            budget = read_total(limit, text)?.over(budget);
        }
        Ok(budget)
    }
}

/// A field's text, unless it was left empty.
fn filled(text: String) -> Option<String> {
    (!text.trim().is_empty()).then_some(text)
}
