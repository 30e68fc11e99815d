//! How messages, notes of an undo, and the hooks that see messages and calls, change a run.

use lev_protocol::{MessageId, Prompt};

use crate::run::inbox::Unread;
use crate::{Entry, Event, FilesEvent, HookRecord, RoundOutcome, Run, Trigger};

impl Run {
    pub(super) fn apply_message(&mut self, key: Option<&String>, unread: Unread) {
        if self.inbox.awaits_task() {
            self.context.seed_with_task(&self.blueprint, &unread.text());
        }
        self.inbox.push(key, unread);
    }

    /// A rejected task must not reach the model through a region either.
    pub(super) fn apply_rejection(&mut self, message: MessageId) {
        let is_before_task = self.context.conversation().is_empty() && !self.is_external();
        self.inbox.reject(message, is_before_task);
        if !is_before_task {
            return;
        }
        self.context.forget_task(&self.blueprint);
        if let Some(next) = self.inbox.unread().next() {
            self.context.seed_with_task(&self.blueprint, &next.text());
        }
    }

    /// Takes the oldest unread message, and returns it as the model gets it.
    pub(super) fn deliver_next(&mut self) -> Option<Prompt> {
        let Unread { mut prompt, expansion, .. } = self.inbox.pop()?;
        if let Some(expansion) = expansion {
            prompt.text = expansion.text();
            self.permissions.add_turn_rules(&expansion.into_rules());
        }
        self.turn.note_message();
        self.hooks.note_message();
        self.checks.start_over();
        Some(prompt)
    }

    /// It is called once the event has been applied.
    pub(super) fn note_file_work(&mut self, event: &Event) {
        let may_start_work = matches!(event, Event::CallStarted { .. } | Event::External(_) | Event::Check(_));
        if may_start_work
            && !self.files.has_worked_on_folder()
            && self.file_work().is_some_and(|work| work.paths.is_none())
        {
            self.files.note_work_on_folder();
        }
    }

    pub(super) fn apply_files_event(&mut self, event: &FilesEvent) {
        self.files.apply(event);
        if let FilesEvent::Undone(_) = event {
            self.checks.note_work();
        }
        match event.note_for_model() {
            Some(note) if self.is_external() => self.external.keep_for_next_turn(&note),
            Some(note) => self.context.add_entry(Entry::Note(note)),
            None => {}
        }
    }

    pub(super) fn apply_hook_record(&mut self, record: &HookRecord) {
        match record {
            HookRecord::Due(trigger) => self.hooks.set_due(*trigger),
            HookRecord::Started { trigger, commands } => self.hooks.start_round(*trigger, commands.len()),
            HookRecord::Resumed => {}
            HookRecord::Ended { trigger, outcome } => self.apply_round(*trigger, outcome),
            HookRecord::Noted => self.context.add_entry(Entry::Note(self.hooks.tell())),
        }
    }

    fn apply_round(&mut self, trigger: Trigger, outcome: &RoundOutcome) {
        self.hooks.end_round(trigger, outcome);
        match trigger {
            Trigger::InlineCommand(message) => self.inbox.insert_output(message, &outcome.context),
            Trigger::BeforeCall(call) | Trigger::Permission(call) => {
                let Some(pending) = self.phase.pending_mut(call) else { return };
                pending.hooks.add(trigger, outcome);
                if let Some(arguments) = &outcome.arguments {
                    pending.call.arguments.clone_from(arguments);
                }
            }
            Trigger::AfterCall(call) if !outcome.context.is_empty() => {
                self.context.add_to_result(call, &format!("[a hook adds] {}", outcome.context));
            }
            Trigger::AfterCall(_) | Trigger::Session(_) | Trigger::Prompt(_) | Trigger::Stop => {}
        }
    }
}
