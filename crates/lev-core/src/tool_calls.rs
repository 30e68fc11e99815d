//! The calls of one reply: their order, their approvals and their results.
//!
//! Invariant: every call gets exactly one result. Read-only calls that stand together run together; any other call
//! is reviewed only when all before it are done, so that it is judged on the files as they then are.

use lev_blueprint::tools::{self, Policy, ToolClass};
use lev_protocol::{
    Answer, CallId, CallPreview, CallResult, CallStatus, Error, ErrorCode, Interaction, InteractionKind, RequestId,
    Settlement, text::excerpt,
};

use crate::permission::Verdict;
use crate::state::{Pending, Progress};
use crate::{Event, Need, Review, Run, Step, Tick, ToolCall};

/// How many read-only calls of one run may be in flight. The rest wait their turn.
const MAX_READS_AT_ONCE: usize = 16;

impl Event {
    pub(crate) fn finished(call: &ToolCall, result: CallResult) -> Self {
        Self::CallFinished { call: call.id, tool: call.tool.clone(), result }
    }

    pub(crate) fn settled(request: &Interaction, settlement: Settlement, key: Option<String>) -> Self {
        Self::RequestSettled { request: request.id.clone(), call: request.call, settlement, key }
    }
}

impl Run {
    pub(crate) fn next_call(&self, pending: &[Pending], tick: Tick) -> Step {
        let reads = |pending: &Pending| tools::class_of(&pending.call.tool) == Some(ToolClass::Reads);
        for (running, next) in pending.iter().enumerate().take(MAX_READS_AT_ONCE) {
            let call = &next.call;
            match &next.progress {
                Progress::Started if reads(next) => {}
                Progress::Started => return Step::Wait,
                Progress::Asking(_) => return self.await_answer(tick),
                Progress::Unreviewed | Progress::Cleared if running > 0 && !reads(next) => return Step::Wait,
                Progress::Cleared => return Step::Need(Need::Admission(call.id)),
                Progress::Unreviewed => {
                    let refusal = self.refusal(&call.tool).map(|result| vec![Event::finished(call, result)]);
                    return refusal.map_or(Step::Need(Need::Review(call.id)), Step::Emit);
                }
            }
        }
        Step::Wait
    }

    /// Why no call of this tool can run, whatever its arguments.
    fn refusal(&self, tool: &str) -> Option<CallResult> {
        if self.turn.compacting {
            return Some(CallResult::new(CallStatus::Denied, "no tool can be used now; write the summary"));
        }
        if !self.offered_tools().any(|offered| offered == tool) {
            let offered = self.offered_tools().collect::<Vec<_>>().join(", ");
            let tool = excerpt(tool, 80);
            return Some(CallResult::failed(format!("`{tool}` is not one of your tools, which are: {offered}")));
        }
        (self.policy(tool) == Policy::Deny)
            .then(|| CallResult::new(CallStatus::Denied, format!("{tool} is not permitted in this run")))
    }

    pub(crate) fn await_answer(&self, tick: Tick) -> Step {
        let Some((request, at_ms)) = self.open_request().and_then(|it| Some((it, it.expires_at_ms?))) else {
            return Step::Wait;
        };
        if at_ms > tick.now_ms {
            return Step::Need(Need::Time { at_ms });
        }
        let result = CallResult::failed("unanswered: no one replied in time, so nothing was done");
        let finished = Event::CallFinished { call: request.call, tool: request.tool.clone(), result };
        Step::Emit(vec![Event::settled(request, Settlement::Expired, None), finished])
    }

