//! How each event changes a run. Most are handed to the part that they are about.
//!
//! Invariant: nothing is decided here, so replaying a run's events gives the state that it had.

mod goals;
mod messages;

use lev_blueprint::tools::ToolClass;
use lev_blueprint::{CONVERSATION, FINAL_OUTPUT};
use lev_protocol::{
    Answer, CallId, CallResult, CallStatus, EndReason, Interaction, InteractionKind, Limit, Settlement, Usage,
    WaitReason, Waiting,
};

use super::inbox::Unread;
use super::phase::{Ending, Hold, PendingCall, Phase, Progress, Retry};
use crate::jobs::Jobs;
use crate::permissions::Permissions;
use crate::stages::objections::Objection;
use crate::views::status::Status;
use crate::{
    ChildRequest, Entry, Event, ExternalEvent, HookEvent, Launch, NO_MESSAGE, Reply, Run, SETUP_JOB, SessionSource,
    Settings, Stop, ToolKind,
};

impl Run {
    /// Folds an event that happened at `at_ms` into the state.
    pub fn apply(&mut self, event: &Event, at_ms: i64) {
        self.count_time(event, at_ms);
        self.updated_at_ms = at_ms;
        self.outputs.apply(event, at_ms);

        let is_external = self.is_external();
        if is_external {
            self.external.observe(&self.launch.agent, event, at_ms);
        }
        match event {
            // The run and its turns.
            Event::Spawned(launch) => self.apply_spawn(launch, at_ms),
            Event::Forked(state) => self.apply_fork((**state).clone()),
            Event::TurnStarted(settings) => self.apply_turn_start(settings),
            Event::SettingsRenewed(settings) => self.turn.replace_settings((**settings).clone()),
            Event::TurnEnded { reason, error, .. } => {
                self.apply_turn_end(Ending { reason: *reason, error: error.clone() });
            }
            Event::Paused { problem, limit, reason } => self.apply_pause(problem.clone(), *limit, *reason),
            Event::Resumed => {
                self.hold = None;
                self.stages.forget_repetition();
                self.models.resume();
            }
            Event::CancelRequested => {
                self.hold = Some(Hold::Cancelling);
                self.children.end_task();
            }
            Event::StatusChanged { status, waiting_on } => {
                self.announced = Status { status: *status, waiting_on: waiting_on.clone() };
            }
            Event::ModeChanged { mode } => self.permissions.set_mode(*mode),
            Event::BudgetSet(budget) => self.spending.set_budget(*budget),
            Event::Deleted => {
                self.is_deleted = true;
                self.jobs.drop_all();
            }
            Event::Moved => self.has_moved = true,
            Event::Arrived(place) => self.apply_arrival(place),

            // The user's own set-up.
            Event::RulesChanged(ruleset) => self.permissions.set_ruleset(ruleset),
            Event::TurnRulesAdded { rules } => self.permissions.add_turn_rules(rules),
            Event::GrantsSaved { grants } => self.permissions.add_saved_grants(grants),
            Event::GuidanceChanged(guidance) => self.context.set_guidance(&self.blueprint, guidance),
            Event::InstructionsAdded(nested) => self.context.add_instructions(nested),
            Event::SkillLoaded { call, name } => self.context.note_skill(*call, name),
            Event::Hook(record) => self.apply_hook_record(record),

            // The goal.
            Event::Check(record) => self.apply_check_record(record),

            // The sandbox, and the hosts that it may reach.
            Event::SandboxDescribed(info) => self.permissions.set_sandbox(info.clone()),
            Event::RequestOpened(request) if request.host().is_some() => {
                self.permissions.hosts_mut().open(request.clone());
            }
            Event::RequestSettled { request, settlement, .. } if self.permissions.is_about_host(request) => {
                self.permissions.settle_host(settlement);
            }
            Event::HostRefused { host, why } => self.permissions.hosts_mut().decide(host.clone(), Some(why.clone())),
            Event::HostsNoted => self.context.add_entry(Entry::Note(self.permissions.hosts_mut().tell())),

            // Background jobs.
            Event::JobStarted { job, command, has_input, confined } => {
                self.jobs.start(*job, command, *has_input, *confined, at_ms);
            }
            Event::JobRead { job, read_bytes } => self.jobs.note_read(*job, *read_bytes),
            Event::JobEnded { job, ending, .. } => {
                self.jobs.end(*job, ending);
                if *job == SETUP_JOB {
                    self.permissions.hosts_mut().end_command();
                }
            }
            Event::JobNoted { job } => {
                if let Some(note) = self.jobs.tell(*job) {
                    self.context.add_entry(Entry::Note(note));
                }
            }
            Event::JobClosed { job } => self.jobs.close(*job),
            Event::JobsDropped => self.jobs.drop_all(),
            Event::JobInputClosed { job } => self.jobs.close_input(*job),
            Event::SetupSkipped => self.jobs.skip_setup(),

            // Another agent's turn, which has no conversation and no pending calls in this run.
            Event::External(ExternalEvent::HandedOver { to }) => self.apply_handover(to),
            Event::External(event) => self.external.apply(event),
            Event::Reminded { text, .. } if is_external => {
                self.external.send_back(text);
                self.checks.note_work();
            }
            Event::Noted { text } if is_external => self.external.keep_for_next_turn(text),
            Event::MessageDelivered { .. } if is_external => {
                if let Some(prompt) = self.deliver_next() {
                    self.external.add_to_prompt(prompt.text);
                }
            }
            Event::ReplyStarted { message, .. } if is_external => {
                self.inbox.use_id(*message);
                self.external.start_reply(*message);
            }
            Event::ReplyAbandoned { .. } if is_external => self.external.abandon_reply(),
            Event::ReplyReceived { reply, .. } if is_external => {
                self.external.add_reply(reply);
                self.count_reply(reply);
            }
            Event::CallStarted { call, .. } if is_external => self.external.start_call(*call),
            Event::CallFinished { call, .. } if is_external => {
                self.external.finish_call(*call);
                self.permissions.hosts_mut().end_command();
            }
            Event::RequestOpened(request) if is_external && request.has_call() => {
                self.external.open_request(request.clone())
            }
            Event::RequestSettled { call, settlement, .. } if is_external && *call != Interaction::NO_CALL => {
                if let Some(request) = self.external.settle_request(settlement) {
                    self.permissions.remember(&request, settlement);
                }
            }

            // Messages, and lev's own notes to the model.
            Event::MessageQueued { message, key, prompt, expansion } => {
                self.apply_message(
                    key.as_ref(),
                    Unread { id: *message, prompt: prompt.clone(), expansion: expansion.clone() },
                );
            }
            Event::MessageRejected { message, .. } => self.apply_rejection(*message),
            Event::MessageDelivered { .. } => {
                if let Some(prompt) = self.deliver_next() {
                    self.context.add_entry(Entry::User(prompt));
                    self.stages.forget_repetition();
                    self.expect_reply();
                }
            }
            Event::Reminded { text, objection } => {
                self.context.add_entry(Entry::Note(text.clone()));
                self.stages.count_objection(*objection);
                if *objection == Objection::Command {
                    self.jobs.note_reminder();
                }
                if *objection == Objection::Hook {
                    self.hooks.note_stop_block();
                }
                self.checks.note_work();
                self.expect_reply();
            }
            Event::PlanModeNoted { on } => {
                self.context.note_plan_mode(*on);
                self.expect_reply();
            }
            Event::EnvironmentDescribed(environment) => self.context.set_environment(environment.clone()),
            Event::Briefed => self.context.brief(self.facts()),
            Event::PlanUpdated { steps } => self.context.set_plan(steps),
            Event::Noted { text } => self.context.add_entry(Entry::Note(text.clone())),
            Event::RepetitionNoted { text } => {
                self.context.add_entry(Entry::Note(text.clone()));
                self.stages.note_repetition_told();
            }

            // Regions.
            Event::RegionSeeded { region, text } => {
                self.context.keep_for_workers(&self.blueprint, region, text);
                self.context.seed(region, text);
            }
            Event::DeferredSeedsLoaded => self.context.set_deferred_seeds(false),
            Event::SeedCut { region, .. } => self.context.note_cut_seed(region),
            Event::RegionWritten { region, key, text, replaces } => {
                self.context.write(region, key.as_ref(), text, *replaces);
                self.note_write(region);
            }
            Event::RegionDeposited { region, text } => {
                self.context.receive(region, None, text.clone());
                self.note_write(region);
            }
            Event::ResultRouted { call, region, key } => {
                if let Some(text) = self.context.take_result(*call, region) {
                    self.context.receive(region, key.clone(), text);
                    self.note_write(region);
                }
            }
            Event::ItemMarked { region, item, note } => {
                self.context.mark_item(region, *item, note.as_deref());
                self.note_write(region);
            }
            Event::DocumentKept { region, text } => {
                self.context.clear(region);
                self.context.seed(region, text);
                self.stages.note_update(region);
            }
            Event::RegionTrimmed { region, dropped } => self.context.drop_items(region, dropped),
            Event::RegionCleared { region } => self.context.clear(region),
            Event::ItemCut { region, item, max_bytes } => self.context.cut_item(region, *item, *max_bytes),

            // The window, and compaction.
            Event::ContextTrimmed { dropped } => self.context.trim_conversation(dropped),
            Event::ResultsCleared { calls } => self.context.clear_results(calls),
            Event::PromptRenewed => self.context.renew_prompt(),
            Event::KeptMessagesDropped { dropped } => self.context.conversation_mut().drop_kept_messages(dropped),
            Event::ImagesDropped => self.context.conversation_mut().drop_newest_images(),
            Event::ResultsCut { max_bytes } => {
                self.context.conversation_mut().cut_results(*max_bytes);
                self.calls.forget_undelivered_sightings();
            }
            Event::ReasoningDropped => self.context.conversation_mut().drop_signatures(),
            Event::WindowNarrowed { estimate_tokens } => self.context.narrow_window(*estimate_tokens),
            Event::CompactionRequested { alone } => {
                self.context.set_wants_compaction(true);
                if *alone && let Phase::Ended(ending) = &self.phase {
                    self.turn.restore_afterwards(ending.clone());
                }
            }
            Event::CompactionFinished => self.context.set_wants_compaction(false),
            Event::SummaryBegun(job) => {
                self.context.begin_summary((**job).clone());
                self.phase = Phase::READY;
            }
            Event::Summarised { region, text } => {
                self.context.finish_summary(text);
                if region == CONVERSATION {
                    self.context.set_progress(self.progress_note());
                    self.hooks.start_session(SessionSource::Compact);
                }
                self.models.forget_failures();
                self.phase = Phase::READY;
            }
            Event::SummaryAbandoned => {
                self.context.abandon_summary();
                self.models.forget_failures();
                self.phase = Phase::READY;
            }

            // Stages.
            Event::StageEntered { index, .. } => self.apply_stage_entry(*index),
            Event::StageCapped => {
                self.stages.cap();
                self.phase = Phase::Replied(Stop::Finished);
            }
            Event::StageConcluded => self.phase = Phase::Replied(Stop::Finished),
            Event::StageLeft(transition) => {
                self.stages.leave((**transition).clone());
                self.models.forget_failures();
                self.phase = Phase::READY;
            }
            Event::RoutingBegun { roomy } => {
                self.stages.begin_routing(*roomy);
                self.phase = Phase::READY;
            }
            Event::RouteAnswered { to, .. } => {
                self.stages.answer_route(to.clone());
                self.models.forget_failures();
                self.phase = Phase::Replied(Stop::Finished);
            }
            Event::Waived { objection, regions } => self.stages.waive(*objection, regions),
            Event::CheckpointsMoved(checkpoints) => self.stages.move_checkpoints(*checkpoints),
            Event::DocumentEdited { text } => self.stages.edit_document(text),
            Event::OutputSubmitted { .. } => self.stages.note_submission(),

            // Model calls.
            Event::ModelsPlanned(plan) => self.models.set_plan((**plan).clone()),
            Event::ModelChosen(model) => {
                self.models.choose(model.clone());
                self.context.forget_calibration();
            }
            Event::FailedOver => self.models.count_failover(),
            Event::OutageLasted(outage) => self.models.note_outage(outage.clone(), self.context.is_summarising()),
            Event::ReplyStarted { message, attempt, estimate_tokens, tool_bytes } => {
                self.inbox.use_id(*message);
                self.models.start_call(self.context.is_summarising(), at_ms);
                self.context.note_sent();
                if *message != NO_MESSAGE {
                    self.hooks.note_model_call();
                    self.checks.note_work();
                }
                self.context.note_estimate(*estimate_tokens, *tool_bytes);
                self.phase = Phase::Calling { message: *message, attempt: *attempt };
            }
            Event::ReplyAbandoned { message, attempt, retry_at_ms, counted, .. } => {
                if *counted {
                    self.models.count_failure();
                }
                let retry = Retry { message: *message, attempt: attempt + 1, at_ms: retry_at_ms.unwrap_or(0) };
                self.phase = Phase::Ready { retry: Some(retry) };
            }
            Event::ReplyReceived { reply, .. } => self.apply_reply(reply),
            Event::TokensUsed { call, total, cost_usd, .. } => self.apply_usage(*call, *total, *cost_usd),

            // Tool calls, and requests to a person.
            Event::ToolsListed(listing) => self.calls.set_mcp(listing),
            Event::CallProposed { call, preview, cleared, stamp, confined, read_only, only_inspects, .. } => {
                if let Some(pending) = self.phase.pending_mut(*call) {
                    pending.confined = *confined;
                    pending.read_only = *read_only;
                    pending.only_inspects = *only_inspects;
                    pending.paths.clone_from(&preview.paths);
                    pending.stamp.clone_from(stamp);
                    pending.progress = if *cleared { Progress::Cleared } else { Progress::Unreviewed };
                }
            }
            Event::CallStarted { call, .. } => self.phase.set_progress(*call, Progress::Started),
            Event::CallInterrupted { call } => self.phase.set_progress(*call, Progress::Cleared),
            Event::CallFinished { call, result, .. } => self.apply_result(*call, result),
            Event::FilesSeen { sightings } => self.calls.add_sightings(sightings),
            Event::RequestOpened(request) if request.has_call() => {
                self.phase.set_progress(request.call, Progress::Asking(request.clone()));
            }
            Event::RequestOpened(request) => self.phase = Phase::Checkpoint(request.clone()),
            Event::RequestSettled { call, settlement, .. } => self.apply_settlement(*call, settlement),

            Event::Files(event) => self.apply_files_event(event),

            // Children.
            Event::ChildTaskBegun(task) => {
                if task.is_fan_out() {
                    self.stages.count_fan_out_items(task.assignment_count());
                }
                self.children.begin_task((**task).clone());
            }
            Event::ChildSpawned { child, label, .. } => self.children.add(child, label),
            Event::ChildEnded { child, outcome } => self.children.record_outcome(child, outcome),
            Event::ChildTaskEnded { error } => {
                let ended = self.children.end_task();
                if ended.is_some_and(|task| task.is_fan_out()) {
                    self.stages.end_fan_out(error.clone());
                }
            }

            // These are for subscribers, the store and the daemon alone.
            Event::ContextMeasured { .. }
            | Event::HistoryInherited { .. }
            | Event::TimeUsed { .. }
            | Event::CallResumed { .. }
            | Event::HostSaved { .. }
            | Event::Noticed { .. } => {}
        }
        self.note_file_work(event);
    }

