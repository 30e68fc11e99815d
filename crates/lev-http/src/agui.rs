//! Serves standard AG-UI. The client resends the whole history, so the work is to find what is new in it.

mod events;

use lev_protocol::{Answer, ClientTool, Prompt, RequestId, Settlement};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Shared;
use crate::approvals::{Decision, DecisionKind, approval_not_found};
use crate::callers::Caller;
use crate::extract::{self, Body};
use crate::json::read_object;
use crate::messages::{self, ClientMessage, Role, ThreadMetadata, Tool, add_paragraph, check_id, require_content};
use crate::refusal::{Code, Handled, Refusal, quoted};
use crate::session::{StreamStart, ThreadSession};
use crate::threads::ThreadOptions;

/// The most new messages that one run may bring. Each costs a request to the daemon.
const MAX_NEW_MESSAGES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunAgentInput {
    thread_id: String,
    run_id: String,
    /// The whole history.
    messages: Vec<ClientMessage>,
    tools: Option<Vec<Tool>>,
    context: Option<Vec<ContextEntry>>,
    /// Its `workdir` is a folder inside the server's `--workdir`, for a new thread.
    #[serde(default)]
    forwarded_props: Value,
    resume: Option<Vec<ResumeEntry>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with `description` and `value`")]
struct ContextEntry {
    description: String,
    value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[serde(expecting = "an object that resumes an interrupt")]
struct ResumeEntry {
    interrupt_id: String,
    status: ResumeStatus,
    payload: Option<Payload>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ResumeStatus {
    Resolved,
    Cancelled,
}

#[derive(Deserialize, JsonSchema)]
struct Payload {
    /// Needed unless the interrupt is cancelled.
    approved: Option<bool>,
    /// The reason for a rejection, or the answer to a question.
    comment: Option<String>,
}

impl ResumeEntry {
    fn decision(&self) -> Result<Decision, Refusal> {
        let payload = self.payload.as_ref();
        let decision = match (&self.status, payload.and_then(|it| it.approved)) {
            (ResumeStatus::Cancelled, _) | (ResumeStatus::Resolved, Some(false)) => DecisionKind::Reject,
            (ResumeStatus::Resolved, Some(true)) => DecisionKind::Approve,
            (ResumeStatus::Resolved, None) => {
                return Err(Refusal::bad("a resolved interrupt needs a `payload` with `approved`"));
            }
        };
        Ok(Decision { decision, comment: payload.and_then(|it| it.comment.clone()) })
    }
}

impl RunAgentInput {
    /// The messages that follow the agent's last one. The agent has seen all before them.
    fn tail(&self) -> &[ClientMessage] {
        match self.messages.iter().rposition(|it| it.role == Role::Assistant) {
            Some(last) => &self.messages[last + 1..],
            None => &self.messages,
        }
    }

    fn prompt<'a>(&self, messages: impl IntoIterator<Item = &'a ClientMessage>) -> Result<Prompt, Refusal> {
        let mut prompt = require_content(messages::join(messages)?)?;
        for ContextEntry { description, value } in self.context.iter().flatten() {
            add_paragraph(&mut prompt.text, &format!("<context>\n{description}: {value}\n</context>"));
        }
        Ok(prompt)
    }

    /// The prompt of a thread's first turn, which includes the history that the client brings along.
    fn first_prompt(&self) -> Result<Prompt, Refusal> {
        self.prompt(self.messages.iter().filter(|it| !matches!(it.role, Role::Activity | Role::Reasoning)))
    }
}

fn id_of(message: &ClientMessage) -> Result<&str, Refusal> {
    let id = message.id.as_deref().ok_or_else(|| Refusal::bad("every message needs an `id`"))?;
    check_id(id)
}

pub async fn run(app: Shared, caller: Caller, Body(mut body): Body<Value>) -> Handled {
    let mut input = RunAgentInput::deserialize(&body).map_err(|error| extract::bad_body(&error))?;
    let tools = messages::client_tools(input.tools.take())?;
    let stream = app.streams.reserve()?;
    let inputs: Vec<_> = input.tail().iter().filter(|it| it.is_input()).collect();
    if inputs.len() > MAX_NEW_MESSAGES {
        return Err(Refusal::new(Code::TooLarge, format!("a run has a limit of {MAX_NEW_MESSAGES} new messages")));
    }
    for message in &inputs {
        id_of(message)?;
    }
    let mut session = open_session(&app, &caller, &input, &inputs).await?;
    session.thread.require_owner(&caller)?;
    let mut accepted = match accept(&mut session, &input, &inputs, tools).await {
        Ok(accepted) => accepted,
        Err(refusal) => {
            session.delete_if_unused().await;
            return Err(refusal);
        }
    };
    let is_resuming = input.resume.is_some_and(|entries| !entries.is_empty());
    if is_resuming
        && let Some(messages) = body.get_mut("messages")
        && has_tool_calls(messages)
    {
        accepted.snapshot = Some(messages.take());
    }
    Ok(stream.open(|sink| events::stream_turn(session, input.run_id, accepted, sink)))
}

/// An assistant's message that lists its calls.
#[derive(Deserialize)]
struct MessageWithCalls {
    #[serde(rename = "toolCalls")]
    _tool_calls: Vec<IgnoredAny>,
}

fn has_tool_calls(messages: &Value) -> bool {
    let Some(messages) = messages.as_array() else { return false };
    messages.iter().any(|message| read_object::<MessageWithCalls>(message).is_some())
}

/// Opens the run's thread. Only a message from the user can create one.
async fn open_session(
    app: &Shared,
    caller: &Caller,
    input: &RunAgentInput,
    inputs: &[&ClientMessage],
) -> Result<ThreadSession, Refusal> {
    if last_of_user(inputs).is_none() {
        return ThreadSession::find(app, caller, &input.thread_id).await;
    }
    // Messages that make no prompt are refused before a thread is created for them.
    input.prompt(inputs.iter().copied())?;
    let workdir = read_object::<ThreadMetadata>(&input.forwarded_props).and_then(|metadata| metadata.workdir);
    let options = ThreadOptions { id: Some(input.thread_id.clone()), workdir, model: None };
    ThreadSession::find_or_create(app, caller, &options).await
}

/// What the stream needs to know about a request that was accepted.
#[derive(Default)]
struct AcceptedInput {
    /// The calls whose results the client already has.
    known_results: Vec<String>,
    /// Custom events, as name and value, for results and answers that came too late to be used.
    unused: Vec<(&'static str, Value)>,
    /// The client's own messages, sent back so that the run's stream holds the call whose result comes first.
    snapshot: Option<Value>,
}

/// The tool results and decisions of a request, checked and not yet sent to the daemon.
#[derive(Default)]
struct Answers<'a> {
    results: Vec<(RequestId, Answer)>,
    decisions: Vec<(&'a str, Decision)>,
    /// The last request that the client answered although it was already settled.
    last_settled: Option<RequestId>,
}

impl<'a> Answers<'a> {
    fn is_empty(&self) -> bool {
        self.results.is_empty() && self.decisions.is_empty()
    }

    fn add_results(
        &mut self,
        session: &ThreadSession,
        input: &RunAgentInput,
        accepted: &mut AcceptedInput,
    ) -> Result<(), Refusal> {
        for (call, answer) in messages::results(input.tail())? {
            accepted.known_results.push(call.to_owned());
            let Some(request) = session.history.client_call(call) else { continue };
            let Some(settlement) = &request.settled else {
                self.results.push((request.interaction.id.clone(), answer));
                continue;
            };
            // The message stays in the client's history, so a refusal would block the thread for good.
            if !matches!(settlement, Settlement::Answered { .. }) {
                accepted.unused.push(("lev.tool_call_expired", json!({"toolCallId": call})));
            }
            self.last_settled = Some(request.interaction.id.clone());
        }
        Ok(())
    }

    fn add_decisions(
        &mut self,
        session: &ThreadSession,
        input: &'a RunAgentInput,
        accepted: &mut AcceptedInput,
    ) -> Result<(), Refusal> {
        for resume in input.resume.iter().flatten() {
            let id = resume.interrupt_id.as_str();
            let decision = resume.decision()?;
            let request = session.history.request(id).ok_or_else(|| approval_not_found(id))?;
            // A client cannot go on until it has answered, so an answer that comes second is no error.
            if request.settled.is_some() {
                self.last_settled = Some(request.interaction.id.clone());
                let value = json!({"interruptId": id, "approval": session.approval(request)});
                accepted.unused.push(("lev.already_settled", value));
                continue;
            }
            if self.decisions.iter().any(|(earlier, _)| *earlier == id) {
                return Err(Refusal::bad(format!("there are two answers to the interrupt {}; send one", quoted(id))));
            }
            session.check_decision(id, decision.decision)?;
            self.decisions.push((id, decision));
        }
        Ok(())
    }

    async fn send(self, session: &mut ThreadSession) -> Result<(), Refusal> {
        for (request, answer) in self.results {
            session.respond(&request, answer).await?;
        }
        for (id, decision) in self.decisions {
            session.decide(id, decision).await?;
        }
        Ok(())
    }
}

/// Passes on to the thread what is new in a request, and sets where the stream starts.
async fn accept(
    session: &mut ThreadSession,
    input: &RunAgentInput,
    inputs: &[&ClientMessage],
    tools: Vec<ClientTool>,
) -> Result<AcceptedInput, Refusal> {
    let mut accepted = AcceptedInput::default();
    let mut answers = Answers::default();
    answers.add_results(session, input, &mut accepted)?;
    answers.add_decisions(session, input, &mut accepted)?;
    let new = new_inputs(session, inputs).await?;
    let id = last_of_user(new).map(id_of).transpose()?;
    if !answers.is_empty() {
        if id.is_some() {
            session.steer(id, input.prompt(new.iter().copied())?).await?;
        }
        answers.send(session).await?;
    } else if id.is_some() {
        let is_first = session.history.turns.is_empty();
        let prompt = if is_first { input.first_prompt()? } else { input.prompt(new.iter().copied())? };
        session.start_turn(id, prompt, tools).await?;
    } else if let Some(request) = answers.last_settled {
        session.start_at(StreamStart::Settled(request)).await?;
    } else if last_of_user(inputs).is_some()
        && let Some(turn) = session.history.turns.last()
    {
        // The client has no reply to its last message, so it lost the stream.
        session.start_at(StreamStart::Message(turn.message)).await?;
    }
    Ok(accepted)
}

/// The user's last message. Messages that arrive together are stored as one, under its id. Clients resend a system
/// message under one id in every run, so that id says nothing of what is new.
fn last_of_user<'a>(inputs: &[&'a ClientMessage]) -> Option<&'a ClientMessage> {
    inputs.iter().rfind(|it| it.role == Role::User).copied()
}

/// The inputs that follow the last one that the thread has already stored.
async fn new_inputs<'a, 'b>(
    session: &mut ThreadSession,
    inputs: &'a [&'b ClientMessage],
) -> Result<&'a [&'b ClientMessage], Refusal> {
    if !session.history.turns.is_empty() {
        for (position, message) in inputs.iter().enumerate().rev() {
            if message.role == Role::User && session.has_message(id_of(message)?).await? {
                return Ok(&inputs[position + 1..]);
            }
        }
    }
    Ok(inputs)
}
