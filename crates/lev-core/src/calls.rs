//! The calls of one reply: their order, their approvals and their results.
//!
//! Invariant: every call gets exactly one result. Read-only calls that stand together run together, and so do a
//! client's; any other call is reviewed only when all before it are done, so that it is judged on the files as they
//! then are.

pub(crate) mod answers;
pub(crate) mod client_tools;
pub(crate) mod own_tools;
pub(crate) mod review;
pub(crate) mod seen_files;

use lev_blueprint::CONVERSATION;
use lev_blueprint::tools::{Policy, ToolClass};
use lev_protocol::text::{excerpt, revealed};
use lev_protocol::{
    CallId, CallPreview, CallResult, CallStatus, Interaction, InteractionKind, MAX_JSON_DEPTH, is_too_deep,
};

use crate::permissions::Verdict;
use crate::run::{Pending, Progress};
use crate::{Action, Event, Need, Review, Run, Sighting, Step, Tick, ToolCall};

/// How many read-only calls of one run may be in flight. The rest wait their turn.
const MAX_READS_AT_ONCE: usize = 16;
/// About the most that the name of its call adds to a result in a region.
pub(crate) const HEADING_BYTES: usize = 200;

impl Event {
    pub(crate) fn finished(call: &ToolCall, result: CallResult) -> Self {
        Self::CallFinished { call: call.id, tool: call.tool.clone(), result }
    }
}

impl Run {
    pub(crate) fn next_call(&self, pending: &[Pending], tick: Tick) -> Step {
        if self.crew.is_some() {
            return self.next_for_crew();
        }
        let reads = |pending: &Pending| self.only_reads(&pending.call.tool);
        for (running, next) in pending.iter().enumerate().take(MAX_READS_AT_ONCE) {
            let call = &next.call;
            match &next.progress {
                Progress::Started if reads(next) => {}
                Progress::Started => return Step::Wait,
                Progress::Asking(_) => {
                    return match self.next_for_client(pending) {
                        Some(call) => self.review(call, tick),
                        None => self.await_answer(tick),
                    };
                }
                Progress::Unreviewed | Progress::Cleared if running > 0 && !reads(next) => return Step::Wait,
                Progress::Cleared => {
                    return self.perform(call).map_or(Step::Need(Need::Admission(call.id)), Step::Emit);
                }
                Progress::Unreviewed => return self.review(call, tick),
            }
        }
        Step::Wait
    }

    fn review(&self, call: &ToolCall, tick: Tick) -> Step {
        let too_deep = || CallResult::failed(format!("the arguments have more than {MAX_JSON_DEPTH} levels"));
        let refusal = self.refusal(&call.tool).or_else(|| is_too_deep(&call.arguments_value()).then(too_deep));
        refusal
            .map(|result| vec![Event::finished(call, result)])
            .or_else(|| self.hand_to_client(call, tick))
            .or_else(|| Some(self.take_review(call.id, self.review_own(call)?, tick)))
            .map_or(Step::Need(Need::Review(call.id)), Step::Emit)
    }

    /// Why no call of this tool can run, whatever its arguments.
    fn refusal(&self, tool: &str) -> Option<CallResult> {
        if !self.offered_tools().any(|offered| offered == tool) {
            let offered = self.offered_tools().collect::<Vec<_>>().join(", ");
            let tool = excerpt(tool, 80);
            return Some(CallResult::failed(format!("`{tool}` is not one of your tools, which are: {offered}")));
        }
        (self.policy(tool) == Policy::Deny)
            .then(|| CallResult::new(CallStatus::Denied, format!("{tool} is not permitted in this run")))
    }

