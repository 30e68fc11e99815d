//! Keeps the table of runs up to date from events, and arranges it as a tree with what needs a person first.
//!
//! Invariant: an event that the listing has already counted changes no total.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_client::transcript::ForcedPause;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, EventKind, RunId, RunStatus, RunSummary, Usage, WaitReason, WorldEvent};

use crate::projects::Projects;

/// The most finished runs that are kept. Beyond it the oldest are forgotten. An unfinished run never is.
pub const MAX_FINISHED_RUNS: usize = 20_000;
const TITLE_CHARS: usize = 80;
const STAGE_CHARS: usize = 64;

/// How much attention a run needs, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    NeedsPerson,
    Unfinished,
    Finished,
}

/// What the table shows of one run.
#[derive(Clone, Debug)]
pub struct RunRow {
    pub id: RunId,
    pub parent: Option<RunId>,
    pub title: String,
    pub workdir: PathBuf,
    /// The root of its project, until the table has taken that in.
    project: Option<Arc<Path>>,
    has_landed: bool,
    pub status: RunStatus,
    pub reason: Option<WaitReason>,
    /// Why lev has paused it, if it has.
    pub pause: Option<ForcedPause>,
    pub stage: String,
    pub tokens: u64,
    /// The cost so far, or `None` once a call had no known price.
    pub cost_usd: Option<f64>,
    /// The commands that run in the background, by their numbers.
    pub jobs: BTreeMap<CallId, String>,
}

pub fn tokens(usage: Usage) -> u64 {
    usage.prompt_tokens.saturating_add(usage.completion_tokens)
}

impl From<RunSummary> for RunRow {
    fn from(run: RunSummary) -> Self {
        // Until a model is chosen the daemon names no cost.
        let cost_usd = if run.cost_usd.is_none() && run.model.is_none() { Some(0.0) } else { run.cost_usd };
        Self {
            pause: ForcedPause::of(&run.run_id, run.status, run.waiting_on.as_ref()),
            project: Some(run.project_root().into()),
            has_landed: run.landed.is_some(),
            workdir: run.workdir,
            id: run.run_id,
            parent: run.parent_run_id,
            title: run.title.unwrap_or_default(),
            status: run.status,
            reason: run.waiting_on.map(|waiting| waiting.reason),
            stage: excerpt(&run.current_stage, STAGE_CHARS),
            tokens: tokens(run.usage),
            cost_usd,
            jobs: run.jobs.into_iter().map(|job| (job.job, job.command)).collect(),
        }
    }
}

impl RunRow {
    fn new(id: RunId, parent: Option<RunId>) -> Self {
        Self {
            id,
            parent,
            title: String::new(),
            workdir: PathBuf::new(),
            project: None,
            has_landed: false,
            status: RunStatus::Starting,
            reason: None,
            pause: None,
            stage: String::new(),
            tokens: 0,
            cost_usd: Some(0.0),
            jobs: BTreeMap::new(),
        }
    }

    /// Counts a model call, unless the listing already has. `total` is the run's usage after that call.
    fn add_usage(&mut self, total: Usage, call_cost_usd: Option<f64>) {
        if tokens(total) <= self.tokens {
            return;
        }
        self.tokens = tokens(total);
        self.cost_usd = match (self.cost_usd, call_cost_usd) {
            (Some(before), Some(more)) => Some(before + more),
            _ => None,
        };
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
            Some(WaitReason::UsageLimit) => "at usage limit",
            Some(WaitReason::Budget) => "at its budget",
            Some(WaitReason::FanOutWorkers) => "awaits workers",
            Some(WaitReason::Children) => "awaits children",
            Some(WaitReason::ClientTool) => "awaits a client",
            Some(WaitReason::Machine) => "needs a machine",
            None if self.has_landed && self.status.is_finished() => "landed",
            None => self.status.as_str(),
        }
    }

    pub fn urgency(&self) -> Urgency {
        use WaitReason::*;
        if self.status.is_finished() {
            return Urgency::Finished;
        }
        match self.reason {
            Some(ToolApproval | UserPrompt | InteractionPoint | NeedsSetup | Budget | Repetition | Restored) => {
                Urgency::NeedsPerson
            }
            Some(Provider) if self.status == RunStatus::Paused => Urgency::NeedsPerson,
            Some(FanOutWorkers | Children | ClientTool | Provider | UsageLimit | Machine) | None => Urgency::Unfinished,
        }
    }

    /// Whether the row holds every one of these lower-case words.
    fn matches(&self, words: &[String], projects: &Projects) -> bool {
        if words.is_empty() {
            return true;
        }
        let project = projects.name_of(&self.workdir);
        let all = [self.id.as_str(), &project, &self.title, &self.stage, self.state()].join(" ").to_lowercase();
        words.iter().all(|word| all.contains(word))
    }
}

