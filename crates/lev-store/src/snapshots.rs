//! Loads a run, from a snapshot where it has one.
//!
//! Invariant: a snapshot is the state that the events up to its number give. One that is missing, unreadable or from
//! another build costs a replay and nothing else.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use lev_blueprint::Blueprint;
use lev_core::{Event, Run};
use lev_protocol::{Error, ErrorCode, RELEASE, RunId};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::writer::Job;
use crate::{Journal, Store};

/// A load that had to replay more events than this leaves a snapshot for the next one.
const EVENTS_PER_SNAPSHOT: usize = 128;

/// A text that tells this binary from others, also of the same release. If the binary cannot be found, it is random.
static BUILD: LazyLock<String> =
    LazyLock::new(|| describe_binary().unwrap_or_else(|_| uuid::Uuid::new_v4().to_string()));

fn describe_binary() -> std::io::Result<String> {
    let binary = std::env::current_exe()?.metadata()?;
    Ok(format!("{RELEASE} ({}, {:?})", binary.len(), binary.modified()?))
}

/// Finds a parsed blueprint by its digest.
pub trait Blueprints: Fn(&Journal, &str) -> Result<Arc<Blueprint>, Error> + Send + 'static {}
impl<T: Fn(&Journal, &str) -> Result<Arc<Blueprint>, Error> + Send + 'static> Blueprints for T {}

/// Builds up a run from a snapshot and from events.
struct RunLoader<'a, B> {
    journal: &'a Journal,
    id: &'a RunId,
    blueprints: B,
    run: Result<Run, Error>,
}

impl<'a, B: Blueprints> RunLoader<'a, B> {
    fn new(journal: &'a Journal, id: &'a RunId, blueprints: B) -> Self {
        Self {
            journal,
            id,
            blueprints,
            run: Err(Error::new(ErrorCode::NotFound, format!("run {id} is not in the journal"))),
        }
    }

    /// Starts from the run's snapshot, if there is one to use. Returns the last event that it has taken in, or 0.
    fn restore(&mut self) -> Result<i64, Error> {
        let sql = "SELECT seq, state FROM snapshots WHERE run = (SELECT n FROM runs WHERE id = ?1) AND build = ?2";
        let snapshot: Option<(i64, String)> =
            self.journal.one(sql, (self.id.as_str(), &*BUILD), |row| Ok((row.get(0)?, row.get(1)?)))?;
        let Some((seq, state)) = snapshot else { return Ok(0) };
        let Some(run) = Run::restore(&state, |digest| (self.blueprints)(self.journal, digest).ok()) else {
            return Ok(0);
        };
        self.run = Ok(run);
        Ok(seq)
    }

    fn apply(&mut self, event: &Event, at_ms: i64) {
        if let Event::Spawned(launch) = event {
            self.run = (self.blueprints)(self.journal, &launch.blueprint).map(|it| Run::new(self.id.clone(), it));
        }
        if let Ok(run) = &mut self.run {
            run.apply(event, at_ms);
        }
    }
}

/// The job that saves a snapshot. Nobody waits for its outcome.
fn save_snapshot(id: RunId, seq: i64, state: String) -> Job {
    let sql = "INSERT OR REPLACE INTO snapshots SELECT n, ?2, ?3, ?4 FROM runs WHERE id = ?1 AND active_until >= 0";
    let save = move |connection: &Connection| connection.execute(sql, (id.as_str(), seq, &*BUILD, state));
    let (done, _) = oneshot::channel();
    Job::change(save, done)
}

impl Store {
    /// The run as its committed events leave it.
    pub async fn load(&self, id: RunId, blueprints: impl Blueprints) -> Result<Run, Error> {
        let jobs = self.jobs.clone();
        let load = move |journal: &Journal| {
            let mut loader = RunLoader::new(journal, &id, blueprints);
            let mut last_seq = loader.restore()?;
            let mut replayed = 0;
            journal.replay_after(&id, last_seq, |seq, at_ms, event| {
                loader.apply(&event, at_ms);
                last_seq = seq;
                replayed += 1;
                ControlFlow::Continue(())
            })?;

            let run = loader.run?;
            if replayed > EVENTS_PER_SNAPSHOT
                && let Some(state) = run.snapshot()
            {
                let _ = jobs.send(save_snapshot(id, last_seq, state));
            }
            Ok(run)
        };
        self.read(load).await
    }

    /// The run as it was when it had ended `turns` turns, with the number that it has ended by then.
    pub async fn load_past(&self, id: RunId, turns: u32, blueprints: impl Blueprints) -> Result<(Run, u32), Error> {
        let load = move |journal: &Journal| {
            let mut loader = RunLoader::new(journal, &id, blueprints);
            let mut ended = 0;
            journal.replay_after(&id, 0, |_, at_ms, event| {
                loader.apply(&event, at_ms);
                // A turn that only summarised is not one that a user would count.
                if matches!(event, Event::TurnEnded { standing: None, .. }) {
                    ended += 1;
                }
                if ended < turns { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            Ok((loader.run?, ended))
        };
        self.read(load).await
    }
}
