//! Requests that free the history and files of finished runs.
//!
//! Invariant: a run is deleted by its own driver, which refuses during a turn, and a tree is erased only when all of it
//! is deleted. What a crash leaves between the two is taken by the next prune.

use std::sync::Arc;

use futures_util::future::join_all;
use lev_protocol::{Erase, Erased, Error, ErrorCode, Prune, RunId, Worktree};
use lev_store::{Journal, TreeMember};

use crate::runtime::message::Command;
use crate::runtime::world::World;
use crate::services::cells;
use crate::services::clock::now_ms;
use crate::services::requester::Requester;
use crate::spawn::worktrees::kept::{self, Found, Orphan};
use crate::spawn::worktrees::{drop_unless_shared, drop_unused, remove_unused};

/// Trees that are erased together, so that they share their commits.
const TREES_AT_ONCE: usize = 64;

pub(crate) async fn erase(world: &Arc<World>, requester: &Requester, request: Erase) -> Result<Erased, Error> {
    requester.require_user("remove a run")?;
    let id = match kept::find(&world.services, request.run).await? {
        Found::Run(id) => id,
        Found::Orphan(orphan) => return remove_orphan(world, *orphan, request.force).await,
    };
    let refused = |why: String| Error::new(ErrorCode::WrongState, format!("cannot remove run {id}: {why}"));
    let root = id.clone();
    let read = move |journal: &Journal| {
        // A child whose parent has gone may go by itself.
        let parent = match journal.summary(&root)?.and_then(|run| run.parent_run_id) {
            Some(parent) => journal.summary(&parent)?,
            None => None,
        };
        Ok((parent, journal.tree(&root)?))
    };
    let (parent, tree) = world.services.store.read(read).await?;

    if let Some(parent) = parent.map(|parent| parent.run_id) {
        return Err(refused(format!("it is a child of {parent}")).with_hint(format!("`lev rm {parent}` removes both")));
    }
    if let Some(TreeMember { summary, .. }) = tree.iter().find(|member| is_in_use(world, member)) {
        let who = if summary.run_id == id { "it".into() } else { format!("its child {}", summary.run_id) };
        if summary.status.is_finished() && !summary.jobs.is_empty() {
            return Err(refused(format!("{who} has jobs running")).with_hint(format!("`lev cancel {id}` ends them")));
        }
        if summary.status.is_finished() {
            return Err(refused(format!("{who} is taken over")).with_hint("leave `lev takeover` first"));
        }
        return Err(refused(format!("{who} is {}", summary.status)).with_hint(format!("`lev cancel {id}` ends it")));
    }

    delete(world, &tree).await?;
    world.services.restore_points.forget(ids(&tree).collect()).await;
    world.services.store.erase(ids(&tree).collect()).await?;
    let services = &world.services;
    let kept_worktrees = if request.force {
        drop_unused(services, worktrees(&tree).collect()).await?
    } else {
        remove_unused(&services.home, &services.store, worktrees(&tree).collect()).await?
    };
    free_space(world).await?;
    Ok(Erased { run_ids: ids(&tree).collect(), kept_worktrees })
}

/// Removes a worktree that was kept when its run went.
async fn remove_orphan(world: &World, orphan: Orphan, force: bool) -> Result<Erased, Error> {
    let services = &world.services;
    let Orphan { run, path, worktree } = orphan;
    let is_removed = match worktree {
        worktree if force => drop_unless_shared(services, path.clone(), worktree).await?,
        Some(worktree) => remove_unused(&services.home, &services.store, vec![worktree]).await?.is_empty(),
        None => false,
    };
    if is_removed {
        free_space(world).await?;
        return Ok(Erased::default());
    }
    let refused = |why| Error::new(ErrorCode::WrongState, format!("cannot remove the worktree of {run}: {why}"));
    Err(if force {
        refused("another run works there").with_hint("remove that run first; `lev ps --all` lists the runs")
    } else {
        refused("it holds changes, or another run works there")
            .with_hint(format!("`lev land {run}` merges them, and `lev rm --force {run}` drops them"))
    })
}

pub(crate) async fn prune(world: &Arc<World>, requester: &Requester, request: Prune) -> Result<Erased, Error> {
    requester.require_user("remove runs")?;
    let before = (now_ms() / 1000).saturating_sub_unsigned(request.older_than_secs);
    let is_old = |it: &TreeMember| it.is_deleted || (it.summary.updated_at <= before && !is_in_use(world, it));
    let old_roots = world.services.store.read(move |journal| Ok(journal.roots_ended(before)?)).await?;

    let mut run_ids = Vec::new();
    let mut left_worktrees = Vec::new();
    for roots in old_roots.chunks(TREES_AT_ONCE) {
        let roots = roots.to_vec();
        let read =
            move |journal: &Journal| Ok(roots.iter().map(|root| journal.tree(root)).collect::<Result<_, _>>()?);
        let mut trees: Vec<Vec<TreeMember>> = world.services.store.read(read).await?;
        trees.retain(|tree| tree.iter().all(is_old));
        let gone =
            if request.dry_run { trees.into_iter().flatten().collect() } else { erase_trees(world, trees).await? };
        run_ids.extend(ids(&gone));
        left_worktrees.extend(worktrees(&gone));
    }
    if request.dry_run {
        return Ok(Erased { run_ids, ..Erased::default() });
    }
    let kept_worktrees = remove_unused(&world.services.home, &world.services.store, left_worktrees).await?;
    free_space(world).await?;
    Ok(Erased { run_ids, kept_worktrees })
}

fn is_in_use(world: &World, TreeMember { summary, is_deleted }: &TreeMember) -> bool {
    let is_over = summary.status.is_finished() || summary.waits_for_machine();
    let is_working = !is_over || !summary.jobs.is_empty();
    !is_deleted && (is_working || world.takeovers.is_taken(&summary.run_id))
}

fn ids(members: &[TreeMember]) -> impl Iterator<Item = RunId> {
    members.iter().map(|member| member.summary.run_id.clone())
}

fn worktrees(members: &[TreeMember]) -> impl Iterator<Item = Worktree> {
    members.iter().filter_map(|member| member.summary.worktree.as_deref().cloned())
}

/// Deletes and erases each tree that is still unused, and returns the runs that went.
async fn erase_trees(world: &Arc<World>, trees: Vec<Vec<TreeMember>>) -> Result<Vec<TreeMember>, Error> {
    let mut gone = Vec::new();
    let outcomes = join_all(trees.iter().map(|tree| delete(world, tree))).await;
    for (outcome, tree) in outcomes.into_iter().zip(trees) {
        match outcome {
            Ok(()) => gone.extend(tree),
            // It has just got a message, or another client has removed it.
            Err(error) if matches!(error.code, ErrorCode::WrongState | ErrorCode::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    world.services.restore_points.forget(ids(&gone).collect()).await;
    world.services.store.erase(ids(&gone).collect()).await?;
    Ok(gone)
}

/// Marks a tree as deleted. It goes from the root down, because a deleted run takes no message, and so cannot come to
/// need its children again.
async fn delete(world: &Arc<World>, tree: &[TreeMember]) -> Result<(), Error> {
    for TreeMember { summary, .. } in tree.iter().filter(|member| !member.is_deleted) {
        world.execute(&summary.run_id, Command::Delete { as_of: summary.updated_at }).await?;
    }
    Ok(())
}

/// Frees what else was kept for runs and worktrees that have gone.
async fn free_space(world: &World) -> Result<(), Error> {
    cells::files::remove_unused(&world.services.home, &world.services.store).await?;
    world.services.store.shrink().await
}
