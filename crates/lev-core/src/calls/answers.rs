//! Requests to a person: how they are opened, answered and given up.
//!
//! Invariant: an answer that does not fit its request is an error, and leaves the request open.

use lev_protocol::text::revealed;
use lev_protocol::{
    Answer, CallPreview, CallResult, CallStatus, Error, ErrorCode, Interaction, InteractionKind, RequestId, Scope,
    Settlement,
};

use crate::run::phase::{PendingCall, Phase};
use crate::{Event, Need, Run, Step, Tick, ToolCall};

impl Run {
    /// A request with a fresh id. One that has no call is a checkpoint, or about trust or a host.
    pub(crate) fn new_request(
        &self,
        call: Option<&ToolCall>,
        kind: InteractionKind,
        prompt: String,
        preview: &CallPreview,
        tick: Tick,
    ) -> Interaction {
        let timeout_secs = self.settings().interaction_timeout_secs;
        Interaction {
            id: RequestId(format!("{:016x}", tick.random).into()),
            run_id: self.id().clone(),
            call: call.map_or(Interaction::NO_CALL, |call| call.id),
            kind,
            stage: self.stage_name().to_owned(),
            prompt,
            options: Vec::new(),
            body: None,
            optional: false,
            tool: call.map(|call| call.tool.clone()).unwrap_or_default(),
            arguments: call.map(ToolCall::arguments_value).unwrap_or_default(),
            preview: preview.clone(),
            grants: Vec::new(),
            outside: Vec::new(),
            caution: None,
            expires_at_ms: timeout_secs.map(|secs| tick.now_ms + i64::from(secs) * 1000),
        }
    }

    /// A request to approve a call, whichever agent makes it. `tool` is the name that the agent asked under.
    pub(crate) fn new_approval(
        &self,
        call: &ToolCall,
        tool: &str,
        preview: &CallPreview,
        caution: Option<String>,
        tick: Tick,
    ) -> Interaction {
        let reason = caution.as_ref().map(|caution| format!(" ({caution})")).unwrap_or_default();
        let prompt = format!("Allow {tool}{reason}: {}", revealed(&preview.title));
        let mut request = self.new_request(Some(call), InteractionKind::ToolApproval, prompt, preview, tick);
        request.caution = caution;
        request
    }

    /// The open requests. One about a host comes first, since it holds all else up, and the rest are oldest first.
    pub(crate) fn open_requests(&self) -> impl Iterator<Item = &Interaction> {
        let checkpoint = if let Phase::Checkpoint(request) = self.phase() { Some(&**request) } else { None };
        let of_calls = self.phase().pending().iter().filter_map(PendingCall::request);
        let about_host = self.permissions().hosts().request();
        about_host.into_iter().chain(checkpoint).chain(self.external().request()).chain(of_calls)
    }

    /// The first of the open requests.
    pub(crate) fn open_request(&self) -> Option<&Interaction> {
        self.open_requests().next()
    }

    /// Waits for the answer to the first open request, and gives it up at its deadline.
    pub(crate) fn await_answer(&self, tick: Tick) -> Step {
        let Some(request) = self.open_request() else { return Step::Wait };
        match request.expires_at_ms {
            None => Step::Wait,
            Some(at_ms) if at_ms > tick.now_ms => Step::Need(Need::Time { at_ms }),
            Some(_) => Step::Emit(self.expire(request)),
        }
    }

    fn expire(&self, request: &Interaction) -> Vec<Event> {
        let mut events = vec![Event::settled(request, Settlement::Expired, None)];
        if request.host().is_some() {
            return events;
        }
        if request.is_about_trust() {
            events.extend(self.skip_unanswered_setup(request));
            return events;
        }
        if request.is_checkpoint() {
            events.extend(self.expire_checkpoint());
            return events;
        }
        let result = if request.kind == InteractionKind::ClientTool {
            CallResult::new(CallStatus::OutcomeUnknown, "the client gave no result in time")
        } else {
            CallResult::failed("unanswered: no one replied in time, so nothing was done")
        };
        events.push(finish_call_of(request, result));
        events
    }

    pub(crate) fn take_answer(
        &self,
        key: Option<String>,
        request: &RequestId,
        answer: Answer,
        by: String,
    ) -> Result<Vec<Event>, Error> {
        let Some(request) = self.open_requests().find(|open| open.id == *request) else {
            return Err(Error::new(ErrorCode::AlreadyAnswered, format!("request {request} is no longer open")));
        };
        let consequences = self.consequences_of(request, &answer)?;
        let mut events = vec![Event::settled(request, Settlement::Answered { answer, by }, key)];
        events.extend(consequences);
        Ok(events)
    }

    /// The events that an answer causes besides the request's settlement.
    fn consequences_of(&self, request: &Interaction, answer: &Answer) -> Result<Vec<Event>, Error> {
        if let Answer::Approve { scope: Scope::Always } | Answer::Deny { scope: Scope::Always, .. } = answer {
            return saving(request, answer);
        }
        if request.is_checkpoint() {
            return self.answer_checkpoint(request, answer);
        }
        match result_of(request, answer)? {
            Some(result) if request.has_call() => Ok(vec![finish_call_of(request, result)]),
            Some(_) | None => Ok(Vec::new()),
        }
    }
}

