//! Starts a submission that this machine has claimed.
//!
//! Invariant: the daemon hears of it only after the database has marked it as started under this machine's epoch.

use std::path::{Path, PathBuf};

use lev_protocol::faults::crash_after_step_if_asked;
use lev_protocol::{EndReason, Error, ErrorCode, Request, RunId, Spawn};
use serde::Deserialize;

use super::machine::{FLEET_TAG, Held, Machine, fleet_tag};
use crate::batch::Batch;
use crate::records::{Repo, check_spec};
use crate::seal::Place;

/// Whether a later try may succeed where this one has not, or this one may have succeeded after all.
fn is_passing(error: &Error) -> bool {
    matches!(error.code, ErrorCode::NoDaemon | ErrorCode::Storage | ErrorCode::Internal)
}

/// Who has said that a submission cannot start here.
#[derive(Clone, Copy, PartialEq)]
enum Refuser {
    Join,
    /// So it is certain that the daemon does not have the tree.
    Daemon,
}

/// What counts of the daemon's reply to a spawn or a move.
#[derive(Deserialize)]
struct Started {
    #[serde(default)]
    warnings: Vec<String>,
}

impl Machine {
    pub(super) async fn start(&self, id: &RunId, epoch: i32) -> Result<(), Error> {
        let Some(held) = self.held(id).await? else { return Ok(()) };
        if held.epoch != epoch {
            return Ok(());
        }
        if !self.has_spawned(&held).await? {
            self.spawn(held).await?;
        }
        self.flush().await
    }

    /// A tree that moves may find what is left of an earlier stay.
    async fn has_spawned(&self, held: &Held) -> Result<bool, Error> {
        Ok(self.local_run(&held.id).await?.is_some_and(|run| held.moves == 0 || !run.waits_for_machine()))
    }

    async fn spawn(&self, held: Held) -> Result<(), Error> {
        // Git cannot add two worktrees to one repository at once.
        let clone_lock = match &held.origin.repo {
            Some(repo) => Some(self.clones.lock(self.clone_folder(repo).as_path()).await),
            None => None,
        };
        let request = match self.prepare(&held).await {
            Err(error) if error.code == ErrorCode::NoDaemon => return Err(error),
            Err(error) => return self.decline(held, Refuser::Join, error).await,
            Ok(request) => request,
        };
        crash_after_step_if_asked();
        let sql = "SELECT lev.start($1, $2, $3)";
        let is_started: bool = self.database.one(sql, &[&self.session, &held.id.as_str(), &held.epoch]).await?.get(0);
        if !is_started {
            return Ok(());
        }
        crash_after_step_if_asked();
        let outcome = self.daemon().send::<Started>(request).await;
        crash_after_step_if_asked();
        drop(clone_lock);

        let _ = std::fs::remove_file(self.journal_file(&held.id));
        match outcome {
            Err(error) if is_passing(&error) || self.has_spawned(&held).await? => Err(error),
            Err(error) => self.decline(held, Refuser::Daemon, error).await,
            Ok(Started { warnings }) => {
                for warning in warnings {
                    self.tell(&held.id, format!("on {}: {warning}", self.name)).await?;
                }
                Ok(())
            }
        }
    }

    /// Holds the submission to its profile and fetches its commit. Returns the request that starts it.
    async fn prepare(&self, held: &Held) -> Result<Request, Error> {
        let Held { id, origin, .. } = held;
        let spec: Spawn = self.database.key.open(Place::Spec(id.as_str()), &held.spec)?;
        check_spec(&spec, origin)?;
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
            profile.admit_moved(spec, &self.summaries_of(id).await?)?;
            let checkout = self.check_out(id, repo, &commit).await?;
            return self.move_in(held, workdir_in(&checkout, repo), commit, env).await;
        }
        let mut spawn = profile.admit(spec)?;
        let checkout = self.check_out(id, repo, &commit).await?;
        if let Some(inside) = spawn.agent.as_deref().and_then(|agent| agent.strip_prefix("./")) {
            spawn.agent = Some(checkout.join(inside).components().collect::<PathBuf>().display().to_string());
            // No one on this machine has vouched for it.
            spawn.agent_found = true;
        }
        let workdir = workdir_in(&checkout, repo);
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

    /// Leaves the submission to another machine, or else ends it with the reason.
    async fn decline(&self, held: Held, refuser: Refuser, error: Error) -> Result<(), Error> {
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

        let sql = "SELECT lev.decline($1, $2, $3, $4, $5::text::jsonb, $6::text::jsonb)";
        let is_final = refuser == Refuser::Daemon;
        let notice = self.notice(&id, why)?.json()?;
        self.database.query(sql, &[&self.session, &id.as_str(), &epoch, &is_final, &notice, &failure.json()?]).await?;
        let _ = std::fs::remove_dir(self.scratch_folder(&id));
        // A tree that has moved here stays on this machine's list, if it is started and the daemon was not asked.
        if moves > 0 && !is_final { Err(error) } else { Ok(()) }
    }
}

/// The folder of the checkout that stands for the submitter's workdir. Git does not know one in which it tracks nothing.
fn workdir_in(checkout: &Path, repo: &Repo) -> PathBuf {
    let workdir: PathBuf = checkout.join(&repo.subfolder).components().collect();
    let _ = std::fs::create_dir_all(&workdir);
    workdir
}
