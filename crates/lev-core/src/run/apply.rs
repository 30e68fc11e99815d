//! How each event changes a run.

use lev_blueprint::tools::ToolClass;
use lev_blueprint::{CONVERSATION, Condition, FINAL_OUTPUT};
use lev_protocol::text::excerpt;
use lev_protocol::{
    Answer, CallId, CallResult, CallStatus, EndReason, InteractionKind, MessageId, Prompt, RunMode, Scope, Settlement,
    WaitReason, Waiting,
};

use crate::children::{Crew, Purpose};
use crate::context::regions::Origin;
use crate::run::{Ending, Gauge, Hold, Pending, Phase, Progress, Retry, Routing, Turn, Visit};
use crate::stages::end::Objection;
use crate::{Contact, Entry, Event, Exchange, ModelChoice, Reply, Run, Settings, Stop, ToolCall};

/// `flags.modified_files` is rewritten with every commit, so it lists no more than this.
const MAX_MODIFIED_FILES: usize = 200;
const MAX_PATH_STEPS: usize = 1000;
/// How much of a routed result stays in the conversation.
const PREVIEW_CHARS: usize = 160;

const READY: Phase = Phase::Ready { retry: None };

impl Run {
    pub fn apply(&mut self, event: &Event, at_ms: i64) {
        self.count_time(event, at_ms);
        self.updated_at_ms = at_ms;
        self.outputs.apply(event, at_ms);
        if self.via().is_some() && self.apply_hosted(event) {
            return;
        }
        match event {
            Event::Spawned(launch) => {
                self.launch = (**launch).clone();
                self.started_at_ms = at_ms;
                self.mode = if launch.yolo { RunMode::Yolo } else { RunMode::Ask };
                self.budget = launch.budget;
                self.owes_seeds = launch.owes_seeds;
                self.refusals.extend(launch.refusals.iter().cloned());
            }
            Event::Forked(heritage) => self.inherit((**heritage).clone()),
            Event::RegionSeeded { region, text } => {
                let has_seed = self.blueprint.context.regions.get(region).is_some_and(|it| it.seed.is_some());
                if has_seed && self.blueprint.stages.values().any(|stage| stage.worker_stage.is_some()) {
                    self.seeds.insert(region.clone(), text.clone());
                }
                self.seed(region, text);
            }
            Event::DocumentKept { region, text } => {
                self.clear(region);
                self.seed(region, text);
                self.visit.updated_regions.insert(region.clone());
            }
            Event::RegionWritten { region, key, text, replaces } => self.write(region, key.as_ref(), text, *replaces),
            Event::RegionDeposited { region, text } => self.add_item(region, None, text.clone(), Origin::Received),
            Event::RegionTrimmed { region, dropped } => {
                self.regions.remove(region, |item| dropped.contains(&item.id));
                self.conversation.drop_signatures();
            }
            Event::RegionCleared { region } => self.clear(region),
            Event::ItemCut { region, item, max_bytes } => {
                if let Some(item) = self.regions.item_mut(region, |it| it.id == *item) {
                    crate::context::window::cut(&mut item.text, *max_bytes);
                }
                self.conversation.drop_signatures();
            }
            Event::ItemMarked { region, item, note } => {
                match (self.regions.item_mut(region, |it| it.id == *item), note) {
                    (Some(item), Some(note)) => item.text.extend(["\n  note: ", note]),
                    (Some(item), None) => item.done = true,
                    (None, _) => {}
                }
                self.touch(region);
            }
            Event::ResultRouted { call, region, key } => self.route_result(*call, region, key.clone()),
            Event::StageEntered { index, .. } => self.enter(*index),
            Event::StageCapped => {
                (self.visit.is_capped, self.flags.max_iterations_hit) = (true, true);
                self.phase = Phase::Replied(Stop::Finished);
            }
            Event::StageConcluded => self.phase = Phase::Replied(Stop::Finished),
            Event::Waived { objection, regions } => self.waive(*objection, regions),
            Event::CheckpointsMoved(checkpoints) => self.visit.checkpoints = *checkpoints,
            Event::DocumentEdited { text } => self.visit.document.clone_from(text),
            Event::RoutingBegun { roomy } => {
                self.visit.route_asks += 1;
                (self.visit.routing, self.phase) = (Some(Routing { roomy: *roomy }), READY)
            }
            Event::RouteAnswered { to, .. } => {
                (self.visit.routing, self.visit.route) = (None, Some(to.clone()));
                self.routes += 1;
                self.visit.route_asks = 0;
                self.end_trouble();
                self.phase = Phase::Replied(Stop::Finished);
            }
            Event::StageLeft(departure) => {
                self.turn.failed_stages += usize::from(departure.condition != Condition::Always);
                self.visit.routing = None;
                self.end_trouble();
                (self.departure, self.phase) = (Some((**departure).clone()), READY);
            }
            Event::ModelsPlanned(plan) => self.plan = (**plan).clone(),
            Event::ModelChosen(model) => {
                self.model = Some(model.clone());
                self.gauge = Gauge::default();
            }
            Event::FailedOver => (self.visit.failovers, self.turn.failures) = (self.visit.failovers + 1, 0),
            Event::OutageLasted(outage) => {
                self.turn.outage = Some(outage.clone());
                if self.summary.is_none() {
                    self.visit.failovers = 0;
                }
            }
            Event::TurnStarted(settings) => self.start_turn(settings),
            Event::SettingsRenewed(settings) => self.turn.settings = (**settings).clone(),
            Event::SeedsPaid => self.owes_seeds = false,
            Event::SeedCut { region, .. } => drop(self.cut_seeds.insert(region.clone())),
            Event::MessageQueued { message, key, prompt } => self.queue(*message, key.as_ref(), prompt),
            Event::MessageDelivered { .. } => {
                if let Some((_, prompt)) = self.inbox.pop_front() {
                    self.add_prompt(Entry::User(prompt));
                    self.visit.repetition = Default::default();
                }
            }
            Event::Reminded { text, objection } => {
                *self.visit.objections.entry(*objection).or_default() += 1;
                if *objection == Objection::User {
                    (self.visit.iterations, self.visit.is_capped) = (0, false);
                }
                self.add_prompt(Entry::Note(text.clone()));
            }
            Event::Noted { text } => self.conversation.push(Entry::Note(text.clone())),
            Event::RepetitionNoted { text } => {
                self.conversation.push(Entry::Note(text.clone()));
                self.visit.repetition.note_told();
            }
            Event::KeptMessagesDropped { dropped } => self.conversation.drop_kept_messages(dropped),
            Event::ImagesDropped => self.conversation.drop_newest_images(),
            Event::ContextTrimmed { dropped } => {
                self.conversation.keep_user_messages(dropped, false);
                self.drop_entries(dropped);
                self.conversation.has_gap = true;
            }
            Event::ResultsCut { max_bytes } => self.conversation.cut_results(*max_bytes),
            Event::WindowNarrowed { estimate_tokens } => self.gauge.narrowed_tokens = Some(*estimate_tokens),
            Event::ReasoningDropped => self.conversation.drop_signatures(),
            Event::ReplyStarted { message, attempt, estimate_tokens, tool_bytes } => {
                self.messages = self.messages.max(message.0);
                self.answering_model = self.called_model().cloned();
                if self.summary.is_none() {
                    (self.gauge.last_estimate_tokens, self.gauge.tool_bytes) = (*estimate_tokens, *tool_bytes);
                    self.author = self.model.as_ref().map(ModelChoice::name).unwrap_or_default();
                }
                self.phase = Phase::Calling { message: *message, attempt: *attempt };
            }
            Event::ReplyAbandoned { message, attempt, retry_at_ms, counted, .. } => {
                self.turn.failures += u32::from(*counted);
                let retry = Retry { message: *message, attempt: attempt + 1, at_ms: retry_at_ms.unwrap_or(0) };
                self.phase = Phase::Ready { retry: Some(retry) };
            }
            Event::ReplyReceived { reply, .. } => self.add_reply(reply),
            Event::TimeUsed { .. } | Event::Hosted(_) => {}
            Event::BudgetSet(budget) => self.budget = *budget,
            Event::TokensUsed { call, total, cost_usd, .. } => {
                self.cost_usd = self.cost_usd.zip(*cost_usd).map(|(before, more)| before + more);
                self.usage = *total;
                let totals = &mut self.totals[self.stage_index];
                totals.usage = totals.usage + *call;
                // A call that broke off has no true count, and a new model has no estimate to compare one with.
                let has_broken_off = matches!(self.phase, Phase::Ready { retry: Some(_) });
                let estimate = self.gauge.last_estimate_tokens;
                if self.summary.is_none() && !has_broken_off && estimate > 0 {
                    self.gauge.per_mille = call.prompt_tokens.saturating_mul(1000) / estimate;
                }
            }
            Event::CallProposed { call, preview, cleared, stamp, confined, .. } => {
                if let Some(pending) = self.pending_mut(*call) {
                    pending.confined = *confined;
                    pending.paths.clone_from(&preview.paths);
                    pending.stamp.clone_from(stamp);
                    pending.progress = if *cleared { Progress::Cleared } else { Progress::Unreviewed };
                }
            }
            Event::CallStarted { call, .. } => self.set_progress(*call, Progress::Started),
            Event::CallInterrupted { call } => self.set_progress(*call, Progress::Cleared),
            Event::CallFinished { call, result, .. } => {
                if let Some((_, place)) = self.conversation.result_mut(*call) {
                    *place = Some(result.clone());
                }
                self.finish_call(*call, result);
            }
            Event::FilesSeen { sightings } => {
                let seen_files = std::sync::Arc::make_mut(&mut self.seen_files);
                for sighting in sightings {
                    seen_files.add(sighting);
                }
            }
            Event::RequestOpened(request) if !request.has_call() => self.phase = Phase::Checkpoint(request.clone()),
            Event::RequestOpened(request) => self.set_progress(request.call, Progress::Asking(request.clone())),
            Event::RequestSettled { call, settlement, .. } => self.settle(*call, settlement),
            Event::OutputSubmitted { .. } => self.visit.has_submitted = true,
            Event::ErrandBegun(errand) => {
                self.visit.items +=
                    if let Purpose::FanOut { .. } = errand.purpose { errand.assignments.len() } else { 0 };
                self.crew = Some(Crew::new((**errand).clone()));
            }
            Event::ChildSpawned { child, label, .. } => {
                self.children.push(child.clone());
                self.unreported.push(child.clone());
                self.crew.iter_mut().for_each(|crew| crew.take_on(child, label));
            }
            Event::ChildEnded { child, outcome } => {
                self.unreported.retain(|unreported| unreported != child);
                self.crew.iter_mut().for_each(|crew| crew.hear(child, outcome));
            }
            Event::ErrandEnded { error } => {
                if let Some(Purpose::FanOut { .. }) = self.crew.take().map(|crew| crew.errand.purpose) {
                    self.visit.fanned_out = Some(error.clone().map_or(Ok(()), Err));
                    self.visit.is_concluding = true;
                }
            }
            Event::Paused { problem, limit, reason } => {
                let implied = if limit.is_some() { WaitReason::Budget } else { WaitReason::NeedsSetup };
                let reason = reason.unwrap_or(implied);
                let waiting = problem.clone().map(|problem| Waiting { reason, detail: Some(problem), limit: *limit });
                self.hold = Some(Hold::Paused(waiting));
            }
            Event::Resumed => {
                self.hold = None;
                self.visit.repetition = Default::default();
                if self.turn.outage.is_some() {
                    self.end_trouble();
                }
            }
            Event::ModeChanged { mode } => self.mode = *mode,
            Event::PlanModeNoted { on } => {
                (self.plan_mode_noted, self.plan_mode_note) = (*on, self.conversation.next_number());
                self.add_prompt(Entry::Note(crate::run::session::plan_mode_note(*on).into()));
            }
            Event::ToolsListed { tools } => self.mcp_tools.clone_from(tools),
            Event::CompactionRequested { alone } => {
                self.wants_compaction = true;
                if let (true, Phase::Ended(ending)) = (alone, &self.phase) {
                    self.turn.interlude = Some(ending.clone());
                }
            }
            Event::CompactionFinished => self.wants_compaction = false,
            Event::SummaryBegun(job) => (self.summary, self.phase) = (Some((**job).clone()), READY),
            Event::Summarised { text, .. } => self.add_summary(text),
            Event::SummaryAbandoned => {
                self.summary = None;
                self.phase = READY;
                self.end_trouble();
                (self.visit.summary_failed, self.wants_compaction) = (true, false);
            }
            Event::Deleted => self.deleted = true,
            Event::CancelRequested => (self.hold, self.crew) = (Some(Hold::Cancelling), None),
            Event::StatusChanged { status, waiting_on } => self.announced = (*status, waiting_on.clone()),
            Event::TurnEnded { reason, error, .. } => self.end_turn(Ending { reason: *reason, error: error.clone() }),
            Event::PlanUpdated { .. } | Event::ContextMeasured { .. } | Event::Noticed { .. } => {}
        }
    }

