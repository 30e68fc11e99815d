//! The course of a turn: how it starts, is steered, held and recovered, and how it ends.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use lev_protocol::{CallResult, CallStatus, EndReason, Error, ErrorCode, MessageId, Prompt, Settlement, WaitReason};

use crate::run::{Hold, Pending, Phase, Progress};
use crate::{Event, Input, Launch, Message, Need, Opening, Part, Reply, Run, Settings, Step, Stop, Tick};

/// Messages that may wait for the next model call. More are refused.
const MAX_QUEUED_MESSAGES: usize = 1000;

const RESTORED: &str = "this home is a copy, so the run's next steps may have been taken already; check that first";

impl Event {
    pub(crate) fn paused(reason: WaitReason, problem: String) -> Self {
        Self::Paused { problem: Some(problem), limit: None, reason: Some(reason) }
    }
}

pub(crate) fn fingerprint(prompt: &Prompt) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(prompt)
}

impl Run {
    /// The first events of a new run. `seeds` are its regions' first contents.
    pub fn spawn(&self, launch: Launch, seeds: &[(String, String)]) -> Vec<Event> {
        let worker = launch.worker_stage.as_ref().and_then(|stage| self.blueprint.stages.get_index_of(stage));
        let index = worker.unwrap_or(self.blueprint.entry_stage());
        let mut events = vec![Event::Spawned(Box::new(launch))];
        events.extend(seeds.iter().cloned().map(|(region, text)| Event::RegionSeeded { region, text }));
        events.push(Event::StageEntered { stage: self.blueprint.stage(index).0.to_owned(), index });
        events
    }

    /// The events that `input` causes. The report of an effect that the run no longer waits for causes none.
    pub fn handle(&self, input: Input, tick: Tick) -> Result<Vec<Event>, Error> {
        if let Some(events) = self.handle_hosted(&input, tick).filter(|_| !self.deleted) {
            return events;
        }
        Ok(match input {
            Input::Recover => self.recover(tick),
            _ if self.deleted => return Err(Error::new(ErrorCode::NotFound, format!("run {} was deleted", self.id))),
            Input::Message(message, opening) => self.take_message(message, opening)?,
            Input::Compact(opening) => self.compact(opening)?,
            Input::Reopened { opening, seeds, warnings } if self.advance(tick) == Step::Need(Need::Opening) => {
                self.reopen_turn(opening, seeds, warnings)
            }
            Input::Reopened { .. } => Vec::new(),
            Input::Configure { mode, model } => {
                self.check_prices(self.budget, &model)?;
                self.configure(mode, model)
            }
            Input::Delete if self.is_between_turns() => vec![Event::Deleted],
            Input::Delete => return Err(self.wrong_state("delete")),
            Input::Answer { key, request, answer, by } => self.take_answer(key, &request, answer, by)?,
            Input::Cancel { partial } => self.cancel(partial),
            Input::Pause if self.hold.is_none() && !self.is_between_turns() => {
                vec![Event::Paused { problem: None, limit: None, reason: None }]
            }
            Input::Pause => return Err(self.wrong_state("pause")),
            Input::Resume if matches!(self.hold, Some(Hold::Paused { .. })) => vec![Event::Resumed],
            Input::SetBudget(budget) => {
                let budget = budget.over(self.budget);
                self.check_prices(budget, self.plan.models().chain(self.model()))?;
                (budget != self.budget).then_some(Event::BudgetSet(budget)).into_iter().collect()
            }
            Input::OverBudget(limit, why) if self.hold.is_none() && !self.is_between_turns() => {
                vec![Event::Paused { problem: Some(why), limit: Some(limit), reason: None }]
            }
            Input::Restored if self.is_between_turns() || self.hold == Some(Hold::Cancelling) => Vec::new(),
            Input::Restored => vec![Event::paused(WaitReason::Restored, RESTORED.into())],
            Input::Worked { ms } => (ms > 0).then_some(Event::TimeUsed { ms }).into_iter().collect(),
            Input::ModelDown(why) if self.advance(tick) == Step::Need(Need::ModelSlot) => {
                self.fail_over(&why).into_iter().flatten().collect()
            }
            Input::OverBudget(..) | Input::ModelDown(_) | Input::GuestReady(_) | Input::Heard(_) => Vec::new(),
            Input::Resume => return Err(self.wrong_state("resume")),
            Input::ModelSlotGranted { tool_bytes } if self.advance(tick) == Step::Need(Need::ModelSlot) => {
                self.start_reply(tool_bytes)
            }
            Input::Reviewed { call, review }
                if [Need::Review(call), Need::Admission(call)].map(Step::Need).contains(&self.advance(tick)) =>
            {
                self.take_review(call, review, tick)
            }
            Input::CallAdmitted { call } if self.advance(tick) == Step::Need(Need::Admission(call)) => {
                self.start_call(call)
            }
            Input::Hired(hired, warnings) if self.advance(tick) == Step::Need(Need::Hiring) => {
                self.take_hires(hired, warnings)
            }
            Input::ModelSlotGranted { .. } | Input::Reviewed { .. } | Input::CallAdmitted { .. } | Input::Hired(..) => {
                Vec::new()
            }
            Input::ChildEnded { child, outcome } => self.take_news(child, outcome),
            Input::Replied { reply, usage } => self.take_reply(reply, usage),
            Input::ModelFailed(failure) => self.take_failure(failure, tick),
            Input::CallReturned { call, result, sightings } => self.take_result(call, result, sightings),
        })
    }

