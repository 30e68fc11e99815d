//! What follows from a round of hooks.

use lev_blueprint::tools::Policy;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, CallStatus, MessageId};

use crate::context::paragraphs;
use crate::stages::objections::Objection;
use crate::{Event, HookOutput, HookRecord, RoundOutcome, Run, Trigger};

/// How often in a row hooks may send back a model that has stopped.
const MAX_STOP_BLOCKS: u32 = 8;
const INTERRUPTED: &str = "it was interrupted before it gave its answer, and is not run twice; try again";

/// What the hooks say together. The strictest ruling wins.
fn combine(trigger: Trigger, outputs: &[HookOutput]) -> RoundOutcome {
    let is_guard = matches!(trigger, Trigger::InlineCommand(_) | Trigger::Prompt(_) | Trigger::BeforeCall(_));
    if is_guard && outputs.iter().any(|output| output.was_interrupted) {
        return RoundOutcome { ruling: Some(Policy::Deny), reason: INTERRUPTED.into(), ..RoundOutcome::default() };
    }
    let ruling = outputs.iter().filter_map(|output| output.ruling).max();
    let deciding = outputs.iter().filter(|output| output.ruling == ruling);
    let reasons: Vec<_> = deciding.map(|output| &output.reason).collect();
    let contexts: Vec<_> = outputs.iter().map(|output| &output.context).collect();
    let halt = outputs.iter().find_map(|output| output.halt.as_deref());
    RoundOutcome {
        ruling,
        reason: paragraphs(&reasons),
        context: paragraphs(&contexts),
        arguments: outputs.iter().rev().find_map(|output| output.arguments.clone()),
        halt: halt.map(|why| with_reason("a hook stopped the run", why)),
    }
}

fn with_reason(fact: &str, reason: &str) -> String {
    if reason.is_empty() { fact.to_owned() } else { format!("{fact}: {reason}") }
}

impl Run {
    /// Starts the hooks that the daemon has chosen. `commands` is empty if none matches.
    pub(crate) fn start_hooks(&self, trigger: Trigger, commands: Vec<String>) -> Vec<Event> {
        if commands.is_empty() {
            return vec![Event::Hook(HookRecord::Ended { trigger, outcome: RoundOutcome::default() })];
        }
        vec![Event::Hook(HookRecord::Started { trigger, commands })]
    }

    pub(crate) fn take_hook_outputs(&self, outputs: &[HookOutput]) -> Vec<Event> {
        let Some((trigger, _)) = self.running_hooks() else { return Vec::new() };
        let mut outcome = combine(trigger, outputs);
        let is_blocked = outcome.ruling == Some(Policy::Deny);
        let consequences = match trigger {
            Trigger::Prompt(message) if is_blocked => self.reject("a hook rejected the message", message, &mut outcome),
            Trigger::InlineCommand(message) if is_blocked => {
                self.reject("the message was not sent, because a command in it failed", message, &mut outcome)
            }
            Trigger::BeforeCall(call) | Trigger::Permission(call) => self.settle_hooked_call(call, &mut outcome),
            Trigger::AfterCall(_) => {
                outcome.context = paragraphs(&[&outcome.reason, &outcome.context]);
                Vec::new()
            }
            // The turn is ending anyway, and whoever asks for its end wins.
            Trigger::Stop if outcome.halt.take().is_some() || self.is_cancelling() => Vec::new(),
            Trigger::Stop if is_blocked => self.send_back(&outcome.reason),
            Trigger::Session(_) | Trigger::InlineCommand(_) | Trigger::Prompt(_) | Trigger::Stop => Vec::new(),
        };

        let notices = outputs.iter().filter_map(|output| output.notice.clone());
        let mut events: Vec<_> = notices.map(|text| Event::Noticed { text }).collect();
        events.push(Event::Hook(HookRecord::Ended { trigger, outcome }));
        events.extend(consequences);
        events
    }

    /// Takes a message back. A turn that has nothing else to answer fails with the reason.
    fn reject(&self, fact: &str, message: MessageId, outcome: &mut RoundOutcome) -> Vec<Event> {
        let reason = with_reason(fact, &outcome.reason);
        outcome.context.clear();
        if !self.turn().has_message() && self.inbox().unread().all(|unread| unread.id == message) {
            outcome.halt = Some(reason.clone());
        }
        vec![Event::MessageRejected { message, reason }]
    }

    fn settle_hooked_call(&self, call: CallId, outcome: &mut RoundOutcome) -> Vec<Event> {
        let Some(pending) = self.pending_call(call) else { return Vec::new() };
        if self.is_cancelling() {
            return Vec::new();
        }
        if outcome.ruling == Some(Policy::Deny) {
            let why = with_reason("a hook blocked this call", &outcome.reason);
            return vec![Event::finished(&pending.call, CallResult::new(CallStatus::Denied, why))];
        }
        if let Some(arguments) = &outcome.arguments {
            let change = format!("Your call of {} was changed to {}", pending.call.tool, excerpt(arguments, 500));
            outcome.context = paragraphs(&[&outcome.context, &change]);
        }
        Vec::new()
    }

    fn send_back(&self, reason: &str) -> Vec<Event> {
        if self.hooks().stop_blocks >= MAX_STOP_BLOCKS || !self.has_calls_left() {
            let text = with_reason("the turn ends although a hook still objects", &excerpt(reason, 200));
            return vec![Event::Noticed { text }];
        }
        let text = with_reason("a hook sends the model back", &excerpt(reason, 200));
        let objection = with_reason("One of the user's hooks says that the work is not done", reason);
        vec![Event::Noticed { text }, Objection::Hook.raise(&objection)]
    }
}