    /// Only the time of work in flight counts. A run that waits, for a slot, a retry or a daemon, is not stuck.
    fn count_time(&mut self, event: &Event, at_ms: i64) {
        // What comes before the first event of a recovery is time in which there was no daemon.
        let is_recovery = matches!(event, Event::ReplyAbandoned { counted: false, .. } | Event::CallInterrupted { .. })
            || matches!(event, Event::CallFinished { result, .. } if result.status == CallStatus::OutcomeUnknown);
        if self.has_work_in_flight() && !is_recovery {
            self.visit.worked_ms += (at_ms - self.updated_at_ms).max(0);
        }
    }

    /// The model has answered, so its failures are forgotten.
    fn end_trouble(&mut self) {
        self.turn.failures = 0;
        self.turn.outage = None;
    }

    fn start_turn(&mut self, settings: &Settings) {
        let before = self.last_end();
        self.turn = Turn {
            settings: settings.clone(),
            is_follow_up: before.is_some(),
            follows_success: before == Some(EndReason::Done),
            interlude: self.turn.interlude.take(),
            unread_at_start: self.inbox.len(),
            ..Turn::default()
        };
        // What the stage has achieved still counts, and its limits start again.
        let Visit { used_tools, updated_regions, has_submitted, failovers, fanned_out, .. } =
            std::mem::take(&mut self.visit);
        let failovers = if before == Some(EndReason::Failed) { 0 } else { failovers };
        let fanned_out = fanned_out.filter(Result::is_ok);
        self.visit = Visit { used_tools, updated_regions, has_submitted, failovers, fanned_out, ..Visit::default() };
        self.flags.max_iterations_hit &= self.turn.interlude.is_some();
        self.conversation.start_turn();
        self.phase = READY;
    }

