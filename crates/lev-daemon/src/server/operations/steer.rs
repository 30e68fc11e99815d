//! Requests that change a run that exists, and the one that stops the daemon.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use lev_core::Run;
use lev_protocol::{
    Budget, Cancel, Changed, Compact, Configure, Delete, Env, Error, ErrorCode, Health, Message, Options, Pause,
    Prompt, Queued, Resume, RunId, Stop, check_key,
};
use lev_store::CallerContext;

use super::query;
use crate::execute::slash::SlashCall;
use crate::execute::{external, rules, turn_setup};
use crate::runtime::message::Command;
use crate::runtime::world::World;
use crate::services::requester::Requester;
use crate::services::runs::StoredRuns;
use crate::services::{Services, cells};
use crate::spawn::worktrees;

pub(crate) async fn message(world: &Arc<World>, requester: &Requester, request: Message) -> Result<Queued, Error> {
    check_key(request.key.as_deref())?;
    let services = &world.services;
    let run_id = services.runs.find(request.run).await?;
    let caller = match requester.require_authority(&services.runs, &run_id).await? {
        // An agent's message carries the environment of that agent's run, and not its command's.
        Some(ancestor) => CallerContext { mcp_servers: Vec::new(), ..services.store.environment(ancestor).await? },
        None => CallerContext { env: request.env, mcp_servers: request.mcp_servers },
    };

    let mut warnings = Vec::new();
    let mut expansion = None;
    if requester.is_user() && !request.literal && SlashCall::may_be_in(&request.text) {
        let run = rules::under_fresh_rules(services, services.runs.load(&run_id).await?, &caller.env).await?;
        let call = SlashCall::find(services, &run, &caller.env, &request.text, &mut warnings).await?;
        expansion = call.map(|call| call.expand(&run));
    }

    let prompt = Prompt { text: request.text, images: request.images };
    let Message { key, inputs, if_working, client_tools, lease_ms, .. } = request;
    let message =
        lev_core::Message { key, prompt, expansion, inputs, deposit: None, if_working, client_tools, lease_ms };
    let receipt = world.execute(&run_id, Command::Message(message, Arc::new(caller))).await?;
    warnings.extend(receipt.warnings);
    Ok(Queued { run_id, message: receipt.message, status: receipt.status, warnings })
}

pub(crate) async fn cancel(world: &Arc<World>, requester: &Requester, request: Cancel) -> Result<Changed, Error> {
    change_tree(world, requester, request.run, Command::Cancel).await
}

pub(crate) async fn pause(world: &Arc<World>, requester: &Requester, request: Pause) -> Result<Changed, Error> {
    change_tree(world, requester, request.run, Command::Pause).await
}

/// Lets a paused run go on, or tries a failed one again. A new budget is for the whole tree, and resumes all of it.
pub(crate) async fn resume(world: &Arc<World>, requester: &Requester, request: Resume) -> Result<Changed, Error> {
    let services = &world.services;
    let budget = request.budget.check()?;
    let run = services.runs.find_and_load(request.run).await?;
    requester.require_authority(&services.runs, run.id()).await?;

    let root = run.root();
    let tracker = world.budgets.tracker(&services.store, root).await?;
    tracker.reload(&services.store, root).await?;
    let would_work = !run.is_between_turns() || run.can_be_retried() || !budget.is_empty();
    if would_work && let Some((limit, why)) = tracker.reached_with(budget) {
        let error = Error::new(ErrorCode::OverBudget, format!("run {root} cannot go on: {why}"));
        return Err(error.with_hint(format!("give a higher total with `lev resume {root} {}`", limit.flag())));
    }

    let mut budget_receipt = None;
    if !budget.is_empty() {
        requester.require_user("change a budget")?;
        check_prices(&services.runs, root, budget).await?;
        budget_receipt = Some(world.execute(root, Command::SetBudget(budget)).await?);
        tracker.reload(&services.store, root).await?;
    }

    let env = if requester.is_user() { request.env } else { None };
    let resumed = if budget_receipt.is_some() { root } else { run.id() };
    let command = Command::Resume { env: env.clone(), replace_env: request.replace_env };
    let outcome = match change_tree(world, requester, resumed.to_string(), command).await {
        Err(error) if error.code != ErrorCode::WrongState => return Err(error),
        outcome => outcome,
    };
    if run.can_be_retried() {
        return retry(world, requester, run.id(), env.unwrap_or_default()).await;
    }
    // A new limit is worth having for a run that is not paused, too.
    if outcome.is_err()
        && let Some(receipt) = budget_receipt
    {
        return Ok(Changed { run_id: root.clone(), status: receipt.status, changed: true });
    }
    outcome
}

