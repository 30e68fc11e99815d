//! Merges what a run has pushed into a checkout on this machine.

use std::path::PathBuf;

use lev_protocol::{Error, ErrorCode, EventKind, Land, Landed, Landing, RunId};
use lev_tools::git::landing::{Source, branch_has, land_pushed};
use lev_tools::git::remote::Remote;
use lev_tools::git::worktree::Checkout;

use super::runs::PlacedRun;
use super::{Fleet, not_in_fleet};
use crate::batch::Batch;
use crate::records::{LandedWork, PushOutcome, Repo};
use crate::seal::Place;
use crate::{blocking, wrong_state};

impl PlacedRun {
    /// Fails unless the request could land this run now.
    pub fn check_landing(&self, request: &Land) -> Result<(), Error> {
        let id = self.id();
        self.require_root("land")?;
        if request.send_back {
            let branch = self.pushed.as_ref().map_or("its branch", |pushed| &pushed.branch);
            let error = not_in_fleet("sending a conflict back", "the run's machine does not have your branch");
            return Err(error.with_hint(format!("fetch {branch}, and merge it with git")));
        }
        if self.origin.repo.is_none() {
            return Err(wrong_state(format!("cannot land run {id}: it was started with no repository")));
        }
        if !self.stored.status.is_finished() {
            let error = wrong_state(format!("cannot land run {id}: it is {}", self.stored.status));
            return Err(error.with_hint(format!("wait for it, or end it with `lev cancel {id}`")));
        }
        Ok(())
    }
}

impl Fleet {
    pub(crate) async fn land(&self, run: &PlacedRun, outcome: PushOutcome, request: Land) -> Result<Landed, Error> {
        let failed =
            |error: Error| Error { message: format!("cannot land run {}: {}", run.id(), error.message), ..error };
        let repo = run.origin.repo.clone().ok_or_else(|| failed(wrong_state("it has no repository".into())))?;
        let is_dry_run = request.dry_run;
        let work = repo.latest(outcome.pushed.as_ref()).to_owned();
        let merge = Merge {
            run: run.id().clone(),
            title: run.stored.title.clone(),
            work: work.clone(),
            repo,
            earlier: run.landed.clone(),
            queued_in: run.origin.checkout.clone(),
            scratch_folder: self.home.worktrees(),
        };
        let mut landed = blocking(move || merge.carry_out(request)).await.map_err(failed)?;
        landed.warnings.extend(outcome.left_out);

        if let Some(commit) = landed.commit.clone()
            && !is_dry_run
        {
            self.note_landing(run, LandedWork { landing: Landing { branch: landed.branch.clone(), commit }, work })
                .await?;
        }
        Ok(landed)
    }

    async fn note_landing(&self, run: &PlacedRun, landed: LandedWork) -> Result<(), Error> {
        if run.landed.as_ref() == Some(&landed) {
            return Ok(());
        }
        let id = run.id();
        let sealed = self.database.key.seal(Place::Landed(id.as_str()), &landed)?;
        let mut batch = Batch::of_fleet(&self.database.key);
        batch.tell(id, id, EventKind::Landed(landed.landing))?;
        let sql = "SELECT lev.note_landing($1, $2, $3::text::jsonb)";
        self.database.query(sql, &[&id.as_str(), &sealed.0, &batch.json()?]).await.map(drop)
    }
}

/// The part of a landing that blocks on git.
struct Merge {
    run: RunId,
    title: Option<String>,
    /// The commit to land.
    work: String,
    repo: Repo,
    earlier: Option<LandedWork>,
    /// The checkout that the run was queued in, which may be on another machine.
    queued_in: PathBuf,
    scratch_folder: PathBuf,
}

impl Merge {
    fn carry_out(self, mut request: Land) -> Result<Landed, Error> {
        let mut checkout = self.fetch(&request)?;
        checkout.start_from(self.work.clone());
        let (mut worktree, _) = checkout.plan(&self.scratch_folder, &self.run);
        worktree.from_branch = self.repo.branch.or(worktree.from_branch);

        // After a squash, git cannot tell which of the run's changes the branch has. Only those since count then.
        let mut base = self.repo.base;
        if let Some(LandedWork { landing, work }) = self.earlier {
            let branch = request.into.clone().unwrap_or(landing.branch);
            if branch_has(checkout.root(), &branch, &landing.commit, &request.env) {
                if work == self.work {
                    return Ok(Landed::repeated(self.run, Landing { branch, commit: landing.commit }));
                }
                base = work;
                request.into = None;
                worktree.from_branch = Some(branch);
            }
        }
        land_pushed(Source { run: self.run, title: self.title, worktree, private: None }, &base, &request)
    }

    /// Fetches the work into the caller's checkout. Only a caller who is in none gets the one that it was queued in.
    fn fetch(&self, request: &Land) -> Result<Checkout, Error> {
        let Repo { url, base, .. } = &self.repo;
        let env = &request.env;
        let mut folders = request.checkout.iter().chain([&self.queued_in]);
        let Some(checkout) = folders.find_map(|folder| Checkout::of(folder, env).ok()) else {
            return Err(
                wrong_state("this is no git checkout".into()).with_hint(format!("run this in a clone of {url}"))
            );
        };
        let remote = Remote { repository: checkout.root().to_owned(), url: url.clone(), env: env.clone() };
        if !remote.has(base) {
            let error = wrong_state(format!("{} does not have {base:.10}, where it began", checkout.root().display()));
            return Err(error.with_hint(format!("run this in a clone of {url}, after `git pull`")));
        }
        let hint = "`git fetch` may get it; then land again";
        remote.fetch(&self.work).map_err(|why| Error::new(ErrorCode::Storage, why).with_hint(hint))?;
        Ok(checkout)
    }
}
