//! The table of runs: kept up by events, and arranged as a tree with what needs a person first.
//!
//! Invariant: an event that the listing has already counted changes no total.

use std::collections::HashMap;

use lev_protocol::text::excerpt;
use lev_protocol::{EventKind, RunId, RunStatus, RunSummary, Usage, WaitReason, WorldEvent};

/// Beyond this the oldest are forgotten. An unfinished run never is.
pub const MAX_FINISHED_RUNS: usize = 20_000;
const TITLE_CHARS: usize = 80;
const STAGE_CHARS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    NeedsPerson,
    Unfinished,
    Finished,
}

#[derive(Clone, Debug)]
pub struct RunRow {
    pub id: RunId,
    pub parent: Option<RunId>,
    pub title: String,
    pub status: RunStatus,
    pub reason: Option<WaitReason>,
    pub stage: String,
    pub tokens: u64,
    /// `None` once a call had no known price.
    pub cost_usd: Option<f64>,
}

pub fn tokens(usage: Usage) -> u64 {
    usage.prompt_tokens.saturating_add(usage.completion_tokens)
}

impl From<RunSummary> for RunRow {
    fn from(run: RunSummary) -> Self {
        Self {
            id: run.run_id,
            parent: run.parent_run_id,
            title: run.title.unwrap_or_default(),
            status: run.status,
            reason: run.waiting_on.map(|waiting| waiting.reason),
            stage: excerpt(&run.current_stage, STAGE_CHARS),
            tokens: tokens(run.usage),
            // Until a model is chosen the daemon names no cost.
            cost_usd: run.cost_usd.or(run.model.is_none().then_some(0.0)),
        }
    }
}

impl RunRow {
    fn new(id: RunId, parent: Option<RunId>) -> Self {
        let (title, stage) = Default::default();
        Self { id, parent, title, status: RunStatus::Starting, reason: None, stage, tokens: 0, cost_usd: Some(0.0) }
    }

    /// The wait reason where there is one, else the status.
    pub fn state(&self) -> &'static str {
        match self.reason {
            Some(WaitReason::ToolApproval) => "needs approval",
            Some(WaitReason::UserPrompt) => "needs an answer",
            Some(WaitReason::InteractionPoint) => "at a checkpoint",
            Some(WaitReason::NeedsSetup) => "needs setup",
            Some(WaitReason::Provider) => "provider down",
            Some(WaitReason::Repetition) => "repeating",
            Some(WaitReason::Restored) => "restored",
            Some(WaitReason::Budget) => "at its budget",
            Some(WaitReason::FanOutWorkers) => "awaits workers",
            Some(WaitReason::Children) => "awaits children",
            Some(WaitReason::ClientTool) => "awaits a client",
            None => self.status.as_str(),
        }
    }

    pub fn urgency(&self) -> Urgency {
        use WaitReason::*;
        match self.reason {
            _ if self.status.is_finished() => Urgency::Finished,
            Some(ToolApproval | UserPrompt | InteractionPoint | NeedsSetup | Budget | Repetition | Restored) => {
                Urgency::NeedsPerson
            }
            Some(Provider) if self.status == RunStatus::Paused => Urgency::NeedsPerson,
            Some(FanOutWorkers | Children | ClientTool | Provider) | None => Urgency::Unfinished,
        }
    }

    fn matches(&self, words: &[String]) -> bool {
        words.is_empty() || {
            let all = [self.id.as_str(), &self.title, &self.stage, self.state()].join(" ").to_lowercase();
            words.iter().all(|word| all.contains(word))
        }
    }
}

#[derive(Default)]
pub struct Runs {
    /// Oldest first, so a parent stands before its children. A deleted run leaves a gap until the next arrangement.
    rows: Vec<Option<RunRow>>,
    indexes: HashMap<RunId, usize>,
    filter: String,
    /// What is on show: places in `rows`, each with its depth in the tree.
    order: Vec<(usize, usize)>,
    is_arranged: bool,
    /// By [`Urgency`], whatever the filter.
    counts: [usize; 3],
    /// The choice follows its run when the order changes.
    selected: Option<RunId>,
    cursor: usize,
}

impl Runs {
    pub fn replace(&mut self, rows: Vec<RunRow>) {
        self.indexes = rows.iter().enumerate().map(|(index, row)| (row.id.clone(), index)).collect();
        self.rows = rows.into_iter().map(Some).collect();
        self.order.clear();
        self.is_arranged = false;
    }

    pub fn get(&self, run: &RunId) -> Option<&RunRow> {
        self.rows[*self.indexes.get(run)?].as_ref()
    }

    fn get_mut(&mut self, run: &RunId) -> Option<&mut RunRow> {
        self.rows[*self.indexes.get(run)?].as_mut()
    }

    /// Returns whether the run was unknown.
    fn add(&mut self, run: &RunId, parent: Option<RunId>) -> bool {
        let is_new = !self.indexes.contains_key(run);
        if is_new {
            self.indexes.insert(run.clone(), self.rows.len());
            self.rows.push(Some(RunRow::new(run.clone(), parent)));
            self.is_arranged = false;
        }
        is_new
    }

    /// Fills in a row that an event began. Its status stays, because events may have overtaken the description.
    pub fn describe(&mut self, described: RunRow) {
        if let Some(row) = self.get_mut(&described.id) {
            *row = RunRow { status: row.status, reason: row.reason, ..described };
            self.is_arranged = false;
        }
    }

