//! Requests that change a run that exists.

use std::sync::Arc;

use chrono::TimeZone;
use lev_core::Event;
use lev_protocol::{
    Answer, Answered, Cancel, Changed, Compact, Configure, Delete, Env, Error, ErrorCode, Health, Message, Options,
    Pause, Prompt, Queued, RequestId, Respond, Resume, RunId, RunStatus, Settlement, only_match,
};
use lev_store::{RequestRecord, Surroundings};

use super::{check_key, query};
use crate::caller::Caller;
use crate::driver::Order;
use crate::world::World;
use crate::{family, opening};

const LIST_HINT: &str = "`lev respond` lists the requests that are open";

pub(crate) async fn message(world: &Arc<World>, caller: &Caller, request: Message) -> Result<Queued, Error> {
    check_key(request.key.as_deref())?;
    let run_id = world.find_run(request.run).await?;
    let surroundings = match caller.require_authority(world, &run_id).await? {
        Some(ancestor) => Surroundings { mcp_servers: Vec::new(), ..world.store.environment(ancestor).await? },
        None => Surroundings { env: request.env, mcp_servers: request.mcp_servers },
    };
    let prompt = Prompt { text: request.text, images: request.images };
    let Message { key, inputs, if_working, client_tools, lease_ms, .. } = request;
    let message = lev_core::Message { key, prompt, inputs, deposit: None, if_working, client_tools, lease_ms };
    let receipt = world.order(&run_id, Order::Message(message, Arc::new(surroundings))).await?;
    Ok(Queued { run_id, message: receipt.message, status: receipt.status, warnings: receipt.warnings })
}

pub(crate) async fn cancel(world: &Arc<World>, caller: &Caller, request: Cancel) -> Result<Changed, Error> {
    change(world, caller, request.run, Order::Cancel).await
}

pub(crate) async fn pause(world: &Arc<World>, caller: &Caller, request: Pause) -> Result<Changed, Error> {
    change(world, caller, request.run, Order::Pause).await
}

pub(crate) async fn resume(world: &Arc<World>, caller: &Caller, request: Resume) -> Result<Changed, Error> {
    let budget = request.budget.check()?;
    let run = world.load(&world.find_run(request.run).await?).await?;
    caller.require_authority(world, run.id()).await?;
    let (root, purse) = (run.root(), world.purses.of(world, run.root()).await?);
    purse.refill(world, root).await?;
    let would_work = !run.is_between_turns() || run.can_be_retried() || !budget.is_empty();
    if would_work && let Some((limit, why)) = purse.reached(budget) {
        let error = Error::new(ErrorCode::OverBudget, format!("run {root} cannot go on: {why}"));
        return Err(error.with_hint(format!("give a higher total with `lev resume {root} {}`", limit.flag())));
    }
    let mut set = None;
    if !budget.is_empty() {
        caller.require_user("change a budget")?;
        family::check_prices(world, root, budget).await?;
        set = Some(world.order(root, Order::SetBudget(budget)).await?);
        purse.refill(world, root).await?;
    }
    let env = if matches!(caller, Caller::User) { request.env } else { None };
    let resumed = if set.is_some() { root } else { run.id() };
    let order = Order::Resume { env: env.clone(), replace_env: request.replace_env };
    let outcome = change(world, caller, resumed.to_string(), order).await;
    match (outcome, set) {
        (Err(error), _) if error.code != ErrorCode::WrongState => Err(error),
        _ if run.can_be_retried() => retry(world, caller, run.id(), env.unwrap_or_default()).await,
        // A new limit is worth having for a run that is not paused, too.
        (Err(_), Some(set)) => Ok(Changed { run_id: root.clone(), status: set.status, changed: true }),
        (outcome, _) => outcome,
    }
}

/// Starts another turn of a run that failed or stopped at its step limit.
async fn retry(world: &Arc<World>, caller: &Caller, run: &RunId, env: Env) -> Result<Changed, Error> {
    let text = "Go on from where you stopped.".to_owned();
    let request = Message { run: run.to_string(), text, env, if_working: Some(false), ..Message::default() };
    let queued = message(world, caller, request).await?;
    Ok(Changed { run_id: queued.run_id, status: queued.status, changed: true })
}

pub(crate) async fn compact(world: &Arc<World>, caller: &Caller, request: Compact) -> Result<Changed, Error> {
    caller.require_user("compact a run")?;
    change(world, caller, request.run, Order::Compact { env: request.env }).await
}

pub(crate) async fn delete(world: &Arc<World>, caller: &Caller, request: Delete) -> Result<Changed, Error> {
    caller.require_user("delete a run")?;
    let run = cancel(world, caller, Cancel { run: request.run }).await?.run_id;
    let deleted = change(world, caller, run.to_string(), Order::Delete { as_of: i64::MAX }).await?;
    let worktree = world.load(&run).await?.launch().worktree.clone();
    super::erase::remove_worktrees(world, worktree.into_iter().map(|it| *it).collect()).await?;
    Ok(deleted)
}