    fn end_turn(&mut self, ending: Ending) {
        // A prompt that the model refuses would spoil every later turn.
        if ending.reason == EndReason::Refusal {
            self.conversation.forget_turn();
            self.plan_mode_noted = false;
        }
        (self.hold, self.summary, self.crew, self.visit.routing) = (None, None, None, None);
        self.turn.outage = None;
        let interlude = self.turn.interlude.take();
        self.wants_compaction &= interlude.is_none();
        self.phase = Phase::Ended(interlude.unwrap_or(ending));
    }

    fn queue(&mut self, message: MessageId, key: Option<&String>, prompt: &Prompt) {
        self.messages = message.0;
        if self.task.is_none() {
            self.task = Some(prompt.text.as_str().into());
            // A fork keeps the task that its conversation began with.
            let is_first = self.conversation.entries().next().is_none();
            let takers = self.blueprint.context.regions.iter().filter(|(name, it)| is_first && it.takes_task(name));
            takers.for_each(|(name, _)| self.regions.add(name, None, prompt.text.clone(), Origin::Seed, 0));
        }
        if let Some(key) = key {
            self.message_keys.insert(key.clone(), (message, crate::run::turn::fingerprint(prompt)));
        }
        self.inbox.push_back((message, prompt.clone()));
    }

