//! Keeps `runs/<id>/` in step with the journal.
//!
//! Invariant: these files are only projections. One that cannot be written never fails a commit; it is rebuilt later.
//! `meta.json` is written last and by rename, so a reader who sees a status also finds the files that go with it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lev_core::Event;
use lev_protocol::faults;
use lev_protocol::{Home, RunFolder, RunId, RunMeta, RunSummary};

use crate::activity::StageLogs;
use crate::projection::Projection;
use crate::{Append, Journal, StoreError, catch_panic, file_error};

/// How far the counters in a working run's `meta.json` may lag. Its status never does.
const COUNTER_LAG: Duration = Duration::from_secs(2);
const DRAFT_EXTENSION: &str = "new";

/// Writes the files of all runs, and knows which of them are behind the journal.
pub(crate) struct RunFiles {
    home: Home,
    /// Runs whose `meta.json` has old counters, with their tasks.
    lagging: HashMap<RunId, Arc<str>>,
    /// Runs with a file that could not be written.
    broken: HashSet<RunId>,
    flush_at: Option<Instant>,
}

impl RunFiles {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), lagging: HashMap::new(), broken: HashSet::new(), flush_at: None }
    }

    pub fn are_current(&self) -> bool {
        self.broken.is_empty()
    }

    pub fn time_to_next_flush(&self) -> Option<Duration> {
        self.flush_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Brings the run's files up to date with a committed `append`.
    pub fn project(&mut self, journal: &Journal, append: &Append) {
        let run = &append.summary.run_id;
        if append.deleted || append.has_moved_in() || self.broken.contains(run) {
            self.rebuild_or_defer(journal, run);
            return;
        }
        let extended = catch_panic(|| self.extend(journal, append));
        if extended.is_err() {
            self.rebuild_or_defer(journal, run);
        }
    }

    fn extend(&mut self, journal: &Journal, append: &Append) -> Result<(), StoreError> {
        let run = &append.summary.run_id;
        faults::panic_if_asked("files", &append.task);
        let folder = self.home.run(run);
        extend_logs(&folder, append)?;

        let events = || append.events.iter().map(|(_, event)| event);
        let has_result = events().any(|event| matches!(event, Event::OutputSubmitted { .. } | Event::TurnEnded { .. }));
        if has_result && let Some(output) = &append.output {
            replace(&folder.final_output(), output.as_bytes())?;
        }

        let is_working = append.wake_at_ms == Some(0);
        let changes_more_than_counters = events().any(|event| {
            matches!(event, Event::StatusChanged { .. } | Event::StageEntered { .. } | Event::ChildSpawned { .. })
        });
        if has_result || changes_more_than_counters || !is_working {
            self.lagging.remove(run);
            return self.write_meta(journal, append.summary.clone(), &append.task);
        }
        self.lagging.insert(run.clone(), Arc::clone(&append.task));
        self.flush_later();
        Ok(())
    }

    fn write_meta(&self, journal: &Journal, summary: RunSummary, task: &str) -> Result<(), StoreError> {
        let path = self.home.run(&summary.run_id).meta();
        replace(&path, &serde_json::to_vec_pretty(&meta(journal, summary, task)?)?)
    }

    fn flush_later(&mut self) {
        self.flush_at.get_or_insert_with(|| Instant::now() + COUNTER_LAG);
    }

    pub fn flush_if_due(&mut self, journal: &Journal) {
        if self.flush_at.is_some_and(|at| at <= Instant::now()) {
            self.flush(journal);
        }
    }

    /// Writes what was put off.
    pub fn flush(&mut self, journal: &Journal) {
        if self.flush_at.is_none() {
            return;
        }
        self.flush_at = None;
        for (run, task) in std::mem::take(&mut self.lagging) {
            let Ok(Some(summary)) = journal.summary(&run) else { continue };
            if self.write_meta(journal, summary, &task).is_err() {
                self.broken.insert(run);
            }
        }
        for run in self.broken.clone() {
            self.rebuild_or_defer(journal, &run);
        }
    }

    pub fn rebuild_or_defer(&mut self, journal: &Journal, run: &RunId) {
        if let Err(error) = catch_panic(|| self.rebuild(journal, run, Projection::default())) {
            if self.broken.insert(run.clone()) {
                tracing::warn!("cannot write the files of run {run}, and will try again: {error}");
            }
            self.flush_later();
        }
    }

    /// Rewrites the run's files that differ from the journal. `projection` may have taken in some events already.
    /// A run that has been deleted loses its files, and gives `None`.
    pub fn rebuild(
        &mut self,
        journal: &Journal,
        run: &RunId,
        projection: Projection,
    ) -> Result<Option<RunMeta>, StoreError> {
        let folder = self.home.run(run);
        let Some(summary) = journal.summary(run)? else {
            self.broken.remove(run);
            let _ = fs::remove_dir_all(folder.path());
            return Ok(None);
        };

        let Projection { stages, outputs, task, .. } = projection.caught_up(journal, run)?;
        for (index, logs) in stages {
            fs::create_dir_all(folder.stage(index)).map_err(file_error(folder.stage(index)))?;
            restore(&folder.output_log(index), logs.output.as_bytes())?;
            restore(&folder.activity_log(index), logs.activity.as_bytes())?;
        }
        if let Some(output) = outputs.text() {
            restore(&folder.final_output(), output.as_bytes())?;
        }
        let meta = meta(journal, summary, &task.unwrap_or_default())?;
        restore(&folder.meta(), &serde_json::to_vec_pretty(&meta)?)?;

        self.lagging.remove(run);
        self.broken.remove(run);
        Ok(Some(meta))
    }
}

