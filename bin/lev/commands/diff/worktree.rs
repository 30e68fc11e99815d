//! Has git compare a worktree with the commit that it started from.

use lev_protocol::{DiffFormat, Env, Error, ErrorCode, Worktree};

use super::Changes;
use crate::commands::one_line;

pub(super) async fn changes(worktree: Worktree, format: DiffFormat) -> Result<Changes, Error> {
    let compared = tokio::task::spawn_blocking(move || compare(&worktree, format)).await;
    compared.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?
}

fn compare(worktree: &Worktree, format: DiffFormat) -> Result<Changes, Error> {
    let option = match format {
        DiffFormat::Stat => "--stat",
        DiffFormat::Text => "--patch",
        DiffFormat::Exact => "--binary",
    };
    let failed =
        |why: String| Error::new(ErrorCode::Storage, format!("cannot compare {}: {why}", worktree.path.display()));
    let scratch = tempfile::tempdir().map_err(|error| failed(error.to_string()))?;
    let diff = lev_tools::git::worktree::diff(worktree, &[option], scratch.path(), &Env::capture()).map_err(failed)?;
    let describe = |folder: &String| {
        format!("{} is a git repository of its own, so the changes in it are left out", one_line(folder))
    };
    Ok(Changes::of_one_patch(diff.patch, diff.left_out.iter().map(describe).collect()))
}