    fn enter(&mut self, index: usize) {
        if let Some(output) = self.outputs.text().filter(|_| self.visit.has_submitted) {
            self.seed(FINAL_OUTPUT, &output);
        }
        (self.stage_index, self.visit, self.departure) = (index, Visit::default(), None);
        self.turn.follows_success = false;
        self.totals[index].visits += 1;
        if self.path.len() == MAX_PATH_STEPS {
            self.path.pop_front();
        }
        self.path.push_back(index);
        self.stage_grants.clear();
        self.conversation.drop_signatures();
    }

    fn waive(&mut self, objection: Objection, regions: &[String]) {
        self.visit.waived.insert(objection);
        self.flags.gates_forced += u32::from(objection == Objection::Gate);
        self.flags.splits_degraded += u32::from(objection == Objection::FanOut);
        self.flags.output_forced |= objection == Objection::Output;
        let abandoned = &mut self.flags.required_regions_abandoned;
        abandoned.retain(|region| !regions.contains(region));
        abandoned.extend_from_slice(regions);
    }

    fn touch(&mut self, region: &str) {
        self.visit.updated_regions.insert(region.to_owned());
        self.visit.checkpoints = self.visit.checkpoints.after_a_write(self.stage(), region);
        self.conversation.drop_signatures();
    }

