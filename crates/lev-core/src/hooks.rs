//! The user's own commands that run at set moments of a turn, and that can block or change what follows.
//!
//! The hooks of one moment make a *round*. A run has one round at a time, and takes no other step meanwhile. The daemon
//! chooses the hooks, since only it reads the settings.
//!
//! Invariant: a hook starts at most once, and what it guards does not go ahead if it was interrupted.

mod outcomes;
pub(crate) mod types;

use std::collections::VecDeque;
use std::ops::Range;

use lev_blueprint::tools::Policy;
use lev_protocol::{CallId, CallResult, CallStatus, EndReason, MessageId};
use serde::{Deserialize, Serialize};

use crate::run::phase::{PendingCall, Phase, Progress};
use crate::{
    Event, HookEvent, HookRecord, HookSubject, Need, RoundOutcome, Run, SessionSource, Step, ToolCall, Trigger,
};

/// A turn that starts after a longer rest resumes the session.
const RESUME_AFTER_MS: i64 = 3_600_000;

/// Which hooks a run owes, and which are running.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hooks {
    /// It holds until the next model call, whether or not there is a hook for it.
    session_start: Option<SessionSource>,
    /// The last message that hooks have seen.
    checked_message: u32,
    /// The calls whose results hooks have yet to see.
    finished_calls: VecDeque<ToolCall>,
    due: Option<Trigger>,
    running: Option<Round>,
    /// How many hooks have been started, which numbers their jobs.
    started_count: u32,
    /// What the model has yet to be told.
    notes: Vec<String>,
    /// Hooks have seen the model's last reply as the end of the turn.
    has_checked_stop: bool,
    /// How often they have sent the model back since the user last spoke.
    stop_blocks: u32,
    /// Why the turn is to end now.
    halt: Option<String>,
    /// When the last turn ended.
    rested_since_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Round {
    trigger: Trigger,
    jobs: Range<u32>,
}

/// What hooks have said about a call that has no result yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallHooks {
    has_run_before: bool,
    has_run_at_request: bool,
    pub ruling: Option<Policy>,
    pub reason: String,
}

impl CallHooks {
    /// A hook at the request cannot take back that an earlier one wants a person asked.
    pub fn add(&mut self, trigger: Trigger, outcome: &RoundOutcome) {
        self.has_run_before = true;
        self.has_run_at_request |= matches!(trigger, Trigger::Permission(_));
        if outcome.ruling > self.ruling {
            self.ruling = outcome.ruling;
            self.reason.clone_from(&outcome.reason);
        }
    }
}

impl Hooks {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn start_session(&mut self, source: SessionSource) {
        self.session_start = Some(source);
    }

    pub fn start_turn(&mut self, at_ms: i64) {
        if self.rested_since_ms.is_some_and(|since_ms| at_ms - since_ms > RESUME_AFTER_MS) {
            self.session_start.get_or_insert(SessionSource::Resume);
        }
    }

    /// What hooks have said to a model that was never called is kept for the next turn.
    pub fn end_turn(&mut self, at_ms: i64) {
        *self = Self {
            session_start: self.session_start,
            checked_message: self.checked_message,
            started_count: self.started_count,
            notes: std::mem::take(&mut self.notes),
            rested_since_ms: Some(at_ms),
            ..Self::default()
        };
    }

    pub fn note_model_call(&mut self) {
        self.session_start = None;
        self.has_checked_stop = false;
    }

    pub fn note_message(&mut self) {
        self.stop_blocks = 0;
    }

    pub fn note_stop_block(&mut self) {
        self.stop_blocks += 1;
    }

    pub fn add_finished_call(&mut self, call: ToolCall) {
        self.finished_calls.push_back(call);
    }

    pub fn set_due(&mut self, trigger: Trigger) {
        self.due = Some(trigger);
    }

    pub fn start_round(&mut self, trigger: Trigger, count: usize) {
        let first = self.started_count;
        self.started_count += count as u32;
        self.running = Some(Round { trigger, jobs: first..self.started_count });
    }

    pub fn end_round(&mut self, trigger: Trigger, outcome: &RoundOutcome) {
        self.running = None;
        self.due.take_if(|due| *due == trigger);
        if outcome.halt.is_some() {
            self.halt.clone_from(&outcome.halt);
        }
        match trigger {
            Trigger::Session(_) => self.session_start = None,
            Trigger::Prompt(message) => self.checked_message = message.0,
            Trigger::AfterCall(call) => self.finished_calls.retain(|finished| finished.id != call),
            Trigger::Stop => self.has_checked_stop = true,
            Trigger::InlineCommand(_) | Trigger::BeforeCall(_) | Trigger::Permission(_) => {}
        }
        let is_in_place = matches!(trigger, Trigger::InlineCommand(_) | Trigger::AfterCall(_));
        if !is_in_place && !outcome.context.is_empty() {
            self.notes.push(outcome.context.clone());
        }
    }

    /// Returns the note that tells the model what hooks have said.
    pub fn tell(&mut self) -> String {
        format!("[System] The user's hooks add this:\n{}", std::mem::take(&mut self.notes).join("\n\n"))
    }
}

impl Run {
    pub(crate) fn has_hooks_for(&self, event: HookEvent) -> bool {
        self.ruleset().hooked.contains(&event)
    }

