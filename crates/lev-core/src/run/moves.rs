//! Moves a parked run from one daemon to another.
//!
//! Invariant: after [`Event::Moved`] a run does nothing until [`Event::Arrived`], which only the next daemon adds. So
//! the daemon that it has left can never go on with it.

use std::path::{Path, PathBuf};

use lev_protocol::{Arrival, Error, ErrorCode, Worktree};
use serde::{Deserialize, Serialize};

use super::phase::{Phase, Progress};
use crate::{Event, Input, Need, Run, Step, Tick, WorktreeSetup};

/// Where a run that has moved goes on. These take the place of the fields of its launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewPlace {
    pub arrival: Arrival,
    pub workdir: PathBuf,
    pub project: Option<PathBuf>,
    pub parents_folder: Option<PathBuf>,
    pub worktree: Option<Box<Worktree>>,
    pub setup: Option<Box<WorktreeSetup>>,
}

impl Run {
    /// Whether the run has left this daemon.
    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Its last coming to another machine.
    pub fn arrival(&self) -> Option<&Arrival> {
        self.arrival.as_ref()
    }

    /// Fails unless the run can move now.
    pub fn check_movable(&self, tick: Tick) -> Result<(), Error> {
        let refused = |why: &str| Err(Error::new(ErrorCode::WrongState, format!("cannot move run {}: {why}", self.id)));
        let is_root = self.launch.ancestors.is_empty();
        let is_at_rest = matches!(
            self.advance(tick),
            Step::Wait | Step::Need(Need::Time { .. } | Need::ChildOutcomes { cancel: false })
        );
        if self.has_moved {
            return Ok(());
        }
        if self.is_external() {
            return refused(&format!("{} keeps its conversation on this machine", self.launch.agent));
        }
        if self.launch.worktree.is_none() && !self.launch.shares_worktree {
            return refused("its files are in no worktree");
        }
        if !is_root && self.launch.worktree.is_some() {
            return refused("it is a child with a worktree of its own");
        }
        if self.outputs.described().is_some_and(|output| !output.artifacts.is_empty()) {
            return refused("the files that came with its output are on this machine");
        }
        if !self.running_jobs().is_empty() {
            return refused("it has jobs running");
        }
        if self.has_work_in_flight() || self.is_cancelling() || !is_at_rest {
            return refused("it is at work");
        }
        if is_root && self.is_between_turns() {
            return refused("it has ended");
        }
        Ok(())
    }

    pub(super) fn move_out(&self, tick: Tick) -> Result<Vec<Event>, Error> {
        self.check_movable(tick)?;
        let mut events = self.cancel_requests();
        events.push(Event::Moved);
        Ok(events)
    }

    /// What an input does to a run that has moved.
    pub(super) fn handle_after_move(&self, input: Input) -> Result<Vec<Event>, Error> {
        if let Input::Arrive(place) = input {
            return Ok(vec![Event::Arrived(place)]);
        }
        if let Input::Delete = input {
            return Ok(vec![Event::Deleted]);
        }
        let is_request = matches!(
            input,
            Input::Message(..)
                | Input::Compact(_)
                | Input::Configure { .. }
                | Input::SetBudget(_)
                | Input::Answer { .. }
                | Input::Cancel { .. }
                | Input::Pause
                | Input::Resume
        );
        if is_request {
            let message = format!("run {} is moving to another machine, so nothing was done", self.id);
            return Err(Error::new(ErrorCode::WrongState, message).with_hint("try again when it has arrived"));
        }
        Ok(Vec::new())
    }

    /// The new machine has its own config, sandbox and trust, so all of those are looked at again.
    pub(super) fn apply_arrival(&mut self, place: &NewPlace) {
        let NewPlace { arrival, workdir, project, parents_folder, worktree, setup } = place.clone();
        self.has_moved = false;
        self.arrival = Some(arrival);
        self.jobs.start_in_new_worktree(setup.is_some());
        if let Some(file) = self.blueprint_file_at(place) {
            self.launch.moved_origin = Some(file.display().to_string());
        }
        self.launch.workdir = workdir;
        self.launch.project = project;
        self.launch.parents_folder = parents_folder;
        self.launch.worktree = worktree;
        self.launch.setup = setup;
        self.turn.forget_trust_answer();
        self.permissions.forget_sandbox();
        self.context.forget_environment();

        // What the old machine's rules let through, the new one's may not. A person's approval holds.
        if let Phase::Tools(pending) = &mut self.phase {
            for call in pending.iter_mut().filter(|call| call.progress == Progress::Cleared && !call.was_approved) {
                call.progress = Progress::Unreviewed;
            }
        }
    }

    /// Where the new machine has the blueprint, if that came with the project.
    fn blueprint_file_at(&self, place: &NewPlace) -> Option<PathBuf> {
        let file = Path::new(self.launch.blueprint_file());
        if let Ok(inside) = file.strip_prefix(&self.launch.workdir) {
            return Some(place.workdir.join(inside));
        }
        let inside = file.strip_prefix(self.launch.project.as_ref()?).ok()?;
        Some(place.project.as_ref()?.join(inside))
    }

    /// What the model must know of its last move.
    pub(crate) fn move_fact(&self) -> Option<String> {
        let arrival = self.arrival.as_ref()?;
        Some(format!(
            "This run has {arrival}, and its working folder is now {}. Paths from before that no longer exist. Its \
             changes came along as a commit, and the files that git ignores did not.",
            self.launch.workdir.display()
        ))
    }
}