/// The event that keeps an answer for later runs.
fn saving(request: &Interaction, answer: &Answer) -> Result<Vec<Event>, Error> {
    if !matches!(answer, Answer::Approve { .. }) {
        return Err(unfit_answer(request, "only an approval can be saved; `lev rules add --deny` keeps a denial"));
    }
    if !request.can_be_saved() {
        return Err(unfit_answer(request, "an approval of it covers nothing else, so there is nothing to save"));
    }
    Ok(vec![match request.host() {
        Some(host) => Event::HostSaved { host: host.clone() },
        None => Event::GrantsSaved { grants: request.grants.clone() },
    }])
}

fn finish_call_of(request: &Interaction, result: CallResult) -> Event {
    Event::CallFinished { call: request.call, tool: request.tool.clone(), result }
}

/// What the model is told of an answer, or `None` for an approval, after which the call itself gives the result.
pub(crate) fn result_of(request: &Interaction, answer: &Answer) -> Result<Option<CallResult>, Error> {
    let is_result = matches!(answer, Answer::Result { .. });
    let result = match request.kind {
        InteractionKind::ClientTool => of_client_tool(answer),
        _ if is_result => Err("it is not a call of a client's tool".into()),
        InteractionKind::ToolApproval => match answer {
            Answer::Approve { .. } => return Ok(None),
            Answer::Deny { feedback, .. } => Ok(declined_call(feedback.as_deref())),
            Answer::Choice { .. } | Answer::Text { .. } | Answer::Result { .. } => Err("it is an approval".into()),
        },
        InteractionKind::Confirm => of_confirmation(answer),
        InteractionKind::FreeText | InteractionKind::EditText => of_text(request, answer),
        InteractionKind::MultipleChoice => of_choice(&request.options, answer),
    };
    result.map(Some).map_err(|why| unfit_answer(request, &why))
}

fn unfit_answer(request: &Interaction, why: &str) -> Error {
    let error = Error::new(ErrorCode::BadArgument, format!("cannot answer request {} that way: {why}", request.id));
    error.with_hint(request.respond_line())
}

fn of_client_tool(answer: &Answer) -> Result<CallResult, String> {
    match answer {
        Answer::Result { text, is_error: true } => Ok(CallResult::failed(text)),
        Answer::Result { text, is_error: false } | Answer::Text { text } => Ok(CallResult::completed(text)),
        Answer::Deny { feedback, .. } => Ok(declined_call(feedback.as_deref())),
        Answer::Approve { .. } | Answer::Choice { .. } => Err("it takes a result".into()),
    }
}

fn of_confirmation(answer: &Answer) -> Result<CallResult, String> {
    let unfit = || "it takes a yes or a no".to_owned();
    match answer {
        Answer::Approve { .. } => Ok(CallResult::completed("yes")),
        Answer::Deny { feedback: None, .. } => Ok(CallResult::completed("no")),
        Answer::Deny { feedback: Some(feedback), .. } => {
            Ok(CallResult::completed(format!("not confirmed; the user said: {feedback}")))
        }
        Answer::Text { text } => match text.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(CallResult::completed("yes")),
            "n" | "no" => Ok(CallResult::completed("no")),
            _ => Err(unfit()),
        },
        Answer::Choice { .. } | Answer::Result { .. } => Err(unfit()),
    }
}

fn of_text(request: &Interaction, answer: &Answer) -> Result<CallResult, String> {
    match answer {
        Answer::Text { text } => Ok(CallResult::completed(text)),
        Answer::Deny { feedback, .. } => Ok(declined_question(feedback.as_deref())),
        Answer::Approve { .. } if request.kind == InteractionKind::EditText => {
            Ok(CallResult::completed(request.body.clone().unwrap_or_default()))
        }
        Answer::Approve { .. } if request.body.is_some() => Ok(CallResult::completed("the user approves")),
        Answer::Approve { .. } | Answer::Choice { .. } | Answer::Result { .. } => Err("it asks for text".into()),
    }
}

fn of_choice(options: &[String], answer: &Answer) -> Result<CallResult, String> {
    let chosen = match answer {
        Answer::Deny { feedback, .. } => return Ok(declined_question(feedback.as_deref())),
        Answer::Choice { index } => options.get(*index),
        Answer::Text { text } => options.iter().find(|option| is_same_option(option, text)),
        Answer::Approve { .. } | Answer::Result { .. } => None,
    };
    match chosen {
        Some(option) => Ok(CallResult::completed(option)),
        None => Err(format!("its options are numbered 0 to {}", options.len().saturating_sub(1))),
    }
}

/// Whether `text` names the option, in any case and with any blanks around it.
pub(crate) fn is_same_option(option: &str, text: &str) -> bool {
    option.trim().to_lowercase() == text.trim().to_lowercase()
}

/// What an agent is told of a call that the user has denied.
pub(crate) fn declined_call(feedback: Option<&str>) -> CallResult {
    denial("the user declined this call", feedback)
}

fn declined_question(feedback: Option<&str>) -> CallResult {
    denial("the user declined to answer", feedback)
}

fn denial(text: &str, feedback: Option<&str>) -> CallResult {
    match feedback {
        Some(feedback) => CallResult::new(CallStatus::Denied, format!("{text}: {feedback}")),
        None => CallResult::new(CallStatus::Denied, text),
    }
}