    /// Only the time of work in flight counts. A run that waits, for a slot, a retry or a daemon, is not stuck.
    fn count_time(&mut self, event: &Event, at_ms: i64) {
        // What comes before the first event of a recovery is time in which there was no daemon.
        let is_recovery = matches!(event, Event::ReplyAbandoned { counted: false, .. } | Event::CallInterrupted { .. })
            || matches!(event, Event::CallFinished { result, .. } if result.status == CallStatus::OutcomeUnknown);
        let elapsed_ms = (at_ms - self.updated_at_ms).max(0);
        if self.has_work_in_flight() && !is_recovery && !self.waits_for_host() {
            self.stages.count_work(elapsed_ms);
        }
        if self.hold.is_none() {
            self.external.count_work(elapsed_ms.cast_unsigned());
        }
    }

    fn apply_spawn(&mut self, launch: &Launch, at_ms: i64) {
        self.launch = launch.clone();
        self.started_at_ms = at_ms;
        self.permissions = Permissions::at_launch(launch);
        self.jobs = Jobs::new(launch.setup.is_some());
        self.hooks.start_session(SessionSource::Startup);
        self.spending.set_budget(launch.budget);
        self.context.set_deferred_seeds(launch.has_deferred_seeds);
    }

    fn apply_turn_start(&mut self, settings: &Settings) {
        let last_end = self.last_end();
        self.turn.start(settings.clone(), last_end.is_some(), self.inbox.len());
        self.stages.start_turn(last_end, self.turn.only_compacts());
        self.models.start_turn(last_end);
        self.context.start_turn();
        self.hooks.start_turn(self.updated_at_ms);
        if !self.turn.only_compacts() {
            self.checks.start_over();
        }
        self.external.start_turn();
        self.files.start_turn();
        self.phase = Phase::READY;
    }

