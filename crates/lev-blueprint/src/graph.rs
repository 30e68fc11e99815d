//! Where a run can go from each stage, whatever the model does.

use crate::{Blueprint, Condition, Mode, Stage};

impl Stage {
    /// The stage that follows a fan-out in place of the normal edges.
    pub fn merges_into(&self) -> Option<&str> {
        self.merge_stage.as_deref().filter(|_| self.mode == Mode::FanOut)
    }
}

impl Blueprint {
    /// The stage that follows only because it is the next in the file.
    pub fn falls_through_to(&self, index: usize) -> Option<&str> {
        let (_, stage) = self.stage(index);
        let (next, _) = self.stages.get_index(index + 1)?;
        (stage.transitions.is_none() && stage.merges_into().is_none()).then_some(next)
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
        let (mut reached, mut waiting) = (vec![false; self.stages.len()], vec![start]);
        while let Some(index) = waiting.pop() {
            if std::mem::replace(&mut reached[index], true) {
                continue;
            }
            let (_, stage) = self.stage(index);
            let worker = stage.worker_stage.as_deref().filter(|_| workers && stage.mode == Mode::FanOut);
            let others = [self.falls_through_to(index), stage.merges_into(), worker];
            let targets = stage.edges().map(|(target, _)| target).chain(others.into_iter().flatten());
            waiting.extend(targets.filter_map(|target| self.stages.get_index_of(target)));
        }
        reached
    }
}
