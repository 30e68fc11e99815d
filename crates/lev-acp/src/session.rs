//! One session: its prompts, in order, and the requests of its run.
//!
//! Invariant: each prompt gets one reply, after the last update of its turn.

use std::collections::{HashSet, VecDeque};

use agent_client_protocol_schema::v1::{self as acp, StopReason};
use lev_client::{Client, Follower, Turn, Update};
use lev_protocol::{
    Answer, Cancel, Cursor, EndReason, Env, Error, ErrorCode, EventKind, Interaction, InteractionKind, Message,
    MessageId, Prompt, Respond, Resume, RunId, RunStatus, Subscribe, Waiting,
};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::bridge::Host;
use crate::tool_calls;
use crate::transcript::Transcript;
use crate::wire::{self, INTERNAL_ERROR, Peer};

/// Prompts that may wait behind the current turn. More are refused.
const MAX_WAITING_PROMPTS: usize = 100;

pub(crate) enum Command {
    Prompt { id: Value, prompt: Prompt },
    Cancel,
}

/// The prompt whose turn is under way.
struct Active {
    id: Value,
    turn: Turn,
    cancelled: bool,
}

pub(crate) struct Session {
    run: RunId,
    client: Client,
    host: Host,
    peer: Peer,
    transcript: Transcript,
    follower: Option<Follower>,
    cursor: Cursor,
    active: Option<Active>,
    waiting: VecDeque<(Value, Prompt)>,
    /// Messages that the client sent itself, and so is not shown.
    own_messages: HashSet<MessageId>,
    open: Option<Box<Interaction>>,
    /// The permission request that the client is showing.
    asked: Option<(i64, oneshot::Receiver<Option<Value>>)>,
    /// Each is shown once, at the start of a turn.
    warnings: Vec<(String, bool)>,
}

/// Never completes when there is nothing to wait for.
async fn maybe<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

impl Session {
    pub fn new(run: RunId, client: Client, host: Host, peer: Peer, warnings: Vec<String>) -> Self {
        Self {
            transcript: Transcript::new(run.clone(), peer.clone()),
            run,
            client,
            host,
            peer,
            follower: None,
            cursor: Cursor::default(),
            active: None,
            waiting: VecDeque::new(),
            own_messages: HashSet::new(),
            open: None,
            asked: None,
            warnings: warnings.into_iter().map(|warning| (warning, false)).collect(),
        }
    }