/// The table of runs, with its filter and its selection.
#[derive(Default)]
pub struct Runs {
    /// The runs, oldest first, so a parent stands before its children. A deleted run leaves a gap until the next
    /// arrangement.
    rows: Vec<Option<RunRow>>,
    indexes: HashMap<RunId, usize>,
    pub projects: Projects,
    filter: String,
    /// The root of the only project on show.
    only_project: Option<Arc<Path>>,
    /// What is on show: places in `rows`, each with its depth in the tree.
    order: Vec<(usize, usize)>,
    is_arranged: bool,
    /// The number of runs of each [`Urgency`], whatever the filter.
    counts: [usize; 3],
    /// The selected run. The cursor follows it when the order changes.
    selected: Option<RunId>,
    cursor: usize,
}

impl Runs {
    pub fn replace(&mut self, mut rows: Vec<RunRow>) {
        for row in &mut rows {
            self.take_project(row);
        }
        self.indexes = rows.iter().enumerate().map(|(index, row)| (row.id.clone(), index)).collect();
        self.rows = rows.into_iter().map(Some).collect();
        self.order.clear();
        self.is_arranged = false;
    }

    fn take_project(&mut self, row: &mut RunRow) {
        if let Some(root) = row.project.take() {
            self.learn_project(&row.workdir, root);
        }
    }

    pub fn learn_project(&mut self, workdir: &Path, root: Arc<Path>) {
        self.projects.learn(workdir, root);
        self.is_arranged = false;
    }

    pub fn only_project(&self) -> Option<&Path> {
        self.only_project.as_deref()
    }

    /// Shows only the project of the selected run, or all projects again.
    pub fn toggle_project(&mut self) {
        self.only_project = match self.only_project {
            Some(_) => None,
            None => self.selected().and_then(|row| self.projects.root_of(&row.workdir)).cloned(),
        };
        self.is_arranged = false;
    }

    pub fn clear_filters(&mut self) {
        self.set_filter("");
        self.only_project = None;
        self.is_arranged = false;
    }

    pub fn get(&self, run: &RunId) -> Option<&RunRow> {
        self.rows[*self.indexes.get(run)?].as_ref()
    }

    /// The topmost known ancestor of a run, or else the run itself.
    pub fn root_of(&self, run: &RunId) -> RunId {
        let mut root = run;
        while let Some(parent) = self.get(root).and_then(|row| row.parent.as_ref()) {
            root = parent;
        }
        root.clone()
    }

    /// The pauses that lev has made, by the age of their runs, whatever the filter.
    pub fn forced_pauses(&self) -> Vec<ForcedPause> {
        self.rows.iter().flatten().filter_map(|row| row.pause.clone()).collect()
    }

    fn get_mut(&mut self, run: &RunId) -> Option<&mut RunRow> {
        self.rows[*self.indexes.get(run)?].as_mut()
    }

    /// Adds a row for a run that has none, and returns whether it did.
    fn add(&mut self, run: &RunId, parent: Option<RunId>) -> bool {
        if self.indexes.contains_key(run) {
            return false;
        }
        self.indexes.insert(run.clone(), self.rows.len());
        self.rows.push(Some(RunRow::new(run.clone(), parent)));
        self.is_arranged = false;
        true
    }

    fn remove(&mut self, run: &RunId) {
        if let Some(index) = self.indexes.remove(run) {
            self.rows[index] = None;
            self.is_arranged = false;
        }
    }

    /// Fills in a row that an event began. Its status stays, because events may have overtaken the description.
    pub fn describe(&mut self, mut described: RunRow) {
        self.take_project(&mut described);
        if let Some(row) = self.get_mut(&described.id) {
            *row = RunRow { status: row.status, reason: row.reason, pause: row.pause.take(), ..described };
            self.is_arranged = false;
        }
    }

    /// Applies an event, and returns whether it brought up an old run, which needs describing.
    pub fn apply(&mut self, event: &WorldEvent) -> bool {
        let run = &event.run_id;
        let mut needs_describing = false;
        if let EventKind::Spawned { parent, .. } = &event.kind {
            self.add(run, parent.clone());
        } else if let EventKind::StatusChanged { .. } = &event.kind {
            needs_describing = self.add(run, None);
        } else if let EventKind::Deleted = &event.kind {
            self.remove(run);
        }
        self.update_row(run, &event.kind);
        needs_describing
    }

