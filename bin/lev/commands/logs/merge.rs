//! Puts the entries of a run's stage logs back into the order in which they were written.
//!
//! Invariant: each entry comes out once, and those of one log keep their order.

use std::collections::VecDeque;

/// What a line starts with when it continues an entry.
const INDENT: &str = "    ";

pub struct Entry {
    /// Its lines, as in the log.
    pub lines: String,
}

impl Entry {
    /// UTC to the second, so it sorts as text.
    fn time(&self) -> &str {
        self.lines.split(' ').next().unwrap_or_default()
    }

    fn under(&self, label: &str) -> Option<&str> {
        self.lines.split_once(' ')?.1.strip_prefix(label)?.strip_prefix(": ")
    }

    /// The stage whose visit this entry begins.
    fn enters(&self) -> Option<&str> {
        self.under("stage").map(str::trim_end)
    }

    /// The stage that this entry says comes next.
    fn leaves_for(&self) -> Option<&str> {
        self.under("next").map(str::trim_end)
    }

    pub fn reply(&self) -> Option<String> {
        self.under("agent").map(|text| text.replace(&format!("\n{INDENT}"), "\n"))
    }
}

#[derive(Default)]
pub struct Merge {
    /// What has been read and not yet given out, by stage.
    pending: Vec<VecDeque<Entry>>,
    /// The stage whose visit is being given out.
    current: Option<usize>,
    announced: Option<String>,
}

impl Merge {
    /// Takes whole lines from the end of a stage's log.
    pub fn add(&mut self, stage: usize, text: &str) {
        self.pending.resize_with(self.pending.len().max(stage + 1), VecDeque::new);
        let entries = &mut self.pending[stage];
        for line in text.split_inclusive('\n') {
            match entries.back_mut().filter(|_| line.starts_with(INDENT)) {
                Some(entry) => entry.lines.push_str(line),
                None => entries.push_back(Entry { lines: line.into() }),
            }
        }
    }

    /// While logs are being written, a later visit can be seen before the end of an earlier one. So nothing is given
    /// out beyond the last visit of `through`, the stage that the run was known to be in before they were read.
    pub fn next(&mut self, through: Option<usize>) -> Option<Entry> {
        let goes_on = |stage: &usize| self.pending[*stage].front().is_some_and(|entry| entry.enters().is_none());
        let stage = match self.current.filter(goes_on) {
            Some(stage) => stage,
            None if through.is_some_and(|stage| self.pending.get(stage).is_none_or(VecDeque::is_empty)) => return None,
            None => self.next_visit()?,
        };
        let entry = self.pending[stage].pop_front()?;
        if entry.enters().is_some() || entry.leaves_for().is_some() {
            self.announced = entry.leaves_for().map(Into::into);
        }
        self.current = Some(stage);
        Some(entry)
    }

    /// Several visits may begin within one second, so what the logs say of the route counts before their times.
    fn next_visit(&self) -> Option<usize> {
        let count = self.pending.len();
        let rank = |(stage, entries): (usize, &'_ VecDeque<Entry>)| {
            let first = entries.front()?;
            let is_announced = self.announced.is_some() && first.enters() == self.announced.as_deref();
            let mut visit = entries.iter().skip(1).take_while(|entry| entry.enters().is_none());
            let has_task = self.current.is_none() && visit.any(|entry| entry.under("user").is_some());
            let distance = self.current.map_or(stage, |current| (stage + count - current - 1) % count);
            Some((!is_announced, first.time().to_owned(), !has_task, distance, stage))
        };
        self.pending.iter().enumerate().filter_map(rank).min().map(|(.., stage)| stage)
    }
}
