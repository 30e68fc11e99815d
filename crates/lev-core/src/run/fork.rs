//! What a fork takes from the run that it starts from.
//!
//! Invariant: it takes what the model knew and every restriction, and no approval, child or spending. Its
//! journal holds all of that, so it does not need the other run again.

use std::collections::{BTreeMap, BTreeSet};

use lev_protocol::text::{counted, excerpt};
use lev_protocol::{Budget, EndReason, InheritedEntry, RunId};
use serde::{Deserialize, Serialize};

use super::phase::Phase;
use crate::context::conversation::Conversation;
use crate::context::guidance::LoadedText;
use crate::context::regions::Regions;
use crate::{Entry, Event, Launch, ModelChoice, Run, SessionSource};

const SHOWN_ARGUMENT_CHARS: usize = 200;

/// The state that a fork starts with. It is stored in an event, so the types in it can only gain fields with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForkState {
    pub from: RunId,
    stage: usize,
    conversation: Conversation,
    regions: Regions,
    seeds: BTreeMap<String, String>,
    replies: u32,
    routes: u32,
    calls: u32,
    used_tools: BTreeSet<String>,
    updated_regions: BTreeSet<String>,
    /// The entry that told the model that plan mode is on.
    plan_mode_note: Option<u32>,
    end: Option<EndReason>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    loaded: Vec<LoadedText>,
}

impl ForkState {
    /// The line that tells the user where the fork comes from.
    pub fn notice(&self) -> String {
        format!("forked from {}, after {}", self.from, counted(self.replies as usize, "step"))
    }

    /// The conversation as a transcript shows it.
    fn history(&self) -> Vec<InheritedEntry> {
        let mut entries = Vec::new();
        for entry in self.conversation.entries() {
            match entry {
                Entry::User(prompt) => entries.push(InheritedEntry::Message { text: prompt.text.clone() }),
                Entry::Note(text) => entries.push(InheritedEntry::Note { text: text.clone() }),
                Entry::Exchange(exchange) => {
                    let text = exchange.reply.text();
                    if !text.trim().is_empty() {
                        entries.push(InheritedEntry::Reply { text });
                    }
                    for call in exchange.reply.calls() {
                        let arguments = excerpt(&call.arguments, SHOWN_ARGUMENT_CHARS);
                        entries.push(InheritedEntry::Call { tool: call.tool.clone(), arguments });
                    }
                }
            }
        }
        entries
    }
}

impl Run {
    /// What a fork would start with now, unless nothing has been said yet. A reply with open calls is left out.
    pub fn fork_state(&self) -> Option<ForkState> {
        let mut conversation = self.context.conversation().clone();
        conversation.forget_open_exchange();
        conversation.drop_signatures();
        if conversation.is_empty() {
            return None;
        }
        Some(ForkState {
            from: self.id.clone(),
            stage: self.stage_index(),
            conversation,
            regions: self.context.regions().clone(),
            seeds: self.context.worker_seeds().clone(),
            replies: self.context.replies(),
            routes: self.stages.routes_answered(),
            calls: self.calls.count(),
            used_tools: self.stages.used_tools().clone(),
            updated_regions: self.stages.updated_regions().clone(),
            plan_mode_note: self.context.plan_mode_note(),
            end: self.last_end(),
            loaded: self.context.loaded().to_vec(),
        })
    }

    /// A fork's launch, before its own flags.
    pub fn launch_of_fork(&self) -> Launch {
        let own = self.launch.clone();
        Launch {
            model: self.next_turns_model().map(ModelChoice::name).or(own.model),
            refusals: self.permissions.refusals(),
            max_depth: own.max_depth.saturating_sub(own.ancestors.len()),
            ancestors: Vec::new(),
            yolo: false,
            allow: Vec::new(),
            tags: BTreeMap::new(),
            budget: Budget::default(),
            worktree: None,
            shares_worktree: false,
            parents_folder: None,
            setup: None,
            goal: None,
            allow_hosts: Vec::new(),
            granted_hosts: Vec::new(),
            keep_jobs: false,
            asks_trust: false,
            has_deferred_seeds: self.has_deferred_seeds(),
            ..own
        }
    }

    /// The first events of a fork.
    pub fn spawn_fork(&self, launch: Launch, state: &ForkState) -> Vec<Event> {
        vec![
            Event::Spawned(Box::new(launch)),
            Event::StageEntered { stage: self.blueprint.stage(state.stage).0.into(), index: state.stage },
            Event::Forked(Box::new(state.clone())),
            Event::HistoryInherited { entries: state.history() },
        ]
    }

    pub(super) fn apply_fork(&mut self, state: ForkState) {
        self.context.inherit(state.conversation, state.regions, state.seeds, state.replies, state.plan_mode_note);
        self.stages.inherit(state.routes, state.used_tools, state.updated_regions);
        self.context.inherit_loaded(state.loaded);
        self.hooks.start_session(SessionSource::Fork);
        self.calls.use_number(state.calls);
        self.phase = Phase::Idle { inherited_end: state.end };
    }
}
