//! Standard AG-UI. The client resends the whole history, so the work is to find what is new in it.

mod events;

use lev_protocol::{ClientTool, Prompt, Settlement};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shared;
use crate::approvals::{Decision, DecisionKind, approval_not_found};
use crate::callers::Caller;
use crate::extract::{self, Body};
use crate::messages::{self, ClientMessage, Role, Tool, add_paragraph, check_id, require_content};
use crate::refusal::{Code, Handled, Refusal, quoted};
use crate::session::{StreamStart, ThreadSession};
use crate::threads::ThreadOptions;

/// Each costs a request to the daemon.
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
#[serde(expecting = "struct Context")]
struct ContextEntry {
    description: String,
    value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[serde(expecting = "struct Resume")]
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
        let approved = match self.payload.as_ref().and_then(|it| it.approved) {
            _ if self.status == ResumeStatus::Cancelled => false,
            Some(approved) => approved,
            None => return Err(Refusal::bad("a resolved interrupt needs a `payload` with `approved`")),
        };
        let comment = self.payload.as_ref().and_then(|it| it.comment.clone());
        Ok(Decision { decision: if approved { DecisionKind::Approve } else { DecisionKind::Reject }, comment })
    }
}

impl RunAgentInput {
    /// What follows the agent's last message. All before it, the agent has seen.
    fn tail(&self) -> &[ClientMessage] {
        &self.messages[self.messages.iter().rposition(|it| it.role == Role::Assistant).map_or(0, |last| last + 1)..]
    }

    fn prompt<'a>(&self, message: impl IntoIterator<Item = &'a ClientMessage>) -> Result<Prompt, Refusal> {
        let mut prompt = require_content(messages::join(message)?)?;
        for ContextEntry { description, value } in self.context.iter().flatten() {
            add_paragraph(&mut prompt.text, &format!("<context>\n{description}: {value}\n</context>"));
        }
        Ok(prompt)
    }

    /// For a thread's first turn, which gets the history that the client brings along.
    fn first_prompt(&self) -> Result<Prompt, Refusal> {
        self.prompt(self.messages.iter().filter(|it| !matches!(it.role, Role::Activity | Role::Reasoning)))
    }
}

fn id_of(message: &ClientMessage) -> Result<&str, Refusal> {
    check_id(message.id.as_deref().ok_or_else(|| Refusal::bad("every message needs an `id`"))?)
}

pub async fn run(app: Shared, caller: Caller, Body(mut body): Body<Value>) -> Handled {
    let mut input = RunAgentInput::deserialize(&body).map_err(|error| extract::bad_body(&error))?;
    let tools = messages::client_tools(input.tools.take())?;
    let stream = app.streams.reserve()?;
    let inputs: Vec<_> = input.tail().iter().filter(|it| it.is_input()).collect();
    if inputs.len() > MAX_NEW_MESSAGES {
        return Err(Refusal::new(Code::TooLarge, format!("a run has a limit of {MAX_NEW_MESSAGES} new messages")));
    }
    inputs.iter().try_for_each(|it| id_of(it).map(drop))?;
    let mut session = if last_of_user(&inputs).is_none() {
        ThreadSession::find(&app, &caller, &input.thread_id).await?
    } else {
        input.prompt(inputs.iter().copied())?;
        let workdir = input.forwarded_props["workdir"].as_str().map(str::to_owned);
        ThreadSession::find_or_create(
            &app,
            &caller,
            &ThreadOptions { id: Some(input.thread_id.clone()), workdir, model: None },
        )
        .await?
    };
    session.thread.require_owner(&caller)?;
    match accept(&mut session, &input, &inputs, tools).await {
        Ok(mut accepted) => {
            let resumes_a_call = input.resume.is_some_and(|it| !it.is_empty())
                && body["messages"].as_array().is_some_and(|all| all.iter().any(|it| it["toolCalls"].is_array()));
            accepted.snapshot = resumes_a_call.then(|| body["messages"].take());
            Ok(stream.open(|sink| events::stream_turn(session, input.run_id, accepted, sink)))
        }
        Err(refusal) => {
            session.delete_if_unused().await;
            Err(refusal)
        }
    }
}

/// What a request turned out to hold.
#[derive(Default)]
struct AcceptedInput {
    /// Calls whose results the client has already.
    known_results: Vec<String>,
    /// Custom events, as name and value, for results and answers that came too late to be used.
    unused: Vec<(&'static str, Value)>,
    /// Its own messages, sent back so that the run's stream holds the call whose result comes first.
    snapshot: Option<Value>,
}

async fn accept(
    session: &mut ThreadSession,
    input: &RunAgentInput,
    inputs: &[&ClientMessage],
    tools: Vec<ClientTool>,
) -> Result<AcceptedInput, Refusal> {
    let mut accepted = AcceptedInput::default();
    let (mut results, mut decisions) = (Vec::new(), Vec::<(&str, Decision)>::new());
    let mut settled = None;
    for (call, answer) in messages::results(input.tail())? {
        accepted.known_results.push(call.to_owned());
        let Some(request) = session.history.client_call(call) else { continue };
        match &request.settled {
            None => results.push((request.interaction.id.clone(), answer)),
            Some(how) => {
                // The message stays in the client's history, so a refusal would block the thread for good.
                if !matches!(how, Settlement::Answered { .. }) {
                    accepted.unused.push(("lev.tool_call_expired", json!({"toolCallId": call})));
                }
                settled = Some(request.interaction.id.clone());
            }
        }
    }
    for resume in input.resume.iter().flatten() {
        let (id, decision) = (resume.interrupt_id.as_str(), resume.decision()?);
        let request = session.history.request(id).ok_or_else(|| approval_not_found(id))?;
        // A client cannot go on until it has answered, so an answer that comes second is no error.
        if request.settled.is_some() {
            settled = Some(request.interaction.id.clone());
            accepted
                .unused
                .push(("lev.already_settled", json!({"interruptId": id, "approval": session.approval(request)})));
        } else if decisions.iter().any(|(earlier, _)| *earlier == id) {
            return Err(Refusal::bad(format!("there are two answers to the interrupt {}; send one", quoted(id))));
        } else {
            session.check_decision(id, decision.decision)?;
            decisions.push((id, decision));
        }
    }
    let new = new_inputs(session, inputs).await?;
    let id = last_of_user(new).map(id_of).transpose()?;
    if !results.is_empty() || !decisions.is_empty() {
        if id.is_some() {
            session.steer(id, input.prompt(new.iter().copied())?).await?;
        }
        for (request, answer) in results {
            session.respond(&request, answer).await?;
        }
        for (id, decision) in decisions {
            session.decide(id, decision).await?;
        }
    } else if id.is_some() {
        let is_first = session.history.turns.is_empty();
        let prompt = if is_first { input.first_prompt()? } else { input.prompt(new.iter().copied())? };
        session.start_turn(id, prompt, tools).await?;
    } else if let Some(request) = settled {
        session.start_at(StreamStart::Settled(request)).await?;
    } else if let Some(turn) = session.history.turns.last().filter(|_| last_of_user(inputs).is_some()) {
        // The client has no reply to its last message, so it lost the stream.
        session.start_at(StreamStart::Message(turn.message)).await?;
    }
    Ok(accepted)
}

/// Messages that arrive together are stored as one, under its id. Clients resend a system message under one id in
/// every run, so that says nothing of what is new.
fn last_of_user<'a>(inputs: &[&'a ClientMessage]) -> Option<&'a ClientMessage> {
    inputs.iter().rfind(|it| it.role == Role::User).copied()
}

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