    pub async fn serve(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        loop {
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(Command::Prompt { id, .. }) if self.waiting.len() >= MAX_WAITING_PROMPTS => {
                        let message = format!("{MAX_WAITING_PROMPTS} prompts are waiting, which is the limit");
                        self.peer.reply(id, Err::<(), _>(wire::error(INTERNAL_ERROR, &message))).await;
                    }
                    Some(Command::Prompt { id, prompt }) => self.waiting.push_back((id, prompt)),
                    Some(Command::Cancel) => self.cancel().await,
                    None => return,
                },
                reply = maybe(self.asked.as_mut().map(|(_, reply)| reply)) => self.take_permission(reply.ok().flatten()).await,
                update = maybe(self.follower.as_mut().map(Follower::next)) => self.take_update(update).await,
            }
            while self.active.is_none()
                && let Some((id, prompt)) = self.waiting.pop_front()
            {
                match self.begin(prompt).await {
                    Ok(turn) => self.active = Some(Active { id, turn, cancelled: false }),
                    Err(error) => self.peer.reply(id, Err::<(), _>(wire::from_lev(&error))).await,
                }
            }
        }
    }

    async fn begin(&mut self, prompt: Prompt) -> Result<Turn, Error> {
        let run = self.run.to_string();
        if self.follower.is_none() {
            let request = Subscribe { since: Some(self.cursor.clone()), run: Some(run.clone()), tree: false };
            self.follower = Some(Follower::start(&self.host.link, request).await?);
        }
        if let Some(question) = self.open.take_if(|open| open.kind != InteractionKind::ToolApproval) {
            match self.respond(&question, reply_to(&question, &prompt.text)).await {
                // It was answered elsewhere, so this is an ordinary message after all.
                Err(error) if error.code == ErrorCode::AlreadyAnswered => {}
                outcome => return outcome.map(|()| Turn::under_way()).inspect_err(|_| self.open = Some(question)),
            }
        }
        let Prompt { text, images } = prompt;
        let queued =
            self.client.call(Message { key: None, run: run.clone(), text, images, env: Env::capture() }).await?;
        self.own_messages.insert(queued.message);
        if queued.status == RunStatus::Paused {
            // Someone else may have been quicker, which is as good.
            let _ = self.client.call(Resume { run, env: Some(Env::capture()) }).await;
        }
        self.warn(queued.warnings).await;
        Ok(Turn::of(queued.message))
    }

    async fn warn(&mut self, new: Vec<String>) {
        for warning in new {
            if !self.warnings.iter().any(|(known, _)| *known == warning) {
                self.warnings.push((warning, false));
            }
        }
        for (warning, shown) in self.warnings.iter_mut().filter(|(_, shown)| !shown) {
            *shown = true;
            self.transcript.say(&format!("Warning: {warning}")).await;
        }
    }

    async fn cancel(&mut self) {
        let Some(active) = &mut self.active else { return };
        active.cancelled = true;
        for (id, _) in std::mem::take(&mut self.waiting) {
            self.peer.reply(id, Ok(acp::PromptResponse::new(StopReason::Cancelled))).await;
        }
        if let Err(error) = self.client.call(Cancel { run: self.run.to_string() }).await {
            self.transcript.say(&format!("The run could not be cancelled: {}", error.sentence())).await;
            self.follower = None;
            self.end(Err(error.sentence())).await;
        }
    }

    async fn end(&mut self, outcome: Result<StopReason, String>) {
        let Some(Active { id, cancelled, .. }) = self.active.take() else { return };
        self.transcript.fail_open_calls(outcome.as_ref().err().map_or("the turn has ended", String::as_str)).await;
        let outcome = if cancelled { Ok(StopReason::Cancelled) } else { outcome };
        self.peer
            .reply(id, outcome.map(acp::PromptResponse::new).map_err(|why| wire::error(INTERNAL_ERROR, &why)))
            .await;
    }

    async fn take_update(&mut self, update: Result<Update, Error>) {
        let event = match update {
            Ok(Update::Event(event, _)) => event,
            Ok(Update::CaughtUp(_)) => return,
            Err(error) => {
                self.follower = None;
                return self.end(Err(error.sentence())).await;
            }
        };
        self.cursor = event.cursor.clone().unwrap_or(self.cursor.clone());
        self.transcript.show(&event.kind).await;
        let ends = self.active.as_mut().is_some_and(|active| active.turn.ends_with(&event.kind));
        let is_our_turn = self.active.as_ref().is_some_and(|active| active.turn.has_begun());
        match event.kind {
            EventKind::MessageQueued { message, prompt } if !self.own_messages.remove(&message) => {
                self.transcript.echo(&prompt.text).await
            }
            EventKind::InteractionOpened { request } => self.ask(request, is_our_turn).await,
            EventKind::InteractionSettled { .. } => {
                self.open = None;
                if let Some((id, _)) = self.asked.take() {
                    self.peer.withdraw(id).await;
                }
            }
            EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } if is_our_turn => match waiting_on {
                Some(Waiting { detail: Some(problem), .. }) => {
                    self.end(Err(format!("{problem}; the next prompt tries again"))).await
                }
                _ => self.transcript.say(&format!("The run is paused. `lev resume {}` lets it go on.", self.run)).await,
            },
            EventKind::Completed { reason, error, .. } if ends => self.end(stop_reason(reason, error)).await,
            _ => {}
        }
    }

    async fn ask(&mut self, request: Box<Interaction>, is_our_turn: bool) {
        if request.kind != InteractionKind::ToolApproval {
            let options = request.options.iter().zip(1..).map(|(option, number)| format!("\n{number}. {option}"));
            self.transcript.say(&format!("{}{}", request.prompt, options.collect::<String>())).await;
            // The next prompt is the answer, and a client sends none while a turn is open.
            if is_our_turn && self.active.as_ref().is_some_and(|active| !active.cancelled) {
                self.end(Ok(StopReason::EndTurn)).await;
            }
        } else if self.host.answers_requests {
            self.asked = Some(self.peer.request("session/request_permission", tool_calls::permission(&request)).await);
        } else {
            self.say_how_to_answer(&request).await;
        }
        self.open = Some(request);
    }

    async fn say_how_to_answer(&self, request: &Interaction) {
        self.transcript.say(&format!("Waiting for approval. {}\n{}", request.prompt, request.respond_line())).await;
    }

    async fn take_permission(&mut self, reply: Option<Value>) {
        self.asked = None;
        let Some(request) = self.open.clone() else { return };
        let outcome = match reply.and_then(|reply| tool_calls::answer(&request, reply)) {
            Some(answer) => self.respond(&request, answer).await,
            None if self.active.as_ref().is_some_and(|active| active.cancelled) => return,
            None => return self.say_how_to_answer(&request).await,
        };
        if let Err(error) = outcome {
            self.transcript.say(&error.sentence()).await;
        }
    }

    async fn respond(&mut self, request: &Interaction, answer: Answer) -> Result<(), Error> {
        self.client.call(Respond { key: None, request: request.id.to_string(), answer }).await.map(drop)
    }
}

/// Text that picks no option still reaches the model, as the reason for not picking one.
fn reply_to(question: &Interaction, text: &str) -> Answer {
    let said = text.trim().trim_end_matches(['.', '!']).to_lowercase();
    let named = question.options.iter().position(|option| option.to_lowercase() == said);
    let numbered = said
        .parse::<usize>()
        .ok()
        .and_then(|number| number.checked_sub(1))
        .filter(|index| *index < question.options.len());
    match (question.kind, named.or(numbered)) {
        (InteractionKind::MultipleChoice, Some(index)) => Answer::Choice { index },
        (InteractionKind::Confirm, _) if matches!(&*said, "y" | "yes" | "n" | "no") => Answer::Text { text: said },
        (InteractionKind::FreeText, _) => Answer::Text { text: text.into() },
        (InteractionKind::MultipleChoice | InteractionKind::Confirm | InteractionKind::ToolApproval, _) => {
            Answer::Deny { feedback: Some(text.into()) }
        }
    }
}

fn stop_reason(reason: EndReason, error: Option<String>) -> Result<StopReason, String> {
    match reason {
        EndReason::Done => Ok(StopReason::EndTurn),
        EndReason::MaxIterations => Ok(StopReason::MaxTurnRequests),
        EndReason::MaxTokens => Ok(StopReason::MaxTokens),
        EndReason::Refusal => Ok(StopReason::Refusal),
        EndReason::Cancelled => Ok(StopReason::Cancelled),
        EndReason::Failed => Err(error.unwrap_or_else(|| "the run failed".into())),
    }
}
