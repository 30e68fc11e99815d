//! Takes the calls of one reply from their review, through an approval, to their start.
//!
//! Invariant: every call gets exactly one result. Read-only calls that stand together run together, and so do a
//! client's; any other call is reviewed only when all before it are done, so that it is judged on the files as they
//! then are.

use lev_blueprint::tools::Policy;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallPreview, CallResult, CallStatus, MAX_JSON_DEPTH, is_too_deep};

use crate::permissions::judge::{Verdict, unattended};
use crate::run::phase::{PendingCall, Progress};
use crate::{Action, Event, JobTool, Need, Review, Run, Step, Tick, ToolCall, ToolKind};

/// How many read-only calls of one run may be in flight. The rest wait their turn.
const MAX_READS_AT_ONCE: usize = 16;
const ONLY_READS: &str = "this agent's commands can only read the working folder. Use plain lines of git (log, diff, \
    show, status, blame, grep), ls, cat, grep, find, head, tail or wc, with no $(…) and no variables";

impl Run {
    /// The next step for the calls that have no result yet.
    pub(crate) fn next_call(&self, pending: &[PendingCall], tick: Tick) -> Step {
        if let Some(step) = self.next_child_step() {
            return step;
        }
        // The loop only gets past reads that are in flight, so the position counts those.
        for (reads_in_flight, next) in pending.iter().enumerate().take(MAX_READS_AT_ONCE) {
            let only_reads = self.resolve(&next.call.tool).only_reads();
            match &next.progress {
                Progress::Started if only_reads => {}
                Progress::Started => return Step::Wait,
                Progress::Asking(_) => {
                    return match self.next_for_client(pending) {
                        Some(call) => self.review(call, tick),
                        None => self.await_answer(tick),
                    };
                }
                Progress::Unreviewed | Progress::Cleared if reads_in_flight > 0 && !only_reads => return Step::Wait,
                Progress::Unreviewed => return self.review(&next.call, tick),
                Progress::Cleared if let Some(why) = self.late_denial(&next.call) => {
                    return Step::Emit(vec![Event::finished(&next.call, CallResult::new(CallStatus::Denied, why))]);
                }
                Progress::Cleared => {
                    return match self.perform_internally(&next.call) {
                        Some(events) => Step::Emit(events),
                        None => Step::Need(Need::Admission(next.call.id)),
                    };
                }
            }
        }
        Step::Wait
    }

    /// Why a call must not start after all, as far as the run can tell by itself. Rules may change while it waits.
    fn late_denial(&self, call: &ToolCall) -> Option<String> {
        if let ToolKind::Child(tool) = self.resolve(&call.tool)
            && self.may_be_denied_since(call.id)
            && let Review::Action(action) = self.review_internal(call, tool.verb(), self.use_child_tool(tool, call))
            && let Verdict::Deny(why) = self.rules().judge_action(&call.tool, &action)
        {
            return Some(why);
        }
        self.rules().denial_of_tool(&call.tool)
    }

    /// Reviews the call if the run can do that by itself, and otherwise asks the daemon to.
    fn review(&self, call: &ToolCall, tick: Tick) -> Step {
        if let Some(result) = self.refusal(call) {
            return Step::Emit(vec![Event::finished(call, result)]);
        }
        if !self.is_client_tool(&call.tool)
            && let Some(step) = self.hooks_before(call.id)
        {
            return step;
        }
        let by_the_daemon = Step::Need(Need::Review(call.id));
        let review = match self.resolve(&call.tool) {
            ToolKind::Client(_) => return Step::Emit(self.hand_to_client(call, tick)),
            ToolKind::Context(tool) => self.review_internal(call, tool.verb(), self.use_context_tool(tool, call)),
            ToolKind::Child(tool) => self.review_internal(call, tool.verb(), self.use_child_tool(tool, call)),
            // Only the daemon can find the commands in an input.
            ToolKind::Job(JobTool::Write) if self.rules().all().next().is_some() => return by_the_daemon,
            ToolKind::Job(tool) => self.review_job_call(tool, call),
            ToolKind::RegionFile(tool) => match self.file_call_for(tool, call) {
                Ok(_) => return by_the_daemon,
                Err(why) => Review::Invalid(why),
            },
            ToolKind::Delegate => match self.delegate(call) {
                Ok(_) => return by_the_daemon,
                Err(why) => Review::Invalid(why),
            },
            ToolKind::Script(_)
            | ToolKind::Mcp(_)
            | ToolKind::Local(_)
            | ToolKind::Web
            | ToolKind::SubmitOutput
            | ToolKind::Skill
            | ToolKind::Unknown => return by_the_daemon,
        };
        Step::Emit(self.take_review(call.id, review, tick))
    }

