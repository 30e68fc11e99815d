//! Queues the runs that a spawn asks for.
//!
//! Invariant: each run is queued under the spawn's key and its own number, so a resend queues only those that are
//! missing. The caller's environment stays on this machine.

use std::path::{Component, Path, PathBuf};

use lev_protocol::text::title_of;
use lev_protocol::{
    DEFAULT_POOL, DEFAULT_PROFILE, Env, Error, ErrorCode, RunFlags, RunId, RunMode, RunStatus, RunSummary, Spawn,
    Spawned, Usage, check_key, check_name,
};
use lev_tools::git::remote::{PushedHead, Remote, portable_url};
use serde::Serialize;
use serde_json::json;

use super::{Fleet, not_in_fleet};
use crate::batch::Batch;
use crate::records::{Origin, Repo, check_no_fork, check_spec};
use crate::seal::{FleetKey, Place, Sealed};
use crate::{blocking, now_ms, random_id};

/// Each run has its own copy of the task, so a statement ends with the run that takes it past either of these.
const RUNS_PER_STATEMENT: usize = 100;
const BYTES_PER_STATEMENT: usize = 4 << 20;

/// What a machine needs to start a run.
pub(super) struct Submission {
    pub pool: String,
    pub origin: Origin,
    /// It has no environment, and no path of this machine. An agent in the repository is named from its root.
    pub spec: Spawn,
}

/// Submissions that are sealed for the function `submit`.
pub(super) struct Queueing<'a> {
    key: &'a FleetKey,
    rows: Vec<SubmissionRow>,
    pub batch: Batch<'a>,
}

#[derive(Serialize)]
struct SubmissionRow {
    id: RunId,
    key: Sealed,
    fingerprint: Sealed,
    pool: String,
    spec: Sealed,
    origin: Sealed,
    has_repo: bool,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

impl<'a> Queueing<'a> {
    pub fn new(key: &'a FleetKey) -> Self {
        Self { key, rows: Vec::new(), batch: Batch::of_fleet(key) }
    }

    /// Adds one run of the submission, and returns its id.
    pub fn add(&mut self, submission: &Submission, key: Sealed, fingerprint: Sealed) -> Result<RunId, Error> {
        let Submission { pool, origin, spec } = submission;
        let id = RunId::new(&agent_name(spec), now_ms() / 1000, uuid::Uuid::new_v4().as_u64_pair().1);
        self.batch.queue(&queued_summary(&id, submission), spec.task.as_deref().unwrap_or_default())?;
        self.rows.push(SubmissionRow {
            id: id.clone(),
            key,
            fingerprint,
            pool: pool.clone(),
            spec: self.key.seal(Place::Spec(id.as_str()), spec)?,
            origin: self.key.seal(Place::Origin(id.as_str()), origin)?,
            has_repo: origin.repo.is_some(),
        });
        Ok(id)
    }

    fn is_full(&self) -> bool {
        let bytes: usize = self.rows.iter().map(|row| row.spec.0.len()).sum();
        self.rows.len() >= RUNS_PER_STATEMENT || bytes >= BYTES_PER_STATEMENT
    }

