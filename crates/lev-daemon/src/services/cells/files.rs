//! Removes the files of the cells whose runs have been deleted.
//!
//! Invariant: a private git folder stays for as long as its worktree does, since it may hold the only copy of a commit.

use std::path::Path;

use lev_process::sandbox::remove_tree;
use lev_protocol::{Error, Home, RunId};
use lev_store::{Journal, Store};
use lev_tools::git::private::PrivateGit;

use crate::services::threads::blocking;

pub(crate) async fn remove_unused(home: &Home, store: &Store) -> Result<(), Error> {
    let cells = home.cells();
    let without_run = move |journal: &Journal| {
        let mut deleted = Vec::new();
        for folder in std::fs::read_dir(&cells).into_iter().flatten().flatten() {
            let run = RunId(folder.file_name().to_string_lossy().into());
            if journal.summary(&run)?.is_none() {
                deleted.push(run);
            }
        }
        Ok(deleted)
    };
    let deleted = store.read(without_run).await?;

    let home = home.clone();
    blocking(move || {
        for run in deleted {
            if home.worktrees().join(run.as_str()).exists() {
                remove_all_but_git(&home.cell(&run));
            } else {
                remove_tree(&home.cell(&run));
            }
        }
    })
    .await
}

fn remove_all_but_git(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.path().is_dir() && entry.file_name() != PrivateGit::FOLDER {
            remove_tree(&entry.path());
        }
    }
}