    /// What comes next if no input arrives.
    pub fn advance(&self, tick: Tick) -> Step {
        let step = match (&self.hold, &self.phase) {
            _ if self.via().is_some() => self.advance_hosted(tick),
            (Some(Hold::Cancelling), _) => self.wind_down(),
            (Some(Hold::Paused { .. }), _) | (None, Phase::Checkpoint(_)) => self.await_answer(tick),
            (None, Phase::Idle | Phase::Calling { .. } | Phase::Ended(_)) => Step::Wait,
            (None, Phase::Ready { .. }) if self.needs_opening() => Step::Need(Need::Opening),
            (None, Phase::Ready { .. }) if let Some(request) = self.ask_for_trust(tick) => Step::Emit(request),
            (None, Phase::Ready { retry }) => self.before_reply(retry.map_or(0, |retry| retry.at_ms), tick),
            (None, Phase::Tools(pending)) => self.next_call(pending, tick),
            (None, Phase::Replied(stop)) => self.after_reply(*stop, tick),
        };
        let status = self.status();
        if matches!(step, Step::Emit(_)) || status == self.announced {
            return step;
        }
        Step::Emit(vec![Event::StatusChanged { status: status.0, waiting_on: status.1 }])
    }

    /// When a daemon that has only the journal must look at this run: 0 for at once, `None` for not until asked.
    pub fn wake_at_ms(&self, tick: Tick) -> Option<i64> {
        let in_flight = self.has_work_in_flight();
        match self.advance(tick) {
            Step::Wait if !in_flight => None,
            Step::Need(Need::Time { at_ms }) if !in_flight => Some(at_ms),
            Step::Wait | Step::Need(_) | Step::Emit(_) => Some(0),
        }
    }

    pub(crate) fn has_work_in_flight(&self) -> bool {
        matches!(self.phase, Phase::Calling { .. })
            || self.is_guest_running()
            || self.pending().iter().any(|it| self.is_in_flight(it))
    }

    /// Whether the last turn stopped short of its end in a way that another try may get past.
    pub fn can_be_retried(&self) -> bool {
        let is_retriable =
            |reason| matches!(reason, EndReason::Failed | EndReason::MaxTokens | EndReason::MaxIterations);
        matches!(&self.phase, Phase::Ended(ending) if is_retriable(ending.reason))
    }

    /// Whether the world is carrying the call out, and will report on it.
    fn is_in_flight(&self, pending: &Pending) -> bool {
        pending.progress == Progress::Started && !self.is_errand(pending.call.id)
    }