    /// The round that is running, with the numbers of its jobs.
    pub fn running_hooks(&self) -> Option<(Trigger, Range<u32>)> {
        self.hooks().running.as_ref().map(|round| (round.trigger, round.jobs.clone()))
    }

    /// The number that the next hook's job gets.
    pub fn next_hook_job(&self) -> u32 {
        self.hooks().started_count
    }

    /// The step of a run that has hooks to run, or that one has told to stop.
    pub(crate) fn hook_step(&self) -> Option<Step> {
        if self.hooks().is_running() {
            return Some(Step::Wait);
        }
        if let Some(why) = &self.hooks().halt {
            return Some(self.halt(why));
        }
        self.next_trigger().map(|trigger| Step::Need(Need::Hooks(trigger)))
    }

    /// Ends the turn, once the calls that have started are over.
    fn halt(&self, why: &str) -> Step {
        let Phase::Tools(pending) = self.phase() else {
            return Step::Emit(self.end(EndReason::Failed, Some(why.to_owned())));
        };
        let mut events = self.cancel_requests();
        for unstarted in pending.iter().filter(|pending| pending.progress != Progress::Started) {
            events.push(Event::finished(&unstarted.call, CallResult::new(CallStatus::Cancelled, why)));
        }
        if events.is_empty() { Step::Wait } else { Step::Emit(events) }
    }

    fn next_trigger(&self) -> Option<Trigger> {
        let hooks = self.hooks();
        if let Some(call) = hooks.finished_calls.front() {
            return Some(Trigger::AfterCall(call.id));
        }
        if hooks.due.is_some() || matches!(self.phase(), Phase::Tools(_)) || self.turn().only_compacts() {
            return hooks.due;
        }

        // A child's messages are its parent's, and no session of the user's starts with it.
        let is_users = self.launch().ancestors.is_empty();
        if let Some(source) = hooks.session_start
            && is_users
            && self.has_hooks_for(HookEvent::SessionStart)
        {
            return Some(Trigger::Session(source));
        }
        let is_checked = is_users && self.has_hooks_for(HookEvent::UserPromptSubmit);
        self.inbox().unread().find_map(|unread| {
            if is_checked && unread.id.0 > hooks.checked_message {
                return Some(Trigger::Prompt(unread.id));
            }
            unread.next_command().map(|_| Trigger::InlineCommand(unread.id))
        })
    }

    /// The step of a call that hooks must see before it is reviewed.
    pub(crate) fn hooks_before(&self, call: CallId) -> Option<Step> {
        let is_owed = self.has_hooks_for(HookEvent::PreToolUse) && !self.pending_call(call)?.hooks.has_run_before;
        if is_owed { Some(Step::Need(Need::Hooks(Trigger::BeforeCall(call)))) } else { None }
    }

    /// The event that has hooks see a call before a person is asked about it.
    pub(crate) fn hooks_at_request(&self, pending: &PendingCall) -> Option<Event> {
        let is_owed = self.has_hooks_for(HookEvent::PermissionRequest) && !pending.hooks.has_run_at_request;
        if is_owed { Some(Event::Hook(HookRecord::Due(Trigger::Permission(pending.call.id)))) } else { None }
    }

    /// The event that has hooks see the model's last reply before the turn ends.
    pub(crate) fn hooks_at_stop(&self) -> Option<Event> {
        let is_owed = self.has_hooks_for(self.stop_event()) && !self.hooks().has_checked_stop;
        if is_owed { Some(Event::Hook(HookRecord::Due(Trigger::Stop))) } else { None }
    }

    fn stop_event(&self) -> HookEvent {
        if self.launch().ancestors.is_empty() { HookEvent::Stop } else { HookEvent::SubagentStop }
    }

    pub(crate) fn note_hooks(&self) -> Option<Event> {
        if self.hooks().notes.is_empty() { None } else { Some(Event::Hook(HookRecord::Noted)) }
    }

    /// What the hooks of a trigger are told. There is nothing if what it was about is gone.
    pub fn hook_subject(&self, trigger: Trigger) -> Option<HookSubject<'_>> {
        let unread = |message: MessageId| self.inbox().unread().find(|unread| unread.id == message);
        let about_pending = |event, call| {
            let call = &self.pending_call(call)?.call;
            Some(HookSubject::Call { event, call, result: None })
        };
        let last_exchange = self.context().conversation().last_exchange();
        match trigger {
            Trigger::Session(source) => Some(HookSubject::Session(source)),
            Trigger::InlineCommand(message) => Some(HookSubject::InlineCommand(unread(message)?.next_command()?)),
            Trigger::Prompt(message) => Some(HookSubject::Prompt(&unread(message)?.prompt.text)),
            Trigger::BeforeCall(call) => about_pending(HookEvent::PreToolUse, call),
            Trigger::Permission(call) => about_pending(HookEvent::PermissionRequest, call),
            Trigger::AfterCall(id) => {
                let call = self.hooks().finished_calls.iter().find(|call| call.id == id)?;
                let (_, result) = last_exchange?.answered_calls().find(|(call, _)| call.id == id)?;
                Some(HookSubject::Call { event: HookEvent::PostToolUse, call, result: Some(result) })
            }
            Trigger::Stop => Some(HookSubject::Stop {
                event: self.stop_event(),
                is_repeated: self.hooks().stop_blocks > 0,
                last_reply: last_exchange.map(|exchange| exchange.reply.text()).unwrap_or_default(),
            }),
        }
    }
}
