//! Puts the entries of a run's stage logs back into the order in which they were written.
//!
//! Invariant: each entry comes out once, and those of one log keep their order.

use std::collections::VecDeque;

use super::entry::{Entry, EntryKind};

/// Takes the logs as they grow, and gives out their entries visit by visit.
#[derive(Default)]
pub struct Merge {
    /// What has been read and not yet given out, by stage.
    pending: Vec<VecDeque<Entry>>,
    /// The stage whose visit is being given out.
    current: Option<usize>,
    /// The name of the stage that this visit has said comes next.
    announced: Option<String>,
}

/// How well a stage's next visit fits as the next of the run. The least fits best, and earlier fields count first.
///
/// Several visits may begin within one second, so what the logs say of the route counts before their times.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    is_unannounced: bool,
    time: &'a str,
    /// The run's first visit is the one that holds the task.
    lacks_task: bool,
    /// How many stages lie between the current one and this, in the blueprint's order.
    distance: usize,
    stage: usize,
}

impl Merge {
    /// Takes whole lines from the end of a stage's log.
    pub fn add(&mut self, stage: usize, text: &str) {
        if self.pending.len() <= stage {
            self.pending.resize_with(stage + 1, VecDeque::new);
        }
        let entries = &mut self.pending[stage];
        for line in text.split_inclusive('\n') {
            match entries.back_mut() {
                Some(entry) if Entry::is_continuation(line) => entry.push_line(line),
                Some(_) | None => entries.push_back(Entry::new(line)),
            }
        }
    }

    /// The next entry in the order of writing.
    ///
    /// While logs are being written, a later visit can be seen before the end of an earlier one. So nothing is given
    /// out beyond the last visit of `through`, the stage that the run was known to be in before they were read.
    pub fn next(&mut self, through: Option<usize>) -> Option<Entry> {
        let stage = match self.current {
            Some(stage) if self.front(stage).is_some_and(|entry| !entry.begins_visit()) => stage,
            _ if through.is_some_and(|stage| self.front(stage).is_none()) => return None,
            _ => self.next_visit()?,
        };
        let entry = self.pending[stage].pop_front()?;
        match &entry.kind {
            EntryKind::StageEntered(_) => self.announced = None,
            EntryKind::StageLeftFor(next) => self.announced = Some(next.clone()),
            EntryKind::UserMessage | EntryKind::Reply | EntryKind::Request | EntryKind::Other => {}
        }
        self.current = Some(stage);
        Some(entry)
    }

    fn front(&self, stage: usize) -> Option<&Entry> {
        self.pending.get(stage)?.front()
    }

    fn next_visit(&self) -> Option<usize> {
        let best = (0..self.pending.len()).filter_map(|stage| self.rank(stage)).min()?;
        Some(best.stage)
    }

    fn rank(&self, stage: usize) -> Option<Rank<'_>> {
        let first = self.front(stage)?;
        let is_announced =
            matches!(&first.kind, EntryKind::StageEntered(name) if Some(name) == self.announced.as_ref());
        let mut visit = self.pending[stage].iter().skip(1).take_while(|entry| !entry.begins_visit());
        let has_task = self.current.is_none() && visit.any(|entry| entry.kind == EntryKind::UserMessage);
        let count = self.pending.len();
        let distance = match self.current {
            Some(current) => (stage + count - current - 1) % count,
            None => stage,
        };
        Some(Rank { is_unannounced: !is_announced, time: first.time(), lacks_task: !has_task, distance, stage })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visits_within_one_second_follow_the_route_and_not_the_blueprints_order() {
        let log =
            |entries: &[&str]| entries.iter().map(|it| format!("2026-01-01T00:00:00Z {it}\n")).collect::<String>();
        let plan = log(&["stage: plan", "user: Do it.", "next: review (always)"]);
        let review = log(&["stage: review", "agent: Second.", "next: build (llm_choice)"]);
        let build = log(&["stage: build", "agent: Third."]);

        let mut merge = Merge::default();
        for (stage, text) in [&plan, &build, &review].into_iter().enumerate() {
            merge.add(stage, text);
        }
        let mut merged = String::new();
        while let Some(entry) = merge.next(None) {
            merged += &entry.shown();
        }
        assert_eq!(merged, [plan, review, build].concat());
    }
}
