//! Puts the run's approvals and questions to the client, in the best way that it offers.
//!
//! Invariant: a reply that is no clear answer leaves the request open.

use agent_client_protocol_schema::v1::StopReason;
use lev_protocol::{Answer, Error, ErrorCode, Interaction, InteractionKind, RequestId, Respond, Scope, Settlement};
use serde_json::{Value, json};

use super::Session;
use crate::{tool_calls, wire};

/// A larger form would not fit one line, so that question is put as text.
const MAX_FORM_BYTES: usize = 60_000;

impl Session {
    pub(super) async fn ask(&mut self) {
        self.transcript.show_open_calls().await;
        let Some(request) = self.open.clone() else { return };
        self.transcript.speech.flush().await;
        let (method, params) = if request.kind == InteractionKind::ToolApproval {
            ("session/request_permission", self.host.answers_requests.then(|| json!(tool_calls::permission(&request))))
        } else {
            (
                "elicitation/create",
                Some(form(&request)).filter(|it| self.host.shows_forms && wire::encoded_bytes(it) <= MAX_FORM_BYTES),
            )
        };
        match params {
            Some(params) => self.asked = Some(self.peer.request(method, params).await),
            None => self.ask_in_text(&request).await,
        }
    }

    async fn ask_in_text(&mut self, request: &Interaction) {
        if request.kind == InteractionKind::ToolApproval {
            let text = format!("Waiting for approval. {}\n{}", request.prompt, request.respond_line());
            return self.transcript.speech.say(&text).await;
        }
        let options = request.options.iter().zip(1..).map(|(option, number)| format!("\n{number}. {option}"));
        self.transcript.speech.say(&format!("{}{}", request.prompt, options.collect::<String>())).await;
        // The next prompt is the answer, and a client sends none while a turn is open.
        if self.active.as_ref().is_some_and(|active| !active.cancelled) {
            self.end(Ok(StopReason::EndTurn)).await;
        }
    }

    pub(super) async fn withdraw(&mut self) {
        if let Some((id, _)) = self.asked.take() {
            self.peer.withdraw(id).await;
        }
    }

    /// `reply` is absent if the client sent an error.
    pub(super) async fn take_reply(&mut self, reply: Option<Value>) {
        self.asked = None;
        let Some(request) = self.open.clone() else { return };
        let read = if request.kind == InteractionKind::ToolApproval { tool_calls::answer } else { form_answer };
        match reply.and_then(|reply| read(&request, reply)) {
            Some(answer) => {
                if let Err(error) = self.respond(&request, answer).await {
                    self.transcript.speech.say(&error.sentence()).await;
                }
            }
            None if self.active.as_ref().is_some_and(|active| active.cancelled) => {}
            None => self.ask_in_text(&request).await,
        }
    }

    /// Returns whether the question that the user `saw` was open, and `text` has now answered it.
    pub(super) async fn answer_question(&mut self, saw: Option<&RequestId>, text: &str) -> Result<bool, Error> {
        let Some(question) = self.open_question().filter(|open| Some(&open.id) == saw).cloned() else {
            return Ok(false);
        };
        match self.respond(&question, text_answer(&question, text)).await {
            Err(error) if error.code == ErrorCode::AlreadyAnswered => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub(super) fn open_question(&self) -> Option<&Interaction> {
        self.open.as_deref().filter(|open| open.kind != InteractionKind::ToolApproval)
    }

    async fn respond(&mut self, request: &Interaction, answer: Answer) -> Result<(), Error> {
        self.client.call(Respond { key: None, request: request.id.to_string(), answer }).await.map(drop)
    }
}

fn form(question: &Interaction) -> Value {
    let field = match question.kind {
        InteractionKind::Confirm => json!({ "type": "boolean", "title": "Yes" }),
        InteractionKind::MultipleChoice => json!({ "type": "string", "title": "Answer", "enum": question.options }),
        InteractionKind::FreeText | InteractionKind::EditText | InteractionKind::ToolApproval => {
            json!({ "type": "string", "title": "Answer" })
        }
    };
    let schema = json!({ "type": "object", "properties": { "answer": field }, "required": ["answer"] });
    json!({ "sessionId": question.run_id, "mode": "form", "message": question.prompt, "requestedSchema": schema })
}

fn form_answer(question: &Interaction, reply: Value) -> Option<Answer> {
    match (reply["action"].as_str()?, &reply["content"]["answer"]) {
        ("accept", Value::Bool(yes)) => Some(text_answer(question, if *yes { "yes" } else { "no" })),
        ("accept", Value::String(text)) => Some(text_answer(question, text)),
        ("decline", _) => Some(Answer::Deny { feedback: None, scope: Scope::Once }),
        _ => None,
    }
}

/// Text that picks no option still reaches the model, as the reason for not picking one.
fn text_answer(question: &Interaction, text: &str) -> Answer {
    let plain = |text: &str| text.trim().trim_end_matches(['.', '!']).to_lowercase();
    let (said, options) = (plain(text), &question.options);
    let named =
        options.iter().position(|option| option == text).or(options.iter().position(|option| plain(option) == said));
    let numbered =
        said.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).filter(|index| *index < options.len());
    match (question.kind, named.or(numbered)) {
        (InteractionKind::MultipleChoice, Some(index)) => Answer::Choice { index },
        (InteractionKind::Confirm, _) if matches!(&*said, "y" | "yes" | "n" | "no") => Answer::Text { text: said },
        (InteractionKind::FreeText | InteractionKind::EditText, _) => Answer::Text { text: text.into() },
        (InteractionKind::MultipleChoice | InteractionKind::Confirm | InteractionKind::ToolApproval, _) => {
            Answer::Deny { feedback: Some(text.into()), scope: Scope::Once }
        }
    }
}

pub(super) fn answer_text(question: &Interaction, settlement: &Settlement) -> String {
    let Settlement::Answered { answer, .. } = settlement else { return String::new() };
    match answer {
        Answer::Approve { .. } => "yes".into(),
        Answer::Deny { feedback, .. } => feedback.clone().unwrap_or_else(|| "no".into()),
        Answer::Choice { index } => question.options.get(*index).cloned().unwrap_or_default(),
        Answer::Text { text } => text.clone(),
    }
}