fn meta(journal: &Journal, summary: RunSummary, task: &str) -> Result<RunMeta, StoreError> {
    Ok(RunMeta { children: journal.children(&summary.run_id)?, summary, task: task.to_owned(), pid: 0 })
}

/// Appends the text of the new events to the logs of the stages in which they happened.
fn extend_logs(folder: &RunFolder, append: &Append) -> Result<(), StoreError> {
    let mut stages = BTreeMap::<usize, StageLogs>::new();
    let mut stage = append.first_stage;
    for (at_ms, event) in &append.events {
        if let Event::StageEntered { index, .. } = event {
            stage = *index;
            create_logs(folder, stage)?;
        }
        stages.entry(stage).or_default().add(*at_ms, event);
    }
    for (stage, logs) in stages {
        extend_log(&folder.output_log(stage), &logs.output)?;
        extend_log(&folder.activity_log(stage), &logs.activity)?;
    }
    Ok(())
}

/// Creates a stage's logs. Those of an earlier visit are kept; if they are gone, `get` brings them back.
fn create_logs(folder: &RunFolder, stage: usize) -> Result<(), StoreError> {
    fs::create_dir_all(folder.stage(stage)).map_err(file_error(folder.stage(stage)))?;
    for log in [folder.output_log(stage), folder.activity_log(stage)] {
        fs::OpenOptions::new().append(true).create(true).open(&log).map_err(file_error(log))?;
    }
    Ok(())
}

/// Appends to a log. It fails if the log is gone, so that the log is rebuilt whole.
fn extend_log(path: &Path, text: &str) -> Result<(), StoreError> {
    if text.is_empty() {
        return Ok(());
    }
    let mut log = fs::OpenOptions::new().append(true).open(path).map_err(file_error(path))?;
    log.write_all(text.as_bytes()).map_err(file_error(path))
}

fn replace(path: &Path, content: &[u8]) -> Result<(), StoreError> {
    let draft = path.with_extension(DRAFT_EXTENSION);
    fs::write(&draft, content).and_then(|()| fs::rename(&draft, path)).map_err(file_error(path))
}

/// Replaces a file, unless it has this content already.
fn restore(path: &Path, content: &[u8]) -> Result<(), StoreError> {
    let is_current = fs::read(path).is_ok_and(|present| present == content);
    if !is_current {
        return replace(path, content);
    }
    // A daemon that died while it replaced the file with an equal one has left its draft.
    let _ = fs::remove_file(path.with_extension(DRAFT_EXTENSION));
    Ok(())
}
