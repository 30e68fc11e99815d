//! Requests that free the history and files of finished runs.
//!
//! Invariant: a run is deleted by its own driver, which refuses during a turn, and a tree is erased only when all of it
//! is deleted. What a crash leaves between the two is taken by the next prune.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use lev_protocol::{Env, Erase, Erased, Error, ErrorCode, Prune, RunId, Worktree};
use lev_store::{Journal, Member};

use crate::caller::Caller;
use crate::driver::Order;
use crate::guests::takeover;
use crate::world::{World, blocking, now_ms};

/// They share their commits.
const TREES_AT_ONCE: usize = 64;

pub(crate) async fn erase(world: &Arc<World>, caller: &Caller, request: Erase) -> Result<Erased, Error> {
    caller.require_user("remove a run")?;
    let id = world.find_run(request.run).await?;
    let refused = |why: String| Error::new(ErrorCode::WrongState, format!("cannot remove run {id}: {why}"));
    let root = id.clone();
    let read = move |journal: &Journal| {
        let parent = journal.summary(&root)?.and_then(|run| run.parent_run_id);
        Ok((parent.map(|parent| journal.summary(&parent)).transpose()?.flatten(), journal.tree(&root)?))
    };
    let (parent, tree) = world.store.read(read).await?;
    if let Some(parent) = parent.map(|parent| parent.run_id) {
        return Err(refused(format!("it is a child of {parent}")).with_hint(format!("`lev rm {parent}` removes both")));
    }
    if let Some(Member { summary, .. }) = tree.iter().find(|member| is_in_use(world, member)) {
        let who = if summary.run_id == id { "it".into() } else { format!("its child {}", summary.run_id) };
        return Err(match summary.status.is_finished() {
            true => refused(format!("{who} is taken over")).with_hint("leave `lev takeover` first"),
            false => refused(format!("{who} is {}", summary.status)).with_hint(format!("`lev cancel {id}` ends it")),
        });
    }
    delete(world, &tree).await?;
    world.store.erase(ids(&tree).collect()).await?;
    finish(world, ids(&tree).collect(), worktrees(&tree).collect()).await
}

pub(crate) async fn prune(world: &Arc<World>, caller: &Caller, request: Prune) -> Result<Erased, Error> {
    caller.require_user("remove runs")?;
    let before = (now_ms() / 1000).saturating_sub_unsigned(request.older_than_secs);
    let is_old = |it: &Member| it.is_deleted || (it.summary.updated_at <= before && !is_in_use(world, it));
    let (mut run_ids, mut left_worktrees) = (Vec::new(), Vec::new());
    for roots in world.store.read(move |journal| Ok(journal.roots_ended(before)?)).await?.chunks(TREES_AT_ONCE) {
        let roots = roots.to_vec();
        let read =
            move |journal: &Journal| Ok(roots.iter().map(|root| journal.tree(root)).collect::<Result<_, _>>()?);
        let mut trees: Vec<Vec<Member>> = world.store.read(read).await?;
        trees.retain(|tree| tree.iter().all(is_old));
        let gone =
            if request.dry_run { trees.into_iter().flatten().collect() } else { erase_trees(world, trees).await? };
        run_ids.extend(ids(&gone));
        left_worktrees.extend(worktrees(&gone));
    }
    if request.dry_run {
        Ok(Erased { run_ids, ..Erased::default() })
    } else {
        finish(world, run_ids, left_worktrees).await
    }
}

fn is_in_use(world: &World, Member { summary, is_deleted }: &Member) -> bool {
    !is_deleted && (!summary.status.is_finished() || takeover::held_lock(world, &summary.run_id).is_some())
}

fn ids(members: &[Member]) -> impl Iterator<Item = RunId> {
    members.iter().map(|member| member.summary.run_id.clone())
}

fn worktrees(members: &[Member]) -> impl Iterator<Item = Worktree> {
    members.iter().filter_map(|member| member.summary.worktree.as_deref().cloned())
}

/// Returns the runs that went.
async fn erase_trees(world: &Arc<World>, trees: Vec<Vec<Member>>) -> Result<Vec<Member>, Error> {
    let mut gone = Vec::new();
    for (outcome, tree) in join_all(trees.iter().map(|tree| delete(world, tree))).await.into_iter().zip(trees) {
        match outcome {
            Ok(()) => gone.extend(tree),
            // It has just got a message, or another client has removed it.
            Err(error) if matches!(error.code, ErrorCode::WrongState | ErrorCode::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    world.store.erase(ids(&gone).collect()).await?;
    Ok(gone)
}

/// From the root down, because a deleted run takes no message, and so cannot come to need its children again.
async fn delete(world: &Arc<World>, tree: &[Member]) -> Result<(), Error> {
    for Member { summary, .. } in tree.iter().filter(|member| !member.is_deleted) {
        world.order(&summary.run_id, Order::Delete { as_of: summary.updated_at }).await?;
    }
    Ok(())
}

async fn finish(world: &World, run_ids: Vec<RunId>, worktrees: Vec<Worktree>) -> Result<Erased, Error> {
    let kept_worktrees = remove_worktrees(world, worktrees).await?;
    world.store.shrink().await?;
    Ok(Erased { run_ids, kept_worktrees })
}

/// Returns those that stay: they hold changes, or another run works there, as a fork does.
pub(super) async fn remove_worktrees(world: &World, worktrees: Vec<Worktree>) -> Result<Vec<PathBuf>, Error> {
    let mut kept = Vec::new();
    for worktree in worktrees {
        // A journal that was copied here names the worktrees of the home that it came from.
        if !worktree.path.starts_with(world.home.worktrees()) {
            continue;
        }
        let (path, folder) = (worktree.path.clone(), worktree.path.clone());
        let is_shared = world.store.read(move |journal| Ok(journal.has_run_in(&folder)?)).await?;
        let remove = move || {
            !worktree.path.exists()
                || lev_tools::git::worktree::remove_if_unchanged(&worktree, &Env::capture()) == Ok(true)
        };
        if is_shared || !blocking(remove).await? {
            kept.push(path);
        }
    }
    Ok(kept)
}
