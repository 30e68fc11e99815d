//! Puts the approvals and questions of a run tree to the client, in the best way that it offers.
//!
//! Invariant: a reply that is no clear answer leaves the request open, and at most one question stands as text, so that
//! it is clear what the next prompt answers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use agent_client_protocol_schema::v1::StopReason;
use lev_protocol::{Answer, Error, ErrorCode, Interaction, InteractionKind, RequestId, Respond, Settlement};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Session, questions};
use crate::renderer::approval_subject;
use crate::tool_calls;
use crate::update_sender::ChunkKind;
use crate::wire::{self, Response};
use crate::wording::sentence;

/// A larger form would not fit one line, so that question is put as text.
const MAX_FORM_BYTES: usize = 60_000;

/// An approval or a question that is open, and what the client has been shown of it.
pub(super) struct OpenRequest {
    request: Arc<Interaction>,
    presentation: Presentation,
    has_shown_body: bool,
}

/// How far a request has got with the client.
enum Presentation {
    NotYet,
    /// It was sent as a JSON-RPC request with this id, and the client is showing it.
    Sent(i64, oneshot::Receiver<Response>),
    /// It is to be put as text, because the client cannot answer it or did not.
    DueAsText,
    AsText,
    /// The client has replied, and the daemon's word on it is still to come.
    Replied,
}

impl OpenRequest {
    pub fn new(request: Arc<Interaction>) -> Self {
        Self { request, presentation: Presentation::NotYet, has_shown_body: false }
    }

    fn is_question(&self) -> bool {
        self.request.kind != InteractionKind::ToolApproval
    }

    fn is_sent(&self) -> bool {
        matches!(self.presentation, Presentation::Sent(..))
    }

    fn awaits_a_prompt(&self) -> bool {
        self.is_question() && matches!(self.presentation, Presentation::AsText)
    }
}

/// Waits for the client's next reply to any of them. The result is absent if the client sent an error. Safe to cancel.
pub(super) async fn next_reply(open: &mut [OpenRequest]) -> (RequestId, Option<Value>) {
    std::future::poll_fn(|context| {
        for open in open.iter_mut() {
            if let Presentation::Sent(_, reply) = &mut open.presentation
                && let Poll::Ready(reply) = Pin::new(reply).poll(context)
            {
                open.presentation = Presentation::Replied;
                return Poll::Ready((open.request.id.clone(), reply.ok().and_then(Result::ok)));
            }
        }
        Poll::Pending
    })
    .await
}

impl Session {
    fn position(&self, request: &RequestId) -> Option<usize> {
        self.requests.iter().position(|open| open.request.id == *request)
    }

    /// Puts whatever has not been put yet.
    pub(super) async fn ask(&mut self) {
        if self.active.as_ref().is_some_and(|active| active.is_cancelled) {
            return;
        }
        for at in 0..self.requests.len() {
            if let Presentation::NotYet = self.requests[at].presentation {
                self.requests[at].presentation = self.send_request(at).await;
                // Gas City holds a request where its user may never look, or leaves it unanswered.
                if self.host.is_gas_city() && self.requests[at].is_sent() {
                    self.show_as_text(at).await;
                }
            }
            if !self.requests[at].is_question() && matches!(self.requests[at].presentation, Presentation::DueAsText) {
                self.ask_in_text(at).await;
            }
        }
        // A question as text ends the turn, which must not happen while the client is showing a request.
        if !self.requests.iter().any(|open| open.is_sent() || open.awaits_a_prompt())
            && let Some(at) = self.requests.iter().position(|open| matches!(open.presentation, Presentation::DueAsText))
        {
            self.ask_in_text(at).await;
            // The next prompt is the answer, and a client sends none while a turn is open.
            self.end(Ok(StopReason::EndTurn)).await;
        }
    }

    /// Puts the open requests again at the start of a turn.
    ///
    /// They may have been withdrawn, or put before this prompt was.
    pub(super) async fn ask_again(&mut self) {
        for open in self.requests.iter_mut().filter(|open| matches!(open.presentation, Presentation::AsText)) {
            open.presentation = Presentation::NotYet;
        }
        self.ask().await;
        if self.active.is_some() {
            self.renderer.show_open_calls().await;
        }
    }

    /// Sends a form or a permission request, if the client can take it.
    async fn send_request(&mut self, at: usize) -> Presentation {
        let request = &self.requests[at].request;
        let (method, params) = if self.requests[at].is_question() {
            if !self.host.shows_forms {
                return Presentation::DueAsText;
            }
            let form = questions::form(&self.run, request, &self.wording(request));
            if wire::encoded_bytes(&form) > MAX_FORM_BYTES {
                return Presentation::DueAsText;
            }
            self.show_body(at).await;
            ("elicitation/create", form)
        } else {
            if !self.host.answers_requests {
                return Presentation::DueAsText;
            }
            let (call, preview) = approval_subject(&self.transcript, request);
            let permission = tool_calls::permission(&self.host, &self.run, &call, &preview, request);
            self.renderer.show_open_calls().await;
            ("session/request_permission", json!(permission))
        };
        self.renderer.sender.flush().await;
        let (id, reply) = self.peer.request(method, params).await;
        Presentation::Sent(id, reply)
    }

