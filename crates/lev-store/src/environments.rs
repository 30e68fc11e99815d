//! Keeps each unfinished run's environment in an owner-only file.
//!
//! Invariant: the file is on disk before the commit that needs it, and gone after the commit that ends the run.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_protocol::{Env, Home, McpServer};
use serde::{Deserialize, Serialize};

use crate::{Append, Journal, StoreError, file_error};

/// What a caller brings to a turn. Either part may hold keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallerContext {
    pub env: Env,
    pub mcp_servers: Vec<McpServer>,
}

pub(crate) fn create_folder(home: &Home) -> Result<(), StoreError> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(home.environments())
        .map_err(file_error(home.environments()))
}

/// Saves the environments that come with `appends`. Runs that were spawned together share one file through hard links,
/// which costs one sync for all of them.
pub(crate) fn save<'a>(home: &Home, appends: impl Iterator<Item = &'a Append>) -> Result<(), StoreError> {
    let mut last_saved: Option<(&Arc<CallerContext>, PathBuf)> = None;
    for append in appends {
        let Some(env) = &append.env else { continue };
        let run = append.summary.run_id.as_str();
        let path = home.environments().join(run);
        // The file that is there stays until the new one is whole. A crash leaves the draft to `remove_stale`.
        let draft_name = format!("new-{run}");
        let draft = home.environments().join(&draft_name);
        remove(home, &draft_name);

        let is_linked = match &last_saved {
            Some((saved_env, saved_path)) if Arc::ptr_eq(saved_env, env) => fs::hard_link(saved_path, &draft).is_ok(),
            _ => false,
        };
        if !is_linked {
            let json = serde_json::to_vec(&**env)?;
            write_private(&draft, &json).map_err(file_error(&draft))?;
        }
        fs::rename(&draft, &path).map_err(file_error(&path))?;
        last_saved = Some((env, path));
    }

    if last_saved.is_some() {
        File::open(home.environments())
            .and_then(|folder| folder.sync_all())
            .map_err(file_error(home.environments()))?;
    }
    Ok(())
}

fn write_private(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.sync_data()
}

/// Reads a saved environment. A missing file gives an empty one, so that a home copied without `env/` still opens.
pub(crate) fn read(path: &Path) -> Result<CallerContext, StoreError> {
    match fs::read(path) {
        Ok(json) => serde_json::from_slice(&json).map_err(|_| file_error(path)(ErrorKind::InvalidData.into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(CallerContext::default()),
        Err(error) => Err(file_error(path)(error)),
    }
}

pub(crate) fn remove(home: &Home, run: &str) {
    if let Err(error) = fs::remove_file(home.environments().join(run))
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!("cannot remove the environment of {run}: {error}");
    }
}

/// Removes what a crash left between a file and its commit.
pub(crate) fn remove_stale(home: &Home, journal: &Journal) -> Result<(), StoreError> {
    for entry in fs::read_dir(home.environments()).map_err(file_error(home.environments()))?.flatten() {
        let run = entry.file_name().to_string_lossy().into_owned();
        // The home may be a folder that had an `env/` of its own.
        if ends_like_a_run_id(&run) && !journal.is_unfinished(&run)? {
            remove(home, &run);
        }
    }
    Ok(())
}

fn ends_like_a_run_id(name: &str) -> bool {
    let Some((_, tail)) = name.rsplit_once('-') else { return false };
    tail.len() == 12 && u64::from_str_radix(tail, 16).is_ok()
}