    pub fn rows(&self) -> String {
        json!(self.rows).to_string()
    }
}

impl Fleet {
    pub(crate) async fn submit(&self, request: Spawn) -> Result<Spawned, Error> {
        check_key(request.key.as_deref())?;
        let count = request.checked_count()?;
        let key = &self.database.key;
        let spawn_key = request.key.clone().unwrap_or_else(random_id);
        let keys: Vec<_> = (0..count).map(|number| key.digest(&format!("spawn {number}:{spawn_key}"))).collect();
        let fingerprint = key.digest(&request.terms());
        let mut spawned = Spawned {
            run_ids: self.queued_under(&keys, &fingerprint).await?,
            blueprint_path: agent_name(&request),
            workdir: request.workdir.clone(),
            workdirs: Vec::new(),
            warnings: Vec::new(),
        };
        if spawned.run_ids.len() == count {
            return Ok(spawned);
        }

        let (submission, warnings) = blocking(move || prepare(request)).await?;
        spawned.warnings = warnings;
        spawned.warnings.extend(self.warning_of_pool(&submission.pool).await?);
        while spawned.run_ids.len() < count {
            let missing = &keys[spawned.run_ids.len()..];
            let mut queueing = Queueing::new(key);
            for run_key in missing {
                queueing.add(&submission, run_key.clone(), fingerprint.clone())?;
                if queueing.is_full() {
                    break;
                }
            }
            let sql = "SELECT lev.submit($1::text::jsonb, $2::text::jsonb)";
            self.database.query(sql, &[&queueing.rows(), &queueing.batch.json()?]).await?;
            // A resend on another connection may have come first, with ids of its own.
            spawned.run_ids.extend(self.queued_under(&missing[..queueing.rows.len()], &fingerprint).await?);
        }
        Ok(spawned)
    }

    /// The runs that have been queued under the first of these keys.
    pub(super) async fn queued_under(&self, keys: &[Sealed], fingerprint: &Sealed) -> Result<Vec<RunId>, Error> {
        let keys: Vec<_> = keys.iter().map(|key| key.0.as_slice()).collect();
        let sql = "SELECT id, fingerprint, state = 'pruned' AS is_pruned
                   FROM unnest($1::bytea[]) WITH ORDINALITY AS given (key, place) JOIN lev.submissions USING (key)
                   ORDER BY place";
        let mut runs = Vec::new();
        for row in self.database.query(sql, &[&keys]).await? {
            let id = RunId(row.get::<_, &str>("id").into());
            if row.get::<_, &[u8]>("fingerprint") != fingerprint.0 {
                let message = format!("this key already started run {id}, with a different request");
                return Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each spawn a key of its own"));
            }
            if row.get("is_pruned") {
                return Err(Error::new(
                    ErrorCode::KeyReused,
                    format!("run {id}, which this key started, has been removed"),
                ));
            }
            runs.push(id);
        }
        Ok(runs)
    }

