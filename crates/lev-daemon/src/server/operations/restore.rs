//! Requests that show what a run has changed, and take it back.

use std::sync::Arc;

use lev_protocol::{Diff, Env, Error, ErrorCode, Patch, Undo, Undone, check_key};
use lev_restore::{Period, page_of, patch_page};
use lev_tools::git::{worktree, worktree_diff};

use crate::runtime::world::World;
use crate::services::Services;
use crate::services::changes::RecordedChanges;
use crate::services::requester::Requester;
use crate::services::threads::blocking;

pub(crate) async fn diff(services: &Services, request: Diff) -> Result<Patch, Error> {
    if request.worktree && request.turn.is_some() {
        let error = Error::new(ErrorCode::BadArgument, "`worktree` compares the whole worktree");
        return Err(error.with_hint("leave out `turn`"));
    }
    let run = services.runs.find_and_load(request.run).await?;
    let RecordedChanges { history, timeline, remarks } =
        RecordedChanges::of(&services.store, &services.restore_points, &run).await?;
    let period = match request.turn {
        Some(turn) => timeline.period_of_turn(turn)?,
        None => Period::since(0),
    };
    let has_points = history.first_seq.is_some();
    let first = usize::try_from(request.page.unwrap_or(0)).unwrap_or(usize::MAX);
    if request.worktree
        && let Some(kept) = run.launch().worktree.clone()
        && worktree::exists(&kept)
    {
        let env = request.env.unwrap_or_else(Env::capture);
        let compared = blocking(move || worktree_diff::by_file(&kept, request.format, &env)).await??;
        let mut patch = page_of(compared.files, first);
        patch.turns = timeline.turns();
        if first == 0 {
            patch.remarks = compared.remarks;
        }
        return Ok(patch);
    }
    let root = run.covered_folder().to_owned();
    let write = move |store: &_| patch_page(store, &root, &history, &period, request.format, first);
    let mut patch = services.restore_points.with_store(write).await?;
    patch.is_unrecorded = !has_points;
    patch.turns = timeline.turns();
    if first == 0 {
        patch.remarks.extend(remarks);
    }
    Ok(patch)
}

pub(crate) async fn undo(world: &Arc<World>, requester: &Requester, request: Undo) -> Result<Undone, Error> {
    requester.require_user("undo a run")?;
    check_key(request.key.as_deref())?;
    let run = world.services.runs.find(request.run.clone()).await?;
    world.undo(&run, request).await
}
