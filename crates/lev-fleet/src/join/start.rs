//! Starts a submission that this machine has claimed.
//!
//! Invariant: the daemon hears of it only after the database has marked it as started under this machine's epoch.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{EndReason, Error, ErrorCode, Request, RunId, Spawn};
use lev_tools::git::remote::{Remote, check_commit};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use super::machine::{FLEET_TAG, Held, Machine, fleet_tag};
use crate::batch::Batch;
use crate::blocking;
use crate::records::Repo;
use crate::seal::Place;

/// The waits between the tries of a fetch.
const FETCH_BACKOFFS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// Whether a later try may succeed where this one has not, or this one may have succeeded after all.
fn is_passing(error: &Error) -> bool {
    matches!(error.code, ErrorCode::NoDaemon | ErrorCode::Storage | ErrorCode::Internal)
}

impl Machine {
    pub(super) async fn start(&self, id: &RunId, epoch: i32) -> Result<(), Error> {
        let Some(held) = self.held(id).await? else { return Ok(()) };
        if held.epoch != epoch {
            return Ok(());
        }
        let is_spawned = self.local_run(id).await?.is_some() && held.moves == 0;
        if !is_spawned {
            // The daemon reads the project's files from the clone, so that stays at this commit until it has.
            let clone_lock = match &held.origin.repo {
                Some(repo) => Some(self.clones.lock(&repo.url).await),
                None => None,
            };
            let request = match self.prepare(&held).await {
                Err(error) if error.code == ErrorCode::NoDaemon => return Err(error),
                Err(error) => return self.decline(held, error).await,
                Ok(request) => request,
            };
            crash_after_step_if_asked();
            let sql = "SELECT lev.start($1, $2, $3)";
            if !self.database.one(sql, &[&self.session, &id.as_str(), &epoch]).await?.get::<_, bool>(0) {
                return Ok(());
            }
            crash_after_step_if_asked();
            let outcome = self.daemon().send::<IgnoredAny>(request).await;
            crash_after_step_if_asked();
            drop(clone_lock);
            match outcome {
                Err(error) if is_passing(&error) || self.local_run(id).await?.is_some() => return Err(error),
                Err(error) => return self.decline(held, error).await,
                Ok(IgnoredAny) => {
                    let _ = std::fs::remove_file(self.journal_file(id));
                }
            }
        }
        self.flush().await
    }

    /// Holds the submission to its profile and fetches its commit. Returns the request that starts it.
    async fn prepare(&self, held: &Held) -> Result<Request, Error> {
        let Held { id, origin, .. } = held;
        let spec: Spawn = self.database.key.open(Place::Spec(id.as_str()), &held.spec)?;
        let profile = self.profile(&origin.profile)?;
        let env = profile.env(&self.env);
        let Some(repo) = &origin.repo else {
            let spawn = profile.admit(spec)?;
            let workdir = self.scratch_folder(id);
            let unmade =
                |error| Error::new(ErrorCode::Storage, format!("cannot create {}: {error}", workdir.display()));
            std::fs::create_dir_all(&workdir).map_err(unmade)?;
            return Ok(self.placed(id, Spawn { workdir, env, worktree: false, ..spawn }));
        };

        profile.check_repository(&repo.url)?;
        let commit = repo.latest(held.pushed.as_ref()).to_owned();
        if held.moves > 0 {
            profile.admit_moved(spec, &held.summary)?;
            let clone = self.check_out(repo, &repo.commit).await?;
            self.fetch(repo, &commit).await?;
            return self.move_in(held, workdir_in(&clone, repo), commit, env).await;
        }
        let mut spawn = profile.admit(spec)?;
        let clone = self.check_out(repo, &commit).await?;
        if let Some(inside) = spawn.agent.as_deref().and_then(|agent| agent.strip_prefix("./")) {
            spawn.agent = Some(clone.join(inside).components().collect::<PathBuf>().display().to_string());
            // No one on this machine has vouched for it.
            spawn.agent_found = true;
        }
        let workdir = workdir_in(&clone, repo);
        let base = Some(repo.base.clone());
        Ok(self.placed(id, Spawn { workdir, env, worktree: true, commit: Some(commit), base, ..spawn }))
    }