    fn add_item(&mut self, region: &str, key: Option<String>, text: String, origin: Origin) {
        self.regions.add(region, key, text, origin, self.replies);
        self.touch(region);
    }

    fn seed(&mut self, region: &str, text: &str) {
        self.regions.remove(region, |item| item.origin == Origin::Seed);
        self.regions.add(region, None, text.to_owned(), Origin::Seed, self.replies);
        self.conversation.drop_signatures();
    }

    fn write(&mut self, region: &str, key: Option<&String>, text: &str, replaces: bool) {
        let same_key = self.regions.items(region).iter().find(|item| key.is_some() && item.key.as_ref() == key);
        let text =
            same_key.filter(|_| !replaces).map_or_else(|| text.to_owned(), |old| format!("{}\n{text}", old.text));
        self.regions.remove(region, |_| replaces && key.is_none());
        self.add_item(region, key.cloned(), text, Origin::Written);
    }

    fn clear(&mut self, region: &str) {
        self.regions.remove(region, |_| true);
        if region == CONVERSATION {
            self.drop_entries(&self.conversation.settled().map(|(number, _)| *number).collect::<Vec<_>>());
            self.conversation.kept_messages.clear();
        }
        self.conversation.drop_signatures();
    }

    fn drop_entries(&mut self, dropped: &[u32]) {
        self.conversation.drop_entries(dropped);
        self.plan_mode_noted &= !dropped.contains(&self.plan_mode_note);
    }

    fn route_result(&mut self, call: CallId, region: &str, key: Option<String>) {
        let Some((call, Some(result))) = self.conversation.result_mut(call) else { return };
        let text = format!("--- {} {} ---\n{}", call.tool, excerpt(&call.arguments, 120), result.text);
        let preview: String = result.text.chars().take(PREVIEW_CHARS).collect();
        let rest = if preview.len() < result.text.len() { "…" } else { "" };
        result.text = format!("{preview}{rest}\n[the whole result is in the region `{region}`]");
        self.add_item(region, key, text, Origin::Received);
    }

    fn add_summary(&mut self, text: &str) {
        let Some(job) = self.summary.take() else { return };
        self.regions.remove(&job.region, |item| job.items.contains(&item.id));
        self.regions.add(&job.into, None, text.to_owned(), Origin::Summary, self.replies);
        self.conversation.keep_user_messages(&job.entries, true);
        self.drop_entries(&job.entries);
        self.phase = READY;
        self.end_trouble();
    }

    /// Adds something for the model to answer.
    fn add_prompt(&mut self, entry: Entry) {
        self.conversation.push(entry);
        (self.visit.route, self.visit.is_concluding) = (None, false);
        if let Phase::Replied(_) = self.phase {
            self.phase = READY;
        }
    }

