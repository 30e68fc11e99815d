//! What a child takes over from its parent.
//!
//! Invariant: a child's rights are never wider than its parent's.

use lev_protocol::RunMode;

use crate::{Launch, Run};

/// The most children of one run.
const MAX_CHILDREN: usize = 10_000;

impl Run {
    /// Whether the run has a parent or a child.
    pub fn is_in_a_tree(&self) -> bool {
        !self.launch().ancestors.is_empty() || !self.children().all.is_empty()
    }

    /// Makes `launch` that of a child of this run. The child keeps whatever narrower rights it has.
    pub fn restrict_child(&self, launch: &mut Launch) {
        let parent = self.launch();
        launch.ancestors.clone_from(&parent.ancestors);
        launch.ancestors.push(self.id().clone());
        launch.project.clone_from(&parent.project);
        launch.max_depth = parent.max_depth;
        launch.ceiling = self.ceiling_for_children(launch.via.is_some());
        launch.refusals = self.permissions().refusals();
        launch.asks_before_reading = self.rules().asks_before_reading();
        launch.always_ask.extend_from_slice(&parent.always_ask);
        launch.shares_worktree = parent.worktree.is_some() || parent.shares_worktree;
        launch.parents_folder = Some(self.covered_folder().to_owned());
        launch.budget = self.budget();
        launch.sandbox |= self.is_confined();
        launch.no_seed_commands |= parent.no_seed_commands;
        // A child may close the network, but not open it.
        if launch.network != Some(false) {
            launch.network = parent.network;
        }
        launch.allow_hosts.clone_from(&parent.allow_hosts);
        launch.granted_hosts = self.granted_hosts();
        // Another agent has names of its own for models.
        if launch.model.is_none() && launch.via.is_none() && !self.is_external() {
            launch.model = self.models().plan().picked.clone().or(parent.model.clone());
            launch.effort = launch.effort.take().or(parent.effort.clone());
        }
    }

    /// Makes `launch` that of a child which the run has asked for itself. Such a child gets the run's own flags.
    pub fn pass_rights_to_child(&self, launch: &mut Launch) {
        launch.yolo = self.mode() == RunMode::Yolo;
        launch.allow.clone_from(&self.launch().allow);
        self.restrict_child(launch);
    }

    /// Refuses `count` more children if they would pass a limit.
    pub(super) fn check_child_limits(&self, count: usize) -> Result<(), String> {
        let max_depth = self.launch().max_depth;
        if self.launch().ancestors.len() >= max_depth {
            return Err(format!("a child would pass the depth limit of {max_depth}; do the work yourself"));
        }
        if self.children().all.len() + count > MAX_CHILDREN {
            return Err(format!("a run has a limit of {MAX_CHILDREN} children"));
        }
        Ok(())
    }
}