    /// The result of a call that cannot run, whatever a review would find.
    fn refusal(&self, call: &ToolCall) -> Option<CallResult> {
        if !self.may_call(&call.tool) {
            let tool = excerpt(&call.tool, 80);
            let offered = self.offered_tools().join(", ");
            return Some(CallResult::failed(format!("`{tool}` is not one of your tools, which are: {offered}")));
        }
        if let Some(why) = self.rules().denial_of_tool(&call.tool) {
            return Some(CallResult::new(CallStatus::Denied, why));
        }
        if matches!(self.resolve(&call.tool), ToolKind::Web) && self.would_bypass_sandbox(&call.tool) {
            let why = format!("it would reach past the sandbox, which the user can permit with --allow {}", call.tool);
            return Some(CallResult::new(CallStatus::Denied, why));
        }
        if is_too_deep(&call.arguments_value()) {
            return Some(CallResult::failed(format!("the arguments have more than {MAX_JSON_DEPTH} levels")));
        }
        None
    }

    pub(crate) fn take_review(&self, call: CallId, review: Review, tick: Tick) -> Vec<Event> {
        let Some(pending) = self.pending_call(call) else { return Vec::new() };
        let call = &pending.call;
        match review {
            Review::Invalid(why) => vec![Event::finished(call, CallResult::failed(why))],
            Review::Output(text, artifacts) => vec![
                Event::proposed(call, titled("Submit the output")),
                Event::OutputSubmitted { text, format: self.output_spec().format, artifacts },
                Event::finished(call, CallResult::completed("the output is recorded")),
            ],
            Review::Plan(steps) => {
                vec![Event::PlanUpdated { steps }, Event::finished(call, CallResult::completed("the plan is updated"))]
            }
            Review::Skill(skill) => self.take_skill(call, skill),
            Review::Question { kind, prompt, options, body } => {
                let preview = titled("Ask the user");
                let mut request = self.new_request(Some(call), kind, prompt, &preview, tick);
                request.options = options;
                request.body = body;
                vec![Event::proposed(call, preview), Event::RequestOpened(Box::new(request))]
            }
            Review::Action(action) => self.judge_call(pending, action, tick),
        }
    }

    /// The verdict on a call, and whether it is to run where it can change nothing.
    pub(crate) fn verdict_on(&self, tool: &str, action: &Action) -> (Verdict, bool) {
        let rules = self.rules();
        let verdict = rules.judge_action(tool, action);
        let must_only_read = self.stage().read_only_shell && action.shell.is_some();
        // That confinement also hides what rules keep from being read.
        let gains_by_it = must_only_read || verdict != Verdict::Run || self.ruleset().guards_any_path();
        if gains_by_it && rules.may_inspect(action) {
            return (Verdict::Run, true);
        }
        if must_only_read {
            return (self.judge_unconfined_reading(action, verdict), false);
        }
        (verdict, false)
    }

