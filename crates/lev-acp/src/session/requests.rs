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

pub(super) struct Open {
    request: Arc<Interaction>,
    put: Put,
    has_shown_body: bool,
}

/// How far a request has got with the client.
enum Put {
    NotYet,
    /// As a request with this id, which the client is showing.
    Sent(i64, oneshot::Receiver<Response>),
    /// The client cannot answer it, or did not.
    DueAsText,
    AsText,
    /// The client has replied, and the daemon's word on it is still to come.
    Replied,
}

impl Open {
    pub fn new(request: Arc<Interaction>) -> Self {
        Self { request, put: Put::NotYet, has_shown_body: false }
    }

    fn is_question(&self) -> bool {
        self.request.kind != InteractionKind::ToolApproval
    }

    fn is_sent(&self) -> bool {
        matches!(self.put, Put::Sent(..))
    }

    fn awaits_a_prompt(&self) -> bool {
        self.is_question() && matches!(self.put, Put::AsText)
    }
}

/// The next reply to any of them, which is absent if the client sent an error. Safe to cancel.
pub(super) async fn next_reply(open: &mut [Open]) -> (RequestId, Option<Value>) {
    std::future::poll_fn(|context| {
        for open in open.iter_mut() {
            if let Put::Sent(_, reply) = &mut open.put
                && let Poll::Ready(reply) = Pin::new(reply).poll(context)
            {
                open.put = Put::Replied;
                return Poll::Ready((open.request.id.clone(), reply.ok().and_then(Result::ok)));
            }
        }
        Poll::Pending
    })
    .await
}

impl Session {
    fn position(&self, request: &RequestId) -> Option<usize> {
        self.open.iter().position(|open| open.request.id == *request)
    }

    /// Puts whatever has not been put yet.
    pub(super) async fn ask(&mut self) {
        if self.active.as_ref().is_some_and(|active| active.cancelled) {
            return;
        }
        for at in 0..self.open.len() {
            if let Put::NotYet = self.open[at].put {
                self.open[at].put = self.send_request(at).await;
                // Gas City holds a request where its user may never look, or leaves it unanswered.
                if self.host.is_gas_city() && self.open[at].is_sent() {
                    self.show_as_text(at).await;
                }
            }
            if !self.open[at].is_question() && matches!(self.open[at].put, Put::DueAsText) {
                self.ask_in_text(at).await;
            }
        }
        // A question as text ends the turn, which must not happen while the client is showing a request.
        if !self.open.iter().any(|open| open.is_sent() || open.awaits_a_prompt())
            && let Some(at) = self.open.iter().position(|open| matches!(open.put, Put::DueAsText))
        {
            self.ask_in_text(at).await;
            // The next prompt is the answer, and a client sends none while a turn is open.
            self.end(Ok(StopReason::EndTurn)).await;
        }
    }

    /// At the start of a turn: what holds the run up may have been withdrawn, or put before this prompt was.
    pub(super) async fn ask_again(&mut self) {
        for open in self.open.iter_mut().filter(|open| matches!(open.put, Put::AsText)) {
            open.put = Put::NotYet;
        }
        self.ask().await;
        if self.active.is_some() {
            self.renderer.show_open_calls().await;
        }
    }

    async fn send_request(&mut self, at: usize) -> Put {
        let request = &self.open[at].request;
        let (method, params) = if self.open[at].is_question() {
            let form = self.host.shows_forms.then(|| questions::form(&self.run, request, &self.wording(request)));
            let Some(form) = form.filter(|form| wire::encoded_bytes(form) <= MAX_FORM_BYTES) else {
                return Put::DueAsText;
            };
            self.show_body(at).await;
            ("elicitation/create", form)
        } else if self.host.answers_requests {
            let (call, preview) = approval_subject(&self.transcript, request);
            self.renderer.show_open_calls().await;
            (
                "session/request_permission",
                json!(tool_calls::permission(&self.host, &self.run, &call, &preview, request)),
            )
        } else {
            return Put::DueAsText;
        };
        self.renderer.sender.flush().await;
        let (id, reply) = self.peer.request(method, params).await;
        Put::Sent(id, reply)
    }

