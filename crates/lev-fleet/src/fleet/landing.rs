//! Merges what a run has pushed into a checkout on this machine.

use std::path::PathBuf;

use lev_protocol::{Error, ErrorCode, EventKind, Land, Landed, Landing};
use lev_tools::git::landing::{Source, land_pushed};
use lev_tools::git::remote::Remote;
use lev_tools::git::worktree::Checkout;

use super::runs::PlacedRun;
use super::{Fleet, not_in_fleet};
use crate::batch::Batch;
use crate::records::PushOutcome;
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
    pub(crate) async fn land(&self, run: &PlacedRun, work: PushOutcome, request: Land) -> Result<Landed, Error> {
        let id = run.id().clone();
        let failed = |error: Error| Error { message: format!("cannot land run {id}: {}", error.message), ..error };
        let Some(repo) = run.origin.repo.clone() else {
            return Err(failed(wrong_state("it has no repository".into())));
        };
        let commit = repo.latest(work.pushed.as_ref()).to_owned();
        let folders: Vec<PathBuf> = request.checkout.iter().chain([&run.origin.checkout]).cloned().collect();
        let scratch_folder = self.home.worktrees();
        let title = run.stored.title.clone();
        let is_dry_run = request.dry_run;

        let run_id = id.clone();
        let land = move || {
            let mut checkouts = folders.iter().filter_map(|folder| Checkout::of(folder, &request.env).ok());
            let remote_of = |checkout: &Checkout| Remote {
                repository: checkout.root().to_owned(),
                url: repo.url.clone(),
                env: request.env.clone(),
            };
            let Some(mut checkout) = checkouts.find(|checkout| remote_of(checkout).has(&repo.base)) else {
                let error = wrong_state(format!("no checkout here has {:.10}, where it began", repo.base));
                return Err(error.with_hint(format!("run this in a clone of {}, after `git fetch`", repo.url)));
            };
            let unfetched =
                |why| Error::new(ErrorCode::Storage, why).with_hint("`git fetch` may get it; then land again");
            remote_of(&checkout).fetch(&commit).map_err(unfetched)?;

            checkout.start_from(commit);
            let (mut worktree, _) = checkout.plan(&scratch_folder, &run_id);
            worktree.from_branch = repo.branch.or(worktree.from_branch);
            land_pushed(Source { run: run_id, title, worktree, private: None }, &repo.base, &request)
        };
        let mut landed = blocking(land).await.map_err(failed)?;
        landed.warnings.extend(work.left_out);

        if let Some(commit) = landed.commit.clone()
            && !is_dry_run
        {
            self.note_landing(run, Landing { branch: landed.branch.clone(), commit }).await?;
        }
        Ok(landed)
    }

    async fn note_landing(&self, run: &PlacedRun, landing: Landing) -> Result<(), Error> {
        if run.summary().landed.as_deref() == Some(&landing) {
            return Ok(());
        }
        let id = run.id();
        let sealed = self.database.key.seal(Place::Landed(id.as_str()), &landing)?;
        let mut batch = Batch::of_fleet(&self.database.key);
        batch.tell(id, id, EventKind::Landed(landing))?;
        let sql = "SELECT lev.note_landing($1, $2, $3::text::jsonb)";
        self.database.query(sql, &[&id.as_str(), &sealed.0, &batch.json()?]).await.map(drop)
    }
}