    fn judge_call(&self, pending: &PendingCall, mut action: Action, tick: Tick) -> Vec<Event> {
        let call = &pending.call;
        action.hook_ruling = pending.hooks.ruling;
        let (mut verdict, read_only) = self.verdict_on(&call.tool, &action);
        // A person who has approved one diff is asked about another, whatever they have granted with it.
        if verdict == Verdict::Run && pending.stamp.is_some() {
            verdict = Verdict::Ask(Vec::new());
        }

        let confined = action.confined;
        let only_inspects = action.shell.as_ref().is_some_and(|line| line.only_inspects);
        let proposed = |preview, cleared, stamp| Event::CallProposed {
            call: call.id,
            tool: call.tool.clone(),
            preview,
            cleared,
            stamp,
            confined,
            read_only,
            only_inspects,
        };
        let mut instructions = self.add_nested_instructions(std::mem::take(&mut action.instructions));
        instructions.extend(self.warn_of_guidance(std::mem::take(&mut action.warnings)));
        let mut events = match verdict {
            Verdict::Run => vec![proposed(action.preview, true, None)],
            Verdict::Deny(why) => {
                let denied = CallResult::new(CallStatus::Denied, why);
                return vec![proposed(action.preview, false, None), Event::finished(call, denied)];
            }
            Verdict::Ask(_) if self.overwrites_unseen(&action) => {
                let why = "the file exists, and you have not read it; read it first, or use edit_file";
                vec![Event::finished(call, CallResult::failed(why))]
            }
            // A call that a person has already approved in another form goes back to them.
            Verdict::Ask(_)
                if pending.stamp.is_none()
                    && let Some(due) = self.hooks_at_request(pending) =>
            {
                vec![due]
            }
            Verdict::Ask(grants) => {
                let caution = self.why_it_asks(pending, &action);
                let mut request = self.new_approval(call, &call.tool, &action.preview, caution, tick);
                request.grants = grants;
                request.outside = action.outside;
                vec![proposed(action.preview, false, action.stamp), Event::RequestOpened(Box::new(request))]
            }
        };
        events.extend(instructions);
        events
    }

    /// Why this very call must be put to a person, whatever the grants.
    fn why_it_asks(&self, pending: &PendingCall, action: &Action) -> Option<String> {
        let mut tools = vec![pending.call.tool.as_str()];
        tools.extend(&action.counterparts);
        let mut reasons = Vec::from_iter(action.caution.clone());
        if let Some(rule) = self.rules().asking_rule(&tools, &action.reach) {
            reasons.push(format!("{} asks about it", rule.describe()));
        }
        if pending.hooks.ruling == Some(Policy::Ask) {
            let reason = excerpt(&pending.hooks.reason, 500);
            reasons.push(format!("a hook asks about it: {reason}").trim_end_matches([':', ' ']).to_owned());
        }
        if reasons.is_empty() { None } else { Some(reasons.join(", and ")) }
    }

    /// Judges a line that a read-only shell cannot run by itself. One that only reads by its text is left to a person.
    fn judge_unconfined_reading(&self, action: &Action, verdict: Verdict) -> Verdict {
        if !action.shell.as_ref().is_some_and(|line| line.only_inspects) {
            return Verdict::Deny(ONLY_READS.into());
        }
        match verdict {
            Verdict::Run if self.is_unattended() => Verdict::Deny(unattended("it cannot be confined to reading here")),
            Verdict::Run => Verdict::Ask(Vec::new()),
            Verdict::Ask(_) | Verdict::Deny(_) => verdict,
        }
    }

    /// Whether the call replaces text that neither its preview shows nor the model has read.
    fn overwrites_unseen(&self, action: &Action) -> bool {
        let seen_files = &self.calls().seen_files;
        action.overwrites_unshown && !action.preview.paths.iter().any(|path| seen_files.knows(path))
    }

    pub(crate) fn start_call(&self, call: CallId) -> Vec<Event> {
        match self.pending_call(call) {
            Some(pending) => vec![Event::started(&pending.call)],
            None => Vec::new(),
        }
    }
}

/// A preview that has nothing but a title.
pub(crate) fn titled(title: &str) -> CallPreview {
    CallPreview { title: title.into(), ..CallPreview::default() }
}