    fn apply_turn_end(&mut self, ending: Ending) {
        // A prompt that the model refuses would spoil every later turn.
        if ending.reason == EndReason::Refusal {
            self.context.forget_turn();
        }
        if !self.keeps_jobs_after(ending.reason) {
            self.jobs.drop_all();
        }
        self.hold = None;
        self.permissions.end_turn();
        self.context.end_turn(self.turn.only_compacts());
        self.stages.end_turn();
        self.models.end_turn();
        self.children.end_task();
        self.hooks.end_turn(self.updated_at_ms);
        self.checks.end_turn();
        self.external.end_turn();
        self.phase = Phase::Ended(self.turn.take_ending_to_restore().unwrap_or(ending));
    }

    fn apply_pause(&mut self, problem: Option<String>, limit: Option<Limit>, reason: Option<WaitReason>) {
        let implied_reason = if limit.is_some() { WaitReason::Budget } else { WaitReason::NeedsSetup };
        let reason = reason.unwrap_or(implied_reason);
        let until_ms = if reason == WaitReason::UsageLimit { self.usage_limit_ends_at_ms() } else { None };
        let waiting = problem.map(|problem| Waiting { reason, detail: Some(problem), limit, until_ms });
        self.hold = Some(Hold::Paused(waiting));
    }

