//! Gives a run's file tools their folders and its editor, and what they must know to choose between the editor's
//! buffers and the disk.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use lev_core::{Event, Run};
use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::private_tmp;
use lev_protocol::{CallKind, Error, Home, RunId};
use lev_store::{EventFilter, EventReader, Journal, Store};
use lev_tools::files::{BufferStates, Editor};
use lev_tools::{PrivateTmp, Workspace};

use super::leases::EditorLeases;

/// A file's time comes from a coarser clock than an event's, and may be this much earlier.
const FILE_CLOCK_LAG_MS: i64 = 20;

/// Makes the [`Workspace`] of each run.
pub(crate) struct Workspaces {
    home: Home,
    store: Arc<Store>,
    leases: Arc<EditorLeases>,
    buffer_states: Arc<BufferStates>,
}

impl Workspaces {
    pub fn new(home: Home, store: Arc<Store>, leases: Arc<EditorLeases>) -> Self {
        Self { home, store, leases, buffer_states: Arc::default() }
    }

    pub fn of(&self, run: &Run) -> Workspace {
        Workspace {
            workdir: run.launch().workdir.clone(),
            lev_home: self.home.path().to_owned(),
            results: self.home.run(run.id()).results(),
            editor: self.editor(run),
            tmp: None,
            skills: run.guidance().folders.clone(),
            ruleset: Arc::clone(run.ruleset()),
        }
    }

    /// The workspace of a call with this confinement. In a cell, the file tools use the `/tmp` that commands see.
    pub fn confined(&self, run: &Run, confinement: Option<&Confinement>) -> Workspace {
        let mut workspace = self.of(run);
        if let Some(confinement) = confinement
            && run.has_cell()
            && !confinement.shares_tmp()
        {
            let folder = private_tmp(&self.home.cell(run.id()));
            workspace.tmp = Some(PrivateTmp { folder, shown: confinement.shown_entries() });
        }
        workspace
    }

    /// `None` while no editor offers anything to the run.
    fn editor(&self, run: &Run) -> Option<Editor> {
        let tools = self.leases.blocking_caller(run.id())?;
        let store = Arc::clone(&self.store);
        let root = run.root().clone();
        let runtime = tokio::runtime::Handle::current();
        let history = move |times: RangeInclusive<SystemTime>| {
            let root = root.clone();
            let query = store.read(move |journal| was_changing_files(journal, root, &times));
            // In doubt the change counts as the run's own, since then nothing is overwritten.
            runtime.block_on(query).unwrap_or(true)
        };
        let buffer_states = Arc::clone(&self.buffer_states);
        Some(Editor { run: run.id().clone(), tools, history: Arc::new(history), buffer_states })
    }
}

/// Whether a run of the tree had a call under way, at one of these times, that does more than read.
fn was_changing_files(journal: &Journal, root: RunId, times: &RangeInclusive<SystemTime>) -> Result<bool, Error> {
    let earliest_ms = DateTime::<Utc>::from(*times.start()).timestamp_millis();
    let latest_ms = DateTime::<Utc>::from(*times.end()).timestamp_millis() + FILE_CLOCK_LAG_MS;
    let mut reader = EventReader::from_start(EventFilter::Tree(root));
    let mut proposed = HashSet::new();
    let mut running = HashSet::new();
    loop {
        let page = reader.next_page(journal)?;
        if page.is_empty() {
            return Ok(!running.is_empty());
        }
        for stored in page {
            if stored.at_ms > latest_ms {
                return Ok(!running.is_empty());
            }
            if stored.at_ms >= earliest_ms && !running.is_empty() {
                return Ok(true);
            }
            if let Event::CallProposed { call, preview, .. } = stored.event {
                if !matches!(preview.kind, CallKind::Read | CallKind::Search) {
                    proposed.insert((stored.run, call));
                }
            } else if let Event::CallStarted { call, .. } = stored.event {
                running.extend(proposed.take(&(stored.run, call)));
            } else if let Event::CallFinished { call, .. } = stored.event {
                running.remove(&(stored.run, call));
            }
        }
    }
}
