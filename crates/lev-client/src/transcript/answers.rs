//! Words what a request asked and what it was answered, for a transcript.
//!
//! Invariant: every further line of someone's text starts with a bar, so that none can pass for lev's.

use lev_protocol::text::{excerpt, revealed};
use lev_protocol::{Answer, CallKind, Interaction, InteractionKind, Scope, Settlement};

const MAX_LINES: usize = 12;
const MAX_LINE_CHARS: usize = 500;

/// What was asked: the question, or the call that was to be approved.
pub fn question_of(request: &Interaction) -> String {
    if request.kind != InteractionKind::ToolApproval {
        return quoted(&request.prompt);
    }
    if let Some(host) = request.host() {
        return format!("Allow a connection to {host}");
    }
    if request.is_about_trust() {
        return "Let this project act".into();
    }
    let title = quoted(&revealed(&request.preview.title));
    if request.preview.kind == CallKind::Execute { format!("$ {title}") } else { title }
}

/// How a request was settled, by whom, and with which words.
pub fn outcome_of(request: &Interaction, settlement: &Settlement) -> String {
    let Settlement::Answered { answer, by } = settlement else { return settlement.to_string() };
    if *answer == (Answer::Approve { scope: Scope::Always }) && request.host().is_none() {
        return format!("approved always in this project by {by}");
    }
    match words_of(answer, &request.options) {
        Some(words) => format!("{settlement}: {}", quoted(words)),
        None => settlement.to_string(),
    }
}

/// What a person said with an answer: the chosen one of `options`, a text, or the reason for a denial.
pub fn words_of<'a>(answer: &'a Answer, options: &'a [String]) -> Option<&'a str> {
    match answer {
        Answer::Approve { .. } | Answer::Result { .. } => None,
        Answer::Deny { feedback, .. } => feedback.as_deref(),
        Answer::Choice { index } => options.get(*index).map(String::as_str),
        Answer::Text { text } => Some(text),
    }
}

/// The start of a text, with a bar before each line but the first.
fn quoted(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.trim().lines() {
        if lines.len() == MAX_LINES {
            lines.push("…".to_owned());
            break;
        }
        lines.push(excerpt(line, MAX_LINE_CHARS));
    }
    lines.join("\n│ ")
}