    /// The conversation has gained something for the model to answer, so the stage is not at its end.
    fn expect_reply(&mut self) {
        self.stages.reopen();
        if let Phase::Replied(_) = self.phase {
            self.phase = Phase::READY;
        }
    }

    fn note_write(&mut self, region: &str) {
        let (_, stage) = self.blueprint.stage(self.stages.index());
        self.stages.note_write(stage, region);
    }

    fn apply_stage_entry(&mut self, index: usize) {
        if self.stages.has_submitted()
            && let Some(output) = self.outputs.text()
        {
            self.context.seed(FINAL_OUTPUT, &output);
        }
        self.stages.enter(index);
        self.permissions.enter_stage();
        self.models.enter_stage();
        self.context.enter_stage();
    }

    fn apply_reply(&mut self, reply: &Reply) {
        let last_stop = self.context.conversation().last_exchange().map(|last| last.reply.stop);
        self.stages.add_reply(reply, last_stop == Some(Stop::MaxTokens));
        self.context.add_reply(self.models.author(), reply);
        self.calls.deliver_sightings();
        self.count_reply(reply);
        self.turn.note_reply();
        self.models.forget_failures();

        let pending: Vec<_> = reply.calls().map(PendingCall::unreviewed).collect();
        self.phase = if !pending.is_empty() {
            Phase::Tools(pending)
        } else if reply.stop == Stop::Unfinished {
            Phase::READY
        } else {
            Phase::Replied(reply.stop)
        };
    }