/// Fails if the budget limits cost, and a run of the tree that is still under way has a model with no known price.
async fn check_prices(runs: &StoredRuns, root: &RunId, budget: Budget) -> Result<(), Error> {
    if budget.max_cost_usd.is_none() {
        return Ok(());
    }
    let mut waiting = vec![root.clone()];
    while let Some(id) = waiting.pop() {
        let run = runs.load(&id).await?;
        if !run.is_between_turns() {
            run.check_prices(budget, run.models().plan().models().chain(run.models().current()))?;
        }
        waiting.extend(runs.children(id).await?);
    }
    Ok(())
}

/// Starts another turn of a run that failed or stopped at its step limit.
async fn retry(world: &Arc<World>, requester: &Requester, run: &RunId, env: Env) -> Result<Changed, Error> {
    let text = "Go on from where you stopped.".to_owned();
    let request = Message { run: run.to_string(), text, env, if_working: Some(false), ..Message::default() };
    let queued = message(world, requester, request).await?;
    Ok(Changed { run_id: queued.run_id, status: queued.status, changed: true })
}

pub(crate) async fn compact(world: &Arc<World>, requester: &Requester, request: Compact) -> Result<Changed, Error> {
    requester.require_user("compact a run")?;
    let run_id = world.services.runs.find(request.run).await?;
    let receipt = world.execute(&run_id, Command::Compact { env: request.env }).await?;
    Ok(receipt.into_changed(run_id))
}

/// Cancels a run, marks it as deleted, and removes its worktree unless that holds changes.
pub(crate) async fn delete(world: &Arc<World>, requester: &Requester, request: Delete) -> Result<Changed, Error> {
    requester.require_user("delete a run")?;
    let services = &world.services;
    let cancelled = cancel(world, requester, Cancel { run: request.run }).await?;
    // Another client may have deleted it meanwhile.
    let run_id = services.runs.find(cancelled.run_id.to_string()).await?;
    let receipt = world.execute(&run_id, Command::Delete { as_of: i64::MAX }).await?;

    let worktree = services.runs.load(&run_id).await?.launch().worktree.clone();
    if let Some(worktree) = worktree {
        worktrees::remove_unused(&services.home, &services.store, vec![*worktree]).await?;
    }
    cells::files::remove_unused(&services.home, &services.store).await?;
    Ok(receipt.into_changed(run_id))
}

/// Changes a run's mode or model if the request names one, and returns what can be chosen. A mode is for the whole
/// tree.
pub(crate) async fn configure(world: &Arc<World>, requester: &Requester, request: Configure) -> Result<Options, Error> {
    let Configure { run, mode, model, env } = request;
    let services = &world.services;
    let run_id = services.runs.find(run).await?;
    let loaded = services.fresh_config().await.ok();
    if mode.is_some() || model.is_some() {
        requester.require_user("change a run's mode or model")?;
        world.execute(&run_id, Command::Configure { mode, model, env: env.clone() }).await?;
    }
    if mode.is_some() {
        world.execute_on_tree(&run_id, Command::Configure { mode, model: None, env: env.clone() }).await?;
    }

    let run = services.runs.load(&run_id).await?;
    let model = model_name(services, &run, &env).await;
    let mut models = Vec::new();
    if run.via().is_none()
        && let Some(loaded) = loaded
    {
        models = loaded.config.providers.offered_models(&env);
    }
    if let Some(model) = &model
        && !models.contains(model)
    {
        models.insert(0, model.clone());
    }
    Ok(Options { mode: run.mode(), model, models })
}

/// The model that the run has, or else the one that its first turn would get.
async fn model_name(services: &Services, run: &Run, env: &Env) -> Option<String> {
    if run.is_external() {
        return Some(external::choose_model(&services.config, run, None).ok()?.name());
    }
    if let Some(model) = run.models().current() {
        return Some(model.name());
    }
    let chosen = turn_setup::choose_model(services, run.launch().model.as_deref(), &run.stage().model, env).await;
    Some(chosen.ok()?.model.name())
}

/// Gives a command to the run that `typed` names, and to all runs below it.
async fn change_tree(
    world: &Arc<World>,
    requester: &Requester,
    typed: String,
    command: Command,
) -> Result<Changed, Error> {
    let run_id = world.services.runs.find(typed).await?;
    requester.require_authority(&world.services.runs, &run_id).await?;
    let receipt = world.execute_on_tree(&run_id, command).await?;
    Ok(receipt.into_changed(run_id))
}

pub(crate) async fn stop(world: &World, requester: &Requester, request: Stop) -> Result<Health, Error> {
    requester.require_user("stop the daemon")?;
    let health = query::health(world).await;
    world.ends_jobs.fetch_or(!request.keep_jobs, Ordering::Relaxed);
    world.stopping.send_replace(true);
    Ok(health)
}