    async fn warning_of_pool(&self, pool: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT DISTINCT unnest(pools) FROM lev.machine_states WHERE state = 'active' AND is_reachable";
        let offered: Vec<String> = self.database.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect();
        if offered.iter().any(|offered| offered == pool) {
            return Ok(None);
        }
        let mut warning = format!("no machine offers the pool `{pool}` now, so the run waits for one");
        if !offered.is_empty() {
            warning += &format!("; --pool can name {}", offered.join(", "));
        }
        Ok(Some(warning))
    }
}

/// Checks a spawn, and finds its commit. Returns the warnings too. It blocks on git.
fn prepare(mut request: Spawn) -> Result<(Submission, Vec<String>), Error> {
    check(&request)?;
    let pool = request.pool.take().unwrap_or_else(|| DEFAULT_POOL.into());
    let profile = request.profile.take().unwrap_or_else(|| DEFAULT_PROFILE.into());
    check_name("pool", &pool)?;
    check_name("profile", &profile)?;

    let mut origin = Origin { profile, checkout: request.workdir.clone(), repo: None };
    let mut warnings = Vec::new();
    match (request.repo.take(), request.commit.take(), request.no_repo) {
        (None, None, true) => {}
        (Some(url), Some(commit), false) => {
            let url = portable_url(&url, &request.workdir);
            origin.repo = Some(Repo { url, base: commit.clone(), commit, branch: None, subfolder: PathBuf::new() });
        }
        (None, None, false) => {
            let head = PushedHead::of(&request.workdir, &request.env)?;
            let PushedHead { root, subfolder, url, commit, branch, has_changes } = head;
            if has_changes {
                warnings.push(format!("the run starts from {commit:.10}, without your uncommitted changes"));
            }
            origin.checkout = root;
            origin.repo = Some(Repo { url, base: commit.clone(), commit, branch, subfolder });
        }
        _ => return Err(refused("`repo` and `commit` come together, and not with `no_repo`")),
    }

    let agent = request.agent.take().map(|agent| portable_agent(agent, &origin, &request.env)).transpose()?;
    let spec = Spawn {
        agent,
        key: None,
        count: None,
        no_repo: false,
        workdir: PathBuf::new(),
        env: Env::default(),
        ..request
    };
    check_spec(&spec, &origin)?;
    Ok((Submission { pool, origin, spec }, warnings))
}

fn check(request: &Spawn) -> Result<(), Error> {
    // A fork's workdir is on its machine, so git must not be asked about that first.
    check_no_fork(request)?;
    if request.run_id.is_some() || request.base.is_some() {
        return Err(refused("a fleet chooses `run_id` and `base` itself"));
    }
    if request.task.as_deref().map_or(request.inputs.is_empty(), |task| task.trim().is_empty()) {
        return Err(refused("a fleet's run needs a task when it is queued").with_hint("say what to do with -t"));
    }
    if !request.workdir.is_absolute() {
        return Err(refused(format!("cannot work in {}: the path is not absolute", request.workdir.display())));
    }
    request.budget.check()?;
    request.output.check_depth()
}

/// A name stays as it is. A path must be in the run's commit, and is given from its root.
fn portable_agent(agent: String, origin: &Origin, env: &Env) -> Result<String, Error> {
    if !agent.starts_with('/') {
        return Ok(agent);
    }
    let real = Path::new(&agent).canonicalize().map_err(|error| refused(format!("cannot read {agent}: {error}")))?;
    if let (Some(repo), Ok(inside)) = (&origin.repo, real.strip_prefix(&origin.checkout)) {
        let inside = inside.display().to_string();
        let remote = Remote { repository: origin.checkout.clone(), url: repo.url.clone(), env: env.clone() };
        if !remote.lacks_path(&repo.base, &inside) {
            return Ok(format!("./{inside}"));
        }
    }
    Err(not_in_fleet(&format!("the agent at {agent}"), "it is not in the run's repository")
        .with_hint("commit and push it there, or install it on the machines with `lev add` and give its name"))
}

/// What the agent is called, as far as that can be told without its blueprint.
fn agent_name(spawn: &Spawn) -> String {
    if let Some(via) = &spawn.via {
        return via.split(',').next().unwrap_or_default().to_owned();
    }
    let Some(agent) = &spawn.agent else { return "coder".into() };
    let names = Path::new(agent).components().rev().filter(|part| matches!(part, Component::Normal(_)));
    let mut names = names.map(|part| part.as_os_str().to_string_lossy());
    let name = names.find(|name| name != "agent.leviath").unwrap_or("agent".into());
    name.trim_end_matches(".leviath").to_owned()
}

/// What lists show of a run until its daemon has told more.
fn queued_summary(id: &RunId, Submission { origin, spec, .. }: &Submission) -> RunSummary {
    let now = now_ms() / 1000;
    RunSummary {
        run_id: id.clone(),
        agent_name: agent_name(spec),
        agent_path: spec.agent.clone().unwrap_or_default(),
        model: None,
        workdir: origin.checkout.clone(),
        project: None,
        status: RunStatus::Running,
        error: None,
        current_stage: String::new(),
        stage_index: 0,
        num_stages: 0,
        iteration: 0,
        tool_calls: 0,
        usage: Usage::default(),
        cost_usd: None,
        started_at: now,
        updated_at: now,
        last_progress_at: now,
        title: spec.task.as_deref().map(title_of),
        parent_run_id: None,
        depth: 0,
        yolo: spec.yolo || spec.mode == Some(RunMode::Yolo),
        sandbox: spec.sandbox == Some(true),
        tags: spec.tags.clone(),
        budget: spec.budget,
        goal: None,
        worktree: None,
        landed: None,
        waiting_on: None,
        final_output: None,
        jobs: Vec::new(),
        machine: None,
        pushed: None,
        flags: RunFlags::default(),
    }
}
