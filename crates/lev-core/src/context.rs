//! What the model is shown: the conversation, the regions, and how they are kept inside its window.

pub(crate) mod briefing;
mod clearing;
pub(crate) mod compaction;
pub(crate) mod conversation;
mod file_tools;
pub(crate) mod guidance;
pub(crate) mod messages;
pub(crate) mod prompt;
pub(crate) mod regions;
mod shown;
pub(crate) mod size;
mod tools;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lev_blueprint::{Blueprint, CONVERSATION};
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, PlanStep};
use serde::{Deserialize, Serialize};

use crate::{Entry, Exchange, Reply, Run};
use briefing::Environment;
use compaction::SummaryJob;
use conversation::Conversation;
use guidance::{Guidance, LoadedText};
use regions::{Origin, Regions};
use shown::Shown;
use size::{Calibration, cut};

/// About the most that the name of its call adds to a result in a region.
pub(crate) const RESULT_HEADING_BYTES: usize = 200;
/// How much of a routed result stays in the conversation.
const PREVIEW_CHARS: usize = 160;
const PLAN_MODE_ON: &str =
    "[System] Plan mode is on. Read and search as you need, change nothing, and reply with a plan.";
const PLAN_MODE_OFF: &str = "[System] Plan mode is off. You may make changes again.";

/// Everything that goes into a run's prompts, apart from its blueprint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Context {
    conversation: Conversation,
    regions: Regions,
    /// What the model has been told of its circumstances.
    facts: Vec<String>,
    shown: Shown,
    environment: Option<Environment>,
    /// That was found in this turn.
    is_environment_current: bool,
    guidance: Arc<Guidance>,
    /// The skills and instruction files that entered the conversation on the way, oldest first.
    loaded: Vec<LoadedText>,
    /// The model's last plan.
    plan: Vec<PlanStep>,
    /// Where the work stood when entries last left the conversation, or nothing if there is nothing to say.
    progress: String,
    /// How many replies the model has given.
    replies: u32,
    /// The number of the entry that told the model that plan mode is on, while the model believes it.
    plan_mode_note: Option<u32>,
    calibration: Calibration,
    /// The seeds as they were given, if a worker will need them.
    worker_seeds: BTreeMap<String, String>,
    /// Seeds that run something have been held back until the project is trusted.
    has_deferred_seeds: bool,
    /// The regions whose seed the user knows to be cut.
    cut_seeds: BTreeSet<String>,
    /// The summary that the next model call writes.
    summary: Option<SummaryJob>,
    /// The user has asked for the conversation to be summarised.
    wants_compaction: bool,
    /// A summary had to be given up in this visit.
    has_summary_failed: bool,
}

/// Joins the parts that are not empty, with a blank line between them.
pub(crate) fn paragraphs(parts: &[impl AsRef<str>]) -> String {
    let filled: Vec<&str> = parts.iter().map(AsRef::as_ref).filter(|part| !part.is_empty()).collect();
    filled.join("\n\n")
}

impl Run {
    /// Whether seeds that were held back at the spawn have yet to run.
    pub fn has_deferred_seeds(&self) -> bool {
        self.context().has_deferred_seeds
    }

    /// The seeds for a worker that shares this run's blueprint. It has a task of its own.
    pub fn worker_seeds(&self) -> Vec<(String, String)> {
        self.context().worker_seeds.clone().into_iter().collect()
    }
}

impl Context {
    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    pub fn replies(&self) -> u32 {
        self.replies
    }

    pub fn plan_mode_note(&self) -> Option<u32> {
        self.plan_mode_note
    }

    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    pub fn worker_seeds(&self) -> &BTreeMap<String, String> {
        &self.worker_seeds
    }

    pub fn summary(&self) -> Option<&SummaryJob> {
        self.summary.as_ref()
    }

    /// Whether the next model call, or the one in flight, writes a summary.
    pub fn is_summarising(&self) -> bool {
        self.summary.is_some()
    }

