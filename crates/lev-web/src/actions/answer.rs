//! Answers a request.

use lev_protocol::{Answer, RequestId, Respond, Scope};
use serde::Deserialize;

use super::{Outcome, filled};
use crate::app::{Form, Path, Visit};
use crate::refusal::Refusal;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Button {
    Once,
    Stage,
    Run,
    Always,
    Deny,
    DenyWithReason,
    Text,
}

#[derive(Deserialize)]
pub struct Fields {
    key: Option<String>,
    answer: Option<Button>,
    choice: Option<usize>,
    #[serde(default)]
    text: String,
    #[serde(default)]
    feedback: String,
}

pub async fn answer(visit: Visit, Path(id): Path<String>, Form(fields): Form<Fields>) -> Result<Outcome, Refusal> {
    // The daemon would take a part of an id too, and that could name a request which no page has shown.
    if id.len() != RequestId::CHARS {
        return Err(Refusal::not_found("there is no such request"));
    }
    let id = RequestId(id.into());
    let body = visit.app.overview.borrow().request(&id).and_then(|open| open.request.body.clone());
    let key = fields.key.clone();
    let answer = read(fields, body.as_deref())?;
    visit.call(Respond { key, request: id.to_string(), answer }).await?;
    Ok(Outcome::default())
}

/// `body` is the request's own document.
fn read(fields: Fields, body: Option<&str>) -> Result<Answer, Refusal> {
    let unsaid = |what: &str| Refusal::bad_request(format!("write {what} first"));
    Ok(match (fields.answer, fields.choice) {
        (None, Some(index)) => Answer::Choice { index },
        (Some(Button::Once), None) => Answer::Approve { scope: Scope::Once },
        (Some(Button::Stage), None) => Answer::Approve { scope: Scope::Stage },
        (Some(Button::Run), None) => Answer::Approve { scope: Scope::Run },
        (Some(Button::Always), None) => Answer::Approve { scope: Scope::Always },
        (Some(Button::Deny), None) => Answer::Deny { feedback: filled(fields.feedback), scope: Scope::Once },
        (Some(Button::DenyWithReason), None) => {
            let feedback = filled(fields.feedback).ok_or_else(|| unsaid("a reason"))?;
            Answer::Deny { feedback: Some(feedback), scope: Scope::Once }
        }
        (Some(Button::Text), None) => {
            let text = filled(fields.text).ok_or_else(|| unsaid("an answer"))?;
            // A text area knows only LF, and an edit is not to change every line of a document.
            let is_crlf = body.is_some_and(|body| body.contains("\r\n")) && !text.contains('\r');
            Answer::Text { text: if is_crlf { text.replace('\n', "\r\n") } else { text } }
        }
        _ => return Err(Refusal::bad_request("give either `answer` or `choice`")),
    })
}
