//! Has git compare a worktree with the commit that it started from.

use lev_protocol::{DiffFormat, Env, Error, ErrorCode, Worktree};
use lev_tools::git::worktree_diff;

use super::Changes;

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
    let diff = worktree_diff::whole(worktree, &[option], &Env::capture())?;
    Ok(Changes::of_one_patch(diff.patch, diff.remarks))
}