    /// Whether the region holds more than blanks. The conversation always counts as filled.
    pub fn is_filled(&self, region: &str) -> bool {
        region == CONVERSATION || self.regions.items(region).iter().any(|item| !item.text.trim().is_empty())
    }
}

/// How turns and stages change the context.
impl Context {
    /// Takes over what the source of a fork knew.
    pub fn inherit(
        &mut self,
        conversation: Conversation,
        regions: Regions,
        worker_seeds: BTreeMap<String, String>,
        replies: u32,
        plan_mode_note: Option<u32>,
    ) {
        self.conversation = conversation;
        self.regions = regions;
        self.worker_seeds = worker_seeds;
        self.replies = replies;
        self.plan_mode_note = plan_mode_note;
    }

    pub fn start_turn(&mut self) {
        self.conversation.start_turn();
        self.is_environment_current = false;
        self.has_summary_failed = false;
    }

    /// Takes all that this turn has added out of the conversation.
    pub fn forget_turn(&mut self) {
        self.conversation.forget_turn();
        self.renew_prompt();
        self.plan_mode_note = None;
    }

    /// A wish for compaction outlasts a turn, unless the turn was started for it.
    pub fn end_turn(&mut self, only_compacts: bool) {
        self.summary = None;
        if only_compacts {
            self.wants_compaction = false;
        }
    }

    pub fn enter_stage(&mut self) {
        self.has_summary_failed = false;
        self.renew_prompt();
    }
}

/// How events change the conversation.
impl Context {
    pub fn conversation_mut(&mut self) -> &mut Conversation {
        &mut self.conversation
    }

    pub fn add_entry(&mut self, entry: Entry) {
        self.conversation.push(entry);
    }

    pub fn add_reply(&mut self, author: &str, reply: &Reply) {
        let results = vec![None; reply.calls().count()];
        self.add_entry(Entry::Exchange(Exchange { author: author.to_owned(), reply: reply.clone(), results }));
    }

    pub fn set_plan(&mut self, steps: &[PlanStep]) {
        self.plan = steps.to_vec();
    }

    pub fn count_reply(&mut self) {
        self.replies += 1;
    }

    pub fn add_result(&mut self, call: CallId, result: &CallResult) {
        if let Some((_, place)) = self.conversation.result_mut(call) {
            *place = Some(result.clone());
        }
    }

    pub fn add_to_result(&mut self, call: CallId, text: &str) {
        if let Some((_, Some(result))) = self.conversation.result_mut(call) {
            result.text = paragraphs(&[result.text.trim_end(), text]);
        }
    }

    /// Takes a call's result out for `region`, with a heading, and leaves only its start in the conversation.
    pub fn take_result(&mut self, call: CallId, region: &str) -> Option<String> {
        let Some((call, Some(result))) = self.conversation.result_mut(call) else { return None };
        let whole = format!("--- {} {} ---\n{}", call.tool, excerpt(&call.arguments, 120), result.text);
        let preview: String = result.text.chars().take(PREVIEW_CHARS).collect();
        let ellipsis = if preview.len() < result.text.len() { "…" } else { "" };
        result.text = format!("{preview}{ellipsis}\n[the whole result is in the region `{region}`]");
        Some(whole)
    }

    /// A change of mode only adds a note at the end of the prompt, so the provider's cache holds.
    pub fn note_plan_mode(&mut self, is_on: bool) {
        if is_on {
            self.plan_mode_note = Some(self.conversation.next_number());
            self.add_entry(Entry::Note(PLAN_MODE_ON.into()));
        } else {
            self.plan_mode_note = None;
            self.add_entry(Entry::Note(PLAN_MODE_OFF.into()));
        }
    }

    /// Drops entries with no summary in their place.
    pub fn trim_conversation(&mut self, dropped: &[u32]) {
        self.conversation.keep_user_messages(dropped, false);
        self.drop_entries(dropped);
        self.conversation.has_gap = true;
    }

