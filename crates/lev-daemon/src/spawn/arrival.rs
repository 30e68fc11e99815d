//! Takes up a tree that has left another daemon.
//!
//! Invariant: the whole tree is stored in one commit, and only over an earlier stay that is over.

use std::path::Path;
use std::sync::Arc;

use lev_core::{Event, Input, NewPlace, Run};
use lev_protocol::{Arrival, Error, ErrorCode, MoveIn, Moved, RunId, Worktree};
use lev_store::{Append, CallerContext, NewRun, RunHistory};
use lev_tools::git::remote::check_commit;

use super::worktrees::{self, PlannedWorktree, WantedBy};
use crate::services::Services;
use crate::services::threads::blocking;
use crate::services::transaction::RunTransaction;

pub(crate) async fn take_up(services: &Services, request: MoveIn) -> Result<Moved, Error> {
    let MoveIn { file, arrival, workdir, commit, env } = request;
    check_commit(&commit)?;
    let tree = blocking(move || read_tree(&file)).await??;
    let moved = Moved { run_ids: tree.iter().map(|member| member.transaction.run.id().clone()).collect() };
    let root = tree.first().map(|root| &root.transaction.run);
    let Some(old_worktree) = root.and_then(|root| root.launch().worktree.clone()) else {
        return Err(unusable("it has no run with a worktree"));
    };
    let root = &moved.run_ids[0];
    if has_arrived(services, root, &arrival).await? {
        return Ok(moved);
    }

    let source = worktrees::find_source(&services.home, &workdir, &env, WantedBy::Flag).await?.at(Some(commit), None);
    let planned = PlannedWorktree::new(&source, &services.home, root);
    // That of an earlier stay, whose work has been pushed.
    worktrees::clear_place(services, &planned.worktree).await?;
    services.restore_points.forget(moved.run_ids.clone()).await;

    let caller = Arc::new(CallerContext { env: env.clone(), mcp_servers: Vec::new() });
    let recorded = planned.clone().with_base(Some(&old_worktree.base));
    let store_tree = async {
        if tree.iter().any(|member| member.transaction.run.is_confined()) {
            services.sandbox.require(&planned.workdir, &env).await?;
        }
        let mut appends = Vec::new();
        for Member { mut transaction, new_run } in tree {
            let place = new_place(&transaction.run, &old_worktree, &recorded, &arrival);
            transaction.handle(Input::Arrive(Box::new(place)))?;
            appends.push(transaction.take_append(Some(Arc::clone(&caller)), Some(new_run)));
        }
        let appends: Arc<[Append]> = appends.into();
        services.store.commit(Arc::clone(&appends)).await?;
        for append in appends.iter() {
            services.timers.set(&append.summary.run_id, append.wake_at_ms);
        }
        Ok(())
    };
    worktrees::create_and_record(&planned, &env, WantedBy::Flag, store_tree).await?;
    Ok(moved)
}

/// A run of the tree, with its whole history as events that are yet to be committed.
struct Member {
    transaction: RunTransaction,
    new_run: NewRun,
}

fn unusable(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::BadArgument, format!("cannot take up the run's history: {why}"))
        .with_hint("both machines need the same release of lev")
}

/// It blocks on the disk.
fn read_tree(file: &Path) -> Result<Vec<Member>, Error> {
    let json = std::fs::read(file).map_err(unusable)?;
    let histories: Vec<RunHistory> = serde_json::from_slice(&json).map_err(unusable)?;
    histories.into_iter().map(replay).collect()
}

fn replay(RunHistory { id, blueprint, events }: RunHistory) -> Result<Member, Error> {
    if !id.is_well_formed() || !matches!(events.first(), Some((_, Event::Spawned(_)))) {
        return Err(unusable("it is not that of a run"));
    }
    let mut transaction = RunTransaction::new(Run::new(id, Arc::new(lev_blueprint::load_stored(&blueprint)?)));
    for (at_ms, event) in events {
        transaction.record(vec![event], at_ms);
    }
    let blueprint_digest = transaction.run.launch().blueprint.clone();
    let new_run = NewRun { key: None, blueprint_digest, blueprint_text: blueprint.into(), has_moved_in: true };
    Ok(Member { transaction, new_run })
}

/// Whether this move has been taken up already. It fails if the run is here for another reason.
async fn has_arrived(services: &Services, root: &RunId, arrival: &Arrival) -> Result<bool, Error> {
    let run = match services.runs.load(root).await {
        Err(error) if error.code == ErrorCode::NotFound => return Ok(false),
        outcome => outcome?,
    };
    if run.arrival().is_some_and(|last| last.moves >= arrival.moves) {
        return Ok(true);
    }
    if run.has_moved() {
        return Ok(false);
    }
    Err(Error::new(ErrorCode::WrongState, format!("run {root} is here already, and has not moved")))
}

/// Where a run of the tree goes on, now that `new` takes the place of the worktree `old`.
fn new_place(run: &Run, old: &Worktree, new: &PlannedWorktree, arrival: &Arrival) -> NewPlace {
    let launch = run.launch();
    let relocated = |folder: &Path| {
        let inside = folder.strip_prefix(&old.path).unwrap_or(Path::new(""));
        new.worktree.path.join(inside).components().collect()
    };
    let mut place = NewPlace {
        arrival: arrival.clone(),
        workdir: relocated(&launch.workdir),
        project: Some(new.worktree.repository.clone()),
        parents_folder: launch.parents_folder.as_deref().map(relocated),
        worktree: None,
        setup: None,
    };
    if launch.worktree.is_some() {
        place.worktree = Some(Box::new(new.worktree.clone()));
        place.setup = new.setup.clone().map(Box::new);
    }
    place
}
