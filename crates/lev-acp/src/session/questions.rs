//! Questions and checkpoints as forms or as text, and what a reply to either means.
//!
//! Invariant: where there are set answers, text that is none of them is never consent.

use lev_protocol::{Answer, Interaction, InteractionKind, RunId, Scope, Settlement};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lenient;

const APPROVE: Answer = Answer::Approve { scope: Scope::Once };

fn deny(feedback: Option<&str>) -> Answer {
    Answer::Deny { feedback: feedback.filter(|text| !text.trim().is_empty()).map(Into::into), scope: Scope::Once }
}

/// Whether it is about a document or a stage, which can be approved or turned down whatever the kind.
fn is_review(question: &Interaction) -> bool {
    question.is_checkpoint() || question.body.is_some()
}

/// The parameters of `elicitation/create` for a question.
pub(super) fn form(session: &RunId, question: &Interaction, message: &str) -> Value {
    let (field, is_required) = match question.kind {
        InteractionKind::Confirm => (json!({ "type": "boolean", "title": "Yes" }), true),
        InteractionKind::MultipleChoice => {
            (json!({ "type": "string", "title": "Answer", "enum": question.options }), true)
        }
        InteractionKind::EditText => {
            let text = question.body.as_deref().unwrap_or_default();
            (json!({ "type": "string", "title": "Text", "default": text }), true)
        }
        InteractionKind::FreeText if is_review(question) => {
            (json!({ "type": "string", "title": "Answer, or nothing to approve" }), false)
        }
        InteractionKind::FreeText | InteractionKind::ClientTool | InteractionKind::ToolApproval => {
            (json!({ "type": "string", "title": "Answer" }), true)
        }
    };
    let required = if is_required { json!(["answer"]) } else { json!([]) };
    let mut schema = json!({ "type": "object", "properties": { "answer": field }, "required": required });
    if question.is_checkpoint() && matches!(question.kind, InteractionKind::Confirm | InteractionKind::FreeText) {
        schema["properties"]["changes"] =
            json!({ "type": "string", "title": "Or send the stage back: what to change" });
    }
    json!({ "sessionId": session, "mode": "form", "message": message, "requestedSchema": schema })
}

/// The client's reply to a [`form`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct FormReply {
    action: String,
    #[serde(deserialize_with = "lenient::object")]
    content: FormContent,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FormContent {
    /// It is a boolean or a string, by the kind of question.
    answer: Value,
    #[serde(deserialize_with = "lenient::or_default")]
    changes: String,
}

/// Reads the reply to a form. A form that was dismissed, or lacks what it needs, is no answer.
pub(super) fn form_answer(question: &Interaction, reply: &Value) -> Option<Answer> {
    let FormReply { action, content } = lenient::from_object(reply);
    match action.as_str() {
        "accept" => {}
        "decline" => return Some(deny(None)),
        _ => return None,
    }
    if question.is_checkpoint() && !content.changes.trim().is_empty() {
        return Some(deny(Some(&content.changes)));
    }
    match content.answer {
        Value::Bool(true) => text_answer(question, "yes"),
        Value::Bool(false) => text_answer(question, "no"),
        Value::String(text) if !text.trim().is_empty() => match question.kind {
            InteractionKind::EditText if question.body.as_ref() == Some(&text) => Some(APPROVE),
            InteractionKind::EditText => Some(Answer::Text { text }),
            InteractionKind::FreeText
            | InteractionKind::ClientTool
            | InteractionKind::Confirm
            | InteractionKind::MultipleChoice
            | InteractionKind::ToolApproval => text_answer(question, &text),
        },
        // A review that is left empty approves.
        _ if question.kind == InteractionKind::FreeText && is_review(question) => Some(APPROVE),
        _ => None,
    }
}

/// What follows the prompt of a question that is put as text.
pub(super) fn how_to_answer(question: &Interaction, with_command: bool) -> String {
    let mut text = String::new();
    for (option, number) in question.options.iter().zip(1..) {
        text += &format!("\n{number}. {option}");
    }
    text += &guide(question);
    if with_command {
        text += &format!("\n{}", question.respond_line());
        if question.kind == InteractionKind::MultipleChoice {
            text += "   (there, N counts from 0)";
        }
    }
    text
}

/// A paragraph on what each reply does, where the question does not make that plain.
fn guide(question: &Interaction) -> String {
    let no = match (question.is_checkpoint(), question.optional) {
        (true, false) => "no to stop the run",
        (true, true) => "no to skip this",
        (false, _) => "no to decline",
    };
    match question.kind {
        InteractionKind::EditText => format!("\n\nReply with the whole new text, yes to keep it, or {no}."),
        InteractionKind::FreeText if is_review(question) => {
            format!("\n\nReply with an answer, yes to approve, or {no}.")
        }
        InteractionKind::Confirm if question.is_checkpoint() => {
            format!("\n\nReply yes to go on, or {no}. Anything else sends the stage back with your words.")
        }
        InteractionKind::MultipleChoice if question.is_checkpoint() => {
            "\n\nReply with an option. Anything else sends the stage back with your words.".into()
        }
        InteractionKind::FreeText
        | InteractionKind::ClientTool
        | InteractionKind::Confirm
        | InteractionKind::MultipleChoice
        | InteractionKind::ToolApproval => String::new(),
    }
}

/// Text without its case, and without the mark that ends a sentence.
fn normalised(text: &str) -> String {
    text.trim().trim_end_matches(['.', '!']).to_lowercase()
}

/// The option that `text` picks: by its exact name, else by its name loosely, else by its number from 1.
fn chosen_option(options: &[String], text: &str) -> Option<usize> {
    if let Some(index) = options.iter().position(|option| option == text) {
        return Some(index);
    }
    let text = normalised(text);
    if let Some(index) = options.iter().position(|option| normalised(option) == text) {
        return Some(index);
    }
    let number: usize = text.parse().ok()?;
    if (1..=options.len()).contains(&number) { Some(number - 1) } else { None }
}

/// Reads text as an answer. Blank text is none.
///
/// Text that picks no option still reaches the model, as the reason for not picking one.
pub(super) fn text_answer(question: &Interaction, text: &str) -> Option<Answer> {
    if text.trim().is_empty() {
        return None;
    }
    if let Some(index) = chosen_option(&question.options, text) {
        return Some(Answer::Choice { index });
    }
    let said = normalised(text);
    Some(match (question.kind, &*said) {
        (InteractionKind::MultipleChoice | InteractionKind::ToolApproval, _) => deny(Some(text)),
        (_, "y" | "yes") if is_review(question) => APPROVE,
        (_, "n" | "no") if is_review(question) => deny(None),
        (InteractionKind::Confirm, "y" | "yes" | "n" | "no") => Answer::Text { text: said },
        (InteractionKind::Confirm, _) => deny(Some(text)),
        (InteractionKind::FreeText | InteractionKind::ClientTool | InteractionKind::EditText, _) => {
            Answer::Text { text: text.into() }
        }
    })
}

/// An answer as the user might have typed it, for a replay.
pub(super) fn answer_text(question: &Interaction, settlement: &Settlement) -> String {
    let Settlement::Answered { answer, .. } = settlement else { return String::new() };
    match answer {
        Answer::Approve { .. } => "yes".into(),
        Answer::Deny { feedback, .. } => feedback.clone().unwrap_or_else(|| "no".into()),
        Answer::Choice { index } => question.options.get(*index).cloned().unwrap_or_default(),
        Answer::Text { text } | Answer::Result { text, .. } => text.clone(),
    }
}
