//! Standard AG-UI. The client resends the whole history, so the work is to find what is new in it.

mod events;

use lev_protocol::{Answer, ClientTool, Prompt, RequestId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::approvals::{Decision, Verdict, approval_not_found};
use crate::callers::Caller;
use crate::extract::{self, Body};
use crate::messages::{self, Role, Said, Tool, add_paragraph, check_id, require_words};
use crate::refusal::{Code, Handled, Refusal};
use crate::session::{Session, Start};
use crate::threads::Wishes;
use crate::{Shared, sse};

/// Each costs a request to the daemon.
const MAX_NEW_MESSAGES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunAgentInput {
    thread_id: String,
    run_id: String,
    /// The whole history.
    messages: Vec<Said>,
    tools: Option<Vec<Tool>>,
    context: Option<Vec<Context>>,
    /// Its `workdir` is a folder inside the server's `--workdir`, for a new thread.
    #[serde(default)]
    forwarded_props: Value,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize, JsonSchema)]
struct Context {
    description: String,
    value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resume {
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
    approved: bool,
    /// The reason for a rejection, or the answer to a question.
    comment: Option<String>,
}

impl Resume {
    fn decision(&self) -> Result<Decision, Refusal> {
        let approved = match &self.payload {
            _ if self.status == ResumeStatus::Cancelled => false,
            Some(payload) => payload.approved,
            None => return Err(Refusal::bad("a resolved interrupt needs a `payload` with `approved`")),
        };
        let comment = self.payload.as_ref().and_then(|it| it.comment.clone());
        Ok(Decision { decision: if approved { Verdict::Approve } else { Verdict::Reject }, comment })
    }
}

impl RunAgentInput {
    /// What follows the agent's last message. All before it, the agent has seen.
    fn tail(&self) -> &[Said] {
        &self.messages[self.messages.iter().rposition(|it| it.role == Role::Assistant).map_or(0, |last| last + 1)..]
    }

    fn prompt<'a>(&self, said: impl IntoIterator<Item = &'a Said>) -> Result<Prompt, Refusal> {
        let mut prompt = require_words(messages::join(said)?)?;
        for Context { description, value } in self.context.iter().flatten() {
            add_paragraph(&mut prompt.text, &format!("<context>\n{description}: {value}\n</context>"));
        }
        Ok(prompt)
    }

    /// For a thread's first turn, which gets the history that the client brings along.
    fn opening(&self) -> Result<Prompt, Refusal> {
        self.prompt(self.messages.iter().filter(|it| !matches!(it.role, Role::Activity | Role::Reasoning)))
    }
}

fn id_of(said: &Said) -> Result<&str, Refusal> {
    check_id(said.id.as_deref().ok_or_else(|| Refusal::bad("every message needs an `id`"))?)
}

pub async fn run(app: Shared, caller: Caller, Body(mut body): Body<Value>) -> Handled {
    let mut input = RunAgentInput::deserialize(&body).map_err(|error| extract::unfit_body(&error))?;
    let tools = messages::client_tools(input.tools.take());
    let inputs: Vec<_> = input.tail().iter().filter(|it| it.is_input()).collect();
    if inputs.len() > MAX_NEW_MESSAGES {
        return Err(Refusal::new(Code::TooLarge, format!("a run has a limit of {MAX_NEW_MESSAGES} new messages")));
    }
    inputs.iter().try_for_each(|it| id_of(it).map(drop))?;
    let mut session = if inputs.is_empty() {
        Session::find(&app, &caller, &input.thread_id).await?
    } else {
        input.prompt(inputs.iter().copied())?;
        let workdir = input.forwarded_props["workdir"].as_str().map(str::to_owned);
        Session::find_or_make(&app, &caller, &Wishes { id: Some(input.thread_id.clone()), workdir, model: None })
            .await?
    };
    session.thread.require_owner(&caller)?;
    match take(&mut session, &input, &inputs, tools).await {
        Ok(mut taken) => {
            let resumes_a_call = input.resume.is_some_and(|it| !it.is_empty())
                && body["messages"].as_array().is_some_and(|all| all.iter().any(|it| it["toolCalls"].is_array()));
            taken.snapshot = resumes_a_call.then(|| body["messages"].take());
            Ok(sse::stream(&app, |sink| events::tell(session, input.run_id, taken, sink)))
        }
        Err(refusal) => {
            session.undo().await;
            Err(refusal)
        }
    }
}

/// What a request turned out to hold.
#[derive(Default)]
struct Taken {
    /// Calls whose results the client has already.
    known_results: Vec<String>,
    /// Interrupts that it answered after someone else had.
    overtaken: Vec<Value>,
    /// Its own messages, sent back so that the run's stream holds the call whose result comes first.
    snapshot: Option<Value>,
}

async fn take(
    session: &mut Session,
    input: &RunAgentInput,
    inputs: &[&Said],
    tools: Vec<ClientTool>,
) -> Result<Taken, Refusal> {
    let mut taken = Taken::default();
    let (mut results, mut decisions) = (Vec::<(RequestId, Answer)>::new(), Vec::new());
    let mut settled = None;
    for said in input.tail().iter().filter(|it| it.role == Role::Tool) {
        let (call, answer) = said.result()?;
        taken.known_results.push(call.to_owned());
        match session.history.client_call(call) {
            Some(request) if request.settled.is_none() => results.push((request.asked.id.clone(), answer)),
            Some(request) => settled = Some(request.asked.id.clone()),
            None => {}
        }
    }
    for resume in input.resume.iter().flatten() {
        let (id, decision) = (resume.interrupt_id.as_str(), resume.decision()?);
        let request = session.history.request(id).ok_or_else(|| approval_not_found(id))?;
        // A client cannot go on until it has answered, so an answer that comes second is no error.
        if request.settled.is_some() {
            settled = Some(request.asked.id.clone());
            taken.overtaken.push(json!({"interruptId": id, "approval": session.approval(request)}));
        } else {
            session.check_decision(id, decision.decision)?;
            decisions.push((id, decision));
        }
    }
    let new = new_inputs(session, inputs).await?;
    let id = new.last().map(|it| id_of(it)).transpose()?;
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
        let prompt = if is_first { input.opening()? } else { input.prompt(new.iter().copied())? };
        session.start_turn(id, prompt, tools).await?;
    } else if let Some(request) = settled {
        session.start_at(Start::Settled(request)).await?;
    } else if let Some(turn) = session.history.turns.last().filter(|_| !inputs.is_empty()) {
        // The client has no reply to its last message, so it lost the stream.
        session.start_at(Start::Message(turn.message)).await?;
    }
    Ok(taken)
}

/// Messages that arrive together are stored as one, under the id of the last.
async fn new_inputs<'a, 'b>(session: &mut Session, inputs: &'a [&'b Said]) -> Result<&'a [&'b Said], Refusal> {
    if !session.history.turns.is_empty() {
        for (position, said) in inputs.iter().enumerate().rev() {
            if session.has_message(id_of(said)?).await? {
                return Ok(&inputs[position + 1..]);
            }
        }
    }
    Ok(inputs)
}