    /// The message that was queued under `key`, or an error if that message said something else.
    pub fn queued_under(&self, key: Option<&str>, prompt: &Prompt) -> Result<Option<MessageId>, Error> {
        match key.and_then(|key| self.message_keys.get(key)) {
            Some((_, said)) if *said != fingerprint(prompt) => {
                let message = "this key was already used for a different message";
                Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each message a key of its own"))
            }
            known => Ok(known.map(|(message, _)| *message)),
        }
    }

    pub fn next_message(&self) -> MessageId {
        MessageId(self.messages + 1)
    }

    fn take_message(&self, message: Message, opening: Option<Opening>) -> Result<Vec<Event>, Error> {
        let Message { key, prompt, inputs, deposit, if_working, client_tools, lease_ms } = message;
        if self.queued_under(key.as_deref(), &prompt)?.is_some() {
            return Ok(Vec::new());
        }
        if if_working == Some(self.is_between_turns()) {
            return Err(self.wrong_state(if self.is_between_turns() { "steer" } else { "start a turn of" }));
        }
        if prompt.is_blank() {
            return Err(Error::new(ErrorCode::BadArgument, "the message is empty").with_hint("say what to do"));
        }
        if self.inbox.len() >= MAX_QUEUED_MESSAGES && !self.is_between_turns() {
            let message = format!("run {} has {MAX_QUEUED_MESSAGES} unread messages, which is the limit", self.id);
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint("answer or resume the run first"));
        }
        let mut events = self.take_inputs(&inputs)?;
        if let Some((region, text)) = deposit {
            let admitted = self.writable(&region).and_then(|view| self.admit(view, text.len(), 0));
            admitted.map_err(|why| Error::new(ErrorCode::BadArgument, why))?;
            events.push(Event::RegionDeposited { region, text });
        }
        events.push(Event::MessageQueued { message: self.next_message(), key, prompt });
        if self.is_between_turns() {
            let mut opening = opening.ok_or_else(|| self.wrong_state("start a turn of"))?;
            self.check_client_tools(&client_tools, &opening.tools)?;
            (opening.settings.client_tools, opening.settings.lease_ms) = (client_tools, lease_ms);
            events.extend(self.open_turn(opening)?);
        }
        Ok(events)
    }

    pub(crate) fn wrong_state(&self, verb: &str) -> Error {
        let status = self.status().0;
        let error = Error::new(ErrorCode::WrongState, format!("cannot {verb} run {}: its status is {status}", self.id));
        if status.is_finished() { error.with_hint(format!("`lev msg {} TEXT` continues it", self.id)) } else { error }
    }

    fn cancel(&self, partial: String) -> Vec<Event> {
        if matches!(self.phase, Phase::Ended(_)) || self.hold == Some(Hold::Cancelling) {
            return Vec::new();
        }
        let mut events = vec![Event::CancelRequested];
        if let Some(errand) = self.pending().iter().find(|pending| self.is_errand(pending.call.id)) {
            let result = CallResult::new(CallStatus::Cancelled, "the user cancelled the turn, and its agents with it");
            events.push(Event::finished(&errand.call, result));
        }
        if let Phase::Calling { message, attempt } = self.phase {
            let begun = self.usage_of_cancelled(&partial).map(|usage| self.spend(usage));
            // The user has read this text, so it stays in the conversation.
            events.push(if partial.trim().is_empty() {
                Event::ReplyAbandoned {
                    message,
                    attempt,
                    reason: "cancelled".into(),
                    retry_at_ms: None,
                    counted: false,
                }
            } else {
                let reply = Reply { parts: vec![Part::Text(partial)], stop: Stop::Cancelled };
                Event::ReplyReceived { message, attempt, reply }
            });
            events.extend(begun);
        }
        events
    }

    fn close_requests(&self) -> Vec<Event> {
        self.open_requests().map(|request| Event::settled(request, Settlement::Cancelled, None)).collect()
    }

    /// Gives every call its result. A started call reports for itself, so the turn ends only when it has stopped.
    fn wind_down(&self) -> Step {
        let mut events = self.close_requests();
        for pending in self.pending().iter().filter(|pending| pending.progress != Progress::Started) {
            let result = CallResult::new(CallStatus::Cancelled, "the user cancelled the turn before this call ran");
            events.push(Event::finished(&pending.call, result));
        }
        match (events.is_empty(), self.pending().is_empty()) {
            (false, _) => Step::Emit(events),
            (true, false) => Step::Wait,
            (true, true) => Step::Emit(self.end(EndReason::Cancelled, None)),
        }
    }

    fn recover(&self, tick: Tick) -> Vec<Event> {
        if let Phase::Calling { message, attempt } = self.phase {
            let reason = "the daemon restarted".into();
            return vec![Event::ReplyAbandoned {
                message,
                attempt,
                reason,
                retry_at_ms: Some(tick.now_ms),
                counted: false,
            }];
        }
        let started = self.pending().iter().filter(|pending| self.is_in_flight(pending));
        started
            .map(|pending| {
                if self.only_reads(&pending.call.tool) || self.contact(pending.call.id).is_some() {
                    return Event::CallInterrupted { call: pending.call.id };
                }
                let text = "lev was stopped while this call ran. It may have done all, part or none of its work, and \
                            it was not run again. Check before you repeat it";
                Event::finished(&pending.call, CallResult::new(CallStatus::OutcomeUnknown, text))
            })
            .collect()
    }

    /// Fails the turn after a fault in lev itself. It takes no edge and starts no other turn, so that the fault cannot
    /// come again by itself.
    pub fn break_down(&self, error: &str) -> Vec<Event> {
        if self.is_between_turns() {
            return Vec::new();
        }
        let mut events = self.close_requests();
        if let Phase::Calling { message, attempt } = self.phase {
            let reason = error.to_owned();
            events.push(Event::ReplyAbandoned { message, attempt, reason, retry_at_ms: None, counted: false });
        }
        events.extend(self.pending().iter().map(|pending| {
            let result = match pending.progress == Progress::Started {
                true => CallResult::new(CallStatus::OutcomeUnknown, "lev broke down while this call ran"),
                false => CallResult::new(CallStatus::Cancelled, "lev broke down before this call ran"),
            };
            Event::finished(&pending.call, result)
        }));
        events.extend(self.ending(EndReason::Failed, Some(error.to_owned())));
        events
    }

    pub(crate) fn deliveries(&self) -> Vec<Event> {
        self.inbox.iter().map(|(message, _)| Event::MessageDelivered { message: *message }).collect()
    }

    fn ending(&self, reason: EndReason, error: Option<String>) -> Vec<Event> {
        let standing = self.turn.interlude.as_ref().map(|before| before.reason.status());
        let status = Event::StatusChanged { status: standing.unwrap_or(reason.status()), waiting_on: None };
        vec![status, Event::TurnEnded { reason, error, standing }]
    }

    /// Ends the turn. Unread messages start another, except after a cancel, when they wait for the next one.
    pub(crate) fn end(&self, reason: EndReason, error: Option<String>) -> Vec<Event> {
        let mut events = self.ending(reason, error);
        // A summary does not wake the messages that a cancel has left waiting.
        let waiting = if self.turn.interlude.is_some() { self.turn.unread_at_start } else { 0 };
        if self.inbox.len() > waiting && reason != EndReason::Cancelled {
            let first = self.first_model(self.stage_index).filter(|_| reason == EndReason::Failed);
            events.extend(first.and_then(|model| self.switch_to(model)));
            events.push(Event::TurnStarted(Box::new(Settings { is_stale: true, ..self.turn.settings.clone() })));
            if let Some(Hold::Paused(waiting)) = &self.hold {
                events.push(Event::Paused {
                    problem: waiting.as_ref().and_then(|waiting| waiting.detail.clone()),
                    limit: waiting.as_ref().and_then(|waiting| waiting.limit),
                    reason: waiting.as_ref().map(|waiting| waiting.reason),
                });
            }
        }
        events
    }
}