    pub(crate) fn take_review(&self, call: CallId, review: Review, tick: Tick) -> Vec<Event> {
        let Some(Pending { call, .. }) = self.pending_call(call) else { return Vec::new() };
        let propose = |preview, cleared| Event::CallProposed {
            call: call.id,
            tool: call.tool.clone(),
            preview,
            cleared,
            stamp: None,
        };
        let titled = |title: &str| CallPreview { title: title.into(), ..CallPreview::default() };
        match review {
            Review::Invalid(why) => vec![Event::finished(call, CallResult::failed(why))],
            Review::Output(text) => vec![
                propose(titled("Submit the output"), false),
                Event::OutputSubmitted { text },
                Event::finished(call, CallResult::completed("the output is recorded")),
            ],
            Review::Plan(steps) => {
                vec![Event::PlanUpdated { steps }, Event::finished(call, CallResult::completed("the plan is updated"))]
            }
            Review::Question { kind, prompt, options } => {
                let preview = titled("Ask the user");
                let request = Interaction { options, ..self.request(call, kind, prompt, &preview, tick) };
                vec![propose(preview, false), Event::RequestOpened(Box::new(request))]
            }
            Review::Action(action) => match self.judge(&call.tool, &action) {
                Verdict::Run => vec![propose(action.preview, true)],
                Verdict::Deny(why) => {
                    vec![
                        propose(action.preview, false),
                        Event::finished(call, CallResult::new(CallStatus::Denied, why)),
                    ]
                }
                Verdict::Ask(grants) => {
                    let prompt = format!("Allow {}: {}", call.tool, action.preview.title);
                    let request = self.request(call, InteractionKind::ToolApproval, prompt, &action.preview, tick);
                    let request = Interaction { grants, outside: action.outside, ..request };
                    let (tool, preview, stamp) = (call.tool.clone(), action.preview, action.stamp);
                    let proposed = Event::CallProposed { call: call.id, tool, preview, cleared: false, stamp };
                    vec![proposed, Event::RequestOpened(Box::new(request))]
                }
            },
        }
    }

    fn request(
        &self,
        call: &ToolCall,
        kind: InteractionKind,
        prompt: String,
        shown: &CallPreview,
        tick: Tick,
    ) -> Interaction {
        let timeout_secs = self.turn.settings.interaction_timeout_secs;
        Interaction {
            id: RequestId(format!("{:016x}", tick.random).into()),
            run_id: self.id.clone(),
            call: call.id,
            kind,
            stage: self.blueprint.stage(self.stage_index).0.to_owned(),
            prompt,
            options: Vec::new(),
            body: None,
            optional: false,
            tool: call.tool.clone(),
            arguments: call.arguments_value(),
            preview: shown.clone(),
            grants: Vec::new(),
            outside: Vec::new(),
            expires_at_ms: timeout_secs.map(|secs| tick.now_ms + i64::from(secs) * 1000),
        }
    }

    pub(crate) fn take_answer(
        &self,
        key: Option<String>,
        request: &RequestId,
        answer: Answer,
        by: String,
    ) -> Result<Vec<Event>, Error> {
        let Some(request) = self.open_request().filter(|open| open.id == *request) else {
            return Err(Error::new(ErrorCode::AlreadyAnswered, format!("request {request} is no longer open")));
        };
        let result = result_of(request, &answer)?;
        let finished =
            result.map(|result| Event::CallFinished { call: request.call, tool: request.tool.clone(), result });
        Ok([Event::settled(request, Settlement::Answered { answer, by }, key)].into_iter().chain(finished).collect())
    }

    pub(crate) fn start_call(&self, call: CallId) -> Vec<Event> {
        let started = |pending: &Pending| Event::CallStarted { call, tool: pending.call.tool.clone() };
        self.pending_call(call).map(started).into_iter().collect()
    }

    pub(crate) fn take_result(&self, call: CallId, result: CallResult) -> Vec<Event> {
        let started = self.pending_call(call).filter(|pending| pending.progress == Progress::Started);
        started.map(|pending| Event::finished(&pending.call, result)).into_iter().collect()
    }
}

/// What the model is told of an answer, or `None` for an approval, after which the call itself gives the result.
fn result_of(request: &Interaction, answer: &Answer) -> Result<Option<CallResult>, Error> {
    use InteractionKind::{Confirm, EditText, FreeText, MultipleChoice, ToolApproval};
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
        (ToolApproval, Answer::Approve { .. }) => return Ok(None),
        (ToolApproval, Answer::Deny { feedback, .. }) => {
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
        (FreeText | EditText, Answer::Approve { .. } | Answer::Choice { .. }) => {
            return Err(unfit("it asks for text".into()));
        }
        (MultipleChoice, Answer::Approve { .. }) => return Err(no_option()),
    }))
}