    fn drop_entries(&mut self, dropped: &[u32]) {
        self.conversation.drop_entries(dropped);
        self.renew_prompt();
        if self.plan_mode_note.is_some_and(|note| dropped.contains(&note)) {
            self.plan_mode_note = None;
        }
    }
}

/// How events change the regions.
impl Context {
    /// Puts `text` in the place of the region's last seed.
    pub fn seed(&mut self, region: &str, text: &str) {
        self.regions.remove(region, |item| item.origin == Origin::Seed);
        self.regions.add(region, None, text.to_owned(), Origin::Seed, self.replies);
        self.renew_prompt();
    }

    /// Puts the first message into the regions that take the task. A fork keeps the task that its conversation began
    /// with.
    pub fn seed_with_task(&mut self, blueprint: &Blueprint, task: &str) {
        if !self.conversation.is_empty() {
            return;
        }
        for (name, region) in &blueprint.context.regions {
            if region.takes_task(name) {
                self.regions.add(name, None, task.to_owned(), Origin::Seed, 0);
            }
        }
    }

    pub fn forget_task(&mut self, blueprint: &Blueprint) {
        for (name, _) in blueprint.context.regions.iter().filter(|(name, region)| region.takes_task(name)) {
            self.regions.remove(name, |item| item.origin == Origin::Seed);
        }
    }

    /// Keeps a seed as it was given, if the blueprint has workers that will start with it too.
    pub fn keep_for_workers(&mut self, blueprint: &Blueprint, region: &str, text: &str) {
        let has_seed = blueprint.context.regions.get(region).is_some_and(|region| region.seed.is_some());
        let has_workers = blueprint.stages.values().any(|stage| stage.worker_stage.is_some());
        if has_seed && has_workers {
            self.worker_seeds.insert(region.to_owned(), text.to_owned());
        }
    }

    pub fn set_deferred_seeds(&mut self, are_deferred: bool) {
        self.has_deferred_seeds = are_deferred;
    }

    pub fn note_cut_seed(&mut self, region: &str) {
        self.cut_seeds.insert(region.to_owned());
    }

    /// With a key, the text replaces or extends that item. Without one, it replaces all items or adds one.
    pub fn write(&mut self, region: &str, key: Option<&String>, text: &str, replaces: bool) {
        self.keep_prompt();
        let mut text = text.to_owned();
        if replaces && key.is_none() {
            self.regions.remove(region, |_| true);
        }
        if !replaces
            && key.is_some()
            && let Some(old) = self.regions.items(region).iter().find(|item| item.key.as_ref() == key)
        {
            text = format!("{}\n{text}", old.text);
        }
        self.regions.add(region, key.cloned(), text, Origin::Written, self.replies);
    }

    /// Adds a tool's result, or a text from another run.
    pub fn receive(&mut self, region: &str, key: Option<String>, text: String) {
        self.regions.add(region, key, text, Origin::Received, self.replies);
        self.renew_prompt();
    }

    /// Adds a note to an item of a checklist, or without one ticks it off.
    pub fn mark_item(&mut self, region: &str, id: u32, note: Option<&str>) {
        self.keep_prompt();
        if let Some(item) = self.regions.item_mut(region, id) {
            match note {
                Some(note) => item.text += &format!("\n  note: {note}"),
                None => item.done = true,
            }
        }
    }

    pub fn cut_item(&mut self, region: &str, id: u32, max_bytes: usize) {
        if let Some(item) = self.regions.item_mut(region, id) {
            cut(&mut item.text, max_bytes);
        }
        self.renew_prompt();
    }

    pub fn drop_items(&mut self, region: &str, dropped: &[u32]) {
        self.keep_prompt();
        self.regions.remove(region, |item| dropped.contains(&item.id));
    }

    pub fn clear(&mut self, region: &str) {
        self.regions.remove(region, |_| true);
        if region == CONVERSATION {
            let settled: Vec<_> = self.conversation.settled().map(|(number, _)| *number).collect();
            self.drop_entries(&settled);
            self.conversation.kept_messages.clear();
            self.progress.clear();
        }
        self.renew_prompt();
    }
}