    fn update_row(&mut self, run: &RunId, event: &EventKind) {
        let Some(row) = self.get_mut(run) else { return };
        if let EventKind::StatusChanged { status, waiting_on } = event {
            row.status = *status;
            row.reason = waiting_on.as_ref().map(|waiting| waiting.reason);
            row.pause = ForcedPause::of(run, *status, waiting_on.as_ref());
            self.is_arranged = false;
        } else if let EventKind::Spawned { workdir, .. } = event {
            row.workdir.clone_from(workdir);
        } else if let EventKind::Landed(_) = event {
            row.has_landed = true;
            self.is_arranged = false;
        } else if let EventKind::StageEntered { stage, .. } = event {
            row.stage = excerpt(stage, STAGE_CHARS);
            self.is_arranged = false;
        } else if let EventKind::MessageQueued { prompt, .. } = event
            && row.title.is_empty()
        {
            row.title = excerpt(&prompt.text, TITLE_CHARS);
            self.is_arranged = false;
        } else if let EventKind::TokensUsed { total, cost_usd, .. } = event {
            row.add_usage(*total, *cost_usd);
        } else if let EventKind::JobStarted { job, command } = event {
            row.jobs.insert(*job, command.clone());
        } else if let EventKind::JobEnded { job, .. } = event {
            row.jobs.remove(job);
        }
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    pub fn set_filter(&mut self, filter: &str) {
        if self.filter != filter {
            self.filter = filter.to_owned();
            self.is_arranged = false;
            self.cursor = 0;
        }
    }

    /// Selects a run, even one whose first event is still on its way. The filter is cleared unless it shows the run.
    pub fn select(&mut self, run: &RunId) {
        let is_new = self.add(run, None);
        if is_new || !self.shown(0).any(|(row, _)| row.id == *run) {
            self.clear_filters();
        }
        self.selected = Some(run.clone());
        self.is_arranged = false;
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
        self.order = self.filtered_tree().into_order();
        self.counts = [0; 3];
        for row in self.rows.iter().flatten() {
            self.counts[row.urgency() as usize] += 1;
        }
        let selected = self.selected.as_ref().and_then(|run| self.indexes.get(run));
        if let Some(position) = self.order.iter().position(|(index, _)| Some(index) == selected) {
            self.cursor = position;
        }
        self.step(0);
        self.is_arranged = true;
    }

    /// The runs that match the filter, with their ancestors.
    fn filtered_tree(&self) -> RunTree {
        let words: Vec<_> = self.filter.split_whitespace().map(str::to_lowercase).collect();
        let mut tree = RunTree { roots: Vec::new(), children: HashMap::new(), ranks: vec![None; self.rows.len()] };
        // Going backwards visits every child before its parent.
        for (index, row) in self.rows.iter().enumerate().rev() {
            let Some(row) = row else { continue };
            let is_in_project =
                self.only_project.is_none() || self.projects.root_of(&row.workdir) == self.only_project.as_ref();
            if is_in_project && row.matches(&words, &self.projects) {
                tree.raise_rank(index, row.urgency());
            }
            let Some(rank) = tree.ranks[index] else { continue };
            match row.parent.as_ref().and_then(|parent| self.indexes.get(parent)) {
                Some(&parent) if parent < index => {
                    tree.raise_rank(parent, rank);
                    tree.children.entry(parent).or_default().push(index);
                }
                _ => tree.roots.push(index),
            }
        }
        tree
    }

    /// Closes the gaps, and drops the oldest finished runs beyond the limit.
    fn compact(&mut self) {
        let finished = self.rows.iter().flatten().filter(|row| row.status.is_finished()).count();
        let mut excess = finished.saturating_sub(MAX_FINISHED_RUNS);
        let has_gaps = self.rows.len() > self.indexes.len();
        if excess == 0 && !has_gaps {
            return;
        }
        let mut kept = Vec::new();
        for row in self.rows.drain(..).flatten() {
            if excess > 0 && row.status.is_finished() && self.selected.as_ref() != Some(&row.id) {
                excess -= 1;
            } else {
                kept.push(row);
            }
        }
        self.replace(kept);
    }
}

/// The runs that are to be shown, each by its index in the table's rows.
struct RunTree {
    /// The runs without a known parent, newest first.
    roots: Vec<usize>,
    children: HashMap<usize, Vec<usize>>,
    /// For each run, the urgency of the most urgent match at or below it. A run with none is left out.
    ranks: Vec<Option<Urgency>>,
}

impl RunTree {
    fn raise_rank(&mut self, index: usize, urgency: Urgency) {
        if self.ranks[index].is_none_or(|rank| urgency < rank) {
            self.ranks[index] = Some(urgency);
        }
    }

    /// Lists the runs depth first, each with its depth. Among siblings the most urgent comes first.
    fn into_order(mut self) -> Vec<(usize, usize)> {
        self.roots.sort_by_key(|index| self.ranks[*index]);
        let mut stack: Vec<_> = self.roots.iter().rev().map(|index| (*index, 0)).collect();
        let mut order = Vec::new();
        while let Some((index, depth)) = stack.pop() {
            order.push((index, depth));
            let mut children = self.children.remove(&index).unwrap_or_default();
            children.sort_by_key(|child| (self.ranks[*child], *child));
            stack.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
        }
        order
    }
}