    /// Returns whether the event brought up an old run, which needs describing.
    pub fn apply(&mut self, event: &WorldEvent) -> bool {
        let (run, kind) = (&event.run_id, &event.kind);
        if let EventKind::Spawned { parent, .. } = kind {
            self.add(run, parent.clone());
        }
        let is_revived = matches!(kind, EventKind::StatusChanged { .. }) && self.add(run, None);
        let Some(row) = self.get_mut(run) else { return false };
        if let EventKind::StatusChanged { status, waiting_on } = kind {
            (row.status, row.reason) = (*status, waiting_on.as_ref().map(|waiting| waiting.reason));
        } else if let EventKind::StageEntered { stage, .. } = kind {
            row.stage = excerpt(stage, STAGE_CHARS);
        } else if let (EventKind::MessageQueued { prompt, .. }, true) = (kind, row.title.is_empty()) {
            row.title = excerpt(&prompt.text, TITLE_CHARS);
        } else if let EventKind::Deleted = kind {
            self.indexes.remove(run).into_iter().for_each(|index| self.rows[index] = None);
        } else {
            if let EventKind::TokensUsed { total, cost_usd, .. } = kind
                && tokens(*total) > row.tokens
            {
                row.tokens = tokens(*total);
                row.cost_usd = row.cost_usd.zip(*cost_usd).map(|(before, more)| before + more);
            }
            return false;
        }
        self.is_arranged = false;
        is_revived
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    pub fn set_filter(&mut self, filter: &str) {
        if self.filter != filter {
            (self.filter, self.is_arranged, self.cursor) = (filter.to_owned(), false, 0);
        }
    }

    /// Chooses a run, even one whose first event is still on its way.
    pub fn select(&mut self, run: &RunId) {
        if self.add(run, None) || !self.shown(0).any(|(row, _)| row.id == *run) {
            self.set_filter("");
        }
        (self.selected, self.is_arranged) = (Some(run.clone()), false);
    }

    pub fn selected(&self) -> Option<&RunRow> {
        self.get(self.selected.as_ref()?)
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    pub fn step(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.order.len().saturating_sub(1));
        let selected = self.shown(self.cursor).next().map(|(row, _)| row.id.clone());
        self.selected = selected;
    }

    pub fn count(&self, urgency: Urgency) -> usize {
        self.counts[urgency as usize]
    }

    pub fn shown_count(&self) -> usize {
        self.order.len()
    }

    /// The rows on show from this position on, each with its depth.
    pub fn shown(&self, from: usize) -> impl Iterator<Item = (&RunRow, usize)> {
        self.order.iter().skip(from).filter_map(|(index, depth)| Some((self.rows[*index].as_ref()?, *depth)))
    }

    /// Brings the order up to date. However many events came, this is paid once a frame.
    pub fn arrange(&mut self) {
        if self.is_arranged {
            return;
        }
        self.compact();
        let rows: Vec<&RunRow> = self.rows.iter().flatten().collect();
        let words: Vec<_> = self.filter.split_whitespace().map(str::to_lowercase).collect();
        // A run is as urgent as the most urgent match at or below it. One with none is left out.
        let mut ranks: Vec<_> = rows.iter().map(|row| row.matches(&words).then(|| row.urgency())).collect();
        let (mut roots, mut children) = (Vec::new(), HashMap::<usize, Vec<usize>>::new());
        for (index, row) in rows.iter().enumerate().rev() {
            let Some(rank) = ranks[index] else { continue };
            match row.parent.as_ref().and_then(|parent| self.indexes.get(parent)).filter(|parent| **parent < index) {
                Some(&parent) => {
                    ranks[parent] = Some(ranks[parent].map_or(rank, |own| own.min(rank)));
                    children.entry(parent).or_default().push(index);
                }
                None => roots.push(index),
            }
        }
        roots.sort_by_key(|index| ranks[*index]);
        let mut ahead: Vec<_> = roots.into_iter().rev().map(|index| (index, 0)).collect();
        self.order.clear();
        while let Some((index, depth)) = ahead.pop() {
            self.order.push((index, depth));
            let mut below = children.remove(&index).unwrap_or_default();
            below.sort_by_key(|child| (ranks[*child], *child));
            ahead.extend(below.into_iter().rev().map(|child| (child, depth + 1)));
        }
        self.counts = [0; 3];
        rows.iter().for_each(|row| self.counts[row.urgency() as usize] += 1);
        let selected = self.selected.as_ref().and_then(|run| self.indexes.get(run));
        self.cursor = self.order.iter().position(|(index, _)| Some(index) == selected).unwrap_or(self.cursor);
        self.step(0);
        self.is_arranged = true;
    }

    /// Closes the gaps, and drops the oldest finished runs beyond the limit.
    fn compact(&mut self) {
        let finished = self.rows.iter().flatten().filter(|row| row.status.is_finished()).count();
        let mut excess = finished.saturating_sub(MAX_FINISHED_RUNS);
        if excess > 0 || self.rows.len() > self.indexes.len() {
            let mut rows: Vec<_> = self.rows.drain(..).flatten().collect();
            rows.retain(|row| {
                let goes = excess > 0 && row.status.is_finished() && self.selected.as_ref() != Some(&row.id);
                excess -= usize::from(goes);
                !goes
            });
            self.replace(rows);
        }
    }
}