    /// The spawn under the submission's id, so that it starts one run however often it is sent.
    fn placed(&self, id: &RunId, mut spawn: Spawn) -> Request {
        spawn.tags.insert(FLEET_TAG.into(), fleet_tag(&self.database));
        Spawn { key: Some(format!("fleet {id}")), run_id: Some(id.clone()), ..spawn }.into()
    }

    /// The folder of a run that has no repository. It lies among the worktrees, where a sandbox may write.
    pub(super) fn scratch_folder(&self, id: &RunId) -> PathBuf {
        self.home.own().worktrees().join(id.as_str()).with_added_extension("work")
    }

    /// This machine's clone of a repository. Its folder has the repository's name, which lists show as the project.
    pub(super) fn remote(&self, repo: &Repo) -> Remote {
        let digest = Sha256::digest(repo.url.as_bytes());
        let last = repo.url.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        let name = last.trim_end_matches(".git").trim_matches('.');
        let folder = self.home.own().clones().join(hex::encode(&digest[..8]));
        let repository = folder.join(if name.is_empty() { "repository" } else { name });
        Remote { repository, url: repo.url.clone(), env: self.env.clone() }
    }

    /// Returns the clone's folder.
    async fn check_out(&self, repo: &Repo, commit: &str) -> Result<PathBuf, Error> {
        self.with_tries(repo, commit, Remote::check_out).await?;
        Ok(self.remote(repo).repository)
    }

    async fn fetch(&self, repo: &Repo, commit: &str) -> Result<(), Error> {
        self.with_tries(repo, commit, Remote::fetch).await
    }

    async fn with_tries(
        &self,
        repo: &Repo,
        commit: &str,
        step: fn(&Remote, &str) -> Result<(), String>,
    ) -> Result<(), Error> {
        check_commit(commit)?;
        let mut backoffs = FETCH_BACKOFFS.into_iter();
        loop {
            let remote = self.remote(repo);
            let commit = commit.to_owned();
            let failed =
                |why| Error::new(ErrorCode::Storage, why).with_hint("`lev join` needs git's credentials for it");
            match (blocking(move || step(&remote, &commit).map_err(failed)).await, backoffs.next()) {
                (Err(_), Some(backoff)) => tokio::time::sleep(backoff).await,
                (outcome, _) => return outcome,
            }
        }
    }

    /// Leaves the submission to another machine, or else ends it with the reason.
    async fn decline(&self, held: Held, error: Error) -> Result<(), Error> {
        let Held { id, epoch, moves, summary, spec, .. } = held;
        let why = format!("{} cannot start it: {}", self.name, error.sentence());
        tracing::warn!("run {id}: {why}");
        let key = &self.database.key;
        let spec: serde_json::Value = key.open(Place::Spec(id.as_str()), &spec)?;
        let mut failure = Batch::of_fleet(key);
        failure.reject_task(
            &id,
            spec["task"].as_str().unwrap_or_default().to_owned(),
            "no machine could start the run",
        )?;
        failure.end(&id, summary, EndReason::Failed, Some(why.clone()))?;

        let sql = "SELECT lev.decline($1, $2, $3, $4::text::jsonb, $5::text::jsonb)";
        let notice = self.notice(&id, why)?.json()?;
        self.database.query(sql, &[&self.session, &id.as_str(), &epoch, &notice, &failure.json()?]).await?;
        let _ = std::fs::remove_dir(self.scratch_folder(&id));
        // A tree that has moved here and has been marked as started stays on this machine's list.
        if moves > 0 { Err(error) } else { Ok(()) }
    }
}

/// The folder of the clone that stands for the submitter's workdir. Git does not know one in which it tracks nothing.
fn workdir_in(clone: &Path, repo: &Repo) -> PathBuf {
    let workdir: PathBuf = clone.join(&repo.subfolder).components().collect();
    let _ = std::fs::create_dir_all(&workdir);
    workdir
}
