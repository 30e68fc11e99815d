//! Requests to a person: how they are opened, answered and given up.
//!
//! Invariant: an answer that does not fit its request is an error, and leaves the request open.

use lev_protocol::{
    Answer, CallPreview, CallResult, CallStatus, Error, ErrorCode, Interaction, InteractionKind, RequestId, Settlement,
};

use crate::run::Progress;
use crate::{Event, Need, Run, Step, Tick, ToolCall};

impl Event {
    pub(crate) fn settled(request: &Interaction, settlement: Settlement, key: Option<String>) -> Self {
        Self::RequestSettled { request: request.id.clone(), call: request.call, settlement, key }
    }

    fn answered(request: &Interaction, result: CallResult) -> Self {
        Self::CallFinished { call: request.call, tool: request.tool.clone(), result }
    }
}

impl Run {
    /// Without a call it is a checkpoint, or about trust.
    pub(crate) fn request(
        &self,
        call: Option<&ToolCall>,
        kind: InteractionKind,
        prompt: String,
        shown: &CallPreview,
        tick: Tick,
    ) -> Interaction {
        let timeout_secs = self.turn.settings.interaction_timeout_secs;
        Interaction {
            id: RequestId(format!("{:016x}", tick.random).into()),
            run_id: self.id.clone(),
            call: call.map_or(Interaction::NO_CALL, |call| call.id),
            kind,
            stage: self.stage_name().to_owned(),
            prompt,
            options: Vec::new(),
            body: None,
            optional: false,
            tool: call.map(|call| call.tool.clone()).unwrap_or_default(),
            arguments: call.map(ToolCall::arguments_value).unwrap_or_default(),
            preview: shown.clone(),
            grants: Vec::new(),
            outside: Vec::new(),
            caution: None,
            expires_at_ms: timeout_secs.map(|secs| tick.now_ms + i64::from(secs) * 1000),
        }
    }

    /// There is more than one only while a client has several of its calls.
    pub(crate) fn open_requests(&self) -> impl Iterator<Item = &Interaction> {
        let of_calls = self.pending().iter().filter_map(|pending| match &pending.progress {
            Progress::Asking(request) => Some(&**request),
            Progress::Unreviewed | Progress::Cleared | Progress::Started => None,
        });
        self.open_request().into_iter().chain(of_calls.skip(1))
    }

    pub(crate) fn await_answer(&self, tick: Tick) -> Step {
        let Some((request, at_ms)) = self.open_request().and_then(|it| Some((it, it.expires_at_ms?))) else {
            return Step::Wait;
        };
        if at_ms > tick.now_ms {
            return Step::Need(Need::Time { at_ms });
        }
        let result = match request.kind {
            InteractionKind::ClientTool => {
                CallResult::new(CallStatus::OutcomeUnknown, "the client gave no result in time")
            }
            _ => CallResult::failed("unanswered: no one replied in time, so nothing was done"),
        };
        let rest = if request.is_about_trust() {
            Vec::new()
        } else if request.is_checkpoint() {
            self.expire_checkpoint()
        } else {
            vec![Event::answered(request, result)]
        };
        Step::Emit([vec![Event::settled(request, Settlement::Expired, None)], rest].concat())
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
        let rest = if request.is_about_trust() {
            result_of(request, &answer)?;
            Vec::new()
        } else if request.is_checkpoint() {
            self.judge_checkpoint(request, &answer)?
        } else {
            result_of(request, &answer)?.map(|result| Event::answered(request, result)).into_iter().collect()
        };
        Ok([vec![Event::settled(request, Settlement::Answered { answer, by }, key)], rest].concat())
    }
}

/// What the model is told of an answer, or `None` for an approval, after which the call itself gives the result.
pub(crate) fn result_of(request: &Interaction, answer: &Answer) -> Result<Option<CallResult>, Error> {
    use InteractionKind::{ClientTool, Confirm, EditText, FreeText, MultipleChoice, ToolApproval};
    let with_reason = |text: &str, feedback: &Option<String>| match feedback {
        Some(feedback) => format!("{text}: {feedback}"),
        None => text.to_owned(),
    };
    let unfit = |why: String| {
        let error = Error::new(ErrorCode::BadArgument, format!("cannot answer request {} that way: {why}", request.id));
        error.with_hint(request.respond_line())
    };
    let no_option = || unfit(format!("its options are numbered 0 to {}", request.options.len().saturating_sub(1)));
    Ok(Some(match (request.kind, answer) {
        (ClientTool, Answer::Result { text, is_error: true }) => CallResult::failed(text),
        (ClientTool, Answer::Result { text, .. } | Answer::Text { text }) => CallResult::completed(text),
        (ClientTool, Answer::Approve { .. } | Answer::Choice { .. }) => return Err(unfit("it takes a result".into())),
        (_, Answer::Result { .. }) => return Err(unfit("it is not a call of a client's tool".into())),
        (ToolApproval, Answer::Approve { .. }) => return Ok(None),
        (ToolApproval | ClientTool, Answer::Deny { feedback, .. }) => {
            CallResult::new(CallStatus::Denied, with_reason("the user declined this call", feedback))
        }
        (Confirm, Answer::Approve { .. }) => CallResult::completed("yes"),
        (Confirm, Answer::Deny { feedback, .. }) => CallResult::completed(if feedback.is_some() {
            with_reason("not confirmed; the user said", feedback)
        } else {
            "no".into()
        }),
        (Confirm, Answer::Text { text }) => match text.trim().to_lowercase().as_str() {
            "y" | "yes" => CallResult::completed("yes"),
            "n" | "no" => CallResult::completed("no"),
            _ => return Err(unfit("it takes a yes or a no".into())),
        },
        (FreeText | EditText | MultipleChoice, Answer::Deny { feedback, .. }) => {
            CallResult::new(CallStatus::Denied, with_reason("the user declined to answer", feedback))
        }
        (EditText, Answer::Approve { .. }) => CallResult::completed(request.body.clone().unwrap_or_default()),
        (FreeText, Answer::Approve { .. }) if request.body.is_some() => CallResult::completed("the user approves"),
        (FreeText | EditText, Answer::Text { text }) => CallResult::completed(text),
        (MultipleChoice, Answer::Choice { index }) => {
            CallResult::completed(request.options.get(*index).ok_or_else(no_option)?)
        }
        (MultipleChoice, Answer::Text { text }) => {
            let same = |option: &&String| option.trim().to_lowercase() == text.trim().to_lowercase();
            CallResult::completed(request.options.iter().find(same).ok_or_else(no_option)?)
        }
        (ToolApproval, Answer::Choice { .. } | Answer::Text { .. }) => return Err(unfit("it is an approval".into())),
        (Confirm, Answer::Choice { .. }) => return Err(unfit("it takes a yes or a no".into())),
        (FreeText, Answer::Approve { .. }) | (FreeText | EditText, Answer::Choice { .. }) => {
            return Err(unfit("it asks for text".into()));
        }
        (MultipleChoice, Answer::Approve { .. }) => return Err(no_option()),
    }))
}
