//! This machine's clones, and their checkouts.
//!
//! Invariant: a run's rules, hooks and agent are read from a checkout of the commit that it was queued at. That never
//! changes, whatever other runs bring, and it stays for as long as any run uses it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lev_protocol::{CHECKOUT_PREFIX, Error, ErrorCode, RunId};
use lev_tools::git::remote::Remote;
use sha2::{Digest, Sha256};

use super::machine::Machine;
use crate::blocking;
use crate::records::Repo;

/// The waits between the tries of a fetch.
const FETCH_BACKOFFS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// The folder in a clone that has the objects.
const REPOSITORY: &str = "repository";
/// The folder beside a checkout that has a file for each tree which uses it. It is made once the checkout is whole.
const USERS: &str = ".users";

impl Machine {
    /// The folder of this machine's clone of a repository.
    pub(super) fn clone_folder(&self, repo: &Repo) -> PathBuf {
        let digest = Sha256::digest(repo.url.as_bytes());
        self.home.own().clones().join(hex::encode(&digest[..8]))
    }

    pub(super) fn remote(&self, repo: &Repo) -> Remote {
        Remote { repository: self.clone_folder(repo).join(REPOSITORY), url: repo.url.clone(), env: self.env.clone() }
    }

    /// Fetches the commit with a tree's files, and checks out its base. Returns the checkout. The caller must hold the
    /// clone's lock.
    pub(super) async fn check_out(&self, id: &RunId, repo: &Repo, commit: &str) -> Result<PathBuf, Error> {
        let place = self.clone_folder(repo).join(format!("{CHECKOUT_PREFIX}{:.16}", repo.base));
        let users = place.join(USERS);
        let checkout = place.join(project_name(&repo.url));
        if !users.exists() || commit != repo.base {
            self.fetch(repo, commit).await?;
        }

        let remote = self.remote(repo);
        let base = repo.base.clone();
        let user = users.join(id.as_str());
        blocking(move || {
            let failed = |why: String| Error::new(ErrorCode::Storage, format!("cannot check {base:.10} out: {why}"));
            if !users.exists() {
                remote.check_out(&base, &checkout).map_err(failed)?;
            }
            let noted = std::fs::create_dir_all(&users).and_then(|()| std::fs::write(user, ""));
            noted.map_err(|error| failed(error.to_string()))?;
            Ok(checkout)
        })
        .await
    }

    async fn fetch(&self, repo: &Repo, commit: &str) -> Result<(), Error> {
        let mut backoffs = FETCH_BACKOFFS.into_iter();
        loop {
            let remote = self.remote(repo);
            let commit = commit.to_owned();
            let failed =
                |why| Error::new(ErrorCode::Storage, why).with_hint("`lev join` needs git's credentials for it");
            let fetched = blocking(move || remote.create_and_fetch(&commit).map_err(failed)).await;
            match (fetched, backoffs.next()) {
                (Err(_), Some(backoff)) => tokio::time::sleep(backoff).await,
                (outcome, _) => return outcome,
            }
        }
    }

    /// Notes that a tree no longer uses a checkout, and removes that if no other does.
    pub(super) async fn release_checkout(&self, id: &RunId, checkout: &Path) -> Result<(), Error> {
        let home = self.home.own();
        let (Some(clone), Some(place)) = (home.clone_of(checkout), checkout.parent()) else { return Ok(()) };
        let _lock = self.clones.lock(clone).await;
        let remote = Remote { repository: clone.join(REPOSITORY), url: String::new(), env: self.env.clone() };
        let _ = std::fs::remove_file(place.join(USERS).join(id.as_str()));
        if std::fs::remove_dir(place.join(USERS)).is_err() {
            return Ok(());
        }
        let place = place.to_owned();
        blocking(move || {
            remote.remove_checkout(&place);
            Ok(())
        })
        .await
    }
}

/// The last part of a URL, which the machine's own lists show as the project.
fn project_name(url: &str) -> &str {
    let last = url.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
    let name = last.trim_end_matches(".git").trim_matches('.');
    if name.is_empty() { "project" } else { name }
}