    pub(crate) fn take_review(&self, call: CallId, review: Review, tick: Tick) -> Vec<Event> {
        let Some(Pending { call, stamp: approved, .. }) = self.pending_call(call) else { return Vec::new() };
        let confined = matches!(&review, Review::Action(action) if action.confined);
        let propose = |preview, cleared| Event::CallProposed {
            call: call.id,
            tool: call.tool.clone(),
            preview,
            cleared,
            stamp: None,
            confined,
        };
        let titled = |title: &str| CallPreview { title: title.into(), ..CallPreview::default() };
        match review {
            Review::Invalid(why) => vec![Event::finished(call, CallResult::failed(why))],
            Review::Output(text, artifacts) => vec![
                propose(titled("Submit the output"), false),
                Event::OutputSubmitted { text, format: self.output_spec().format, artifacts },
                Event::finished(call, CallResult::completed("the output is recorded")),
            ],
            Review::Plan(steps) => {
                vec![Event::PlanUpdated { steps }, Event::finished(call, CallResult::completed("the plan is updated"))]
            }
            Review::Question { kind, prompt, options, body } => {
                let preview = titled("Ask the user");
                let request = Interaction { options, body, ..self.request(Some(call), kind, prompt, &preview, tick) };
                vec![propose(preview, false), Event::RequestOpened(Box::new(request))]
            }
            Review::Action(action) => match self.judge_afresh(&call.tool, &action, approved.is_some()) {
                Verdict::Run => vec![propose(action.preview, true)],
                Verdict::Deny(why) => {
                    vec![
                        propose(action.preview, false),
                        Event::finished(call, CallResult::new(CallStatus::Denied, why)),
                    ]
                }
                Verdict::Ask(_) if action.overwrites_unshown && !self.has_seen_any_of(&action.preview.paths) => {
                    let why = "the file exists, and you have not read it; read it first, or use edit_file";
                    vec![Event::finished(call, CallResult::failed(why))]
                }
                Verdict::Ask(grants) => {
                    let caution = action.caution.as_ref().map(|caution| format!(" ({caution})")).unwrap_or_default();
                    let prompt = format!("Allow {}{caution}: {}", call.tool, revealed(&action.preview.title));
                    let request =
                        self.request(Some(call), InteractionKind::ToolApproval, prompt, &action.preview, tick);
                    let request = Interaction { grants, outside: action.outside, caution: action.caution, ..request };
                    let (tool, preview, stamp) = (call.tool.clone(), action.preview, action.stamp);
                    let proposed =
                        Event::CallProposed { call: call.id, tool, preview, cleared: false, stamp, confined };
                    vec![proposed, Event::RequestOpened(Box::new(request))]
                }
            },
        }
    }

    fn has_seen_any_of(&self, paths: &[std::path::PathBuf]) -> bool {
        paths.iter().any(|path| self.seen_files.knows(path))
    }

    /// A person who has approved one diff is asked about another, whatever they have granted with it.
    fn judge_afresh(&self, tool: &str, action: &Action, was_approved: bool) -> Verdict {
        match self.judge(tool, action) {
            Verdict::Run if was_approved => Verdict::Ask(Vec::new()),
            verdict => verdict,
        }
    }

    pub(crate) fn start_call(&self, call: CallId) -> Vec<Event> {
        let started = |pending: &Pending| Event::CallStarted { call, tool: pending.call.tool.clone() };
        self.pending_call(call).map(started).into_iter().collect()
    }

    pub(crate) fn take_result(&self, call: CallId, result: CallResult, sightings: Vec<Sighting>) -> Vec<Event> {
        let Some(Pending { call, .. }) = self.pending_call(call).filter(|it| it.progress == Progress::Started) else {
            return Vec::new();
        };
        let mut events = Vec::new();
        if !sightings.is_empty() {
            events.push(Event::FilesSeen { sightings });
        }
        if let Some(rest) = self.take_attachment(call, &result).or_else(|| self.await_delegate(call, &result)) {
            events.extend(rest);
            return events;
        }
        let destination = self.destination(call, &result);
        events.push(Event::finished(call, result));
        if let Some(region) = destination {
            events.push(Event::ResultRouted { call: call.id, region, key: None });
        }
        events
    }

    /// The region that `tool_routing` sends a result to. One that a full region would refuse stays in the conversation.
    fn destination(&self, call: &ToolCall, result: &CallResult) -> Option<String> {
        let region = self.stage().tool_routing.as_ref()?.region_of(&call.tool);
        let has_run = matches!(result.status, CallStatus::Completed | CallStatus::Failed);
        let is_routed = has_run && region != CONVERSATION && self.class_of(&call.tool) != Some(ToolClass::Kin);
        let view = self.view(region).filter(|_| is_routed)?;
        (!view.keeps_all() || self.admit(view, result.text.len() + HEADING_BYTES, 0).is_ok()).then(|| region.to_owned())
    }
}
