//! Lists the worktrees that wait to be landed or dropped.

use lev_client::Client;
use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode, Home, KeptWorktree, RunSummary, WorktreeState, Worktrees};

use super::{age, projects};
use crate::terminal;

pub async fn from_daemon(client: &mut Client) -> Result<Vec<KeptWorktree>, Error> {
    match client.call(Worktrees {}).await {
        // An older daemon does not know the request.
        Err(error) if error.code == ErrorCode::BadFrame => Ok(Vec::new()),
        listed => listed,
    }
}

/// What can be said of them without a daemon, from the files of these runs.
pub fn from_disk(home: &Home, runs: &[RunSummary]) -> Vec<KeptWorktree> {
    let describe = |(run_id, path)| match runs.iter().find(|run| run.run_id == run_id) {
        Some(run) => KeptWorktree::of_run(run, path),
        None => KeptWorktree::of_removed_run(run_id, path, None),
    };
    let mut worktrees: Vec<_> = KeptWorktree::folders_in(home).into_iter().map(describe).collect();
    worktrees.sort_by_key(|worktree| worktree.started_at);
    worktrees
}

pub fn print_table(worktrees: &[KeptWorktree], now: i64) {
    let cells = |worktree: &KeptWorktree| {
        let state = match worktree.state {
            WorktreeState::InUse => return None,
            WorktreeState::NotLanded => "not landed",
            WorktreeState::Landed => "landed, and kept",
            WorktreeState::RunRemoved => "run removed",
        };
        Some([
            worktree.run_id.to_string(),
            state.into(),
            age(now - worktree.started_at),
            worktree.project.as_deref().map(projects::name).unwrap_or_default(),
            excerpt(worktree.title.as_deref().unwrap_or_default(), 48),
        ])
    };
    let rows: Vec<_> = worktrees.iter().filter_map(cells).collect();
    if rows.is_empty() {
        return;
    }
    terminal::line("");
    terminal::table(["WORKTREE", "STATE", "AGE", "PROJECT", "TASK"], rows.into_iter());
    terminal::line("\n`lev land ID` merges a worktree, and `lev rm --force ID` drops it");
}
