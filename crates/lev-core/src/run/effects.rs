//! What must be done in the world once events are stored.
//!
//! Invariant: this is the only place where a stored event starts or stops work. The run's driver carries the list out
//! in order, and never looks at the events itself.

use lev_protocol::{CallId, Grant, Host, Interaction, MessageId, RunId, Settlement};

use crate::{CheckRecord, ChildRequest, Event, ExternalEvent, HookRecord, Run, SETUP_JOB, TrustAnswer};

/// One thing for the daemon to start, stop or pass on.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Send [`Run::model_request`], and report with [`crate::Input::Replied`] or [`crate::Input::ModelFailed`].
    CallModel { message: MessageId, attempt: u32 },
    /// Run the call of [`Run::clearance`], and report with [`crate::Input::CallReturned`].
    CallTool { call: CallId },
    /// Go on with a call whose job an earlier daemon has started or reserved, and report as for `CallTool`.
    ResumeCall { call: CallId },
    /// Start the worktree's set-up command, and report with [`crate::Input::JobEnded`].
    StartSetup,
    /// Add the host to those that the config allows.
    SaveHost(Host),
    /// Keep these grants for the project's later runs.
    SaveGrants(Vec<Grant>),
    /// Start or follow the jobs of [`Run::running_hooks`], and report with [`crate::Input::HooksReturned`].
    RunHooks,
    /// Start or follow the job of [`Run::check_job`], and report with [`crate::Input::CheckReturned`].
    RunCheck,
    /// Put the request to a child, and report with [`crate::Input::CallReturned`].
    ContactChild { call: CallId, child: RunId, request: ChildRequest },
    /// Stop whatever is in flight.
    StopWork,
    /// Wake the parent, which may be waiting for this run.
    WakeParent(RunId),
    /// Keep the user's word on the project for later runs.
    RememberTrust { answer: TrustAnswer, by: String },
    /// Start the process of the other agent, as it was last prepared.
    StartAgent,
    /// Go on with the process of the other agent, from [`crate::ExternalAgent::progress`].
    ResumeAgent,
    /// Tell the other agent that it may make the call that it asked about, or why it may not.
    AnswerAgent { ask: String, refusal: Option<String> },
}

impl Run {
    /// The effects of `events`, which this run has applied and the journal has committed.
    pub fn effects<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Vec<Effect> {
        events.into_iter().filter_map(|event| self.effect_of(event)).collect()
    }

    fn effect_of(&self, event: &Event) -> Option<Effect> {
        match event {
            // Another agent makes its own model calls, and the event only records one.
            Event::ReplyStarted { .. } if self.is_external() => None,
            Event::ReplyStarted { message, attempt, .. } => {
                Some(Effect::CallModel { message: *message, attempt: *attempt })
            }
            Event::CallStarted { call, .. } => self.effect_of_call(*call),
            Event::JobStarted { job: SETUP_JOB, .. } | Event::CallResumed { call: SETUP_JOB } => {
                Some(Effect::StartSetup)
            }
            Event::CallResumed { call } => Some(Effect::ResumeCall { call: *call }),
            Event::HostSaved { host } => Some(Effect::SaveHost(host.clone())),
            Event::GrantsSaved { grants } => Some(Effect::SaveGrants(grants.clone())),
            Event::Hook(HookRecord::Started { .. } | HookRecord::Resumed) => Some(Effect::RunHooks),
            Event::Check(CheckRecord::Started { .. } | CheckRecord::Resumed) => Some(Effect::RunCheck),
            Event::CancelRequested => Some(Effect::StopWork),
            Event::TurnEnded { .. } | Event::Paused { limit: Some(_), .. } => {
                self.launch.ancestors.last().cloned().map(Effect::WakeParent)
            }
            Event::RequestSettled {
                call: Interaction::NO_CALL, settlement: Settlement::Answered { by, .. }, ..
            } if self.needs_setup() => {
                Some(Effect::RememberTrust { answer: self.trust_answer()?.clone(), by: by.clone() })
            }
            Event::External(ExternalEvent::Started { .. }) => Some(Effect::StartAgent),
            Event::External(ExternalEvent::Resumed) => Some(Effect::ResumeAgent),
            Event::External(ExternalEvent::Answered { ask, refusal }) => {
                Some(Effect::AnswerAgent { ask: ask.clone(), refusal: refusal.clone() })
            }
            // Most events only record something, so an effect is the exception that has to be named.
            _ => None,
        }
    }

    /// There is none for another agent's call, nor for one that the run sees through by itself.
    fn effect_of_call(&self, call: CallId) -> Option<Effect> {
        if self.pending_call(call).is_none() || self.children.is_task_of(call) {
            return None;
        }
        match self.child_request(call) {
            Some((child, request)) => Some(Effect::ContactChild { call, child, request }),
            None => Some(Effect::CallTool { call }),
        }
    }
}