pub(crate) async fn configure(world: &Arc<World>, caller: &Caller, request: Configure) -> Result<Options, Error> {
    let Configure { run, mode, model, env } = request;
    let run_id = world.find_run(run).await?;
    let config = crate::config::fresh(&world.config).await.ok();
    if mode.is_some() || model.is_some() {
        caller.require_user("change a run's mode or model")?;
        world.order(&run_id, Order::Configure { mode, model, env: env.clone() }).await?;
    }
    if mode.is_some() {
        family::order_tree(world, &run_id, Order::Configure { mode, model: None, env: env.clone() }).await?;
    }
    let run = world.load(&run_id).await?;
    if run.via().is_some() {
        let model = crate::guests::model(world, &run, None).ok().map(|it| it.name());
        return Ok(Options { mode: run.mode(), models: model.iter().cloned().collect(), model });
    }
    let model = match run.model() {
        Some(model) => Some(model.name()),
        None => opening::model(world, run.launch().model.as_deref(), &run.stage().model, &env)
            .await
            .ok()
            .map(|it| it.model.name()),
    };
    let mut models = config.map(|(config, _)| config.providers.offered_models(&env)).unwrap_or_default();
    if let Some(model) = model.as_ref().filter(|model| !models.contains(model)) {
        models.insert(0, model.clone());
    }
    Ok(Options { mode: run.mode(), model, models })
}

async fn change(world: &Arc<World>, caller: &Caller, run: String, order: Order) -> Result<Changed, Error> {
    let run_id = world.find_run(run).await?;
    caller.require_authority(world, &run_id).await?;
    let receipt = match order {
        Order::Cancel | Order::Pause | Order::Resume { .. } => family::order_tree(world, &run_id, order).await?,
        _ => world.order(&run_id, order).await?,
    };
    Ok(Changed { run_id, status: receipt.status, changed: receipt.changed })
}

pub(crate) async fn stop(world: &World, caller: &Caller) -> Result<Health, Error> {
    caller.require_user("stop the daemon")?;
    let health = query::health(world).await;
    world.stopping.send_replace(true);
    Ok(health)
}

pub(crate) async fn respond(
    world: &Arc<World>,
    caller: &Caller,
    client: &str,
    request: Respond,
) -> Result<Answered, Error> {
    caller.require_user("answer requests")?;
    let Respond { key, request: typed, answer } = request;
    check_key(key.as_deref())?;
    let find = move |journal: &lev_store::Journal| {
        only_match("request", &typed, journal.requests_matching(&typed)?, LIST_HINT)
    };
    let request_id = world.store.read(find).await?;
    let mut found = record(world, &request_id).await?;
    if found.settled.is_none() {
        let (request, by) = (request_id.clone(), client.to_owned());
        match world.order(&found.run, Order::Answer { key: key.clone(), request, answer: answer.clone(), by }).await {
            Err(error) if error.code == ErrorCode::AlreadyAnswered => {
                found = Some(record(world, &request_id).await?).filter(|it| it.settled.is_some()).ok_or(error)?;
            }
            outcome => drop(outcome?),
        }
    }
    if found.settled.is_some() {
        judge_late_answer(&request_id, &found, key.as_deref(), &answer)?;
    }
    // An answer at a checkpoint can stop the run. A resend sees to its children too, in case a crash came in between.
    let run = found.run.clone();
    let summary = world.store.read(move |journal| Ok(journal.summary(&run)?)).await?;
    if summary.is_some_and(|summary| summary.status == RunStatus::Cancelled) {
        family::order_tree(world, &found.run, Order::Cancel).await?;
    }
    Ok(Answered { request_id, run_id: found.run })
}

async fn record(world: &World, request: &RequestId) -> Result<RequestRecord, Error> {
    let request = request.clone();
    let missing = Error::new(ErrorCode::NotFound, format!("no request has the id `{request}`"));
    world.store.read(move |journal| journal.request(&request)?.ok_or(missing)).await
}

/// A resend of the winning answer succeeds. Any other learns who won.
fn judge_late_answer(
    request: &RequestId,
    record: &RequestRecord,
    key: Option<&str>,
    answer: &Answer,
) -> Result<(), Error> {
    let Some((at_ms, Event::RequestSettled { settlement, key: winning_key, .. })) = &record.settled else {
        return Err(Error::new(ErrorCode::AlreadyAnswered, format!("request {request} is no longer open")));
    };
    if key.is_some() && key == winning_key.as_deref() {
        return match settlement {
            Settlement::Answered { answer: given, .. } if given == answer => Ok(()),
            Settlement::Answered { .. } | Settlement::Expired | Settlement::Cancelled => {
                Err(Error::new(ErrorCode::KeyReused, "this key was already used for a different answer"))
            }
        };
    }
    let time = chrono::Local.timestamp_millis_opt(*at_ms).earliest().unwrap_or_default().format("%F %T");
    let message =
        format!("cannot answer request {request} of run {}: it was already {settlement} at {time}", record.run);
    Err(Error::new(ErrorCode::AlreadyAnswered, message).with_hint(LIST_HINT))
}