    /// The request's prompt, with the name of the child that it is from.
    fn wording(&self, request: &Interaction) -> String {
        match self.transcript.child_name(&request.run_id) {
            Some(child) => format!("From {child}: {}", request.prompt),
            None => request.prompt.clone(),
        }
    }

    /// Shows the request's document once, unless the agent has just said the same.
    async fn show_body(&mut self, at: usize) {
        let open = &mut self.requests[at];
        if open.has_shown_body {
            return;
        }
        open.has_shown_body = true;
        if let Some(body) = &open.request.body
            && !body.trim().is_empty()
            && body != self.transcript.last_reply()
        {
            self.renderer.sender.say(body).await;
        }
    }

    async fn ask_in_text(&mut self, at: usize) {
        self.requests[at].presentation = Presentation::AsText;
        self.show_as_text(at).await;
    }

    async fn show_as_text(&mut self, at: usize) {
        self.show_body(at).await;
        let request = &self.requests[at].request;
        let with_command = self.host.is_gas_city() || !self.host.answers_requests;
        let text = if self.requests[at].is_question() {
            self.wording(request) + &questions::how_to_answer(request, with_command)
        } else {
            format!("Waiting for approval. {}\n{}", self.wording(request), request.respond_line())
        };
        self.renderer.sender.say(&text).await;
    }

    /// Takes back every request that the client is showing. They are put again at the next prompt.
    pub(super) async fn withdraw(&mut self) {
        for open in &mut self.requests {
            if let Presentation::Sent(id, _) = open.presentation {
                open.presentation = Presentation::NotYet;
                self.peer.withdraw(id).await;
            }
        }
    }

    /// Drops a request that is settled, and takes it back from the client.
    pub(super) async fn forget(&mut self, request: &RequestId) {
        let Some(at) = self.position(request) else { return };
        if let Presentation::Sent(id, _) = self.requests.remove(at).presentation {
            self.peer.withdraw(id).await;
        }
    }

    pub(super) async fn take_reply(&mut self, request: &RequestId, reply: Option<Value>) {
        let Some(at) = self.position(request) else { return };
        let open = &self.requests[at];
        let answer = match reply {
            Some(reply) if open.is_question() => questions::form_answer(&open.request, &reply),
            Some(reply) => tool_calls::answer(&open.request, reply),
            None => None,
        };
        let is_settled = match answer {
            Some(answer) => match self.respond(request, answer).await {
                Ok(()) => true,
                Err(error) => {
                    self.renderer.sender.say(&sentence(&error.sentence())).await;
                    error.code == ErrorCode::AlreadyAnswered
                }
            },
            None => false,
        };
        if !is_settled {
            self.requests[at].presentation = Presentation::DueAsText;
            self.ask().await;
        }
    }

    /// The question that a prompt which comes now can only be about.
    pub(super) fn question_in_view(&self) -> Option<RequestId> {
        if let Some(in_text) = self.requests.iter().find(|open| open.awaits_a_prompt()) {
            return Some(in_text.request.id.clone());
        }
        let forms: Vec<_> = self.requests.iter().filter(|open| open.is_question() && open.is_sent()).collect();
        match forms[..] {
            [only] => Some(only.request.id.clone()),
            _ => None,
        }
    }

    /// Answers the question that the user had in view. Returns whether it was still open, and `text` has settled it.
    pub(super) async fn answer_question(&mut self, in_view: Option<&RequestId>, text: &str) -> Result<bool, Error> {
        let Some(request) = in_view else { return Ok(false) };
        let Some(at) = self.position(request) else { return Ok(false) };
        let Some(answer) = questions::text_answer(&self.requests[at].request, text) else { return Ok(false) };
        let has_answered = match self.respond(request, answer).await {
            Ok(()) => true,
            Err(error) if error.code == ErrorCode::AlreadyAnswered => false,
            Err(error) => return Err(error),
        };
        self.forget(request).await;
        Ok(has_answered)
    }

    /// Shows a question of the past together with its answer.
    pub(super) async fn recall_question(&mut self, request: &RequestId, settlement: &Settlement) {
        let Some(at) = self.position(request) else { return };
        if !self.requests[at].is_question() {
            return;
        }
        self.show_body(at).await;
        let question = &self.requests[at].request;
        let asked = self.wording(question);
        let answer = questions::answer_text(question, settlement);
        self.renderer.sender.say(&asked).await;
        self.renderer.sender.text(ChunkKind::User, &answer).await;
    }

    async fn respond(&mut self, request: &RequestId, answer: Answer) -> Result<(), Error> {
        self.client.call(Respond { key: None, request: request.to_string(), answer }).await.map(drop)
    }
}
