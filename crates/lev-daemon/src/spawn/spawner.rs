//! Stores the runs that a spawn request asks for.
//!
//! Invariant: each run of a keyed spawn is stored under that key and its own number, so a resend returns the runs that
//! exist and starts only those that do not.

use std::path::PathBuf;
use std::sync::Arc;

use lev_config::setup::digest;
use lev_protocol::locks::KeyedLocks;
use lev_protocol::{Env, Error, ErrorCode, RunId, RunSummary, Spawn, Spawned, check_key};
use lev_store::{Append, Journal};

use super::builder::SpawnKey;
use super::request::{self, PreparedSpawn};
use super::worktrees::{self, PlannedWorktree, WantedBy, WorktreeSource};
use crate::services::Services;
use crate::services::requester::Requester;

/// Keeps each commit short enough that other runs are not held up.
const RUNS_PER_COMMIT: usize = 100;
const KEY_LOCKS: usize = 256;

/// Starts runs that have no parent, or whose parent asks through a command.
pub(crate) struct Spawner {
    services: Arc<Services>,
    /// Spawns with one key take the same lock, so a resend waits for the original.
    key_locks: KeyedLocks,
}

/// What the reply tells of one run.
struct StartedRun {
    id: RunId,
    blueprint_path: String,
    workdir: PathBuf,
    has_worktree: bool,
}

impl From<&RunSummary> for StartedRun {
    fn from(run: &RunSummary) -> Self {
        Self {
            id: run.run_id.clone(),
            blueprint_path: run.agent_path.clone(),
            workdir: run.workdir.clone(),
            has_worktree: run.worktree.is_some(),
        }
    }
}

impl Spawner {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, key_locks: KeyedLocks::new(KEY_LOCKS) }
    }

    pub async fn spawn(&self, requester: &Requester, request: Spawn) -> Result<Spawned, Error> {
        check_key(request.key.as_deref())?;
        let count = request.checked_count()?;
        let key = request.key.clone().map(|key| SpawnKey { key, fingerprint: digest(request.terms().as_bytes()) });
        let mut runs = Vec::new();
        let _key_lock;
        if let Some(key) = &key {
            _key_lock = self.key_locks.lock(&key.key).await;
            runs = self.earlier_runs(key.clone()).await?;
        }
        if runs.len() >= count {
            return Ok(reply(runs, Vec::new()));
        }

        let env = request.env.clone();
        let commit = request.commit.clone();
        let base = request.base.clone();
        let mut prepared = request::prepare(&self.services, requester, request).await?;
        let _turn_start = self.services.worktree_locks.admit_to(&prepared.builder.launch.workdir)?;
        let mut source = None;
        if prepared.builder.gets_worktree {
            let workdir = &prepared.builder.launch.workdir;
            let found = worktrees::find_source(&self.services.home, workdir, &env, WantedBy::Flag).await?;
            // What git leaves out of a worktree, the past files bring.
            let warnings = prepared.builder.past_files.as_ref().map_or(&found.checkout.warnings, |past| &past.warnings);
            prepared.builder.warnings.extend_from_slice(warnings);
            source = Some(found.at(commit, base));
        }

        while runs.len() < count {
            let key_for = |number| key.as_ref().map(|key| key.for_run(number));
            let first = runs.len();
            let stored = match &source {
                // Each worktree is recorded as soon as it is made.
                Some(source) => self.store_in_worktree(&prepared, key_for(first), source, &env).await,
                None => {
                    let keys = (first..count.min(first + RUNS_PER_COMMIT)).map(key_for).collect();
                    self.store_batch(&prepared, keys).await
                }
            };
            match stored {
                Ok(started) => runs.extend(started),
                Err(error) if first == 0 => return Err(error),
                Err(error) => {
                    return Err(
                        error.with_hint(format!("{first} of the {count} runs were started; `lev ps` lists them"))
                    );
                }
            }
        }
        Ok(reply(runs, prepared.builder.warnings))
    }

    /// The runs that were started under a key.
    async fn earlier_runs(&self, key: SpawnKey) -> Result<Vec<StartedRun>, Error> {
        let read = move |journal: &Journal| {
            let mut runs = Vec::new();
            while let Some((run, fingerprint)) = journal.spawned_under(&key.for_run(runs.len()).key)? {
                if fingerprint != key.fingerprint {
                    let message = format!("this key already started run {}, with a different request", run.run_id);
                    return Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each spawn a key of its own"));
                }
                runs.push(StartedRun::from(&run));
            }
            Ok(runs)
        };
        self.services.store.read(read).await
    }

    /// Stores a run for each key, in one commit.
    async fn store_batch(
        &self,
        prepared: &PreparedSpawn,
        keys: Vec<Option<SpawnKey>>,
    ) -> Result<Vec<StartedRun>, Error> {
        let PreparedSpawn { builder, first_message } = prepared;
        let mut appends = Vec::with_capacity(keys.len());
        for key in keys {
            appends.push(builder.build(builder.new_id(), key, None, first_message.clone())?);
        }
        self.commit(appends.into()).await
    }

    /// Makes a worktree, and stores one run that works in it.
    async fn store_in_worktree(
        &self,
        prepared: &PreparedSpawn,
        key: Option<SpawnKey>,
        source: &WorktreeSource,
        env: &Env,
    ) -> Result<Vec<StartedRun>, Error> {
        let PreparedSpawn { builder, first_message } = prepared;
        let id = builder.new_id();
        let mut planned = PlannedWorktree::new(source, &self.services.home, &id);
        if let Some(past_files) = &builder.past_files {
            past_files.rebase(&mut planned);
        }
        let store_run = async {
            if let Some(past_files) = &builder.past_files {
                past_files.write_into(&self.services, &planned, &id).await?;
            }
            if builder.launch.sandbox {
                self.services.sandbox.require(&planned.workdir, env).await?;
            }
            let append = builder.build(
                id,
                key,
                Some(planned.clone().with_base(source.base.as_deref())),
                first_message.clone(),
            )?;
            self.commit(Arc::new([append])).await
        };
        worktrees::create_and_record(&planned, env, WantedBy::Flag, store_run).await
    }

    async fn commit(&self, appends: Arc<[Append]>) -> Result<Vec<StartedRun>, Error> {
        self.services.store.commit(Arc::clone(&appends)).await?;
        for append in appends.iter().filter(|append| append.wake_at_ms.is_some()) {
            self.services.timers.set(&append.summary.run_id, append.wake_at_ms);
        }
        Ok(appends.iter().map(|append| StartedRun::from(&append.summary)).collect())
    }
}

/// There is at least one run.
fn reply(runs: Vec<StartedRun>, warnings: Vec<String>) -> Spawned {
    Spawned {
        blueprint_path: runs[0].blueprint_path.clone(),
        workdir: runs[0].workdir.clone(),
        workdirs: runs.iter().filter(|run| run.has_worktree).map(|run| run.workdir.clone()).collect(),
        run_ids: runs.into_iter().map(|run| run.id).collect(),
        warnings,
    }
}