    fn add_reply(&mut self, reply: &Reply) {
        let unreviewed = |call: &ToolCall| Pending {
            call: call.clone(),
            progress: Progress::Unreviewed,
            paths: vec![],
            stamp: None,
            confined: false,
        };
        if self.seen_files.has_undelivered() {
            std::sync::Arc::make_mut(&mut self.seen_files).deliver();
        }
        let pending: Vec<Pending> = reply.calls().map(unreviewed).collect();
        let (author, results, calls) = (self.author.clone(), vec![None; pending.len()], pending.len() as u32);
        let goes_on = self.conversation.last_exchange().is_some_and(|last| last.reply.stop == Stop::MaxTokens);
        self.conversation.push(Entry::Exchange(Exchange { author, reply: reply.clone(), results }));
        match reply.text() {
            text if goes_on => self.visit.document.push_str(&text),
            text if text.trim().is_empty() => {}
            text => self.visit.document = text,
        }
        let totals = &mut self.totals[self.stage_index];
        (totals.iterations, totals.tool_calls) = (totals.iterations + 1, totals.tool_calls + calls);
        (self.visit.iterations, self.visit.tool_calls) = (self.visit.iterations + 1, self.visit.tool_calls + calls);
        self.turn.has_reply = true;
        self.turn.failed_stages = 0;
        self.end_trouble();
        self.replies += 1;
        if let Some(last) = pending.last() {
            self.calls = last.call.id.0;
            self.visit.objections.remove(&Objection::CutShort);
            self.visit.objections.remove(&Objection::Unusable);
            self.phase = Phase::Tools(pending);
        } else if reply.stop == Stop::Unfinished {
            self.phase = READY;
        } else {
            self.phase = Phase::Replied(reply.stop);
        }
    }

    fn pending_mut(&mut self, call: CallId) -> Option<&mut Pending> {
        let Phase::Tools(pending) = &mut self.phase else { return None };
        pending.iter_mut().find(|pending| pending.call.id == call)
    }

    fn set_progress(&mut self, call: CallId, progress: Progress) {
        if let Some(pending) = self.pending_mut(call) {
            pending.progress = progress;
        }
    }

    fn finish_call(&mut self, call: CallId, result: &CallResult) {
        let status = result.status;
        if let Some((child, Contact::Tell { .. })) =
            self.contact(call).filter(|it| !self.unreported.contains(&it.0) && !self.is_errand(call))
        {
            self.unreported.push(child);
        }
        let Phase::Tools(pending) = &mut self.phase else { return };
        let Some(done) = pending.extract_if(.., |pending| pending.call.id == call).next() else { return };
        if pending.is_empty() {
            self.phase = READY;
        }
        let only_reads = self.only_reads(&done.call.tool);
        self.visit.repetition.add(&done.call, result, only_reads);
        if status == CallStatus::Completed && self.class_of(&done.call.tool) == Some(ToolClass::Writes) {
            for path in &done.paths {
                let file = path.strip_prefix(&self.launch.workdir).unwrap_or(path).display().to_string();
                *self.visit.edits.entry(file.clone()).or_default() += 1;
                self.modified_files.extend((self.modified_files.len() < MAX_MODIFIED_FILES).then_some(file));
            }
        }
        if matches!(status, CallStatus::Completed | CallStatus::Denied) {
            self.visit.used_tools.insert(done.call.tool);
        }
    }

    /// Only an approval clears a call. What follows from any other settlement is in the same commit.
    fn settle(&mut self, call: CallId, settlement: &Settlement) {
        match &self.phase {
            Phase::Checkpoint(request) if request.is_about_trust() => self.settle_trust(settlement),
            Phase::Checkpoint(_) => self.phase = Phase::Replied(Stop::Finished),
            _ => {}
        }
        let Some(pending) = self.pending_mut(call) else { return };
        let asked = std::mem::replace(&mut pending.progress, Progress::Unreviewed);
        let (Progress::Asking(request), Settlement::Answered { answer, .. }) = (asked, settlement) else { return };
        match answer {
            Answer::Approve { scope } if request.kind == InteractionKind::ToolApproval => {
                pending.progress = Progress::Cleared;
                match scope {
                    Scope::Once => {}
                    Scope::Stage => self.stage_grants.extend(request.grants),
                    Scope::Run => self.run_grants.extend(request.grants),
                }
            }
            Answer::Deny { scope: Scope::Stage | Scope::Run, .. } => self.refusals.extend(request.grants),
            Answer::Approve { .. }
            | Answer::Deny { .. }
            | Answer::Choice { .. }
            | Answer::Text { .. }
            | Answer::Result { .. } => {}
        }
    }
}