    fn count_reply(&mut self, reply: &Reply) {
        self.context.count_reply();
        self.stages.add_to_totals(reply);
        if let Some(last) = reply.calls().last() {
            self.calls.use_number(last.id.0);
        }
    }

    fn apply_usage(&mut self, call: Usage, total: Usage, cost_usd: Option<f64>) {
        self.spending.add_call(total, cost_usd);
        self.stages.add_usage(call);
        if self.is_external() {
            self.external.add_usage(call, cost_usd);
        }
        // A call that broke off has no true count of its prompt.
        let has_broken_off = matches!(self.phase, Phase::Ready { retry: Some(_) });
        if !has_broken_off {
            self.context.calibrate(call.prompt_tokens);
        }
    }

    fn apply_result(&mut self, call: CallId, result: &CallResult) {
        self.context.add_result(call, result);
        if let Some((child, ChildRequest::Message { .. })) = self.child_request(call)
            && !self.children.is_task_of(call)
        {
            self.children.expect_outcome_of(child);
        }

        let Some(done) = self.phase.remove_pending(call) else { return };
        let kind = self.resolve(&done.call.tool);
        let only_reads = kind.only_reads();
        let writes_files = kind.class() == Some(ToolClass::Writes);
        let is_hooked = self.has_hooks_for(HookEvent::PostToolUse) && !matches!(kind, ToolKind::Client(_));
        if kind.class() == Some(ToolClass::Command) {
            self.permissions.hosts_mut().end_command();
        }
        self.stages.add_result(&done.call, result, only_reads);
        if writes_files && result.status == CallStatus::Completed {
            for path in &done.paths {
                let file = path.strip_prefix(&self.launch.workdir).unwrap_or(path).display().to_string();
                self.stages.count_edit(&file);
                self.calls.add_modified_file(file);
            }
        }
        if is_hooked && result.status == CallStatus::Completed {
            self.hooks.add_finished_call(done.call);
        }
    }

    /// Only an approval clears a call. What follows from any other settlement is in the same commit.
    fn apply_settlement(&mut self, call: CallId, settlement: &Settlement) {
        if let Phase::Checkpoint(request) = &self.phase {
            if request.is_about_trust() {
                self.turn.settle_trust(request, settlement);
                if let Some(answer) = self.turn.trust_answer().filter(|answer| answer.is_trusted) {
                    self.inbox.take_trust(&answer.subject);
                }
                self.phase = Phase::READY;
            } else {
                self.phase = Phase::Replied(Stop::Finished);
            }
            return;
        }

        let Some(pending) = self.phase.pending_mut(call) else { return };
        let Progress::Asking(request) = std::mem::replace(&mut pending.progress, Progress::Unreviewed) else { return };
        let is_approved = matches!(settlement, Settlement::Answered { answer: Answer::Approve { .. }, .. });
        if is_approved && request.kind == InteractionKind::ToolApproval {
            pending.progress = Progress::Cleared;
            pending.was_approved = true;
        }
        self.permissions.remember(&request, settlement);
    }
}
