//! What a fork takes from the run that it starts from.
//!
//! Invariant: it takes what the model knew and every restriction, and no approval, child or spending. Its
//! journal holds all of that, so it does not need the other run again.

use std::collections::{BTreeMap, BTreeSet};

use lev_protocol::{Budget, EndReason, RunId};
use serde::{Deserialize, Serialize};

use crate::context::conversation::Conversation;
use crate::context::regions::Regions;
use crate::run::Phase;
use crate::{Event, Launch, ModelChoice, Run};

/// It is stored in an event, so the types in it can only gain fields with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heritage {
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
}

impl Heritage {
    pub fn notice(&self) -> String {
        format!("forked from {}, after {}", self.from, lev_protocol::text::counted(self.replies as usize, "step"))
    }
}

impl Run {
    /// `None` if nothing has been said yet. A reply whose calls are still open is left out.
    pub fn heritage(&self) -> Option<Heritage> {
        let mut conversation = self.conversation.clone();
        conversation.forget_open_exchange();
        conversation.drop_signatures();
        conversation.entries().next()?;
        Some(Heritage {
            from: self.id.clone(),
            stage: self.stage_index,
            conversation,
            regions: self.regions.clone(),
            seeds: self.seeds.clone(),
            replies: self.replies,
            routes: self.routes,
            calls: self.calls,
            used_tools: self.visit.used_tools.clone(),
            updated_regions: self.visit.updated_regions.clone(),
            plan_mode_note: self.plan_mode_noted.then_some(self.plan_mode_note),
            end: self.last_end(),
        })
    }

    /// A fork's launch, before its own flags.
    pub fn launch_of_fork(&self) -> Launch {
        let own = self.launch.clone();
        Launch {
            model: self.next_turns_model().map(ModelChoice::name).or(own.model),
            refusals: self.refusals.iter().cloned().collect(),
            max_depth: own.max_depth.saturating_sub(own.ancestors.len()),
            ancestors: Vec::new(),
            yolo: false,
            allow: Vec::new(),
            tags: BTreeMap::new(),
            budget: Budget::default(),
            worktree: None,
            owes_seeds: self.owes_seeds,
            ..own
        }
    }

    /// The first events of a fork.
    pub fn spawn_fork(&self, launch: Launch, heritage: &Heritage) -> Vec<Event> {
        let entered =
            Event::StageEntered { stage: self.blueprint.stage(heritage.stage).0.into(), index: heritage.stage };
        vec![Event::Spawned(Box::new(launch)), entered, Event::Forked(Box::new(heritage.clone()))]
    }

    pub(crate) fn inherit(&mut self, heritage: Heritage) {
        (self.conversation, self.regions, self.seeds) = (heritage.conversation, heritage.regions, heritage.seeds);
        (self.replies, self.routes, self.calls) = (heritage.replies, heritage.routes, heritage.calls);
        (self.visit.used_tools, self.visit.updated_regions) = (heritage.used_tools, heritage.updated_regions);
        self.plan_mode_noted = heritage.plan_mode_note.is_some();
        (self.plan_mode_note, self.inherited_end) = (heritage.plan_mode_note.unwrap_or(0), heritage.end);
    }

    /// How the turn before the next one ended.
    pub(crate) fn last_end(&self) -> Option<EndReason> {
        match &self.phase {
            Phase::Ended(ending) => Some(ending.reason),
            phase => self.inherited_end.filter(|_| *phase == Phase::Idle),
        }
    }
}
