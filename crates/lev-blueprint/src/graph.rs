//! Where a run can go from each stage, whatever the model does.

use crate::{Blueprint, Condition, Mode, Stage};

impl Stage {
    /// The stage that follows a fan-out in place of the normal edges.
    pub fn merges_into(&self) -> Option<&str> {
        if self.mode == Mode::FanOut { self.merge_stage.as_deref() } else { None }
    }
}

impl Blueprint {
    /// The stage that follows only because it is the next in the file.
    pub fn falls_through_to(&self, index: usize) -> Option<&str> {
        let (_, stage) = self.stage(index);
        if stage.transitions.is_some() || stage.merges_into().is_some() {
            return None;
        }
        let (next, _) = self.stages.get_index(index + 1)?;
        Some(next)
    }

    /// Whether a run can finish when this stage does.
    pub fn may_end_at(&self, index: usize) -> bool {
        let (_, stage) = self.stage(index);
        let goes_on = stage.merges_into().is_some()
            || self.falls_through_to(index).is_some()
            || stage.edges().any(|(_, edge)| edge.condition == Condition::Always);
        !goes_on || (stage.allows_complete() && stage.transitions.is_some())
    }

    /// For each stage, whether a run that starts at `start` can enter it. With `workers`, its workers count too.
    pub fn reachable(&self, start: usize, workers: bool) -> Vec<bool> {
        let mut reached = vec![false; self.stages.len()];
        let mut waiting = vec![start];
        while let Some(index) = waiting.pop() {
            if reached[index] {
                continue;
            }
            reached[index] = true;
            let targets = self.successors(index, workers);
            waiting.extend(targets.into_iter().filter_map(|target| self.stages.get_index_of(target)));
        }
        reached
    }

    /// The names of the stages that can come straight after this one. With `workers`, its workers' stage counts too.
    fn successors(&self, index: usize, workers: bool) -> Vec<&str> {
        let (_, stage) = self.stage(index);
        let mut targets: Vec<&str> = stage.edges().map(|(target, _)| target).collect();
        targets.extend(self.falls_through_to(index));
        targets.extend(stage.merges_into());
        if workers && stage.mode == Mode::FanOut {
            targets.extend(stage.worker_stage.as_deref());
        }
        targets
    }
}
