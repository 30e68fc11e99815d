//! Every run's summary, and all that waits for a person. It is kept in memory, so that no page waits for a listing.

mod follow;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use lev_client::transcript::{ForcedPause, outcome_of};
use lev_protocol::{Interaction, InteractionKind, RequestId, RunId, RunSummary, Settlement};
use maud::Markup;
use serde::Serialize;

pub use follow::follow;

const REMEMBERED_SETTLEMENTS: usize = 500;

/// How the console stands with the daemon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Daemon {
    #[default]
    Loading,
    Connected,
    Gone,
}

pub struct OpenRequest {
    pub request: Interaction,
    /// What there is to read of it. A diff takes time, so it is rendered once.
    pub rendered: OnceLock<Markup>,
}

/// Something that waits for a person.
#[derive(Clone)]
pub enum Item {
    Request(Arc<OpenRequest>),
    Pause(ForcedPause),
}

impl Item {
    pub fn run(&self) -> &RunId {
        match self {
            Self::Request(open) => &open.request.run_id,
            Self::Pause(pause) => &pause.run,
        }
    }
}

/// A request that was settled a short while ago.
pub struct Settled {
    pub id: RequestId,
    pub run: RunId,
    pub outcome: String,
}

#[derive(Default)]
pub struct Overview {
    pub daemon: Daemon,
    /// Whether the runs have ever been listed.
    pub is_loaded: bool,
    runs: HashMap<RunId, Arc<RunSummary>>,
    children: HashMap<RunId, BTreeSet<RunId>>,
    requests: Vec<Arc<OpenRequest>>,
    pauses: Vec<ForcedPause>,
    settled: VecDeque<Settled>,
    /// For each run whose files have changed while the console ran, when they last did, in Unix milliseconds.
    file_changes: HashMap<RunId, i64>,
    /// When the runs were last listed. What happened before that may have been missed.
    listed_at_ms: i64,
}

impl Overview {
    pub fn run(&self, id: &RunId) -> Option<&Arc<RunSummary>> {
        self.runs.get(id)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Arc<RunSummary>> {
        self.runs.values()
    }

    /// The runs that have no parent, or whose parent has been removed.
    pub fn roots(&self) -> impl Iterator<Item = &Arc<RunSummary>> {
        self.runs().filter(|run| self.parent_of(run).is_none())
    }

    /// The oldest comes first.
    pub fn children_of(&self, id: &RunId) -> Vec<&Arc<RunSummary>> {
        let ids = self.children.get(id).into_iter().flatten();
        let mut children: Vec<_> = ids.filter_map(|child| self.run(child)).collect();
        children.sort_by_key(|child| child.started_at);
        children
    }

    pub fn parent_of(&self, run: &RunSummary) -> Option<&Arc<RunSummary>> {
        self.run(run.parent_run_id.as_ref()?)
    }

    /// The ids from a run up to its root.
    pub fn lineage<'a>(&'a self, id: &'a RunId) -> impl Iterator<Item = &'a RunId> {
        std::iter::successors(Some(id), |id| Some(&self.parent_of(self.run(id)?)?.run_id))
    }

    pub fn root_of<'a>(&'a self, id: &'a RunId) -> &'a RunId {
        self.lineage(id).last().unwrap_or(id)
    }

    /// The projects in which the user has started runs, the last used first. An agent cannot add one through a child.
    pub fn projects(&self) -> Vec<PathBuf> {
        let mut last_starts = HashMap::new();
        for run in self.runs().filter(|run| run.parent_run_id.is_none()) {
            let last_start = last_starts.entry(run.project_root()).or_insert(run.started_at);
            *last_start = run.started_at.max(*last_start);
        }
        let mut projects: Vec<_> = last_starts.into_iter().collect();
        projects.sort_by_key(|(project, last_start)| (-last_start, *project));
        projects.into_iter().map(|(project, _)| project.to_owned()).collect()
    }

    /// The requests, oldest first, and then the pauses.
    pub fn inbox(&self) -> Vec<Item> {
        let requests = self.requests.iter().cloned().map(Item::Request);
        requests.chain(self.pauses.iter().cloned().map(Item::Pause)).collect()
    }

    /// The runs that wait for a person, and all runs above those.
    pub fn waiting_trees(&self) -> HashSet<RunId> {
        let inbox = self.inbox();
        inbox.iter().flat_map(|item| self.lineage(item.run())).cloned().collect()
    }

    pub fn request(&self, id: &RequestId) -> Option<&Arc<OpenRequest>> {
        self.requests.iter().find(|open| open.request.id == *id)
    }

    pub fn settled(&self, id: &RequestId) -> Option<&Settled> {
        self.settled.iter().find(|settled| settled.id == *id)
    }

    pub fn may_have_changed_files(&self, run: &RunSummary, since_ms: i64) -> bool {
        let has_worked_unseen = self.listed_at_ms > since_ms && (run.updated_at + 1) * 1000 > since_ms;
        has_worked_unseen || self.file_changes.get(&run.run_id).is_some_and(|at_ms| *at_ms > since_ms)
    }

    fn replace(&mut self, runs: Vec<RunSummary>, requests: Vec<Interaction>) {
        self.runs.clear();
        self.children.clear();
        self.requests.clear();
        self.update_runs(&[], runs);
        for request in requests {
            self.open(request);
        }
        self.daemon = Daemon::Connected;
        self.is_loaded = true;
        self.listed_at_ms = chrono::Utc::now().timestamp_millis();
    }

    /// Takes in the summaries that were `found`. Any other run that was `asked` about has been removed.
    fn update_runs(&mut self, asked: &[RunId], found: Vec<RunSummary>) {
        for id in asked.iter().filter(|id| found.iter().all(|run| run.run_id != **id)) {
            self.remove_run(id);
        }
        for run in found {
            if let Some(parent) = &run.parent_run_id {
                self.children.entry(parent.clone()).or_default().insert(run.run_id.clone());
            }
            self.runs.insert(run.run_id.clone(), Arc::new(run));
        }
        let pause_of = |run: &Arc<RunSummary>| ForcedPause::of(&run.run_id, run.status, run.waiting_on.as_ref());
        let mut pauses: Vec<_> = self.runs().filter_map(pause_of).collect();
        pauses.sort_by_key(|pause| (self.lineage(&pause.run).count(), pause.run.clone()));
        self.pauses = ForcedPause::distinct(pauses, |run| self.root_of(run).clone());
    }

    fn remove_run(&mut self, id: &RunId) {
        self.runs.remove(id);
        self.children.remove(id);
        self.file_changes.remove(id);
        self.requests.retain(|open| open.request.run_id != *id);
    }

    fn open(&mut self, request: Interaction) {
        // A call of a client's own tool waits for that client, and not for a person.
        if request.kind != InteractionKind::ClientTool && self.request(&request.id).is_none() {
            self.requests.push(Arc::new(OpenRequest { request, rendered: OnceLock::new() }));
        }
    }

    fn settle(&mut self, id: &RequestId, settlement: &Settlement) {
        let Some(place) = self.requests.iter().position(|open| open.request.id == *id) else { return };
        let request = &self.requests.remove(place).request;
        let outcome = outcome_of(request, settlement);
        self.settled.push_front(Settled { id: id.clone(), run: request.run_id.clone(), outcome });
        self.settled.truncate(REMEMBERED_SETTLEMENTS);
    }
}