    /// The request's prompt, with the name of the child that it is from.
    fn wording(&self, request: &Interaction) -> String {
        let from = self.transcript.child_name(&request.run_id).map(|child| format!("From {child}: "));
        from.unwrap_or_default() + &request.prompt
    }

    async fn show_body(&mut self, at: usize) {
        let open = &mut self.open[at];
        let is_new = !std::mem::replace(&mut open.has_shown_body, true);
        let is_unseen = |body: &&str| !body.trim().is_empty() && self.transcript.last_reply() != *body;
        if let Some(body) = open.request.body.as_deref().filter(|body| is_new && is_unseen(body)) {
            self.renderer.sender.say(body).await;
        }
    }

    async fn ask_in_text(&mut self, at: usize) {
        self.open[at].put = Put::AsText;
        self.show_as_text(at).await;
    }

    async fn show_as_text(&mut self, at: usize) {
        self.show_body(at).await;
        let request = &self.open[at].request;
        let with_command = self.host.is_gas_city() || !self.host.answers_requests;
        let text = if self.open[at].is_question() {
            self.wording(request) + &questions::how_to_answer(request, with_command)
        } else {
            format!("Waiting for approval. {}\n{}", self.wording(request), request.respond_line())
        };
        self.renderer.sender.say(&text).await;
    }

    /// Takes back every request that the client is showing. They are put again at the next prompt.
    pub(super) async fn withdraw(&mut self) {
        for open in &mut self.open {
            if let Put::Sent(id, _) = open.put {
                open.put = Put::NotYet;
                self.peer.withdraw(id).await;
            }
        }
    }

    pub(super) async fn forget(&mut self, request: &RequestId) {
        if let Some(Put::Sent(id, _)) = self.position(request).map(|at| self.open.remove(at).put) {
            self.peer.withdraw(id).await;
        }
    }

    pub(super) async fn take_reply(&mut self, request: &RequestId, reply: Option<Value>) {
        let Some(at) = self.position(request) else { return };
        let read = if self.open[at].is_question() { questions::form_answer } else { tool_calls::answer };
        let is_settled = match reply.and_then(|reply| read(&self.open[at].request, reply)) {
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
            self.open[at].put = Put::DueAsText;
            self.ask().await;
        }
    }

    /// The question that a prompt which comes now can only be about.
    pub(super) fn question_in_view(&self) -> Option<RequestId> {
        let forms: Vec<_> = self.open.iter().filter(|open| open.is_question() && open.is_sent()).collect();
        let in_text = self.open.iter().find(|open| open.awaits_a_prompt());
        in_text.or(forms.first().copied().filter(|_| forms.len() == 1)).map(|open| open.request.id.clone())
    }

    /// Returns whether the question that the user `saw` was open, and `text` has now answered it.
    pub(super) async fn answer_question(&mut self, saw: Option<&RequestId>, text: &str) -> Result<bool, Error> {
        let Some((request, at)) = saw.and_then(|saw| Some((saw, self.position(saw)?))) else { return Ok(false) };
        let Some(answer) = questions::text_answer(&self.open[at].request, text) else { return Ok(false) };
        let has_answered = match self.respond(request, answer).await {
            Err(error) if error.code == ErrorCode::AlreadyAnswered => false,
            outcome => outcome.map(|()| true)?,
        };
        self.forget(request).await;
        Ok(has_answered)
    }

    /// For a replay, in which a question is shown when it is settled.
    pub(super) async fn recall_question(&mut self, request: &RequestId, settlement: &Settlement) {
        let Some(at) = self.position(request).filter(|at| self.open[*at].is_question()) else { return };
        self.show_body(at).await;
        let question = &self.open[at].request;
        let (asked, answer) = (self.wording(question), questions::answer_text(question, settlement));
        self.renderer.sender.say(&asked).await;
        self.renderer.sender.text(ChunkKind::User, &answer).await;
    }

    async fn respond(&mut self, request: &RequestId, answer: Answer) -> Result<(), Error> {
        self.client.call(Respond { key: None, request: request.to_string(), answer }).await.map(drop)
    }
}
