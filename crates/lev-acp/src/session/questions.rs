//! Questions and checkpoints as forms or as text, and what a reply to either means.
//!
//! Invariant: where there are set answers, text that is none of them is never consent.

use lev_protocol::{Answer, Interaction, InteractionKind, RunId, Scope, Settlement};
use serde_json::{Value, json};

const APPROVE: Answer = Answer::Approve { scope: Scope::Once };

fn deny(feedback: Option<&str>) -> Answer {
    Answer::Deny { feedback: feedback.filter(|text| !text.trim().is_empty()).map(Into::into), scope: Scope::Once }
}

/// Whether it is about a document or a stage, which can be approved or turned down whatever the kind.
fn is_review(question: &Interaction) -> bool {
    question.is_checkpoint() || question.body.is_some()
}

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
    let required: Vec<_> = is_required.then_some("answer").into_iter().collect();
    let mut schema = json!({ "type": "object", "properties": { "answer": field }, "required": required });
    if question.is_checkpoint() && matches!(question.kind, InteractionKind::Confirm | InteractionKind::FreeText) {
        schema["properties"]["changes"] =
            json!({ "type": "string", "title": "Or send the stage back: what to change" });
    }
    json!({ "sessionId": session, "mode": "form", "message": message, "requestedSchema": schema })
}

pub(super) fn form_answer(question: &Interaction, reply: Value) -> Option<Answer> {
    let filled = |name| reply["content"][name].as_str().filter(|text| !text.trim().is_empty());
    match (reply["action"].as_str()?, &reply["content"]["answer"], filled("answer")) {
        ("decline", ..) => Some(deny(None)),
        ("accept", ..) if question.is_checkpoint() && filled("changes").is_some() => Some(deny(filled("changes"))),
        ("accept", Value::Bool(yes), _) => text_answer(question, if *yes { "yes" } else { "no" }),
        ("accept", _, Some(text)) if question.kind == InteractionKind::EditText => {
            Some(if question.body.as_deref() == Some(text) { APPROVE } else { Answer::Text { text: text.into() } })
        }
        ("accept", _, Some(text)) => text_answer(question, text),
        ("accept", _, None) if question.kind == InteractionKind::FreeText && is_review(question) => Some(APPROVE),
        _ => None,
    }
}

/// What follows the prompt of a question that is put as text.
pub(super) fn how_to_answer(question: &Interaction, with_command: bool) -> String {
    let options = question.options.iter().zip(1..).map(|(option, number)| format!("\n{number}. {option}"));
    let no = match (question.is_checkpoint(), question.optional) {
        (true, false) => "no to stop the run",
        (true, true) => "no to skip this",
        (false, _) => "no to decline",
    };
    let guide = match question.kind {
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
    };
    let counting = if question.kind == InteractionKind::MultipleChoice { "   (there, N counts from 0)" } else { "" };
    let command = with_command.then(|| format!("\n{}{counting}", question.respond_line()));
    options.chain([guide]).chain(command).collect()
}

/// Text that picks no option still reaches the model, as the reason for not picking one. Blank text is no answer.
pub(super) fn text_answer(question: &Interaction, text: &str) -> Option<Answer> {
    if text.trim().is_empty() {
        return None;
    }
    let plain = |text: &str| text.trim().trim_end_matches(['.', '!']).to_lowercase();
    let (said, options) = (plain(text), &question.options);
    let named =
        options.iter().position(|option| option == text).or(options.iter().position(|option| plain(option) == said));
    let numbered =
        said.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).filter(|index| *index < options.len());
    if let Some(index) = named.or(numbered) {
        return Some(Answer::Choice { index });
    }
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

pub(super) fn answer_text(question: &Interaction, settlement: &Settlement) -> String {
    let Settlement::Answered { answer, .. } = settlement else { return String::new() };
    match answer {
        Answer::Approve { .. } => "yes".into(),
        Answer::Deny { feedback, .. } => feedback.clone().unwrap_or_else(|| "no".into()),
        Answer::Choice { index } => question.options.get(*index).cloned().unwrap_or_default(),
        Answer::Text { text } | Answer::Result { text, .. } => text.clone(),
    }
}
